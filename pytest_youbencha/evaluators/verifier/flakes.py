"""Which failures on an agent's change get a second try.

A second try must not pass a racy fix. So only an old test gets one: a test that passes on the
starting tree, and that the hidden tests leave alone.
"""

import re
from collections.abc import Collection
from difflib import SequenceMatcher

from pytest_youbencha.evaluators.verifier.extra_runs import ExtraRuns
from pytest_youbencha.evaluators.verifier.file_kinds import defines_tests
from pytest_youbencha.evaluators.verifier.run import Run, TestRunner

_SETUP = "the setup"
_COMMAND = "the command"
_MOST_TRIES = 3
_IMPORT = re.compile(rb"""\s*(import|from|use|\#include)\b | .*\brequire\( | \t"[\w./-]+"$""", re.X)
_PREFACE = re.compile(rb"\s*(@|#|//)")


class SecondTries:
    """Runs one tree again, for as long as all that fails on it may be a flake."""

    def __init__(self, runner: TestRunner, runs: ExtraRuns, tree: str, label: str) -> None:
        self._runs, self._tree, self._label = runs, tree, label
        self._hidden, self._workspace = runner.builder.hidden, runner.subject.workspace
        self._configuration = runner.builder.configuration
        self._tries = 1
        self.suspects: list[str] = []
        """What was run again: tests, or else the setup or the whole command."""
        self.is_in_doubt = False
        """What failed may have been a hidden test, so a pass in a later run proves nothing."""

    def after(self, run: Run, failures: Collection[str]) -> Run | None:
        """Return the next run, or None if `run` decides. `failures` are the tests that count."""
        if self._tries == _MOST_TRIES or self._runs.cut_short:
            return None
        suspects = list(failures) or [_SETUP if run.ending == "setup_failed" else _COMMAND]
        if not set(suspects).isdisjoint(self.suspects):
            return None
        if failures:
            may_be_flaky = self._are_old(failures, run)
        elif suspects == [_SETUP]:
            may_be_flaky = self._runs.start().ending != "setup_failed"
        elif self._hidden and run.finished and not run.report.outcomes:
            old = self._runs.shared("start-without-hidden-tests", self._workspace.start)
            may_be_flaky = self.is_in_doubt = old.is_clean
        else:
            # Nothing says which test failed, so the command stands for all of them.
            may_be_flaky = not self._hidden and self._runs.start().is_clean
        if not may_be_flaky:
            return None
        self._tries += 1
        self.suspects += suspects
        return self._runs.run_again(f"{self._label}-{self._tries}", self._tree)

    def _are_old(self, tests: Collection[str], run: Run) -> bool:
        files = {run.report.files.get(test) for test in tests}
        # A test whose file is not known may be in any of them.
        touched = self._hidden.keys() if None in files else self._hidden.keys() & files
        for path in touched:
            if not self._leaves_old_tests_alone(path, may_be_new=None in files):
                return False
        start = self._runs.start()
        if any(start.report.outcomes.get(test) in ("failed", "skipped") for test in tests):
            return False
        if self._hidden or self._configuration:
            # With the hidden tests, an old test may not even be compiled, and a new one may pass.
            start = self._runs.shared("start-without-hidden-tests", self._workspace.start)
        passed = start.report.having("passed")
        # A file that could not be collected stands for its tests.
        return {*passed, *map(start.report.files.get, passed)}.issuperset(tests)

    def _leaves_old_tests_alone(self, path: str, *, may_be_new: bool) -> bool:
        trees, entry = self._workspace.trees, self._hidden[path]
        before = trees.read(self._workspace.start, path)
        if before is None or entry is None:
            return may_be_new
        return only_adds_tests(before, trees.contents([entry.blob])[entry.blob])


def only_adds_tests(before: bytes, after: bytes) -> bool:
    """Say whether an edit of a test file does no more than add whole definitions and imports."""
    old, new = _code_lines(before), _code_lines(after)
    for kind, _, _, start, end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind == "equal":
            continue
        if kind != "insert":
            return False
        # Equal lines at its two ends leave open where an insertion begins.
        shift = 0
        while not _is_whole(new[start - shift : end - shift]):
            shift += 1
            if shift > start or new[start - shift] != new[end - shift]:
                return False
    return True


def _code_lines(content: bytes) -> list[bytes]:
    return [line for line in content.splitlines() if line.strip() and not _IMPORT.match(line)]


def _is_whole(lines: list[bytes]) -> bool:
    """Say whether inserted lines stand by themselves, and do not add to the test beside them."""
    if lines[-1].lstrip().startswith((b"@", b"#[")):
        return False
    for line in lines:
        if defines_tests(line):
            return True
        if not _PREFACE.match(line):
            return line[:1].isalpha() or lines[0].lstrip().startswith(b"@")
    return True
