"""How often `--yb-ablate` finds a section that matters, and how often it marks one that does not.

    python -m benchmarks.ablation_simulation [--runs N] [--seed N]

It uses the draw and the analysis that a real run does. Seeded, so the figures are the same on
every machine. Exits 1 if a target is missed.
"""

import argparse
import random
import sys
from collections.abc import Sequence

from pytest_youbencha.analysis.ablation import SectionEffect, ablation_of
from pytest_youbencha.analysis.adherence import attempts_to_confirm, confirms
from pytest_youbencha.analysis.change import MARGIN
from pytest_youbencha.analysis.comparison import of_variants
from pytest_youbencha.core.trial import Draw
from pytest_youbencha.planning.edits import group_of, half_of
from pytest_youbencha.results.record import TrialRecord

SECTIONS, TASKS, ATTEMPTS = 12, 20, 8
PASS_RATE, WORTH, DEARER = 0.7, 0.25, 1.25
LOG_COST_DEVIATION = 0.3
REAL = 0.3
SPREADS = {"as all-or-nothing as real ones": REAL, "more mixed": 1.5}
"""The sum of the two parameters of the beta distribution of the tasks' pass rates."""
FINDS_GAIN, FINDS_COST, FALSE_ALARMS = 0.85, 0.8, 0.05

_TITLES = dict.fromkeys((f"Section {number}" for number in range(SECTIONS)), 100)
_HELPFUL, _COSTLY = list(_TITLES)[:2]


def _tasks(rng: random.Random, spread: float) -> list[tuple[str, float, float]]:
    """Return each task's name, chance of passing and usual cost."""
    shape = spread * PASS_RATE, spread * (1 - PASS_RATE)
    return [(f"task{n}", rng.betavariate(*shape), rng.lognormvariate(0, 1)) for n in range(TASKS)]


def _attempt(
    rng: random.Random, task: str, attempt: int, chance: float, usd: float, **more: object
) -> TrialRecord:
    fields = {"setup": "agent", "cost_usd": usd * rng.lognormvariate(0, LOG_COST_DEVIATION)} | more
    outcome = "passed" if rng.random() < chance else "failed"
    return TrialRecord(id="", task=task, attempt=attempt, outcome=outcome, **fields)


def ablated(rng: random.Random, spread: float, *, has_effects: bool) -> Sequence[SectionEffect]:
    """Simulate a run. With effects, the first section is worth WORTH and the second is dear."""
    records = []
    for task, chance, usd in _tasks(rng, spread):
        seed = rng.random()
        groups = dict.fromkeys(group_of(attempt, ATTEMPTS) for attempt in range(1, ATTEMPTS + 1))
        for group in groups:
            having = {title: half_of(group, f"{seed}{title}") for title in _TITLES}
            for attempt in group:
                withheld = [title for title in _TITLES if attempt not in having[title]]
                kept = 1 - WORTH / PASS_RATE if has_effects and _HELPFUL in withheld else 1
                times = DEARER if has_effects and _COSTLY not in withheld else 1
                draw = Draw("AGENTS.md", _TITLES, withheld, group.start)
                records.append(_attempt(rng, task, attempt, chance * kept, usd * times, draw=draw))
    ablation = ablation_of(records)
    assert ablation
    return ablation.sections


def power(rng: random.Random, spread: float, runs: int) -> tuple[float, float, float]:
    """Return how often each of the two sections is found, and how often any other is marked."""
    gains = costs = others = 0
    for _ in range(runs):
        helpful, costly, *idle = ablated(rng, spread, has_effects=True)
        gains += helpful.moves_passes and helpful.verdict == "keep"
        costs += costly.moves_cost and costly.verdict == "drop"
        others += any(section.verdict != "unknown" for section in idle)
    return gains / runs, costs / runs, others / runs


def false_alarms(rng: random.Random, spread: float, runs: int) -> tuple[float, float]:
    """Return how often any section is marked when none has an effect: for passes, and for cost."""
    passes = costs = 0
    for _ in range(runs):
        sections = ablated(rng, spread, has_effects=False)
        passes += any(section.moves_passes for section in sections)
        costs += any(section.moves_cost for section in sections)
    return passes / runs, costs / runs


def confirmed(rng: random.Random, spread: float, drop: float, runs: int) -> float:
    """Return how often a pruned file that passes `drop` less often is confirmed."""
    count = 0
    for _ in range(runs):
        records, tasks = [], _tasks(rng, spread)
        kept = 1 - drop * TASKS / sum(chance for _, chance, _ in tasks)
        for task, chance, usd in tasks:
            for attempt in range(1, attempts_to_confirm(TASKS, MARGIN) + 1):
                pruned = {"setup": "pruned", "control": "agent"}
                records.append(_attempt(rng, task, attempt, chance, usd))
                records.append(_attempt(rng, task, attempt, chance * kept, usd, **pruned))
        count += confirms(of_variants(records)[0], MARGIN)
    return count / runs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    runs, is_met = options.runs, True
    print(f"{SECTIONS} sections, {TASKS} tasks, {TASKS * ATTEMPTS} trials; {runs:,} runs a figure")
    for name, spread in SPREADS.items():
        rng = random.Random(options.seed)
        gain, cost, others = power(rng, spread, runs)
        for_passes, for_cost = false_alarms(rng, spread, runs)
        harmless, harmful = (confirmed(rng, spread, drop, runs) for drop in (0, MARGIN))
        print(f"\nTasks {name}")
        print(f"  a section worth {WORTH * 100:.0f} points is found   {gain:6.1%}")
        print(f"  one that costs {DEARER - 1:.0%} more is found     {cost:6.1%}")
        print(f"  beside them, any other is marked     {others:6.1%}")
        print(f"  no effect: any is marked for passes  {for_passes:6.1%}")
        print(f"  no effect: any is marked for cost    {for_cost:6.1%}")
        print(f"  a harmless cut is confirmed          {harmless:6.1%}")
        print(f"  one that loses the margin is         {harmful:6.1%}", flush=True)
        if spread == REAL:
            is_met &= gain >= FINDS_GAIN and cost >= FINDS_COST
        is_met &= max(for_passes, for_cost, harmful) <= FALSE_ALARMS
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
