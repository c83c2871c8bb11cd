"""Compares a run with a baseline, setup by setup."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.results.rules import Baseline
from pytest_youbencha.results.run import facets, tallies
from pytest_youbencha.stats import exact
from pytest_youbencha.stats.exact import Pair
from pytest_youbencha.stats.rates import pass_rate

Verdict = Literal["regressed", "improved", "inconclusive"]


@dataclass(frozen=True)
class Difference:
    """Something besides the results that is not the same in both runs."""

    what: str
    before: str | None
    after: str | None
    tasks: Sequence[str]


@dataclass(frozen=True)
class Comparison:
    setup: str
    verdict: Verdict
    p_value: float
    """One-sided, in the direction in which the passes moved."""
    adjusted_p_value: float
    """After allowing for the other setups. This one decides."""
    tasks: Mapping[str, Pair]
    detectable_drop: float | None
    differences: Sequence[Difference]
    inputs_known: bool
    """Whether both runs recorded their inputs, so that `differences` can tell anything."""
    baseline_only: Sequence[str]
    run_only: Sequence[str]

    @property
    def before(self) -> float:
        return pass_rate(pair.before for pair in self.tasks.values())

    @property
    def after(self) -> float:
        return pass_rate(pair.after for pair in self.tasks.values())

    @property
    def moved(self) -> dict[str, Pair]:
        """The largest move first, falls before rises."""
        moves = {task: after.rate - before.rate for task, (before, after) in self.tasks.items()}
        order = sorted(moves, key=lambda task: (moves[task] > 0, -round(abs(moves[task]), 9)))
        return {task: self.tasks[task] for task in order if moves[task]}


def level_for(setups: int) -> float:
    """What one setup's p value must reach when the others have not moved."""
    return exact.LEVEL / setups


def compare(records: Sequence[TrialRecord], baseline: Baseline) -> list[Comparison]:
    now, now_facets = tallies(records), facets(records)
    paired = baseline.pairs(now)
    tests = [exact.p_values(list(tasks.values())) for tasks in paired.values()]
    drops = exact.holm([test.drop for test in tests])
    rises = exact.holm([test.rise for test in tests])
    comparisons = []
    for (setup, tasks), test, drop, rise in zip(paired.items(), tests, drops, rises, strict=True):
        fell = test.drop <= test.rise
        adjusted = drop if fell else rise
        direction: Verdict = "regressed" if fell else "improved"
        earlier = baseline.facets.get(setup, {})
        comparisons.append(
            Comparison(
                setup,
                verdict=direction if exact.significant(adjusted) else "inconclusive",
                p_value=min(test),
                adjusted_p_value=adjusted,
                tasks=tasks,
                detectable_drop=exact.detectable_drop(list(tasks.values()), level_for(len(paired))),
                differences=_differences(tasks, earlier, now_facets[setup]),
                inputs_known=any(earlier.get(t) and now_facets[setup][t] for t in tasks),
                baseline_only=sorted(baseline.tallies[setup].keys() - tasks.keys()),
                run_only=sorted(now[setup].keys() - tasks.keys()),
            )
        )
    return comparisons


def _differences(
    tasks: Iterable[str],
    before: Mapping[str, Mapping[str, str]],
    after: Mapping[str, Mapping[str, str]],
) -> list[Difference]:
    found = defaultdict(list)
    for task in tasks:
        old, new = before.get(task), after.get(task)
        if old and new:
            for name in sorted(old.keys() | new.keys()):
                if old.get(name) != new.get(name):
                    found[name, old.get(name), new.get(name)].append(task)
    differences = [Difference(*change, where) for change, where in found.items()]
    return sorted(differences, key=lambda difference: difference.what)
