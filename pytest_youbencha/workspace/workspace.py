"""The agent's checkout: from the base commit to the starting tree to the change."""

import glob
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.folders import empty, make_real_folder, remove
from pytest_youbencha.core.trial import CopyIn, Variant
from pytest_youbencha.workspace import dependencies
from pytest_youbencha.workspace.agent_repository import write_repository
from pytest_youbencha.workspace.change import LINK, SUBMODULE, Entry, Globs
from pytest_youbencha.workspace.git import GitError
from pytest_youbencha.workspace.origin import Origin
from pytest_youbencha.workspace.patches import REDACTED_PATCH_MARK, read_patch
from pytest_youbencha.workspace.recorder import Recorder, snapshot
from pytest_youbencha.workspace.run_folder import RunFolder
from pytest_youbencha.workspace.scan import folders_of, scan
from pytest_youbencha.workspace.trees import Change, Trees


class Workspace:
    def __init__(self, folder: RunFolder, origin: Origin, history: int = 0) -> None:
        self.folder = folder
        self.origin = origin
        self.path = folder.modified
        remove(folder.scratch / "trees")
        self.trees = Trees(folder.scratch / "trees", origin.objects)
        self.head = origin.base
        """The commit that the agent's repository is at."""
        self.start = origin.base
        """The starting tree, once recorded."""
        self.reference: Change | None = None
        """From the starting tree to it plus the reference's own change."""
        self.dependencies: list[str] = []
        """What lay in the checkout at the start but is no part of the tree: `node_modules`."""
        self._history = history
        self._copied_files: set[str] = set()
        self._copied_in: list[str] = []
        self._kept = folder.scratch / "dependencies"
        self._recorder = Recorder(self.trees, self.path, origin.base)

    @property
    def paths(self) -> Collection[str]:
        """The files of the tree that was recorded last."""
        return self._recorder.files.keys()

    @property
    def submodules(self) -> list[str]:
        """Those that nothing has filled."""
        return sorted(self._recorder.submodules - self._recorder.passed_over)

    @property
    def uses_lfs(self) -> bool:
        rules = (self.trees.rules / path for path in self._recorder.rule_files)
        return any(b"filter=lfs" in file.read_bytes() for file in rules)

    def edits_since_prepared(self) -> dict[str, Entry | None]:
        """Record the starting tree again, and say what was added since it last was."""
        before = self.start
        self.record_start()
        return self.trees.diff(before, self.start).edits()

    def check_out(
        self,
        deadline: Deadline,
        start_patch: Path | None = None,
        variant: Variant | None = None,
        under_variant: Iterable[CopyIn] = (),
    ) -> None:
        """A variant becomes part of the first commit, with the files copied in under it.

        So `git status` is clean on every side of a comparison, and `git stash` does not undo it.
        """
        if start_patch:
            tree = self._patched(self.origin.base, start_patch, "the base commit")
            self.head = self.trees.commit(tree, self.origin.base, "Update")
        if variant:
            tree = self._with_variant(variant, under_variant)
            self.head = self.trees.commit(tree, self.origin.base, "Update")
        unlimited = self.trees.git
        self.trees.git = replace(unlimited, deadline=deadline)
        try:
            self._lay_head()
        finally:
            self.trees.git = unlimited

    def pass_over(self, paths: Iterable[str]) -> None:
        """Keep an environment's paths out of the starting tree and the change."""
        self._recorder.passed_over.update(paths)

    def copy_in(self, items: Iterable[CopyIn]) -> None:
        for item in items:
            self._copied_files.update(_copy(item, self.path))
            self._copied_in.append(item.target)

    def record_start(self) -> None:
        tree = self._recorder.record_start(self._copied_files)
        self.start = self.head if self.trees.same(tree, self.head) else tree
        self.dependencies = self._recorder.left_out

    def start_as_checked_out(self) -> None:
        """Use this for `record_start` if nothing has run since `check_out`. It saves a scan."""
        if self._recorder.submodules:
            # Their empty folders may count as left out, which only a scan finds.
            self.record_start()
        else:
            self._recorder.start_as_recorded()
            self.start = self.head

    def find_reference(self, given: Path | None) -> None:
        """Work out the reference from a patch, a folder or the origin. It is not written yet."""
        origin = self.origin
        if given and given.is_dir():
            self.reference = self._change(self.start, self.tree_of(given))
        elif given:
            tree = self._patched(self.start, given, "the starting tree", self._copied_in)
            self.reference = self._change(self.start, tree)
        elif origin.reference and origin.fork:
            self.reference = self._change(origin.fork, origin.reference)
            self.trees.require_readable(self.reference)
            if self.start != origin.fork:
                name, patch = f"the reference {origin.reference[:12]}", self.reference.patch
                tree = self._applied(self.start, patch, name, "the starting tree", self._copied_in)
                self.reference = self.trees.diff(self.start, tree)
        self._expect_reference()

    def tree_of(self, folder: Path) -> str:
        return snapshot(folder, self.trees.objects, forced=self.paths)

    def keep_dependencies(self, deadline: Deadline) -> None:
        """Copy what hooks or the image installed, so that it can be had as it was."""
        dependencies.copy(self.dependencies, self.path, self._kept, deadline)

    def restore_dependencies(self, into: Path, deadline: Deadline) -> None:
        dependencies.restore(self.dependencies, self._kept, into, deadline)

    def start_over(self, deadline: Deadline, at_head: Callable[[], None]) -> None:
        """Lay the starting tree afresh. `at_head` is called when it holds the first commit."""
        self._lay_head()
        at_head()
        self.trees.update(self.path, self.trees.diff(self.head, self.start))
        self.restore_dependencies(self.path, deadline)
        self.record_start()
        self._expect_reference()

    def apply_patch(self, patch: Path) -> None:
        self.apply(
            self.trees.diff(self.start, self._patched(self.start, patch, "the starting tree"))
        )

    def apply(self, change: Change) -> None:
        self._recorder.expect(change.paths)
        self.trees.update(self.path, change)

    def capture(self) -> Change:
        end = self._recorder.record()
        left_out = sorted(set(self._recorder.left_out).difference(self.dependencies))
        return self.trees.diff(self.start, end, left_out)

    def change_left_in(self, checkout: Path) -> Change:
        """Return the change in the checkout of another run that had the same starting tree."""
        return self.trees.diff(self.start, self._recorder.record_elsewhere(checkout))

    def write_expected(self) -> None:
        """Write `src-expected`. Only once the agent has ended."""
        if self.reference:
            remove(self.folder.expected)
            self.trees.export(self.reference.end, self.folder.expected)

    def lay_tree(self, tree: str, into: Path) -> None:
        """Write `tree` into a new folder, as uncommitted work on the agent's first commit."""
        self._lay(self.head, into)
        self.trees.update(into, self.trees.diff(self.head, tree))

    def _change(self, start: str, end: str) -> Change:
        """Less any submodule that it adds or moves, which no agent's change can hold."""
        change = self.trees.diff(start, end)
        undo: dict[str, Entry | None] = {}
        for file in change.files:
            if file.new and file.new.mode == SUBMODULE:
                undo |= {file.path: None, file.old_path: file.old}
        return self.trees.diff(start, self.trees.edited(end, undo)) if undo else change

    def _expect_reference(self) -> None:
        """What the reference adds counts for the agent too, whatever the ignore rules say."""
        if self.reference:
            self._recorder.expect(self.reference.paths)

    def _lay_head(self) -> None:
        self._lay(self.head, self.path)
        self._recorder = Recorder.of_export(self.trees, self.path, self.head)

    def _lay(self, commit: str, into: Path) -> None:
        empty(into)
        write_repository(
            into / ".git",
            self.trees,
            self.origin.base,
            head=commit,
            branch=self.origin.branch,
            history=self._history,
        )
        self.trees.export(commit, into, keep_index=into / ".git/index")

    def _with_variant(self, variant: Variant, under: Iterable[CopyIn]) -> str:
        entries, removed = self.trees.entries(self.head), Globs(variant.remove)
        tree = self._with_copies(self.head, entries, list(under))
        if tree != self.head:
            entries = self.trees.entries(tree)
        # A link or a submodule may stand where a pattern names a folder.
        gone = [
            path
            for path, entry in entries.items()
            if path in removed or (entry.mode in (LINK, SUBMODULE) and f"{path}/" in removed)
        ]
        self._copied_in += gone
        tree = self.trees.edited(tree, dict.fromkeys(gone))
        return self._with_copies(tree, entries, variant.copy_in)

    def _with_copies(self, tree: str, paths: Collection[str], items: Sequence[CopyIn]) -> str:
        """Do to a tree what `copy_in` does to the checkout. `paths` holds all of the tree's."""
        if not items:
            return tree
        staging = self.folder.scratch / "variant"
        empty(staging)
        copied = {path for item in items for path in _copy(item, staging)}
        added = self.trees.add_files(staging, [p for p in copied if (staging / p).is_file()])
        remove(staging)
        targets = [item.target for item in items]
        self._copied_in += targets
        in_the_way, replaced = {*targets, *folders_of(targets)}, tuple(f"{t}/" for t in targets)
        gone = (path for path in paths if path in in_the_way or path.startswith(replaced))
        return self.trees.edited(self.trees.edited(tree, dict.fromkeys(gone)), added)

    def _patched(self, tree: str, patch: Path, onto: str, skip: Iterable[str] = ()) -> str:
        content = read_patch(patch)
        if content.startswith(REDACTED_PATCH_MARK):
            raise ConfigError(
                "a secret was redacted from this patch, so it is not what the agent wrote and "
                "cannot be replayed or scored again. Run the agent again",
                Place(patch),
            )
        return self._applied(tree, content, shown(patch), onto, skip)

    def _applied(self, tree: str, patch: bytes, name: str, onto: str, skip: Iterable[str]) -> str:
        try:
            return self.trees.patched(tree, patch)
        except GitError as error:
            problem = error.stderr
        # The reference may edit a file that `copy_in` replaced.
        globs = [glob.escape(path) + end for path in skip for end in ("", "/*")]
        try:
            return self.trees.patched(tree, patch, globs)
        except GitError:
            raise ConfigError(
                f"{name} does not apply to {onto}. Make it again from that tree, and check that "
                f"no hook edits the same lines.\n{problem}"
            ) from None


def _copy(item: CopyIn, root: Path) -> list[str]:
    """Put a file or folder in place of what `root` has there. Returns the paths of its files."""
    folder = root
    for part in Path(item.target).parts[:-1]:
        folder = folder / part
        make_real_folder(folder)
    remove(target := root / item.target)
    if item.source.is_dir():
        shutil.copytree(item.source, target, ignore=_not_copied)
        return [f"{item.target}/{path}" for path in scan(target, ()).files]
    if not item.source.exists():
        return []
    shutil.copy(item.source, target)
    return [item.target]


def _not_copied(folder: str, names: list[str]) -> list[str]:
    """Links are followed, but not those that lead nowhere or back to a folder on the way."""
    above = {place.resolve() for place in (Path(folder), *Path(folder).parents)}
    paths = {name: Path(os.path.realpath(f"{folder}/{name}")) for name in names}
    return [
        name
        for name, path in paths.items()
        if name == ".git" or path in above or not (path.is_file() or path.is_dir())
    ]
