"""Pass rate against cost, drawn as SVG."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_youbencha.core import words
from pytest_youbencha.reports.leaderboard import Standing
from pytest_youbencha.reports.markup import Html, tag

_WIDTH, _HEIGHT = 420, 290
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 394, 14, 244
_RADIUS = 9
_COLOURS = 8
_LOGARITHMIC_FROM = 30
"""The ratio of the dearest setup to the cheapest."""


@dataclass(frozen=True)
class _Axis:
    ticks: list[float]
    logarithmic: bool

    @classmethod
    def over(cls, costs: Sequence[float]) -> "_Axis":
        low, high = min(costs), max(costs)
        if low > 0 and high / low >= _LOGARITHMIC_FROM:
            powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
            return cls([10.0**power for power in powers], True)
        unit = 10.0 ** math.floor(math.log10(high / 5))
        step = next(unit * times for times in (1, 2, 5, 10) if unit * times * 5 >= high)
        return cls([step * index for index in range(math.ceil(high / step) + 1)], False)

    def x(self, cost: float) -> float:
        scale = math.log10 if self.logarithmic else float
        first, last = scale(self.ticks[0]), scale(self.ticks[-1])
        return round(_LEFT + (scale(cost) - first) / (last - first) * (_RIGHT - _LEFT), 1)


def key(place: int, standing: Standing) -> Html:
    """A setup's coloured dot, the same in the leaderboard, the grid and the chart."""
    return tag("span", f"key {colour(place)}", str(standing.rank or ""))


def colour(place: int) -> str:
    return f"colour{place % _COLOURS}"


def chart(standings: Sequence[Standing]) -> Html:
    costs = {
        place: standing.score.mean_cost_usd
        for place, standing in enumerate(standings)
        if standing.score.mean_cost_usd is not None
    }
    if not any(costs.values()):
        return Html()
    axis = _Axis.over(list(costs.values()))
    unpriced = [s.id for place, s in enumerate(standings) if s.score.tasks and place not in costs]
    return tag(
        "div",
        "chart",
        tag("h3", "", "Pass rate against cost"),
        tag(
            "svg",
            "",
            _frame(axis),
            (_point(place, standings[place], axis.x(costs[place])) for place in reversed(costs)),
            viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
            role="img",
            aria_label="Each setup's pass rate, with its 95% interval, against its cost",
        ),
        tag("ul", "legend", (tag("li", "", key(p, standings[p]), standings[p].id) for p in costs)),
        tag("p", "muted", f"Not drawn, as the cost is unknown: {words.some(unpriced)}.")
        if unpriced
        else None,
    )


def _y(rate: float) -> float:
    return round(_BOTTOM - rate * (_BOTTOM - _TOP), 1)


def _frame(axis: _Axis) -> Iterator[Html]:
    for rate in (0, 0.25, 0.5, 0.75, 1):
        yield tag("line", "rule", x1=_LEFT, x2=_RIGHT, y1=_y(rate), y2=_y(rate))
        yield tag("text", "", f"{rate:.0%}", x=_LEFT - 12, y=_y(rate) + 4, text_anchor="end")
    for cost in axis.ticks:
        x, label = axis.x(cost), words.dollars(cost) if cost else "$0"
        yield tag("line", "rule", x1=x, x2=x, y1=_TOP, y2=_BOTTOM)
        yield tag("text", "", label, x=x, y=_BOTTOM + 22, text_anchor="middle")
    title = "Mean cost of an attempt" + (", on a logarithmic scale" if axis.logarithmic else "")
    yield tag("text", "", title, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 4, text_anchor="middle")


def _point(place: int, standing: Standing, x: float) -> Html:
    score = standing.score
    assert score.pass_rate is not None
    assert score.interval is not None
    y, (low, high) = _y(score.pass_rate), map(_y, score.interval)
    about = f"{words.percent(score.pass_rate)} at {words.dollars(score.mean_cost_usd)} an attempt"
    return tag(
        "g",
        f"point {colour(place)}",
        tag("title", "", f"{standing.id}: {about}"),
        tag("path", "", d=f"M{x} {low}V{high}m-4 0h8M{x} {low}m-4 0h8"),
        tag("circle", "", cx=x, cy=y, r=_RADIUS),
        tag("text", "", str(standing.rank or ""), x=x, y=y + 4, text_anchor="middle"),
    )
