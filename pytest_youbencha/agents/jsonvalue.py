"""JSON from another program, read without trusting its shape."""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from pytest_youbencha.core.textfile import decode
from pytest_youbencha.sandbox.processes.output import MAX_LINE_BYTES

_MAX_COUNT = 10**15
_STRING_OR_NOISE = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/|,(?=\s*[}\]])', re.DOTALL)


class Json:
    """What is absent or of another type reads as empty, or as None for a number."""

    __slots__ = ("value",)

    def __init__(self, value: Any = None) -> None:
        self.value = value

    @classmethod
    def parse(cls, text: bytes | str) -> "Json":
        try:
            return cls(
                json.loads(text.decode(errors="replace") if isinstance(text, bytes) else text)
            )
        except (ValueError, RecursionError):
            return cls()

    @classmethod
    def parse_settings(cls, text: str) -> "Json":
        """Parse JSON with the comments and trailing commas that people leave in settings."""
        return cls.parse(_STRING_OR_NOISE.sub(lambda found: found[1] or "", text))

    def __getitem__(self, key: str) -> "Json":
        return Json(self.mapping.get(key))

    def __iter__(self) -> Iterator["Json"]:
        return map(Json, self.value if isinstance(self.value, list) else ())

    def __bool__(self) -> bool:
        return bool(self.value)

    def items(self) -> list[tuple[str, "Json"]]:
        return [(key, Json(value)) for key, value in self.mapping.items()]

    @property
    def mapping(self) -> dict[str, Any]:
        return self.value if isinstance(self.value, dict) else {}

    @property
    def text(self) -> str:
        # JSON can spell half of a surrogate pair, which no file can hold.
        return self.value.encode(errors="replace").decode() if isinstance(self.value, str) else ""

    @property
    def count(self) -> int | None:
        return self.value if type(self.value) is int and 0 <= self.value < _MAX_COUNT else None

    @property
    def amount(self) -> float | None:
        if type(self.value) is float and math.isfinite(self.value) and self.value >= 0:
            return self.value
        return None if self.count is None else float(self.count)


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Lay settings on top of each other, key by key at every depth."""
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
            result[key] = merged(result[key], value) if both else value
    return result


def read_settings(path: Path) -> Json:
    """Read one of the user's own settings or login files."""
    return Json.parse_settings(read_text(path))


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes()).replace("\r\n", "\n")
    except OSError:
        return ""


def is_plain_file(path: Path, folder: Path) -> bool:
    """Whether no link leads out of `folder`: the agent could write there."""
    return os.path.isfile(path) and path.resolve().is_relative_to(folder.resolve())


def read_document(path: Path, folder: Path) -> Json:
    """Read a file that a CLI wrote in `folder`."""
    if not is_plain_file(path, folder):
        return Json()
    with path.open("rb") as file:
        return Json.parse(file.read(MAX_LINE_BYTES))


def read_lines(path: Path, folder: Path, holding: bytes = b"") -> Iterator[Json]:
    """Yield the lines with `holding` in them, of a file that a CLI wrote in `folder`."""
    if is_plain_file(path, folder):
        with path.open("rb") as file:
            yield from (Json.parse(line) for line in _bounded_lines(file) if holding in line)


def _bounded_lines(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.readline(MAX_LINE_BYTES), b"")
