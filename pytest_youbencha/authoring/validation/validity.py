"""Says from the runs of both phases whether a task is sound, and if not, whose fault that is."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from pytest_youbencha.core.errors import Failure, TrialError, shown
from pytest_youbencha.core.words import count, duration, some
from pytest_youbencha.environments.cache import Record
from pytest_youbencha.evaluators.verifier.report import MISSING_DEPENDENCY
from pytest_youbencha.evaluators.verifier.results import TestResults
from pytest_youbencha.evaluators.verifier.run import Run
from pytest_youbencha.results.check import Check
from pytest_youbencha.runner.run import Stage, TrialRun

ValidationStatus = Literal["valid", "invalid", "flaky", "broken environment", "not checked"]

_EXCEPTION = re.compile(r"\w(Error|Exception|Configured): ")
_ERROR = re.compile(r"\b(error|fatal)\b", re.IGNORECASE)
_TAIL_LINES = 12


@dataclass(frozen=True)
class Phase:
    """One run of the hidden tests, on the base or with the reference."""

    check: Check
    artifacts: Path
    results: TestResults
    refused_hosts: Sequence[str]
    environment: Record | None = None
    environment_id: str | None = None

    @classmethod
    def of(cls, run: TrialRun) -> Self:
        check, artifacts = run.checks[0], run.folder.artifacts
        results = TestResults.of(check, artifacts) or TestResults(exit_code=1, ending="not_started")
        if built := run.environment:
            return cls(check, artifacts, results, _refused_hosts(run), built.record, built.id)
        return cls(check, artifacts, results, _refused_hosts(run))

    @property
    def passed(self) -> frozenset[str]:
        return frozenset(self.results.passed_tests) - frozenset(self.results.own_tests)

    @property
    def failed(self) -> frozenset[str]:
        return frozenset(self.results.failed_tests)

    @property
    def timed_out(self) -> bool:
        return self.results.ending == "timed_out"

    @property
    def is_unsteady(self) -> bool:
        """The reference failed, and then passed when the check ran it again."""
        return self.check.status == "failed"

    @property
    def is_green(self) -> bool:
        return self.results.ending == "finished" and self.results.exit_code == 0

    @cached_property
    def cause(self) -> str | None:
        """The commonest reason that the runner gave for tests that did not pass."""
        if causes := Counter(self.results.causes.values()):
            return causes.most_common(1)[0][0]
        details = "\n".join(self.check.details)
        found = MISSING_DEPENDENCY.search(details)
        return found[0] if found else _last_error(self._output() or details)

    def _output(self) -> str:
        """Return all that the tests printed. A check's details have only its end."""
        logs = (one.path for one in self.check.artifacts if one.path.endswith("/output.log"))
        return "".join((self.artifacts / log).read_text("utf-8", "replace") for log in logs)

    @property
    def cannot_run(self) -> bool:
        """No test passes, and not because each has found a fault."""
        if self.passed:
            return False
        if self.results.ending != "finished" or self.results.collection_errors:
            return True
        if len(self.failed) > 1 and len(set(self.results.causes.values())) == 1:
            return True
        return bool(MISSING_DEPENDENCY.search("\n".join(self.check.details)))

    def confirms_failure_of(self, whole: "Phase") -> bool:
        """Say whether this run of the hidden tests alone fails as they did in the whole suite."""
        bad, bad_there = (
            phase.failed.union(phase.results.collection_errors) for phase in (self, whole)
        )
        return bool(bad) and bad <= bad_there and not self.passed & whole.failed

    def confirms_pass_of(self, whole: "Phase", base: "Phase") -> bool:
        """Say whether this run and `base` between them pass each test that `whole` passed."""
        is_steady = self.check.passed and not self.failed & whole.passed
        return is_steady and bool(whole.passed) and whole.passed <= self.passed | base.passed

    @property
    def evidence(self) -> list[str]:
        return [self.check.message, *self.check.details, f"output: {shown(self.artifacts)}"]


@dataclass(frozen=True)
class ValidationResult:
    status: ValidationStatus
    summary: str
    details: Sequence[str] = ()
    base_failed: bool = False
    reference_passed: bool = False
    must_pass: frozenset[str] = frozenset()
    warnings: list[str] = field(default_factory=list)
    base_passed: bool = False
    """The hidden tests were seen to pass without the fix, so no other command would help."""
    reference: Phase | None = None
    """The run that showed a valid task to be valid."""
    command: tuple[str, str] | None = None
    """The command that the task is valid with, if it is not its own, and the reason."""
    log: Path | None = None
    """The folder with the output of the run that shows why it is not valid."""

    def lines(self, task_id: str) -> list[str]:
        below = [*self.details, *(f"warning: {warning}" for warning in self.warnings)]
        indented = [f"  {line}" for text in below for line in text.splitlines()]
        return [f"{task_id}: {self.status}: {self.summary}", *indented]


@dataclass(frozen=True)
class SingleRun:
    """One run of a project's tests on a commit as it is."""

    problem: str = ""
    """Why it does not show that the tests work, in one line. Empty if it does."""
    summary: str = ""
    details: Sequence[str] = ()
    log: Path = Path()
    passed: int = 0
    timed_out: bool = False
    is_unbuilt: bool = False
    """The environment could not be had, so no test started."""
    failed: int = 0
    share_done: float = 1.0
    """Of the tests that the runner had listed, if it lists them before it starts."""

    @classmethod
    def of(cls, run: Run, log: Path) -> Self:
        """A few tests may fail on any machine but the project's own. Most must pass."""
        report = run.report
        passed, bad = len(report.having("passed")), len(report.having("failed", "uncollected"))
        if run.finished and (passed > bad or run.is_clean):
            summary = f"{count(passed, 'test')} passed" if passed else "the command exited with 0"
            summary += f" and {bad} failed" if bad else ""
            return cls(summary=f"{summary}, in {duration(run.seconds)}", log=log, passed=passed)
        problem = run.problem or f"the command exited with {run.exit.code}"
        if run.finished and bad:
            problem = f"{bad} of {count(passed + bad, 'test')} failed"
        causes = [cause for cause, _ in Counter(report.causes.values()).most_common(1)]
        if not passed:
            causes = MISSING_DEPENDENCY.findall(run.tail)[-1:] or causes
        if not run.exit.timed_out and (cause := next(iter(causes), _last_error(run.tail))):
            problem += f": {cause}"
        details = [*run.withheld, *run.tail.splitlines()[-_TAIL_LINES:]]
        return cls(
            problem,
            "",
            details,
            log,
            passed,
            run.exit.timed_out,
            failed=bad,
            share_done=report.share_done,
        )


def _last_error(output: str) -> str | None:
    """Return the last line of some output that names an error."""
    lines = [line.strip()[:300] for line in output.splitlines() if not line.startswith("$ ")]
    for pattern in (MISSING_DEPENDENCY, _EXCEPTION, _ERROR):
        if found := [line for line in lines if pattern.search(line)]:
            return found[-1]
    return None


def of_error(error: TrialError) -> ValidationResult:
    summary, *details = error.message.splitlines()
    statuses: dict[Failure, ValidationStatus] = {
        Failure.CONFIG: "invalid",
        Failure.ENVIRONMENT: "broken environment",
    }
    return ValidationResult(statuses.get(error.kind, "not checked"), summary, details)


def validity_of(bases: Sequence[Phase], references: Sequence[Phase]) -> ValidationResult:
    base, reference = bases[0], references[0]
    # Such a test gets a second try on an agent's change, so its flakes decide nothing.
    old = frozenset().union(*(phase.passed for phase in bases))
    old -= frozenset(reference.results.hidden_tests)
    for where, phases in (("with the reference", references), ("on the base", bases)):
        if unstable := _flakiness(where, phases, old):
            return unstable
    if base.check.passed or (base.is_green and reference.is_green):
        advice = (
            "An agent that does nothing would pass. Check that verify.command runs the new tests"
        )
        summary, details = "the tests pass without the fix", [advice]
        if skipped := reference.results.skipped_tests:
            details.append(f"These are skipped here, and so cannot fail: {_some(skipped)}")
        return ValidationResult(
            "invalid", summary, details, reference_passed=True, base_passed=base.check.passed
        )
    if not reference.check.passed:
        return _reference_fails(base, reference)
    if base.check.status == "error":
        summary = "without the fix the tests give no verdict, so they would give none on an agent"
        return ValidationResult("invalid", summary, base.evidence, reference_passed=True)
    return _sound(bases, references)


def with_agent_side(validity: ValidationResult, run: TrialRun) -> ValidationResult:
    """Add what `run` shows, which ran the reference's tests in the agent's sandbox."""
    assert validity.reference
    ran, usual = run.work.agent_result, validity.reference
    missing = set(MISSING_DEPENDENCY.findall(ran.final_message))
    newly_missing = [text for text in missing if text not in str(usual.results.causes)]
    # Where some tests fail with the reference too, the exit code says little.
    if ran.exit_code == 0 or not (usual.is_green or newly_missing or ran.exit_code in (126, 127)):
        return validity
    cause = min(newly_missing, default=f"they exit with {ran.exit_code}")
    summary = f"an agent cannot run the tests in its own sandbox: {cause}"
    # A sandbox that admits no host has no proxy, and so cannot say which one was wanted.
    hosts = _host_advice(_refused_hosts(run), "agent.allow_hosts")
    advice = [
        "What the tests need belongs in the task's `environment`, which the agent gets too",
        *(hosts or ["If they need a host, add it to agent.allow_hosts"]),
    ]
    if run.trial.task.environment:
        return ValidationResult("broken environment", summary, [ran.final_message, *advice], True)
    # The agent may find another way, and such tasks have always counted as valid.
    return replace(validity, warnings=[*validity.warnings, ". ".join([summary, *advice])])


def _sound(bases: Sequence[Phase], references: Sequence[Phase]) -> ValidationResult:
    base, reference = bases[0], references[0]
    must_pass = frozenset.intersection(*(phase.passed for phase in references))
    summary = "the tests fail without the fix and pass with it"
    if (before := len(must_pass & base.passed)) < len(must_pass):
        summary = f"tests that pass: {before} without the fix, {len(must_pass)} with it"
    warnings = []
    if uncollected := set(base.results.collection_errors) - set(reference.results.not_counted):
        warnings.append(
            f"without the fix, {_some(uncollected)} cannot be imported. If the tests use new "
            f"names, the prompt must give them"
        )
    if uncounted := reference.results.not_counted:
        warnings.append(
            f"not counted, since they fail with the reference too ({count(len(uncounted), 'test')})"
            f": {_some(uncounted)}"
        )
    if moving := reference.passed - must_pass:
        warnings.append(f"not required, since the id changes from run to run: {_some(moving)}")
    run_again = {name for phase in references for name in phase.results.run_again}
    if flaky := run_again | _unsteady(bases) | _unsteady(references):
        warnings.append(f"flaky, and run again if it fails on an agent's change: {_some(flaky)}")
    if not reference.passed:
        warnings.append("no test report was read, so no test can be named. Set verify.junit")
    return ValidationResult(
        "valid", summary, (), True, True, must_pass, warnings, reference=reference
    )


def _unsteady(phases: Sequence[Phase]) -> frozenset[str]:
    """Return the tests that both passed and failed."""
    passed = frozenset().union(*(phase.passed for phase in phases))
    return passed & frozenset().union(*(phase.failed for phase in phases))


def _flakiness(
    where: str, phases: Sequence[Phase], harmless: frozenset[str]
) -> ValidationResult | None:
    unsteady = _unsteady(phases) - harmless
    passes = sum(phase.check.passed for phase in phases)
    if passes in (0, len(phases)) and not unsteady:
        return None
    details = [f"both passed and failed: {_some(unsteady)}"] if unsteady else []
    summary = f"{where} the results differ from run to run ({passes} of {len(phases)} runs passed)"
    return ValidationResult(
        "flaky", summary, [*details, "Leave the unsteady tests out of verify.command"]
    )


def _reference_fails(base: Phase, reference: Phase) -> ValidationResult:
    hosts = _host_advice(reference.refused_hosts, "verify.allow_hosts, with `network: true`")
    if (reference.cannot_run and base.cannot_run) or (hosts and not reference.passed):
        summary = "the tests cannot run, with or without the fix"
        if reference.refused_hosts:
            summary += f": the sandbox refused {some(reference.refused_hosts)}"
        elif reference.cause:
            summary += f": {reference.cause}"
        advice = "Install what the tests need with the task's `environment`, or in its Dockerfile"
        return ValidationResult(
            "broken environment",
            summary,
            [*reference.evidence, *hosts, advice],
            log=reference.artifacts,
        )
    summary = f"the tests fail with the reference: {reference.cause or reference.check.message}"
    if reference.results.fault == "hidden_tests_not_run":
        summary = "the command does not run the hidden tests"
    details = [*reference.evidence, *hosts]
    return ValidationResult("invalid", summary, details, not base.is_green, log=reference.artifacts)


def _refused_hosts(run: TrialRun) -> list[str]:
    return list(run.sandbox.refused_hosts()) if run.has_reached(Stage.PREPARED) else []


def _host_advice(hosts: Sequence[str], key: str) -> list[str]:
    return [f"The sandbox refused {some(hosts)}. To admit a host, add it to {key}"] if hosts else []


def _some(names: Iterable[str]) -> str:
    return some(sorted(names), 5)
