"""Before anything is cloned or paid for: the run folder, and all that could be found missing."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.folders import cache_folder, data_folder
from pytest_youbencha.core.redaction import without_login
from pytest_youbencha.core.settings import resolve_path
from pytest_youbencha.core.trial import AgentSpec, CheckSpec, SandboxSpec
from pytest_youbencha.evaluators.base import Evaluator, Plan
from pytest_youbencha.runner import hooks, record
from pytest_youbencha.runner.run import TrialRun
from pytest_youbencha.sandbox.base import Site
from pytest_youbencha.sandbox.network.hosts import check_allowed_host, refuse_own_forge
from pytest_youbencha.sandbox.registry import backend_class
from pytest_youbencha.workspace.origin import is_remote
from pytest_youbencha.workspace.run_folder import RunFolder


def open_folder(run: TrialRun) -> None:
    """From here on a `results.json` is there, whatever happens."""
    trial, link = run.trial, run.context.link
    try:
        run.folder = RunFolder.create(trial.workspace_dir, trial.workspace_name)
    except OSError as error:
        raise ConfigError(
            f"cannot make a run folder here: {error.strerror}. Choose another with "
            f"--yb-workspace-dir",
            Place(trial.workspace_dir),
        ) from None
    run.reached.add("opened")
    run.cleanup.callback(os.close, run.folder.hold(trial.name))
    run.cleanup.callback(run.folder.remove_scratch)
    record.write_unfinished(run)
    link.ask("opened", trial=run.id, folder=link.portable(run.folder.path))
    if run.context.stored:
        link.ask("open_store", store=link.portable(trial.store))
    run.announce("opened")


def get_ready(run: TrialRun) -> None:
    task = run.trial.task
    repo = run.variables.expand(task.source.repo)
    run.redactor.add_url_login(repo)
    _open_sandbox(run, repo)
    run.variables = run.variables.including(_own_variables(run, repo))
    _make_parts(run)


def name_the_branch(run: TrialRun) -> None:
    """A default branch's name is known only after the fetch, and `${BRANCH}` was filled before."""
    task = run.trial.task
    if not task.source.branch and "BRANCH" in task.variable_places:
        _make_parts(run)


def _make_parts(run: TrialRun) -> None:
    task = run.trial.task
    run.agents = [make_agent(run, step.agent) for step in run.trial.setup.steps]
    for agent in run.agents:
        # Scoring an earlier change needs neither the agent's CLI nor its login.
        if not (run.trial.rescore and agent.paid):
            _require_variables(run, agent.spec)
            agent.get_ready(task.file.parent, run.deadline, run.context.link.pin)
            run.redactor.add(agent.secrets())
    run.evaluators = {spec.name: make_evaluator(run, spec) for spec in task.checks}
    hooks.get_ready(run)


def make_agent(run: TrialRun, spec: AgentSpec) -> Agent:
    def expanded(text: str | None) -> str | None:
        return text and run.variables.expand(text)

    spec = replace(
        spec,
        model=expanded(spec.model),
        effort=expanded(spec.effort),
        agent_name=expanded(spec.agent_name),
    )
    run.redactor.add_variables(run.variables.expand_all(spec.env))
    return run.context.registry.agent(spec.type)(spec, run.variables)


def make_evaluator(run: TrialRun, spec: CheckSpec) -> Evaluator:
    kind = run.context.registry.evaluator(spec.evaluator)
    evaluator = kind(kind.Config.expanded(spec.config, run.variables))
    pin = run.context.link.pin
    evaluator.get_ready(
        Plan(run.trial, run.variables, run.redactor, run.deadline, pin, partial(make_agent, run))
    )
    for judge in evaluator.agents():
        run.redactor.add(judge.secrets())
    return evaluator


def _require_variables(run: TrialRun, spec: AgentSpec) -> None:
    for name, hint in spec.required_env.items():
        if not os.environ.get(name):
            cause = f"{run.trial.setup.id} needs the variable {name}, which is not set. {hint}"
            raise ConfigError(cause.strip(), Place(run.trial.task.file))


def _open_sandbox(run: TrialRun, repo: str) -> None:
    trial, task = run.trial, run.trial.task
    spec = _with_checked_hosts(run, repo)
    backend = backend_class(spec.backend)
    backend.require(spec)
    source = None if is_remote(repo) else resolve_path(repo, task.file.parent)
    places = (task.project, task.file.parent, source, task.source.local_clone, trial.store)
    hidden = (*filter(None, places), trial.workspace_dir, cache_folder(), data_folder())
    scratch = run.folder.scratch / "sandboxes" / "agent"
    scratch.mkdir(parents=True)
    site = Site(run.folder.modified, scratch, (*hidden, *run.context.hidden))
    run.sandbox = run.cleanup.enter_context(backend(spec, site))
    run.reached.add("sandbox")


def _with_checked_hosts(run: TrialRun, repo: str) -> SandboxSpec:
    spec = run.trial.sandbox
    try:
        hosts = tuple(check_allowed_host(run.variables.expand(host)) for host in spec.allow_hosts)
        refuse_own_forge(hosts, repo)
    except ValueError as error:
        raise ConfigError(str(error), Place(run.trial.task.file), "allow_hosts") from None
    return replace(spec, allow_hosts=hosts)


def _own_variables(run: TrialRun, repo: str) -> dict[str, str]:
    """Paths are as commands see them inside the sandbox."""
    task, inside = run.trial.task, run.sandbox.inside
    checkout: Path = run.folder.modified
    return {
        "WORKSPACE_DIR": inside(checkout),
        "REPO_DIR": inside(checkout),
        "ARTIFACTS_DIR": inside(hooks.output_folder(run)),
        "SUITE_DIR": inside(task.file.parent),
        "TEST_CASE_NAME": task.title or task.name,
        "REPO_URL": without_login(repo),
        "BRANCH": run.variables.expand(task.source.branch or ""),
    }
