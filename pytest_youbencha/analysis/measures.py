"""What is compared besides passes: each check, what an attempt takes, and what the agent did."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean
from typing import NamedTuple

from pytest_youbencha.analysis import exact, ratios
from pytest_youbencha.analysis.exact import Pair
from pytest_youbencha.analysis.rates import Tally, pass_rate
from pytest_youbencha.analysis.ratios import Samples
from pytest_youbencha.analysis.rules import Measures

SMALLEST_UNITS = {"cost_usd": 0.0001, "tokens": 1, "seconds": 0.001, "turns": 1, "lines_changed": 1}
"""The measures that are compared as ratios. Zero has no logarithm, and counts as this much."""


class Sides(NamedTuple):
    """One task's attempts that have a verdict, in both runs."""

    before: Sequence[Measures]
    after: Sequence[Measures]


@dataclass(frozen=True)
class Ratio:
    """How one measure of an attempt has changed."""

    ratio: float
    interval: tuple[float, float] | None
    """The 95% interval, or None when there are too few attempts for one."""
    before: float
    after: float
    """The geometric mean for one attempt. `after` is `before` times the ratio."""
    by_task: Mapping[str, float]
    """The ratio in each task that has the measure on both sides."""
    unknown: int
    """The attempts that did not report the measure, and are left out."""
    zeros: int
    """The attempts that reported zero, which counts as the smallest unit."""

    @property
    def changed(self) -> bool:
        """Whether the interval rules out that nothing has changed."""
        return (
            self.interval is not None
            and not self.interval[0] - 1e-9 <= 1 <= self.interval[1] + 1e-9
        )


@dataclass(frozen=True)
class CheckRates:
    """One check's pass rate, over the tasks that have it on both sides."""

    before: float
    after: float
    p_value: float
    """Two-sided, and not adjusted for the other checks."""
    by_task: Mapping[str, Pair]


@dataclass(frozen=True)
class Frequency:
    """How often one side did one thing."""

    share: float
    """Of its attempts, the share that did it at least once."""
    mean: float
    """How many times an attempt did it."""


@dataclass(frozen=True)
class ActionUsage:
    before: Frequency
    after: Frequency


def samples(tasks: Mapping[str, Sides], measure: str) -> dict[str, Samples]:
    """Return a measure's values in the tasks where both sides know it."""
    unit = SMALLEST_UNITS[measure]
    found = {}
    for task, sides in tasks.items():
        before, after = ([max(unit, value) for value in _known(side, measure)] for side in sides)
        if before and after:
            found[task] = Samples(before, after)
    return found


def ever_above_zero(tasks: Mapping[str, Sides], measure: str) -> tuple[bool, bool]:
    """Say for each side whether any of its attempts reported more than zero."""
    return (
        any(value for sides in tasks.values() for value in _known(sides.before, measure)),
        any(value for sides in tasks.values() for value in _known(sides.after, measure)),
    )


def compare_ratios(tasks: Mapping[str, Sides]) -> dict[str, Ratio]:
    """A measure that one side never reports, or reports only as zero, has no ratio."""
    attempts = [attempt for sides in tasks.values() for side in sides for attempt in side]
    found = {}
    for measure in SMALLEST_UNITS:
        values, known = samples(tasks, measure), list(_known(attempts, measure))
        if not values or not all(ever_above_zero(tasks, measure)):
            continue
        ratio, interval = ratios.estimate(list(values.values()))
        before = geometric_mean(geometric_mean(task.before) for task in values.values())
        by_task = {name: ratios.estimate([task]).ratio for name, task in values.items()}
        unknown, zeros = len(attempts) - len(known), known.count(0)
        found[measure] = Ratio(ratio, interval, before, before * ratio, by_task, unknown, zeros)
    return found


def compare_checks(tasks: Mapping[str, Sides]) -> dict[str, CheckRates]:
    pairs: dict[str, dict[str, Pair]] = defaultdict(dict)
    for task, sides in tasks.items():
        before, after = map(_check_tallies, sides)
        for check in before.keys() & after.keys():
            pairs[check][task] = Pair(before[check], after[check])
    return {
        check: CheckRates(
            pass_rate(pair.before for pair in by_task.values()),
            pass_rate(pair.after for pair in by_task.values()),
            exact.p_values(list(by_task.values())).two_sided,
            by_task,
        )
        for check, by_task in sorted(pairs.items())
    }


def compare_actions(tasks: Mapping[str, Sides]) -> dict[str, ActionUsage]:
    """Only attempts with a whole record of actions count, and each task weighs the same."""
    before, after = [], []
    for sides in tasks.values():
        old, new = ([a.actions for a in side if a.actions is not None] for side in sides)
        if old and new:
            before.append(old)
            after.append(new)
    labels = {label for task in (*before, *after) for counts in task for label in counts}
    return {
        label: ActionUsage(_usage(before, label), _usage(after, label)) for label in sorted(labels)
    }


def _known(attempts: Sequence[Measures], measure: str) -> Iterator[float]:
    return (value for attempt in attempts if (value := getattr(attempt, measure)) is not None)


def _check_tallies(attempts: Sequence[Measures]) -> dict[str, Tally]:
    verdicts = defaultdict(list)
    for attempt in attempts:
        for check, passed in attempt.checks.items():
            verdicts[check].append(passed)
    return {check: Tally(sum(passes), len(passes)) for check, passes in verdicts.items()}


def _usage(tasks: Sequence[Sequence[Mapping[str, int]]], label: str) -> Frequency:
    times = [[counts.get(label, 0) for counts in task] for task in tasks]
    return Frequency(
        share=fmean(fmean(count > 0 for count in task) for task in times),
        mean=fmean(fmean(task) for task in times),
    )
