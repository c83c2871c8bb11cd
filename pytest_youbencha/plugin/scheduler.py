"""Hands trials to xdist's workers one by one, longest first, so that they all end together.

A worker must hold its next item before it starts the current one. So each is given the item that
it would get if all that is left were dealt out to whoever is expected to be free first.
"""

import heapq
import math
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest
from xdist.scheduler import LoadScheduling

if TYPE_CHECKING:
    from pytest_youbencha.session.session import Session

_UNKNOWN_TRIAL_SECONDS = 60.0
_PLAIN_TEST_SECONDS = 1.0


class Expectation(NamedTuple):
    rank: tuple[float, ...]
    """Lower goes first."""
    seconds: float


Expect = Callable[[Sequence[str]], list[Expectation] | None]
"""For each collected id; None if the run has no trials, which leaves everything to xdist."""


def expectations(ids: Sequence[str], session: "Session") -> list[Expectation]:
    """Rank trials attempt by attempt, so that a run that is cut short is fair to all of them."""
    trials = [session.planned.get(item) for item in ids]
    known = [trial and session.estimates.seconds(trial.task, trial.setup) for trial in trials]
    seen = [seconds for seconds in known if isinstance(seconds, float)]
    usual = sum(seen) / len(seen) if seen else _UNKNOWN_TRIAL_SECONDS
    is_ordered = session.accepted and session.accepted.order
    expected = []
    for trial, seconds in zip(trials, known, strict=True):
        if trial is None:
            expected.append(Expectation((math.inf,), _PLAIN_TEST_SECONDS))
            continue
        seconds = seconds if isinstance(seconds, float) else usual
        # Where the session has set an order, the workers have collected the trials in it.
        rank = (0,) if is_ordered else (trial.attempt, -seconds)
        expected.append(Expectation(rank, seconds))
    return expected


class TrialScheduling(LoadScheduling):  # type: ignore[misc]
    collection: list[str] | None

    def __init__(self, config: pytest.Config, log: Any, expect: Expect) -> None:
        super().__init__(config, log)
        self._expect = expect
        self._seconds: list[float] = []
        self._busy_since: dict[Any, float] = {}

    def schedule(self) -> None:
        first, *others = self.node2collection.values()
        agreed = self.collection is None and all(other == first for other in others)
        if agreed and (expected := self._expect(first)):
            self.collection = first
            self._seconds = [each.seconds for each in expected]
            self.pending[:] = sorted(range(len(first)), key=lambda index: expected[index].rank)
        super().schedule()

    def mark_test_complete(self, node: Any, item_index: int, duration: float = 0) -> None:
        self._busy_since[node] = time.monotonic()
        super().mark_test_complete(node, item_index, duration)

    def check_schedule(self, node: Any, duration: float = 0) -> None:
        if not self._seconds:
            super().check_schedule(node, duration)
            return
        # A worker that replaces a dead one gets nothing until it has collected.
        while node in self.node2collection and not node.shutting_down:
            if len(self.node2pending[node]) >= 2:
                return
            position = self._next_for(node)
            if position is None:
                node.shutdown()
                return
            self._busy_since.setdefault(node, time.monotonic())
            self.node2pending[node].append(self.pending.pop(position))
            node.send_runtest_some(self.node2pending[node][-1:])

    def _next_for(self, node: Any) -> int | None:
        now = time.monotonic()
        working = [n for n in self.nodes if n in self.node2collection and not n.shutting_down]
        free = [(self._free_in(other, now), other is not node) for other in working]
        heapq.heapify(free)
        for position, index in enumerate(self.pending):
            seconds, is_other = free[0]
            if not is_other:
                return position
            heapq.heapreplace(free, (seconds + self._seconds[index], True))
        return None

    def _free_in(self, node: Any, now: float) -> float:
        held: list[float] = [self._seconds[index] for index in self.node2pending[node]]
        if not held:
            return 0.0
        # One that has overrun is taken to need a little longer still.
        left = max(held[0] - (now - self._busy_since[node]), held[0] / 10)
        return left + sum(held[1:])
