"""What a run is to do, as a worker tells it to the session, and in which order."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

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
    name_clashes: list[str] = field(default_factory=list)
    """A message for each name that two tasks share."""
    notes: list[str] = field(default_factory=list)
    skipped: list[SkippedTask] = field(default_factory=list)
    unchanged: bool = False
    """In some file, `--yb-against` found no instruction file that differs."""
    paid_again: str | None = None
    """The message about stored trials that a new default would have paid for again."""

    @cached_property
    def by_id(self) -> dict[str, PlannedTrial]:
        return {trial.id: trial for trial in self.trials}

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
        """Whether there are trials to run, and this shard has none of them."""
        return bool(self.selected) and not self.due

    def digest(self) -> str:
        """Return a value that is the same in all shards of one run, and in no other run."""
        chosen = sorted((t.task, t.setup, t.attempt) for t in self.selected)
        return hashlib.sha256(json.dumps(chosen).encode()).hexdigest()[:16]


def starting_order(trials: Sequence[PlannedTrial]) -> list[PlannedTrial]:
    """Put all first attempts before any second one, and the sides of a task next to each other.

    So a run that is cut short is fair, and a provider that drifts affects both sides alike.
    """
    tasks = {task: index for index, task in enumerate(dict.fromkeys(t.task for t in trials))}
    has_variants = any(trial.control for trial in trials)
    # A stored control costs nothing, and the stopping rule is quicker with it at hand. It must be
    # whole, or a run that stopped early would start in another order when it is repeated.
    to_run = {trial.setup for trial in trials if not trial.is_stored}

    def place(numbered: tuple[int, PlannedTrial]) -> tuple[bool, int, int, int]:
        position, trial = numbered
        task = tasks[trial.task]
        # The side that goes second may find the provider's cache warm, so they take turns.
        if has_variants and (task + trial.attempt) % 2 == 0:
            position = -position
        return trial.setup in to_run, trial.attempt, task, position

    return [trial for _, trial in sorted(enumerate(trials), key=place)]
