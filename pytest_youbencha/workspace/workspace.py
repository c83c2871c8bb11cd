"""The agent's checkout: from the base commit to the starting tree to the change."""

import glob
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.folders import empty, is_real_folder, remove
from pytest_youbencha.sandbox.base import Sandbox
from pytest_youbencha.workspace import answers, dependencies
from pytest_youbencha.workspace.answers import Withheld
from pytest_youbencha.workspace.change import SUBMODULE, Entry
from pytest_youbencha.workspace.git import GitError
from pytest_youbencha.workspace.history import History
from pytest_youbencha.workspace.origin import Origin
from pytest_youbencha.workspace.patches import REDACTED_PATCH_MARK, read_patch
from pytest_youbencha.workspace.pointers import FilledTrees
from pytest_youbencha.workspace.recorder import Recorder, snapshot
from pytest_youbencha.workspace.run_folder import RunFolder
from pytest_youbencha.workspace.scan import folders_of, scan
from pytest_youbencha.workspace.start import Start, undoes_start_patch
from pytest_youbencha.workspace.trees import Change

_START = "the starting tree"


class Workspace:
    """One trial's checkout, and the trees that it goes through."""

    def __init__(self, folder: RunFolder, origin: Origin, start: Start) -> None:
        self.folder = folder
        self.origin = origin
        self.path = folder.modified
        remove(folder.scratch / "trees")
        self.trees = FilledTrees(folder.scratch / "trees", origin)
        self.head = origin.base
        """The commit that the agent's repository is at."""
        self.start = origin.base
        """The starting tree, once recorded."""
        self.reference: Change | None = None
        """From the starting tree to it plus the reference's own change."""
        self.dependencies: list[str] = []
        """What lay in the checkout at the start but is no part of the tree: `node_modules`."""
        self._plan = start
        self._history = History(self.trees, origin.base, origin.source.history)
        self._in_commits = Withheld()
        self._copied_files: list[str] = []
        self._changed_by_hooks: list[str] = []
        self._not_as_committed: list[str] = []
        """The files and folders that we removed or replaced, to which a patch may not apply."""
        self._kept = folder.scratch / "dependencies"
        self._recorder = Recorder(self.trees, self.path, origin.base)

    @property
    def paths(self) -> Collection[str]:
        """The files of the tree that was recorded last."""
        return self._recorder.files.keys()

    def edits_since_prepared(self) -> dict[str, Entry | None]:
        """Record the starting tree again, and say what was added since it last was."""
        before = self.start
        self.record_start()
        return self.trees.diff(before, self.start).edits()

    def check_out(self, deadline: Deadline) -> None:
        """Make the agent's repository, and write the files of its newest commit."""
        unlimited = self.trees.git
        self.trees.git = replace(unlimited, deadline=deadline)
        try:
            self._history = self._agents_history()
            self.head = self._history.head
            self._lay_head()
        finally:
            self.trees.git = unlimited

    def pass_over(self, paths: Iterable[str]) -> None:
        """Keep an environment's paths out of the starting tree and the change."""
        self._recorder.passed_over.update(paths)

    def remove_as_variant_does(self, paths: Iterable[str]) -> None:
        """Remove from what a build made the files that the variant removes."""
        removed = self._plan.overlay.removed
        for path in paths if removed else ():
            files = [path]
            if is_real_folder(self.path / path):
                files = [f"{path}/{name}" for name in scan(self.path / path, ()).files]
            for file in files:
                if file in removed and file not in self.paths:
                    remove(self.path / file)

    def copy_in(self) -> None:
        """Copy the task's files in as uncommitted work, unless a variant has committed them."""
        plan = self._plan
        if not plan.variant:
            copied = plan.overlay.copy_into(self.path, plan.withheld_copies)
            # Within a folder, what looks like installed packages stays out of the tree.
            self._copied_files = [path for path in copied if path in plan.overlay.targets]
            for target in plan.overlay.targets:
                inner = scan(self.path / target, ()).files
                self._copied_files += [f"{target}/{path}" for path in inner]

    @contextmanager
    def running_hooks(self) -> Iterator[None]:
        """Note the environment's folders that change meanwhile, which the tests must get too."""
        folders = [path for path in self._recorder.passed_over if is_real_folder(self.path / path)]
        before = {path: scan(self.path / path, None).files for path in folders}
        yield
        self._changed_by_hooks = [
            path for path in sorted(folders) if scan(self.path / path, None).files != before[path]
        ]

    def record_start(self) -> None:
        """Take the checkout as it is now for the starting tree."""
        tree = self._recorder.record_start(self._copied_files)
        self.start = self.head if self.trees.same(tree, self.head) else tree
        self.dependencies = [*self._recorder.left_out, *self._changed_by_hooks]

    def disregard_build(self) -> None:
        """Keep what a build has added since the start out of the change, and undo its edits."""
        change, at_start = self.capture(), self.trees.entries(self.start)
        added = [path for path in change.edits() if path not in at_start]
        edited = self.trees.edited(change.end, dict.fromkeys(added))
        self.trees.update(self.path, self.trees.diff(edited, self.start))
        self.pass_over([*added, *change.left_out])
        self._recorder.record()
        self.remove_as_variant_does([*added, *change.left_out])

    def find_reference(self, given: Path | None) -> None:
        """Work out the reference from a patch, a folder or the origin. It is not written yet."""
        if given and given.is_dir():
            self.reference = self._change(self.start, self.tree_of(given))
        elif given:
            tree = self._patched(self.start, given, _START, self._not_as_committed)
            self.reference = self._change(self.start, tree)
        elif change := self.change_of_reference_commit():
            self.trees.require_readable(change)
            if self.start != change.start:
                name = f"the reference {str(self.origin.reference)[:12]}"
                tree = self._applied(self.start, change.patch, name, _START, self._not_as_committed)
                change = self.trees.diff(self.start, tree)
            self.reference = change
        self._expect_reference()

    def change_of_reference_commit(self) -> Change | None:
        """Return the own change of a reference that is a branch or a commit."""
        origin, filled = self.origin, self.trees.filled
        if not (origin.reference and origin.fork):
            return None
        return self._change(filled(origin.fork), filled(origin.reference))

    def tree_of(self, folder: Path) -> str:
        """Store a user's folder as a tree that can be compared with the starting tree."""
        tree = self.trees.filled(snapshot(folder, self.trees.objects, forced=self.paths))
        files = self.trees.entries(tree)
        edits: dict[str, Entry | None] = {path: None for path in files if path in self._in_commits}
        # A submodule that the user has not checked out is not one that was deleted.
        absent = self.trees.pointers.keys() - folders_of(files)
        untouched = tuple(f"{path}/" for path in absent if is_real_folder(folder / path))
        if untouched:
            at_start = self.trees.entries(self.start)
            edits |= {path: at_start[path] for path in at_start if path.startswith(untouched)}
        return self.trees.edited(tree, edits)

    def keep_dependencies(self, deadline: Deadline) -> None:
        """Copy what hooks or the image installed, so that it can be had as it was."""
        dependencies.copy(self.dependencies, self.path, self._kept, deadline)

    def restore_dependencies(self, into: Path, deadline: Deadline) -> None:
        dependencies.restore(self.dependencies, self._kept, into, deadline)

    def install_dependencies(
        self, sandbox: Sandbox, installed_at: str, generated: Iterable[str], deadline: Deadline
    ) -> None:
        """Restore them into a sandbox's tree, and make them and the `generated` paths work there.

        `installed_at` is where the hooks saw the checkout.
        """
        tree = sandbox.site.tree
        self.restore_dependencies(tree, deadline)
        for path in (*self.dependencies, *generated):
            if not dependencies.is_reached_without_links(tree, path):
                continue
            # Python would take a compiled file for a changed source of the same size and second.
            if Path(path).name in ("__pycache__", ".pytest_cache") and path in self.dependencies:
                remove(tree / path)
            elif not sandbox.has_mounts:
                old = (installed_at, str(self.path.resolve()))
                for file in dependencies.naming_their_place(str(tree / path)):
                    dependencies.relocate(Path(file), old, sandbox.inside(tree))

    def start_over(self, deadline: Deadline, at_head: Callable[[], None]) -> None:
        """Lay the starting tree afresh. `at_head` is called when it holds the first commit."""
        self._lay_head()
        at_head()
        self.trees.update(self.path, self.trees.diff(self.head, self.start))
        self.restore_dependencies(self.path, deadline)
        self.record_start()
        self._expect_reference()

    def apply_patch(self, patch: Path) -> None:
        tree = self._patched(self.start, patch, _START, self._in_commits.paths)
        self.apply(self.trees.diff(self.start, tree))

    def apply(self, change: Change) -> None:
        self._recorder.expect(change.paths)
        self.trees.update(self.path, change)

    def capture(self) -> Change:
        """Return the change from the starting tree to the checkout as it is now."""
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
        self._lay(into)
        self.trees.update(into, self.trees.diff(self.head, tree))

    def _change(self, start: str, end: str) -> Change:
        """Compare two trees, but for empty submodules, which no agent's change can add or move."""
        change = self.trees.diff(start, end)
        undo: dict[str, Entry | None] = {}
        for file in change.files:
            if file.new and file.new.mode == SUBMODULE:
                undo |= {file.path: None, file.old_path: file.old}
        return self.trees.diff(start, self.trees.edited(end, undo)) if undo else change

    def _expect_reference(self) -> None:
        """Let the files that the reference adds count for the agent, whatever rules ignore them."""
        if self.reference:
            self._recorder.expect(self.reference.paths)

    def _lay_head(self) -> None:
        self._lay(self.path)
        self._recorder = Recorder.of_export(self.trees, self.path, self.head)

    def _lay(self, into: Path) -> None:
        empty(into)
        self._history.write_repository(into / ".git", self.origin.branch)
        self.trees.export(self.head, into, keep_index=into / ".git/index")

    def _agents_history(self) -> History:
        """Write a variant into every commit, and take what is withheld out of every one.

        So `git status` is clean on each side of a comparison, and no git command shows the other.
        """
        plan, trees, history = self._plan, self.trees, self._history
        trees.is_unwanted = plan.overlay.covers
        base = trees.filled(self.origin.base)
        copies = self._variants_files()
        # A submodule may hold the suites.
        versions = history.versions | trees.entries(base).items()
        self._in_commits = answers.in_commits(versions, trees, self.origin, plan.in_repository)
        self._not_as_committed = [*self._in_commits.paths, *plan.overlay.targets]

        def is_replaced(path: str, entry: Entry) -> bool:
            by_variant = plan.variant is not None and plan.overlay.covers(path, entry)
            return by_variant or path in self._in_commits

        def as_given(tree: str) -> str:
            files = trees.entries(tree)
            gone = [path for path in files if is_replaced(path, files[path])]
            self._not_as_committed += [path for path in gone if path not in self._in_commits]
            return trees.edited(trees.edited(tree, dict.fromkeys(gone)), copies)

        if not plan.start_patch:
            return history.rewritten(as_given(base), is_replaced)
        patched = self._patched(base, plan.start_patch, "the base commit")
        if undoes_start_patch(plan, trees, base):
            return history.rewritten(as_given(patched), is_replaced)
        return history.rewritten(as_given(base), is_replaced).with_commit(as_given(patched))

    def _variants_files(self) -> dict[str, Entry]:
        if not self._plan.variant:
            return {}
        staging = self.folder.scratch / "variant"
        empty(staging)
        copied = self._plan.overlay.copy_into(staging, self._plan.withheld_copies)
        files = self.trees.add_files(staging, copied)
        remove(staging)
        return files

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
        # The reference may edit a file that we replaced or withheld.
        globs = [glob.escape(path) + end for path in skip for end in ("", "/*")]
        try:
            return self.trees.patched(tree, patch, globs)
        except GitError:
            raise ConfigError(
                f"{name} does not apply to {onto}. Make it again from that tree, and check that "
                f"no hook edits the same lines.\n{problem}"
            ) from None
