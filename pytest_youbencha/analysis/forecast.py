"""What a gate will demand, and whether it could fail at all: best known before anyone pays."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from pytest_youbencha.analysis import stats
from pytest_youbencha.analysis.comparison import level_for
from pytest_youbencha.analysis.run import Baseline, Rules, Tallies
from pytest_youbencha.analysis.stats import Pair, Tally, pass_rate
from pytest_youbencha.core import words
from pytest_youbencha.results.record import PlannedTrial

TOO_FEW_COSTS = "too few attempts to show any rise in cost. Add attempts or tasks"

_ATTEMPTS_TO_SUGGEST = range(2, 21)


def planned_tallies(planned: Sequence[PlannedTrial]) -> Tallies:
    """Count the attempts that will be made, as though all failed."""
    cells = Counter((trial.setup, trial.task) for trial in planned if trial.selected)
    counted: Tallies = defaultdict(dict)
    for (setup, task), attempts in sorted(cells.items()):
        counted[setup][task] = Tally(0, attempts)
    return dict(counted)


def attempts_left_out(planned: Sequence[PlannedTrial]) -> str | None:
    """Say so if the selection picks among a task's attempts. Leaving out whole tasks is fair."""
    chosen, last = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for trial in planned:
        cell = trial.task, trial.setup
        chosen[cell] += trial.selected
        last[cell] = max(last[cell], trial.attempt, trial.attempts)
    if tasks := sorted({cell[0] for cell in last if 0 < chosen[cell] < last[cell]}):
        return (
            f"the selection leaves out attempts of {words.some(tasks)}. "
            "Select whole tasks, or lower --yb-attempts"
        )
    return None


def nothing_shared(rules: Rules, now: Tallies) -> str:
    if (baseline := rules.baseline) is None:
        return f"no task has a verdict both with the files of {rules.against} and with today's"

    def described(counted: Tallies) -> str:
        tasks = sorted({task for tasks in counted.values() for task in tasks})
        setups = sorted(setup for setup, tasks in counted.items() if tasks)
        return f"{words.some(setups, 4)} on {words.some(tasks, 4)}" if tasks else "no verdict"

    return (
        f"no task is shared with the baseline {baseline.name}. Runs are compared by setup id and "
        f"task name: the baseline has {described(baseline.tallies)}; this run has {described(now)}"
    )


def too_few_attempts(pairs: Sequence[Pair], setups: int, look: int = 1) -> str | None:
    """Say so if even a fall from every attempt passing to none would not be significant."""
    level = level_for(setups, look)
    best = [Pair(Tally(before.attempts, before.attempts), after) for before, after in pairs]
    if stats.shows_total_loss(best, level):
        return None
    enough = next(
        (
            f"Each side needs at least {attempts} attempts a task (--yb-attempts), or more tasks"
            for attempts in _ATTEMPTS_TO_SUGGEST
            if stats.shows_total_loss([Pair(*[Tally(attempts, attempts)] * 2)] * len(pairs), level)
        ),
        "Each side needs more attempts or tasks",
    )
    before, after = (sum(tally.attempts for tally in run) for run in zip(*pairs, strict=True))
    return (
        f"too few attempts to show even a total loss ({before:,} in the baseline and {after:,} "
        f"now, on {words.count(len(pairs), 'task')}). {enough}"
    )


def too_small(tasks: int, attempts: int, setups: int) -> str | None:
    """Say so if a run with so many attempts a task and side could show no change at all."""
    return too_few_attempts([Pair(*[Tally(attempts, attempts)] * 2)] * tasks, setups)


def too_few_passes(rules: Rules) -> str:
    name = rules.baseline.name if rules.baseline else rules.against
    return (
        f"the baseline {name} has too few passes to show even a total loss. Add attempts "
        "or tasks to both runs, or use min_pass_rate"
    )


def planned_baseline(rules: Rules, trials: Sequence[PlannedTrial]) -> Baseline | None:
    """Return the gate's baseline. A control that has yet to run is taken to pass every attempt."""
    if rules.against is None:
        return rules.baseline
    planned = planned_tallies(trials)
    best: Tallies = defaultdict(dict)
    for trial in trials:
        if trial.selected and (control := planned.get(trial.control or "", {}).get(trial.task)):
            best[trial.setup][trial.task] = Tally(control.attempts, control.attempts)
    return Baseline(rules.against, dict(best), facets={})


def why_underpowered(rules: Rules, trials: Sequence[PlannedTrial]) -> str | None:
    """Say why these trials could not fail the baseline gate, if that is so."""
    if (baseline := planned_baseline(rules, trials)) is None:
        return None
    planned = planned_tallies(trials)
    paired = baseline.pairs(planned)
    if not paired and rules.baseline is None:
        return "--yb-against needs both sides of a task, and the selection leaves one out"
    if not paired:
        return nothing_shared(rules, planned)
    level = level_for(len(paired))
    pairs = {setup: list(tasks.values()) for setup, tasks in paired.items()}
    for setup, tasks in paired.items():
        why = too_few_attempts(pairs[setup], len(paired))
        if not why and rules.max_cost_increase is not None:
            why = _why_underpowered_for_cost(rules, setup, tasks, level)
        if why:
            return f"{setup}: {why}"
    if any(stats.shows_total_loss(of_setup, level) for of_setup in pairs.values()):
        return None
    # A baseline with no pass at all must not block the change that mends it. That run goes ahead,
    # and is green only if it improves.
    passed = any(before.passed for of_setup in pairs.values() for before, _ in of_setup)
    return too_few_passes(rules) if passed else None


def _why_underpowered_for_cost(
    rules: Rules, setup: str, tasks: Mapping[str, Pair], level: float
) -> str | None:
    sizes = []
    for task, (before, after) in tasks.items():
        priced = before.attempts
        if rules.baseline:
            stored = rules.baseline.measures.get(setup, {}).get(task, ())
            priced = sum(attempt.cost_usd is not None for attempt in stored)
        if priced:
            sizes.append((priced, after.attempts))
    if not sizes:
        return "the baseline holds no costs, which --yb-max-cost-increase needs"
    return None if stats.can_bound(sizes, min(stats.TAIL, level)) else TOO_FEW_COSTS


def lines(rules: Rules, planned: Sequence[PlannedTrial]) -> Iterator[str]:
    """Say, for a dry run, what the gates demand and what they could find."""
    yield from _floor_forecast([trial for trial in planned if rules.floor_of(trial) is not None])
    attempts = planned_tallies(planned)
    if rules.baseline:
        yield from _baseline_forecast(rules.baseline, attempts)
    elif control := planned_baseline(rules, planned):
        paired = control.pairs(attempts)
        for setup, tasks in paired.items():
            drop = stats.detectable_drop(list(tasks.values()), level_for(len(paired)))
            yield (
                f"gate: {setup} is compared with {control.name} on "
                f"{words.count(len(tasks), 'task')}; if that passes every attempt, {reach(drop)}"
            )
    if rules.max_cost_increase is not None:
        yield f"gate: an attempt may cost up to {rules.max_cost_increase * 100:g}% more"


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
                f"{baseline.name}; {reach(drop)}"
            )
        if new := [task for task in tasks if task not in paired.get(setup, {})]:
            yield (
                f"gate: the baseline lacks {setup} on {words.some(new)}; without a min_pass_rate, "
                "one failed attempt there fails the run"
            )


def reach(drop: float | None) -> str:
    """Say how small a drop a comparison can show."""
    if drop is None:
        return "the baseline has too few passes for any drop to be detected"
    return f"this many attempts can detect a drop of {words.points(drop)} or more"
