"""What two sides' attempts show about passes, cost and behaviour, and what they leave open."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from pytest_youbencha.analysis import behaviour, change, looks, measures, stats
from pytest_youbencha.analysis.behaviour import Habit
from pytest_youbencha.analysis.change import CostChange, PassChange
from pytest_youbencha.analysis.measures import Sides
from pytest_youbencha.analysis.run import Attempts, Baseline, tally
from pytest_youbencha.analysis.stats import Pair, Tally
from pytest_youbencha.results.record import TrialRecord

MOST_ATTEMPTS = 100
"""No more than this many a task are ever suggested."""
_SETTLES = 0.8
"""The chance that the suggested attempts settle a question, if the rates seen are true."""


class Side(NamedTuple):
    """One side's passes and attempts, by task."""

    tallies: Mapping[str, Tally]
    attempts: Mapping[str, Attempts]

    @classmethod
    def of(cls, records: Iterable[TrialRecord]) -> "Side":
        tasks = change.by_task(records)
        tallies = {task: counted for task, cell in tasks.items() if (counted := tally(cell))}
        return cls(tallies, {task: change.attempts_of(cell) for task, cell in tasks.items()})

    @classmethod
    def in_baseline(cls, baseline: Baseline, setup: str) -> "Side":
        return cls(baseline.tallies.get(setup, {}), baseline.attempts(setup))

    def with_errors(self, task: str) -> Tally:
        passed, verdicts = self.tallies.get(task, (0, 0))
        return Tally(passed, verdicts + len(self.attempts[task].errors))


class Evidence(NamedTuple):
    """Two sides' attempts by task, as one look at them had them."""

    pairs: Mapping[str, Pair]
    sides: Mapping[str, Sides]
    with_errors: Sequence[Pair]
    """The passes with each error taken for a failed attempt. Empty if there is no error."""

    @classmethod
    def of(cls, before: Side, after: Side) -> "Evidence":
        pairs = {
            task: Pair(before.tallies[task], after.tallies[task])
            for task in sorted(before.tallies.keys() & after.tallies.keys())
        }
        sides = {
            task: Sides(before.attempts[task], after.attempts[task])
            for task in sorted(before.attempts.keys() & after.attempts.keys())
        }
        with_errors = []
        if any(old.errors or new.errors for old, new in sides.values()):
            with_errors = [
                Pair(before.with_errors(task), after.with_errors(task)) for task in sides
            ]
        return cls(pairs, sides, with_errors)

    @classmethod
    def at(
        cls, look: looks.Look, before: Iterable[TrialRecord], after: Iterable[TrialRecord]
    ) -> "Evidence":
        """Return what an earlier look had of these trials."""
        return cls.of(*(Side.of(looks.seen_at(look, side)) for side in (before, after)))


@dataclass(frozen=True)
class Findings:
    """The three parts of an answer. Each allows for the run's looks and its other comparisons."""

    look: int
    """1, unless the run extends an earlier one."""
    evidence: Evidence
    passes: PassChange
    with_errors: PassChange | None
    """The same with each error taken for a failed attempt, if there is any."""
    measure: str
    """What `cost` is of: `cost_usd`, or `tokens` if dollars are unknown."""
    cost: CostChange | None
    cost_is_shown: bool
    habits: Sequence[Habit]
    """All that was looked at, with the largest gaps first."""
    shown_habits: Sequence[Habit]

    @classmethod
    def of(cls, history: Sequence[Evidence], comparisons: int = 1) -> "Findings":
        """`history` has the evidence at each look. The last is today's, and shares a task."""
        now, tail = history[-1], looks.tail(len(history))
        measure = "cost_usd" if measures.is_comparable(now.sides, "cost_usd") else "tokens"
        costs = [change.in_cost(seen.sides, tail, measure) for seen in history]
        habits = [behaviour.compare(seen.sides) for seen in history]
        by_label = [{habit.label: habit.p_value for habit in found} for found in habits]

        def is_shown(p_values: Iterable[float]) -> bool:
            return looks.is_shown([p_value * comparisons for p_value in p_values])

        shown = [h for h in habits[-1] if is_shown(seen.get(h.label, 1) for seen in by_label)]
        return cls(
            look=len(history),
            evidence=now,
            passes=change.in_passes(now.pairs.values(), tail),
            with_errors=change.in_passes(now.with_errors, tail) if now.with_errors else None,
            measure=measure,
            cost=costs[-1],
            cost_is_shown=is_shown(cost.p_value if cost else 1 for cost in costs),
            habits=habits[-1],
            shown_habits=behaviour.without_repeats(shown),
        )

    @property
    def largest_drop(self) -> float:
        """A drop of more than this is ruled out, whether or not errors count as failures."""
        return largest_drop(self.evidence, looks.tail(self.look))


def largest_drop(evidence: Evidence, tail: float) -> float:
    """Return the drop beyond which all are ruled out, with errors as failures or left out."""
    return max(0.0, -stats.change_interval(_worst_case(evidence, tail), tail)[0])


def attempts_to_rule_out(evidence: Evidence, margin: float, tail: float) -> int | None:
    """Return the attempts a task that would rule out a drop of `margin`, if the rates hold."""
    pairs = _worst_case(evidence, tail)
    return _attempts_to_clear(pairs, margin + _change(pairs), tail)


def attempts_to_show(evidence: Evidence, level: float) -> int | None:
    """Return the attempts a task that would show the change that was seen, if it is real."""
    pairs = list(evidence.pairs.values())
    return _attempts_to_clear(pairs, abs(_change(pairs)), level)


def attempts_made(evidence: Evidence) -> int:
    """Return the most attempts that the second side made at a task."""
    return max(
        pair.after.attempts + len(evidence.sides[task].after.errors)
        for task, pair in evidence.pairs.items()
    )


def _worst_case(evidence: Evidence, tail: float) -> list[Pair]:
    if not evidence.with_errors:
        return list(evidence.pairs.values())
    cases = list(evidence.pairs.values()), list(evidence.with_errors)
    return min(cases, key=lambda pairs: stats.change_interval(pairs, tail)[0])


def _change(pairs: Sequence[Pair]) -> float:
    return fmean(after.rate - before.rate for before, after in pairs)


def _attempts_to_clear(pairs: Sequence[Pair], distance: float, tail: float) -> int | None:
    """Return the attempts a task at which the interval reaches less far than `distance`."""
    variance, step = stats.change_noise(pairs)
    z, z_drift = stats.z_of(tail), stats.z_of(1 - _SETTLES)
    made = fmean(after.attempts for _, after in pairs)
    for attempts in range(max(after.attempts for _, after in pairs) + 1, MOST_ATTEMPTS + 1):
        old = made / attempts
        # The new attempts will move the estimate too.
        drift = z_drift * math.sqrt(variance * old * (1 - old))
        if stats.half_width(variance * old, step * old, z) + drift < distance:
            return attempts
    return None
