"""The HTML report: a section for pytest-html's page, or a page of its own."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pytest_youbencha.core import words
from pytest_youbencha.reports import chart, columns
from pytest_youbencha.reports.columns import Column
from pytest_youbencha.reports.grid import grid
from pytest_youbencha.reports.leaderboard import Leaderboard, Standing
from pytest_youbencha.reports.markup import Content, Html, asset, join, tag
from pytest_youbencha.reports.report import Report
from pytest_youbencha.reports.trial_page import room_for, trial_html
from pytest_youbencha.reports.trial_view import outcome_of
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.results.sources import read_results
from pytest_youbencha.verdicts.gate import Gate, Row

MAX_PANELS = 1_000
"""How many trials of a page of its own have their checks, diff and transcript in it."""
_TITLE = "Agent evaluation"


def pytest_html_section(report: Report | None) -> str:
    """The trials' panels are in pytest-html's rows, where the script finds them."""
    shown = report and (report.gate or report.has_leaderboard)
    return join([_style(), _section(report) if report and shown else None])


def page(report: Report, only: Mapping[str, Any] | None = None) -> str:
    """`only` is the `results.json` of a report's single trial."""
    records = report.run.records
    body: Content
    if report.has_leaderboard:
        body = [_section(report), *_panels(report)]
    else:
        body = [_section(report), tag("div", "report", (_alone(r, only) for r in records))]
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", "", _TITLE),
        _style(),
    ]
    whole = tag(
        "html",
        "",
        tag("head", "", head),
        tag("body", "page", tag("h1", "", _TITLE), body),
        lang="en",
    )
    return f"<!DOCTYPE html>\n{whole}\n"


def _style() -> Html:
    return tag("style", "", asset("page.css"))


def _section(report: Report) -> Html:
    parts: list[Content] = [_gate(report.gate) if report.gate else None]
    if report.has_leaderboard:
        parts += [
            tag("h2", "", "Leaderboard"),
            tag("p", "muted", report.headline()),
            tag("div", "wide", _leaderboard(report.leaderboard)),
            tag("ul", "findings", (tag("li", "", finding) for finding in report.findings())),
            tag("div", "beside", grid(report), chart.chart(report.leaderboard.standings)),
            _dialog(),
        ]
    return join(
        [tag("section", "report", parts, id="youbencha"), tag("script", "", asset("page.js"))]
    )


def _gate(gate: Gate) -> Html:
    title = tag("h2", "", "The gate held" if gate.held else "The gate did not hold")
    rows = (_gate_row(row, folded=row.status == "passed" and not gate.held) for row in gate.rows)
    return tag("div", f"gate {'passed' if gate.held else 'failed'}", title, rows)


def _gate_row(row: Row, *, folded: bool) -> Html:
    line = [tag("span", "badge", row.status), " ", tag("b", "", row.name), " ", row.message]
    if not row.details:
        return tag("p", row.status, line)
    details = tag("ul", "", (tag("li", "", text) for text in words.capped(list(row.details))))
    summary = tag("summary", "", line)
    return tag("details", row.status, summary, details, open=None if folded else "")


def _leaderboard(board: Leaderboard) -> Html:
    shown = [columns.SETUP, *columns.outcomes(board), *columns.SPENDING]
    head = (
        tag("th", "centred" if c is columns.INTERVAL else "", c.title, title=c.meaning, scope="col")
        for c in shown
    )
    rows = (
        tag("tr", chart.colour(place), (_cell(column, place, standing) for column in shown))
        for place, standing in enumerate(board.standings)
    )
    return tag("table", "board", tag("thead", "", tag("tr", "", head)), tag("tbody", "", rows))


def _cell(column: Column, place: int, standing: Standing) -> Html:
    text, score = column.cell(standing), standing.score
    if column is columns.SETUP:
        return tag("th", "", chart.key(place, standing), text, scope="row")
    if column is not columns.INTERVAL or score.interval is None:
        return tag("td", "", text)
    low, high = score.interval
    bar = tag(
        "span",
        "track",
        tag("span", "range", style=f"left:{low:.2%};width:{high - low:.2%}"),
        tag("span", "estimate", style=f"left:{score.pass_rate:.2%}"),
    )
    return tag("td", "interval", bar, tag("span", "", text))


def _dialog() -> Html:
    buttons = [
        tag("button", "", label, type="button", data_step=step)
        for label, step in (("Previous", -1), ("Next", 1), ("Close", 0))
    ]
    header = tag("header", "", tag("span", "badge"), tag("h2", "", id="yb-dialog-title"), buttons)
    return tag("dialog", "dialog", header, tag("div", "panel"), aria_labelledby="yb-dialog-title")


def _panels(report: Report) -> Iterator[Html]:
    """When there are too many, the trials that did not pass come first."""
    numbered = sorted(enumerate(report.run.records), key=lambda pair: pair[1].outcome == "passed")
    chosen = numbered[:MAX_PANELS]
    for number, record in chosen:
        if panel := _panel(record, read_results(record), room_for(len(chosen))):
            yield tag("template", "", panel, id=f"yb-trial-{number}")


def _alone(record: TrialRecord, results: Mapping[str, Any] | None) -> Html:
    title = tag("h2", record.outcome, tag("span", "badge", outcome_of(record)), " ", record.id)
    return join([title, _panel(record, results, room_for(1)) or tag("p", "", record.message)])


def _panel(record: TrialRecord, results: Mapping[str, Any] | None, room: int) -> Html | None:
    artifacts = Path(record.results).parent if record.results else None
    return None if results is None else Html(trial_html(results, artifacts, room))
