"""Reads and writes the JSON files among a trial's artifacts."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.folders import write_atomically


def plain(value: Any) -> Any:
    """Return `value` as data that every JSON reader takes: no NaN, lone surrogate or object."""
    if isinstance(value, str):
        return str(value) if value.isascii() else _well_formed(value)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {plain(str(key)): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in value]
    if is_dataclass(value) and not isinstance(value, type):
        return plain(asdict(value))
    return plain(str(value))


def _well_formed(text: str) -> str:
    try:
        return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    except UnicodeEncodeError:
        return text.encode("utf-8", "backslashreplace").decode()


def read_json(path: Path) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", Place(path)) from None
    except ValueError as error:
        raise ConfigError("is not valid JSON", Place(path, getattr(error, "lineno", 1))) from None
    if not isinstance(found, dict):
        raise ConfigError("is not a file of results", Place(path))
    return found


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")
