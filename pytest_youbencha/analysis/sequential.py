"""A test for a fall in pass rate that may end before all of its trials have run.

Looking at the exact test after each trial would raise its false alarms. This test follows the path
of z√t, where z is the exact test's statistic in its normal approximation and t is the share of the
planned information that has come in. It ends when the path leaves the band between two bounds.

The bounds were chosen by simulation, to use as few trials as they can while false alarms stay under
the level. They hold only together, and `benchmarks/stopping_simulation.py` checks them.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, NamedTuple

from pytest_youbencha.analysis import exact
from pytest_youbencha.analysis.exact import Pair
from pytest_youbencha.analysis.rates import Tally

Decision = Literal["drop", "no_drop"]

_MOST_LOOKS = 80


class Bounds(NamedTuple):
    """A line in t at which a drop is shown, and a parabola under which none is likely to be."""

    sure_at_first: float
    sure_rise: float
    hopeless_at_first: float
    hopeless_rise: float

    def sure(self, t: float) -> float:
        return self.sure_at_first + self.sure_rise * t

    def hopeless(self, t: float) -> float:
        return self.hopeless_at_first + self.hopeless_rise * t * t


def bounds_for(rule: int, *, side_by_side: bool, may_run_on: bool) -> Bounds:
    """Return the bounds of one version of the stopping rule.

    `side_by_side` means that the trials come in pairs, one from each run. Otherwise the baseline is
    known, early trials tell more, and the bounds can be more patient. `may_run_on` means that the
    run is likely to go on after this test has given up, so that the exact test gets another look.
    """
    if rule == 1:
        return Bounds(1.05, 1.28, -0.6, 2.42) if side_by_side else Bounds(1.5, 0.8, -0.8, 2.55)
    if not side_by_side:
        return Bounds(1.5, 1.3, -0.8, 2.55)
    return Bounds(1.0 if may_run_on else 0.8, 2.1, -0.5, 2.05)


@dataclass
class _Side:
    planned: int
    """The attempts that have a verdict, or may still get one."""
    passed: int = 0
    attempts: int = 0
    tried: bool = False

    def projected(self) -> Tally:
        """With no verdict so far, no attempt is expected to pass."""
        return Tally(round(self.passed / max(1, self.attempts) * self.planned), self.planned)


class SequentialTest:
    """Trials must be added in an order that was fixed beforehand, since failures may end sooner."""

    def __init__(
        self,
        before: Mapping[str, Tally | int],
        after: Mapping[str, int],
        level: float,
        bounds: Bounds,
        *,
        side_by_side: bool,
    ) -> None:
        """Each task has the number of attempts to come, or the tally of a stored baseline."""
        self._bounds = bounds
        self.decision: Decision | None = None
        self._level = level
        self._tasks = {task: (_side(before[task]), _side(after[task])) for task in after}
        sides = [side for both in self._tasks.values() for side in both if not side.tried]
        self._untried = len(sides)
        self._left = sum(side.planned for side in sides)
        self._between_looks = math.ceil(sum(after.values()) / _MOST_LOOKS)
        if side_by_side:
            self._between_looks *= 2
        self._planned = math.fsum(
            _information(b.planned, a.planned) for b, a in self._tasks.values()
        )
        self._information = self._shortfall = self._variance = 0.0
        z = NormalDist().inv_cdf
        self._scale = 1 + (z(1 - level) - z(1 - exact.LEVEL)) / self._bounds.hopeless(1)

    def add(self, task: str, passed: bool | None, *, after: bool) -> None:
        """Take the next trial. `passed` is None for one with no verdict."""
        both = self._tasks[task]
        side = both[after]
        self._count(*both, sign=-1)
        if passed is None:
            side.planned -= 1
        else:
            side.attempts += 1
            side.passed += passed
        self._count(*both, sign=1)
        self._untried -= not side.tried
        side.tried = True
        self._left -= 1
        if self.decision is None and self._left % self._between_looks == 0:
            self.decision = self._look()

    def projected(self) -> list[Pair]:
        """Return how the whole run would end if each task went on passing as it has so far."""
        return [
            Pair(before.projected(), after.projected())
            for before, after in self._tasks.values()
            if before.attempts and after.planned
        ]

    def _count(self, before: _Side, after: _Side, sign: int) -> None:
        """Add one task's part to the sums, or take it out."""
        self._planned += sign * _information(before.planned, after.planned)
        if before.attempts and after.attempts:
            size = before.attempts + after.attempts
            passes = before.passed + after.passed
            information = _information(before.attempts, after.attempts)
            self._information += sign * information
            self._shortfall += sign * (after.attempts * passes / size - after.passed)
            self._variance += sign * information * passes * (size - passes) / (size * (size - 1))

    def _look(self) -> Decision | None:
        t = self._information / self._planned if self._information > 1e-9 else 0.0
        z = self._shortfall / math.sqrt(self._variance) if self._variance > 1e-9 else 0.0
        path = z * math.sqrt(t) / self._scale
        sure, hopeless = self._bounds.sure(t), self._bounds.hopeless(t)
        if not self._left:
            return "drop" if path > hopeless and self._exact_test_agrees() else "no_drop"
        if path >= sure and self._exact_test_agrees():
            return "drop"
        # A change may break just one task, so each is tried before the test gives up.
        if path <= hopeless and not self._untried:
            return "no_drop"
        return None

    def _exact_test_agrees(self) -> bool:
        """The normal approximation is too bold for a handful of trials."""
        pairs = [
            Pair(Tally(before.passed, before.attempts), Tally(after.passed, after.attempts))
            for before, after in self._tasks.values()
            if before.attempts and after.attempts
        ]
        return exact.significant(exact.p_values(pairs).drop, self._level)


def _side(given: Tally | int) -> _Side:
    if isinstance(given, Tally):
        return _Side(given.attempts, given.passed, given.attempts, tried=True)
    return _Side(given)


def _information(before: int, after: int) -> float:
    return before * after / (before + after) if before and after else 0.0
