"""What was installed when a task was validated, and how an environment is brought to the same."""

import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Self

from pytest_youbencha.core.errors import shown
from pytest_youbencha.core.textfile import decode
from pytest_youbencha.core.words import some
from pytest_youbencha.environments.cache import Record
from pytest_youbencha.environments.python.unavailable import INSTALL
from pytest_youbencha.environments.recipe import BuildError, BuildStep, Recipe, timestamp

_HEADING = "# What was installed when this task was validated. `yb task validate` writes it."
_LINE = re.compile(
    r"Python (?P<python>3\.\d+)|Packages as of (?P<date>\S+)"
    r"|(?P<kind>python|node|go|rust) (?P<package>\S+ \S+)"
)
_PYTHON_PACKAGE = re.compile(r"[A-Za-z0-9][\w.-]* \d[\w.!+-]*")
_FOR_ONE_PLATFORM = re.compile(r"\b(linux|darwin|win32|fsevents)")
_PINS = '"$ENVIRONMENT_DIR/validated.txt"'


def as_text(record: Record, as_of: datetime | None = None) -> str:
    lines = [_HEADING, *(f"# {tool}: {version}" for tool, version in record.toolchains.items())]
    if record.python:
        lines.append(f"Python {record.python}")
    if as_of:
        lines.append(f"Packages as of {timestamp(as_of)}")
    for kind, packages in record.packages.items():
        lines += [
            f"{kind} {package}" for package in packages if _LINE.fullmatch(f"{kind} {package}")
        ]
    return "".join(f"{line}\n" for line in lines)


@dataclass(frozen=True)
class Validated:
    """The contents of a task's `installed.txt`. An empty one asks for nothing."""

    python: str | None = None
    packages: Mapping[str, list[str]] = field(default_factory=dict)
    """`name version` for each package, by language."""
    as_of: datetime | None = None
    """The date that packages were chosen by, if it was not the commit's."""

    @classmethod
    def read(cls, file: Path | None) -> Self:
        if not file:
            return cls()
        remedy = "Write it again with `yb task validate`, or remove it"
        try:
            lines = decode(file.read_bytes()).splitlines()
        except OSError as error:
            raise BuildError(f"{shown(file)} cannot be read: {error.strerror}", remedy) from None
        python, as_of = None, None
        packages: dict[str, list[str]] = {}
        for number, line in enumerate(map(str.strip, lines), 1):
            if not line or line.startswith("#"):
                continue
            found = _LINE.fullmatch(line)
            if not found:
                cause = f"{shown(file)}:{number}: this is not a line like 'python flask 3.0.0'"
                raise BuildError(cause, remedy)
            if found["python"]:
                python = found["python"]
            elif found["date"]:
                try:
                    as_of = datetime.strptime(found["date"], "%Y-%m-%dT%H:%M:%S%z")
                except ValueError:
                    cause = f"{shown(file)}:{number}: this is no time like 2026-01-31T12:00:00Z"
                    raise BuildError(cause, remedy) from None
            else:
                packages.setdefault(found["kind"], []).append(found["package"])
        return cls(python, packages, as_of)

    def with_its_python(self, recipe: Recipe) -> Recipe:
        """Return the recipe with that Python first, if the project allows it."""
        if not self.python or self.python not in (*recipe.pythons, *recipe.distant_pythons):
            return recipe
        if self.python == recipe.pythons[0]:
            return recipe
        why = f"Python {self.python} is preferred, since the task was validated with it."
        return replace(recipe, pythons=(self.python, *recipe.pythons), why_python=why)

    def corrections(self, record: Record, from_index: Collection[str]) -> Recipe | None:
        """Return a step that gives Python packages their recorded versions, if any has another.

        Only those named in `from_index` are asked for: an index's namesake of another is not it.
        """
        pins = [one for one in self.packages.get("python", ()) if _PYTHON_PACKAGE.fullmatch(one)]
        wanted = [
            one.replace(" ", "==")
            for one in pins
            if one not in record.packages.get("python", ()) and one.split()[0] in from_index
        ]
        if not wanted:
            return None
        constraints = shlex.join(one.replace(" ", "==") for one in pins)
        listed = shlex.join(wanted)
        # A version that cannot be had is named afterwards, among the differences.
        one_by_one = f'for pin in {listed}; do {INSTALL} --no-deps "$pin" || true; done'
        command = (
            f"printf '%s\\n' {constraints} > {_PINS} && {INSTALL} -c {_PINS} {listed} "
            f"|| {one_by_one}"
        )
        reason = "Python packages have the versions that the task was validated with."
        return Recipe((BuildStep(command),), (reason,))

    def differences(self, record: Record) -> str | None:
        """Return a warning that names what this environment lacks."""
        lacking = []
        if self.python and record.python != self.python:
            lacking.append(f"Python {self.python} (here {record.python or 'none'})")
        for kind, packages in self.packages.items():
            present = set(record.packages.get(kind, ()))
            versions = dict(one.rsplit(" ", 1) for one in sorted(present))
            for package in packages:
                if package not in present and not _FOR_ONE_PLATFORM.search(package):
                    lacking.append(f"{package} (here {versions.get(package.split()[0], 'none')})")
        if not lacking:
            return None
        return (
            f"it lacks what the task was validated with: {some(lacking)}. "
            f"`yb task validate` shows whether the task holds here"
        )
