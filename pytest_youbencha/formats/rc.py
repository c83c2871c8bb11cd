"""`.youbencharc`: a project's and a user's defaults."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt

from pytest_youbencha.errors import Place
from pytest_youbencha.formats import loader
from pytest_youbencha.formats.validation import validate
from pytest_youbencha.settings import Milliseconds, Reading, Settings
from pytest_youbencha.textfile import read_text

_EXTENSIONS = (".yaml", ".yml", ".json")
NAMES = (
    ".youbencharc",
    *(stem + end for stem in (".youbencharc", ".youbencha") for end in _EXTENSIONS),
)


class RcAgent(Settings):
    timeout_ms: Milliseconds | None = Field(None, description="For the agent alone.")
    model: str | None = Field(None, description="For a suite that names none.")


class RcEvaluators(Settings):
    max_concurrent: PositiveInt | None = None


class RcFile(Settings):
    """Defaults for every suite of a project, or of a user."""

    workspace_dir: str | None = None
    output_dir: str | None = Field(None, description="Where `yb eval -c` writes.")
    timeout_ms: Milliseconds | None = None
    log_level: Literal["debug", "info", "warn", "error"] | None = None
    keep_workspace: bool | None = None
    variables: dict[str, str] = Field(default_factory=dict)
    agent: RcAgent = Field(default_factory=RcAgent)
    evaluators: RcEvaluators = Field(default_factory=RcEvaluators)


@dataclass
class Rc:
    values: RcFile = field(default_factory=RcFile)
    warnings: list[tuple[Place | None, str]] = field(default_factory=list)


def load_rc(*project_folders: Path) -> Rc:
    """The first file in one of `project_folders`, key by key over the user's."""
    reading = Reading(Path.home())
    merged: dict[str, Any] = {}
    for path in dict.fromkeys((_find(Path.home()), _find(*project_folders))):
        if path is None or all(
            line.strip()[:1] in ("", "#") for line in read_text(path).split("\n")
        ):
            continue
        for key, value in validate(RcFile, loader.load(path), reading).plain().items():
            merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value
    return Rc(RcFile.model_validate(merged), reading.warnings)


def _find(*folders: Path) -> Path | None:
    return next((f / name for f in folders for name in NAMES if (f / name).is_file()), None)
