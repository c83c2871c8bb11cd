"""How often a history has a mark though nothing changed, and how soon a true change gets one.

    python -m benchmarks.history_simulation [--histories N] [--seed N]

Seeded, so the figures are the same on every machine. Exits 1 if a target is missed.
"""

import argparse
import math
import random
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from benchmarks.gate_simulation import attempt, row
from pytest_youbencha.analysis.history import mean_cost
from pytest_youbencha.analysis.marks import RUNS, Evidence, Finding, Watch
from pytest_youbencha.store.runs import RunInfo

MAX_FALSE_MARKS = 0.05
RATE = 0.65
COST_SPREAD, TASK_COST_SPREAD = 0.3, 0.7
"""Of the logarithm of cost: within a task, and between tasks."""
CHANGE_AT = 10
_RUN = RunInfo("", "", "", None, {}, 0)


@dataclass(frozen=True)
class Design:
    tasks: int = 20
    attempts: int = 4
    setups: int = 1
    evenness: float = 0.3
    """The sum of the two parameters of the tasks' beta distribution. Real ones have 0.2 to 0.4."""
    odd_costs: float = 0.0
    """The share of attempts that cost ten times as much, or a hundredth."""


NO_CHANGE = {
    "20 x 4": Design(),
    "20 x 1": Design(attempts=1),
    "5 x 3": Design(5, 3),
    "50 x 2": Design(50, 2),
    "10 x 4, 3 setups": Design(10, setups=3),
    "20 x 4, tasks that vary more": Design(evenness=10),
    "10 x 2, 2% of costs far out": Design(10, 2, odd_costs=0.02),
}


def history(
    rng: random.Random, design: Design, runs: int = RUNS, drop: float = 0, dearer: float = 0
) -> Iterator[list[Finding]]:
    """Yield each run's findings. From `CHANGE_AT` on, passes are `drop` lower on average."""
    alpha, beta = design.evenness * RATE, design.evenness * (1 - RATE)
    chances = [rng.betavariate(alpha, beta) for _ in range(design.tasks)]
    usual = [rng.gauss(0, TASK_COST_SPREAD) for _ in chances]
    watch = Watch()

    def cost(centre: float) -> float:
        odd = rng.choice((10, 0.01)) if rng.random() < design.odd_costs else 1
        return odd * rng.lognormvariate(centre, COST_SPREAD)

    def evidence(setup: int) -> Evidence:
        tallies = {str(n): t for n, t in enumerate(attempt(rng, chances, design.attempts))}
        costs = {str(n): [cost(c) for _ in range(design.attempts)] for n, c in enumerate(usual)}
        return Evidence(_RUN, str(setup), tallies, costs)

    for number in range(runs):
        if number == CHANGE_AT:
            kept = max(0, 1 - drop / fmean(chances))
            chances = [chance * kept for chance in chances]
            usual = [centre + math.log1p(dearer) for centre in usual]
        yield watch.add([evidence(setup) for setup in range(design.setups)])


def false_marks(rng: random.Random, design: Design, histories: int) -> float:
    """Return the share of histories with any mark, of passes or of cost."""
    return fmean(
        any(finding.marks for run in history(rng, design) for finding in run)
        for _ in range(histories)
    )


def power(
    rng: random.Random, design: Design, histories: int, drop: float = 0, dearer: float = 0
) -> list[float]:
    """Return the shares that are marked within 1, 2, 4 and 8 runs, and that are red after 12."""
    found = []
    for _ in range(histories):
        after = [run for [run] in history(rng, design, CHANGE_AT + 12, drop, dearer)][CHANGE_AT:]
        kind = "worse" if drop else "dearer"
        marked = [any(mark.kind == kind for mark in run.marks) for run in after]
        found.append([*(any(marked[:n]) for n in (1, 2, 4, 8)), bool(after[-1].still_worse)])
    return [fmean(column) for column in zip(*found, strict=True)]


def cost_coverage(rng: random.Random, tasks: int, samples: int) -> float:
    truth, covered = math.exp((COST_SPREAD**2 + TASK_COST_SPREAD**2) / 2), 0
    for _ in range(samples):
        centres = [rng.gauss(0, TASK_COST_SPREAD) for _ in range(tasks)]
        found = mean_cost([[rng.lognormvariate(c, COST_SPREAD) for _ in range(4)] for c in centres])
        if found and found.interval:
            covered += found.interval[0] <= truth <= found.interval[1]
    return covered / samples


def main(argv: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=600, help="a third as many for power")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args(argv)
    rng, histories, met = random.Random(options.seed), options.histories, True

    print(f"| No change, tasks x attempts | Histories of {RUNS} runs with a mark |\n|---|--:|")
    for name, design in NO_CHANGE.items():
        share = false_marks(rng, design, histories)
        met &= share <= MAX_FALSE_MARKS
        row(name, f"{share:.1%}")

    print(f"\n| Change after {CHANGE_AT} runs | Marked at once | In 2 | In 4 | In 8 | Red at 12 |")
    print("|---|--:|--:|--:|--:|--:|")
    usual, few = Design(), max(1, histories // 3)
    for design, drop in (usual, 0.05), (usual, 0.1), (usual, 0.2), (Design(attempts=1), 0.2):
        shares = (f"{share:.0%}" for share in power(rng, design, few, drop))
        row(f"{design.tasks} x {design.attempts}, {drop * 100:.0f} points worse", *shares)
    shares = (f"{share:.0%}" for share in power(rng, usual, few, dearer=0.2))
    row("20 x 4, 20% dearer", *shares)

    for tasks in (5, 20):
        print(f"\nThe interval of cost covers {cost_coverage(rng, tasks, 4000):.1%}: {tasks} tasks")
    print(f"\n{histories:,} histories, seed {options.seed}: target {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
