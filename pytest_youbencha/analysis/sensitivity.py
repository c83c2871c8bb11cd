"""Whether a gate could fail. One that could not is an error, best found before anyone pays."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from pytest_youbencha.analysis import stats
from pytest_youbencha.analysis.comparison import level_for
from pytest_youbencha.analysis.rules import Baseline, Rules
from pytest_youbencha.analysis.run import Tallies
from pytest_youbencha.analysis.stats import Pair, Tally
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


def too_few_attempts(pairs: Sequence[Pair], setups: int) -> str | None:
    """Say so if even a fall from every attempt passing to none would not be significant."""
    level = level_for(setups)
    best = [Pair(Tally(before.attempts, before.attempts), after) for before, after in pairs]
    if stats.shows_total_loss(best, level):
        return None
    enough = next(
        (
            f"Both runs need at least {attempts} attempts a task, or more tasks"
            for attempts in _ATTEMPTS_TO_SUGGEST
            if stats.shows_total_loss([Pair(*[Tally(attempts, attempts)] * 2)] * len(pairs), level)
        ),
        "Both runs need more attempts or tasks",
    )
    before, after = (sum(tally.attempts for tally in run) for run in zip(*pairs, strict=True))
    return (
        f"too few attempts to show even a total loss ({before:,} in the baseline and {after:,} "
        f"now, on {words.count(len(pairs), 'task')}). {enough}"
    )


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
