"""What pytest-html shows in the row of a trial or an evaluator."""

from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import Any

import pytest

from pytest_youbencha.controller.records import Finished
from pytest_youbencha.reports import trial_page

TRIAL_COUNT = pytest.StashKey[int]()
"""The more trials a page holds, the less of each diff and transcript it shows."""


def extras(config: pytest.Config, html: str) -> list[Any]:
    if not html or not _wanted(config):
        return []
    from pytest_html import extras as kinds

    return [kinds.html(html)]


def of_check(config: pytest.Config, check: Mapping[str, Any], finished: Finished) -> str:
    if not _wanted(config):
        return ""
    return trial_page.check_html(dict(check), _artifacts(finished), _room(config))


def attach_trial(config: pytest.Config, report: pytest.TestReport, finished: Finished) -> None:
    if _wanted(config):
        panel = trial_page.trial_html(finished.results, _artifacts(finished), _room(config))
        ours = extras(config, panel)
        report.extras = [*getattr(report, "extras", ()), *ours]  # type: ignore[attr-defined]


def escape_id(report: pytest.TestReport, cells: list[str]) -> None:
    """pytest-html writes an id as it is, and ours hold the names of users' folders."""
    if escape(report.nodeid) != report.nodeid:
        cells[:] = [cell.replace(report.nodeid, escape(report.nodeid)) for cell in cells]


def _room(config: pytest.Config) -> int:
    return trial_page.room_for(config.stash.get(TRIAL_COUNT, 1))


def _wanted(config: pytest.Config) -> bool:
    return bool(config.getoption("htmlpath", None))


def _artifacts(finished: Finished) -> Path | None:
    return finished.folder and finished.folder / "artifacts"
