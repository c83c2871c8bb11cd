"""Works out a trial's environment, and takes it from the cache or builds it.

Only a task that has one loads this module, and with it the recipes for every language.
"""

import uuid
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.core.trial import Task
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.environments.build import BuildJob
from pytest_youbencha.environments.environment import Environment
from pytest_youbencha.environments.plan import BuildPlan
from pytest_youbencha.environments.provide import provide
from pytest_youbencha.runner.run import Prepared, Progress
from pytest_youbencha.workspace.patches import read_patch
from pytest_youbencha.workspace.workspace import Workspace

_LONGER_THAN_ANY_BUILD_S = 7 * 24 * 3600


def plan_for(task: Task, workspace: Workspace, answers: Iterable[Path]) -> BuildPlan:
    """`answers` are the reference and the hidden tests, where they are files or folders."""
    trees, origin, solved = workspace.trees, workspace.origin, workspace.head
    if reference := workspace.change_of_reference_commit():
        solved = trees.edited(solved, reference.edits())
    for answer in answers:
        # A patch may apply only after the hooks. Whether it does is found out then.
        with suppress(TrialError):
            if answer.is_dir():
                solved = workspace.tree_of(answer)
            else:
                solved = trees.patched(solved, read_patch(answer))
    return BuildPlan.of(task, origin, trees, workspace.head, solved)


def environment_for(plan: BuildPlan, prepared: Prepared, workspace: Workspace) -> Environment:
    """A build has a time limit of its own, and does not use up the trial's."""
    trial = prepared.trial
    job = BuildJob(
        workspace,
        prepared.sandbox,
        Variables(trial.variables, trial.task.variable_places),
        prepared.redactor,
        prepared.deadline,
        log=prepared.folder.artifacts / "environment.log",
        echo=prepared.context.echo,
        run_id=partial(prepared.context.pin, "builds", lambda: uuid.uuid4().hex),
        announce=partial(prepared.announce, Progress.ENVIRONMENT),
    )
    prepared.deadline.extend(_LONGER_THAN_ANY_BUILD_S)
    try:
        with prepared.clock.paused():
            environment = provide(plan, job)
    finally:
        prepared.deadline.extend(-_LONGER_THAN_ANY_BUILD_S)
    prepared.cleanup.callback(environment.close)
    prepared.cleanup.callback(environment.detach, workspace.path)
    # What a hook left running must end before its files go.
    prepared.cleanup.callback(prepared.sandbox.close)
    for warning in environment.record.warnings:
        prepared.warn(f"environment: {warning}")
    return environment
