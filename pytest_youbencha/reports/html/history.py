"""The page of a project's history, and the layout of its charts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_youbencha.analysis.history import Figure
from pytest_youbencha.core import words
from pytest_youbencha.reports.history_view import HEAD, HistoryView, MarkView, RowView, date_of
from pytest_youbencha.reports.html.page import COLOURS, even_ticks, render

_MOST_DOTS = 60
"""A chart of more runs than this is drawn finely."""
_DATES_SHOWN = 4


class Dot(NamedTuple):
    """One setup in one run. Places are shares of the chart's width and height, from the top."""

    row: RowView
    x: float
    y: float
    low: float
    high: float
    text: str
    marks: Sequence[MarkView]


@dataclass(frozen=True)
class TimeChart:
    """One measure over the runs, which are evenly spaced."""

    title: str
    ticks: Sequence[tuple[float, str]]
    dots: Sequence[Dot]

    def lines(self) -> dict[str, list[Dot]]:
        """Return the dots to join for each setup: those whose figures can be compared."""
        by_setup: dict[str, list[Dot]] = {}
        for dot in self.dots:
            if dot.row.is_comparable:
                by_setup.setdefault(dot.row.point.setup, []).append(dot)
        return by_setup


def history_page(view: HistoryView) -> str:
    places = {run.info.id: (n + 0.5) / len(view.runs) for n, (run, _) in enumerate(view.runs)}
    setups = dict.fromkeys(row.point.setup for row in view.rows)
    step = max(1, -(-len(view.runs) // _DATES_SHOWN))
    dated = [run.info for run, _ in view.runs[step // 2 :: step]]
    is_one_day = len({run.info.started_at[:10] for run, _ in view.runs}) == 1
    part = slice(11, 19) if is_one_day else slice(10)
    return render(
        "history.html",
        view=view,
        head=HEAD,
        date_of=date_of,
        charts=list(_charts(view.rows, places)),
        dates=[(places[run.id], date_of(run)[part]) for run in dated],
        is_dense=len(view.runs) > _MOST_DOTS,
        colours={setup: place % COLOURS for place, setup in enumerate(setups)},
    )


def _charts(rows: Sequence[RowView], places: dict[str, float]) -> Iterator[TimeChart]:
    def chart(
        title: str,
        figures: Sequence[tuple[RowView, Figure]],
        ticks: Sequence[float],
        text: Callable[[float], str],
        kinds: tuple[str, str],
    ) -> TimeChart:
        def y(value: float) -> float:
            return max(0.0, 1 - value / ticks[-1])

        dots = []
        for row, (value, interval) in figures:
            low, high = interval or (value, value)
            marks = [mark for mark in row.marks if mark.kind in kinds]
            x = places[row.run.info.id]
            dots.append(Dot(row, x, y(value), y(low), y(high), text(value), marks))
        return TimeChart(title, [(y(tick), text(tick)) for tick in ticks], dots)

    if rates := [(row, row.rate) for row in rows if row.rate]:
        yield chart("Pass rate", rates, (0, 0.25, 0.5, 0.75, 1), words.percent, ("worse", "better"))
    costs = [(row, row.cost) for row in rows if row.cost]
    if dearest := max((cost.value for _, cost in costs), default=0):
        # The interval of a run with two tasks must not flatten all the others.
        highest = max((cost.interval or (0, cost.value))[1] for _, cost in costs)
        ticks = even_ticks(min(highest, 2 * dearest))
        yield chart("Mean cost of an attempt", costs, ticks, words.dollars, ("dearer", "cheaper"))
