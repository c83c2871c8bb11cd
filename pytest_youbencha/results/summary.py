"""The summary file: one JSON document for a run, which later runs read as their baseline."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from types import NoneType
from typing import Any, get_args

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.results.record import Outcome, TrialRecord
from pytest_youbencha.results.rules import Baseline, Rules
from pytest_youbencha.results.run import Run, Shard
from pytest_youbencha.stats.rates import Tally

VERSION = "1.0.0"

_MAX_SHARDS = 1_000_000
_FIELDS = [field.name for field in fields(TrialRecord)]
_OUTCOMES = get_args(Outcome)
_TEXT, _NUMBER = (str,), (int, float, NoneType)
_REQUIRED = ("id", "task", "setup", "attempt", "outcome")
_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("id", "task", "setup", "outcome", "message", "run", "finished_at"), _TEXT),
    **dict.fromkeys(("cost_usd", "judge_cost_usd", "seconds", "min_pass_rate"), _NUMBER),
    **dict.fromkeys(("tokens", "lines_changed", "files_changed"), _NUMBER),
    **dict.fromkeys(("results", "failure"), (str, NoneType)),
    "attempt": (int,),
    "reused": (bool,),
    "identity": (dict,),
    "causes": (dict,),
}


def as_json(whole: Mapping[str, Any]) -> str:
    """Indented, with one line a trial: that is quick to write, and easy to search."""
    head = json.dumps({key: value for key, value in whole.items() if key != "trials"}, indent=2)
    trials = ",".join(f"\n    {json.dumps(trial)}" for trial in whole["trials"])
    return head.removesuffix("\n}") + f',\n  "trials": [{trials}\n  ]\n}}\n'


def is_summary(whole: object) -> bool:
    return isinstance(whole, dict) and isinstance(whole.get("trials"), list)


def read(whole: Mapping[str, Any], path: Path) -> tuple[Run, Rules]:
    """The run and its gates. Every figure is worked out again from the trials."""
    if str(whole.get("version")).partition(".")[0] != VERSION.partition(".")[0]:
        raise ConfigError(
            f"this summary has format version {whole.get('version')}, and this release reads "
            f"{VERSION}. Upgrade pytest-youbencha, or write the summary again",
            Place(path),
        )
    records = [_record(trial, index, path) for index, trial in enumerate(whole["trials"])]
    try:
        shard, baseline = whole.get("shard"), whole.get("baseline")
        run = Run(
            records,
            _shard(shard) if shard else None,
            gaps=[str(gap) for gap in whole.get("gaps", ())],
            notes=[str(note) for note in whole.get("notes", ())],
        )
        return run, Rules(
            _baseline(baseline) if baseline else None, int(whole.get("max_errors", 0))
        )
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
        raise ConfigError("this summary is damaged. Write it again", Place(path)) from None


def is_sound(record: TrialRecord) -> bool:
    return _invalid_field({name: getattr(record, name) for name in _TYPES}) is None


def trial_entry(record: TrialRecord, folder: str) -> dict[str, Any]:
    trial = {name: getattr(record, name) for name in _FIELDS}
    return trial | {"results": record.results and os.path.relpath(record.results, folder)}


def _shard(given: Mapping[str, Any]) -> Shard:
    shard = Shard(int(given["number"]), int(given["of"]), str(given["plan"]))
    if not 1 <= shard.number <= shard.of <= _MAX_SHARDS:
        raise ValueError
    return shard


def _baseline(given: Mapping[str, Any]) -> Baseline:
    def tally(passed: int, attempts: int) -> Tally:
        if passed not in range(attempts + 1) or attempts < 1:
            raise ValueError
        return Tally(passed, attempts)

    return Baseline(
        str(given["name"]),
        {
            s: {t: tally(*pair) for t, pair in tasks.items()}
            for s, tasks in given["tallies"].items()
        },
        {s: {t: dict(found) for t, found in tasks.items()} for s, tasks in given["facets"].items()},
    )


def _record(trial: object, index: int, path: Path) -> TrialRecord:
    given = trial if isinstance(trial, dict) else {}
    values = {name: given[name] for name in _TYPES if name in given}
    wrong = next((name for name in _REQUIRED if name not in values), None) or _invalid_field(values)
    if wrong:
        cause = f"{'is not valid' if wrong in values else 'is missing'}. Write the summary again"
        raise ConfigError(cause, Place(path), f"trials[{index}].{wrong}")
    return TrialRecord(**values)


def _invalid_field(values: Mapping[str, Any]) -> str | None:
    """The first field of a trial record whose value it could not have."""
    for name, value in values.items():
        if not isinstance(value, _TYPES[name]) or (
            isinstance(value, int | float) and not 0 <= value < math.inf
        ):
            return name
    if values["outcome"] not in _OUTCOMES:
        return "outcome"
    for causes in values.get("causes", {}).values():
        if type(causes) is not list or any(type(cause) is not str for cause in causes):
            return "causes"
    return None if all(type(v) is str for v in values.get("identity", {}).values()) else "identity"
