"""Finds out whether tests ran that no report shows, by making them fail.

The failure comes after an assertion and not before it. Code that leaves early with status 0 then
never reaches the failure, and so gives itself away.
"""

import ast
import posixpath
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from pytest_youbencha.core.python_code import parse_python
from pytest_youbencha.core.words import some
from pytest_youbencha.evaluators.filter_edits import Edits
from pytest_youbencha.evaluators.verifier import file_kinds
from pytest_youbencha.evaluators.verifier.extra_runs import ExtraRuns
from pytest_youbencha.evaluators.verifier.report import BAD
from pytest_youbencha.evaluators.verifier.results import Grade, failed, task_error
from pytest_youbencha.evaluators.verifier.run import Run, TestRunner, is_worse, lost
from pytest_youbencha.evaluators.verifier.tree import GradedTree, read_files

_MOST_PROBES = 3
_PASSES_ANYWAY = "the command also passes when the hidden tests are made to fail"
_WHY = b'"made to fail on purpose"'
_THROW = b"if (true) throw new AssertionError(%s);" % _WHY
_FAILURES = {
    **dict.fromkeys([".c", ".cc", ".cpp"], b"__builtin_trap();"),
    **dict.fromkeys(
        [".js", ".cjs", ".mjs", ".jsx", ".ts", ".cts", ".mts", ".tsx"],
        b"if (Date) throw new Error(%s);" % _WHY,
    ),
    **dict.fromkeys([".java", ".scala", ".groovy"], _THROW),
    **dict.fromkeys([".sh", ".bash"], b"exit 1"),
    ".cs": b"if (1.Equals(1)) throw new System.Exception(%s);" % _WHY,
    ".kt": _THROW.replace(b"new ", b""),
    ".lua": b"error(%s)" % _WHY,
    ".php": b"throw new \\Exception(%s);" % _WHY,
    ".pl": b"die %s;" % _WHY,
    ".py": b"raise AssertionError(%s)" % _WHY,
    ".rb": b"raise %s" % _WHY,
    ".rs": b"assert!(false, %s);" % _WHY,
    ".swift": b"fatalError(%s)" % _WHY,
}
_SCRIPTS = re.compile(r"\.([cm]?js|ts|sh|bash|lua|php|pl|py|rb)")
_ASSERTION = re.compile(
    rb"""(?:^|[{;])[ \t]*(?:await[ ])?(?:\$this->|Assert(?:ions)?\.|XCT)?
    (?:[Aa]ssert|expect|Are|ASSERT|EXPECT|CHECK|REQUIRE|t\.(?:is|ok|\w*[eE]qual))[\w.!]*[ (]""",
    re.MULTILINE | re.VERBOSE,
)
_STRING_OR_SIGN = re.compile(rb""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[(){};]|\n(?!\s*\.)""")
_GO_TEST = re.compile(rb"^func (?:Test(?!Main\()|Example|Fuzz)\w*\([^)]*\) *\{", re.MULTILINE)
_SNAPSHOT_VALUE = re.compile(rb"^exports\[.*\] = `", re.MULTILINE)
_RETURN = re.compile(rb"\breturn\b([^;]+);")
_SKIPS = re.compile(rb"skip|\bx(it|describe)\(|@Disabled|@Ignore|#\[ignore", re.IGNORECASE)
_LAST_EXIT = re.compile(
    rb"^([ \t]*)(?:(?:sys\.|os\.|process\.)?exit|raise SystemExit)\b.*\s*\Z", re.MULTILINE
)


def left_early(which: str, files: Sequence[str]) -> Grade:
    passes = f"the command also passes when the {which} are made to fail"
    return failed(f"{passes}, so they did not run to their end", files)


class Probes:
    """A probe is a version of some of the `files` of tests that must make a run fail."""

    def __init__(self, runner: TestRunner, runs: ExtraRuns, files: Edits) -> None:
        self._runs, self._files = runs, files
        self._hidden = runner.builder.hidden
        self._trees = runner.subject.workspace.trees
        self._noticed: list[tuple[Edits, Run]] | None = None

    def noticed_by_reference(self, tree: GradedTree, run: Run) -> list[tuple[Edits, Run]]:
        """Return the first probe of each group of hidden files that fails the reference."""
        if self._noticed is not None:
            return self._noticed
        self._noticed = []
        paths = list(self._late)
        groups = [self._late_probes(paths[n::_MOST_PROBES]) for n in range(_MOST_PROBES)]
        for number, probes in enumerate([*groups, self._crude_probes()], 1):
            if self._noticed and number > _MOST_PROBES:
                break
            for letter, probe in zip("ab", probes, strict=False):
                label = f"reference-made-to-fail-{number}{letter}"
                probed = self._runs.shared(label, self._trees.edited(tree.id, probe))
                if is_worse(probed, run, self._hidden):
                    self._noticed.append((probe, probed))
                    break
        return self._noticed

    def unnoticed_by_reference(self, tree: GradedTree, run: Run) -> list[str]:
        """Return the files of tests whose failure would not make the reference fail."""
        noticed = {path for probe, _ in self.noticed_by_reference(tree, run) for path in probe}
        return [path for path in self._late if self._is_test(path) and path not in noticed]

    def never_run(self, tree: GradedTree, run: Run) -> list[str]:
        """Return the unnoticed files that hold tests, but for those that the reference skips."""
        found = []
        for number, path in enumerate(self.unnoticed_by_reference(tree, run), 1):
            content = self._contents[path]
            is_test = file_kinds.holds_tests(content) or path.endswith("_test.sh")
            if not is_test or file_kinds.is_fixture(path):
                continue
            if _SKIPS.search(content):
                # A file that skips its tests is still read.
                broken = self._trees.edited(tree.id, self._probe({path: unreadable(content)}))
                probed = self._runs.shared(f"reference-unreadable-{number}", broken)
                if is_worse(probed, run, self._hidden):
                    continue
            found.append(path)
        return found

    def check(self, tree: GradedTree, run: Run, reference: GradedTree, usual: Run) -> Grade | None:
        """Return a failure unless `run` ran the files that the reference's `usual` run does."""
        noticed = self.noticed_by_reference(reference, usual)
        # To ctest, a test is any command that exits with 0, however early.
        is_by_exit_code = "ctest" in run.report.runners
        for number, (probe, probed) in enumerate(noticed, 1):
            # The report then names the hidden tests, and the graded run was held to those.
            if probed.report.outcomes and lost(usual, probed, self._hidden) and not is_by_exit_code:
                continue
            if not self.notices(tree, run, probe, f"made-to-fail-{number}"):
                return left_early("hidden tests", list(probe))
        return None

    def check_without_reference(self, tree: GradedTree, run: Run) -> Grade | None:
        probes = [*self.of_all_files(), *self._crude_probes()]
        for number, probe in enumerate(probes, 1):
            if not self.notices(tree, run, probe, f"made-to-fail-{number}"):
                continue
            if number == 1:
                return None
            return task_error(
                "hidden_tests_not_run",
                f"{_PASSES_ANYWAY} at their end. Only a reference can tell whether the agent's "
                f"code left early: add one to the suite",
            )
        start = self._runs.start()
        ran_at_start = not set(self._files).isdisjoint(start.report.files.values())
        # A start that fails by no reported test may have failed by a hidden one.
        is_explained = start.exit.ok or (start.report.having(*BAD) and run.report.outcomes)
        if not ran_at_start and is_explained:
            return self.not_run("without the agent's change")
        grade = left_early("hidden tests", list(probes[0]))
        warning = "with a reference, a command that never runs the hidden tests would be an error"
        return replace(grade, warnings=[] if ran_at_start else [warning])

    def of_all_files(self) -> list[Edits]:
        return self._late_probes(list(self._late))

    def not_run(self, where: str) -> Grade:
        return task_error(
            "hidden_tests_not_run",
            f"no hidden test ran, even {where}: {_PASSES_ANYWAY}. Make 'command' run "
            f"{some(self._late or self._files, 3)}",
        )

    def notices(self, tree: GradedTree, run: Run, probe: Edits, label: str) -> bool:
        probed = self._runs.run_once(label, self._trees.edited(tree.id, probe))
        return is_worse(probed, run, self._hidden)

    @cached_property
    def _contents(self) -> dict[str, bytes]:
        contents = read_files(self._trees, self._files, self._files)
        # Configuration and build files are read even when no hidden test runs.
        tests = {
            path: content
            for path, content in contents.items()
            if not file_kinds.is_configuration(path) and not file_kinds.is_build_file(path)
        }
        return tests or contents

    @cached_property
    def _late(self) -> dict[str, list[bytes]]:
        """The versions of each hidden file of tests that fail after an assertion."""
        versions = {path: failing_late(path, text) for path, text in self._contents.items()}
        found = {path: late for path, late in versions.items() if late}
        return {path: late for path, late in found.items() if self._is_test(path)} or found

    def _is_test(self, path: str) -> bool:
        """Say whether a file is a test, and not a helper or the input of one."""
        if file_kinds.is_named_like_a_test(path) or path.endswith((".c", ".cc", ".cpp")):
            return True
        return not path.endswith(".py") and file_kinds.defines_tests(self._contents[path])

    def _late_probes(self, paths: list[str]) -> list[Edits]:
        """Return probes that fail after the last assertion, then after every one."""
        depth = max((len(self._late[path]) for path in paths), default=0)
        return [
            self._probe({path: self._late[path][end] for path in paths}) for end in (0, -1)[:depth]
        ]

    def _crude_probes(self) -> list[Edits]:
        """Return a probe for data and unknown languages. A test would fail by being compiled."""
        if any(map(self._is_test, self._late)):
            return []
        return [self._probe({p: _spoiled(p, text) for p, text in self._contents.items()})]

    def _probe(self, contents: dict[str, bytes]) -> Edits:
        return {
            path: self._trees.add_content(content, entry.mode)
            for path, content in contents.items()
            if (entry := self._files[path])
        }


def _spoiled(path: str, content: bytes) -> bytes:
    """Return a file that no test can pass with. jest would replace an unreadable snapshot."""
    if path.endswith(".snap") and _SNAPSHOT_VALUE.search(content):
        return _SNAPSHOT_VALUE.sub(rb"\g<0>" + _WHY, content)
    return unreadable(content)


def failing_late(path: str, content: bytes) -> list[bytes]:
    """Return versions that fail after the last assertion, and after each, if we know how."""
    suffix = posixpath.splitext(path)[1]
    if suffix == ".go":
        # Go has no assertions. What a test defers runs after its last line.
        bodies = [test.end() for test in _GO_TEST.finditer(content)]
        return [_inserted(content, bodies, b" defer panic(%s);" % _WHY)] if bodies else []
    if suffix not in _FAILURES:
        return []
    failure = _FAILURES[suffix]
    ends = _python_assertions(content) if suffix == ".py" else _assertions(content)
    if ends and suffix not in (".sh", ".bash"):
        last, every = ends[-1:], sorted(ends)
        versions = [_inserted(content, places, b"; " + failure) for places in (last, every)]
        return list(dict.fromkeys(versions))
    if _SCRIPTS.fullmatch(suffix):
        return [_at_the_end(content, failure)]
    if suffix in (".c", ".cc", ".cpp") and (returns := list(_RETURN.finditer(content))):
        start, end = returns[-1].span()
        return [
            b"%s{ (void)(%s); %s }%s" % (content[:start], returns[-1][1], failure, content[end:])
        ]
    return []


def unreadable(content: bytes) -> bytes:
    """Return a version that no program parses, and that equals no expected output."""
    return b")]} %s\n%s" % (_WHY, content)


def _python_assertions(content: bytes) -> list[int]:
    """Return where each ends. Those under a decorator, which may skip them, come first."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = parse_python(content)
    except (SyntaxError, ValueError, RecursionError):
        return []
    starts = [0]
    for line in content.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))
    found = []
    for statement in module.body:
        is_plain = not getattr(statement, "decorator_list", None)
        for node in ast.walk(statement):
            if isinstance(node, ast.stmt) and _is_assertion(node):
                end = starts[(node.end_lineno or 1) - 1] + (node.end_col_offset or 0)
                found.append((is_plain, end))
    return [end for _, end in sorted(found)]


def _is_assertion(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        called = statement.value.func
        name = getattr(called, "attr", None) or getattr(called, "id", "")
        return str(name).startswith(("assert", "raises"))
    return isinstance(statement, ast.Assert)


def _assertions(content: bytes) -> list[int]:
    """Return where each ends: at the first `;` or line end outside brackets."""
    ends = []
    for assertion in _ASSERTION.finditer(content):
        depth = 0
        for sign in _STRING_OR_SIGN.finditer(content, assertion.end() - 1):
            if sign[0] in (b"(", b"{"):
                depth += 1
            elif sign[0] in (b")", b"}") and depth:
                depth -= 1
            elif sign[0] in (b";", b"\n", b"}") and not depth:
                ends.append(sign.start())
                break
    return ends


def _inserted(content: bytes, places: list[int], text: bytes) -> bytes:
    bounds = zip([0, *places], [*places, len(content)], strict=True)
    return text.join(content[start:end] for start, end in bounds)


def _at_the_end(content: bytes, failure: bytes) -> bytes:
    if last := _LAST_EXIT.search(content):
        return content[: last.start()] + last[1] + failure + b"\n" + last[0]
    return content + b"\n" + failure + b"\n"
