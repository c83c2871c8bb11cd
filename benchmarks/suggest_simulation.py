"""How often `yb suggest` writes a patch, for edits that do nothing and for edits that help.

    python -m benchmarks.suggest_simulation [--runs N] [--seed N]

Each run splits a project's tasks, chooses the attempts and decides as the command does. Only the
attempts' outcomes and costs are drawn. Seeded, so the figures are the same on every machine.
Exits 1 if a target is missed.
"""

import argparse
import math
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pytest_youbencha.analysis.change import MARGIN
from pytest_youbencha.analysis.comparison import of_variants
from pytest_youbencha.analysis.confirmation import Confirmation, attempts_for_the_test
from pytest_youbencha.authoring.suggest.ledger import Ledger
from pytest_youbencha.core.trial import Source, Task
from pytest_youbencha.results.record import TrialRecord

MOST_FALSE, LEAST_FOUND = 0.05, 0.70
_GAIN = 0.30

Effect = Callable[[list[float], random.Random], list[float]]
"""From each task's chance of passing without the edit, to that with it."""


def nothing(chances: list[float], rng: random.Random) -> list[float]:
    return chances


def helps_everywhere(chances: list[float], rng: random.Random) -> list[float]:
    """Take the same share of its failures from every task."""
    share = _GAIN / (1 - fmean(chances))
    return [chance + (1 - chance) * share for chance in chances]


def mends_some_tasks(chances: list[float], rng: random.Random) -> list[float]:
    """Make some tasks always pass. They may lie in either half."""
    left, after = _GAIN * len(chances), list(chances)
    for index in rng.sample(range(len(chances)), len(chances)):
        after[index] = min(1.0, chances[index] + left)
        left -= after[index] - chances[index]
    return after


def worse_by_the_margin(chances: list[float], rng: random.Random) -> list[float]:
    """Take the same share of its passes from every task."""
    return [chance * (1 - MARGIN / fmean(chances)) for chance in chances]


class Case(NamedTuple):
    title: str
    effect: Effect = nothing
    cost: float = 1.0
    tasks: int = 20
    alikeness: float = 0.3
    """The sum of the parameters of the chances' beta distribution. Real tasks have 0.2 to 0.4."""
    target: tuple[float, float] = (0.0, MOST_FALSE)


CASES = [
    Case("does nothing"),
    Case("does nothing", tasks=6),
    Case("does nothing", tasks=60),
    Case("does nothing", alikeness=5),
    Case("30 points, spread over all tasks", helps_everywhere, target=(LEAST_FOUND, 1)),
    Case("30 points, in a few tasks", mends_some_tasks, target=(LEAST_FOUND, 1)),
    Case("30 points, spread over all tasks", helps_everywhere, 1, 20, 5, (LEAST_FOUND, 1)),
    Case("25% cheaper", cost=0.75, target=(0, 1)),
    Case("25% cheaper, 10 points worse", worse_by_the_margin, 0.75),
]


def _held_back(tasks: int) -> list[int]:
    named = [Task(str(n), Path(), Path(), Source(""), f"Task {n}", ()) for n in range(tasks)]
    with tempfile.TemporaryDirectory() as empty:
        return [int(task.name) for task in Ledger(Path(empty)).split(named).second]


def _chances(case: Case, rng: random.Random) -> list[float]:
    """Draw tasks that pass about half the time, with room for the gain and for the drop."""
    while True:
        chances = [rng.betavariate(*[case.alikeness / 2] * 2) for _ in range(case.tasks)]
        if 2 * MARGIN < fmean(chances) < 1 - _GAIN:
            return chances


def simulate(case: Case, runs: int, seed: int = 1) -> Counter[str | None]:
    """Count the runs by the way in which they led to a patch."""
    rng, second = random.Random(seed), _held_back(case.tasks)
    attempts = attempts_for_the_test(len(second), MARGIN)
    ways = Counter[str | None]()
    for _ in range(runs):
        before = _chances(case, rng)
        sides = [("before", before, 1.0), ("after", case.effect(before, rng), case.cost)]
        records = []
        for task in second:
            usual_cost = rng.lognormvariate(-1, 0.7)
            for side, chances, factor in sides:
                for attempt in range(1, attempts + 1):
                    record = TrialRecord(
                        f"{task}-{side}-{attempt}",
                        str(task),
                        side,
                        attempt,
                        "passed" if rng.random() < chances[task] else "failed",
                        cost_usd=usual_cost * factor * math.exp(rng.gauss(0, 0.3)),
                        control="before" if side == "after" else None,
                    )
                    records.append(record)
        [comparison] = of_variants(records)
        ways[Confirmation.of(comparison, MARGIN).gain] += 1
    return ways


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print("| The edit | Tasks | Beta's a + b | Patch | For passes | For cost | |")
    print("|---|--:|--:|--:|--:|--:|---|")
    missed = False
    for case in CASES:
        ways = simulate(case, options.runs, options.seed)
        by_passes, by_cost = (ways[way] / options.runs for way in ("passes", "cost"))
        is_met = case.target[0] <= by_passes + by_cost <= case.target[1]
        missed |= not is_met
        print(
            f"| {case.title} | {case.tasks} | {case.alikeness:g} | {by_passes + by_cost:.1%} | "
            f"{by_passes:.1%} | {by_cost:.1%} | {'' if is_met else 'MISSED'} |",
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
