"""Follows a folder from one recorded tree to the next."""

import os
import stat
import tempfile
from collections.abc import Collection
from pathlib import Path

from pytest_youbencha.errors import Failure, TrialError
from pytest_youbencha.folders import remove
from pytest_youbencha.workspace.change import Entry
from pytest_youbencha.workspace.scan import LOCK_FILE, Scan, Status, folders_of, scan, settle
from pytest_youbencha.workspace.trees import EMPTY_TREE, Trees

MAX_CHANGED_FILES = 50_000
MAX_CHANGED_BYTES = 512 << 20
_RULE_FILES = ("/.gitignore", "/.gitattributes")


class Recorder:
    def __init__(self, trees: Trees, folder: Path, tree: str, files: dict[str, Status]) -> None:
        self._trees = trees
        self._folder = folder
        self.tree = tree
        self.files = files
        """The files of `tree`, as they were on disk when it was recorded."""
        self.left_out: list[str] = []
        """What lay in the folder then and is no part of `tree`; whole folders where possible."""
        self._has_ignore_rules = False
        self._clock_folder: Path | None = None

    @classmethod
    def of_export(cls, trees: Trees, folder: Path, tree: str) -> "Recorder":
        """For a folder that holds exactly `tree`."""
        files = scan(folder, None).files
        settle(files, folder.parent)
        recorder = cls(trees, folder, tree, files)
        recorder._clock_folder = folder.parent
        return recorder

    def record_start(self, forced: Collection[str] = (), leave: Collection[str] = ()) -> str:
        """Record the folder, and take ignore rules and attributes from it from now on."""
        found = self._scan(forced)
        self._adopt_rules(found)
        return self._record(found, forced, leave, limited=False)

    def record(self, forced: Collection[str] = ()) -> str:
        """Record the folder under the rules of the start. `forced` paths count even if ignored."""
        return self._record(self._scan(forced), forced, (), limited=True)

    def _scan(self, forced: Collection[str]) -> Scan:
        return scan(self._folder, folders_of(self.files) | folders_of(forced))

    def _adopt_rules(self, found: Scan) -> None:
        rules = self._trees.rules
        for stale in list(rules.iterdir()):
            remove(stale)
        for path, status in found.files.items():
            if f"/{path}".endswith(_RULE_FILES) and not stat.S_ISLNK(status[0]):
                (rules / path).parent.mkdir(parents=True, exist_ok=True)
                (rules / path).write_bytes((self._folder / path).read_bytes())
                self._has_ignore_rules |= path.endswith(".gitignore")

    def _record(
        self, found: Scan, forced: Collection[str], leave: Collection[str], *, limited: bool
    ) -> str:
        new = [path for path in found.files if path not in self.files and path not in forced]
        ignored = self._trees.ignored(new) if new and self._has_ignore_rules else set()
        ignored.update(path for path in new if _is_within(path, leave))
        files = {path: status for path, status in found.files.items() if path not in ignored}
        touched = [path for path, status in files.items() if status != self.files.get(path)]
        if limited:
            _refuse_if_huge(touched, files)
        edits: dict[str, Entry | None] = dict.fromkeys(self.files.keys() - files.keys())
        if touched and self._clock_folder and not limited:
            settle(files, self._clock_folder)
        edits |= self._trees.add_files(self._folder, touched)
        self.tree = self._trees.edited(self.tree, edits)
        self.files = files
        self.left_out = _outermost([*found.skipped, *ignored], files)
        return self.tree


def snapshot(
    folder: Path, objects: Path, *, forced: Collection[str] = (), private: Collection[Path] = ()
) -> str:
    """Store a user's folder in `objects` as a commit, less what it ignores and its run folders."""
    runs = [lock.parent for lock in folder.glob(f"*/*/{LOCK_FILE}")]
    leave = [str(path.relative_to(folder)) for path in (*private, *runs) if folder in path.parents]
    with tempfile.TemporaryDirectory() as scratch:
        trees = Trees(Path(scratch))
        trees.git = trees.git.with_env(GIT_OBJECT_DIRECTORY=str(objects))
        tree = Recorder(trees, folder, EMPTY_TREE, {}).record_start(forced, leave)
        return trees.commit(tree, None, "Initial commit")


def _is_within(path: str, places: Collection[str]) -> bool:
    return any(path == place or path.startswith(f"{place}/") for place in places)


def _outermost(paths: list[str], kept: Collection[str]) -> list[str]:
    """Each path as its highest folder that holds no kept file."""
    kept_folders = folders_of(kept) if paths else set()
    found = set()
    for path in paths:
        while (parent := os.path.dirname(path)) and parent not in kept_folders:
            path = parent
        found.add(path)
    return sorted(found)


def _refuse_if_huge(touched: list[str], files: dict[str, Status]) -> None:
    size = sum(files[path][1] for path in touched)
    if len(touched) > MAX_CHANGED_FILES or size > MAX_CHANGED_BYTES:
        by_top: dict[str, int] = {}
        for path in touched:
            top = path.partition("/")[0]
            by_top[top] = by_top.get(top, 0) + files[path][1] + 4096
        raise TrialError(
            Failure.LIMIT,
            f"the agent left {len(touched):,} new or changed files with {size >> 20:,} MiB, mostly "
            f"in '{max(by_top, key=by_top.__getitem__)}'; a change may hold {MAX_CHANGED_FILES:,} "
            f"files and {MAX_CHANGED_BYTES >> 20} MiB. Add generated files to the repository's "
            f".gitignore, if need be from a pre-execution hook",
        )
