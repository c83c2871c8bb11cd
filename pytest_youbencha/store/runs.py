"""The record of each run: `runs/ID.jsonl` in a store.

The first line describes the run. Each further line is the record of a trial, written when it ends,
so a run that is killed leaves all that it had finished. A last line says that none is missing.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from pytest_youbencha.core.errors import Failure
from pytest_youbencha.results.history import write_line
from pytest_youbencha.results.record import TrialRecord

ID_TIME = "%Y-%m-%d-%H%M%S-%f"
"""How the id of a run starts."""
_WHOLE = '{"whole": true}'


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
    is_whole: bool = True
    """False if it was interrupted, held back by its budget or stopped early, or is running."""
    is_recorded: bool = True
    """False if it was pieced together from trials that a release before 2.0.0 stored."""


def add_trial(store: Path, run: RunInfo, record: TrialRecord) -> None:
    path = _file_of(store, run)
    if not path.exists():
        write_line(path, json.dumps(asdict(run)), append=False)
    write_line(path, line_of(record), append=True)


def line_of(record: TrialRecord) -> str:
    # Its commands and files would be most of the line, and the trial's entry has them.
    return json.dumps(asdict(replace(record, behaviour=None)))


def mark_whole(store: Path, run: RunInfo) -> None:
    """Say that a run lacks nothing, though pytest may have skipped some of what it planned."""
    if (path := _file_of(store, run)).exists():
        write_line(path, _WHOLE, append=True)


def read_runs(*stores: Path, first: str = "") -> Iterator[RecordedRun]:
    """Yield the runs from the id `first` on, oldest first. A damaged file or line is left out."""
    files = defaultdict(list)
    for store in stores:
        for path in (store / "runs").glob("*.jsonl"):
            files[path.stem].append(path)
    for run_id in sorted(files):
        if run_id >= first and (run := _read(files[run_id])):
            yield run


def _read(paths: Sequence[Path]) -> RecordedRun | None:
    """Read one run, whose trials may lie in several stores."""
    info, lines = None, []
    for path in paths:
        with suppress(OSError, ValueError):
            head, *others = path.read_bytes().splitlines()
            info = _reader(RunInfo).validate_json(head)
            lines += others
    if info is None:
        return None
    # A trial that a rerun plugin has repeated counts with its last result.
    by_id = {}
    parse = _reader(TrialRecord).validate_json
    for line in lines:
        with suppress(ValueError):
            record = parse(line)
            by_id[record.id] = record
    trials = list(by_id.values())
    ended = [t for t in trials if t.outcome != "not_run" and t.failure != Failure.INTERRUPTED]
    return RecordedRun(info, trials, len(ended) >= info.planned or _WHOLE.encode() in lines)


@cache
def _reader(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _file_of(store: Path, run: RunInfo) -> Path:
    return store / "runs" / f"{run.id}.jsonl"
