"""Lets work that must not be cut in two end before Ctrl-C or SIGTERM takes effect."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SECONDS_OF_ECHO = 1.0
"""Wrappers such as `timeout` pass on a signal that the whole group has had, so it comes twice."""


class _Deferral:
    def __init__(self, on_signal: Callable[[], None]) -> None:
        self._on_signal = on_signal
        self._waiting: int | None = None
        self._since = 0.0
        found = {number: signal.getsignal(number) for number in _SIGNALS}
        self._handlers: dict[int, Any] = {n: was for n, was in found.items() if callable(was)}

    def begin(self) -> None:
        for number in self._handlers:
            signal.signal(number, self._receive)

    def end(self) -> None:
        """Put the handlers back, and give them the signal that has waited."""
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        waiting, self._waiting = self._waiting, None
        if waiting is not None:
            self._handlers[waiting](waiting, None)

    def _receive(self, number: int, frame: object) -> None:
        if self._waiting is None:
            self._waiting, self._since = number, time.monotonic()
            self._on_signal()
        elif time.monotonic() - self._since > _SECONDS_OF_ECHO:
            self._waiting = None
            self._handlers[number](number, frame)


_deferrals: list[_Deferral] = []


@contextmanager
def deferred(on_signal: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold a signal back until the block ends. A second one gets through: the user insists.

    `on_signal` is called at once, so that the block can cut its own waiting short.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    deferral = _Deferral(on_signal)
    _deferrals.append(deferral)
    try:
        deferral.begin()
        yield
    finally:
        _deferrals.pop()
        deferral.end()


@contextmanager
def allowed() -> Iterator[None]:
    """Within `deferred`, let signals through for a part that may take long."""
    if not _deferrals or threading.current_thread() is not threading.main_thread():
        yield
        return
    deferral = _deferrals[-1]
    try:
        deferral.end()
        yield
    finally:
        deferral.begin()
