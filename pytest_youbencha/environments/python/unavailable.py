"""Reads from uv's output which one package cannot be had, so that the rest can be installed."""

import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

INSTALL = "uv pip install"

_NAME = r"([A-Za-z0-9][\w.-]*)"
_VERSIONS = r"[^\s,]*(?:, ?[<>=!]\S+)*"
_UNBUILT = "cannot be built here"
_UNKNOWN = "is not in the package index"
_CAUSES = {
    rf"Failed to (?:download and )?build `{_NAME}(?:==| @ (?!file:))": _UNBUILT,
    rf"{_NAME}{_VERSIONS} (?:was|were) yanked": "was yanked",
    rf"{_NAME}{_VERSIONS} was not found in the package registry": _UNKNOWN,
    rf"{_NAME}{_VERSIONS} (?:has|have) no (?:usable )?wheels": "has no build for this machine",
    rf"there (?:is|are) no versions? of {_NAME}": "has no such version",
    rf"only the following versions of {_NAME}": "has no such version",
    rf"only {_NAME}{_VERSIONS} is available": "has no such version",
}
_FAULT_OF_THE_MACHINE = re.compile(
    r"Request failed after|401 Unauthorized|403 Forbidden|invalid peer certificate|No space left"
)
_LIST = '"$ENVIRONMENT_DIR/left-out.txt"'


@dataclass(frozen=True)
class Unavailable:
    name: str
    why: str

    @property
    def warning(self) -> str:
        return f"{self.name} {self.why}, so it is left out. Code that needs it will fail"


def find(outputs: Sequence[str], declared: Collection[str]) -> Unavailable | None:
    """Return the package to leave out after these failed attempts at one step, if there is one.

    A `declared` dependency that the index has never heard of points to a wrong index instead.
    """
    if any(map(_FAULT_OF_THE_MACHINE.search, outputs)):
        return None
    found = _in_output(outputs[0])
    # A later attempt may have got past what stopped the first, and met another package.
    if not found or found.why != _UNBUILT:
        found = _in_output(outputs[-1])
    if not found or found.name == "pytest" or (found.why == _UNKNOWN and found.name in declared):
        return None
    return found


def without(packages: Iterable[Unavailable], command: str) -> str:
    """Return shell code that runs `command` with uv passing over these packages."""
    names = shlex.join(package.name for package in packages)
    if not names:
        return command
    flags = f"{INSTALL} --excludes {_LIST}"
    return f"printf '%s\\n' {names} > {_LIST} && {command.replace(INSTALL, flags)}"


def _in_output(output: str) -> Unavailable | None:
    for pattern, why in _CAUSES.items():
        if found := re.search(pattern, output):
            return Unavailable(canonicalize_name(found[1]), why)
    return None
