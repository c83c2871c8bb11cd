"""Reads a patch file by file and hunk by hunk."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass

_HUNK = re.compile(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@.*\n?", re.MULTILINE)
_PLAIN_HEADER = re.compile(r"^(?=--- .*\n\+\+\+ )", re.MULTILINE)
_NEW_NAME = re.compile(r"^(?:rename|copy) to (.+)$", re.MULTILINE)
_OLD_NAME = re.compile(r"^rename from (.+)$", re.MULTILINE)
_SIGNED_NAME = re.compile(r"^(?:---|\+\+\+) (?!/dev/null)([^\t\n]+)", re.MULTILINE)


@dataclass(frozen=True)
class Hunk:
    old: slice
    new: slice
    """Where its lines are in the old and in the new file, counted from 0."""
    lines: list[str]
    """Each starts with its sign: `+`, `-` or a space."""


@dataclass(frozen=True)
class FilePatch:
    path: str
    header: str
    body: str
    """The text of all hunks. It is empty for a binary file."""

    @property
    def renamed_from(self) -> str | None:
        found = _OLD_NAME.search(self.header)
        return _unquoted(found[1]) if found else None

    @property
    def is_new(self) -> bool:
        return "\nnew file mode " in self.header or "--- /dev/null" in self.header

    @property
    def is_deleted(self) -> bool:
        return "\ndeleted file mode " in self.header or "\n+++ /dev/null" in self.header

    @property
    def is_binary(self) -> bool:
        return "\nGIT binary patch" in self.header or "\nBinary files " in self.header

    @property
    def changes_mode(self) -> bool:
        return "\nnew mode " in self.header

    def changed_lines(self) -> list[str]:
        """Return the lines that it adds or removes, each with its sign."""
        return [line for line in self.body.split("\n") if line.startswith(("+", "-"))]

    def hunks(self) -> Iterator[Hunk]:
        parts = _HUNK.split(self.body)
        for index in range(1, len(parts), 5):
            old_first, old_count, new_first, new_count, text = parts[index : index + 5]
            lines = [line for line in text.split("\n") if line.startswith(("+", "-", " "))]
            yield Hunk(_span(old_first, old_count), _span(new_first, new_count), lines)


def parse_patch(patch: bytes) -> list[FilePatch]:
    """Return the files of a patch that git or `diff -u` wrote. It may be cut short."""
    text = patch.decode(errors="replace").replace("\r\n", "\n")
    # Each line of a hunk starts with a sign or a space, so none can look like git's header.
    parts = f"\n{text}".split("\ndiff --git ")[1:] or _PLAIN_HEADER.split(text)[1:]
    files = []
    for part in parts:
        header, marker, body = part.partition("\n@@")
        files.append(FilePatch(_path(header), header, (marker + body).strip("\n")))
    return files


def _path(header: str) -> str:
    if renamed := _NEW_NAME.search(header):
        return _unquoted(renamed[1])
    if header.startswith("--- "):
        return _unquoted(_SIGNED_NAME.findall(header)[-1]).removeprefix("b/")
    # The line is `a/PATH b/PATH`, and a path may hold spaces.
    names = header.partition("\n")[0]
    return _unquoted(names[len(names) // 2 + 1 :]).removeprefix("b/")


def _unquoted(name: str) -> str:
    """Undo git's quoting of an unusual name, which is that of a string in C."""
    if not name.startswith('"'):
        return name
    escaped = codecs.decode(name[1:-1].encode(), "unicode_escape", "replace")
    return escaped.encode("latin-1", "replace").decode(errors="replace")


def _span(first: str, count: str | None) -> slice:
    # A side with no lines names the line before it.
    start = int(first) if count == "0" else int(first) - 1
    return slice(start, start + int(count or 1))
