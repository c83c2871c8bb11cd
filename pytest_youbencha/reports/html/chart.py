"""Where the chart of pass rate against cost has its axes and points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from pytest_youbencha.reports.leaderboard import Standing

_LOGARITHMIC_FROM = 30
"""The ratio of the dearest setup to the cheapest."""


@dataclass(frozen=True)
class Chart:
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
        """There is no chart unless two setups have a cost."""
        priced = [s for s in standings if s.score.mean_cost_usd is not None]
        unpriced = [s.id for s in standings if s.score.tasks and s.score.mean_cost_usd is None]
        costs = [standing.score.mean_cost_usd or 0 for standing in priced]
        if len(costs) < 2 or not any(costs):
            return None
        low, high = min(costs), max(costs)
        if low > 0 and high / low >= _LOGARITHMIC_FROM:
            powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
            return cls(priced, unpriced, [10.0**power for power in powers], True)
        unit = 10.0 ** math.floor(math.log10(high / 5))
        step = next(unit * times for times in (1, 2, 5, 10) if unit * times * 5 >= high)
        ticks = [step * index for index in range(math.ceil(high / step) + 1)]
        return cls(priced, unpriced, ticks, False)

    def x(self, cost: float) -> float:
        scale = math.log10 if self.logarithmic else float
        first, last = scale(self.ticks[0]), scale(self.ticks[-1])
        share = (scale(cost) - first) / (last - first)
        return round(self.left + share * (self.right - self.left), 1)

    def y(self, rate: float) -> float:
        return round(self.bottom - rate * (self.bottom - self.top), 1)
