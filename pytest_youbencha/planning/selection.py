"""From the collected tests to a run's plan: which trials it holds, and in which order."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from pytest_youbencha.core.errors import ConfigError, Place, TrialError
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.options import Options
from pytest_youbencha.planning.variants import VariantPlanner, reads_files
from pytest_youbencha.registry import Registry
from pytest_youbencha.results.record import PlannedTrial
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.workspace.run_folder import artifacts_in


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


@dataclass(eq=False)
class Candidate:
    """A collected test: a trial, a stand-in for trials that cannot run, or any other."""

    id: str
    file: Path
    selected: bool
    """It has passed the user's filters, such as `-k`."""
    is_ours: bool = False
    trial: Trial | None = None
    registry: Registry | None = None
    """The agents and evaluators of its folder."""
    attempts: int = 1
    """How many its file asks for, whichever of them were collected."""
    is_skipped: bool = False
    invalid: InvalidFile | None = None
    skipped_task: SkippedTask | None = None
    is_repeat: bool = False
    in_shard: bool = True

    @property
    def is_due(self) -> bool:
        """Whether this process's run is to hold it."""
        return self.selected and self.in_shard


def select(candidates: Sequence[Candidate], options: Options, *, unchanged: bool) -> RunPlan:
    """Decide which of the collected tests run, and mark them. Raises ConfigError to refuse all.

    With `unchanged`, `--yb-against` has found nothing to compare in some file.
    """
    if not any(one.is_ours and one.selected for one in candidates):
        raise ConfigError("the gate cannot give a verdict: this run holds no trial")
    clashes = _drop_repeats(candidates)
    if options.rescore:
        _choose_for_rescore(candidates, options.rescore)
    if options.against and not unchanged:
        _refuse_blind_gate(candidates)
    if options.ablate:
        _refuse_single_attempts(candidates)
    if options.shard:
        _share_out(candidates, *options.shard)
    due = [one for one in candidates if one.is_due]
    return RunPlan(
        trials=[_planned(one, one.trial) for one in candidates if one.trial and not one.is_repeat],
        invalid={one.id: one.invalid for one in due if one.invalid},
        name_clashes=clashes,
        skipped=[one.skipped_task for one in due if one.skipped_task],
        unchanged=unchanged,
    )


def selected_trials(candidates: Iterable[Candidate]) -> Iterator[tuple[Candidate, Trial, Registry]]:
    """Yield the trials of all shards, each with its candidate and its registry."""
    for one in candidates:
        if one.selected and one.trial and one.registry:
            yield one, one.trial, one.registry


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


def untested_instructions(candidates: Sequence[Candidate], options: Options) -> list[str]:
    """Warn of instruction files that no trial gets. A gate is taken to guard those too."""
    trials = _reading_files(candidates)
    if not trials:
        return []
    try:
        return VariantPlanner(options, trials[0].variables).unreceived(trials)
    except TrialError as error:
        return [f"warning: cannot tell which instruction files the trials receive: {error.message}"]


def _reading_files(candidates: Sequence[Candidate]) -> list[Trial]:
    chosen = selected_trials(candidates)
    return [trial for _, trial, registry in chosen if reads_files(trial.setup, registry)]


def _refuse_blind_gate(candidates: Sequence[Candidate]) -> None:
    """Refuse `--yb-against` if no agent reads files, since it would be green after any edit."""
    agents = {t.setup.steps[0].agent.type for _, t, _ in selected_trials(candidates)}
    if agents and not _reading_files(candidates):
        raise ConfigError(
            f"the gate cannot give a verdict: {min(agents)} reads no instruction file. Choose an "
            f"agent that does, as with --yb-agent claude-code"
        )


def _refuse_single_attempts(candidates: Sequence[Candidate]) -> None:
    for one, trial, _ in selected_trials(candidates):
        if trial.setup.variant and trial.setup.variant.draw and one.attempts < 2:
            raise ConfigError(
                f"each section must be in half of a task's attempts, and {trial.task.name} has "
                f"only one. Add --yb-attempts 8: about 160 trials in all show a large effect",
                key="--yb-ablate",
            )


def _planned(candidate: Candidate, trial: Trial) -> PlannedTrial:
    return PlannedTrial(
        candidate.id,
        trial.task.name,
        trial.setup.id,
        trial.attempt,
        trial.task.min_pass_rate,
        selected=candidate.selected,
        in_shard=candidate.in_shard,
        attempts=candidate.attempts,
        control=trial.setup.variant.control if trial.setup.variant else None,
    )


def _drop_repeats(candidates: Sequence[Candidate]) -> list[str]:
    """Keep one of the same trial in two evaluations. Return a message for each shared task name."""
    first: dict[tuple[str, str, int], tuple[Path, Trial]] = {}
    task_files: dict[str, Path] = {}
    clashes: dict[str, str] = {}
    for one, trial, _ in selected_trials(candidates):
        task = trial.task
        if (known := task_files.setdefault(task.name, task.file)) != task.file:
            clashes.setdefault(
                task.name,
                f"{Place(task.file)}: it is called '{task.name}', like {Place(known)}, and "
                "results are compared by name. Rename one",
            )
            continue
        key = task.name, trial.setup.id, trial.attempt
        if key not in first:
            first[key] = one.file, trial
            continue
        file, other = first[key]
        if other.task.checks != task.checks or other.setup.variant != trial.setup.variant:
            raise ConfigError(
                f"it gives {trial.name} other checks or files than {Place(file)} does, and "
                f"a run holds one result for it. Run one of these files at a time",
                Place(one.file),
            )
        one.is_repeat, one.selected = True, False
    return list(clashes.values())


def _choose_for_rescore(candidates: Sequence[Candidate], folder: Path) -> None:
    """Keep one trial of the earlier trial's task, and give it that trial's setup and attempt."""
    artifacts = artifacts_in(folder)
    result = TrialResult.read(artifacts / "results.json")
    earlier = result.trial
    if result.is_from_original_tool:
        cause = "only a run of pytest-youbencha can be scored again. Use the replay agent"
        raise ConfigError(cause, Place(artifacts / "results.json"))
    same_task = [
        (one, t) for one, t, _ in selected_trials(candidates) if t.task.name == earlier.task
    ]
    if not same_task:
        if not any(one.selected and one.is_ours and not one.trial for one in candidates):
            cause = f"its task, '{earlier.task}', is not among those collected"
            raise ConfigError(cause, Place(folder))
        # The task may be in a file that could not be read, whose error is then the answer.
        for one, _, _ in selected_trials(candidates):
            one.selected = False
        return
    chosen, trial = same_task[0]
    for one, other in same_task:
        if (other.setup.id, other.attempt) == (earlier.setup, earlier.attempt):
            chosen, trial = one, other
    chosen.trial = replace(
        trial,
        task=replace(trial.task, min_pass_rate=None),
        setup=replace(trial.setup, id=earlier.setup),
        attempt=earlier.attempt,
        rescore=artifacts,
    )
    for one in candidates:
        one.selected = one is chosen


def _share_out(candidates: Sequence[Candidate], index: int, count: int) -> None:
    """Give each shard its turn, in the order of the ids, which is the same on every machine."""
    selected = (one for one in candidates if one.selected)
    for number, one in enumerate(sorted(selected, key=lambda one: (not one.trial, one.id))):
        one.in_shard = number % count == index - 1
