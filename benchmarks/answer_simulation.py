"""How often each part of a comparison's answer is wrong, also in a run that is extended.

    python -m benchmarks.answer_simulation [--runs N] [--seed N] [TABLE ...]

Seeded, so the figures are the same on every machine. Exits 1 if a target is missed.
"""

import argparse
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from statistics import fmean

from pytest_youbencha.analysis import change, findings, looks, stats
from pytest_youbencha.analysis.choice import choose
from pytest_youbencha.analysis.comparison import level_for, verdict_of
from pytest_youbencha.analysis.findings import Evidence, Findings
from pytest_youbencha.analysis.leaderboard import leaderboard
from pytest_youbencha.analysis.measures import Sides
from pytest_youbencha.analysis.run import Attempts, Measures
from pytest_youbencha.analysis.stats import Pair, Tally
from pytest_youbencha.results.record import Outcome, TrialRecord

DESIGNS = [(5, 3), (10, 2), (20, 4), (50, 4)]
"""Tasks, and attempts at the first look."""
LOOKS = 3
"""Each doubles the attempts."""
MAX_WRONG = 0.05
MIN_COVERAGE = 0.94
MARGIN = change.MARGIN

Chances = Sequence[float]
"""Each task's chance of passing."""


def tasks_like_real_ones(rng: random.Random, tasks: int, mean: float = 0.65) -> list[float]:
    """Draw tasks of which most always pass or always fail, with room to drop by the margin."""
    while True:
        size = rng.uniform(0.2, 0.4)
        chances = [rng.betavariate(size * mean, size * (1 - mean)) for _ in range(tasks)]
        if fmean(chances) > 2 * MARGIN:
            return chances


def thinly_worse(chances: Chances, drop: float) -> list[float]:
    """Take the same share of its passes from every task."""
    kept = 1 - drop / fmean(chances)
    return [chance * kept for chance in chances]


def broken(chances: Chances, drop: float) -> list[float]:
    """Take all passes from as few tasks as make up the drop."""
    left, after = drop * len(chances), []
    for chance in chances:
        after.append(max(0.0, chance - left))
        left -= chance - after[-1]
    return after


Worsen = Callable[[Chances, float], list[float]]
DROPS: list[Worsen] = [thinly_worse, broken]


def _sizes(attempts: int) -> list[int]:
    return [attempts << look for look in range(LOOKS)]


def _extended(pairs: Sequence[Pair], rng: random.Random, sides: Sequence[Chances], attempts: int):
    """Return the pairs with further attempts, up to so many."""
    return [
        Pair(
            *(
                Tally(passed + sum(rng.random() < chance for _ in range(attempts - made)), attempts)
                for (passed, made), chance in zip(pair, chances, strict=True)
            )
        )
        for pair, *chances in zip(pairs, *sides, strict=True)
    ]


def _looks_at(rng: random.Random, sides: Sequence[Chances], sizes: Sequence[int]) -> Iterator:
    pairs = [Pair(Tally(0, 0), Tally(0, 0))] * len(sides[0])
    for size in sizes:
        pairs = _extended(pairs, rng, sides, size)
        yield pairs


def coverage(
    rng: random.Random, tasks: int, attempts: int, worsen: Worsen, drop: float, runs: int
) -> tuple[float, float]:
    """Return how often the interval has the true change: at the first look, and at every look."""
    first = every = 0
    for _ in range(runs):
        before = tasks_like_real_ones(rng, tasks)
        seen = _looks_at(rng, (before, worsen(before, drop)), _sizes(attempts))
        bounds = [stats.change_interval(pairs, looks.tail(n)) for n, pairs in enumerate(seen, 1)]
        covered = [low <= -drop <= high for low, high in bounds]
        first += covered[0]
        every += all(covered)
    return first / runs, every / runs


def falsely_worse(
    rng: random.Random, tasks: int, attempts: int, runs: int
) -> tuple[float, float, float]:
    """Return how often an equal setup is called worse.

    That is at the first look, at any look, and at any look if each were taken for the first.
    """
    first = ever = naive = 0
    for _ in range(runs):
        chances = tasks_like_real_ones(rng, tasks)
        p = [stats.p_values(at).drop for at in _looks_at(rng, [chances] * 2, _sizes(attempts))]
        verdicts = [verdict_of(p[n], None, fell=True, earlier=p[:n]) for n in range(LOOKS)]
        first += verdicts[0] == "regressed"
        ever += "regressed" in verdicts
        naive += stats.significant(min(p))
    return first / runs, ever / runs, naive / runs


def wrongly_chosen(
    rng: random.Random, tasks: int, attempts: int, cheaper: int, runs: int, drop: float = MARGIN
) -> tuple[float, float]:
    """Return how often one of the cheaper setups is chosen: at the first look, and at any."""
    first = ever = 0
    for run in range(runs):
        best = tasks_like_real_ones(rng, tasks)
        setups = {"best": best} | {f"cheap{n}": DROPS[run % 2](best, drop) for n in range(cheaper)}
        records: list[TrialRecord] = []
        made = 0
        for size in _sizes(attempts):
            for (setup, chances), attempt in product(setups.items(), range(made + 1, size + 1)):
                known = {"cost_usd": 2 if setup == "best" else 1, "planned_attempts": size}
                for task, chance in enumerate(chances):
                    outcome: Outcome = "passed" if rng.random() < chance else "failed"
                    records.append(TrialRecord("", str(task), setup, attempt, outcome, **known))
            choice = choose(records, leaderboard(records), MARGIN)
            if choice and choice.chosen and choice.chosen.setup != "best":
                first += not made
                ever += 1
                break
            made = size
    return first / runs, ever / runs


def _cost(rng: random.Random, usual: float) -> float:
    """Draw a cost that varies as real ones do, and runs away in one attempt of twenty."""
    return usual * rng.lognormvariate(0, 0.3) * (5 if rng.random() < 0.05 else 1)


def false_findings(
    rng: random.Random, tasks: int, attempts: int, runs: int, habits: int = 0
) -> dict[str, tuple[float, float]]:
    """Return how often equal setups differ in cost, and in any of so many habits.

    Each is at the first look, and at any. 3% of attempts are errors, which may be costly too.
    """
    counts = {"cost": [0, 0], "behaviour": [0, 0]}
    pairs = {str(task): Pair(Tally(1, 2), Tally(1, 2)) for task in range(tasks)}
    for _ in range(runs):
        usual = [rng.lognormvariate(-1, 1) for _ in pairs]
        shares = [rng.uniform(0.1, 0.9) for _ in range(habits)]
        likely = [
            {f"command c{n}": rng.betavariate(2 * s, 2 * (1 - s)) for n, s in enumerate(shares)}
            | {f"read {task}/{n}": 0.5 for n in range(min(habits, 2))}
            for task in pairs
        ]
        made = {task: ([], []) for task in pairs}
        history, found = [], []
        for size in _sizes(attempts):
            for both, cost, chances in zip(made.values(), usual, likely, strict=True):
                for side in both:
                    side += (_attempt(rng, cost, chances) for _ in range(size - len(side)))
            sides = {task: Sides(*map(_by_outcome, both)) for task, both in made.items()}
            history.append(Evidence(pairs, sides, []))
            found.append(Findings.of(history))
        for name, shown in (
            ("cost", [one.cost_is_shown for one in found]),
            ("behaviour", [bool(one.shown_habits) for one in found]),
        ):
            counts[name][0] += shown[0]
            counts[name][1] += any(shown)
    return {name: (first / runs, ever / runs) for name, (first, ever) in counts.items()}


def _attempt(rng: random.Random, usual: float, habits: dict[str, float]) -> tuple[bool, Measures]:
    did = [label for label, chance in habits.items() if rng.random() < chance]
    return rng.random() < 0.03, Measures(_cost(rng, usual), None, None, None, None, {}, None, did)


def _by_outcome(attempts: Sequence[tuple[bool, Measures]]) -> Attempts:
    verdicts = [measures for is_error, measures in attempts if not is_error]
    return Attempts(verdicts, [measures for is_error, measures in attempts if is_error])


def settled(rng: random.Random, tasks: int, attempts: int, runs: int) -> float:
    """Return how often the suggested attempts rule out the margin, or show the drop.

    The true drop is anything from none to the margin. Runs that get no suggestion do not count.
    """
    outcomes = []
    for _ in range(runs):
        before = tasks_like_real_ones(rng, tasks)
        sides = before, thinly_worse(before, rng.uniform(0, MARGIN))
        [pairs] = _looks_at(rng, sides, [attempts])
        found = change.in_passes(pairs)
        if found.largest_drop < MARGIN or stats.significant(found.p.drop):
            continue
        evidence = Evidence(dict(enumerate(pairs)), {}, [])
        ways = [findings.attempts_to_rule_out(evidence, MARGIN, looks.tail(2))]
        if found.change < 0:
            ways.append(findings.attempts_to_show(evidence, level_for(1, 2)))
        if needed := min(filter(None, ways), default=None):
            then = change.in_passes(_extended(pairs, rng, sides, needed), looks.tail(2))
            outcomes.append(then.largest_drop < MARGIN or then.p.drop <= level_for(1, 2))
    return fmean(outcomes)


def _row(design: tuple[int, int], *shares: float) -> None:
    print(f"| {design[0]} x {design[1]} | {' | '.join(f'{s:.1%}' for s in shares)} |", flush=True)


def passes_table(rng: random.Random, runs: int) -> bool:
    print("Covers, worst case: first, every look | Worse: first, any, any if unadjusted | Settled")
    met = True
    for design in DESIGNS:
        cases = [(broken, 0.0), (thinly_worse, MARGIN), (broken, MARGIN)]
        covered = [coverage(rng, *design, *case, runs) for case in cases]
        first, every = map(min, zip(*covered, strict=True))
        worse = falsely_worse(rng, *design, runs)
        _row(design, first, every, *worse, settled(rng, *design, runs // 4))
        met &= every >= MIN_COVERAGE and worse[1] <= MAX_WRONG
    return met


def choice_table(rng: random.Random, runs: int) -> bool:
    print("Worse by the margin, and chosen: first, any look | The same of 3 | Equal, and chosen")
    met = True
    for design in DESIGNS:
        wrong = [*wrongly_chosen(rng, *design, 1, runs // 4)]
        wrong += wrongly_chosen(rng, *design, 3, runs // 20)
        _row(design, *wrong, *wrongly_chosen(rng, *design, 1, runs // 20, drop=0))
        met &= max(wrong) <= MAX_WRONG
    return met


def findings_table(rng: random.Random, runs: int) -> bool:
    print("False finding of cost: first, any look | Of behaviour: first, any look")
    met = True
    # The largest design would take longer than all the rest.
    for design in DESIGNS[:-1]:
        wrong = [*false_findings(rng, *design, runs // 4)["cost"]]
        wrong += false_findings(rng, *design, runs // 10, habits=20)["behaviour"]
        _row(design, *wrong)
        met &= max(wrong) <= MAX_WRONG
    return met


TABLES = {"passes": passes_table, "choice": choice_table, "findings": findings_table}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--runs", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"there is no table {min(unknown)}")
    names = options.tables or TABLES
    met = [TABLES[name](random.Random(options.seed), options.runs) for name in names]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
