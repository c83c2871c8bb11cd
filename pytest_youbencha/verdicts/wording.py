"""What a gate found, and what it could find, in sentences."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from pytest_youbencha.core import words
from pytest_youbencha.results.record import PlannedTrial
from pytest_youbencha.results.rules import Baseline, Rules
from pytest_youbencha.results.run import Tallies
from pytest_youbencha.stats import exact
from pytest_youbencha.stats.rates import pass_rate
from pytest_youbencha.verdicts import sensitivity
from pytest_youbencha.verdicts.comparison import Comparison, Difference, level_for

_DIFFERENCES_SHOWN = 10


def floors_held(floors: Sequence[float]) -> str:
    if not any(floors):
        return "min_pass_rate is 0, which accepts any verdict"
    values = words.some(f"{floor:g}" for floor in sorted(set(floors)))
    return f"every task that has a min_pass_rate ({values}) reached it"


def verdict(comparison: Comparison) -> str:
    chance = words.p_value(comparison.p_value)
    adjusted = words.p_value(comparison.adjusted_p_value)
    if adjusted != chance:
        chance += f", adjusted {adjusted}"
    return (
        f"{comparison.verdict}, from {words.percent(comparison.before)} to "
        f"{words.percent(comparison.after)} on {words.count(len(comparison.tasks), 'task')} "
        f"({chance})"
    )


def details(comparison: Comparison) -> list[str]:
    moves = [f"{task} {pair.before} -> {pair.after}" for task, pair in comparison.moved.items()]
    lines = [
        *_differences(comparison),
        f"moved: {words.some(moves, 10)}" if moves else "no task moved",
        _reach(comparison.detectable_drop),
    ]
    if comparison.run_only:
        lines.append(f"not compared, only in this run: {words.some(comparison.run_only)}")
    if comparison.baseline_only:
        lines.append(f"not compared, only in the baseline: {words.some(comparison.baseline_only)}")
    return lines


def forecast(rules: Rules, planned: Sequence[PlannedTrial]) -> Iterator[str]:
    """Say, for a dry run, what the gates demand and what they could find."""
    yield from _floor_forecast(planned)
    if rules.baseline:
        yield from _baseline_forecast(rules.baseline, sensitivity.planned_tallies(planned))


def _floor_forecast(planned: Sequence[PlannedTrial]) -> Iterator[str]:
    attempts = Counter(
        (trial.min_pass_rate, trial.task, trial.setup)
        for trial in planned
        if trial.selected and trial.min_pass_rate is not None
    )
    demands = sorted({(floor, made, task) for (floor, task, _), made in attempts.items()})
    for (floor, made), tasks in groupby(demands, key=lambda demand: demand[:2]):
        yield (
            f"gate: min_pass_rate {floor:g} needs {math.ceil(made * (floor - 1e-9))} of "
            f"{words.count(made, 'attempt')} to pass in {words.some(task for *_, task in tasks)}"
        )


def _baseline_forecast(baseline: Baseline, planned: Tallies) -> Iterator[str]:
    paired = baseline.pairs(planned)
    for setup, tasks in planned.items():
        if pairs := list(paired.get(setup, {}).values()):
            rate = words.percent(pass_rate(pair.before for pair in pairs))
            drop = exact.detectable_drop(pairs, level_for(len(paired)))
            yield (
                f"gate: {setup} has {rate} on {words.count(len(pairs), 'task')} in "
                f"{baseline.name}; {_reach(drop)}"
            )
        if new := [task for task in tasks if task not in paired.get(setup, {})]:
            yield (
                f"gate: the baseline lacks {setup} on {words.some(new)}; without a min_pass_rate, "
                "one failed attempt there fails the run"
            )


def _reach(drop: float | None) -> str:
    if drop is None:
        return "the baseline has too few passes for any drop to be detected"
    return f"this many attempts can detect a drop of {words.points(drop)} or more"


def _differences(comparison: Comparison) -> list[str]:
    if not comparison.inputs_known:
        return ["what differs is unknown: one of the runs does not record its inputs"]
    lines = []
    for what, group in groupby(comparison.differences, key=lambda difference: difference.what):
        changes = list(group)
        tasks = sorted(task for change in changes for task in change.tasks)
        where = "" if len(tasks) == len(comparison.tasks) else f" in {words.some(tasks, 4)}"
        values = f" ({_values(changes[0])})" if len(changes) == 1 else ""
        lines.append(f"differs from the baseline: {what}{values}{where}")
    return words.capped(lines, _DIFFERENCES_SHOWN) or [
        "no recorded input differs from the baseline"
    ]


def _values(change: Difference) -> str:
    if change.before is None or change.after is None:
        return "added" if change.before is None else "removed"
    return f"{change.before} -> {change.after}"
