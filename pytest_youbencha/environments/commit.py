"""What a recipe is worked out from: a commit's files, its date, and what the reference changes."""

import json
import posixpath
import tomllib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pytest_youbencha.core.textfile import decode
from pytest_youbencha.environments.errors import BuildError


class Files:
    """The files of one tree. A file that is not there reads as an empty one."""

    def __init__(self, paths: Collection[str], read: Callable[[str], bytes | str | None]) -> None:
        self.paths = paths
        self._read = read
        self._texts: dict[str, str] = {}

    def __contains__(self, path: object) -> bool:
        return path in self.paths

    def text(self, path: str) -> str:
        if path not in self._texts:
            content = (self._read(path) if path in self else None) or ""
            if isinstance(content, bytes):
                content = decode(content)
            self._texts[path] = content.replace("\r\n", "\n")
        return self._texts[path]

    def toml(self, path: str) -> dict[str, Any]:
        return self._parsed(path, tomllib.loads)

    def json(self, path: str) -> dict[str, Any]:
        return self._parsed(path, json.loads)

    def nearest(self, folder: str, *names: str) -> str | None:
        """The first of these files in `folder`, or else in the closest folder above it."""
        places = (join(above, name) for above in upwards(folder) for name in names)
        return next((path for path in places if path in self), None)

    def _parsed(self, path: str, parse: Callable[[str], Any]) -> dict[str, Any]:
        try:
            parsed = parse(self.text(path)) if self.text(path).strip() else {}
        except ValueError as error:
            raise BuildError(
                f"{path} cannot be read at this commit: {error}",
                "Choose another commit, or write the commands under 'environment.setup'",
            ) from None
        return parsed if isinstance(parsed, dict) else {}


@dataclass(frozen=True)
class Commit:
    base: Files
    solved: Files
    """With the reference and the hidden tests, which may add a dependency."""
    touched: Collection[str] = ()
    """The paths in which the two differ."""
    date: datetime | None = None
    """None for a plain folder."""
    last_release: Callable[[], str | None] = lambda: None
    """The version in the closest tag, which the checkout does not have."""


def join(folder: str, name: str) -> str:
    """A path from the repository's root, which is the folder ""."""
    path = posixpath.normpath(posixpath.join(folder, name))
    return "" if path == "." else path


def upwards(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = posixpath.dirname(folder)
    yield ""


def table(data: Any, *keys: str) -> dict[str, Any]:
    """A nested mapping of a parsed manifest, or an empty one."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def texts(value: Any) -> list[str]:
    """The strings of a list in a parsed manifest."""
    if not isinstance(value, list | tuple):
        return []
    return [item for item in value if isinstance(item, str)]
