"""A trial's part in its task's environment: getting it, and giving it to the agent's checkout."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.core.trial import Task
from pytest_youbencha.environments.build import Job
from pytest_youbencha.environments.environment import Environment
from pytest_youbencha.environments.plan import Plan
from pytest_youbencha.environments.provide import provide
from pytest_youbencha.results.result import EnvironmentInfo
from pytest_youbencha.runner.clock import Clock
from pytest_youbencha.sandbox.base import Sandbox
from pytest_youbencha.workspace.patches import read_patch
from pytest_youbencha.workspace.workspace import Workspace

_LONGER_THAN_ANY_BUILD_S = 7 * 24 * 3600


@dataclass
class EnvironmentSlot:
    """Empty until the checkout is made, and for good if the task has no environment."""

    current: Environment | None = None

    def fill(self, plan: Plan, job: Job, clock: Clock, cleanup: ExitStack) -> Environment:
        """A build has a time limit of its own, and does not use up the trial's."""
        clock.deadline.extend(_LONGER_THAN_ANY_BUILD_S)
        try:
            with clock.paused():
                self.current = environment = provide(plan, job)
        finally:
            clock.deadline.extend(-_LONGER_THAN_ANY_BUILD_S)
        cleanup.callback(environment.close)
        cleanup.callback(environment.detach, job.workspace.path, "agent")
        # What a hook left running must end before its files go.
        cleanup.callback(job.sandbox.close)
        return environment

    def attach(self, workspace: Workspace, sandbox: Sandbox) -> None:
        if self.current:
            self.current.attach(sandbox, "agent")
            workspace.pass_over(self.current.paths)

    def info(self) -> EnvironmentInfo | None:
        if not (environment := self.current):
            return None
        record = environment.record
        return EnvironmentInfo(
            id=environment.id,
            built=environment.was_built,
            build_seconds=record.seconds,
            python=record.python,
            toolchains=record.toolchains,
            reasons=[*environment.plan.reasons, *record.notes],
            commands=record.commands,
            packages=record.packages,
        )


def plan_for(task: Task, workspace: Workspace, answers: Iterable[Path]) -> Plan:
    """`answers` are the reference and the hidden tests, where they are files or folders."""
    trees, origin, solved = workspace.trees, workspace.origin, workspace.head
    if origin.reference and origin.fork:
        solved = trees.edited(solved, trees.diff(origin.fork, origin.reference).edits())
    for answer in answers:
        # A patch may apply only after the hooks. Whether it does is found out then.
        with suppress(TrialError):
            if answer.is_dir():
                solved = workspace.tree_of(answer)
            else:
                solved = trees.patched(solved, read_patch(answer))
    return Plan.of(task, origin, trees, workspace.head, solved)
