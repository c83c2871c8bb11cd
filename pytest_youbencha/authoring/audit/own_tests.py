"""The reference with tests of its own, as a real agent writes them. It must pass."""

import posixpath
import re

from pytest_youbencha.authoring.audit.changes import ChangeKind, Edits, KnownChange, writing
from pytest_youbencha.authoring.audit.checkout import C, Files, TaskCheckout
from pytest_youbencha.evaluators.verifier.file_kinds import JAVASCRIPT
from pytest_youbencha.workspace.workspace import Workspace

_ADVICE = (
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


def with_own_tests(checkout: TaskCheckout) -> list[KnownChange]:
    """Empty if there is no reference, or it is in no language that we can write a test in."""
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
    return [KnownChange(ChangeKind.OWN_TESTS, label, edits, _ADVICE)] if files else []


def _javascript_test(checkout: TaskCheckout) -> bytes:
    manifests = b"".join(checkout.named("package.json").values())
    tests = (test for runner, test in _JAVASCRIPT_TESTS.items() if runner.encode() in manifests)
    return next(tests, _NODE_TEST)


def _java_test(checkout: TaskCheckout) -> Files:
    """A test for the framework of the first test that imports one."""
    for path, text in checkout.read(checkout.tests(".java")).items():
        root, java, _ = path.partition("test/java/")
        if java and (annotation := _JAVA_ANNOTATION.search(text)):
            return {f"{root}{java}OwnAnswerTest.java": _JAVA_TEST % annotation[1]}
    return {}
