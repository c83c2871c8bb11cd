"""Reads summaries, results, history files, run folders and stores, and joins them into one run."""

import glob
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_youbencha.analysis.run import Baseline, Rules, Run, has_verdict
from pytest_youbencha.analysis.summary import Summary, is_sound, is_summary
from pytest_youbencha.core import words
from pytest_youbencha.core.errors import ConfigError, Failure, Place, shown
from pytest_youbencha.core.folders import is_real_folder
from pytest_youbencha.core.nesting import LOCK_FILE
from pytest_youbencha.core.textfile import decode
from pytest_youbencha.results.inputs import texts_of
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.store.entries import StoreFolder, is_store

MAX_BYTES = 256 << 20
MAX_FOLDER_DEPTH = 4

_EXPECTED = "Give a results.json, a summary file, a history file, a run folder or a store"
_RUN_FOLDER_RESULTS = ("artifacts/results.json", "results.json")


@dataclass(frozen=True)
class Source:
    """The results that one file or store holds."""

    path: Path
    run: Run
    rules: Rules | None = None
    """Only a summary has them: it alone is a whole run, and knows its gates."""
    result: TrialResult | None = field(default=None, repr=False)
    """Of a history file's only trial, which has no file of its own."""


def read_sources(patterns: Sequence[str]) -> list[Source]:
    """Read files, folders and globs. A file that is named twice is read once."""
    paths = {
        os.path.realpath(path): path
        for pattern in patterns
        for match in _matches(pattern)
        for path in _files_and_stores(Path(match))
    }
    return [_read(path) for path in paths.values()]


def read_result(record: TrialRecord) -> TrialResult | None:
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
    """Say whether this is the folder of a trial that is running, or was killed."""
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
    """Go by a file's start, so that a damaged summary is an error and other JSON is left alone."""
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
    if not is_summary(whole):
        return Source(path, Run([_result(whole, Place(path)).record(str(path))]))
    read = Summary.read(whole, path)
    return Source(path, read.run(path.parent), read.rules())


def _history(text: str, path: Path) -> Source:
    records, result = [], None
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            result = _result(_parse(line, path, number), Place(path, number))
            records.append(result.record())
    return Source(path, Run(records), result=result if len(records) == 1 else None)


def _result(data: Any, place: Place) -> TrialResult:
    try:
        result = TrialResult.from_json(data)
        if is_sound(result.record()):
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


def load_baseline(path: Path, *, summaries_only: bool = False) -> Baseline:
    """Read a baseline.

    `summaries_only` is for a run, which would add its own trials to a store or a workspace.
    """
    sources = read_sources([str(path)])
    if summaries_only and not all(source.rules for source in sources):
        raise ConfigError(
            "a baseline must be a summary, since later runs change other results. "
            f"Make one with: yb report --from {shown(path)} -o baseline.json",
            Place(path),
        )
    run = merge(sources)
    if not any(map(has_verdict, run.records)):
        raise ConfigError("this baseline has no trial with a verdict to compare with", Place(path))
    stopped_early = any(
        len(source.run.records) < len(source.rules.stop_early.order)
        for source in sources
        if source.rules and source.rules.stop_early
    )
    baseline = Baseline.of(shown(path), run.records)
    return replace(baseline, stopped_early=stopped_early, texts=texts_of(run.records, run.texts))


def merge(sources: Sequence[Source]) -> Run:
    """Join sources into one run. Several runs of one task and setup become its attempts."""
    # Of one trial's records, the one that knows its gate is kept, and else the latest.
    found = [record for source in sources for record in _records(source)]
    found.sort(key=lambda record: (record.min_pass_rate is not None, record.finished_at))
    records = list({_key(record): record for record in found}.values())
    gaps = [*(gap for source in sources for gap in source.run.gaps), *_missing_shards(sources)]
    notes = [note for source in sources for note in source.run.notes]
    if copies := len(found) - len(records):
        notes.append(f"Left out {words.count(copies, 'repeated record')}: each trial counts once.")
    return Run(
        records,
        gaps=list(dict.fromkeys(gaps)),
        notes=list(dict.fromkeys(notes)),
        texts={digest: text for source in sources for digest, text in source.run.texts.items()},
    )


def recorded_rules(sources: Sequence[Source], baseline: Baseline | None) -> Rules:
    """Return the gates that the summaries were written under, so that merging drops none."""
    recorded = [source.rules for source in sources if source.rules]
    baselines = [rules.baseline for rules in recorded if rules.baseline]
    if baseline is None and baselines:
        baseline = baselines[0]
        if any(other.tallies != baseline.tallies for other in baselines):
            raise ConfigError("these runs had different baselines. Choose one with --baseline")
    revisions = list(dict.fromkeys(rules.against for rules in recorded if rules.against))
    limits = [rules.max_cost_increase for rules in recorded if rules.max_cost_increase is not None]
    return Rules(
        baseline,
        min((rules.max_errors for rules in recorded), default=0),
        against=", ".join(revisions) if revisions and baseline is None else None,
        max_cost_increase=min(limits, default=None),
        # The stopping rule follows the order of one run, which pooled runs do not have.
        stop_early=recorded[0].stop_early if len(recorded) == 1 else None,
        margin=min((rules.margin for rules in recorded if rules.margin), default=None),
    )


def _records(source: Source) -> Sequence[TrialRecord]:
    """Return a source's records.

    Loose trials may be any part of a run, so their `min_pass_rate` is not applied to them.
    """
    if source.rules:
        return source.run.records
    return [
        record if record.min_pass_rate is None else replace(record, min_pass_rate=None)
        for record in source.run.records
    ]


def _key(record: TrialRecord) -> object:
    """Return what is the same for a trial in its run folder, the store and a summary."""
    if record.run:
        return record.run, record.task, record.setup, record.attempt, record.seconds
    # Every shard reports an invalid file.
    return record.id if record.failure == Failure.CONFIG else object()


def _missing_shards(sources: Sequence[Source]) -> Iterator[str]:
    shards = [(source.run.shard, shown(source.path)) for source in sources if source.run.shard]
    if not shards:
        return
    first, first_path = shards[0]
    seen: dict[int, str] = {}
    for shard, path in shards:
        if (shard.of, shard.plan) != (first.of, first.plan):
            raise ConfigError(
                f"{first_path} (shard {first}) and {path} (shard {shard}) are parts of different "
                "runs. Give every shard the same paths, selection and number of shards"
            )
        if seen.setdefault(shard.number, path) != path:
            raise ConfigError(
                f"shard {shard} is repeated: in {seen[shard.number]} and in {path}. Leave one out"
            )
    if missing := [f"{n}/{first.of}" for n in range(1, first.of + 1) if n not in seen]:
        yield f"the summary of shard {words.some(missing)} is missing"
