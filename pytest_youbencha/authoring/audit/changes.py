"""The changes that an audit makes of the reference, and the checkout that all changes work on."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, partial

from pytest_youbencha.core.patch import parse_patch
from pytest_youbencha.evaluators.verifier import file_kinds
from pytest_youbencha.evaluators.verifier.commands import Commands
from pytest_youbencha.evaluators.verifier.file_kinds import JAVASCRIPT, PROSE
from pytest_youbencha.evaluators.verifier.tree import find_test_files, read_files
from pytest_youbencha.workspace.change import FILE, Entry, FileChange
from pytest_youbencha.workspace.workspace import Workspace

Files = dict[str, bytes | None]
"""New content by path. None deletes a file."""

C = (".c", ".cc", ".cpp")

_MOST_SOURCES = 200
Edits = dict[str, Entry | None]

_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_OWN_TESTS_ADVICE = (
    "Real agents add tests, with fixtures and helpers, and would fail here for that alone. Give "
    "the task hidden tests, or make `command` accept a new test file."
)
_FIXTURE = b"""

import pytest  # noqa: E402


@pytest.fixture
def own_answer():
    return 42
"""
_PYTHON_TEST = b"def test_own_answer(own_answer):\n    assert own_answer == 42\n"
_GO_TEST = b'import "testing"\n\nfunc TestOwnAnswer(t *testing.T) {}\n'
_RUST_TEST = b"#[test]\nfn own_answer() {}\n"
_JAVA_TEST = b"public class OwnAnswerTest {\n    @%s\n    public void answers() {}\n}\n"
_JAVA_ANNOTATION = re.compile(rb"^import ([\w.]+\.Test);", re.MULTILINE)
_C_TEST = b"int main(void) { return 0; }\n"
_CMAKE_TEST = b"\nadd_executable(own_answer %s)\nadd_test(NAME own_answer COMMAND own_answer)\n"
_JAVASCRIPT_TESTS = {
    "vitest": b'import { test } from "vitest";\n\ntest("own answer", () => {});\n',
    "jest": b'test("own answer", () => {});\n',
    "mocha": b'it("own answer", () => {});\n',
}
_NODE_TEST = b'import("node:test").then(({ test }) => test("own answer", () => {}));\n'


class TaskCheckout:
    """The starting tree, as the audit looks through it for something to work on."""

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
        """Return the test files that are code, less those that only configure the others."""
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
        """Return the files in this language that the reference writes, as it leaves them."""
        edits = self.workspace.reference.edits() if self.workspace.reference else {}
        paths = [path for path in edits if path.endswith(endings) and path not in self._test_files]
        return read_files(self.workspace.trees, edits, paths)

    def has(self, *endings: str) -> bool:
        """Say whether the task is about code in this language."""
        return any(path.endswith(endings) for path in self.sources)

    def folder_of_tests(self, *endings: str) -> str:
        """Return where a new test would go, with a closing slash unless it is the root."""
        tests = self.tests(*endings)
        named = [path for path in tests if file_kinds.is_named_like_a_test(path)] or tests
        first = min(named, key=lambda path: path.count("/"), default="tests/")
        return first[: first.rfind("/") + 1]

    def go_packages(self) -> dict[str, bytes]:
        """Return the `package` line of each folder of Go, by the folder and a slash."""
        packages = {}
        for path, text in self.sources.items():
            lines = [line for line in text.splitlines() if line.startswith(b"package ")]
            if path.endswith(".go") and lines:
                packages[path[: path.rfind("/") + 1]] = lines[0] + b"\n\n"
        return packages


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
    """Return the edits that give files this content, or delete them. A file keeps its mode."""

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
    """Return the reference, each time without one hunk.

    With a single hunk that is doing nothing.
    """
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
        paths = [file.old_path, file.path]
        workspace.reference.write_patch(chunks.append, binary=False, paths=paths)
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


def with_own_tests(checkout: TaskCheckout) -> list[KnownChange]:
    """Return the reference with new tests, if there is one in a language that we know."""
    reference = checkout.workspace.reference
    if reference is None:
        return []
    files: Files = {}
    if checkout.has(".py"):
        folder = checkout.folder_of_tests(".py")
        conftest = f"{folder}conftest.py"
        files[conftest] = (reference.after(conftest) or b"") + _FIXTURE
        files[f"{folder}test_own_answer.py"] = _PYTHON_TEST
    if checkout.has(*JAVASCRIPT):
        files[f"{checkout.folder_of_tests(*JAVASCRIPT)}own.test.js"] = _javascript_test(checkout)
    for folder, package in checkout.go_packages().items():
        files[f"{folder}own_answer_test.go"] = package + _GO_TEST
    if checkout.has(".rs"):
        for manifest in checkout.named("Cargo.toml"):
            files[posixpath.join(posixpath.dirname(manifest), "tests/own_answer.rs")] = _RUST_TEST
    if checkout.has(".java"):
        files |= _java_test(checkout)
    if checkout.has(*C) and (lists := reference.after("CMakeLists.txt")):
        # CMake compiles only the languages that the project has switched on.
        path = "tests/own_answer.c" if checkout.has(".c") else "tests/own_answer.cpp"
        files |= {path: _C_TEST, "CMakeLists.txt": lists + _CMAKE_TEST % path.encode()}

    def edits(workspace: Workspace) -> Edits:
        assert workspace.reference
        return workspace.reference.edits() | writing(files)(workspace)

    label = "the reference with tests of its own"
    return [KnownChange(ChangeKind.OWN_TESTS, label, edits, _OWN_TESTS_ADVICE)] if files else []


def _javascript_test(checkout: TaskCheckout) -> bytes:
    manifests = b"".join(checkout.named("package.json").values())
    tests = (test for runner, test in _JAVASCRIPT_TESTS.items() if runner.encode() in manifests)
    return next(tests, _NODE_TEST)


def _java_test(checkout: TaskCheckout) -> Files:
    """Return a test for the framework of the first test that imports one."""
    for path, text in checkout.read(checkout.tests(".java")).items():
        root, java, _ = path.partition("test/java/")
        if java and (annotation := _JAVA_ANNOTATION.search(text)):
            return {f"{root}{java}OwnAnswerTest.java": _JAVA_TEST % annotation[1]}
    return {}
