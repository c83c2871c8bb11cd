"""What `--yb-stop-early` saves and costs, and how often the cost gate cries wolf.

    python -m benchmarks.stopping_simulation [--runs N] [--seed N] [--workers N]

Made-up trials go through the product's own dealing order, stopping rule and verdict. Seeded, so the
figures are the same on every machine. Exits 1 if a target is missed.
"""

import argparse
import heapq
import math
import random
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from benchmarks.gate_simulation import MAX_FALSE_ALARMS, POPULATIONS, heading, row
from pytest_youbencha.analysis import measures, stats
from pytest_youbencha.analysis.comparison import verdict_of
from pytest_youbencha.analysis.early_stop import StoppingRule
from pytest_youbencha.analysis.run import Attempts, Baseline, Measures, Rules, StopEarly
from pytest_youbencha.analysis.stats import Pair, Tally
from pytest_youbencha.planning.selection import starting_order
from pytest_youbencha.results.record import Outcome, PlannedTrial, TrialKey, TrialRecord

ERROR_RATE = 0.03
SECONDS = {"passed": 1.0, "failed": 0.4, "error": 0.1}
"""A trial takes this long, times a random factor from 0.5 to 1.5."""
MOST_USED = {0: 1 / 2, 40: 0.35}
"""The share of the trials that a run of 20 tasks and 4 attempts may use, by the drop in points."""
MOST_POWER_LOST = 0.03
OTHER_DESIGNS = [(5, 3), (10, 10), (50, 1), (50, 4)]
COST_DESIGNS = [(1, 5, 5), (5, 3, 3), (10, 1, 1), (10, 12, 2), (20, 4, 4)]
"""Tasks, and the attempts before and after."""
COST_LIMIT = 1.25


@dataclass(frozen=True)
class Design:
    tasks: int
    attempts: int
    together: bool
    """Both sides run, as with `--yb-against`. Otherwise the baseline is stored."""
    rate: float = 0.8
    population: str = "alike"


@dataclass(frozen=True)
class Figures:
    """Each is a share of the runs, or of their trials."""

    regressed: float
    regressed_in_full: float
    """Had the same runs gone to their end, under the fixed test."""
    used: float


def simulate(rng: random.Random, design: Design, drop: float, runs: int, workers: int) -> Figures:
    both = _order(design.tasks, design.attempts)
    order = [trial for trial in both if design.together or trial.setup == "after"]
    stop_early = StopEarly(order, {"after": "before"})
    regressed = in_full = used = 0
    for _ in range(runs):
        outcomes = _outcomes(rng, design, both, drop)
        stored = {} if design.together else {t: outcomes[t] for t in both if t.setup == "before"}
        rules = Rules(against="main", stop_early=stop_early)
        if stored:
            baseline = Baseline("main", {"after": _tallies(stored, "before")}, {})
            rules = Rules(baseline, stop_early=stop_early)
        rule = StoppingRule(rules)
        started = _run(rng, rule, order, outcomes, workers)
        test = _exact_test(stored | {trial: outcomes[trial] for trial in started})
        verdict = verdict_of(min(test), rule.outcomes().get("after"), fell=test.drop <= test.rise)
        regressed += verdict == "regressed"
        in_full += bool(drop) and stats.significant(_exact_test(outcomes).drop)
        used += len(started)
    return Figures(regressed / runs, in_full / runs, used / runs / len(order))


def _order(tasks: int, attempts: int) -> list[TrialKey]:
    planned = [
        PlannedTrial("", str(task), setup, attempt, control=control)
        for attempt in range(1, attempts + 1)
        for task in range(tasks)
        for setup, control in (("before", None), ("after", "before"))
    ]
    return [TrialKey.of(trial) for trial in starting_order(planned)]


def _outcomes(
    rng: random.Random, design: Design, trials: Sequence[TrialKey], drop: float
) -> dict[TrialKey, Outcome]:
    draw = POPULATIONS[design.population]
    chances = {str(task): draw(rng, design.rate) for task in range(design.tasks)}
    kept = {"before": 1, "after": 1 - drop / design.rate}
    outcomes: dict[TrialKey, Outcome] = {}
    for trial in trials:
        if rng.random() < ERROR_RATE:
            outcomes[trial] = "error"
        elif rng.random() < chances[trial.task] * kept[trial.setup]:
            outcomes[trial] = "passed"
        else:
            outcomes[trial] = "failed"
    return outcomes


def _run(
    rng: random.Random,
    rule: StoppingRule,
    order: Sequence[TrialKey],
    outcomes: dict[TrialKey, Outcome],
    workers: int,
) -> list[TrialKey]:
    """Return the trials that were started. Those that were running at the stop are paid for too."""
    started: list[TrialKey] = []
    running: list[tuple[float, TrialKey]] = []
    now = 0.0
    for trial in order:
        if len(running) == workers:
            now, ended = heapq.heappop(running)
            rule.add(_record(ended, outcomes[ended]))
        if rule.needs(trial):
            started.append(trial)
            heapq.heappush(running, (now + SECONDS[outcomes[trial]] * (0.5 + rng.random()), trial))
    for _, ended in sorted(running):
        rule.add(_record(ended, outcomes[ended]))
    return started


@cache
def _record(trial: TrialKey, outcome: Outcome) -> TrialRecord:
    return TrialRecord("", trial.task, trial.setup, trial.attempt, outcome)


def _tallies(outcomes: dict[TrialKey, Outcome], setup: str) -> dict[str, Tally]:
    ours = [(trial.task, outcome) for trial, outcome in outcomes.items() if trial.setup == setup]
    attempts = Counter(task for task, outcome in ours if outcome != "error")
    passes = Counter(task for task, outcome in ours if outcome == "passed")
    return {task: Tally(passes[task], count) for task, count in attempts.items()}


def _exact_test(outcomes: dict[TrialKey, Outcome]) -> stats.PValues:
    before, after = _tallies(outcomes, "before"), _tallies(outcomes, "after")
    return stats.p_values([Pair(before[task], after[task]) for task in before if task in after])


def shown_dearer(
    rng: random.Random, design: tuple[int, int, int], ratio: float, runs: int
) -> float:
    """Return how often the cost gate fails. Costs differ by task, and one in ten runs away."""
    tasks, before, after = design

    def attempts(usual: float, count: int) -> Attempts:
        verdicts, errors = [], []
        for _ in range(count):
            cost = usual * math.exp(rng.gauss(0, 0.4)) * (5 if rng.random() < 0.1 else 1)
            kind = errors if rng.random() < ERROR_RATE else verdicts
            kind.append(Measures(cost, None, None, None, None, {}, None))
        return Attempts(verdicts, errors)

    failed = 0
    for _ in range(runs):
        sides = {}
        for task in range(tasks):
            usual = math.exp(rng.gauss(0, 1))
            sides[str(task)] = measures.Sides(
                attempts(usual, before), attempts(usual * ratio, after)
            )
        failed += measures.estimate(sides, "cost_usd").is_above(COST_LIMIT)
    return failed / runs


def _name(design: Design) -> str:
    sides = "both sides run" if design.together else "stored baseline"
    return f"{design.tasks} x {design.attempts}, {sides}"


def main(argv: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=6_000, help="for the figures with a target")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--only-targets", action="store_true", help="leave out other sizes of run")
    options = parser.parse_args(argv)
    rng, runs, met = random.Random(options.seed), options.runs, True

    def figures(design: Design, points: int, share_of_runs: float) -> Figures:
        count = math.ceil(runs * share_of_runs)
        return simulate(rng, design, points / 100, count, options.workers)

    heading(
        f"Stopping early, from a pass rate of 80%, on {options.workers} workers",
        "false alarms",
        "trials used, no change",
        "trials used, drop of 40 points",
        "drop of 20 points caught: in full, early",
    )
    sizes = [(20, 4), *([] if options.only_targets else OTHER_DESIGNS)]
    for design in (Design(*size, together) for size in sizes for together in (False, True)):
        has_targets = (design.tasks, design.attempts) == (20, 4)
        share = 1 if has_targets else 1 / 4
        same, halved = figures(design, 0, share), figures(design, 40, share / 4)
        lower = figures(design, 20, share / 2)
        met &= same.regressed <= MAX_FALSE_ALARMS
        if has_targets:
            met &= same.used <= MOST_USED[0] and halved.used <= MOST_USED[40]
            met &= lower.regressed_in_full - lower.regressed <= MOST_POWER_LOST
        shares = (f"{found:.1%}" for found in (same.regressed, same.used, halved.used))
        row(_name(design), *shares, f"{lower.regressed_in_full:.1%}, {lower.regressed:.1%}")

    heading("False alarms with other tasks", "alike, at 50%", "mixed, at 80%")
    for design in (Design(20, 4, together) for together in (False, True)):
        others = (replace(design, rate=0.5), replace(design, population="mixed"))
        found = [figures(other, 0, 1 / 2).regressed for other in others]
        met &= max(found) <= MAX_FALSE_ALARMS
        row(_name(design), *(f"{share:.1%}" for share in found))

    heading("A limit of 25% on cost fails", "no change", "25% more", "50% more", "100% more")
    for cost_design in COST_DESIGNS:
        found = [shown_dearer(rng, cost_design, ratio, runs // 6) for ratio in (1, 1.25, 1.5, 2)]
        met &= max(found[:2]) <= MAX_FALSE_ALARMS
        row("{} x {} and {}".format(*cost_design), *(f"{share:.1%}" for share in found))

    print(
        f"\nUp to {runs:,} runs a figure, seed {options.seed}: targets {'met' if met else 'MISSED'}"
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
