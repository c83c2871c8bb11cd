"""The interface between a kind of file and the planner."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any, ClassVar

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.settings import ValidationContext, resolve_path
from pytest_youbencha.core.trial import CopyIn, SandboxChoice, SandboxSpec, Setup, Task, Trial, slug
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.core.words import count
from pytest_youbencha.formats.rc import load_rc
from pytest_youbencha.formats.validation import YamlNode
from pytest_youbencha.options import Options
from pytest_youbencha.sandbox.auto import resolve

MAX_TRIALS = 100_000
"""The most trials that one file may describe."""


class Reuse(Enum):
    """When a finished trial is taken from the store."""

    NEVER = auto()
    ON_RESUME = auto()
    UNLESS_FRESH = auto()


class Format(ABC):
    """A kind of file. An instance is one such file, read and validated.

    A format says what its file holds, and raises `ConfigError` for a mistake in it. It does not
    decide between the file and the run's options: `Options.for_file` does.
    """

    runs_an_agent: ClassVar[bool] = True
    """If not, there is one trial, and settings for agents and gates do not apply to it."""
    reuse: ClassVar[Reuse] = Reuse.ON_RESUME
    labels_every_trial: ClassVar[bool] = False
    """Otherwise a task's only trial is called by the task's name alone."""
    times_the_agent_only: ClassVar[bool] = False
    """The time limit covers the agent's steps, and what they left is checked when it runs out."""
    compares_variants = True
    """If not, neither `.youbencharc` nor `--yb-against` multiplies its setups."""
    workspace_name = "run"

    def __init__(self, path: Path, options: Options) -> None:
        self.path = path
        self.options = options
        self.rc = load_rc(options.started_in, options.project)
        self.settings: dict[str, Any] = {}
        """The options that the file and its project set. The command line wins over these."""
        self.copy_in: Sequence[CopyIn] = ()
        self.fallbacks: dict[str, Any] = {}
        """The user's and the format's own defaults. Ini keys win over these."""
        self.store: Path | None = None
        self.skipped: list[tuple[str, str]] = []
        """The names of tasks that will not run, each with the reason."""
        self.outdated: set[str] = set()
        """Those of them that have been edited since they were validated."""
        self.warnings: list[tuple[Place | None, str]] = []
        self.notes: list[str] = []
        """Lines for the top of the run's output, such as which sandbox was chosen."""

    @classmethod
    def name_and_tags(cls, path: Path) -> tuple[str, list[str]]:
        """Return the name and tags of an invalid file's item, as far as they can be read."""
        return slug(path.stem), []

    def context_for(self, path: Path) -> ValidationContext:
        return self.rc.context_for(path, self.options.registry)

    def folder(self, text: str | None, node: YamlNode) -> Path | None:
        """Resolve a folder that a file names relative to where the run was started."""
        if text is None:
            return None
        with node.locate_errors():
            expanded = Variables(self.rc.values.variables).expand(text)
            return resolve_path(expanded, self.options.started_in)

    @abstractmethod
    def setups(self, options: Options) -> list[Setup]:
        """Return the file's setups, with the `agent`, `models` and `default_model` of `options`."""

    @abstractmethod
    def tasks(self) -> list[Task]:
        """Return the tasks that will run, with only the file's own values."""

    def sandbox(self, task: Task, backend: SandboxChoice | None) -> SandboxSpec:
        """Return the sandbox for a task. `backend` is None if nothing has chosen one."""
        return resolve(SandboxSpec(), backend)

    def review(self, trials: Sequence[Trial]) -> None:  # noqa: B027 - most formats have no need
        """Warn about, or refuse, what shows only when the trials have been made."""

    def error_in_size(self, cause: str) -> ConfigError:
        """Return the error for too many trials, placed at the key that multiplies them."""
        return ConfigError(cause, Place(self.path))

    def refuse_too_many(self, setups: int, tasks: int = 1, attempts: int = 1) -> None:
        if (trials := setups * tasks * attempts) > MAX_TRIALS:
            factors = f"{count(setups, 'setup')} x {count(tasks, 'task')}"
            raise self.error_in_size(
                f"{trials:,} trials are over the limit of {MAX_TRIALS:,} a file ({factors} x "
                f"{count(attempts, 'attempt')}). Split the file, or shorten a list"
            )
