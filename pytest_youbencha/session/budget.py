"""What trials are expected to cost, what they have cost, and which fit in `--yb-max-cost`."""

import math
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from pytest_youbencha.core.errors import Failure, TrialError

_ROUNDING = 1e-9
_HEADROOM = 3
"""However many share the budget, a trial is not cut off below this multiple of its expectation."""
_TRIES_WITH_NO_COST = 3
_REMEMBERED = 10

_Key = tuple[str | None, str]


@dataclass(frozen=True)
class Expense:
    """What a trial has spent now. By default, nothing is known of that."""

    usd: float | None = None
    at_least: float = 0.0
    is_whole: bool = False
    """It ran to its end, so a missing cost will be missing next time too."""
    seconds: float | None = None
    """Set if its agent ran now and got a verdict, so that the next trial can expect the same."""


@dataclass(frozen=True)
class _Reservation:
    setup: str
    usd: float
    alone: bool
    """Its setup has no whole cost yet, so nothing else runs until one is known."""


class Budget:
    """Holds for all workers of a run, and for all runs that are given the same one."""

    def __init__(self, limit: float | None) -> None:
        self.limit = math.inf if limit is None else limit
        self.spent = 0.0
        """What is known to have been spent."""
        self.is_all_known = True
        self.charged = 0.0
        """What was spent; for a trial whose cost is unknown, what it was expected to cost."""
        self._running: dict[str, _Reservation] = {}
        self._waiting: list[str] = []
        self._unpriced: set[str] = set()
        self._unsettled: dict[str, list[float]] = defaultdict(list)
        """By setup, what was charged for each trial whose cost was lost with none expected."""
        self._exhausted = False

    @property
    def is_limited(self) -> bool:
        return self.limit < math.inf

    def admit(
        self, trial: str, setup: str, expected: float | None, at_least: float = 0, sharers: int = 1
    ) -> float | None:
        """Return what the trial may spend, or None if it should ask again. Raise to refuse.

        `at_least` is the highest cost of a similar trial in this run. `sharers` is the number of
        trials in progress.
        """
        if trial not in self._waiting:
            self._waiting.append(trial)
        if setup in self._unpriced:
            raise self._refusal(trial, f"{setup} reported no cost, so a budget cannot count it")
        if expected is not None:
            self.charged += sum(max(0, expected - usd) for usd in self._unsettled.pop(setup, ()))
        reserved = _Reservation(setup, max(expected or 0, at_least), alone=expected is None)
        unspent = self.limit - self.charged
        left = unspent - sum(other.usd for other in self._running.values())
        alone = reserved.alone or any(other.alone for other in self._running.values())
        fits = left > _ROUNDING and reserved.usd <= left + _ROUNDING
        if not self._exhausted:
            # First come, first served: that keeps the setups interleaved.
            if self._waiting[0] != trial or (self._running and (alone or not fits)):
                return None
            if fits:
                self._waiting.remove(trial)
                self._running[trial] = reserved
                if alone:
                    return left
                # If each were given all that is left, runaway agents would spend it once a worker.
                return min(left, max(_HEADROOM * reserved.usd, unspent / sharers))
        # Letting cheaper setups go on would leave them with more attempts than the others.
        self._exhausted = True
        guess = f", and this trial may cost ${reserved.usd:.2f}" if reserved.usd else ""
        raise self._refusal(
            trial, f"${self.charged:.2f} of the ${self.limit:.2f} budget is spent{guess}"
        )

    def settle(self, trial: str, usd: float | None, at_least: float, *, whole: bool) -> None:
        """Charge a trial that has ended. The arguments are those of `Expense`."""
        self.spent += at_least if usd is None else usd
        self.is_all_known &= usd is not None
        if trial in self._waiting:
            self._waiting.remove(trial)
        if (reserved := self._running.pop(trial, None)) is None:
            return
        if usd is not None:
            self.charged += usd
            return
        charge = max(at_least, reserved.usd)
        self.charged += charge
        if reserved.alone:
            self._unsettled[reserved.setup].append(charge)
        if whole or self._unsettled[reserved.setup].count(0) >= _TRIES_WITH_NO_COST:
            self._unpriced.add(reserved.setup)

    def _refusal(self, trial: str, why: str) -> TrialError:
        self._waiting.remove(trial)
        return TrialError(Failure.BUDGET, why)


class Estimates:
    """What a trial is likely to take and cost, from earlier trials of its task and setup.

    For a task that a setup has not tried, the setup's other tasks stand in.
    """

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
        """Note the cost of any trial of this run. An error may have cost more if whole."""
        for key in ((task, setup), (None, setup)):
            self._spent[key] = max(usd, self._spent.get(key, 0))

    def most_spent(self, task: str, setup: str) -> float:
        if (task, setup) in self._spent or self._usd.get((task, setup)):
            return self._spent.get((task, setup), 0)
        return self._spent.get((None, setup), 0)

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
