"""What is compared besides passes: each check, what an attempt takes, and what the agent did."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean
from typing import NamedTuple

from pytest_youbencha.analysis import stats
from pytest_youbencha.analysis.run import Attempts, Measures
from pytest_youbencha.analysis.stats import Estimate, Pair, Samples, Tally, pass_rate

SMALLEST_UNITS = {"cost_usd": 0.0001, "tokens": 1, "seconds": 0.001, "turns": 1, "lines_changed": 1}
"""The measures that are compared as ratios. Zero has no logarithm, and counts as this much."""
PAID_FOR = ("cost_usd", "tokens")
"""The measures in which errors count too."""


class Sides(NamedTuple):
    """One task's attempts in both runs."""

    before: Attempts
    after: Attempts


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

    @property
    def one_sided(self) -> float:
        """The p value in the direction in which it moved, as the pass rate's is."""
        return min(stats.p_values(list(self.by_task.values())))


@dataclass(frozen=True)
class Frequency:
    """How often one side did one thing."""

    share: float
    """Of its attempts, the share that did it at least once."""
    mean: float
    """How many times an attempt did it."""


@dataclass(frozen=True)
class ActionUsage:
    """How often each side did one thing."""

    before: Frequency
    after: Frequency


def samples(tasks: Mapping[str, Sides], measure: str) -> dict[str, Samples]:
    """Return a measure's values in the attempts with a verdict, where both sides know it."""
    found = {}
    for task, sides in tasks.items():
        before, after = (_positive(side.verdicts, measure) for side in sides)
        if before and after:
            found[task] = Samples(before, after)
    return found


def estimate(tasks: Mapping[str, Sides], measure: str, tail: float = stats.TAIL) -> Estimate:
    """Return the ratio of a measure, errors included. Some task must know it on both sides."""
    found = stats.estimate_ratio(list(samples(tasks, measure).values()), tail)
    before, after = error_overheads(tasks, measure)
    return found.times(after / before)


def error_overheads(tasks: Mapping[str, Sides], measure: str) -> tuple[float, float]:
    """Return the factor by which errors raise what an attempt takes, for each side.

    An error counts as a usual attempt at its task, plus whatever it took beyond one. As a sample
    among the others, a cheap crash would hide a rise, and a costly one only widen the interval.
    """
    if measure not in PAID_FOR:
        return 1.0, 1.0
    return (
        _overhead([(before, after) for before, after in tasks.values()], measure),
        _overhead([(after, before) for before, after in tasks.values()], measure),
    )


def _overhead(tasks: Sequence[tuple[Attempts, Attempts]], measure: str) -> float:
    expected = excess = 0.0
    for own, other in tasks:
        known = (
            _positive(own.verdicts, measure)
            or _positive(other.verdicts, measure)
            or _positive(other.errors, measure)
        )
        if known:
            usual = fmean(known)
            expected += usual * (len(own.verdicts) + len(own.errors))
            excess += sum(max(0, value - usual) for value in _known(own.errors, measure))
    return 1 + excess / expected if excess else 1.0


def values(attempts: Iterable[Attempts], measure: str) -> list[float | None]:
    """Return a measure in every attempt in which it counts. None means that it is unknown."""
    counted: list[Measures] = []
    for verdicts, errors in attempts:
        counted += verdicts
        if measure in PAID_FOR:
            counted += errors
    return [getattr(attempt, measure) for attempt in counted]


def is_comparable(tasks: Mapping[str, Sides], measure: str) -> bool:
    """Say whether a measure has a ratio. It has none if a side never reports it, or only zero."""
    old = values((sides.before for sides in tasks.values()), measure)
    new = values((sides.after for sides in tasks.values()), measure)
    return any(old) and any(new) and bool(samples(tasks, measure))


def compare_ratios(tasks: Mapping[str, Sides]) -> dict[str, Ratio]:
    """Return the ratio of each measure that has one."""
    found = {}
    for measure in SMALLEST_UNITS:
        if not is_comparable(tasks, measure):
            continue
        sampled = samples(tasks, measure)
        old = values((sides.before for sides in tasks.values()), measure)
        new = values((sides.after for sides in tasks.values()), measure)
        ratio, interval = estimate(tasks, measure)
        before = geometric_mean(geometric_mean(task.before) for task in sampled.values())
        before *= error_overheads(tasks, measure)[0]
        by_task = {task: estimate({task: tasks[task]}, measure).ratio for task in sampled}
        unknown = (old + new).count(None)
        zeros = sum(
            list(_known(side.verdicts, measure)).count(0)
            for sides in tasks.values()
            for side in sides
        )
        found[measure] = Ratio(ratio, interval, before, before * ratio, by_task, unknown, zeros)
    return found


def compare_checks(tasks: Mapping[str, Sides]) -> dict[str, CheckRates]:
    """Compare each check's pass rate, over the tasks that have it on both sides."""
    pairs: dict[str, dict[str, Pair]] = defaultdict(dict)
    for task, sides in tasks.items():
        before, after = (_check_tallies(side.verdicts) for side in sides)
        for check in before.keys() & after.keys():
            pairs[check][task] = Pair(before[check], after[check])
    return {
        check: CheckRates(
            pass_rate(pair.before for pair in by_task.values()),
            pass_rate(pair.after for pair in by_task.values()),
            stats.p_values(list(by_task.values())).two_sided,
            by_task,
        )
        for check, by_task in sorted(pairs.items())
    }


def compare_actions(tasks: Mapping[str, Sides]) -> dict[str, ActionUsage]:
    """Return how often each side did each thing.

    Only attempts with a whole record of actions count, and each task weighs the same.
    """
    before, after = [], []
    for sides in tasks.values():
        old, new = ([a.actions for a in side.verdicts if a.actions is not None] for side in sides)
        if old and new:
            before.append(old)
            after.append(new)
    labels = {label for task in (*before, *after) for counts in task for label in counts}
    return {
        label: ActionUsage(_usage(before, label), _usage(after, label)) for label in sorted(labels)
    }


def _known(attempts: Sequence[Measures], measure: str) -> Iterator[float]:
    return (value for attempt in attempts if (value := getattr(attempt, measure)) is not None)


def _positive(attempts: Sequence[Measures], measure: str) -> list[float]:
    return [max(SMALLEST_UNITS[measure], value) for value in _known(attempts, measure)]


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
