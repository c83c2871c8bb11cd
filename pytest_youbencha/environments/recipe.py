"""How an environment is built, and why in that way."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime


@dataclass(frozen=True)
class Fallback:
    """Another way to do a step, for when the ways before it have failed."""

    command: str
    warning: str
    """Tells the user what was done instead."""
    when: str = ""
    """A regular expression that the failed command's output must match."""


@dataclass(frozen=True)
class BuildStep:
    command: str
    """Shell code, run at the root of the checkout."""
    fallbacks: tuple[Fallback, ...] = ()
    at_base: bool = False
    """It installs the project itself, so it must not see the reference's manifests."""
    is_check: bool = False
    """It installs nothing, and is left out of a printed recipe."""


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
