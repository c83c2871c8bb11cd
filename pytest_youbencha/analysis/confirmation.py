"""Decides whether a suggested edit is confirmed by its one test."""

from dataclasses import dataclass
from typing import Literal

from pytest_youbencha.analysis import change, looks, stats
from pytest_youbencha.analysis.comparison import Comparison
from pytest_youbencha.analysis.findings import Findings

_MOST_ATTEMPTS = 10


@dataclass(frozen=True)
class Confirmation:
    """There are two ways to be confirmed, so each has at most half of the usual level."""

    findings: Findings
    margin: float
    has_more_errors: bool
    """The attempts that would have failed, or cost most, may be those that ended in errors."""

    @classmethod
    def of(cls, comparison: Comparison, margin: float) -> "Confirmation":
        return cls(comparison.findings, margin, comparison.errors.one_sided)

    @property
    def level(self) -> float:
        """What the p value of a gain in passes must reach. A test that is extended needs less."""
        return looks.tail(self.findings.look)

    @property
    def passes_more(self) -> bool:
        """Whether that is shown, both with errors left out and with errors as failures."""
        counts = filter(None, (self.findings.passes, self.findings.with_errors))
        return all(stats.significant(passes.p.rise, self.level) for passes in counts)

    @property
    def is_cheaper(self) -> bool:
        """Only dollars count: fewer tokens can cost more, once caching is priced."""
        found = self.findings
        if found.cost is None or found.measure != "cost_usd":
            return False
        return found.cost_is_shown and found.cost.ratio < 1

    @property
    def gain(self) -> Literal["passes", "cost"] | None:
        """What the edit is shown to improve. With None it is not confirmed."""
        if self.has_more_errors:
            return None
        if self.passes_more:
            return "passes"
        if self.is_cheaper and self.findings.largest_drop <= self.margin:
            return "cost"
        return None


def attempts_for_the_test(tasks: int, margin: float) -> int:
    """Return the attempts a task and side. A saving counts only if they can rule out the margin."""
    return max(2, min(_MOST_ATTEMPTS, change.attempts_for(tasks, margin or change.MARGIN)))


def chance_of_a_fluke(tests: int) -> float:
    """Return a bound on the chance that one of so many tests confirms an edit that does nothing."""
    return min(1.0, tests * stats.LEVEL)
