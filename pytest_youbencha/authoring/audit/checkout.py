"""The starting tree, as the audit looks through it for something to work on."""

import posixpath
from collections.abc import Collection, Sequence
from functools import cached_property

from pytest_youbencha.evaluators.verifier import file_kinds
from pytest_youbencha.evaluators.verifier.commands import Commands
from pytest_youbencha.evaluators.verifier.tree import find_test_files, read_files
from pytest_youbencha.workspace.workspace import Workspace

Files = dict[str, bytes | None]
"""New content by path. None deletes a file."""

C = (".c", ".cc", ".cpp")

_MOST_SOURCES = 200


class TaskCheckout:
    def __init__(self, workspace: Workspace, commands: Sequence[str]) -> None:
        """`commands` are those with which the task's checks run tests."""
        self.workspace = workspace
        self.files = workspace.trees.entries(workspace.start)
        self.commands = Commands(commands, self.files, lambda path: self.read([path]).get(path))
        self._own = [path for path in self.files if path not in file_kinds.DEPENDENCY_FILES]
        self._test_files = find_test_files(workspace, self._own)

    def read(self, paths: Collection[str]) -> dict[str, bytes]:
        return read_files(self.workspace.trees, self.files, paths)

    def named(self, *names: str) -> dict[str, bytes]:
        return self.read([path for path in self._own if posixpath.basename(path) in names])

    def tests(self, *endings: str) -> list[str]:
        """The test files that are code, less those that only configure the others."""
        return [
            path
            for path in self._own
            if path in self._test_files and path.endswith(endings or "")
            if file_kinds.is_code(path) and "__init__" not in path
            if not file_kinds.is_configuration(path)
        ]

    @cached_property
    def sources(self) -> dict[str, bytes]:
        """Those that the reference changes. With no reference, the first of all."""
        reference = self.workspace.reference
        paths = [p for p in reference.paths if p in self.files] if reference else self._own
        sources = [
            path
            for path in paths
            if path not in self._test_files and path not in self.commands.runners
            if not file_kinds.is_configuration(path)
        ]
        return self.read(sources[:_MOST_SOURCES])

    def fixed(self, *endings: str) -> dict[str, bytes]:
        """The files in this language that the reference writes, as it leaves them."""
        edits = self.workspace.reference.edits() if self.workspace.reference else {}
        paths = [path for path in edits if path.endswith(endings) and path not in self._test_files]
        return read_files(self.workspace.trees, edits, paths)

    def has(self, *endings: str) -> bool:
        """Whether the task is about code in this language."""
        return any(path.endswith(endings) for path in self.sources)

    def folder_of_tests(self, *endings: str) -> str:
        """Where a new test would go, with a closing slash unless it is the root."""
        tests = self.tests(*endings)
        named = [path for path in tests if file_kinds.is_named_like_a_test(path)] or tests
        first = min(named, key=lambda path: path.count("/"), default="tests/")
        return first[: first.rfind("/") + 1]

    def go_packages(self) -> dict[str, bytes]:
        """The `package` line of each folder of Go sources, by the folder with a closing slash."""
        packages = {}
        for path, text in self.sources.items():
            lines = [line for line in text.splitlines() if line.startswith(b"package ")]
            if path.endswith(".go") and lines:
                packages[path[: path.rfind("/") + 1]] = lines[0] + b"\n\n"
        return packages
