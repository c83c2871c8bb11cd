"""From a run to a verdict. Where the agent may not be to blame, a run without it decides."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure
from pytest_youbencha.evaluators.verifier.python import MENTIONS_PYTEST
from pytest_youbencha.evaluators.verifier.report import file_of
from pytest_youbencha.evaluators.verifier.run import Run, Runner

_NAMED = 3
_WITH = {"reference": "with the reference", "start": "without the agent's change"}


@dataclass(frozen=True)
class Verdict:
    status: Literal["passed", "failed", "error"]
    message: str
    culprits: Sequence[str] = ()
    """The tests that it is about."""
    warnings: list[str] = field(default_factory=list)
    failure: Failure = Failure.NO_VERDICT


class _Overtime(Deadline):
    """Not bound by the trial's time, which a hanging agent could use up. Cancelled with it."""

    def __init__(self, trial: Deadline) -> None:
        super().__init__()
        self._trial = trial

    @property
    def cancelled(self) -> bool:
        return self._trial.cancelled

    @property
    def remaining(self) -> float:
        return 0.0 if self.cancelled else super().remaining


class Referee:
    def __init__(self, runner: Runner, tree: str, must_pass: Sequence[str]) -> None:
        self._runner, self._tree, self._must_pass = runner, tree, must_pass
        self._subject = runner.subject
        self.run = runner.run(tree, "agent", self._subject.deadline)
        self._cut_short = self.run.exit.timed_out and self._subject.deadline.expired
        self.controls: dict[str, Run] = {}
        self._best = "reference" if self._subject.reference else "start"

    def verdict(self) -> Verdict:
        run, report = self.run, self.run.report
        if not run.finished:
            return self._blame()
        if uncollected := report.having("uncollected"):
            return self._not_collected(uncollected)
        if failed := report.having("failed"):
            return _failure(f"{len(failed)} of {_tests(len(report.outcomes))} failed", failed)
        if run.exit.code:
            return Verdict("failed", f"the command exited with {run.exit.code}")
        if not report.sources:
            return self._by_exit_code()
        if unfinished := report.having("collected", "running"):
            return _failure(f"exit 0, but {_tests(len(unfinished))} did not run", unfinished)
        if missing := [test for test in self._must_pass if report.outcomes.get(test) != "passed"]:
            return _failure(f"exit 0, but {_tests(len(missing))} of must_pass did not run", missing)
        return self._passed_unless_skipped()

    def _control(self, label: str) -> Run:
        if label not in self.controls:
            change = self._subject.reference if label == "reference" else None
            tree = self._runner.builder.build(change).id
            seconds = self.run.seconds if self._cut_short else None
            deadline = _Overtime(self._subject.deadline)
            same = tree == self._tree
            self.controls[label] = (
                self.run if same else self._runner.run(tree, label, deadline, seconds)
            )
        return self.controls[label]

    def _blame(self) -> Verdict:
        run = self.run
        running = run.report.having("running")
        problem = run.problem + (f" in {running[0]}" if running else "")
        for label in dict.fromkeys((self._best, "start")):
            control = self._control(label)
            # The trial's time may have been too short for honest tests as well.
            in_good_time = not self._cut_short or control.seconds < run.seconds / 2
            if control.finished and in_good_time:
                return Verdict("failed", f"{problem}; the tests do run {_WITH[label]}", running)
        if self._cut_short:
            message = f"the trial's time ran out: {problem}. Raise the suite's timeout"
            return Verdict("error", message, failure=Failure.TIMEOUT)
        message = f"the tests cannot run, even without the agent's change: {control.problem}"
        if control.exit.timed_out:
            message += ". Raise timeout_ms (in a BERBench task, verify.timeout)"
            return Verdict("error", message, failure=Failure.TIMEOUT)
        return Verdict("error", message)

    def _not_collected(self, files: list[str]) -> Verdict:
        failure = _failure("the tests cannot be collected", files)
        usual = self._control(self._best).report.having("uncollected")
        if not (both := [file for file in files if file in usual]):
            return failure
        hidden = self._runner.builder.hidden
        beside_the_task = hidden and both == files and hidden.keys().isdisjoint(files)
        if self._subject.reference or beside_the_task:
            message = f"the tests cannot be collected, even {_WITH[self._best]}: {_named(both)}"
            return Verdict("error", message, both)
        # This is also what tests of code that is yet to be written look like.
        warning = (
            "they cannot be collected without the agent's change either. With a reference in the "
            "suite, a broken environment would be told from work that is not done"
        )
        return replace(failure, warnings=[warning])

    def _by_exit_code(self) -> Verdict:
        scripts = map(self._subject.change.before, self._runner.builder.commands.runners)
        text = b"\n".join(filter(None, scripts)).decode(errors="replace")
        if MENTIONS_PYTEST.search(text) and self._control(self._best).report.sources:
            message = f"exit 0, but pytest ended early; it does not {_WITH[self._best]}"
            return Verdict("failed", message)
        warning = "only the exit code was checked. Set 'junit' to make sure that the tests ran"
        return Verdict("passed", "the command exited with 0", warnings=[warning])

    def _passed_unless_skipped(self) -> Verdict:
        report, builder = self.run.report, self._runner.builder
        passed, skipped = report.having("passed"), report.having("skipped")
        hidden = [test for test in report.outcomes if file_of(test) in builder.hidden]
        for tests in (list(report.outcomes), hidden):
            if tests and all(report.outcomes[test] == "skipped" for test in tests):
                which = "hidden test" if tests is hidden else "test"
                return _failure(f"exit 0, but every {which} was skipped", tests)
        own = set(self._subject.change.paths) - builder.files.keys() - builder.hidden.keys()
        doubtful = [] if self._must_pass else [t for t in skipped if file_of(t) not in own]
        if unusual := [test for test in doubtful if not self._is_always_skipped(test)]:
            message = f"exit 0, but skipped {_tests(len(unusual))} not skipped {_WITH[self._best]}"
            return _failure(message, unusual)
        also = f", {len(skipped)} skipped" if skipped else ""
        return Verdict("passed", f"{_tests(len(passed))} passed{also}")

    def _is_always_skipped(self, test: str) -> bool:
        control = self._control(self._best)
        usual = control.report.outcomes
        if usual.get(test) in ("passed", "failed", "skipped"):
            return usual[test] == "skipped"
        # A control that cannot import the tests does not get as far as skipping any.
        stopped = not control.exit.ok or usual.get(file_of(test)) == "skipped"
        return stopped and test in self.run.report.marked


def _failure(message: str, tests: Sequence[str]) -> Verdict:
    return Verdict("failed", f"{message}: {_named(tests)}", tests)


def _named(tests: Sequence[str]) -> str:
    more = f" and {len(tests) - _NAMED} more" if len(tests) > _NAMED else ""
    return ", ".join(test[:200] for test in tests[:_NAMED]) + more


def _tests(count: int) -> str:
    return f"{count} test{'' if count == 1 else 's'}"
