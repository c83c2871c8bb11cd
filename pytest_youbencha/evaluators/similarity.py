"""How alike two changes to one starting tree are, and how alike two trees are."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.evaluators.distance import Distance, distance
from pytest_youbencha.workspace.change import SUBMODULE, Entry, Globs
from pytest_youbencha.workspace.trees import Change, Trees

BINARY_WEIGHT = 100
"""Binary files are the same or not. One that differs counts as this many characters."""

MAX_TEXT_BYTES = 8 << 20
_BATCH_BYTES = 16 << 20
_ZERO = Distance.exactly(0)

Version = tuple[str, Entry] | None
"""A file at a path, or its absence."""


class Contents:
    """Distances between stored files. Each pair is compared once."""

    def __init__(self, trees: Trees, entries: Iterable[Entry | None], deadline: Deadline) -> None:
        self._trees = trees
        self._deadline = deadline
        self._blobs = list(dict.fromkeys(e.blob for e in entries if e and e.mode != SUBMODULE))
        self._position = {blob: index for index, blob in enumerate(self._blobs)}
        self._sizes = trees.sizes(self._blobs)
        self._loaded: dict[str, bytes] = {}
        self._batch_start = 0
        self._known: dict[tuple[str, ...], tuple[Distance, int]] = {}

    def compare(self, a: Entry | None, b: Entry | None) -> tuple[Distance, int]:
        """Return the distance, and the most that it could have been. An absent file is empty."""
        key = tuple(sorted(entry.blob if entry else "" for entry in (a, b)))
        if key[0] == key[1]:
            return _ZERO, 1
        if key not in self._known:
            self._deadline.require("comparing files")
            self._known[key] = self._compare(*key)
        return self._known[key]

    def _compare(self, *blobs: str) -> tuple[Distance, int]:
        if any(blob and blob not in self._sizes for blob in blobs):
            return Distance.exactly(BINARY_WEIGHT), BINARY_WEIGHT
        if (larger := max(self._sizes.get(blob, 0) for blob in blobs)) > MAX_TEXT_BYTES:
            return Distance(1, larger), larger
        a, b = (self._read(blob) if blob else b"" for blob in blobs)
        if b"\0" in a[:8000] or b"\0" in b[:8000]:
            return Distance.exactly(BINARY_WEIGHT), BINARY_WEIGHT
        x, y = a.decode(errors="surrogateescape"), b.decode(errors="surrogateescape")
        return distance(x, y), max(len(x), len(y), 1)

    def _read(self, blob: str) -> bytes:
        """Return a file. They are asked for in order, so one git process fetches many."""
        if blob in self._loaded:
            return self._loaded[blob]
        if self._position[blob] < self._batch_start:
            return self._trees.contents([blob])[blob]
        self._batch_start = max(0, self._position[blob] - 2)
        batch, size = [], 0
        for other in self._blobs[self._batch_start :]:
            if self._sizes[other] <= MAX_TEXT_BYTES:
                batch.append(other)
                size += self._sizes[other]
            if size > _BATCH_BYTES and self._position[other] >= self._position[blob]:
                break
        self._loaded = self._trees.contents(batch)
        return self._loaded[blob]


@dataclass(frozen=True)
class FileTrio:
    """One file as it started, as the agent left it, and as the reference has it."""

    path: str
    base: Version
    agent: Version
    reference: Version

    @property
    def entries(self) -> list[Entry | None]:
        return [version and version[1] for version in (self.base, self.agent, self.reference)]


def line_up(agent: Change, reference: Change, ignore: Globs) -> list[FileTrio]:
    """Return the files that either side changed. A renamed file stays the same file."""
    files = (*reference.files, *agent.files)
    base = {file.old_path: file.old for file in files if file.old}
    renames = [(file.old_path, file.path) for file in files if file.status == "renamed"]
    sides = [_versions(side, renames) for side in (agent, reference)]
    trios = []
    for path in sorted(sides[0].keys() | sides[1].keys()):
        start: Version = (path, base[path]) if path in base else None
        versions = [start, *(side.get(path, start) for side in sides)]
        if not all(version[0] in ignore for version in versions if version):
            trios.append(FileTrio(path, *versions))
    return trios


def _versions(change: Change, renames: list[tuple[str, str]]) -> dict[str, Version]:
    """Return one side's versions. Git may see a rename on one side only, so both use one list."""
    versions: dict[str, Version] = {
        path: (path, entry) if entry else None for path, entry in change.edits().items()
    }
    added = {file.path for file in change.files if file.status in ("added", "renamed")}
    for old, new in renames:
        if old in versions and versions[old] is None and new in added:
            versions[old] = versions.pop(new)
            added.remove(new)
    return versions


def change_similarity(
    trios: list[FileTrio], contents: Contents
) -> tuple[float, float, list[dict[str, Any]]]:
    """Return the least and the most that the score can be, and each file's part in it."""
    all_apart = all_moved = Distance.exactly(0)
    both_changed = False
    files = []
    for trio in trios:
        apart = _apart(trio.agent, trio.reference, contents)
        by_agent = _apart(trio.base, trio.agent, contents)
        by_reference = _apart(trio.base, trio.reference, contents)
        all_apart += apart
        all_moved += by_agent + by_reference
        both_changed |= bool(by_agent.high and by_reference.high)
        files.append(
            {
                "path": trio.path,
                "similarity": _similarity(apart, by_agent + by_reference),
                "agent_to_reference": apart.high,
                "base_to_agent": by_agent.low,
                "base_to_reference": by_reference.low,
            }
        )
    score = _similarity(all_apart, all_moved)
    # Changes with no file in common are as far apart as they are large, whatever their sizes.
    if not both_changed:
        return score, score, files
    at_best = _similarity(Distance.exactly(all_apart.low), Distance.exactly(all_moved.high))
    return score, at_best, files


def _apart(a: Version, b: Version, contents: Contents) -> Distance:
    apart, _ = contents.compare(a and a[1], b and b[1])
    if a and b:
        return apart + distance(a[0], b[0]) + Distance.exactly(a[1].mode != b[1].mode)
    # An empty file is still not an absent one.
    return Distance.exactly(1) if apart == _ZERO and (a or b) else apart


def _similarity(apart: Distance, moved: Distance) -> float:
    """Return `1 - apart / moved`, taking the worse end of any range."""
    return max(0.0, 1 - apart.high / moved.low) if moved.low else 1.0


def tree_metrics(
    left: Mapping[str, Entry | None],
    right: Mapping[str, Entry | None],
    files_in_left: int,
    contents: Contents,
) -> dict[str, Any]:
    """Return youBencha's whole-tree figures. The mappings hold each path that differs."""
    listed = list(_differences(left, right, contents))
    count = {s: sum(f["status"] == s for f in listed) for s in ("changed", "added", "removed")}
    in_both = files_in_left - count["added"]
    in_one = count["added"] + count["removed"]
    lost = sum(1 - file["similarity"] for file in listed if file["status"] == "changed")
    mean = 1 - lost / in_both if in_both else float(not in_one)
    return {
        "aggregate_similarity": max(0.0, mean - in_one / max(1, in_both + in_one)),
        "files_matched": in_both - count["changed"],
        **{f"files_{status}": number for status, number in count.items()},
        "file_similarities": listed,
    }


def _differences(
    left: Mapping[str, Entry | None], right: Mapping[str, Entry | None], contents: Contents
) -> Iterator[dict[str, Any]]:
    for path in sorted(left):
        a, b = left[path], right[path]
        if a and b and a.blob != b.blob:
            apart, longest = contents.compare(a, b)
            yield {"path": path, "similarity": 1 - apart.high / longest, "status": "changed"}
        elif bool(a) != bool(b):
            yield {"path": path, "similarity": 0.0, "status": "added" if a else "removed"}
