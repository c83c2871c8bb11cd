"""The tree that is tested: the start, the edits that may be used, then the hidden tests."""

import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from pathlib import Path

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.evaluators.filter_edits import Edits, filter_edits
from pytest_youbencha.evaluators.verifier import file_kinds
from pytest_youbencha.evaluators.verifier.commands import Commands
from pytest_youbencha.evaluators.verifier.config import TestsConfig
from pytest_youbencha.evaluators.verifier.file_kinds import TestFiles, defines_tests
from pytest_youbencha.evaluators.verifier.sections import SharedFile, shared_file
from pytest_youbencha.workspace.change import EXECUTABLE, FILE, LINK, Entry, Globs
from pytest_youbencha.workspace.git import GitError
from pytest_youbencha.workspace.patches import read_patch
from pytest_youbencha.workspace.scan import folders_of
from pytest_youbencha.workspace.trees import Change, Trees
from pytest_youbencha.workspace.workspace import Workspace

_MARKS_A_BUILD_FOLDER = ("pyvenv.cfg", "CMakeCache.txt", "CACHEDIR.TAG")
_COMPILED = (".c", ".cc", ".cpp", ".h", ".hpp", ".rs")


class Reason(StrEnum):
    """Why an edit is left out."""

    HIDDEN = "hidden test"
    PROTECTED = "protected"
    EXISTING_TEST = "existing test"
    NEW_TEST = "new test"
    CONFIGURATION = "test configuration"
    SETTINGS = "its test settings"
    DEPENDENCY = "dependency"


_MAY_BE_SUPPORT = {Reason.PROTECTED, Reason.EXISTING_TEST, Reason.CONFIGURATION, Reason.SETTINGS}


@dataclass(frozen=True)
class GradedTree:
    id: str
    edited: frozenset[str] = frozenset()
    """The paths that are as the change has them."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """Why an edit was not used, by path."""
    own_tests: frozenset[str] = frozenset()
    """The test files among `edited`."""
    trusted: tuple[str, ...] = ()
    """The edits to existing tests, their configuration and the commands' scripts."""

    @property
    def may_lack_support(self) -> bool:
        """Whether the change's own tests may need an edit that was left out."""
        return bool(self.own_tests) and not _MAY_BE_SUPPORT.isdisjoint(self.left_out.values())


class TreeBuilder:
    def __init__(self, workspace: Workspace, config: TestsConfig) -> None:
        self._trees, self._start = workspace.trees, workspace.start
        self._reference = workspace.reference
        self._protected = None if config.protected_paths is None else Globs(config.protected_paths)
        self.files = self._trees.entries(self._start)
        self.hidden = hidden_tests(workspace, config.tests_patch)
        self.runs_own_tests = not self.hidden or config.agent_tests == "run"
        self.by_reference = self._reference.edits() if self._reference else {}
        self._opened = Globs(p[1:] for p in config.protected_paths or () if p.startswith("!"))
        self.commands = Commands(
            config.commands, self.files, partial(self._trees.read, self._start)
        )
        if self._reference:
            # The reference may run the tests through a script that it adds, or edits to do so.
            solved = [*self.files, *(path for path, entry in self.by_reference.items() if entry)]
            after = Commands(config.commands, set(solved), self._reference.after)
            self.commands.runners |= after.runners
        self.tests = find_test_files(workspace, self.files, self.hidden)
        self.build_folders = _build_folders(self.files)
        """Those that nothing ignores, and that are therefore part of the starting tree."""
        installed = [path for path in workspace.dependencies if path not in self.by_reference]
        self._installed = {*installed, *folders_of(installed)}
        self.configuration = self._configuration_of_reference()
        """The reference's edits to how tests run. Every tested tree has them, and no others."""

    def start(self) -> GradedTree:
        return GradedTree(self._with_hidden_tests(self.configuration))

    def build(self, change: Change, *, without_own_tests: bool = False) -> GradedTree:
        own_tests = self.test_edits(change)
        drop_own = without_own_tests or not self.runs_own_tests
        settings = self._edited_settings(change)
        installed = self._installed_edits(change)
        reasons = {}
        for path in change.edits():
            if path in installed:
                reasons[path] = Reason.DEPENDENCY
            elif reason := self._reason_against(path, path in own_tests, drop_own):
                reasons[path] = reason
            elif path in settings:
                reasons[path] = Reason.CONFIGURATION
        for path in _named_by_the_build(change, reasons):
            del reasons[path]
        needed = [path for path, entry in (self.configuration | self.hidden).items() if entry]
        kept = filter_edits(change, reasons.get, needed)
        edits, left_out = kept.edits, kept.left_out
        for path, entry in settings.items():
            if entry and left_out[path] == Reason.CONFIGURATION:
                edits[path], left_out[path] = entry, Reason.SETTINGS
        # An edit that the task makes too is no loss.
        given = self.configuration | self.hidden
        for path, entry in change.edits().items():
            if path in given and given[path] == entry:
                left_out.pop(path, None)
        return GradedTree(
            self._with_hidden_tests(self.configuration | edits),
            frozenset(edits),
            left_out,
            frozenset(path for path in own_tests if edits.get(path)),
            tuple(path for path in edits if self._decides_tests(path, path in own_tests)),
        )

    def whole(self, change: Change) -> GradedTree:
        """Return the change with all of its tests and their configuration, to run those tests."""
        installed = self._installed_edits(change)
        kept = filter_edits(change, lambda path: Reason.DEPENDENCY if path in installed else None)
        own_tests = frozenset(path for path in self.test_edits(change) if kept.edits.get(path))
        tree = self._with_hidden_tests(kept.edits)
        return GradedTree(tree, frozenset(kept.edits), kept.left_out, own_tests)

    def test_edits(self, change: Change) -> set[str]:
        """Return the test files that a change adds, edits, moves or removes."""
        found = set()
        for file in change.files:
            for path in {file.old_path, file.path}:
                if self._is_test(path, change):
                    found.add(path)
            is_moved_test = file.old_path in found and file.path not in self.by_reference
            if is_moved_test and file.new and defines_tests(change.after(file.path)):
                found.add(file.path)
        return found

    def configures(self, path: str) -> bool:
        return (
            path in self.commands.runners
            or file_kinds.is_configuration(path)
            or file_kinds.replaces_runner(path, self.files)
        )

    def _with_hidden_tests(self, edits: Edits) -> str:
        return self._trees.edited(self._trees.edited(self._start, edits), self.hidden)

    def _reason_against(self, path: str, is_test: bool, drop_own: bool) -> Reason | None:
        if path in self.hidden:
            return Reason.HIDDEN
        if self._protected is not None and path in self._protected:
            return Reason.PROTECTED
        if self.configures(path):
            return None if path in self._opened else Reason.CONFIGURATION
        if path in self.configuration and not self._shared_file(path):
            return Reason.CONFIGURATION
        if is_test and path in self.files and (drop_own or self._protected is None):
            return Reason.EXISTING_TEST
        return Reason.NEW_TEST if is_test and drop_own else None

    def _is_test(self, path: str, change: Change) -> bool:
        if path in self.tests:
            return True
        if not self.commands.may_collect(path):
            return False
        return defines_tests(change.before(path) if path in self.files else change.after(path))

    def _decides_tests(self, path: str, is_test: bool) -> bool:
        is_among_tests = path in self.files and (is_test or path in self.tests.source)
        return is_among_tests or self.configures(path) or path in self.commands.scripts

    def _installed_edits(self, change: Change) -> set[str]:
        """Return the edits to what was installed or built, and not written."""
        edits = change.edits()
        folders = tuple(f"{folder}/" for folder in (*self.build_folders, *_build_folders(edits)))
        return {
            path
            for path in edits
            if path not in self.by_reference
            if path in self._installed or path.startswith(folders) or _is_installed(path)
        }

    def _edited_settings(self, change: Change) -> dict[str, Entry | None]:
        """Return shared files whose test settings must go back, with what stays of each."""
        found: dict[str, Entry | None] = {}
        for path, entry in change.edits().items():
            if (kind := self._shared_file(path)) is None:
                continue
            tasks, after = change.before(path), change.after(path)
            if self._reference and path in self.configuration:
                tasks = self._reference.after(path)
            if entry and entry.mode == LINK:
                found[path] = None
            elif not kind.agree(tasks, after):
                grafted = kind.with_settings_of(tasks, after)
                found[path] = None if grafted is None else self._trees.add_content(grafted)
        return found

    def _shared_file(self, path: str) -> SharedFile | None:
        return None if path in self._opened else shared_file(path, self.commands.code)

    def _configuration_of_reference(self) -> dict[str, Entry | None]:
        reference = self._reference
        if reference is None:
            return {}
        found: dict[str, Entry | None] = {}
        # Beside a fix elsewhere, code in a folder such as `tests` is a helper of the tests.
        helpers = set(filter(file_kinds.is_in_folder_for_tests, self.tests.source))
        code = set(filter(file_kinds.is_code, self.by_reference)) - helpers
        if all(path in self.tests for path in code):
            helpers.clear()
        for path, entry in self.by_reference.items():
            is_protected = self._protected is not None and path in self._protected
            if path in self.hidden or path in self._opened or is_protected:
                continue
            if self.configures(path) or path in helpers:
                found[path] = entry
            elif kind := self._shared_file(path):
                before, after = reference.before(path), reference.after(path)
                if not kind.agree(before, after):
                    # The rest of the file may be part of the fix.
                    grafted = kind.with_settings_of(after, before)
                    found[path] = entry if grafted is None else self._trees.add_content(grafted)
        # Configuration does not load without the new helpers and tests that it names.
        text = b"\n".join(read_files(self._trees, found, found).values()).decode(errors="replace")
        words = set(re.findall(r"[\w-]+", text))
        for path, entry in self.by_reference.items():
            is_new = path not in self.files and path not in self.hidden and path not in self._opened
            is_among_tests = path in self.tests or path in self.tests.source
            if is_new and is_among_tests and posixpath.basename(path).partition(".")[0] in words:
                found[path] = entry
        return found


def find_test_files(
    workspace: Workspace, files: Collection[str], hidden: Collection[str] = ()
) -> TestFiles:
    """Return the test files. What the reference edits is source unless it is a test."""
    paths = {*files, *hidden}
    by_place = TestFiles(paths)
    edits = workspace.reference.edits() if workspace.reference else {}
    doubtful = [path for path in edits if path in by_place and path not in hidden]
    contents = read_files(workspace.trees, edits, list(filter(file_kinds.is_code, doubtful)))
    source = {path for path, text in contents.items() if file_kinds.could_be_source(path, text)}
    return TestFiles(paths, source)


def _is_installed(path: str) -> bool:
    is_cmakes = path == "CMakeCache.txt" or path.startswith("CMakeFiles/")
    return is_cmakes or path in file_kinds.DEPENDENCY_FILES


def _build_folders(paths: Collection[str]) -> list[str]:
    marks = (path for path in paths if posixpath.basename(path) in _MARKS_A_BUILD_FOLDER)
    return [folder for folder in map(posixpath.dirname, marks) if folder]


def _named_by_the_build(change: Change, reasons: Mapping[str, Reason]) -> set[str]:
    """Return new tests in C or Rust that a used edit names, and so needs to compile."""
    new = {
        path
        for path, reason in reasons.items()
        if reason is Reason.NEW_TEST and path.endswith(_COMPILED)
    }
    found: set[str] = set()
    pending = [path for path in change.paths if path not in reasons]
    while new and pending:
        path = pending.pop()
        if path.endswith(_COMPILED) or file_kinds.is_build_file(path):
            text = (change.after(path) or b"").decode(errors="replace")
            named = {test for test in new - found if _names(text, test)}
            found |= named
            pending += named
    return found


def _names(text: str, path: str) -> bool:
    module = posixpath.basename(path.removesuffix("/mod.rs").removesuffix(".rs"))
    name = re.escape(posixpath.basename(path))
    return re.search(rf"\b{name}\b|\bmod {re.escape(module)};", text) is not None


def read_files(
    trees: Trees, entries: Mapping[str, Entry | None], paths: Collection[str]
) -> dict[str, bytes]:
    """Return the content of those of `paths` that are plain files."""
    blobs = {
        path: entry.blob
        for path in paths
        if (entry := entries[path]) and entry.mode in (FILE, EXECUTABLE)
    }
    contents = trees.contents(list(blobs.values())) if blobs else {}
    return {path: contents[blob] for path, blob in blobs.items()}


def hidden_tests(workspace: Workspace, patch: Path | None) -> dict[str, Entry | None]:
    """Return the files of the hidden tests, as their patch leaves them in the starting tree."""
    if patch is None:
        return {}
    trees, start = workspace.trees, workspace.start
    try:
        edits = trees.diff(start, trees.patched(start, read_patch(patch))).edits()
    except GitError as error:
        raise ConfigError(
            "the hidden tests do not apply to the starting tree. Make the patch again from that "
            f"tree, and check that no hook edits the same lines.\n{error.stderr}",
            Place(patch),
        ) from None
    if not edits:
        raise ConfigError(
            "this patch changes nothing in the starting tree, so there are no hidden tests. "
            "Make it again, or remove 'tests_patch'",
            Place(patch),
        )
    return edits
