"""The HTML report: a section for pytest-html's page, or a page of its own.

Each attempt's panel is kept as the text of a `<script type="text/html">`, which a browser does not
parse until the attempt is opened. That is what keeps a page of thousands of trials quick.
"""

import hashlib
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import jinja2
from markupsafe import Markup

from pytest_youbencha.analysis.leaderboard import Standing
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.analysis.run import by_cell
from pytest_youbencha.analysis.sources import read_result
from pytest_youbencha.core import words
from pytest_youbencha.reports import columns
from pytest_youbencha.reports.diffs import Diff
from pytest_youbencha.reports.timeline import read_artifact, timeline_of
from pytest_youbencha.reports.trial_view import MOST_ROOM, CheckView, TrialView, status_of
from pytest_youbencha.reports.view import RunView
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.results.result import CheckResult, TrialResult

WHOLE_UP_TO = 2_000
"""In a run of up to this many trials, each has its checks, diff and actions in the page."""
_PANELS_OF_A_LARGER_RUN = 1_000
_LEAST_ROOM = 4_000
_ROOM_IN_A_PAGE = 6_000_000
_MESSAGE_CHARS = 300
COLOURS = 8
_PATCH = "git-diff.patch"
_LOGARITHMIC_FROM = 30
"""The ratio of the dearest setup to the cheapest."""
_NOT_IN_AN_ADDRESS = re.compile(r"[^\w.]+", re.ASCII)


def page(report: Report, only: TrialResult | None = None, **more: object) -> str:
    """Return a run's page. `only` is the result of a single trial that has no file.

    Each template in `templates/sections/` is drawn below the answer, and sees `view` and `more`.
    It draws nothing unless what it is about is there.
    """
    return render("page.html", **_context(report, (), only), **more)


def render(template: str, **context: object) -> str:
    """Fill a template. One that extends `layout.html` is a page of its own."""
    return _templates().get_template(template).render(context)


def pytest_html_section(
    report: Report | None, calls: Sequence[TrialRecord], other_failures: int
) -> str:
    """Return our part of pytest-html's page. `calls` are the agent runs of Python tests."""
    context = _context(report, calls, None)
    context |= {"in_pytest_html": True, "other_failures": other_failures}
    return render("report.html", **context)


def row(records: Sequence[TrialRecord], check: CheckResult | None = None) -> str:
    """Return what a row of pytest-html's table shows: links to its attempts, and its check."""
    links = [(address(record), "Open the attempt") for record in records]
    if len(links) > 1:
        links = [(key, f"Open agent run {number}") for number, (key, _) in enumerate(links, 1)]
    return str(_trial_macros().row(links, check and CheckView.of(check, _LEAST_ROOM)))


def address(record: TrialRecord) -> str:
    """Return what follows `#` in an attempt's address. It is the same in every report on it.

    It is plain ASCII, because pytest-html unescapes the address each time that it changes it.
    """
    name = _NOT_IN_AN_ADDRESS.sub("-", f"{record.task[:50]} {record.setup[:50]}")
    whole = f"{record.id} {record.run or record.finished_at}".encode(errors="replace")
    return f"{name}-{record.attempt}-{hashlib.sha256(whole).hexdigest()[:6]}".lstrip("-")


def room_for(trials: int) -> int:
    """Return how much of each trial is shown, so that a browser can open a large run."""
    return max(_LEAST_ROOM, min(MOST_ROOM, _ROOM_IN_A_PAGE // max(1, trials)))


def panel(record: TrialRecord, result: TrialResult | None, room: int) -> Markup:
    trial = TrialView.of(record, result, room)
    if result is None or record.results is None:
        return Markup(_trial_macros().trial(trial, None, None, None))
    folder = Path(record.results).parent
    patch = read_artifact(folder / _PATCH)
    diff = None if patch is None else Diff.of(patch, room)
    timeline = timeline_of(folder, room)
    return Markup(_trial_macros().trial(trial, timeline, diff, folder / _PATCH))


class _Panels:
    """The panels of a page, and of the references that stand beside them, by element id."""

    def __init__(self, records: Sequence[TrialRecord], only: TrialResult | None) -> None:
        self.by_id: dict[str, Markup] = {}
        self._references: dict[str, str] = {}
        self._records = records
        chosen = records
        if len(records) > WHOLE_UP_TO:
            failures_first = sorted(records, key=lambda record: record.outcome == "passed")
            chosen = failures_first[:_PANELS_OF_A_LARGER_RUN]
        self._room = room_for(len(chosen))
        for record in chosen:
            if result := only or read_result(record):
                self.by_id[f"yb-trial-{address(record)}"] = panel(record, result, self._room)
                self._add_reference(record)

    def _add_reference(self, record: TrialRecord) -> None:
        if record.results is None:
            return
        path = Path(record.results).with_name("reference.patch")
        if patch := read_artifact(path):
            name = f"yb-reference-{hashlib.sha256(patch).hexdigest()[:12]}"
            self._references[address(record)] = name
            if name not in self.by_id:
                self.by_id[name] = _trial_macros().reference(Diff.of(patch, self._room), path)

    def index(self) -> Iterator[dict[str, str]]:
        """Yield what the page's script must know of each attempt before it is opened."""
        for record in self._records:
            key = address(record)
            entry = {
                "key": key,
                "task": words.one_line(record.task),
                "name": words.one_line(f"{record.setup}, attempt {record.attempt}"),
                "outcome": record.outcome,
                "status": words.one_line(status_of(record)),
            }
            if key in self._references:
                entry["reference"] = self._references[key]
            if f"yb-trial-{key}" not in self.by_id:
                entry["message"] = words.printable(record.message[:_MESSAGE_CHARS])
            yield entry


def _context(
    report: Report | None, calls: Sequence[TrialRecord], only: TrialResult | None
) -> dict[str, Any]:
    context: dict[str, Any] = {"view": None, "calls": calls, "in_pytest_html": False}
    attempts: list[TrialRecord] = []
    if report:
        view, cells = RunView(report), by_cell(report.run.records)
        attempts = list(_in_grid_order(view, cells))
        context |= {
            "view": view,
            "cells": cells,
            "chart": Chart.of(report.leaderboard.standings),
            "colours": {setup: place % COLOURS for place, setup in enumerate(view.setups)},
            "alone": None,
        }
        if attempts and not report.has_leaderboard:
            [record] = attempts
            context["alone"] = record, panel(record, only or read_result(record), MOST_ROOM)
    panels = _Panels([*attempts, *calls], only)
    return context | {"panels": panels.by_id, "attempts": list(panels.index())}


def _in_grid_order(
    view: RunView, cells: dict[str, dict[str, list[TrialRecord]]]
) -> Iterable[TrialRecord]:
    for task in view.tasks:
        for setup in view.setups:
            yield from cells[setup].get(task, ())


def _printable(value: object) -> object:
    if isinstance(value, Markup):
        return value
    return words.printable(str(value))


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pytest_youbencha.reports.html"),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    sections = environment.list_templates(filter_func=lambda name: name.startswith("sections/"))
    environment.globals |= {"columns": columns, "words": words, "sections": sections}
    environment.filters |= {
        "address": address,
        "status": status_of,
        "count": words.count,
        "number": "{:,}".format,
        "share": "{:.2%}".format,
    }
    return environment


def _trial_macros() -> Any:
    return _templates().get_template("trial.html").module


def even_ticks(high: float) -> list[float]:
    """Return round values from 0 to at least `high`, in five steps at most."""
    unit = 10.0 ** math.floor(math.log10(high / 5))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times * 5 >= high)
    return [step * index for index in range(math.ceil(high / step) + 1)]


@dataclass(frozen=True)
class Chart:
    """The axes and points of the chart of pass rate against cost."""

    width: ClassVar = 420
    height: ClassVar = 290
    left: ClassVar = 50
    right: ClassVar = 394
    top: ClassVar = 14
    bottom: ClassVar = 244

    priced: Sequence[Standing]
    unpriced: Sequence[str]
    ticks: Sequence[float]
    logarithmic: bool

    @classmethod
    def of(cls, standings: Sequence[Standing]) -> "Chart | None":
        """Lay the chart out. There is none unless two setups have a cost."""
        priced = [s for s in standings if s.score.mean_cost_usd is not None]
        unpriced = [s.id for s in standings if s.score.tasks and s.score.mean_cost_usd is None]
        costs = [standing.score.mean_cost_usd or 0 for standing in priced]
        if len(costs) < 2 or not any(costs):
            return None
        low, high = min(costs), max(costs)
        if low > 0 and high / low >= _LOGARITHMIC_FROM:
            powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
            return cls(priced, unpriced, [10.0**power for power in powers], True)
        return cls(priced, unpriced, even_ticks(high), False)

    def x(self, cost: float) -> float:
        scale = math.log10 if self.logarithmic else float
        first, last = scale(self.ticks[0]), scale(self.ticks[-1])
        share = (scale(cost) - first) / (last - first)
        return round(self.left + share * (self.right - self.left), 1)

    def y(self, rate: float) -> float:
        return round(self.bottom - rate * (self.bottom - self.top), 1)
