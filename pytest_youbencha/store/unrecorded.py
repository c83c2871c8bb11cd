"""Pieces runs together from the trials that releases before 2.0.0 stored, which recorded none."""

import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path

from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.results.record import TrialKey, TrialRecord
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.store.entries import UNREADABLE, Entry, StoreFolder
from pytest_youbencha.store.runs import ID_TIME, RecordedRun, RunInfo


def unrecorded_runs(*stores: Path) -> list[RecordedRun]:
    """Return such runs, oldest first. One ends with the day, or when an attempt comes again."""
    first_scored: dict[str, tuple[datetime, TrialRecord]] = {}
    folders = [folder for store in stores for folder in _stored_between_runs(store)]
    for folder in sorted(folders, key=lambda folder: folder.name):
        with suppress(*UNREADABLE):
            entry = Entry.read(folder)
            # An entry of 2.0.0 names its checks, and one that has only acted has no verdict.
            if not entry.label.checks and entry.stage != "acted":
                record = entry.record
                ended = datetime.fromisoformat(record.ran_at or record.finished_at).astimezone(UTC)
                first_scored.setdefault(record.run or entry.folder, (ended, record))
    runs: list[tuple[datetime, dict[TrialKey, TrialRecord]]] = []
    for ended, record in sorted(first_scored.values(), key=lambda pair: pair[0]):
        key = TrialKey.of(record)
        if not runs or runs[-1][0].date() != ended.date() or key in runs[-1][1]:
            runs.append((ended, {}))
        runs[-1][1][key] = record
    return [_run(time, list(trials.values())) for time, trials in runs]


def _run(time: datetime, trials: list[TrialRecord]) -> RecordedRun:
    """Make a run, with what only the results know: the release, and each setup's agent."""
    release, agents = "", {}
    for setup, record in {record.setup: record for record in trials}.items():
        with suppress(ConfigError):
            result = TrialResult.read(Path(record.results or ""))
            release, agents[setup] = result.execution.youbencha_version, result.agent
    for index, record in enumerate(trials):
        if agent := agents.get(record.setup):
            trials[index] = replace(record, agent=agent.type, model=agent.model)
    started_at = time.isoformat(timespec="seconds")
    info = RunInfo(f"{time:{ID_TIME}}-stored", started_at, release, None, {}, len(trials))
    return RecordedRun(info, trials, is_recorded=False)


def _stored_between_runs(store: Path) -> Iterator[Path]:
    """Yield the entries that were stored while no recorded run went on. Opening all is slow."""
    spans = sorted(_spans(store))
    starts = [start for start, _ in spans]
    ends: Sequence[int] = list(accumulate((end for _, end in spans), max))
    for cell in StoreFolder(store).cells():
        with suppress(OSError):
            for name in os.listdir(f"{store}/trials/{cell}"):
                if (stamp := name.partition("-")[0]).isdecimal():
                    started = bisect_right(starts, int(stamp))
                    if not started or ends[started - 1] < int(stamp):
                        yield store / "trials" / cell / name


def _spans(store: Path) -> Iterator[tuple[int, int]]:
    """Yield when each recorded run started and was last written to, in nanoseconds."""
    for path in (store / "runs").glob("*.jsonl"):
        with suppress(OSError, ValueError):
            time = path.stem.rpartition("-")[0]
            started = datetime.strptime(time, ID_TIME).replace(tzinfo=UTC)
            yield int(started.timestamp() * 1e9), path.stat().st_mtime_ns
