"""A run as the analysis sees it: its records, its baseline and the gates that it is under."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_youbencha.analysis.stats import Pair, Tally
from pytest_youbencha.core import words
from pytest_youbencha.core.errors import MEANINGS, Failure
from pytest_youbencha.results.record import PlannedTrial, TrialKey, TrialRecord

Tallies = dict[str, dict[str, Tally]]
"""By setup, then by task."""

Facets = dict[str, dict[str, dict[str, str]]]
"""What could affect the trials: by setup, task and facet."""

STOPPING_RULE = 2
"""It must rise when a run would stop at another point, or old runs would seem to lack trials."""
_MAX_SHARDS = 1_000_000
_LABELS = {str(kind): meaning.label for kind, meaning in MEANINGS.items()} | {
    str(Failure.BUDGET): "held back by the budget"
}


@dataclass(frozen=True)
class Shard:
    """One part of a run that is spread over several jobs."""

    number: int
    of: int
    plan: str
    """A digest of all the shards' trials, which tells the shards of one run from another's."""

    def __post_init__(self) -> None:
        if not 1 <= self.number <= self.of <= _MAX_SHARDS:
            raise ValueError(f"there is no shard {self}")

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


@dataclass(frozen=True)
class Run:
    """The records of a run, and what is known to be missing from them."""

    records: Sequence[TrialRecord]
    """With a `not_run` record for each trial that was planned and did not finish."""
    shard: Shard | None = None
    """Set when this is one part of several."""
    gaps: Sequence[str] = ()
    """Why the records are not the whole run, where they cannot show that themselves."""
    notes: Sequence[str] = ()
    texts: Mapping[str, str] = field(default_factory=dict)
    """What a summary holds of the texts behind its trials' identities, by digest."""

    def shortfalls(self) -> list[str]:
        """Return every way in which the run is not complete."""
        missing = [record for record in self.records if record.outcome == "not_run"]
        not_run = f"{words.count(len(missing), 'trial')} did not run ({causes(missing)})"
        return [*self.gaps, not_run] if missing else list(self.gaps)


def has_verdict(record: TrialRecord) -> bool:
    return record.outcome in ("passed", "failed")


def in_order(records: Iterable[TrialRecord]) -> list[TrialRecord]:
    """Sort records, the same way however the trials were spread over workers and shards."""
    return sorted(records, key=lambda r: (r.task, r.setup, r.attempt, r.id, r.finished_at))


def by_cell(records: Iterable[TrialRecord]) -> dict[str, dict[str, list[TrialRecord]]]:
    """Group records by setup, then by task. A file that could not be read is left out."""
    cells: dict[str, dict[str, list[TrialRecord]]] = defaultdict(dict)
    for record in records:
        if record.setup:
            cells[record.setup].setdefault(record.task, []).append(record)
    return dict(cells)


def tally(records: Iterable[TrialRecord]) -> Tally | None:
    verdicts = [record.outcome == "passed" for record in records if has_verdict(record)]
    return Tally(sum(verdicts), len(verdicts)) if verdicts else None


def tallies(records: Iterable[TrialRecord]) -> Tallies:
    return {
        setup: {task: counted for task, cell in tasks.items() if (counted := tally(cell))}
        for setup, tasks in by_cell(records).items()
    }


def facets(records: Iterable[TrialRecord]) -> Facets:
    return {
        setup: {
            task: {name: ", ".join(values) for name, values in facet_values(cell).items()}
            for task, cell in tasks.items()
        }
        for setup, tasks in by_cell(filter(has_verdict, records)).items()
    }


def facet_values(records: Sequence[TrialRecord]) -> dict[str, list[str]]:
    """Return each facet's values in these trials: one, unless it changed between them."""
    known = [record.identity for record in records if record.identity]
    names = sorted({name for identity in known for name in identity} - {"attempt"})
    return {name: sorted({identity.get(name, "none") for identity in known}) for name in names}


def cause(record: TrialRecord) -> str:
    """Say why a trial has no verdict."""
    return _LABELS.get(record.failure or "", record.failure or "no verdict")


def causes(records: Iterable[TrialRecord]) -> str:
    """Count the reasons why these trials have no verdict, in one line."""
    found = Counter(map(cause, records))
    return words.some(f"{label}: {number:,}" for label, number in found.most_common())


class Measures(NamedTuple):
    """The fields of a trial's record that are compared besides its outcome."""

    cost_usd: float | None
    tokens: int | None
    seconds: float | None
    turns: int | None
    lines_changed: int | None
    checks: Mapping[str, bool]
    actions: Mapping[str, int] | None
    behaviour: Sequence[str] | None = None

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


@dataclass(frozen=True)
class StopEarly:
    """What the stopping rule must know of the plan."""

    order: Sequence[TrialKey]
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
    margin: float | None = None
    """`--yb-margin`, as a share. It shapes the answer, and no gate."""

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
