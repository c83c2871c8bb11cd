"""A patch as reports show it: file by file, with what a person wrote before what a tool did."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from pytest_youbencha.core.patch import FilePatch, parse_patch
from pytest_youbencha.evaluators.verifier.file_kinds import TestFiles

_MOST_FILES = 200
_OPEN_UP_TO_LINES = 300
_BULKY_FROM_LINES = 2_000
_LINE_KINDS = {"+": "added", "-": "removed", "@": "hunk"}
_GENERATED = re.compile(
    r"[.-]lock(\.json|\.yaml)?$|(^|/)go\.sum$|\.min\.(js|css)$|\.(map|snap)$|_pb2\.py$|\.pb\.go$"
    r"|(^|/)(dist|vendor|node_modules|generated|__generated__)/"
)


@dataclass(frozen=True)
class FileDiff:
    path: str
    added: int
    removed: int
    hunks: str
    note: str = ""
    """What else happened to the file: `new`, `deleted`, `binary`, `renamed from PATH`."""
    lines_left_out: int = 0

    @property
    def is_bulk(self) -> bool:
        """Whether a tool probably wrote it, going by its name or its size."""
        return self.added + self.removed >= _BULKY_FROM_LINES or bool(_GENERATED.search(self.path))

    @property
    def starts_open(self) -> bool:
        return not self.is_bulk and self.added + self.removed <= _OPEN_UP_TO_LINES

    def blocks(self) -> list[tuple[str, str]]:
        """Return each run of lines with its kind: `hunk`, `added`, `removed` or `context`."""
        runs = groupby(self.hunks.split("\n"), lambda line: _LINE_KINDS.get(line[:1], "context"))
        return [(kind, "\n".join(lines)) for kind, lines in runs]

    def within(self, room: int) -> "FileDiff":
        if len(self.hunks) <= room:
            return self
        start = self.hunks[:room].rpartition("\n")[0]
        return replace(self, hunks=start, lines_left_out=self.hunks.count("\n", len(start)))


@dataclass(frozen=True)
class Diff:
    files: Sequence[FileDiff]
    """Source first, then tests, then generated files."""
    files_left_out: int
    added: int
    removed: int

    @classmethod
    def of(cls, patch: bytes, room: int) -> "Diff":
        """Read git's patch, and keep about `room` characters of it."""
        files = [_counted(f.path, f.body, ", ".join(_notes(f))) for f in parse_patch(patch)]
        tests = TestFiles(file.path for file in files)
        files.sort(key=lambda file: (file.is_bulk, file.path in tests))
        listed = files[: min(_MOST_FILES, room // 200)]
        return cls(
            _sharing(listed, room),
            len(files) - len(listed),
            sum(file.added for file in files),
            sum(file.removed for file in files),
        )

    @property
    def is_whole(self) -> bool:
        return not self.files_left_out and not any(file.lines_left_out for file in self.files)


def between(name: str, before: str, after: str) -> FileDiff:
    """Compare two versions of a text, such as a prompt."""
    lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=2, lineterm=""))
    return _counted(name, "\n".join(lines[2:]))


def _sharing(files: Sequence[FileDiff], room: int) -> list[FileDiff]:
    """Small files are served first and bulk last, so that no file pushes a real edit out."""
    kept = {}
    waiting = sorted(enumerate(files), key=lambda pair: (pair[1].is_bulk, len(pair[1].hunks)))
    most_for_bulk = room // 20
    for served, (place, file) in enumerate(waiting):
        share = room // (len(waiting) - served)
        kept[place] = file.within(min(share, most_for_bulk) if file.is_bulk else share)
        room -= len(kept[place].hunks)
    return [kept[place] for place in sorted(kept)]


def _counted(path: str, hunks: str, note: str = "") -> FileDiff:
    return FileDiff(path, hunks.count("\n+"), hunks.count("\n-"), hunks, note)


def _notes(file: FilePatch) -> Iterable[str]:
    if file.is_new:
        yield "new"
    if file.is_deleted:
        yield "deleted"
    if file.renamed_from:
        yield f"renamed from {file.renamed_from}"
    if file.changes_mode:
        yield "mode changed"
    if file.is_binary:
        yield "binary"
