"""`.youbencharc`: a project's and a user's defaults."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt

from pytest_youbencha.core.errors import Place
from pytest_youbencha.core.settings import Milliseconds, Settings, ValidationContext
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.formats import loader
from pytest_youbencha.formats.entries import keys_elsewhere
from pytest_youbencha.formats.suite_schema import Variants
from pytest_youbencha.formats.validation import YamlNode
from pytest_youbencha.registry import Registry

_EXTENSIONS = (".yaml", ".yml", ".json")
NAMES = (
    ".youbencharc",
    *(stem + end for stem in (".youbencharc", ".youbencha") for end in _EXTENSIONS),
)


class RcAgent(Settings):
    timeout_ms: Milliseconds | None = Field(None, description="For the agent alone.")
    model: str | None = Field(None, description="For a suite that names none.")


class RcEvaluators(Settings):
    max_concurrent: PositiveInt | None = Field(None, description="At once, in one trial.")


class RcFile(Settings):
    """Defaults for every suite of a project, or of a user."""

    workspace_dir: str | None = Field(None, description="Where run folders are made.")
    output_dir: str | None = Field(None, description="Where `yb eval -c` writes.")
    timeout_ms: Milliseconds | None = Field(None, description="For a whole trial.")
    log_level: Literal["debug", "info", "warn", "error"] | None = None
    keep_workspace: bool | None = Field(None, description="False deletes the source trees.")
    variables: dict[str, str] = Field(default_factory=dict, description="Values for ${NAME}.")
    variants: Variants = None
    agent: RcAgent = Field(default_factory=RcAgent)
    evaluators: RcEvaluators = Field(default_factory=RcEvaluators)


@dataclass
class Rc:
    """The merged values of the user's and the project's files."""

    values: RcFile = field(default_factory=RcFile)
    warnings: list[tuple[Place | None, str]] = field(default_factory=list)
    with_variants: YamlNode | None = None
    """The file whose `variants` hold. They are not merged, and their paths start at that file."""

    def context_for(self, path: Path, registry: Registry) -> ValidationContext:
        """Return the context of a file in which `${NAME}` and suite keys have a meaning."""
        variables = Variables({**self.values.variables, "SUITE_DIR": str(path.parent)})
        return ValidationContext(path.parent, variables, keys_elsewhere(registry))


def load_rc(*project_folders: Path) -> Rc:
    """Read the first file in `project_folders`, and lay it over the user's, key by key."""
    home = Path(os.path.expanduser("~"))
    context = ValidationContext(home)
    merged: dict[str, Any] = {}
    with_variants = None
    for path in filter(None, dict.fromkeys((_find(home), _find(*project_folders)))):
        try:
            root = YamlNode.root(loader.load(path), path)
        except loader.EmptyFileError:
            continue
        if root["variants"].value is not None:
            with_variants = root
        for key, value in root.without("variants").validated(RcFile, context).plain().items():
            merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value
    return Rc(RcFile.model_validate(merged), context.warnings, with_variants)


def _find(*folders: Path) -> Path | None:
    return next(filter(os.path.isfile, (f / name for f in folders for name in NAMES)), None)
