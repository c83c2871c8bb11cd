"""Pass rates and their intervals, the exact test, and ratios, on plain numbers."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from fractions import Fraction
from functools import lru_cache
from operator import mul
from statistics import NormalDist, fmean
from typing import NamedTuple

LEVEL = 0.05
SMALLEST_P = 1e-20
"""A p value is never given as less, because far smaller chances are dropped for speed."""
_NEGLIGIBLE = 1e-32
TAIL = 0.025
"""What a 95% interval leaves out on each side."""


class Tally(NamedTuple):
    """One setup's attempts at one task that have a verdict. There is at least one."""

    passed: int
    attempts: int

    @property
    def rate(self) -> float:
        return self.passed / self.attempts

    def __str__(self) -> str:
        return f"{self.passed}/{self.attempts}"


# Pass rates


def pass_rate(tasks: Iterable[Tally]) -> float:
    """Return the mean of the tasks' pass rates, so that each task weighs the same."""
    return fmean(task.rate for task in tasks)


def standard_error(tasks: Collection[Tally]) -> float | None:
    """Return the pass rate's standard error, from the spread between tasks, if several."""
    if len(tasks) < 2:
        return None
    mean = pass_rate(tasks)
    squares = math.fsum((task.rate - mean) ** 2 for task in tasks)
    return math.sqrt(squares / (len(tasks) - 1) / len(tasks))


def wilson(rate: float, size: float) -> tuple[float, float]:
    """Return Wilson's 95% score interval."""
    z = z_of(TAIL)
    pull = z**2 / size
    centre = (rate + pull / 2) / (1 + pull)
    reach = z * math.sqrt((rate * (1 - rate) + pull / 4) / size) / (1 + pull)
    low = 0.0 if rate == 0 else centre - reach
    high = 1.0 if rate == 1 else centre + reach
    return low, high


def effective_size(tasks: Collection[Tally]) -> float:
    """Return how many independent trials these are worth: between the tasks and the trials."""
    if len(tasks) == 1:
        return next(iter(tasks)).attempts
    within = math.fsum(c * (n - c) / (n * (n - 1)) for c, n in tasks if n > 1)
    # A few tasks can look alike by chance, so one that always passes and one that always fails
    # are counted in. That also defines the correlation at 0% and 100%.
    count = len(tasks) + 2
    mean = (math.fsum(task.rate for task in tasks) + 1) / count
    correlation = max(0.0, 1 - within / (count * mean * (1 - mean)))
    return len(tasks) ** 2 / math.fsum(correlation + (1 - correlation) / n for _, n in tasks)


def interval(tasks: Collection[Tally]) -> tuple[float, float]:
    """Return the 95% interval of the pass rate."""
    return wilson(pass_rate(tasks), effective_size(tasks))


def pass_all_k(tasks: Collection[Tally]) -> dict[int, float]:
    """Return the chance that all of k attempts pass, for each k that every task has."""
    sums = [0.0] * min(task.attempts for task in tasks)
    for (passed, attempts), count in sorted(Counter(tasks).items()):
        chance = 1.0
        for drawn in range(min(passed, len(sums))):
            chance *= (passed - drawn) / (attempts - drawn)
            sums[drawn] += count * chance
    return {k: total / len(tasks) for k, total in enumerate(sums, 1)}


def pass_at_k(tasks: Collection[Tally]) -> dict[int, float]:
    """Return the chance that at least one of k attempts passes."""
    all_fail = pass_all_k([Tally(attempts - passed, attempts) for passed, attempts in tasks])
    return {k: 1 - chance for k, chance in all_fail.items()}


# The exact test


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
    """Compare the passes of two runs of the same tasks by an exact test.

    With each task's total of passes held fixed, the second run's share of them is hypergeometric
    if nothing changed. The test adds these up over the tasks. For one task that is Fisher's test,
    and for one attempt a task it is McNemar's.
    """
    kinds = Counter((a.attempts, b.attempts, a.passed + b.passed) for a, b in pairs)
    total = _Distribution(0, [1.0])
    for kind, count in sorted(kinds.items()):
        total = _add(total, _sum_of(count, *kind))
    seen = sum(after.passed for _, after in pairs) - total.lowest
    tails = total.chances[: max(0, seen + 1)], total.chances[max(0, seen) :]
    whole = math.fsum(total.chances)
    return PValues(*(max(SMALLEST_P, math.fsum(tail) / whole) for tail in tails))


def least_p_value(pairs: Sequence[Pair]) -> float:
    """Return the smallest two-sided p value that any split of these tasks' passes could give."""
    fewest = most = 1.0
    for before, after in pairs:
        if 0 < (passes := before.passed + after.passed) < before.attempts + after.attempts:
            chances = _sum_of(1, before.attempts, after.attempts, passes).chances
            fewest *= chances[0]
            most *= chances[-1]
    return min(1.0, 2 * max(SMALLEST_P, min(fewest, most)))


def holm(values: Sequence[float]) -> list[float]:
    """Adjust p values so that the level holds for all of them together."""
    adjusted = [0.0] * len(values)
    highest = 0.0
    for place, index in enumerate(sorted(range(len(values)), key=values.__getitem__)):
        highest = max(highest, min(1.0, (len(values) - place) * values[index]))
        adjusted[index] = highest
    return adjusted


def shows_total_loss(pairs: Sequence[Pair], level: float) -> bool:
    """Say whether it would be significant if none of the second run's attempts passed."""
    lost = [Pair(before, Tally(0, after.attempts)) for before, after in pairs]
    return significant(p_values(lost).drop, level)


def detectable_drop(pairs: Sequence[Pair], level: float) -> float | None:
    """Return the smallest fall in pass rate, shared out evenly over the tasks, that is significant.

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
    """Return the chances of the second run's passes in `count` tasks of one kind."""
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
    """Return the distribution of the sum of two independent counts."""
    short, long = sorted((first.chances, second.chances), key=len)
    backwards, width = short[::-1], len(short)
    # `backwards` slides along `long`, overhanging first its start and then its end.
    chances = [sum(map(mul, backwards[cut:], long)) for cut in range(width - 1, 0, -1)]
    chances += [sum(map(mul, backwards, long[at : at + width])) for at in range(len(long))]
    return _trimmed(first.lowest + second.lowest, chances)


def _trimmed(lowest: int, chances: list[float]) -> _Distribution:
    kept = [index for index, chance in enumerate(chances) if chance > _NEGLIGIBLE]
    return _Distribution(lowest + kept[0], chances[kept[0] : kept[-1] + 1])


# The change in passes


def change_interval(pairs: Sequence[Pair], tail: float = TAIL) -> tuple[float, float]:
    """Return the interval for the change in pass rate, after less before, on these tasks."""
    change = fmean(after.rate - before.rate for before, after in pairs)
    reach = half_width(*change_noise(pairs), z_of(tail))
    return max(-1.0, change - reach), min(1.0, change + reach)


def change_noise(pairs: Sequence[Pair]) -> tuple[float, float]:
    """Return the variance of the change in pass rate, and by how much one verdict moves it."""
    variance = step = 0.0
    for pair in pairs:
        fewest = min(side.attempts for side in pair)
        step += 1 / fewest
        if fewest == 1:
            # One attempt shows no spread, so the whole gap between the sides is taken for noise.
            variance += (pair.after.rate - pair.before.rate) ** 2
        else:
            variance += sum(side.rate * (1 - side.rate) / (side.attempts - 1) for side in pair)
    return variance / len(pairs) ** 2, step / len(pairs) ** 2


def half_width(variance: float, step: float, z: float) -> float:
    """Return the distance d at which a change is z standard errors from the one that was seen.

    Tasks that never varied show no variance. But if the truth is d away, they would have varied,
    which adds up to d times `step`. So d² = z² (variance + d step), as in Wilson's interval.
    """
    half = z**2 * step / 2
    return half + math.sqrt(half**2 + z**2 * variance)


# Ratios


class Samples(NamedTuple):
    """One task's values in both runs. Each run has at least one, and all are above zero."""

    before: Sequence[float]
    after: Sequence[float]


class Estimate(NamedTuple):
    """A ratio with its interval."""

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


class _Logs(NamedTuple):
    """The logarithms of one task's values, summed up."""

    weight: float
    shift: float
    """The mean after, less the mean before."""
    squares: float
    """About each run's own mean."""
    attempts: int

    @classmethod
    def of(cls, task: Samples) -> "_Logs":
        before, after = ([math.log(value) for value in run] for run in task)
        n, m = len(before), len(after)
        squares = _squares(before) + _squares(after)
        return cls(n * m / (n + m), fmean(after) - fmean(before), squares, n + m)


def estimate_ratio(tasks: Sequence[Samples], tail: float = TAIL) -> Estimate:
    """Estimate by what factor a skewed, positive measure such as cost has changed.

    Logarithms are compared within each task. The interval holds every ratio that a permutation
    test would accept, in its normal approximation: if nothing but that ratio sets the runs apart,
    each task's attempts, once it is divided out, could have fallen to either run.
    """
    logs = [_Logs.of(task) for task in tasks]
    weights = [task.weight for task in logs]
    centre = fmean([task.shift for task in logs], weights)
    if not can_bound(_sizes(tasks), tail):
        return Estimate(math.exp(centre), None)
    # A log ratio of centre + x is accepted while (x Σw)² is at most z² times the permutation
    # variance, which is a quadratic in x too. So the bounds are the roots of ax² + 2bx - c.
    z2 = z_of(tail) ** 2
    a, b, c = math.fsum(weights) ** 2, 0.0, 0.0
    for weight, shift, squares, attempts in logs:
        share = z2 * weight / (attempts - 1)
        a -= share * weight
        b += share * weight * (shift - centre)
        c += share * (squares + weight * (shift - centre) ** 2)
    reach = math.sqrt(b * b + a * c)
    low, high = (centre + (root - b) / a for root in (-reach, reach))
    return Estimate(math.exp(centre), (_exp(low), _exp(high)))


def ratio_p_value(tasks: Sequence[Samples], ratio: float = 1.0) -> float:
    """Return the two-sided p value for a true ratio, by the test behind `estimate_ratio`."""
    total = variance = 0.0
    for weight, shift, squares, attempts in map(_Logs.of, tasks):
        gap = shift - math.log(ratio)
        total += weight * gap
        variance += weight * (squares + weight * gap**2) / (attempts - 1)
    # Values that differ only by rounding must not count as a change.
    if abs(total) < 1e-9 or not can_bound(_sizes(tasks)):
        return 1.0
    return max(SMALLEST_P, math.erfc(abs(total) / math.sqrt(2 * variance)))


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
    return enough and total**2 > z_of(tail) ** 2 * squares


def z_of(tail: float) -> float:
    """Return the point of the normal distribution that has this chance above it."""
    return NormalDist().inv_cdf(1 - tail)


def _sizes(tasks: Sequence[Samples]) -> list[tuple[int, int]]:
    return [(len(before), len(after)) for before, after in tasks]


def _squares(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.fsum((value - mean) ** 2 for value in values)


def _exp(power: float) -> float:
    """Return e to this power, short of overflowing."""
    return math.exp(min(power, 700))
