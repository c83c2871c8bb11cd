"""Compares a run with a baseline, setup by setup."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_youbencha.reports.run import Tallies, by_cell, has_verdict, tallies
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.stats import exact
from pytest_youbencha.stats.exact import Pair
from pytest_youbencha.stats.rates import pass_rate

Facets = dict[str, dict[str, dict[str, str]]]
"""What could affect the trials: by setup, task and facet."""
Verdict = Literal["regressed", "improved", "inconclusive"]


@dataclass(frozen=True)
class Baseline:
    """All that a comparison needs of an earlier run."""

    name: str
    tallies: Tallies
    facets: Facets

    @classmethod
    def of(cls, name: str, records: Sequence[TrialRecord]) -> "Baseline":
        return cls(name, tallies(records), facets(records))

    def pairs(self, now: Tallies) -> dict[str, dict[str, Pair]]:
        """By setup and task, for the setups that have a task with a verdict in both runs."""
        return {
            setup: {task: Pair(self.tallies[setup][task], tasks[task]) for task in sorted(shared)}
            for setup, tasks in sorted(now.items())
            if (shared := tasks.keys() & self.tallies.get(setup, {}).keys())
        }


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


def facets(records: Iterable[TrialRecord]) -> Facets:
    return {
        setup: {
            task: {name: ", ".join(values) for name, values in facet_values(cell).items()}
            for task, cell in tasks.items()
        }
        for setup, tasks in by_cell(filter(has_verdict, records)).items()
    }


def facet_values(records: Sequence[TrialRecord]) -> dict[str, list[str]]:
    """Each facet's values in these trials: one, unless something changed between them."""
    known = [record.identity for record in records if record.identity]
    names = sorted({name for identity in known for name in identity} - {"attempt"})
    return {name: sorted({identity.get(name, "none") for identity in known}) for name in names}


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
