"""How much a skewed, positive measure such as cost has changed between two runs of the same tasks.

Logarithms are compared within each task. The interval holds every ratio that a permutation test
would accept, in its normal approximation: if nothing but that ratio sets the runs apart, each
task's attempts, once it is divided out, could have fallen to either run.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

from pytest_youbencha.analysis.exact import LEVEL

TAIL = 0.025
"""What a 95% interval leaves out on each side."""


class Samples(NamedTuple):
    """One task's values in both runs. Each run has at least one, and all are above zero."""

    before: Sequence[float]
    after: Sequence[float]


class Estimate(NamedTuple):
    ratio: float
    """Of the geometric means, after to before."""
    interval: tuple[float, float] | None
    """None when there are too few attempts to bound the ratio."""

    def times(self, factor: float) -> "Estimate":
        if self.interval is None:
            return Estimate(self.ratio * factor, None)
        low, high = self.interval
        return Estimate(self.ratio * factor, (low * factor, high * factor))

    def is_above(self, limit: float) -> bool:
        """Say whether the ratio is shown to be above a limit. Rounding must not decide that."""
        return self.interval is not None and self.interval[0] > limit * (1 + 1e-9)

    def is_within(self, limit: float) -> bool:
        """Say whether the ratio is shown to be at most a limit."""
        return self.interval is not None and self.interval[1] <= limit * (1 + 1e-9)


def estimate(tasks: Sequence[Samples], tail: float = TAIL) -> Estimate:
    weights, shifts, within = [], [], []
    sizes = [(len(before), len(after)) for before, after in tasks]
    for task, (n, m) in zip(tasks, sizes, strict=True):
        before, after = ([math.log(value) for value in run] for run in task)
        weights.append(n * m / (n + m))
        shifts.append(fmean(after) - fmean(before))
        within.append(_squares(before) + _squares(after))
    centre = fmean(shifts, weights)
    if not can_bound(sizes, tail):
        return Estimate(math.exp(centre), None)
    # A log ratio of centre + x is accepted while (x Σw)² is at most z² times the permutation
    # variance, which is a quadratic in x too. So the bounds are the roots of ax² + 2bx - c.
    z2 = _z(tail) ** 2
    a, b, c = math.fsum(weights) ** 2, 0.0, 0.0
    for weight, shift, squares, (n, m) in zip(weights, shifts, within, sizes, strict=True):
        share = z2 * weight / (n + m - 1)
        a -= share * weight
        b += share * weight * (shift - centre)
        c += share * (squares + weight * (shift - centre) ** 2)
    reach = math.sqrt(b * b + a * c)
    low, high = (centre + (root - b) / a for root in (-reach, reach))
    return Estimate(math.exp(centre), (_exp(low), _exp(high)))


def can_bound(sizes: Iterable[tuple[int, int]], tail: float = TAIL) -> bool:
    """Say whether tasks with these numbers of attempts in the two runs can give an interval."""
    total = squares = log_arrangements = 0.0
    for n, m in sizes:
        weight = n * m / (n + m)
        total += weight
        squares += weight**2 / (n + m - 1)
        log_arrangements += math.log(math.comb(n + m, n))
    # With fewer arrangements than this, the exact test could reject nothing.
    enough = log_arrangements >= -math.log(LEVEL) - 1e-9
    return enough and total**2 > _z(tail) ** 2 * squares


def _z(tail: float) -> float:
    return NormalDist().inv_cdf(1 - tail)


def _squares(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.fsum((value - mean) ** 2 for value in values)


def _exp(power: float) -> float:
    """A bound that is barely finite must not overflow."""
    return math.exp(min(power, 700))
