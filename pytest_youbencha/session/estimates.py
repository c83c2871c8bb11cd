"""What a trial is likely to take and cost, from earlier trials of the same task and setup."""

from collections import defaultdict, deque
from functools import partial
from statistics import fmean

_REMEMBERED = 10

_Key = tuple[str | None, str]


class Estimates:
    """For a task that a setup has not tried, the setup's other tasks stand in."""

    def __init__(self) -> None:
        recent = partial(deque[float], maxlen=_REMEMBERED)
        self._seconds: dict[_Key, deque[float]] = defaultdict(recent)
        self._usd: dict[_Key, deque[float]] = defaultdict(recent)
        self._spent: dict[_Key, float] = {}

    def add(self, task: str, setup: str, seconds: float | None, usd: float | None) -> None:
        for key in ((task, setup), (None, setup)):
            if seconds is not None:
                self._seconds[key].append(seconds)
            if usd is not None:
                self._usd[key].append(usd)

    def add_spent(self, task: str, setup: str, usd: float) -> None:
        """Of any trial of this run. One that ended in an error may have cost more if whole."""
        for key in ((task, setup), (None, setup)):
            self._spent[key] = max(usd, self._spent.get(key, 0))

    def most_spent(self, task: str, setup: str) -> float:
        has_own_history = bool(self._usd.get((task, setup)))
        stand_in = 0 if has_own_history else self._spent.get((None, setup), 0)
        return self._spent.get((task, setup), stand_in)

    def seconds(self, task: str, setup: str) -> float | None:
        seen = _seen(self._seconds, task, setup)
        return fmean(seen) if seen else None

    def usd(self, task: str, setup: str) -> float | None:
        seen = _seen(self._usd, task, setup)
        return fmean(seen) if seen else None

    def highest_usd(self, task: str, setup: str) -> float | None:
        return max(_seen(self._usd, task, setup), default=None)


def _seen(table: dict[_Key, deque[float]], task: str, setup: str) -> deque[float]:
    return table.get((task, setup)) or table.get((None, setup)) or deque()
