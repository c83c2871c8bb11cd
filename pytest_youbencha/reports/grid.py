"""The task by setup grid in HTML. Each attempt is a button that opens its trial."""

from collections.abc import Mapping, Sequence

from pytest_youbencha.core import words
from pytest_youbencha.reports import chart
from pytest_youbencha.reports.markup import Html, tag
from pytest_youbencha.reports.report import Report
from pytest_youbencha.reports.trial_view import outcome_of
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.results.run import by_cell, hardest_first, tally
from pytest_youbencha.stats.rates import Tally

_MARKS = {"passed": "\u2713", "failed": "\u2715", "error": "!", "not_run": "\u00b7"}
_MESSAGE_CHARS = 300
_FILTER_FROM_TASKS = 12


def grid(report: Report) -> Html:
    records, standings = report.run.records, report.leaderboard.standings
    cells, tasks = by_cell(records), hardest_first(records)
    numbers = {id(record): number for number, record in enumerate(records)}
    earlier = report.rules.baseline.tallies if report.rules.baseline else {}
    head = (
        tag("th", "", tag("span", "name", chart.key(place, s), s.id), scope="col")
        for place, s in enumerate(standings)
    )
    rows = (
        tag(
            "tr",
            "",
            tag("th", "", tag("span", "task", task), scope="row"),
            (
                _cell(cells[s.id].get(task, ()), earlier.get(s.id, {}).get(task), numbers)
                for s in standings
            ),
        )
        for task in tasks
    )
    table = tag(
        "table",
        "grid",
        tag("thead", "", tag("tr", "", tag("th", "", "Task", scope="col"), head)),
        tag("tbody", "", rows),
    )
    present = {record.outcome for record in records}
    legend = (
        tag("li", "", tag("span", f"mark {outcome}", mark), outcome.replace("_", " "))
        for outcome, mark in _MARKS.items()
        if outcome in present
    )
    search = tag(
        "input", "filter", type="search", placeholder="Filter tasks", aria_label="Filter tasks"
    )
    return tag(
        "div",
        "tasks",
        tag("h3", "", "Tasks, hardest first", search if len(tasks) >= _FILTER_FROM_TASKS else None),
        tag("div", "scroll", table),
        tag(
            "ul",
            "legend",
            legend,
            tag("li", "", "Click an attempt for its checks, diff and transcript."),
        ),
    )


def _cell(cell: Sequence[TrialRecord], before: Tally | None, numbers: Mapping[int, int]) -> Html:
    now, note = tally(cell), None
    if now and before and now.rate != before.rate:
        note = tag("span", "rose" if now.rate > before.rate else "fell", f" was {before}")
    return tag(
        "td",
        "",
        tag("span", "marks", (_mark(record, numbers[id(record)]) for record in cell)),
        tag("span", "tally", str(now), note) if now else None,
    )


def _mark(record: TrialRecord, number: int) -> Html:
    return tag(
        "button",
        f"mark {record.outcome}",
        _MARKS[record.outcome],
        type="button",
        title=f"Attempt {record.attempt}: {outcome_of(record)}",
        data_trial=number,
        data_id=record.id,
        data_message=words.one_line(record.message)[:_MESSAGE_CHARS] or None,
    )
