"""Sets the trials that have ended against those that were planned."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pytest_youbencha.analysis.forecast import attempts_left_out
from pytest_youbencha.analysis.run import Rules, Run, Shard
from pytest_youbencha.core import disk, words
from pytest_youbencha.core.errors import ConfigError, Failure, shown
from pytest_youbencha.options import Options
from pytest_youbencha.planning.selection import InvalidFile, RunPlan, SkippedTask
from pytest_youbencha.results.record import Outcome, PlannedTrial, TrialRecord
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.workspace.run_folder import RunFolder

_LAST_FAILED = (
    "--lf runs only what failed last time. Use --yb-resume to pay only for what is missing"
)


@dataclass(frozen=True)
class Finished:
    """A trial that has ended, for the reports."""

    record: TrialRecord
    result: TrialResult | None = None
    """None when the trial never started, or never reported back."""
    folder: Path | None = None

    @classmethod
    def of(cls, result: TrialResult, folder: Path | None) -> Self:
        where = shown(RunFolder(folder).results) if folder else None
        return cls(result.record(where), result, folder)

    @classmethod
    def lost(cls, trial: PlannedTrial, folder: Path | None, why: str) -> Self:
        """Make an error of a trial that never reported back, with any cost that it wrote down."""
        record = empty_record(trial, "error", Failure.INTERRUPTED, f"interrupted: {why}")
        if folder:
            with suppress(ConfigError):
                written = cls.of(TrialResult.read(RunFolder(folder).results), folder).record
                record = replace(
                    written, outcome="error", failure=record.failure, message=record.message
                )
        return cls(replace(record, judge_cost_usd=None), folder=folder)

    @classmethod
    def invalid(cls, item_id: str, file: InvalidFile) -> Self:
        """Make an error of a file that gave no trials."""
        trial = PlannedTrial(item_id, file.task, setup="", attempt=1)
        record = empty_record(trial, "error", Failure.CONFIG, file.message)
        return cls(replace(record, cost_usd=0.0))


def empty_record(
    trial: PlannedTrial, outcome: Outcome, failure: Failure, message: str
) -> TrialRecord:
    """Return the record of a trial that has no results."""
    return TrialRecord(
        trial.id,
        trial.task,
        trial.setup,
        trial.attempt,
        outcome,
        failure=failure,
        message=message,
        min_pass_rate=trial.min_pass_rate,
        control=trial.control,
    )


class Records:
    """The record of each trial that has ended, and what the run lacks."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self.by_id: dict[str, TrialRecord] = {}
        self.skipped: set[str] = set()
        """A trial that pytest skipped is like one that was not selected."""
        self.not_needed: set[str] = set()
        """The trials that the stopping rule skipped. They leave no record, and are no gap."""
        self.unreported: dict[str, Finished] = {}
        self.calls_of_tests: dict[str, list[TrialRecord]] = {}
        """The agent runs of each Python test. It gives its own verdict, so they are not counted."""
        self.invalid: dict[str, InvalidFile] = {}
        """The files that gave no trials, until pytest reports their items."""
        self.failed_ids: list[str] = []
        """The id of each report that failed, a trial's or not."""
        self._space = _SpaceForecast()

    def add(self, finished: Finished) -> None:
        self.by_id[finished.record.id] = finished.record
        self.unreported[finished.record.id] = finished

    def add_call(self, trial_id: str, record: TrialRecord) -> None:
        """Keep an agent run whose id is its test's, with `#` and a number."""
        self.calls_of_tests.setdefault(trial_id.rpartition("#")[0], []).append(record)

    def warn_of_full_disk(self, finished: Finished, plan: RunPlan) -> str | None:
        if finished.folder is None or finished.record.reused:
            return None
        return self._space.after_trial(finished.folder, len(plan.due) - len(self.by_id))

    def gaps(self, plan: RunPlan) -> list[str]:
        """Say how the selection would falsify a gate."""
        gaps = [_LAST_FAILED] if self._options.last_failed else []
        skipped = self.skipped - self.by_id.keys()
        planned = [replace(t, selected=False) if t.id in skipped else t for t in plan.trials]
        if left_out := attempts_left_out(planned):
            gaps.append(left_out)
        return gaps

    def run(self, plan: RunPlan, rules: Rules, *, stopped: bool) -> Run:
        """Return the whole run. `stopped` means that Ctrl-C, `-x` or the like cut it short."""
        if stopped:
            # Workers skip the trials that they already hold, and those are missing.
            self.skipped.clear()
        records = list(self.by_id.values())
        gaps = self.gaps(plan)
        if stopped and any(record.failure == Failure.INTERRUPTED for record in records):
            gaps.append("the run was interrupted")
        skipped = set()
        for trial in plan.due:
            if trial.id in self.by_id or trial.id in self.not_needed:
                continue
            if trial.id in self.skipped:
                skipped.add(trial.task)
            else:
                message = "the run ended before this trial had finished"
                records.append(empty_record(trial, "not_run", Failure.INTERRUPTED, message))
        notes = []
        if rules.cover_any(plan.selected):
            escaped = _escaping_the_gate(plan, rules)
            gaps += (f"{task.name} was skipped: {task.reason}" for task in escaped)
            skipped.update(task.name for task in plan.skipped if task not in escaped)
            if skipped:
                notes.append(f"Skipped, and so under no gate: {words.some(sorted(skipped))}.")
        if self.not_needed:
            notes.append(
                f"Stopped early: {len(self.not_needed):,} of {len(plan.due):,} trials were not "
                "needed. The pass rates of such a run are biased, so it makes a poor baseline."
            )
        shard = None
        if self._options.shard and self._options.shard[1] > 1:
            shard = Shard(*self._options.shard, plan.digest())
        return Run(records, shard, gaps, notes)


def _escaping_the_gate(plan: RunPlan, rules: Rules) -> list[SkippedTask]:
    """Return the skipped tasks that used to run. A gate must not turn green by losing one."""
    earlier = rules.baseline.tallies.values() if rules.baseline else ()
    return [
        task
        for task in plan.skipped
        if task.is_outdated or any(task.name in tasks for tasks in earlier)
    ]


class _SpaceForecast:
    """Foresees that a run will fill the disk, while there is time to do something about it."""

    def __init__(self) -> None:
        self._seen = 0
        self._sizes: list[int] = []
        self._has_warned = False

    def after_trial(self, run_folder: Path, trials_left: int) -> str | None:
        """Return a warning, once, if the trials that are left would not fit."""
        self._seen += 1
        # Measuring a large tree takes time, so it is done for trials 1, 2, 4, 8 and so on.
        if self._seen.bit_count() == 1 and trials_left > 0:
            self._sizes.append(disk.used_bytes(run_folder))
        free = disk.free_bytes(run_folder)
        if self._has_warned or not self._sizes or free is None:
            return None
        each = sum(self._sizes) / len(self._sizes)
        if each * trials_left <= free:
            return None
        self._has_warned = True
        return (
            f"this run is about to fill the disk: {shown(run_folder.parent)} has "
            f"{disk.megabytes(free)} free, and {words.count(trials_left, 'more trial')} would "
            f"leave {disk.megabytes(each * trials_left)}. `yb clean` frees room while it runs. "
            f"--yb-delete-passed and --yb-delete-workspace keep fewer source trees"
        )
