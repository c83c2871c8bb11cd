"""Follows a folder from one recorded tree to the next, and refuses a change that is too large."""

import copy
import os
import stat
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path

from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.folders import empty, is_real_folder
from pytest_youbencha.core.nesting import LOCK_FILE
from pytest_youbencha.workspace.change import Entry
from pytest_youbencha.workspace.scan import (
    FileStat,
    Scan,
    folders_of,
    scan,
    status_of,
    wait_for_next_tick,
)
from pytest_youbencha.workspace.trees import EMPTY_TREE, Trees

_RULE_FILES = (".gitignore", ".gitattributes")
MAX_FILES = 50_000
MAX_BYTES = 256 << 20
MAX_LINES = 10_000_000
MAX_LISTED = 500_000
"""New files that are looked at, ignored ones too, before the listing is given up."""


class Recorder:
    def __init__(self, trees: Trees, folder: Path, tree: str = EMPTY_TREE) -> None:
        self._trees = trees
        self._folder = folder
        self.tree = tree
        self.files: dict[str, FileStat] = {}
        """The files of `tree`, as they were on disk when it was recorded."""
        self.submodules: set[str] = set()
        """Those of `tree`. Each is an empty folder."""
        self.left_out: list[str] = []
        """What lay in the folder then and is no part of `tree`; whole folders where possible."""
        self.rule_files: list[str] = []
        self.passed_over: set[str] = set()
        """What the task's environment takes up. It is neither in `tree` nor in `left_out`."""
        self._at_start: dict[str, FileStat] = {}
        self._left_out_at_start: tuple[str, ...] = ()
        self._later_rules: Path | None = None
        """While recording, a folder with the ignore files as they are now, if they have changed."""
        self._expected: dict[str, FileStat | None] = {}
        self._clock_folder: Path | None = None

    @classmethod
    def of_export(cls, trees: Trees, folder: Path, tree: str) -> "Recorder":
        """Begin with a folder that holds exactly `tree`."""
        recorder = cls(trees, folder, tree)
        found = scan(folder, None)
        wait_for_next_tick(found.files, folder.parent)
        recorder.files, recorder.submodules = found.files, set(found.empty)
        recorder._clock_folder = folder.parent
        return recorder

    def record_start(self, forced: Collection[str] = (), leave: Iterable[str] = ()) -> str:
        """Record the folder, and take ignore rules and attributes from it from now on.

        `forced` paths count even if ignored, and those in `leave` do not.
        """
        known = folders_of(self.files) | folders_of(forced)
        self.passed_over.difference_update(forced)
        found = scan(self._folder, known, passed_over=self.passed_over)
        self._adopt_rules(found.files)
        self._record(self._sift(found, forced, leave))
        self._at_start = self.files
        self._left_out_at_start = tuple(f"{path}/" for path in self.left_out)
        return self.tree

    def expect(self, paths: Iterable[str]) -> None:
        """Let these count once they are written to, even if ignored or in a cache folder."""
        new = (path for path in paths if path not in self._at_start)
        self._expected = {path: status_of(self._folder, path) for path in new} | self._expected

    def record(self) -> str:
        """Record the folder. A new file is left out if it was ignored at the start and still is."""
        found = self._scan()
        now = {path: found.files[path] for path in _rule_files(found.files)}
        if not self._has_ignore_rules or now == {p: self._at_start.get(p) for p in self.rule_files}:
            return self._record_found(found)
        with tempfile.TemporaryDirectory(dir=self._trees.rules.parent) as folder:
            self._later_rules = Path(folder)
            try:
                self._copy_rules(now, self._later_rules)
                return self._record_found(self._scan())
            finally:
                self._later_rules = None

    def _scan(self) -> Scan:
        at_most = len(self._at_start) + MAX_LISTED + 1
        ignored = partial(self._ignored, self._trees.ignored_folders)
        known = folders_of(self._at_start)
        found = scan(self._folder, known, ignored, at_most, self.passed_over)
        if len(found.files) >= at_most:
            new = dict.fromkeys(found.files.keys() - self._at_start.keys(), 1)
            raise _too_large(f"over {MAX_LISTED:,} files", new, MAX_FILES)
        return found

    def _record_found(self, found: Scan) -> str:
        written = {
            path: status
            for path, before in self._expected.items()
            if (status := status_of(self._folder, path)) and status != before
        }
        found.files |= written
        files = self._sift(found, written, self.submodules)
        # A file whose size stayed costs no more than the repository does.
        before = self.files
        grown = {p: s for p, s in files.items() if p not in before or s[1] != before[p][1]}
        _refuse_if_huge(self._folder, grown)
        self._record(files)
        return self.tree

    def record_elsewhere(self, folder: Path) -> str:
        """Record another folder that began as this one did, and leave this record as it is."""
        other = copy.copy(self)
        other._folder, other._clock_folder, other.submodules = folder, None, set(self.submodules)
        return other.record()

    @property
    def _has_ignore_rules(self) -> bool:
        return any(path.endswith(".gitignore") for path in self.rule_files)

    def _ignored(self, ask: Callable[[list[str], Path], set[str]], paths: list[str]) -> set[str]:
        if not paths or not self._has_ignore_rules:
            return set()
        ignored = ask(paths, self._trees.rules)
        if ignored and self._later_rules:
            # What was installed before the start never becomes part of the change.
            new = [path for path in ignored if not f"{path}/".startswith(self._left_out_at_start)]
            ignored -= set(new) - ask(new, self._later_rules)
        return ignored

    def _adopt_rules(self, files: dict[str, FileStat]) -> None:
        empty(self._trees.rules)
        self.rule_files = _rule_files(files)
        self._copy_rules(self.rule_files, self._trees.rules)

    def _copy_rules(self, paths: Iterable[str], rules: Path) -> None:
        for path in paths:
            (rules / path).parent.mkdir(parents=True, exist_ok=True)
            (rules / path).write_bytes((self._folder / path).read_bytes())

    def _sift(
        self, found: Scan, forced: Collection[str], leave: Iterable[str]
    ) -> dict[str, FileStat]:
        """Return the files that count. The others go to `left_out`."""
        unknown = found.files.keys() - self.files.keys()
        new = sorted(path for path in unknown if path not in self._at_start and path not in forced)
        places = tuple(f"{place}/" for place in leave)
        ignored = {path for path in new if f"{path}/".startswith(places)}
        ignored |= self._ignored(self._trees.ignored, new)
        files = {path: status for path, status in found.files.items() if path not in ignored}
        self.left_out = _outermost([*found.skipped, *ignored], files)
        return files

    def _record(self, files: dict[str, FileStat]) -> None:
        touched = [path for path, status in files.items() if status != self.files.get(path)]
        if touched and self._clock_folder:
            wait_for_next_tick(files, self._clock_folder)
        filled = folders_of(touched) if self.submodules else ()
        gone = {
            path
            for path in self.submodules
            if path in filled or not is_real_folder(self._folder / path)
        }
        edits: dict[str, Entry | None] = dict.fromkeys((self.files.keys() - files.keys()) | gone)
        edits |= self._trees.add_files(self._folder, touched)
        self.tree = self._trees.edited(self.tree, edits)
        self.files = files
        self.submodules -= gone


def snapshot(
    folder: Path, objects: Path, *, forced: Collection[str] = (), private: Collection[Path] = ()
) -> str:
    """Store a user's folder in `objects` as a commit, less what it ignores and its run folders."""
    folder = folder.resolve()
    runs = [lock.parent for lock in folder.glob(f"*/*/{LOCK_FILE}")]
    leave = [str(path.relative_to(folder)) for path in (*private, *runs) if folder in path.parents]
    with tempfile.TemporaryDirectory() as scratch:
        trees = Trees(Path(scratch))
        trees.git = trees.git.with_env(GIT_OBJECT_DIRECTORY=str(objects))
        tree = Recorder(trees, folder).record_start(forced, leave)
        return trees.commit(tree, None, "Initial commit")


def _rule_files(files: dict[str, FileStat]) -> list[str]:
    return [
        path
        for path, status in files.items()
        if path.endswith(_RULE_FILES)
        and os.path.basename(path) in _RULE_FILES
        and not stat.S_ISLNK(status[0])
    ]


def _outermost(paths: list[str], kept: Collection[str]) -> list[str]:
    """Return each path as its highest folder that holds no kept file."""
    kept_folders = folders_of(kept) if paths else set()
    found = set()
    for path in paths:
        while (parent := path.rpartition("/")[0]) and parent not in kept_folders:
            path = parent
        found.add(path)
    return sorted(found)


def _refuse_if_huge(folder: Path, files: Mapping[str, FileStat]) -> None:
    """Raise if the new and resized files are more than git can compare in time and memory."""
    sizes = {path: status[1] for path, status in files.items()}
    _require(dict.fromkeys(files, 1), MAX_FILES, "files")
    _require(sizes, MAX_BYTES, "MiB", 1 << 20)
    if sum(sizes.values()) > MAX_LINES:
        regular = (path for path, status in files.items() if stat.S_ISREG(status[0]))
        _require({path: _lines(folder / path) for path in regular}, MAX_LINES, "lines")


def _require(amounts: Mapping[str, int], limit: int, unit: str, scale: int = 1) -> None:
    if (total := sum(amounts.values())) > limit:
        raise _too_large(f"{-(-total // scale):,} {unit}", amounts, limit // scale)


def _too_large(size: str, amounts: Mapping[str, int], limit: int) -> TrialError:
    by_top: Counter[str] = Counter()
    for path, amount in amounts.items():
        by_top[path.partition("/")[0]] += amount
    return TrialError(
        Failure.LIMIT,
        f"the agent's change has {size}, mostly in '{by_top.most_common(1)[0][0]}', and a change "
        f"may have {limit:,}. Add generated files to the repository's .gitignore, if need be from "
        f"a pre-execution hook",
    )


def _lines(path: Path) -> int:
    try:
        with path.open("rb") as file:
            return sum(chunk.count(b"\n") for chunk in iter(lambda: file.read(1 << 20), b""))
    except PermissionError:
        return 0
