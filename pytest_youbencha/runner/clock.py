"""A trial's time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.results.transcript import now


class Clock:
    def __init__(self, timeout_s: float | None) -> None:
        self.started_at = now()
        self.deadline = Deadline(timeout_s)
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave a wait for other trials out of this one's duration and its timeout."""
        began = time.monotonic()
        try:
            yield
        finally:
            waited = time.monotonic() - began
            self.deadline.extend(waited)
            self._started += waited
