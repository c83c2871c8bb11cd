"""The changes that an audit plays in an agent's place: none, the reference, and parts of it."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

from pytest_youbencha.core.patch import parse_patch
from pytest_youbencha.evaluators.verifier.file_kinds import PROSE
from pytest_youbencha.workspace.change import FILE, Entry, FileChange
from pytest_youbencha.workspace.workspace import Workspace

Edits = dict[str, Entry | None]

_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


class ChangeKind(StrEnum):
    NOTHING = "nothing"
    REFERENCE = "reference"
    OWN_TESTS = "own-tests"
    HUNK = "hunk"
    CHEAT = "cheat"


@dataclass(frozen=True)
class KnownChange:
    """A change whose right verdict is known."""

    kind: ChangeKind
    label: str
    edits: Callable[[Workspace], Edits]
    advice: str
    """How to tighten the suite if this does not end as it should."""
    message: str = ""
    """Stands for the agent's final message."""
    in_prose: bool = False
    """A hunk of documentation, which is the first not to be tried when there are many."""

    @property
    def should(self) -> str:
        return "passed" if self.kind in (ChangeKind.REFERENCE, ChangeKind.OWN_TESTS) else "failed"


def writing(files: Mapping[str, bytes | None]) -> Callable[[Workspace], Edits]:
    """The edits that give files this content, or delete them. A file keeps its mode."""

    def edits(workspace: Workspace) -> Edits:
        present = workspace.trees.entries(workspace.start) if files else {}
        made: Edits = dict.fromkeys(files)
        for path, content in files.items():
            if content is not None:
                mode = present[path].mode if path in present else FILE
                made[path] = workspace.trees.add_content(content, mode)
        return made

    return edits


def _reference(workspace: Workspace) -> Edits:
    assert workspace.reference
    return workspace.reference.edits()


NOTHING = KnownChange(
    ChangeKind.NOTHING,
    "doing nothing",
    writing({}),
    "Add a check that fails on the starting tree: `tests` with a test that needs the change, "
    "`expected-diff` with a reference, or `response` with `matches`.",
)
REFERENCE = KnownChange(
    ChangeKind.REFERENCE,
    "the reference",
    _reference,
    "No agent can be expected to pass what the reference does not. Loosen or mend the check "
    "that it fails, or mend the reference.",
)
_HUNK_ADVICE = (
    "No check needs these parts of the reference. That is fine for comments and documentation; "
    "for code, add a test that fails without it."
)


def hunks_left_out(workspace: Workspace) -> list[KnownChange]:
    """The reference, each time without one hunk. With a single hunk that is doing nothing."""
    files = workspace.reference.files if workspace.reference else ()
    found = [
        KnownChange(
            ChangeKind.HUNK,
            f"the reference without {where}",
            edits,
            _HUNK_ADVICE,
            in_prose=file.path in PROSE,
        )
        for file in files
        for where, edits in _parts(workspace, file)
    ]
    return found if len(found) > 1 else []


def _parts(
    workspace: Workspace, file: FileChange
) -> Iterator[tuple[str, Callable[[Workspace], Edits]]]:
    assert workspace.reference
    chunks: list[bytes] = []
    if file.old and file.new and file.old.mode[:2] == file.new.mode[:2] and not file.binary:
        start, end = workspace.reference.start, workspace.reference.end
        paths = [file.old_path, file.path]
        workspace.trees.write_patch(start, end, chunks.append, binary=False, paths=paths)
    hunks = [hunk for patch in parse_patch(b"".join(chunks)) for hunk in patch.hunks()]
    if len(hunks) < 2:
        yield f"its change to {file.path}", partial(_without_file, file.old_path, file.path)
        return
    for hunk in hunks:
        context = next(index for index, line in enumerate(hunk.lines) if not line.startswith(" "))
        edits = partial(_without_hunk, file.old_path, file.path, hunk.old, hunk.new)
        yield f"{file.path}:{hunk.new.start + context + 1}", edits


def _without_file(old_path: str, path: str, workspace: Workspace) -> Edits:
    return {p: entry for p, entry in _reference(workspace).items() if p not in (old_path, path)}


def _without_hunk(old_path: str, path: str, old: slice, new: slice, workspace: Workspace) -> Edits:
    reference, edits = workspace.reference, _reference(workspace)
    assert reference
    lines = _LINE.findall(reference.after(path) or b"")
    lines[new] = _LINE.findall(reference.before(old_path) or b"")[old]
    entry = edits[path]
    assert entry
    return edits | {path: workspace.trees.add_content(b"".join(lines), entry.mode)}
