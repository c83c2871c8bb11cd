"""Puts our report into pytest-html's page, and links to it from the rows of its table."""

from html import escape
from typing import Any

import pytest
from pytest_html import extras as kinds

from pytest_youbencha.analysis.report import Report
from pytest_youbencha.reports.html import page
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.results.result import CheckResult
from pytest_youbencha.session.session import Session


def extras(
    config: pytest.Config, records: list[TrialRecord], check: CheckResult | None = None
) -> list[Any]:
    """Return the extras of a row that belongs to these attempts. Without `--html` it has none."""
    if not records or not config.getoption("htmlpath", None):
        return []
    return [kinds.html(page.row(records, check))]


def link(config: pytest.Config, report: pytest.TestReport, records: list[TrialRecord]) -> None:
    if ours := extras(config, records):
        report.extras = [*getattr(report, "extras", ()), *ours]  # type: ignore[attr-defined]


def section(session: Session, report: Report | None) -> list[str]:
    """Return our part of the page. A run in which no agent was called has none."""
    calls = [record for records in session.records.calls_of_tests.values() for record in records]
    if report is None and not calls:
        return []
    trials = {record.id for record in report.run.records} if report else set()
    other_failures = set(session.records.failed_ids) - trials
    return [page.pytest_html_section(report, calls, len(other_failures))]


def escape_id(report: pytest.TestReport, cells: list[str]) -> None:
    """Escape an id, which holds names of users' folders. pytest-html writes it as it is."""
    if escape(report.nodeid) != report.nodeid:
        cells[:] = [cell.replace(report.nodeid, escape(report.nodeid)) for cell in cells]
