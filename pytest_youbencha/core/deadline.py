"""Time limits that nest, and that another thread can cut short."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pytest_youbencha.core.errors import Failure, TrialError

_LONGER_THAN_ANY_PAUSE_S = 7 * 24 * 3600


class Deadline:
    def __init__(self, seconds: float | None = None, parent: "Deadline | None" = None) -> None:
        self.restart(seconds)
        self._parent = parent
        self._cancelled = False

    def within(self, seconds: float | None) -> "Deadline":
        """A deadline `seconds` from now, or this one if it comes first."""
        return Deadline(seconds, self)

    def extend(self, seconds: float) -> None:
        self._ends += seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the time of this deadline, and of all that it lies within. It can be cancelled."""
        began = time.monotonic()
        self.extend(_LONGER_THAN_ANY_PAUSE_S)
        try:
            with self._parent.paused() if self._parent else nullcontext():
                yield
        finally:
            self.extend(time.monotonic() - began - _LONGER_THAN_ANY_PAUSE_S)

    def restart(self, seconds: float | None) -> None:
        self._ends = math.inf if seconds is None else time.monotonic() + seconds

    def cancel(self) -> None:
        self._cancelled = True

    @property
    def cancelled(self) -> bool:
        return self._cancelled or (self._parent is not None and self._parent.cancelled)

    @property
    def remaining(self) -> float:
        """Seconds left: 0 once over or cancelled, infinity with no limit."""
        own = 0.0 if self._cancelled else max(0.0, self._ends - time.monotonic())
        return min(own, self._parent.remaining) if self._parent else own

    @property
    def expired(self) -> bool:
        return self.remaining <= 0

    def require(self, doing: str) -> None:
        """Raise if the time is over. `doing` completes "time ran out while ..."."""
        if self.cancelled:
            raise TrialError(Failure.INTERRUPTED, f"stopped while {doing}")
        if self.expired:
            raise TrialError(Failure.TIMEOUT, f"while {doing}")

    @contextmanager
    def holding(self, lock_file: Path, doing: str) -> Iterator[None]:
        """Wait for a lock that other processes share. `doing` is as for `require`."""
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(lock_file)
        while not lock.is_locked:
            self.require(doing)
            with suppress(Timeout):
                lock.acquire(timeout=0.2, poll_interval=0.01)
        try:
            yield
        finally:
            lock.release()

    def sleep(self, seconds: float) -> None:
        pause = self.within(seconds)
        while not pause.expired:
            time.sleep(min(pause.remaining, 0.1))
