"""A run as the analysis sees it: its trials, and what is known to be missing from it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_youbencha.analysis.stats import Tally
from pytest_youbencha.core import words
from pytest_youbencha.core.errors import MEANINGS, Failure
from pytest_youbencha.results.record import TrialRecord

Tallies = dict[str, dict[str, Tally]]
"""By setup, then by task."""

Facets = dict[str, dict[str, dict[str, str]]]
"""What could affect the trials: by setup, task and facet."""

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
