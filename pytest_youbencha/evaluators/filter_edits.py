"""Takes from an agent's change the edits that an evaluator must not run or obey."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from pytest_youbencha.workspace.change import LINK, Entry
from pytest_youbencha.workspace.scan import folders_of
from pytest_youbencha.workspace.trees import Change, Trees

Edits = Mapping[str, Entry | None]


@dataclass(frozen=True)
class FilteredEdits:
    edits: dict[str, Entry | None]
    left_out: dict[str, str]
    """Why an edit was left out, by path."""


def filter_edits(
    change: Change, reason_against: Callable[[str], str | None], needed: Collection[str] = ()
) -> FilteredEdits:
    """Split a change's edits. None may stand in the way of `needed`, which is written later."""
    edits = change.edits()
    left_out = {path: reason for path in edits if (reason := reason_against(path))}
    for path in _links_out(edits, change.trees):
        left_out.setdefault(path, "link out of the tree")
    existed = {file.old_path for file in change.files if file.old}
    held = {*needed, *(left_out.keys() & existed)}
    above_held = folders_of(held)
    for path, entry in edits.items():
        # A file or link in the place of a folder would take the folder's files with it.
        if entry and (path in above_held or not held.isdisjoint(folders_of([path]))):
            left_out.setdefault(path, "in the way of a file that is kept")
    return FilteredEdits({p: entry for p, entry in edits.items() if p not in left_out}, left_out)


def _links_out(edits: Edits, trees: Trees) -> Iterator[str]:
    links = {path: entry.blob for path, entry in edits.items() if entry and entry.mode == LINK}
    targets = trees.contents(list(links.values())) if links else {}
    return (path for path, blob in links.items() if _leads_out(path, targets[blob]))


def _leads_out(path: str, target: bytes) -> bool:
    parts = [part for part in target.split(b"/") if part not in (b"", b".")]
    ups = parts.count(b"..")
    # After a name, which may be a link itself, there is no telling where `..` leads.
    return target.startswith(b"/") or ups > path.count("/") or b".." in parts[ups:]
