"""A recipe, which says how an environment is built and why, and the commit that it is made for."""

import json
import posixpath
import shlex
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pytest_youbencha.core.errors import Failure, TrialError, shown
from pytest_youbencha.core.textfile import decode


class BuildError(TrialError):
    """An environment cannot be had. The message has the cause, the remedy and the log's end."""

    def __init__(
        self,
        cause: str,
        remedy: str,
        *,
        log: Path | None = None,
        tail: str = "",
        refused_hosts: Sequence[str] = (),
    ) -> None:
        lines = [cause, remedy, tail, f"The whole log: {shown(log)}" if log else ""]
        super().__init__(Failure.ENVIRONMENT, "\n".join(line for line in lines if line))
        self.cause = cause
        self.remedy = remedy
        self.log = log
        self.tail = tail
        self.refused_hosts = tuple(refused_hosts)
        """Each is `host:port`, as the sandbox's proxy refused it."""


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
    extras: Collection[str] = ()
    """Those of `environment.extras`, which this commit may not have."""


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


@dataclass(frozen=True)
class Fallback:
    """Another way to do a step, for when the ways before it have failed."""

    command: str
    warning: str
    """Tells the user what was done instead."""
    when: str = ""
    """A regular expression that the failed command's output must match."""
    names: str = ""
    """A regular expression whose matches in this command's output fill `{names}` in the warning."""


@dataclass(frozen=True)
class BuildStep:
    command: str
    """Shell code, run at the root of the checkout."""
    fallbacks: tuple[Fallback, ...] = ()
    at_base: bool = False
    """It installs the project itself, so it must not see the reference's manifests."""
    is_check: bool = False
    """It installs nothing, and is left out of a printed recipe."""
    declared: frozenset[str] | None = None
    """The project's own dependencies, if this step may leave out a Python package that is lost."""
    instead: Callable[[str], "BuildStep | None"] | None = field(default=None, compare=False)
    """From the output of its failures, gives the step that does without what is lost."""
    warning: str = ""
    """Tells the user what this step leaves out."""


@dataclass(frozen=True)
class Package:
    """One project in a repository."""

    kind: str
    """`python`, `node`, `go` or `rust`."""
    folder: str
    """From the repository's root, which is ""."""
    runner: str
    """The test runner, such as `pytest`, `vitest` or `cargo`."""
    test_command: str
    """Runs tests, in `folder`. Test files can be appended."""
    name: str = ""
    version: str = ""
    test_paths: str = ""
    """What to append to run them all, if the runner does not find them by itself."""


@dataclass(frozen=True)
class Recipe:
    steps: tuple[BuildStep, ...] = ()
    reasons: tuple[str, ...] = ()
    """What was chosen and why, a sentence each."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """The files that the steps read, each with the part of it that decides what they install."""
    pythons: tuple[str, ...] = ()
    """The versions that `.venv` may be made with, best first."""
    distant_pythons: tuple[str, ...] = ()
    """Those that will do if none of `pythons` can be had."""
    why_python: str = ""
    tools: tuple[str, ...] = ()
    """The toolchains that must be installed: `node`, `go` or `cargo`."""
    env: Mapping[str, str] = field(default_factory=dict)

    def then(self, other: "Recipe") -> "Recipe":
        return Recipe(
            steps=(*self.steps, *(step for step in other.steps if step not in self.steps)),
            reasons=tuple(dict.fromkeys((*self.reasons, *other.reasons))),
            inputs={**self.inputs, **other.inputs},
            pythons=self.pythons or other.pythons,
            distant_pythons=self.distant_pythons if self.pythons else other.distant_pythons,
            why_python=self.why_python or other.why_python,
            tools=tuple(dict.fromkeys((*self.tools, *other.tools))),
            env={**self.env, **other.env},
        )


def command_in(folder: str, *words: str) -> str:
    """Shell code from words that are quoted already."""
    code = " ".join(filter(None, words))
    return f"cd {shlex.quote(folder)} && {code}" if folder else code


def options(flag: str, values: Iterable[str]) -> str:
    return " ".join(f"{flag} {shlex.quote(value)}" for value in values)


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
