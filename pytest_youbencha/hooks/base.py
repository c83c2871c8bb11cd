"""What a hook is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.redaction import Redactor
from pytest_youbencha.core.settings import Settings
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.sandbox.base import Access, Sandbox, Sink


class HookError(Exception):
    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class HookConfig(Settings):
    required: bool = False


@dataclass(frozen=True)
class HookContext:
    sandbox: Sandbox
    deadline: Deadline
    redactor: Redactor
    log: Path
    """Where the hook's output goes."""
    access: Access = field(default_factory=Access)
    echo: Sink | None = None
    results: dict[str, Any] | None = None
    """Redacted. None before the agent has run."""
    append_history: Callable[[str, str, bool], None] | None = None
    """Has the controller write a line: (path, line, append)."""


class Hook(ABC):
    Config: ClassVar[type[HookConfig]]

    def __init__(self, config: Any, variables: Variables, folder: Path) -> None:
        """`folder` is that of the suite. An unset variable raises here."""
        self.config: Any = self.Config.expanded(config, variables)
        self.variables = variables
        self.folder = folder

    def secrets(self) -> list[str]:
        return []

    def identity_files(self) -> list[Path]:
        return []

    def outputs(self) -> list[Path]:
        """Return the files that it writes, relative to where the run was started."""
        return []

    @abstractmethod
    def run(self, context: HookContext) -> None:
        """Raise HookError if it fails."""
