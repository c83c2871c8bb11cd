"""The gates that a run is under, as its summary records them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_youbencha.analysis.run import Facets, Tallies, by_cell, facets, has_verdict, tallies
from pytest_youbencha.analysis.stats import Pair
from pytest_youbencha.results.record import PlannedTrial, TrialRecord

STOPPING_RULE = 2
"""It must rise when a run would stop at another point, or old runs would seem to lack trials."""


class Measures(NamedTuple):
    """The fields of a trial's record that are compared besides its outcome."""

    cost_usd: float | None
    tokens: int | None
    seconds: float | None
    turns: int | None
    lines_changed: int | None
    checks: Mapping[str, bool]
    actions: Mapping[str, int] | None

    @classmethod
    def of(cls, record: TrialRecord) -> "Measures":
        return cls._make(getattr(record, name) for name in cls._fields)


class Attempts(NamedTuple):
    """One setup's attempts at one task."""

    verdicts: Sequence[Measures]
    errors: Sequence[Measures] = ()


def _measures(records: Iterable[TrialRecord]) -> dict[str, dict[str, list[Measures]]]:
    return {
        setup: {task: [Measures.of(record) for record in cell] for task, cell in tasks.items()}
        for setup, tasks in by_cell(records).items()
    }


@dataclass(frozen=True)
class Baseline:
    """All that a comparison needs of the trials on one side, by setup and task."""

    name: str
    tallies: Tallies
    facets: Facets
    measures: Mapping[str, Mapping[str, Sequence[Measures]]] = field(default_factory=dict)
    """Of each attempt that has a verdict."""
    stopped_early: bool = False
    """Its pass rates are then biased."""
    texts: Mapping[str, str] = field(default_factory=dict)
    """The texts behind its facets, by digest."""
    errors: Mapping[str, Mapping[str, Sequence[Measures]]] = field(default_factory=dict)
    """The measures of each attempt that ended in an error."""

    @classmethod
    def of(cls, name: str, records: Sequence[TrialRecord]) -> "Baseline":
        verdicts = _measures(filter(has_verdict, records))
        errors = _measures(record for record in records if record.outcome == "error")
        return cls(name, tallies(records), facets(records), verdicts, errors=errors)

    def attempts(self, setup: str) -> dict[str, Attempts]:
        """Return one setup's attempts at each task that it tried."""
        verdicts, errors = self.measures.get(setup, {}), self.errors.get(setup, {})
        return {
            task: Attempts(verdicts.get(task, ()), errors.get(task, ()))
            for task in sorted(self.tallies.get(setup, {}).keys() | errors.keys())
        }

    def pairs(self, now: Tallies) -> dict[str, dict[str, Pair]]:
        """Return both runs' tallies by setup and task, wherever both have a verdict."""
        return {
            setup: {task: Pair(self.tallies[setup][task], tasks[task]) for task in sorted(shared)}
            for setup, tasks in sorted(now.items())
            if (shared := tasks.keys() & self.tallies.get(setup, {}).keys())
        }


class Dealt(NamedTuple):
    """Names one trial in the order of a run."""

    setup: str
    task: str
    attempt: int

    @classmethod
    def of(cls, trial: PlannedTrial | TrialRecord) -> "Dealt":
        return cls(trial.setup, trial.task, trial.attempt)


@dataclass(frozen=True)
class StopEarly:
    """What the stopping rule must know of the plan."""

    order: Sequence[Dealt]
    controls: Mapping[str, str] = field(default_factory=dict)
    """Each variant's control."""
    rule: int = STOPPING_RULE


@dataclass(frozen=True)
class Rules:
    """The gates that a run is under. Besides these, each record has its `min_pass_rate`."""

    baseline: Baseline | None = None
    max_errors: int = 0
    against: str | None = None
    """The revision of `--yb-against`. The run's own control then serves as its baseline."""
    max_cost_increase: float | None = None
    stop_early: StopEarly | None = None

    @property
    def has_baseline(self) -> bool:
        return self.baseline is not None or self.against is not None

    def cover(self, min_pass_rate: float | None) -> bool:
        """Say whether a trial with this floor is under a gate. Nothing else decides that."""
        return self.has_baseline or min_pass_rate is not None

    def cover_any(self, trials: Iterable[PlannedTrial | TrialRecord]) -> bool:
        """Say whether a run of these trials is gated."""
        return self.has_baseline or any(self.cover(trial.min_pass_rate) for trial in trials)

    def could_fail(self, trials: Iterable[PlannedTrial]) -> bool:
        """Say whether a failed attempt could make the gate red. A floor of 0 only measures."""
        return self.has_baseline or any(trial.min_pass_rate for trial in trials)

    def floor_of(self, trial: PlannedTrial | TrialRecord) -> float | None:
        """Return a trial's `min_pass_rate`.

        A revision that misses a floor must not block the change that mends it.
        """
        if self.against is not None and trial.control is None:
            return None
        return trial.min_pass_rate
