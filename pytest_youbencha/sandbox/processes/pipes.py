"""Feeds a process's input and passes on its output, with no thread and no blocking."""

import os
import selectors
from collections.abc import Mapping
from typing import Protocol

from pytest_youbencha.sandbox.base import Sink, discard

_CHUNK = 1 << 16


class Writable(Protocol):
    """A pipe or a socket."""

    def fileno(self) -> int: ...

    def close(self) -> None: ...


class Pipes:
    """Writes `data` to `stdin` and closes it. Gives each descriptor's output to its sink."""

    def __init__(self, stdin: Writable, data: bytes, sinks: Mapping[int, Sink]) -> None:
        self._stdin = stdin
        self._unsent = memoryview(data)
        self.sinks = dict(sinks)
        """The sinks of the descriptors that have not reached their end."""
        self._selector = selectors.PollSelector()
        os.set_blocking(stdin.fileno(), False)
        self._selector.register(stdin, selectors.EVENT_WRITE)
        for descriptor in sinks:
            self._selector.register(descriptor, selectors.EVENT_READ)

    def pump(self, timeout: float) -> bool:
        """Move what is ready within `timeout`, and say whether anything was."""
        ready = self._selector.select(timeout)
        for key, _ in ready:
            if key.fileobj is self._stdin:
                self._feed()
            else:
                self._read(key.fd)
        return bool(ready)

    def _feed(self) -> None:
        try:
            sent = os.write(self._stdin.fileno(), self._unsent[:_CHUNK])
        except BlockingIOError:
            return
        except ConnectionError:
            # The reader has gone, so nobody wants the rest.
            sent = len(self._unsent)
        self._unsent = self._unsent[sent:]
        if not self._unsent:
            self._selector.unregister(self._stdin)
            self._stdin.close()

    def _read(self, descriptor: int) -> None:
        chunk = os.read(descriptor, _CHUNK)
        if not chunk:
            self._selector.unregister(descriptor)
            del self.sinks[descriptor]
            return
        try:
            self.sinks[descriptor](chunk)
        except Exception:
            # The caller goes on reading while it ends the process, and must not fail again.
            self.sinks[descriptor] = discard
            raise
