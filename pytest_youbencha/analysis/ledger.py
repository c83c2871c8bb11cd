"""Sets the trials that finished against those that were planned."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace

from pytest_youbencha.analysis import sensitivity
from pytest_youbencha.analysis.run import Run, Shard, has_verdict
from pytest_youbencha.errors import Failure
from pytest_youbencha.results.record import PlannedTrial, TrialRecord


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
        """When a plugin reruns a trial, the first verdict stands: the last would flatter it."""
        first = self._records.get(record.id)
        if first is None or (record.run and record.run == first.run):
            self._records[record.id] = record
            return
        self._records[record.id] = replace(
            first if has_verdict(first) else record,
            cost_usd=_both(first.cost_usd, record.cost_usd),
            judge_cost_usd=_both(first.judge_cost_usd, record.judge_cost_usd),
        )

    def gaps(self) -> list[str]:
        skipped = self._skipped - self._records.keys()
        planned = [replace(t, selected=False) if t.id in skipped else t for t in self.planned]
        found = (sensitivity.attempts_left_out(planned), sensitivity.name_clash(planned))
        return [*self._gaps, *filter(None, found)]

    def run(self) -> Run:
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
        return Run([*self._records.values(), *unfinished], shard, self.gaps())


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


def _both(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else first + second
