"""Grades one run of the tests against the expected run, which is the reference's or the start's."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

from pytest_youbencha.core.errors import Failure, Place, closest
from pytest_youbencha.core.words import count, some
from pytest_youbencha.evaluators.verifier.config import MustPass
from pytest_youbencha.evaluators.verifier.extra_runs import REFERENCE_RUNS, ExtraRuns
from pytest_youbencha.evaluators.verifier.file_kinds import (
    holds_tests,
    is_code,
    is_named_like_a_test,
)
from pytest_youbencha.evaluators.verifier.probes import Probes, left_early
from pytest_youbencha.evaluators.verifier.report import (
    BAD,
    MISSING_DEPENDENCY,
    UNFINISHED,
    fails_too,
    missing,
)
from pytest_youbencha.evaluators.verifier.results import (
    Grade,
    TaskFault,
    failed,
    naming,
    task_error,
)
from pytest_youbencha.evaluators.verifier.run import Run, TestRunner, is_worse, lost
from pytest_youbencha.evaluators.verifier.tree import GradedTree, read_files
from pytest_youbencha.sandbox import withheld

_ASSERTION = re.compile(r"assert|expect|did not raise|\.go:\d+|^Failed", re.IGNORECASE)
_OF_THE_NETWORK = re.compile(
    r"connect|refused|resol[uv]|network|internet|offline|reach|proxy|tunnel|forbidden|\b403\b"
    r"|\bENOTFOUND|EAI_AGAIN|fetch failed|not running|available",
    re.IGNORECASE,
)


class Grader:
    def __init__(
        self,
        runner: TestRunner,
        runs: ExtraRuns,
        tree: GradedTree,
        run: Run,
        must_pass: MustPass | None,
    ) -> None:
        self._runner, self.runs = runner, runs
        self.tree, self.run, self._report = tree, run, run.report
        self._subject, self._builder = runner.subject, runner.builder
        self._hidden = runner.builder.hidden
        self._must_pass = must_pass
        self._counted_tests_are_settled = bool(must_pass) or self._subject.trial.task.has_validation
        self._required = must_pass.lines if must_pass else {}
        probed = {path: self._hidden[path] for path in self._unreported} or self._hidden
        self._probes = Probes(runner, runs, probed)
        self._visible_tests_ran = False
        self._unrun_files: list[str] = []
        self._has_reference = self._subject.reference is not None
        self._there = "with the reference" if self._has_reference else "without the agent's change"
        self.not_counted: list[str] = []
        """Tests that do not pass, here or with the reference."""
        self.own_failures: list[str] = []
        """The agent's own tests that do not pass. This run does not judge them."""
        self.failures: list[str] | None = None
        """The tests that speak against the run, which may be none. None if the results are good."""

    def grade(self) -> Grade:
        if grade := self._by_results():
            bad = self._report.having("failed", "uncollected", "running")
            excused = {*self.not_counted, *self.own_failures}
            counted = [test for test in bad if test not in excused]
            self.failures = list(dict.fromkeys([*grade.tests, *counted]))
        else:
            grade = self._by_evidence() or self._fixed_by_configuration() or self._passed()
        if self._has_reference and (grade.status != "passed" or self.not_counted):
            grade = self._fault_of_task() or grade
        if grade.status == "passed":
            grade = self._dropped_by_the_sandbox() or grade
        return grade

    def setup_fails_now(self) -> Grade | None:
        """Return an error if the setup now fails without the change too, as in an outage."""
        expected = self.runs.run_again("setup-again", self._expected_tree.id)
        return self._cannot_run(expected) if expected.ending == "setup_failed" else None

    def flaky_on_reference(self) -> list[str]:
        """Return the hidden tests that passed in one run on the reference and failed in another."""
        tries = [self.runs.used.get(label) for label in REFERENCE_RUNS]
        failures = {test for run in tries if run for test in run.report.having("failed")}
        if not failures:
            return []
        outcomes = self._expected.report.outcomes
        return [
            t for t in self.hidden_in(self._expected) if t in failures and outcomes[t] == "passed"
        ]

    # The runs without the change

    @cached_property
    def _expected_tree(self) -> GradedTree:
        reference = self._subject.reference
        return self._builder.build(reference) if reference else self._builder.start()

    @cached_property
    def _expected(self) -> Run:
        """Return the run on the reference, or on the starting tree if there is none."""
        if not self._has_reference:
            return self._start
        return self.runs.reference(self._expected_tree.id)

    @cached_property
    def _start(self) -> Run:
        return self.runs.start()

    # What the graded run says

    def _by_results(self) -> Grade | None:
        """Return what speaks against the run, if anything."""
        run, report = self.run, self._report
        if not run.finished:
            return self._broken_off()
        if stale := self._stale_ids():
            return stale
        counted = [test for test in report.having(*BAD) if self._counts(test)]
        if uncollected := [test for test in counted if report.outcomes[test] == "uncollected"]:
            return self._not_collected(uncollected)
        if failures := [test for test in counted if report.outcomes[test] == "failed"]:
            return failed(
                f"{len(failures)} of {count(len(report.outcomes), 'test')} failed", failures
            )
        ended = f"exit {run.exit.code}"
        if counted:
            return failed(f"{ended}, but {count(len(counted), 'test')} did not run", counted)
        if run.exit.code and not self._explains_exit_code():
            return failed(f"the command exited with {run.exit.code}")
        if absent := [test for test in self._required if report.outcomes.get(test) != "passed"]:
            tests = count(len(absent), "test")
            return failed(f"{ended}, but {tests} of must_pass did not run", absent)
        if absent := self._missing():
            return failed(f"{ended}, but {count(len(absent), 'test')} did not run", absent)
        return self._skipped()

    def _counts(self, test: str) -> bool:
        """Say whether a test that did not pass counts against the agent.

        Notes those that do not.
        """
        if test in self._required:
            return True
        if self._is_own_and_not_judged(test):
            self.own_failures.append(test)
            return False
        if self._has_reference and fails_too(test, self._report, self._expected.report):
            self.not_counted.append(test)
            return False
        return True

    def _is_own_and_not_judged(self, test: str) -> bool:
        file = self._report.files.get(test)
        if self._builder.runs_own_tests:
            return self.tree.may_lack_support and file in self.tree.own_tests
        # A test within a source file, as Rust has them, cannot be left out.
        if file not in self.tree.edited or self._report.outcomes[test] == "uncollected":
            return False
        usual = self._expected.report
        return test not in usual.outcomes and bool(usual.having("passed"))

    def _explains_exit_code(self) -> bool:
        if self.own_failures:
            return True
        if not self.not_counted:
            return False
        run, expected = self.run, self._expected
        if run.report.is_counted_by(run.exit.code):
            return expected.report.is_counted_by(expected.exit.code)
        return run.exit.code == expected.exit.code

    def _broken_off(self) -> Grade:
        run, expected = self.run, self._expected
        running = run.report.having("running")
        problem = run.problem + (f" in {running[0]}" if running else "")
        # The trial's time may have been too short for honest tests as well.
        in_good_time = not self.runs.cut_short or expected.seconds < run.seconds / 2
        if expected.finished and in_good_time:
            return Grade("failed", f"{problem}; the tests do run {self._there}", running)
        if self.runs.cut_short:
            message = f"the trial's time ran out: {problem}. Raise the suite's timeout"
            return Grade("error", message, failure=Failure.TIMEOUT)
        return self._cannot_run(expected)

    def _cannot_run(self, expected: Run) -> Grade:
        message = f"the tests cannot run, even {self._there}: {expected.problem}"
        if not expected.exit.timed_out:
            return task_error("cannot_run", message, shown_by=expected)
        message += ". Raise timeout_ms (in a BERBench task, verify.timeout)"
        return replace(task_error("cannot_run", message, (), expected), failure=Failure.TIMEOUT)

    def _stale_ids(self) -> Grade | None:
        outcomes = self._report.outcomes
        doubtful = [test for test in self._required if outcomes.get(test) != "passed"]
        if not self._has_reference:
            doubtful = [test for test in doubtful if test not in outcomes]
        if not doubtful or not self._must_pass:
            return None
        usual = self._expected.report
        if self._has_reference:
            stale = [test for test in doubtful if usual.outcomes.get(test) != "passed"]
        elif _ran_every_test(self._expected) and _ran_every_test(self.run):
            stale = [test for test in doubtful if test not in usual.outcomes]
        else:
            stale = []
        return _stale_error(self._must_pass, stale, usual.outcomes, self._there) if stale else None

    def _not_collected(self, tests: list[str]) -> Grade:
        failure = failed("the tests cannot be collected", tests)
        if self._has_reference:
            return failure
        both = [test for test in tests if self._start.report.outcomes.get(test) == "uncollected"]
        files = {self._report.files.get(test) for test in tests}
        if self._hidden and both == tests and files.isdisjoint([*self._hidden, None]):
            return task_error(
                "cannot_run", f"the tests cannot be collected, even {self._there}", both
            )
        # This is also what tests of code that is yet to be written look like.
        warning = (
            "they cannot be collected without the agent's change either. With a reference in the "
            "suite, a broken environment would be told from work that is not done"
        )
        return replace(failure, warnings=[warning] if both else [])

    def _missing(self) -> list[str]:
        """Return the tests that the expected run has and that this one lacks."""
        if self._required and not self._has_reference:
            return []
        usual = self._expected.report
        ran = usual.having("passed") if self._has_reference else usual.having("passed", "failed")
        expected = [test for test in ran if self._can_be_asked(test)]
        absent = missing(expected, usual, self._report, self._hidden)
        if self._has_reference:
            # A case that the start has too does not depend on how the reference is written.
            cases = missing(expected, usual, self._report, set(usual.files.values()))
            absent += [t for t in cases if t not in absent and t in self._at_the_start]
        else:
            files = set(self._report.files.values())
            absent += [
                t
                for t in usual.having("uncollected")
                if usual.files.get(t, "") in self._hidden and usual.files[t] not in files
            ]
        return absent

    @cached_property
    def _at_the_start(self) -> set[str]:
        return set(self._start.report.outcomes)

    def _can_be_asked(self, test: str) -> bool:
        """Say whether any change must have this test: not the reference's own, for example."""
        file = self._expected.report.files.get(test)
        if file is None:
            return not self._expected_tree.own_tests
        if file not in self.tree.edited and file not in self._expected_tree.edited:
            return True
        # With no hidden tests, a failing test within a source file may be the task itself.
        if self._hidden or file in self._builder.tests or test in self._report.outcomes:
            return False
        return self._start.report.outcomes.get(test) == "failed"

    def _skipped(self) -> Grade | None:
        report = self._report
        for which, tests in (
            ("test", list(report.outcomes)),
            ("hidden test", self.hidden_in(self.run)),
        ):
            if tests and all(report.outcomes[test] == "skipped" for test in tests):
                return failed(f"exit 0, but every {which} was skipped", tests)
        if self._required and not self._has_reference:
            return None
        new_files = self.tree.edited.difference(self._builder.files)
        skipped = [t for t in report.having("skipped") if report.files.get(t) not in new_files]
        if unusual := [test for test in skipped if not self._is_always_skipped(test)]:
            how_many = count(len(unusual), "test")
            return failed(
                f"exit {self.run.exit.code}, but skipped {how_many} not skipped {self._there}",
                unusual,
            )
        return None

    def _is_always_skipped(self, test: str) -> bool:
        usual, file = self._expected.report.outcomes, self._report.files.get(test)
        if usual.get(test) == "failed" and self._has_reference:
            self.not_counted.append(test)
            return True
        if usual.get(test) in ("passed", "failed", "skipped"):
            return usual[test] == "skipped"
        # The expected run may not get as far as skipping it, or know it by another id.
        return test in self._report.marked or file in self.tree.edited

    # Rule 2: a pass needs evidence that the hidden tests ran

    def hidden_in(self, run: Run) -> list[str]:
        return [test for test, file in run.report.files.items() if file in self._hidden]

    @cached_property
    def _unreported(self) -> list[str]:
        """The hidden files of tests that the report does not name, when it names others."""
        if not self.hidden_in(self.run):
            return []
        others = self._hidden.keys() - self._report.files.values()
        named = sorted(filter(is_named_like_a_test, others))
        contents = read_files(self._subject.workspace.trees, self._hidden, named)
        return [path for path, content in contents.items() if holds_tests(content)]

    def _by_evidence(self) -> Grade | None:
        """Return what speaks against a run whose report does not show all tests."""
        run, probes = self.run, self._probes
        some_are_reported = bool(self.hidden_in(run))
        if not self._hidden:
            return None if run.report.outcomes else self._by_visible_tests()
        if some_are_reported and not self._unreported:
            return None
        if self._has_reference:
            reference = self._expected_tree, self._expected
            if not some_are_reported and not probes.noticed_by_reference(*reference):
                return probes.not_run("with the reference")
            self._unrun_files = probes.unnoticed_by_reference(*reference)
            grade = probes.check(self.tree, run, *reference) or self._passes_for_nothing()
            return grade or self._never_run()
        if not some_are_reported or self._only_the_exit_code_tells():
            return probes.check_without_reference(self.tree, run)
        self._unrun_files = self._unreported
        return self._passes_for_nothing()

    def _by_visible_tests(self) -> Grade | None:
        """Make the project's own tests fail, where there is no report and no hidden test."""
        builder, trees = self._builder, self._subject.workspace.trees
        entries = trees.entries(self.tree.id)
        unedited = [path for path in entries if path not in self.tree.edited]
        scripts = [path for path in unedited if path in builder.commands.scripts]
        contents = read_files(trees, entries, scripts)
        named = [p for p, text in contents.items() if holds_tests(text) and not p.endswith("sh")]
        files = named or [path for path in unedited if path in builder.tests and is_code(path)]
        probes = Probes(self._runner, self.runs, {path: entries[path] for path in files})
        tried = probes.of_all_files()
        for number, probe in enumerate(tried, 1):
            is_shown = self._expected.exit.ok
            if is_shown:
                label = f"expected-made-to-fail-{number}"
                if self.runs.shared(label, trees.edited(self._expected_tree.id, probe)).exit.ok:
                    continue
            if probes.notices(self.tree, self.run, probe, f"made-to-fail-{number}"):
                self._visible_tests_ran = True
                return None
            if is_shown:
                return left_early("tests", list(probe))
        # The command runs these itself, and they fail on the start: they must reach an assertion.
        if named and tried and not self._expected.exit.ok:
            return left_early("tests", named)
        return None

    def _fixed_by_configuration(self) -> Grade | None:
        """Return an error if the reference's test configuration, which all get, is the fix."""
        given = self._builder.configuration
        if not given or is_worse(self._start, self._expected, self._hidden):
            return None
        workspace = self._subject.workspace
        tree = workspace.trees.edited(workspace.start, self._hidden)
        without = self.runs.shared("start-with-its-configuration", tree)
        failures = without.report.having(*BAD)
        mended = set(failures).difference(self._expected.report.having(*BAD))
        if without.exit.ok or (failures and not mended):
            return None
        first = min(given)
        return task_error(
            "reference_fails",
            f"doing nothing would pass too, since every change is tested with the reference's "
            f"{some(given)}. If that edit is the task, add '!{first}' to 'protected_paths'",
        )

    def _only_the_exit_code_tells(self) -> bool:
        """Say whether the start fails, though not by any test that a report names."""
        return not self._start.exit.ok and not lost(self.run, self._start, self._hidden)

    def _passes_for_nothing(self) -> Grade | None:
        if not self._unrun_files or is_worse(self._start, self.run, self._hidden):
            return None
        message = "doing nothing would pass too, since 'command' does not run these hidden tests"
        return task_error("hidden_tests_not_run", message, self._unrun_files)

    def _never_run(self) -> Grade | None:
        """Return an error if a hidden file of tests does not run even with the reference."""
        if self._counted_tests_are_settled:
            return None
        if not (files := self._probes.never_run(self._expected_tree, self._expected)):
            return None
        return task_error(
            "hidden_tests_not_run",
            f"a wrong change could pass, since 'command' never runs {some(files, 3)}. If that is "
            f"meant, list the tests that count in 'must_pass', or take it out of the hidden tests",
        )

    def _passed(self) -> Grade:
        report, warnings = self._report, []
        if self._unrun_files:
            warnings.append(f"nothing shows that these hidden tests ran: {some(self._unrun_files)}")
        if not report.outcomes and self._hidden:
            message = "the command exited with 0, and fails when the hidden tests are made to fail"
            return Grade("passed", message, warnings=warnings)
        if self._visible_tests_ran:
            message = "the command exited with 0, and fails when the tests are made to fail"
            return Grade("passed", message)
        if not report.outcomes:
            warning = "only the exit code was checked, since no file of tests was seen to run"
            return Grade("passed", "the command exited with 0", warnings=[warning])
        message = f"{count(len(report.having('passed')), 'test')} passed"
        if skipped := report.having("skipped"):
            message += f", {len(skipped)} skipped"
        if self.not_counted:
            uncounted = f"{len(self.not_counted)} not counted for failing with the reference too"
            message += f", {naming(uncounted, self.not_counted)}"
        return Grade("passed", message, warnings=warnings)

    # Rule 3: the reference says what can be asked

    def _fault_of_task(self) -> Grade | None:
        """Return an error if even the reference would not pass."""
        reference = self._expected
        if not reference.finished:
            return None if self.runs.cut_short else self._cannot_run(reference)
        report = reference.report
        bad, passed = report.having(*BAD), report.having("passed")
        if not reference.is_clean and not (bad and self._mended_by_reference()):
            return self._reference_fails()
        hidden = self.hidden_in(reference)
        for which, tests in (("test", list(report.outcomes)), ("hidden test", hidden)):
            if tests and set(tests).isdisjoint(passed):
                message = f"no {which} passes, even with the reference"
                return task_error(self._kind_of_fault(tests), message, tests, reference)
        if hidden or not self._hidden:
            return None
        noticed = self._probes.noticed_by_reference(self._expected_tree, reference)
        return None if noticed else self._probes.not_run("with the reference")

    def _dropped_by_the_sandbox(self) -> Grade | None:
        """Return an error if tests do not count because of what the default sandbox withheld."""
        trial = self._subject.trial
        if self._counted_tests_are_settled or not trial.sandbox.is_loose:
            return None
        dropped = [*self.not_counted, *self._report.having("skipped")]
        if not dropped:
            return None
        expected, trees = self._expected, self._subject.workspace.trees
        entries = trees.entries(self._expected_tree.id)
        files = entries.keys() & {expected.report.files.get(test) for test in dropped}
        source = b"".join(read_files(trees, entries, files).values()).decode(errors="replace")
        causes = "\n".join(expected.report.causes.get(test, "") for test in dropped)
        lines = withheld.variables_in(self._subject.sandbox, causes, source)
        # Tools call home without any test's needing it, so a refusal alone shows nothing.
        if _OF_THE_NETWORK.search(causes):
            lines = list(dict.fromkeys([*lines, *expected.withheld]))
        if not lines:
            return None
        lines.append(f"To go on without those tests, write `sandbox: {trial.sandbox.backend}`")
        message = f"{count(len(dropped), 'test')} would not count in the sandbox"
        return task_error("cannot_run", message, dropped, replace(expected, withheld=tuple(lines)))

    def _mended_by_reference(self) -> list[str]:
        """Return the task's tests that go from failing to passing."""
        mended = lost(self._expected, self._start, self._hidden)
        if mended:
            # A flake on the start must not pass for something that the reference mends.
            again = set(lost(self._expected, self.runs.start(again=True), self._hidden))
            mended = [test for test in mended if test in again]
        return [t for t in mended if t in self._start.report.outcomes or self._can_be_asked(t)]

    def _reference_fails(self) -> Grade:
        reference = self._expected
        report = reference.report
        if uncollected := report.having("uncollected"):
            message = "the tests cannot be collected, even with the reference"
            return task_error("cannot_run", message, uncollected, reference)
        if bad := report.having("failed") or report.having(*UNFINISHED):
            message = (
                f"the reference makes no failing test pass, and fails {count(len(bad), 'test')}"
            )
            return task_error(self._kind_of_fault(bad), message, bad, reference)
        message = f"the command exits with {reference.exit.code}, even with the reference"
        is_broken = not report.outcomes and MISSING_DEPENDENCY.search(reference.tail)
        return task_error("cannot_run" if is_broken else "reference_fails", message, (), reference)

    def _kind_of_fault(self, tests: list[str]) -> TaskFault:
        """Return whose fault it is: the environment's if no test gets to an assertion."""
        report = self._expected.report
        for test in tests:
            cause = report.causes.get(test, "")
            if report.outcomes[test] == "failed" and (not cause or _ASSERTION.search(cause)):
                return "reference_fails"
        has_passes = bool(report.having("passed"))
        lacks_something = any(MISSING_DEPENDENCY.search(report.causes.get(t, "")) for t in tests)
        return "reference_fails" if has_passes and not lacks_something else "cannot_run"


def _ran_every_test(run: Run) -> bool:
    report = run.report
    is_explained = run.exit.ok or report.having("failed")
    return run.finished and bool(is_explained) and not report.having("uncollected")


def _stale_error(
    must_pass: MustPass, stale: list[str], known: Collection[str], where: str
) -> Grade:
    """Return the error for ids that cannot be asked. `known` are those of the expected run."""
    first = stale[0]
    verb = "pass" if first in known else "run"
    message = f"{Place(must_pass.file, must_pass.lines[first])}: {first} does not {verb} {where}"
    if len(stale) > 1:
        message += f", and neither do {count(len(stale) - 1, 'more id')}"
    guess = None if first in known else closest(first, known, cutoff=0.9)
    message += f". Did you mean {guess}?" if guess else "."
    advice = "Correct the line, or validate the task again with `yb task validate`"
    return task_error("stale_must_pass", f"{message} {advice}")
