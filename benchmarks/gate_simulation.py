"""How often the gate cries wolf, how often the interval is right, and what drop shows.

    python -m benchmarks.gate_simulation [--runs N] [--seed N]

Seeded, so the figures are the same on every machine. Exits 1 if a target is missed.
"""

import argparse
import math
import random
import sys
from collections.abc import Callable, Sequence

from pytest_youbencha.analysis import stats
from pytest_youbencha.analysis.stats import Pair, Tally

DESIGNS = [
    (1, 5),
    (1, 10),
    (1, 20),
    (3, 5),
    (5, 3),
    (10, 1),
    (10, 3),
    (10, 10),
    (20, 4),
    (50, 1),
    (50, 4),
]
"""Tasks and attempts."""
MAX_FALSE_ALARMS = 0.05
MIN_COVERAGE = 0.93
POWER = 0.8
BASELINE_RATE = 0.8

Population = Callable[[random.Random, float], float]
"""Draws one task's chance of passing, from tasks whose mean is given."""


def _mixed(rng: random.Random, mean: float) -> float:
    return rng.betavariate(1.5 * mean, 1.5 * (1 - mean)) if 0 < mean < 1 else mean


POPULATIONS: dict[str, Population] = {
    "alike": lambda rng, mean: mean,
    "mixed": _mixed,
    "always or never": lambda rng, mean: float(rng.random() < mean),
}


def attempt(rng: random.Random, chances: Sequence[float], attempts: int) -> list[Tally]:
    return [Tally(sum(rng.random() < p for _ in range(attempts)), attempts) for p in chances]


def regresses(
    rng: random.Random, chances: Sequence[float], attempts: int, kept: float = 1, setups: int = 1
) -> bool:
    """Whether any setup is found to regress when each task keeps this share of its passes."""
    drops = []
    for _ in range(setups):
        before = attempt(rng, chances, attempts)
        after = attempt(rng, [chance * kept for chance in chances], attempts)
        drops.append(stats.p_values(list(map(Pair, before, after))).drop)
    return stats.significant(min(stats.holm(drops)))


def false_alarms(
    rng: random.Random, population: Population, tasks: int, attempts: int, setups: int, runs: int
) -> float:
    """At a pass rate of one half, where results vary most."""
    draws = ([population(rng, 0.5) for _ in range(tasks)] for _ in range(runs))
    return sum(regresses(rng, chances, attempts, setups=setups) for chances in draws) / runs


def coverage(
    rng: random.Random, population: Population, tasks: int, attempts: int, runs: int
) -> float:
    """The true rate is drawn evenly from 0 to 1. A lone task's interval is about that task."""
    covered = 0
    for _ in range(runs):
        mean = rng.random()
        chances = [population(rng, mean) for _ in range(tasks)]
        low, high = stats.interval(attempt(rng, chances, attempts))
        covered += low <= (chances[0] if tasks == 1 else mean) <= high
    return covered / runs


def lowest_coverage(size: int) -> tuple[float, float]:
    """Exact, for independent trials: the worst of the rates 5%, 10% ... 95%, and which."""
    intervals = [stats.wilson(passed / size, size) for passed in range(size + 1)]

    def covered(rate: float) -> float:
        return sum(
            math.comb(size, passed) * rate**passed * (1 - rate) ** (size - passed)
            for passed, (low, high) in enumerate(intervals)
            if low <= rate <= high
        )

    return min((round(covered(step / 20), 9), step / 20) for step in range(1, 20))


def drop_caught(
    rng: random.Random, population: Population, tasks: int, attempts: int, runs: int
) -> str:
    """The smallest true drop, in steps of 5 points, that is caught often enough."""
    for points in range(5, round(BASELINE_RATE * 100) + 1, 5):
        kept = 1 - points / 100 / BASELINE_RATE
        draws = ([population(rng, BASELINE_RATE) for _ in range(tasks)] for _ in range(runs))
        if sum(regresses(rng, chances, attempts, kept) for chances in draws) >= POWER * runs:
            return str(points)
    return "none"


def drop_seen(tasks: int, attempts: int) -> str:
    """What the gate itself prints, for a baseline whose passes are spread evenly."""
    passes = round(BASELINE_RATE * tasks * attempts)
    before = [Tally((passes + task) // tasks, attempts) for task in range(tasks)]
    drop = stats.detectable_drop([Pair(tally, tally) for tally in before], stats.LEVEL)
    return "none" if drop is None else f"{drop * 100:.0f}"


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    row("Tasks x attempts", *columns)
    print("|---" * (len(columns) + 1) + "|")


def main(argv: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000, help="simulated runs for each figure")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args(argv)
    rng, runs, kinds, met = random.Random(options.seed), options.runs, POPULATIONS.values(), True

    heading("'regressed' with no real change", *POPULATIONS, "alike, 4 setups")
    for tasks, attempts in DESIGNS:
        found = [false_alarms(rng, kind, tasks, attempts, 1, runs) for kind in kinds]
        found.append(false_alarms(rng, POPULATIONS["alike"], tasks, attempts, 4, runs))
        met &= max(found) <= MAX_FALSE_ALARMS
        row(f"{tasks} x {attempts}", *(f"{share:.1%}" for share in found))

    heading("The 95% interval covers the true rate", *POPULATIONS, "worst single rate")
    for tasks, attempts in DESIGNS:
        found = [coverage(rng, kind, tasks, attempts, runs) for kind in kinds]
        met &= min(found) >= MIN_COVERAGE
        worst = "{:.1%} at {:.0%}".format(*lowest_coverage(attempts if tasks == 1 else tasks))
        row(f"{tasks} x {attempts}", *(f"{share:.1%}" for share in found), worst)

    caught = [f"caught {POWER:.0%} of the time: {name}" for name in POPULATIONS]
    heading(f"Drops from {BASELINE_RATE:.0%}, in points", "significant once seen", *caught)
    for tasks, attempts in DESIGNS:
        drops = [drop_caught(rng, kind, tasks, attempts, max(1, runs // 5)) for kind in kinds]
        row(f"{tasks} x {attempts}", drop_seen(tasks, attempts), *drops)

    print(f"\n{runs:,} runs a figure, seed {options.seed}: targets {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
