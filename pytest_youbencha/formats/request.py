"""What a run asks of a file format, and what it gets back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pytest_youbencha.core.errors import Place
from pytest_youbencha.core.trial import Backend, CopyIn, Trial
from pytest_youbencha.registry import Registry

MAX_TRIALS = 100_000
"""In one file."""

DEFAULT_WORKSPACE_DIR = ".youbencha-workspace"


T = TypeVar("T")


def first(*choices: T | None) -> T | None:
    return next((choice for choice in choices if choice is not None), None)


@dataclass(frozen=True)
class Choices:
    """Settings that can come from outside a file. None means not given."""

    agent: str | None = None
    model: str | None = None
    attempts: int | None = None
    timeout_s: float | None = None
    sandbox: Backend | None = None
    workspace_dir: Path | None = None
    delete_workspace: bool | None = None
    min_pass_rate: float | None = None
    copy_in: tuple[CopyIn, ...] = ()


@dataclass(frozen=True)
class Request:
    registry: Registry
    project: Path
    """pytest's root folder."""
    started_in: Path
    options: Choices = field(default_factory=Choices)
    """From the command line. They win over the file."""
    defaults: Choices = field(default_factory=Choices)
    """From ini keys. The file wins over them."""
    resume: bool = False
    fresh: bool = False
    preview: bool = False
    """Nothing will run: a dry run, or collection alone."""
    allowed_repo_hosts: tuple[str, ...] = ()


@dataclass
class Loaded:
    trials: list[Trial] = field(default_factory=list)
    """Interleaved: every setup has had an attempt at a task before any has its next."""
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """Tasks that will not run, each with the reason. Each becomes a skipped item."""
    warnings: list[tuple[Place | None, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Lines for the top of the run's output, such as which sandbox was chosen."""
