"""Pass rates and their intervals. The unit is the task: its attempts are averaged first."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from statistics import NormalDist, fmean
from typing import NamedTuple

_Z = NormalDist().inv_cdf(0.975)


class Tally(NamedTuple):
    """One setup's attempts at one task that have a verdict. There is at least one."""

    passed: int
    attempts: int

    @property
    def rate(self) -> float:
        return self.passed / self.attempts

    def __str__(self) -> str:
        return f"{self.passed}/{self.attempts}"


def pass_rate(tasks: Iterable[Tally]) -> float:
    return fmean(task.rate for task in tasks)


def standard_error(tasks: Collection[Tally]) -> float | None:
    """Of the pass rate, from the spread between tasks. One task has no spread."""
    if len(tasks) < 2:
        return None
    mean = pass_rate(tasks)
    squares = math.fsum((task.rate - mean) ** 2 for task in tasks)
    return math.sqrt(squares / (len(tasks) - 1) / len(tasks))


def wilson(rate: float, size: float) -> tuple[float, float]:
    """Wilson's 95% score interval."""
    pull = _Z**2 / size
    centre = (rate + pull / 2) / (1 + pull)
    reach = _Z * math.sqrt((rate * (1 - rate) + pull / 4) / size) / (1 + pull)
    return 0.0 if rate == 0 else centre - reach, 1.0 if rate == 1 else centre + reach


def effective_size(tasks: Collection[Tally]) -> float:
    """How many independent trials these are worth: from the number of tasks to that of trials."""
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
    return wilson(pass_rate(tasks), effective_size(tasks))


def pass_all_k(tasks: Collection[Tally]) -> dict[int, float]:
    """The chance that all of k attempts pass, for each k that every task has attempts for."""
    sums = [0.0] * min(task.attempts for task in tasks)
    for (passed, attempts), count in sorted(Counter(tasks).items()):
        chance = 1.0
        for drawn in range(min(passed, len(sums))):
            chance *= (passed - drawn) / (attempts - drawn)
            sums[drawn] += count * chance
    return {k: total / len(tasks) for k, total in enumerate(sums, 1)}


def pass_at_k(tasks: Collection[Tally]) -> dict[int, float]:
    """The chance that at least one of k attempts passes."""
    all_fail = pass_all_k([Tally(attempts - passed, attempts) for passed, attempts in tasks])
    return {k: 1 - chance for k, chance in all_fail.items()}
