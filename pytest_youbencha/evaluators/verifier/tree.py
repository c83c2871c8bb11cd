"""The tree that is tested: the start, the edits that may be used, then the hidden tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.evaluators.filter_edits import sift
from pytest_youbencha.evaluators.verifier import patterns
from pytest_youbencha.evaluators.verifier.commands import Commands
from pytest_youbencha.evaluators.verifier.sections import SharedFile, shared_file
from pytest_youbencha.workspace.change import LINK, Change, Entry, Globs
from pytest_youbencha.workspace.git import GitError
from pytest_youbencha.workspace.patches import read_patch
from pytest_youbencha.workspace.scan import folders_of
from pytest_youbencha.workspace.workspace import Workspace

_CONFIGURATION = "test configuration"


@dataclass(frozen=True)
class CleanTree:
    id: str
    left_out: dict[str, str]
    """Why an edit was not used, by path."""
    trusted: list[str]
    """Tests, their configuration and the commands' scripts, which run as the change has them."""


class TreeBuilder:
    def __init__(
        self,
        workspace: Workspace,
        tests_patch: Path | None,
        protected: Sequence[str] | None,
        commands: Sequence[str],
    ) -> None:
        self._trees, self._start = workspace.trees, workspace.start
        self._reference = workspace.reference
        self._protected = None if protected is None else Globs(protected)
        self.files = self._trees.entries(self._start)
        self.hidden = hidden_tests(workspace, tests_patch)
        self.by_reference = self._reference.edits() if self._reference else {}
        self.commands = Commands(commands, self.files, partial(self._trees.read, self._start))
        self.environments = [
            path.rpartition("/")[0] for path in self.files if path.endswith("/pyvenv.cfg")
        ]
        """Virtual environments that nothing ignores, and so are part of the starting tree."""
        self._dependencies = [p for p in workspace.dependencies if p not in self.by_reference]

    def build(self, change: Change | None) -> CleanTree:
        if change is None:
            return CleanTree(self._trees.edited(self._start, self.hidden), {}, [])
        settings = self._edited_settings(change)
        dependencies = {*self._dependencies, *folders_of(self._dependencies)}

        def reason_against(path: str) -> str | None:
            if path in dependencies:
                return "dependency"
            return self._reason_against(path) or (_CONFIGURATION if path in settings else None)

        sifted = sift(change, reason_against, [path for path, e in self.hidden.items() if e])
        edits, left_out = sifted.edits, sifted.left_out
        for path, entry in settings.items():
            if entry and left_out[path] == _CONFIGURATION:
                edits[path], left_out[path] = entry, "its test settings"
        # An edit that the hidden tests make too is no loss.
        for path, entry in change.edits().items():
            if path in self.hidden and self.hidden[path] == entry:
                del left_out[path]
        trusted = [path for path in edits if self._decides_tests(path)]
        tree = self._trees.edited(self._trees.edited(self._start, edits), self.hidden)
        return CleanTree(tree, left_out, trusted)

    def _reason_against(self, path: str) -> str | None:
        if path in self.hidden:
            return "hidden test"
        if self._protected is None:
            if self._is_a_test(path) and not self._may_configure(path):
                return "existing test"
        elif path in self._protected:
            return "protected"
        if path in self.by_reference:
            return None
        if path in patterns.DEPENDENCY_FILES or any(
            path.startswith(f"{folder}/") for folder in self.environments
        ):
            return "dependency"
        return _CONFIGURATION if self._configures(path) else None

    def _configures(self, path: str) -> bool:
        # A project that is pytest, or has a module called coverage, is free to edit it.
        if patterns.stands_in_for_runner(path):
            return not patterns.has_module_of(path, self.files)
        return path in self.commands.runners or patterns.is_configuration(path)

    def _may_configure(self, path: str) -> bool:
        return path in self.by_reference and self._configures(path)

    def _decides_tests(self, path: str) -> bool:
        return self._configures(path) or self._is_a_test(path) or path in self.commands.scripts

    def _is_a_test(self, path: str) -> bool:
        return path in self.files and (path in patterns.TEST_FILES or self.commands.collects(path))

    def _edited_settings(self, change: Change) -> dict[str, Entry | None]:
        """Shared files whose test settings must go back, each with what can stay of the edit."""
        found: dict[str, Entry | None] = {}
        for path, entry in change.edits().items():
            kind = shared_file(path)
            if kind is None or self._reference_edits_settings(path, kind):
                continue
            before, after = change.before(path), change.after(path)
            if entry and entry.mode == LINK:
                found[path] = None
            elif not kind.agree(before, after):
                grafted = kind.with_settings_of(before, after)
                found[path] = None if grafted is None else self._trees.add_content(grafted)
        return found

    def _reference_edits_settings(self, path: str, kind: SharedFile) -> bool:
        if self._reference is None or path not in self.by_reference:
            return False
        return not kind.agree(self._reference.before(path), self._reference.after(path))


def hidden_tests(workspace: Workspace, patch: Path | None) -> dict[str, Entry | None]:
    """The files of the hidden tests, as their patch leaves them in the starting tree."""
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
