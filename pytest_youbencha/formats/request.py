"""What a run brings to the files that it reads: its options, its defaults and its registry."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pytest_youbencha.core.settings import ValidationContext, resolve_path
from pytest_youbencha.core.trial import CopyIn, SandboxChoice, Variant
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.formats.entries import keys_elsewhere
from pytest_youbencha.formats.rc import Rc, load_rc
from pytest_youbencha.formats.validation import YamlNode
from pytest_youbencha.registry import Registry

DEFAULT_WORKSPACE_DIR = ".youbencha-workspace"

T = TypeVar("T")


def first(*choices: T | None) -> T | None:
    """The first value that is not None."""
    return next((choice for choice in choices if choice is not None), None)


@dataclass(frozen=True)
class RunSettings:
    """The settings that one source gives, such as the command line. None means not given."""

    agent: str | None = None
    model: str | None = None
    attempts: int | None = None
    timeout_s: float | None = None
    agent_timeout_s: float | None = None
    """A shorter limit for the agent alone. It holds only where this source's `timeout_s` does."""
    sandbox: SandboxChoice | None = None
    workspace_dir: Path | None = None
    delete_workspace: bool | None = None
    min_pass_rate: float | None = None
    max_parallel_checks: int | None = None
    copy_in: tuple[CopyIn, ...] = ()
    variants: tuple[Variant, ...] | None = None


@dataclass(frozen=True)
class Request:
    registry: Registry
    project: Path
    """pytest's root folder."""
    started_in: Path
    options: RunSettings = field(default_factory=RunSettings)
    """These come from the command line."""
    defaults: RunSettings = field(default_factory=RunSettings)
    """These come from ini keys."""
    resume: bool = False
    fresh: bool = False
    preview: bool = False
    """Nothing will run: this is a dry run, or collection alone."""
    allowed_repo_hosts: tuple[str, ...] = ()
    instructions: bool | None = None
    """Whether checkouts get today's instruction files. With None, the project's own commits do."""
    against: str | None = None
    """Today's instruction files are compared with those of this revision."""
    instruction_files: tuple[str, ...] = ()
    """Patterns of further files that count as instruction files."""

    @cached_property
    def rc(self) -> Rc:
        return load_rc(self.started_in, self.project)

    def context_for(self, path: Path) -> ValidationContext:
        """A new context for validating a file in which `${NAME}` and suite keys have a meaning."""
        variables = Variables({**self.rc.values.variables, "SUITE_DIR": str(path.parent)})
        return ValidationContext(path.parent, variables, self._keys_elsewhere)

    def folder(self, text: str | None, node: YamlNode) -> Path | None:
        """Resolve a folder that a file names relative to where the run was started."""
        if text is None:
            return None
        with node.locate_errors():
            return resolve_path(Variables(self.rc.values.variables).expand(text), self.started_in)

    @cached_property
    def _keys_elsewhere(self) -> dict[str, str]:
        return keys_elsewhere(self.registry)
