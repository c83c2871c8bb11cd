"""How passes and cost changed between two sides, and what a planned run could show of that.

Everything here is a claim about these tasks. It takes plain records, and knows nothing of gates.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_youbencha.analysis import measures, stats
from pytest_youbencha.analysis.measures import Sides
from pytest_youbencha.analysis.run import Attempts, Measures, has_verdict, tally
from pytest_youbencha.analysis.stats import Pair, PValues, Samples, pass_rate
from pytest_youbencha.results.record import TrialRecord

MARGIN = 0.10
"""The drop in pass rate that still counts as good enough, unless the user names another."""

# Both were measured on public results of real agents.
_USUAL_PASS_VARIANCE = 0.055
"""Of one attempt's verdict, within its task. Most tasks always pass or always fail."""
_USUAL_LOG_COST_DEVIATION = 0.3
_POWER = 0.8


@dataclass(frozen=True)
class PassChange:
    """The pass rates of two sides. All figures are shares, so 0.1 is 10 points."""

    before: float
    after: float
    interval: tuple[float, float]
    """Of `after` less `before`."""
    p: PValues
    """Of the exact test: `drop`, `rise` and `two_sided`."""

    @property
    def change(self) -> float:
        return self.after - self.before

    @property
    def largest_drop(self) -> float:
        """A drop of more than this is ruled out. It is 0 if every drop is."""
        return max(0.0, -self.interval[0])


@dataclass(frozen=True)
class CostChange:
    """What a typical attempt costs after, as a multiple of what it cost before."""

    ratio: float
    interval: tuple[float, float] | None
    """None when there are too few attempts for one."""
    p_value: float
    """Two-sided."""


class Reach(NamedTuple):
    """What a run of some size can show, if its tasks are as all-or-nothing as real ones."""

    rules_out: float
    """If nothing has changed, a typical run rules out a drop of more than this share."""
    detects: float
    """A true drop of this share is shown in four runs of five. 1 means that none is."""
    cost: float | None
    """So is a true rise in cost of this share. None if the run is too small to show any."""


def pairs_of(before: Iterable[TrialRecord], after: Iterable[TrialRecord]) -> dict[str, Pair]:
    """Count each side's passes in the tasks at which both have a verdict."""
    old, new = by_task(before), by_task(after)
    pairs = {}
    for task in sorted(old.keys() & new.keys()):
        first, second = tally(old[task]), tally(new[task])
        if first and second:
            pairs[task] = Pair(first, second)
    return pairs


def sides_of(before: Iterable[TrialRecord], after: Iterable[TrialRecord]) -> dict[str, Sides]:
    """Gather each side's attempts, errors too, at the tasks that both tried."""
    old, new = by_task(before), by_task(after)
    return {
        task: Sides(attempts_of(old[task]), attempts_of(new[task]))
        for task in sorted(old.keys() & new.keys())
    }


def in_passes(pairs: Iterable[Pair], tail: float = stats.TAIL) -> PassChange:
    """Compare the passes at one task or more. The interval leaves out `tail` on each side."""
    tasks = list(pairs)
    return PassChange(
        before=pass_rate(pair.before for pair in tasks),
        after=pass_rate(pair.after for pair in tasks),
        interval=stats.change_interval(tasks, tail),
        p=stats.p_values(tasks),
    )


def in_cost(
    sides: Mapping[str, Sides], tail: float = stats.TAIL, measure: str = "cost_usd"
) -> CostChange | None:
    """Compare cost, or another measure of an attempt.

    Return None if no task knows it on both sides, or if it is always zero on one side.
    """
    if not measures.is_comparable(sides, measure):
        return None
    ratio, interval = measures.estimate(sides, measure, tail)
    before, after = measures.error_overheads(sides, measure)
    verdicts = list(measures.samples(sides, measure).values())
    p_value = stats.ratio_p_value(verdicts, before / after)
    if (before, after) != (1, 1):
        # One costly error moves the whole interval, though it could have fallen to either side.
        p_value = max(p_value, stats.ratio_p_value(_with_errors(sides, measure)))
    return CostChange(ratio, interval, p_value)


def reach(tasks: int, attempts: int, control_attempts: int | None = None) -> Reach:
    """Foresee what a run can show. `attempts` is for one task and one side."""
    others = control_attempts or attempts
    per_task = 1 / attempts + 1 / others
    variance = _USUAL_PASS_VARIANCE * per_task / tasks
    step = 1 / (tasks * min(attempts, others))
    z = stats.z_of(stats.LEVEL) + stats.z_of(1 - _POWER)
    cost = None
    if stats.can_bound([(others, attempts)] * tasks):
        # A permutation test counts the change itself as spread, which matters in a small run.
        z_cost = stats.z_of(stats.TAIL)
        room = 1 - z_cost**2 / (tasks * (attempts + others - 1))
        deviation = _USUAL_LOG_COST_DEVIATION * math.sqrt(per_task / tasks / room)
        cost = math.expm1((z_cost + stats.z_of(1 - _POWER)) * deviation)
    return Reach(
        rules_out=min(1.0, stats.half_width(variance, step, stats.z_of(stats.TAIL))),
        detects=min(1.0, stats.half_width(variance, step, z)),
        cost=cost,
    )


def margin_or_default(given: float | None) -> float:
    return MARGIN if given is None else given


def is_within(largest_drop: float, margin: float) -> bool:
    """Say whether every drop of more than the margin is ruled out."""
    return largest_drop <= margin


def attempts_for(tasks: int, margin: float) -> int:
    """Return the attempts a task and side with which a typical run rules out a drop of `margin`."""
    # Both terms of the half width's equation shrink in step with the attempts.
    needed = stats.z_of(stats.TAIL) ** 2 * (2 * _USUAL_PASS_VARIANCE + margin) / margin**2
    return math.ceil(needed / tasks)


def by_task(records: Iterable[TrialRecord]) -> dict[str, list[TrialRecord]]:
    """Group the trials that ran."""
    tasks: dict[str, list[TrialRecord]] = {}
    for record in records:
        if record.outcome != "not_run":
            tasks.setdefault(record.task, []).append(record)
    return tasks


def attempts_of(records: Sequence[TrialRecord]) -> Attempts:
    """Return the measures of one task's trials, which have run."""
    return Attempts(
        verdicts=[Measures.of(record) for record in records if has_verdict(record)],
        errors=[Measures.of(record) for record in records if not has_verdict(record)],
    )


def _with_errors(sides: Mapping[str, Sides], measure: str) -> list[Samples]:
    """Return a measure's values with those of the errors that took more than any verdict did."""
    found = []
    for task, verdicts in measures.samples(sides, measure).items():
        most = max(*verdicts.before, *verdicts.after)
        both = []
        for values, side in zip(verdicts, sides[task], strict=True):
            spent = [getattr(error, measure) or 0 for error in side.errors]
            both.append([*values, *(value for value in spent if value > most)])
        found.append(Samples(*both))
    return found
