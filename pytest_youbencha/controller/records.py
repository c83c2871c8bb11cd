"""Sets the trials that finished against those that were planned."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace

from pytest_youbencha.core import words
from pytest_youbencha.core.errors import Failure
from pytest_youbencha.results.record import PlannedTrial, TrialRecord
from pytest_youbencha.results.run import Run, Shard
from pytest_youbencha.verdicts import sensitivity


class Ledger:
    def __init__(self, shard: tuple[int, int] | None = None) -> None:
        self.planned: Sequence[PlannedTrial] = ()
        self._shard = shard
        self._gaps: Sequence[str] = ()
        self._records: dict[str, TrialRecord] = {}
        self._skipped: set[str] = set()

    def plan(self, planned: Sequence[PlannedTrial], gaps: Sequence[str] = ()) -> None:
        self.planned, self._gaps = planned, gaps

    def skip(self, trial_id: str) -> None:
        """A skipped trial is like one that was not selected."""
        self._skipped.add(trial_id)

    def add(self, record: TrialRecord) -> None:
        self._records[record.id] = record

    def gaps(self) -> list[str]:
        skipped = self._skipped - self._records.keys()
        planned = [replace(t, selected=False) if t.id in skipped else t for t in self.planned]
        left_out = sensitivity.attempts_left_out(planned)
        return [*self._gaps, *([left_out] if left_out else ())]

    def run(self, *, stopped: bool, gated: bool) -> Run:
        """`stopped`: by Ctrl-C, `-x` or the like."""
        records = list(self._records.values())
        if gated:
            # A Python test's own assertions judge its calls of `run_agent`, which no plan holds.
            known = {trial.id for trial in self.planned}
            records = [record for record in records if record.id in known or not record.setup]
        if stopped:
            # Workers skip the trials that they already hold.
            self._skipped.clear()
        gaps = self.gaps()
        if stopped and any(r.failure == Failure.INTERRUPTED for r in records):
            gaps.append("the run was interrupted")
        unfinished = [
            _not_run(trial)
            for trial in self.planned
            if trial.selected and trial.in_shard
            if trial.id not in self._records and trial.id not in self._skipped
        ]
        shard = None
        if self._shard and self._shard[1] > 1:
            chosen = sorted((t.task, t.setup, t.attempt) for t in self.planned if t.selected)
            shard = Shard(
                *self._shard, hashlib.sha256(json.dumps(chosen).encode()).hexdigest()[:16]
            )
        return Run([*records, *unfinished], shard, gaps, self._skipped_tasks() if gated else ())

    def _skipped_tasks(self) -> list[str]:
        skipped = self._skipped - self._records.keys()
        tasks = sorted({trial.task for trial in self.planned if trial.id in skipped})
        return [f"Skipped, and so under no gate: {words.some(tasks)}."] if tasks else []


def _not_run(trial: PlannedTrial) -> TrialRecord:
    return TrialRecord(
        trial.id,
        trial.task,
        trial.setup,
        trial.attempt,
        "not_run",
        failure=Failure.INTERRUPTED,
        message="the run ended before this trial had finished",
        min_pass_rate=trial.min_pass_rate,
    )
