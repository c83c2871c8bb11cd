"""The exact test of two runs of the same tasks.

With each task's total of passes held fixed, the second run's share of them is hypergeometric if
nothing changed. The test adds these up over the tasks. For one task that is Fisher's test, and
for one attempt a task it is McNemar's.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from operator import mul
from typing import NamedTuple

from pytest_youbencha.analysis.rates import Tally, pass_rate

LEVEL = 0.05
SMALLEST_P = 1e-20
"""A p value is never given as less, because far smaller chances are dropped for speed."""
_NEGLIGIBLE = 1e-32


class Pair(NamedTuple):
    """One task in both runs."""

    before: Tally
    after: Tally


class PValues(NamedTuple):
    """One-sided: the chance of so few passes in the second run, and of so many."""

    drop: float
    rise: float

    @property
    def two_sided(self) -> float:
        return min(1.0, 2 * min(self))


class _Distribution(NamedTuple):
    lowest: int
    chances: Sequence[float]


def significant(p_value: float, level: float = LEVEL) -> bool:
    # 3 of 3 against 0 of 3 is exactly one in twenty, which rounding must not decide.
    return p_value <= level * (1 + 1e-9)


def p_values(pairs: Sequence[Pair]) -> PValues:
    kinds = Counter((a.attempts, b.attempts, a.passed + b.passed) for a, b in pairs)
    total = _Distribution(0, [1.0])
    for kind, count in sorted(kinds.items()):
        total = _add(total, _sum_of(count, *kind))
    seen = sum(after.passed for _, after in pairs) - total.lowest
    tails = total.chances[: max(0, seen + 1)], total.chances[max(0, seen) :]
    whole = math.fsum(total.chances)
    return PValues(*(max(SMALLEST_P, math.fsum(tail) / whole) for tail in tails))


def holm(values: Sequence[float]) -> list[float]:
    """P values adjusted so that the level holds for all of them together."""
    adjusted = [0.0] * len(values)
    highest = 0.0
    for place, index in enumerate(sorted(range(len(values)), key=values.__getitem__)):
        highest = max(highest, min(1.0, (len(values) - place) * values[index]))
        adjusted[index] = highest
    return adjusted


def shows_total_loss(pairs: Sequence[Pair], level: float) -> bool:
    """Whether it would be significant if none of the second run's attempts passed."""
    lost = [Pair(before, Tally(0, after.attempts)) for before, after in pairs]
    return significant(p_values(lost).drop, level)


def detectable_drop(pairs: Sequence[Pair], level: float) -> float | None:
    """The smallest fall in pass rate, shared out evenly over the tasks, that is significant.

    Of the second run, only the numbers of attempts are used. None if a total loss is not enough.
    """
    shape = sorted((before, after.attempts) for before, after in pairs)
    unchanged = [Fraction(before.passed * attempts, before.attempts) for before, attempts in shape]
    expected = sum(unchanged)
    if not expected:
        return None
    shares = [float(passes / expected) for passes in unchanged]

    def keeping(passes: int) -> list[Pair]:
        outcome, due, given = [], 0.5, 0
        for (before, attempts), share in zip(shape, shares, strict=True):
            due += share * passes
            here = min(attempts, int(due) - given)
            given += here
            outcome.append(Pair(before, Tally(here, attempts)))
        return outcome

    def goes_unseen(passes: int) -> bool:
        return not significant(p_values(keeping(passes)).drop, level)

    first_unseen = bisect_left(range(math.ceil(expected)), True, key=goes_unseen)
    if first_unseen == 0:
        return None
    seen = keeping(first_unseen - 1)
    return pass_rate(pair.before for pair in seen) - pass_rate(pair.after for pair in seen)


@lru_cache(maxsize=1024)
def _sum_of(count: int, before: int, after: int, passes: int) -> _Distribution:
    """The second run's passes in `count` tasks that have the same attempts and total of passes."""
    if count > 1:
        half = count // 2
        return _add(*(_sum_of(part, before, after, passes) for part in (half, count - half)))
    lowest, highest = max(0, passes - before), min(after, passes)
    every_way = _log_ways(before + after, passes)
    chances = [
        math.exp(_log_ways(after, mine) + _log_ways(before, passes - mine) - every_way)
        for mine in range(lowest, highest + 1)
    ]
    return _trimmed(lowest, chances)


def _log_ways(size: int, chosen: int) -> float:
    return math.lgamma(size + 1) - math.lgamma(chosen + 1) - math.lgamma(size - chosen + 1)


def _add(first: _Distribution, second: _Distribution) -> _Distribution:
    short, long = sorted((first.chances, second.chances), key=len)
    backwards, width = short[::-1], len(short)
    # `backwards` slides along `long`, overhanging first its start and then its end.
    chances = [sum(map(mul, backwards[cut:], long)) for cut in range(width - 1, 0, -1)]
    chances += [sum(map(mul, backwards, long[at : at + width])) for at in range(len(long))]
    return _trimmed(first.lowest + second.lowest, chances)


def _trimmed(lowest: int, chances: list[float]) -> _Distribution:
    kept = [index for index, chance in enumerate(chances) if chance > _NEGLIGIBLE]
    return _Distribution(lowest + kept[0], chances[kept[0] : kept[-1] + 1])
