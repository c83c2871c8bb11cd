"""The first stage: the run folder, and all that could be found missing before anything is paid."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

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
from pytest_youbencha.runner import checkout, hooks, results
from pytest_youbencha.runner.run import Progress, Stage, TrialRun
from pytest_youbencha.sandbox.base import Sandbox, SandboxPaths
from pytest_youbencha.sandbox.network.hosts import check_allowed_host, refuse_own_forge
from pytest_youbencha.sandbox.registry import backend_class
from pytest_youbencha.store.reuse import StoredTrial
from pytest_youbencha.workspace.git import Git
from pytest_youbencha.workspace.origin import is_remote
from pytest_youbencha.workspace.run_folder import RunFolder


def prepare(run: TrialRun) -> None:
    """Open the run folder, find the agents, evaluators and hooks, and then fetch the source."""
    if not run.can_go_on_from(Stage.NEW):
        return
    with run.recording_errors():
        _open_folder(run)
        results.write_unfinished(run)
        run.announce(Progress.OPENED)
        run.trial = _at_earlier_commit(run.trial)
        run.sandbox = _open_sandbox(run)
        run.variables = run.variables.including(_path_variables(run))
        _make_agents_and_checks(run)
        _fetch_source(run)
        run.stage = Stage.PREPARED


def _open_folder(run: TrialRun) -> None:
    trial, context = run.trial, run.context
    if is_inside_a_trial(context.options.started_in):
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
    run.folder, run.variables = folder, _task_variables(trial)
    run.cleanup.callback(os.close, folder.hold(trial.name))
    run.cleanup.callback(folder.remove_scratch)
    if context.store:
        run.stored = StoredTrial(trial, context.store, folder, run.warn)
    run.stage = Stage.OPENED


def _task_variables(trial: Trial) -> Variables:
    """Return the variables that need no sandbox. Post hooks have these whatever else has failed."""
    task = trial.task
    given = Variables(trial.variables, task.variable_places)
    own = {"TEST_CASE_NAME": task.title or task.name}
    # An unset variable is reported where the source is fetched.
    with suppress(ConfigError):
        own["REPO_URL"] = without_login(given.expand(task.source.repo))
        own["BRANCH"] = given.expand(task.source.branch or "")
    return given.including(own)


def _at_earlier_commit(trial: Trial) -> Trial:
    """Return the trial on the commit of the change that it scores again, if it does."""
    if trial.rescore and (commit := results.result_to_score(trial.rescore).test_case.commit):
        task = replace(trial.task, source=replace(trial.task.source, commit=commit))
        return replace(trial, task=task)
    return trial


def _fetch_source(run: TrialRun) -> None:
    task, context, site = run.trial.task, run.context, run.sandbox.site
    run.announce(Progress.CHECKOUT)
    run.origin = checkout.origin_of(
        run.trial, run.variables, context.pin, run.deadline, context.options.allow_repo_hosts
    )
    # A linked work tree keeps its history in another folder.
    run.sandbox.site = replace(site, hidden=(*site.hidden, run.origin.objects.parent))
    # A default branch's name is known only now, and `${BRANCH}` was filled before.
    run.variables.own["BRANCH"] = run.origin.branch
    if not task.source.branch and "BRANCH" in task.variable_places:
        _make_agents_and_checks(run)


def _open_sandbox(run: TrialRun) -> Sandbox:
    trial, task = run.trial, run.trial.task
    variables = Variables(trial.variables, task.variable_places)
    repo = variables.expand(task.source.repo)
    run.redactor.add_url_login(repo)
    spec = _with_checked_hosts(trial, variables, repo)
    backend = backend_class(spec.backend)
    backend.require(spec)
    source = None if is_remote(repo) else resolve_path(repo, task.file.parent)
    if spec.is_loose:
        spec = replace(spec, repositories=(repo, *_remotes(source or task.source.local_clone)))
    places = (task.project, task.file.parent, source, task.source.local_clone, trial.store)
    hidden = (*filter(None, places), trial.workspace_dir, cache_folder(), data_folder())
    scratch = run.folder.scratch / "sandboxes" / "agent"
    scratch.mkdir(parents=True)
    site = SandboxPaths(
        run.folder.modified, scratch, (*hidden, *filter(None, [run.context.options.store]))
    )
    return run.cleanup.enter_context(backend(spec, site))


def _make_agent(run: TrialRun, spec: AgentSpec) -> Agent:
    variables = run.variables

    def expanded(text: str | None) -> str | None:
        return text and variables.expand(text)

    spec = replace(
        spec,
        model=expanded(spec.model),
        effort=expanded(spec.effort),
        agent_name=expanded(spec.agent_name),
    )
    run.redactor.add_variables(variables.expand_all(spec.env))
    kind = run.context.options.registry.agent(spec.type)
    if kind.needs_sandbox and (why := run.trial.sandbox.why_unconfined):
        raise TrialError(Failure.SANDBOX, why)
    return kind(spec, variables)


def make_evaluator(run: TrialRun, spec: CheckSpec) -> Evaluator:
    """Return an evaluator that is ready to run, with its judges."""
    kind = run.context.options.registry.evaluator(spec.evaluator)
    evaluator = kind(kind.Config.expanded(spec.config, run.variables))
    plan = Plan(
        run.trial,
        run.variables,
        run.redactor,
        run.deadline,
        run.context.pin,
        partial(_make_agent, run),
    )
    evaluator.get_ready(plan)
    for judge in evaluator.agents():
        run.redactor.add(judge.secrets())
    return evaluator


def _make_agents_and_checks(run: TrialRun) -> None:
    trial, task = run.trial, run.trial.task
    run.agents = [_make_agent(run, step.agent) for step in trial.setup.steps]
    for agent in run.agents:
        agent.variant = trial.setup.variant
        # Scoring an earlier change needs neither the agent's CLI nor its login.
        if not (trial.rescore and agent.paid):
            _require_variables(trial, agent.spec)
            agent.get_ready(task.file.parent, run.deadline, run.context.pin)
            run.redactor.add(agent.secrets())
    run.evaluators = {spec.name: make_evaluator(run, spec) for spec in task.checks}
    run.pre_hooks = hooks.get_ready(run)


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


def _path_variables(run: TrialRun) -> dict[str, str]:
    """Return the paths as commands see them inside the sandbox."""
    sandbox = run.sandbox
    return {
        "WORKSPACE_DIR": sandbox.inside(run.folder.modified),
        "REPO_DIR": sandbox.inside(run.folder.modified),
        "ARTIFACTS_DIR": sandbox.inside(hooks.output_folder(run)),
        "SUITE_DIR": sandbox.inside(run.trial.task.file.parent),
    }
