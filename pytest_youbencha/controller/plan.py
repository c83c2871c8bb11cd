"""What a run is to do, and the order in which its trials are dealt."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_youbencha.results.record import PlannedTrial


@dataclass(frozen=True)
class InvalidFile:
    """A file that gave an error in place of its trials."""

    task: str
    message: str


@dataclass(frozen=True)
class Plan:
    """What a worker has collected. Every worker sends the same."""

    trials: list[PlannedTrial] = field(default_factory=list)
    invalid: dict[str, InvalidFile] = field(default_factory=dict)
    """By the id of the item that stands for the file."""
    stores: list[str | None] = field(default_factory=list)
    """The stores that the trials name. None is the project's default."""
    name_clashes: list[str] = field(default_factory=list)
    """A message for each name that two tasks share."""
    notes: list[str] = field(default_factory=list)

    @property
    def selected(self) -> list[PlannedTrial]:
        """The trials of all shards."""
        return [trial for trial in self.trials if trial.selected]

    @property
    def due(self) -> list[PlannedTrial]:
        """The trials that this run is to start."""
        return [trial for trial in self.selected if trial.in_shard]

    @property
    def is_for_other_shards(self) -> bool:
        """Whether there are trials to run, and this shard was dealt none."""
        return bool(self.selected) and not self.due

    def digest(self) -> str:
        """Return a value that is the same in all shards of one run, and in no other run."""
        chosen = sorted((t.task, t.setup, t.attempt) for t in self.selected)
        return hashlib.sha256(json.dumps(chosen).encode()).hexdigest()[:16]


def round_by_round(trials: Sequence[PlannedTrial]) -> list[PlannedTrial]:
    """Put all first attempts before any second one, so that a run that is cut short is fair."""
    return sorted(trials, key=lambda trial: trial.attempt)
