"""Finds and reads results: summaries, `results.json`, history files, run folders and stores."""

import glob
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_youbencha.analysis import summary
from pytest_youbencha.analysis.rules import Rules
from pytest_youbencha.analysis.run import Run
from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.folders import is_real_folder
from pytest_youbencha.core.nesting import LOCK_FILE
from pytest_youbencha.core.textfile import decode
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.store.entries import StoreFolder, is_store

if TYPE_CHECKING:
    from pytest_youbencha.results.result import TrialResult

MAX_BYTES = 256 << 20
MAX_FOLDER_DEPTH = 4

_EXPECTED = "Give a results.json, a summary file, a history file, a run folder or a store"
_RUN_FOLDER_RESULTS = ("artifacts/results.json", "results.json")


@dataclass(frozen=True)
class Source:
    path: Path
    run: Run
    rules: Rules | None = None
    """Only a summary has them: it alone is a whole run, and knows its gates."""
    result: "TrialResult | None" = field(default=None, repr=False)
    """Of a history file's only trial, which has no file of its own."""


def read_sources(patterns: Sequence[str]) -> list[Source]:
    """Each pattern is a file, a folder or a glob. A file that is named twice is read once."""
    paths = {
        os.path.realpath(path): path
        for pattern in patterns
        for match in _matches(pattern)
        for path in _files_and_stores(Path(match))
    }
    return [_read(path) for path in paths.values()]


def read_result(record: TrialRecord) -> "TrialResult | None":
    """Return a trial's `results.json`, if it is still there and is that trial's."""
    if record.results is None or not os.path.isfile(record.results):
        return None
    path = Path(record.results)
    try:
        result = _result(_parse(_text(path), path), Place(path))
    except ConfigError:
        return None
    return result if (result.trial.id, result.trial.run) == (record.id, record.run) else None


def _matches(pattern: str) -> list[str]:
    if os.path.exists(pattern):
        return [pattern]
    # The usual workspace folder is hidden.
    found = glob.glob(os.path.expanduser(pattern), recursive=True, include_hidden=True)
    if not found:
        what = "nothing matches this pattern" if set(pattern) & set("*?[") else "does not exist"
        raise ConfigError(f"{what}. {_EXPECTED}", Place(Path(pattern)))
    return sorted(found)


def _files_and_stores(path: Path) -> list[Path]:
    found = list(_within(path, MAX_FOLDER_DEPTH)) if path.is_dir() else [path]
    if not found and not _is_unfinished(path):
        raise ConfigError(f"there are no results in this folder. {_EXPECTED}", Place(path))
    return found


def _is_unfinished(folder: Path) -> bool:
    """A run folder with no results: its trial is running, or was killed."""
    return (folder / "src-modified").is_dir() or (folder / LOCK_FILE).exists()


def _within(folder: Path, depth: int) -> Iterator[Path]:
    for name in _RUN_FOLDER_RESULTS:
        if (results := folder / name).is_file():
            yield results
            return
    if is_store(folder):
        yield folder
    elif depth and not _is_unfinished(folder) and os.access(folder, os.R_OK | os.X_OK):
        for path in sorted(folder.iterdir()):
            if is_real_folder(path) and path.name != ".git":
                yield from _within(path, depth - 1)
            elif path.suffix == ".json" and _looks_like_a_summary(path):
                yield path


def _looks_like_a_summary(path: Path) -> bool:
    """By its start, so that a damaged summary is an error and other JSON is left alone."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        start = file.read(2048)
    text = decode(start)
    return all(f'"{key}"' in text for key in ("version", "totals", "known_cost_usd"))


def _read(path: Path) -> Source:
    if path.is_dir():
        store = StoreFolder(path)
        return Source(path, Run(store.records(), notes=store.warnings))
    text = _text(path)
    if path.suffix in (".jsonl", ".ndjson"):
        return _history(text, path)
    whole = _parse(text, path)
    if not summary.is_summary(whole):
        return Source(path, Run([_result(whole, Place(path)).record(str(path))]))
    run, rules = summary.read(whole, path)
    return Source(path, replace(run, records=[_located(r, path) for r in run.records]), rules)


def _history(text: str, path: Path) -> Source:
    records, result = [], None
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            result = _result(_parse(line, path, number), Place(path, number))
            records.append(result.record())
    return Source(path, Run(records), result=result if len(records) == 1 else None)


def _located(record: TrialRecord, summary_path: Path) -> TrialRecord:
    """A summary gives paths from its own folder."""
    if record.results is None:
        return record
    return replace(record, results=os.path.join(os.path.dirname(summary_path), record.results))


def _result(data: Any, place: Place) -> "TrialResult":
    # Imported here, so that reading a summary or a store does not wait for pydantic.
    from pytest_youbencha.results.result import TrialResult

    try:
        result = TrialResult.from_json(data)
        if summary.is_sound(result.record()):
            return result
    except ValueError:
        pass
    if isinstance(data, dict) and "exported_at" in data:
        cause = "this line lacks a trial's full results. Set the hook's include_full_bundle to true"
        raise ConfigError(cause, place)
    raise ConfigError(f"does not hold a trial's results. {_EXPECTED}", place)


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", Place(path)) from None
    if len(raw) > MAX_BYTES:
        raise ConfigError(f"is larger than the limit of {MAX_BYTES >> 20} MiB", Place(path))
    text = decode(raw)
    if not text or text.isspace():
        raise ConfigError(f"is empty. {_EXPECTED}", Place(path))
    return text


def _parse(text: str, path: Path, line: int | None = None) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        place = Place(path, line or getattr(error, "lineno", 1))
        raise ConfigError(f"is not valid JSON, or was cut short. {_EXPECTED}", place) from None
