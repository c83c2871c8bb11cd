"""Decides whether a suggested edit is confirmed by its one test."""

from dataclasses import dataclass
from typing import Literal

from pytest_youbencha.analysis import change, looks, stats
from pytest_youbencha.analysis.comparison import Comparison, Verdict
from pytest_youbencha.analysis.findings import Findings
from pytest_youbencha.analysis.gate import Gate

_MOST_ATTEMPTS = 10


@dataclass(frozen=True)
class Confirmation:
    """There are two ways to be confirmed, so each has at most half of the usual level."""

    findings: Findings
    margin: float
    has_more_errors: bool
    """The attempts that would have failed, or cost most, may be those that ended in errors."""
    verdict: Verdict
    """What the test's own answer says of passes, at the usual level."""
    objection: str
    """Why the project's gate did not hold with the edit, as for a floor or a limit on cost."""

    @classmethod
    def of(cls, comparison: Comparison, margin: float, gate: Gate | None = None) -> "Confirmation":
        found, objection = comparison.findings, gate.objection if gate else ""
        return cls(found, margin, comparison.errors.one_sided, comparison.verdict, objection)

    @property
    def level(self) -> float:
        """What the p value of a gain in passes must reach. A test that is extended needs less."""
        return looks.tail(self.findings.look)

    @property
    def p_value(self) -> float:
        """Of a gain in passes: the larger of those with errors left out and as failures."""
        counts = filter(None, (self.findings.passes, self.findings.with_errors))
        return max(passes.p.rise for passes in counts)

    @property
    def is_cheaper(self) -> bool:
        """Only dollars count: fewer tokens can cost more, once caching is priced."""
        found = self.findings
        if found.cost is None or found.measure != "cost_usd":
            return False
        return found.cost_is_shown and found.cost.ratio < 1

    @property
    def gain(self) -> Literal["passes", "cost"] | None:
        """What the edit is confirmed to improve. With None it is not confirmed."""
        return None if self.objection else self.shown_gain

    @property
    def shown_gain(self) -> Literal["passes", "cost"] | None:
        """What the edit is shown to improve, whatever the gate says."""
        if self.has_more_errors:
            return None
        if stats.significant(self.p_value, self.level):
            return "passes"
        if self.is_cheaper and change.is_within(self.findings.largest_drop, self.margin):
            return "cost"
        return None


def attempts_for_the_test(tasks: int, margin: float) -> int:
    """Return the attempts a task and side. A saving counts only if they can rule out the margin."""
    return max(2, min(_MOST_ATTEMPTS, change.attempts_for(tasks, margin)))


def chance_of_a_fluke(tests: int) -> float:
    """Return a bound on the chance that one of so many tests confirms an edit that does nothing."""
    return min(1.0, tests * stats.LEVEL)
