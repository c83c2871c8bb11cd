"""Finds and reads one versioned document, and refuses a version or kind that does not belong."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Literal, TypeVar, get_args

from pydantic import Field

from pytest_youbencha.core.errors import ConfigError, Place, unknown
from pytest_youbencha.core.settings import StrictSettings, ValidationContext
from pytest_youbencha.formats import loader
from pytest_youbencha.formats.validation import YamlNode, validate

API_VERSION = "bench.ber.run/v1alpha1"
EXTENSIONS = (".yaml", ".yml")

_TOOL_FOLDERS = ".ber/bench/tools/<name>.yaml or ~/.config/ber/bench/tools/<name>.yaml"
HOMES = {
    "Project": ".ber/bench/config.yaml",
    "UserConfig": "~/.config/ber/bench/config.yaml",
    "Credentials": "~/.config/ber/bench/credentials.yaml",
    "Pricing": "~/.config/ber/bench/pricing.yaml",
    "Task": ".ber/bench/tasks/<id>/task.yaml",
    "Evaluation": ".ber/bench/evaluations/<name>.yaml",
    "Tool": _TOOL_FOLDERS,
    "Workflow": _TOOL_FOLDERS,
}


class Document(StrictSettings):
    api_version: Literal["bench.ber.run/v1alpha1"] = Field(alias="apiVersion")

    @classmethod
    def kind_name(cls) -> str:
        return str(get_args(cls.model_fields["kind"].annotation)[0])


D = TypeVar("D", bound=Document)


@dataclass(frozen=True)
class Parsed(Generic[D]):
    values: D
    node: YamlNode


def user_folder() -> Path:
    configured = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    return (configured if configured.is_absolute() else Path.home() / ".config") / "ber" / "bench"


def yaml_files(folder: Path) -> list[Path]:
    """Without the hidden files that editors and macOS leave beside them."""
    entries = folder.iterdir() if folder.is_dir() else ()
    return sorted(p for p in entries if p.suffix in EXTENSIONS and not p.name.startswith("."))


def find(folder: Path, stem: str) -> Path | None:
    found = [path for end in EXTENSIONS if (path := folder / (stem + end)).is_file()]
    if len(found) > 1:
        raise ConfigError(f"{found[0].name} is beside it. Keep one of them", Place(found[1]))
    return found[0] if found else None


def open_document(path: Path) -> tuple[str, YamlNode]:
    """Return the kind of a document of the supported version, and its content."""
    document = loader.load(path)
    node = YamlNode(document, document.place)
    version, kind = node["apiVersion"], node["kind"]
    if version.value is None:
        raise version.error(
            f"this key is required. Begin the file with 'apiVersion: {API_VERSION}'"
        )
    if version.value != API_VERSION:
        raise version.error(f"'{version.value}' is not supported. This release reads {API_VERSION}")
    if kind.value is None:
        raise kind.error(f"this key is required. Choose from: {', '.join(HOMES)}")
    if str(kind.value) not in HOMES:
        raise kind.error(unknown("kind", str(kind.value), HOMES))
    return str(kind.value), node


def misplaced(node: YamlNode, expected: Collection[str] = ()) -> ConfigError:
    kind = node["kind"]
    here = f" This place is for kind {' or '.join(expected)}." if expected else ""
    return kind.error(f"kind {kind.value} belongs in {HOMES[kind.value]}.{here} Move the file")


def read(path: Path, *models: type[D]) -> Parsed[D]:
    """Read and validate a document. `models` are the kinds that may stand at this path."""
    kind, node = open_document(path)
    by_kind = {model.kind_name(): model for model in models}
    if kind not in by_kind:
        raise misplaced(node, by_kind)
    return Parsed(validate(by_kind[kind], node.value, ValidationContext(path.parent)), node)
