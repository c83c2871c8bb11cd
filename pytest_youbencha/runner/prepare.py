"""The first stage: the run folder, and all that could be found missing before anything is paid."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakMethod

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.disk import NO_ROOM
from pytest_youbencha.core.errors import ConfigError, Failure, Place, TrialError
from pytest_youbencha.core.folders import cache_folder, data_folder
from pytest_youbencha.core.nesting import INSIDE_A_TRIAL, is_inside_a_trial
from pytest_youbencha.core.redaction import without_login
from pytest_youbencha.core.settings import resolve_path
from pytest_youbencha.core.trial import AgentSpec, CheckSpec, SandboxSpec, Trial
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.evaluators.base import Evaluator, Plan
from pytest_youbencha.hooks.base import Hook
from pytest_youbencha.runner import checkout, hooks
from pytest_youbencha.runner.budget import Account
from pytest_youbencha.runner.run import Opened, Prepared, Progress, TrialRun
from pytest_youbencha.sandbox.base import Sandbox, Site
from pytest_youbencha.sandbox.network.hosts import check_allowed_host, refuse_own_forge
from pytest_youbencha.sandbox.registry import backend_class
from pytest_youbencha.store.reuse import StoredTrial
from pytest_youbencha.workspace.git import Git
from pytest_youbencha.workspace.origin import is_remote
from pytest_youbencha.workspace.run_folder import RunFolder

T = TypeVar("T")


def open_folder(run: TrialRun) -> Opened:
    trial, context = run.trial, run.context
    if is_inside_a_trial(context.started_in):
        raise ConfigError(
            "an agent, hook or test of another trial started this one, and only the run that you "
            f"started may start agents. If you mean it, unset {INSIDE_A_TRIAL} for the command, "
            "and start it outside the run folder"
        )
    try:
        folder = RunFolder.create(trial.workspace_dir, trial.workspace_name)
    except OSError as error:
        if error.errno in NO_ROOM:
            raise
        raise ConfigError(
            f"cannot make a run folder here: {error.strerror}. Choose another with "
            f"--yb-workspace-dir",
            Place(trial.workspace_dir),
        ) from None
    cleanup = ExitStack()
    cleanup.callback(os.close, folder.hold(trial.name))
    cleanup.callback(folder.remove_scratch)
    warn = _weakly(run.warn)
    return Opened(
        run.id,
        trial,
        context,
        folder,
        run.clock,
        Account(trial, run.clock, context.admit),
        StoredTrial(trial, context.store, folder, warn) if context.store else None,
        run.redactor,
        cleanup,
        _weakly(run.announce),
        warn,
        run.hook_results.append,
    )


def _weakly(method: Callable[[T], None]) -> Callable[[T], None]:
    """A cycle would keep each trial's listings of files until the next full garbage collection."""
    reference = WeakMethod(method)

    def call(argument: T) -> None:
        if alive := reference():
            alive(argument)

    return call


def open_sandbox(opened: Opened) -> Sandbox:
    trial, task = opened.trial, opened.trial.task
    variables = Variables(trial.variables, task.variable_places)
    repo = variables.expand(task.source.repo)
    opened.redactor.add_url_login(repo)
    spec = _with_checked_hosts(trial, variables, repo)
    backend = backend_class(spec.backend)
    backend.require(spec)
    source = None if is_remote(repo) else resolve_path(repo, task.file.parent)
    if spec.is_loose:
        spec = replace(spec, repositories=(repo, *_remotes(source or task.source.local_clone)))
    places = (task.project, task.file.parent, source, task.source.local_clone, trial.store)
    hidden = (*filter(None, places), trial.workspace_dir, cache_folder(), data_folder())
    scratch = opened.folder.scratch / "sandboxes" / "agent"
    scratch.mkdir(parents=True)
    site = Site(opened.folder.modified, scratch, (*hidden, *opened.context.hidden))
    return opened.cleanup.enter_context(backend(spec, site))


def get_ready(opened: Opened, sandbox: Sandbox) -> Prepared:
    """Find the agents, evaluators and hooks, and only then fetch the source."""
    task = opened.trial.task
    variables = task_variables(opened.trial).including(_path_variables(opened, sandbox))
    agents, evaluators, pre_hooks = _make_parts(opened, variables)
    opened.announce(Progress.CHECKOUT)
    origin = checkout.fetch_origin(opened, variables)
    # A linked work tree keeps its history in another folder.
    sandbox.site = replace(sandbox.site, hidden=(*sandbox.site.hidden, origin.objects.parent))
    # A default branch's name is known only now, and `${BRANCH}` was filled before.
    variables.own["BRANCH"] = origin.branch
    if not task.source.branch and "BRANCH" in task.variable_places:
        agents, evaluators, pre_hooks = _make_parts(opened, variables)
    return Prepared(
        **vars(opened),
        variables=variables,
        sandbox=sandbox,
        agents=agents,
        evaluators=evaluators,
        pre_hooks=pre_hooks,
        origin=origin,
    )


def task_variables(trial: Trial) -> Variables:
    """Return the variables that need no sandbox. Post hooks have these whatever else has failed."""
    task = trial.task
    given = Variables(trial.variables, task.variable_places)
    own = {"TEST_CASE_NAME": task.title or task.name}
    # An unset variable is reported where the source is fetched.
    with suppress(ConfigError):
        own["REPO_URL"] = without_login(given.expand(task.source.repo))
        own["BRANCH"] = given.expand(task.source.branch or "")
    return given.including(own)


def make_agent(opened: Opened, variables: Variables, spec: AgentSpec) -> Agent:
    def expanded(text: str | None) -> str | None:
        return text and variables.expand(text)

    spec = replace(
        spec,
        model=expanded(spec.model),
        effort=expanded(spec.effort),
        agent_name=expanded(spec.agent_name),
    )
    opened.redactor.add_variables(variables.expand_all(spec.env))
    kind = opened.context.registry.agent(spec.type)
    if kind.needs_sandbox and (why := opened.trial.sandbox.why_unconfined):
        raise TrialError(Failure.SANDBOX, why)
    return kind(spec, variables)


def make_evaluator(opened: Opened, variables: Variables, spec: CheckSpec) -> Evaluator:
    kind = opened.context.registry.evaluator(spec.evaluator)
    evaluator = kind(kind.Config.expanded(spec.config, variables))
    plan = Plan(
        opened.trial,
        variables,
        opened.redactor,
        opened.deadline,
        opened.context.pin,
        partial(make_agent, opened, variables),
    )
    evaluator.get_ready(plan)
    for judge in evaluator.agents():
        opened.redactor.add(judge.secrets())
    return evaluator


def _make_parts(
    opened: Opened, variables: Variables
) -> tuple[list[Agent], dict[str, Evaluator], list[Hook]]:
    trial, task = opened.trial, opened.trial.task
    agents = [make_agent(opened, variables, step.agent) for step in trial.setup.steps]
    for agent in agents:
        agent.variant = trial.setup.variant
        # Scoring an earlier change needs neither the agent's CLI nor its login.
        if not (trial.rescore and agent.paid):
            _require_variables(trial, agent.spec)
            agent.get_ready(task.file.parent, opened.deadline, opened.context.pin)
            opened.redactor.add(agent.secrets())
    evaluators = {spec.name: make_evaluator(opened, variables, spec) for spec in task.checks}
    return agents, evaluators, hooks.get_ready(opened, variables)


def _require_variables(trial: Trial, spec: AgentSpec) -> None:
    for name, hint in spec.required_env.items():
        if not os.environ.get(name):
            cause = f"{trial.setup.id} needs the variable {name}, which is not set. {hint}"
            raise ConfigError(cause.strip(), Place(trial.task.file))


def _with_checked_hosts(trial: Trial, variables: Variables, repo: str) -> SandboxSpec:
    spec = trial.sandbox
    try:
        hosts = tuple(check_allowed_host(variables.expand(host)) for host in spec.allow_hosts)
        refuse_own_forge(hosts, repo)
    except ValueError as error:
        raise ConfigError(str(error), Place(trial.task.file), "allow_hosts") from None
    return replace(spec, allow_hosts=hosts)


def _remotes(clone: Path | None) -> list[str]:
    if not clone or not clone.is_dir():
        return []
    listed = Git(None, clone).text("config", "--get-regexp", r"^remote\..*url$", ok=(0, 1, 128))
    return [line.partition(" ")[2] for line in listed.splitlines()]


def _path_variables(opened: Opened, sandbox: Sandbox) -> dict[str, str]:
    """Return the paths as commands see them inside the sandbox."""
    return {
        "WORKSPACE_DIR": sandbox.inside(opened.folder.modified),
        "REPO_DIR": sandbox.inside(opened.folder.modified),
        "ARTIFACTS_DIR": sandbox.inside(hooks.output_folder(opened.folder, sandbox)),
        "SUITE_DIR": sandbox.inside(opened.trial.task.file.parent),
    }
