"""What a gate found, and what it could find, in sentences."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from pytest_youbencha.analysis import sensitivity, stats
from pytest_youbencha.analysis.comparison import Comparison, Difference, Errors, level_for
from pytest_youbencha.analysis.rules import Baseline, Rules
from pytest_youbencha.analysis.run import Tallies
from pytest_youbencha.analysis.stats import Estimate, pass_rate
from pytest_youbencha.core import words
from pytest_youbencha.results.record import PlannedTrial

_DIFFERENCES_SHOWN = 10


def floors_held(floors: Sequence[float]) -> str:
    if not any(floors):
        return "min_pass_rate is 0, which accepts any verdict"
    values = words.some(f"{floor:g}" for floor in sorted(set(floors)))
    return f"every task that has a min_pass_rate ({values}) reached it"


def verdict(comparison: Comparison, rules: Rules) -> str:
    chance = words.p_value(comparison.p_value)
    adjusted = words.p_value(comparison.adjusted_p_value)
    if adjusted != chance:
        chance += f", adjusted {adjusted}"
    word, before = comparison.word, words.percent(comparison.before)
    if rules.against is not None and comparison.verdict == "inconclusive":
        before += f" at {rules.against}"
    elif rules.against is not None:
        word += f" than {rules.against}"
    tasks = words.count(len(comparison.tasks), "task")
    return f"{word}, from {before} to {words.percent(comparison.after)} on {tasks} ({chance})"


def details(comparison: Comparison, rules: Rules) -> list[str]:
    moves = [f"{task} {pair.before} -> {pair.after}" for task, pair in comparison.moved.items()]
    if comparison.changes:
        lines = [f"differs from {rules.against}: {change}" for change in comparison.changes]
        lines = words.capped(lines, _DIFFERENCES_SHOWN)
    else:
        lines = _differences(comparison)
    lines.append(f"moved: {words.some(moves, 10)}" if moves else "no task moved")
    stop = comparison.early_stop
    if stop and comparison.stopped_early:
        why = "the drop was clear" if stop.decision == "drop" else "no drop was likely to show"
        lines.append(f"stopped early after {stop.used:,} of {stop.planned:,} trials: {why}")
    else:
        lines += [_reach(comparison.detectable_drop), *_not_compared(comparison)]
    if comparison.errors.before or comparison.errors.after:
        lines.append(errors(comparison.errors))
    if reused := comparison.reused_control:
        lines.append(
            f"{reused.trials:,} of the control's {words.count(reused.of, 'trial')} came from the "
            f"store; the oldest ran {age(reused.age_seconds)} earlier"
        )
    if rules.baseline and rules.baseline.stopped_early:
        lines.append("the baseline stopped early, so its pass rates are biased. Run it in full")
    return lines


def errors(found: Errors) -> str:
    """Say how the errors fell on the two sides."""
    line = (
        f"{found.after:,} of {words.count(found.attempts_after, 'attempt')} ended in an error, "
        f"against {found.before:,} of {found.attempts_before:,}"
    )
    if found.lost_tasks:
        return f"{line}, and so did every attempt at {words.some(found.lost_tasks)}"
    return f"{line} ({words.p_value(found.p_value)})" if found.one_sided else line


def age(seconds: float) -> str:
    for unit, length in (("day", 86_400), ("hour", 3_600), ("minute", 60)):
        if seconds >= length:
            return words.count(round(seconds / length), unit)
    return "less than a minute"


def cost(estimate: Estimate, limit: float) -> str:
    assert estimate.interval
    low, high = estimate.interval
    found = f"an attempt costs {estimate.ratio:.2f} times as much ({low:.2f} to {high:.2f})"
    allowed = f"the {limit * 100:g}% more that max-cost-increase allows"
    if estimate.is_above(1 + limit):
        return f"{found}, which is over {allowed}"
    if not estimate.is_within(1 + limit):
        return f"{found}, which is not shown to be over {allowed}"
    return f"{found}, within {allowed}"


def forecast(rules: Rules, planned: Sequence[PlannedTrial]) -> Iterator[str]:
    """Say, for a dry run, what the gates demand and what they could find."""
    yield from _floor_forecast([trial for trial in planned if rules.floor_of(trial) is not None])
    attempts = sensitivity.planned_tallies(planned)
    if rules.baseline:
        yield from _baseline_forecast(rules.baseline, attempts)
    elif control := sensitivity.planned_baseline(rules, planned):
        paired = control.pairs(attempts)
        for setup, tasks in paired.items():
            drop = stats.detectable_drop(list(tasks.values()), level_for(len(paired)))
            yield (
                f"gate: {setup} is compared with {control.name} on "
                f"{words.count(len(tasks), 'task')}; if that passes every attempt, {_reach(drop)}"
            )
    if rules.max_cost_increase is not None:
        yield f"gate: an attempt may cost up to {rules.max_cost_increase * 100:g}% more"


def _not_compared(comparison: Comparison) -> Iterator[str]:
    if comparison.run_only:
        yield f"not compared, only in this run: {words.some(comparison.run_only)}"
    if comparison.baseline_only:
        yield f"not compared, only in the baseline: {words.some(comparison.baseline_only)}"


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
            drop = stats.detectable_drop(pairs, level_for(len(paired)))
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
