"""The former interface to `results.json`, until its last callers have moved to `TrialResult`."""

from collections.abc import Mapping
from typing import Any

from pytest_youbencha.results.jsonfile import plain as plain
from pytest_youbencha.results.jsonfile import read_json as read_json
from pytest_youbencha.results.record import TrialRecord

NOT_RUN = "not_run"
Results = dict[str, Any]


def record_of(results: Mapping[str, Any], where: str | None = None) -> TrialRecord:
    """For our results and for the original tool's, which have no `trial`."""
    # Imported here, so that reading a summary or a store does not wait for pydantic.
    from pytest_youbencha.results.result import TrialResult

    return TrialResult.from_json(results).record(where)
