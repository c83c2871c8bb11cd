"""Whether a gate could fail. One that could not is an error, best found before anyone pays."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from pytest_youbencha.core import words
from pytest_youbencha.results.record import PlannedTrial
from pytest_youbencha.results.rules import Baseline, Rules
from pytest_youbencha.results.run import Tallies
from pytest_youbencha.stats import exact
from pytest_youbencha.stats.exact import Pair
from pytest_youbencha.stats.rates import Tally
from pytest_youbencha.verdicts.comparison import level_for

_ATTEMPTS_TO_SUGGEST = range(2, 21)


def planned_tallies(planned: Sequence[PlannedTrial]) -> Tallies:
    """The attempts that will be made, as though all failed."""
    cells = Counter((trial.setup, trial.task) for trial in planned if trial.selected)
    counted: Tallies = defaultdict(dict)
    for (setup, task), attempts in sorted(cells.items()):
        counted[setup][task] = Tally(0, attempts)
    return dict(counted)


def attempts_left_out(planned: Sequence[PlannedTrial]) -> str | None:
    """Leaving out whole tasks or setups is fair. Picking among a task's attempts is not."""
    chosen, last = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for trial in planned:
        cell = trial.task, trial.setup
        chosen[cell] += trial.selected
        # An attempt that is named by its id is collected without the others.
        last[cell] = max(last[cell], trial.attempt)
    if tasks := sorted({cell[0] for cell in last if 0 < chosen[cell] < last[cell]}):
        return (
            f"the selection leaves out attempts of {words.some(tasks)}. "
            "Select whole tasks, or lower --yb-attempts"
        )
    return None


def nothing_shared(baseline: Baseline, now: Tallies) -> str:
    def described(counted: Tallies) -> str:
        tasks = sorted({task for tasks in counted.values() for task in tasks})
        setups = sorted(setup for setup, tasks in counted.items() if tasks)
        return f"{words.some(setups, 4)} on {words.some(tasks, 4)}" if tasks else "no verdict"

    return (
        f"no task is shared with the baseline {baseline.name}. Runs are compared by setup id and "
        f"task name: the baseline has {described(baseline.tallies)}; this run has {described(now)}"
    )


def too_few_attempts(pairs: Sequence[Pair], setups: int) -> str | None:
    """Set when even a fall from every attempt passing to none would not be significant."""
    level = level_for(setups)
    best = [Pair(Tally(before.attempts, before.attempts), after) for before, after in pairs]
    if exact.shows_total_loss(best, level):
        return None
    enough = next(
        (
            f"Both runs need at least {attempts} attempts a task, or more tasks"
            for attempts in _ATTEMPTS_TO_SUGGEST
            if exact.shows_total_loss([Pair(*[Tally(attempts, attempts)] * 2)] * len(pairs), level)
        ),
        "Both runs need more attempts or tasks",
    )
    before, after = (sum(tally.attempts for tally in run) for run in zip(*pairs, strict=True))
    return (
        f"too few attempts to show even a total loss ({before:,} in the baseline and {after:,} "
        f"now, on {words.count(len(pairs), 'task')}). {enough}"
    )


def too_few_passes(baseline: Baseline) -> str:
    return (
        f"the baseline {baseline.name} has too few passes to show even a total loss. Add attempts "
        "or tasks to both runs, or use min_pass_rate"
    )


def why_blind(rules: Rules, trials: Sequence[PlannedTrial]) -> str | None:
    """Say why these trials could not fail the baseline gate, if that is so."""
    if (baseline := rules.baseline) is None:
        return None
    planned = planned_tallies(trials)
    paired = {setup: list(tasks.values()) for setup, tasks in baseline.pairs(planned).items()}
    if not paired:
        return nothing_shared(baseline, planned)
    for setup, pairs in paired.items():
        if why := too_few_attempts(pairs, len(paired)):
            return f"{setup}: {why}"
    if any(exact.shows_total_loss(pairs, level_for(len(paired))) for pairs in paired.values()):
        return None
    # A baseline with no pass at all must not block the change that mends it. That run goes ahead,
    # and is green only if it improves.
    passed = any(before.passed for pairs in paired.values() for before, _ in pairs)
    return too_few_passes(baseline) if passed else None
