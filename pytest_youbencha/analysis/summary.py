"""The summary file: one JSON document for a run, which later runs read as their baseline."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from types import NoneType
from typing import Any, get_args

from pytest_youbencha.analysis.rates import Tally
from pytest_youbencha.analysis.rules import (
    STOPPING_RULE,
    Baseline,
    Dealt,
    Measures,
    Rules,
    StopEarly,
)
from pytest_youbencha.analysis.run import Run, Shard
from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.results.inputs import valid_texts
from pytest_youbencha.results.record import Outcome, TrialRecord

VERSION = "1.0.0"

_ON_ONE_LINE = ("baseline", "stop_early")
_MAX_SHARDS = 1_000_000
_FIELDS = [field.name for field in fields(TrialRecord)]
_OUTCOMES = get_args(Outcome)
_TEXT, _NUMBER = (str,), (int, float, NoneType)
_REQUIRED = ("id", "task", "setup", "attempt", "outcome")
_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("id", "task", "setup", "outcome", "message", "run"), _TEXT),
    **dict.fromkeys(("finished_at", "ran_at"), _TEXT),
    **dict.fromkeys(("cost_usd", "judge_cost_usd", "seconds", "min_pass_rate"), _NUMBER),
    **dict.fromkeys(("tokens", "lines_changed", "files_changed", "turns"), _NUMBER),
    **dict.fromkeys(("results", "failure", "control"), (str, NoneType)),
    "attempt": (int,),
    "reused": (bool,),
    **dict.fromkeys(("identity", "causes", "checks"), (dict,)),
    "actions": (dict, NoneType),
    "changes": (list,),
}
_ITEM_TYPES = {"identity": str, "causes": list, "checks": bool, "actions": int, "changes": str}


def as_json(whole: Mapping[str, Any]) -> str:
    """Indented, with one line a trial: that is quick to write, and easy to search."""
    long = (*_ON_ONE_LINE, "trials")
    head = json.dumps({key: value for key, value in whole.items() if key not in long}, indent=2)
    parts = [head.removesuffix("\n}")]
    parts += [f'  "{key}": {json.dumps(whole[key])}' for key in _ON_ONE_LINE if key in whole]
    trials = ",".join(f"\n    {json.dumps(trial)}" for trial in whole["trials"])
    return ",\n".join([*parts, f'  "trials": [{trials}\n  ]\n}}\n'])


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
        shard = whole.get("shard")
        run = Run(
            records,
            _shard(shard) if shard else None,
            gaps=[str(gap) for gap in whole.get("gaps", ())],
            notes=[str(note) for note in whole.get("notes", ())],
            texts=valid_texts(whole.get("texts", {})),
        )
        return run, _rules(whole, path)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
        raise ConfigError("this summary is damaged. Write it again", Place(path)) from None


def is_sound(record: TrialRecord) -> bool:
    return _invalid_field({name: getattr(record, name) for name in _TYPES}) is None


def trial_entry(record: TrialRecord, folder: str) -> dict[str, Any]:
    trial = {name: getattr(record, name) for name in _FIELDS}
    return trial | {"results": record.results and os.path.relpath(record.results, folder)}


def rule_entries(rules: Rules) -> dict[str, Any]:
    """Return the keys that record a run's gates. One that is not in use is left out."""
    entries = {
        "max_errors": rules.max_errors,
        "against": rules.against,
        "max_cost_increase": rules.max_cost_increase,
        "baseline": rules.baseline and vars(rules.baseline),
        "stop_early": rules.stop_early and vars(rules.stop_early),
    }
    return {key: value for key, value in entries.items() if value is not None}


def _rules(whole: Mapping[str, Any], path: Path) -> Rules:
    baseline, stop_early = whole.get("baseline"), whole.get("stop_early")
    against, limit = whole.get("against"), whole.get("max_cost_increase")
    if stop_early and stop_early["rule"] not in range(1, STOPPING_RULE + 1):
        cause = "this run stopped early by a rule that this release lacks. Upgrade pytest-youbencha"
        raise ConfigError(cause, Place(path))
    if limit is not None and not 0 <= limit < math.inf:
        raise ValueError
    return Rules(
        _baseline(baseline) if baseline else None,
        int(whole.get("max_errors", 0)),
        None if against is None else str(against),
        limit,
        _stop_early(stop_early) if stop_early else None,
    )


def _stop_early(given: Mapping[str, Any]) -> StopEarly:
    order = [Dealt(str(setup), str(task), int(attempt)) for setup, task, attempt in given["order"]]
    controls = {setup: str(control) for setup, control in given["controls"].items()}
    return StopEarly(list(dict.fromkeys(order)), controls, given["rule"])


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

    def measures(values: list[Any]) -> Measures:
        attempt = Measures(*values)
        if _invalid_field(attempt._asdict()):
            raise ValueError
        return attempt

    def by_cell(key: str) -> dict[str, dict[str, list[Measures]]]:
        return {
            s: {t: list(map(measures, attempts)) for t, attempts in tasks.items()}
            for s, tasks in given.get(key, {}).items()
        }

    return Baseline(
        str(given["name"]),
        {
            s: {t: tally(*pair) for t, pair in tasks.items()}
            for s, tasks in given["tallies"].items()
        },
        {s: {t: dict(found) for t, found in tasks.items()} for s, tasks in given["facets"].items()},
        by_cell("measures"),
        bool(given.get("stopped_early")),
        valid_texts(given.get("texts", {})),
        by_cell("errors"),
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
    if values.get("outcome", "passed") not in _OUTCOMES:
        return "outcome"
    for name, kind in _ITEM_TYPES.items():
        items = values.get(name)
        if items and set(map(type, items.values() if type(items) is dict else items)) != {kind}:
            return name
    causes = (cause for of_check in values.get("causes", {}).values() for cause in of_check)
    return None if all(type(cause) is str for cause in causes) else "causes"
