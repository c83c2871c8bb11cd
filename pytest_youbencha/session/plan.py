"""What a run is to do, as a worker tells it to the controller."""

import hashlib
import json
from dataclasses import dataclass, field

from pytest_youbencha.results.record import PlannedTrial


@dataclass(frozen=True)
class InvalidFile:
    """A file that gave an error in place of its trials."""

    task: str
    message: str


@dataclass(frozen=True)
class SkippedTask:
    """A task that its file names, and that cannot be run."""

    name: str
    reason: str
    is_outdated: bool = False
    """It has been edited since it was validated."""


@dataclass(frozen=True)
class AcceptedPlan:
    order: list[str] | None
    """The ids of the trials in the order in which they must start, if that matters."""
    gate_could_fail: bool


@dataclass(frozen=True)
class RunPlan:
    """What a worker has collected. Every worker sends the same."""

    trials: list[PlannedTrial] = field(default_factory=list)
    invalid: dict[str, InvalidFile] = field(default_factory=dict)
    """By the id of the item that stands for the file."""
    stores: list[str | None] = field(default_factory=list)
    """The stores that the trials name. None is the project's default."""
    name_clashes: list[str] = field(default_factory=list)
    """A message for each name that two tasks share."""
    notes: list[str] = field(default_factory=list)
    skipped: list[SkippedTask] = field(default_factory=list)
    unchanged: bool = False
    """In some file, `--yb-against` found no instruction file that differs."""

    @property
    def has_nothing_to_compare(self) -> bool:
        return self.unchanged and not self.trials and not self.invalid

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
