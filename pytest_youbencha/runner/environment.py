"""The environment that a trial holds, for its checkout and its result."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.results.result import EnvironmentInfo
from pytest_youbencha.sandbox.base import Sandbox
from pytest_youbencha.workspace.workspace import Workspace

if TYPE_CHECKING:
    from pytest_youbencha.environments.environment import Environment


@dataclass
class EnvironmentSlot:
    """Empty until the checkout is made, and for good if the task has no environment."""

    current: "Environment | None" = None

    def attach(self, workspace: Workspace, sandbox: Sandbox, deadline: Deadline) -> None:
        if self.current:
            self.current.attach(sandbox, deadline)
            workspace.pass_over(self.current.paths)
            workspace.remove_as_variant_does(
                set(self.current.paths).difference(self.current.dependency_folders)
            )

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
