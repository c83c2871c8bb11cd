"""The record of each run: `runs/ID.jsonl` in a store.

The first line describes the run. Each further line is the record of a trial, written when it ends,
so a run that is killed leaves all that it had finished.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from pytest_youbencha.results.history import write_line
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.store.entries import UNREADABLE, record_of


@dataclass(frozen=True)
class RunInfo:
    id: str
    """It starts with the time, so ids sort by date."""
    started_at: str
    release: str
    commit: str | None
    """The project's `HEAD`, or None outside a repository."""
    options: dict[str, Any]
    """The paths, filters and `--yb-` options that the run was given, with no secret in them."""
    planned: int
    """The number of trials that it was to start."""


@dataclass(frozen=True)
class RecordedRun:
    info: RunInfo
    trials: list[TrialRecord]
    """`reused` is true for those whose agent ran in an earlier run."""


def add_trial(store: Path, run: RunInfo, record: TrialRecord) -> None:
    path = store / "runs" / f"{run.id}.jsonl"
    if not path.exists():
        write_line(path, json.dumps(asdict(run)), append=False)
    write_line(path, json.dumps(asdict(record)), append=True)


def read_runs(store: Path) -> Iterator[RecordedRun]:
    """Yield a store's runs. A damaged file or line is left out."""
    for path in (store / "runs").glob("*.jsonl"):
        try:
            first, *others = path.read_bytes().splitlines()
            about = json.loads(first)
            info = RunInfo(*(about[field.name] for field in fields(RunInfo)))
        except UNREADABLE:
            continue
        # A trial that a rerun plugin has repeated counts with its last result.
        by_id = {}
        for line in others:
            with suppress(*UNREADABLE):
                record = record_of(json.loads(line))
                by_id[record.id] = record
        yield RecordedRun(info, list(by_id.values()))
