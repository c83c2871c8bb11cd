"""The difference between two trees."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from pathspec import GitIgnoreSpec

if TYPE_CHECKING:
    from pytest_youbencha.workspace.trees import Trees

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


@dataclass(frozen=True)
class Change:
    """From the starting tree to what the agent left. Frozen: it does not read the checkout."""

    start: str
    end: str
    """Ids of trees or commits in `trees`."""
    files: tuple[FileChange, ...]
    trees: "Trees" = field(repr=False, compare=False)
    left_out: tuple[str, ...] = ()
    """New paths that ignore rules or the list of cache folders keep out."""

    @property
    def paths(self) -> list[str]:
        return [file.path for file in self.files]

    @property
    def lines_changed(self) -> int:
        return sum(file.changes for file in self.files)

    @property
    def patch(self) -> bytes:
        chunks: list[bytes] = []
        self.trees.write_patch(self.start, self.end, chunks.append)
        return b"".join(chunks)

    def before(self, path: str) -> bytes | None:
        """A file's content in the starting tree."""
        return self.trees.read(self.start, path)

    def after(self, path: str) -> bytes | None:
        """A file's content as the agent left it."""
        return self.trees.read(self.end, path)

    def edits(self) -> dict[str, Entry | None]:
        """The change path by path, with a rename as a removal and an addition."""
        removed: dict[str, Entry | None] = {file.old_path: None for file in self.files}
        return removed | {file.path: file.new for file in self.files}


class Globs:
    """Patterns as in `.gitignore`."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._spec = GitIgnoreSpec.from_lines(_with_slashes(pattern) for pattern in patterns)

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
