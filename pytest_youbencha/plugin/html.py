"""What pytest-html shows in the row of a trial or an evaluator."""

from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import Any

import pytest

from pytest_youbencha.analysis import trial_page
from pytest_youbencha.control.controller import Finished


def extras(config: pytest.Config, html: str) -> list[Any]:
    if not html or not _wanted(config):
        return []
    from pytest_html import extras as kinds

    return [kinds.html(html)]


def of_check(config: pytest.Config, check: Mapping[str, Any], finished: Finished) -> str:
    return trial_page.check_html(dict(check), _artifacts(finished)) if _wanted(config) else ""


def attach_trial(config: pytest.Config, report: pytest.TestReport, finished: Finished) -> None:
    if _wanted(config):
        ours = extras(config, trial_page.trial_html(finished.results, _artifacts(finished)))
        report.extras = [*getattr(report, "extras", ()), *ours]  # type: ignore[attr-defined]


def escape_id(report: pytest.TestReport, cells: list[str]) -> None:
    """pytest-html writes an id as it is, and ours hold the names of users' folders."""
    if escape(report.nodeid) != report.nodeid:
        cells[:] = [cell.replace(report.nodeid, escape(report.nodeid)) for cell in cells]


def _wanted(config: pytest.Config) -> bool:
    return bool(config.getoption("htmlpath", None))


def _artifacts(finished: Finished) -> Path | None:
    return finished.folder and finished.folder / "artifacts"
