"""Works out or builds a task's environment with no agent, for `yb environment`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from pytest_youbencha.core.folders import remove
from pytest_youbencha.core.trial import AgentSpec, EnvironmentSpec, Setup, Step, Trial
from pytest_youbencha.environments.environment import Environment
from pytest_youbencha.environments.plan import BuildPlan
from pytest_youbencha.options import Options
from pytest_youbencha.runner import checkout
from pytest_youbencha.runner.prepare import prepare
from pytest_youbencha.runner.run import TrialRun
from pytest_youbencha.session.trials import TrialRunner
from pytest_youbencha.workspace.workspace import Workspace


def plan_of(trial: Trial, options: Options) -> BuildPlan:
    """Return the plan of the build. For a task with no `environment`, that of `auto`."""
    task = replace(trial.task, environment=trial.task.environment or EnvironmentSpec(auto=True))
    with _prepared(trial, options) as run:
        start = checkout.start_of(run.trial, run.agents, run.origin)
        workspace = Workspace(run.folder, run.origin, start)
        workspace.check_out(run.deadline)
        return checkout.plan_environment(task, workspace)


def build(trial: Trial, options: Options) -> Environment:
    """Build it unless it is in the cache. What is returned is closed, and only to be read."""
    with _prepared(trial, options) as run:
        with run.recording_errors():
            checkout.check_out(run)
        if run.error:
            raise run.error
        assert run.environment
        return run.environment


@contextmanager
def _prepared(trial: Trial, options: Options) -> Iterator[TrialRun]:
    """Prepare the trial less all that needs a login. Its folder stays only to keep a log."""
    registry, task = options.registry, trial.task
    free = [c for c in task.checks if not registry.evaluator(c.evaluator).agents_used(c.config)]
    trial = replace(
        trial,
        task=replace(task, checks=tuple(free), pre_hooks=(), post_hooks=()),
        setup=Setup("noop", (Step(AgentSpec("noop")),)),
        workspace_name="environment",
        delete_workspace=True,
    )
    runner = TrialRunner.for_command(options)
    run = runner.begin_unplanned(trial, registry)
    try:
        prepare(run)
        if run.error:
            raise run.error
        yield run
    finally:
        runner.finish(run)
        if not run.error:
            remove(run.folder.path)
