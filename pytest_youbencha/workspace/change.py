"""The files of a tree and of a change, and the patterns that pick among them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pathspec import GitIgnoreSpec

FILE, EXECUTABLE, LINK, SUBMODULE = "100644", "100755", "120000", "160000"


@dataclass(frozen=True, slots=True)
class Entry:
    """A file in a tree."""

    mode: str
    blob: str


@dataclass(frozen=True, slots=True)
class FileChange:
    path: str
    old_path: str
    """Differs from `path` after a rename."""
    old: Entry | None
    new: Entry | None
    additions: int = 0
    deletions: int = 0
    binary: bool = False

    @property
    def status(self) -> Literal["added", "deleted", "renamed", "modified"]:
        if self.old is None:
            return "added"
        if self.new is None:
            return "deleted"
        return "modified" if self.path == self.old_path else "renamed"

    @property
    def changes(self) -> int:
        return self.additions + self.deletions


class Globs:
    """Patterns as in `.gitignore`."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._spec = GitIgnoreSpec.from_lines(map(_with_slashes, patterns))

    def __bool__(self) -> bool:
        return bool(self._spec.patterns)

    def __contains__(self, path: str) -> bool:
        return self._spec.match_file(path)


def check_glob(pattern: str) -> str:
    try:
        Globs([pattern])
    except ValueError:
        raise ValueError(
            f"'{pattern}' is not a pattern. Write it as in .gitignore, such as *.lock or docs/"
        ) from None
    return pattern


def _with_slashes(pattern: str) -> str:
    if "/" not in pattern:
        pattern = pattern.replace("\\", "/")
    return pattern[1:] if pattern.startswith("./") else pattern
