"""Says from the runs of both phases whether a task is sound, and if not, whose fault that is."""

import json
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from pytest_youbencha.core.errors import shown
from pytest_youbencha.core.words import some
from pytest_youbencha.results.check import Check

Finding = Literal["valid", "invalid", "flaky", "broken environment", "not checked"]

_MISSING_DEPENDENCY = re.compile(
    r"No module named|Cannot find (module|package)|(command|:|fixture '.*') not found"
)
_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Phase:
    """One run of the hidden tests, on the base or with the reference."""

    check: Check
    artifacts: Path
    passed: frozenset[str]
    failed: frozenset[str]
    uncollected: frozenset[str]

    @classmethod
    def of(cls, check: Check, artifacts: Path) -> Self:
        # The lists among a check's metrics are cut short.
        whole = [artifacts / a.path for a in check.artifacts if a.path.endswith("/tests.json")]
        lists = json.loads(whole[0].read_bytes()) if whole else {}
        keys = ("passed_tests", "failed_tests", "collection_errors")
        passed, failed, uncollected = (frozenset(lists.get(key, ())) for key in keys)
        return cls(check, artifacts, passed, failed, uncollected)

    @property
    def cannot_run(self) -> bool:
        """A runner that gives no report shows a missing dependency only in its output."""
        lacking = not self.passed and any(map(_MISSING_DEPENDENCY.search, self.check.details))
        return self.check.status == "error" or lacking

    @property
    def evidence(self) -> list[str]:
        return [self.check.message, *self.check.details, f"output: {shown(self.artifacts)}"]


@dataclass(frozen=True)
class Verdict:
    finding: Finding
    summary: str
    details: Sequence[str] = ()
    base_failed: bool = False
    reference_passed: bool = False
    must_pass: frozenset[str] = frozenset()
    warnings: list[str] = field(default_factory=list)

    def lines(self, task_id: str) -> list[str]:
        below = [*self.details, *(f"warning: {warning}" for warning in self.warnings)]
        indented = [f"  {line}" for text in below for line in text.splitlines()]
        return [f"{task_id}: {self.finding}: {self.summary}", *indented]


def judge(bases: Sequence[Phase], references: Sequence[Phase]) -> Verdict:
    base, reference = bases[0], references[0]
    if unstable := _flakiness("with the reference", references) or _flakiness("on the base", bases):
        return unstable
    if not reference.check.passed:
        return _reference_fails(base, reference)
    if base.check.passed:
        advice = (
            "An agent that does nothing would pass. Check that verify.command runs the new tests, "
            "and that it imports the checkout and not an installed copy"
        )
        return Verdict("invalid", "the tests pass without the fix", [advice], reference_passed=True)
    if base.check.status == "error":
        summary = "without the fix the tests give no verdict, so they would give none on an agent"
        return Verdict("invalid", summary, base.evidence, reference_passed=True)
    return _sound(base, references)


def _sound(base: Phase, references: Sequence[Phase]) -> Verdict:
    must_pass = frozenset.intersection(*(phase.passed for phase in references))
    summary = "the tests fail without the fix and pass with it"
    if (before := len(must_pass & base.passed)) < len(must_pass):
        summary = f"tests that pass: {before} without the fix, {len(must_pass)} with it"
    warnings = []
    if base.uncollected:
        warnings.append(
            f"without the fix, {_some(base.uncollected)} cannot be imported. If the tests use new "
            f"names, the prompt must give them"
        )
    if moving := references[0].passed - must_pass:
        warnings.append(f"not required, since the id changes from run to run: {_some(moving)}")
    if not references[0].passed:
        warnings.append("no test report was read, so the exit code alone decides. Set verify.junit")
    return Verdict("valid", summary, (), True, True, must_pass, warnings)


def _flakiness(where: str, phases: Sequence[Phase]) -> Verdict | None:
    passed = frozenset().union(*(phase.passed for phase in phases))
    failed = frozenset().union(*(phase.failed for phase in phases))
    passes = sum(phase.check.passed for phase in phases)
    if passes in (0, len(phases)) and not passed & failed:
        return None
    details = [f"both passed and failed: {_some(passed & failed)}"] if passed & failed else []
    summary = f"{where} the results differ from run to run ({passes} of {len(phases)} runs passed)"
    return Verdict("flaky", summary, [*details, "Leave the unsteady tests out of verify.command"])


def _reference_fails(base: Phase, reference: Phase) -> Verdict:
    base_failed = base.check.status == "failed"
    if base.cannot_run and reference.cannot_run:
        advice = "Install what the tests need: in the Dockerfile, in verify.setup, or on your PATH"
        summary = "the tests cannot run, with or without the fix"
        return Verdict("broken environment", summary, [*reference.evidence, advice])
    details = reference.evidence
    if reference.failed and reference.failed <= base.failed and reference.passed - base.passed:
        details.append(
            "These fail without the fix too, while it makes others pass, so they may need other "
            "versions of a dependency. Install those, or leave them out of verify.command"
        )
        if len(reference.failed) <= _NAMES_SHOWN and all(".py::" in t for t in reference.failed):
            options = (f"--deselect {shlex.quote(test)}" for test in sorted(reference.failed))
            details[-1] += f" by adding: {' '.join(options)}"
    return Verdict("invalid", "the tests fail with the reference", details, base_failed)


def _some(names: Iterable[str]) -> str:
    return some(sorted(names), _NAMES_SHOWN)
