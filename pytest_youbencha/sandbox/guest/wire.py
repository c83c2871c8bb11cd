"""Messages and many byte streams over one pair of pipes: all that every engine can carry."""

from __future__ import annotations

import os
import select
import socket
import stat
import struct
from collections.abc import Callable

_DATA, _END, _TAKEN, _UNWANTED = range(4)
RUN, STOP, DIAL, QUIT = range(4, 8)
"""To the guest."""
READY, EXITED, ACCEPTED, DIALLED = range(8, 12)
"""From the guest."""

_HEADER = struct.Struct("!BII")
_CHUNK = 1 << 16
_WINDOW = 1 << 19
"""How far a stream may run ahead of its reader, so that a stalled one never holds up the rest."""
LARGEST_PIPE = 1 << 20
_LARGEST_MESSAGE = 1 << 27


class _Source:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.credit = _WINDOW


class _Sink:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.waiting = bytearray()
        self.ended = False


class Wire:
    """One end. It owns the descriptors given to it for streams, and is for one thread."""

    def __init__(
        self, incoming: int, outgoing: int, on_message: Callable[[int, int, bytes], None]
    ) -> None:
        os.set_blocking(incoming, False)
        os.set_blocking(outgoing, False)
        self.is_open = True
        self.watched: dict[int, Callable[[], None]] = {}
        """Other descriptors, with what to call when they are readable."""
        self._incoming, self._outgoing, self._on_message = incoming, outgoing, on_message
        self._received, self._unsent = bytearray(), bytearray()
        self._sources: dict[int, _Source] = {}
        self._sinks: dict[int, _Sink] = {}

    @property
    def streams(self) -> int:
        return len(self._sources.keys() | self._sinks.keys())

    def send(self, kind: int, number: int, payload: bytes = b"") -> None:
        self._unsent += _HEADER.pack(kind, number, len(payload))
        self._unsent += payload

    def send_from(self, number: int, fd: int) -> None:
        os.set_blocking(fd, False)
        self._sources[number] = _Source(fd)

    def deliver_to(self, number: int, fd: int) -> None:
        os.set_blocking(fd, False)
        self._sinks[number] = _Sink(fd)

    def join(self, number: int, connection: socket.socket) -> None:
        fd = connection.detach()
        self.send_from(number, fd)
        self.deliver_to(number, os.dup(fd))

    def finish(self, number: int) -> None:
        """End a stream with what its pipe holds now. Later output is read and dropped."""
        source = self._sources.pop(number, None)
        if source is None:
            return
        if rest := _read(source.fd, LARGEST_PIPE):
            self.send(_DATA, number, rest)
        self.send(_END, number)

        def drop() -> None:
            if _read(source.fd, _CHUNK) == b"":
                del self.watched[source.fd]
                os.close(source.fd)

        self.watched[source.fd] = drop

    def turn(self, timeout: float | None, *, ignored: tuple[int, ...] = ()) -> None:
        """Wait for something to do, and do it."""
        readers = {s.fd: n for n, s in self._sources.items() if s.credit > 0}
        writers = {s.fd: n for n, s in self._sinks.items() if s.waiting}
        poll = select.poll()
        for fd in {self._incoming, *readers, *self.watched}.difference(ignored):
            poll.register(fd, select.POLLIN)
        for fd in (*writers, *([self._outgoing] if self._unsent else [])):
            poll.register(fd, select.POLLOUT)
        for fd, _ in poll.poll(None if timeout is None else timeout * 1000):
            if fd == self._incoming:
                self._receive()
            elif fd in readers:
                self._read_source(readers[fd])
            elif fd in writers:
                self._write_sink(writers[fd])
            elif fd in self.watched:
                self.watched[fd]()
        if self._unsent and _write(self._outgoing, self._unsent) is None:
            self.is_open = False

    def close_streams(self) -> None:
        for fd in [s.fd for s in self._sources.values()] + [s.fd for s in self._sinks.values()]:
            os.close(fd)
        self._sources, self._sinks = {}, {}

    def _receive(self) -> None:
        chunk = _read(self._incoming, 4 * _CHUNK)
        self.is_open = self.is_open and chunk != b""
        self._received += chunk or b""
        while len(self._received) >= _HEADER.size:
            kind, number, size = _HEADER.unpack_from(self._received)
            if kind > DIALLED or size > _LARGEST_MESSAGE:
                raise ValueError(f"unexpected output: {bytes(self._received[:200])!r}")
            end = _HEADER.size + size
            if len(self._received) < end:
                return
            payload = bytes(self._received[_HEADER.size : end])
            del self._received[:end]
            self._handle(kind, number, payload)

    def _handle(self, kind: int, number: int, payload: bytes) -> None:
        if kind >= RUN:
            self._on_message(kind, number, payload)
        elif kind in (_DATA, _END) and number in self._sinks:
            self._sinks[number].waiting += payload
            self._sinks[number].ended = kind == _END
            self._write_sink(number)
        elif kind == _TAKEN and number in self._sources:
            self._sources[number].credit += int(payload)
        elif kind == _UNWANTED and number in self._sources:
            os.close(self._sources.pop(number).fd)

    def _read_source(self, number: int) -> None:
        source = self._sources.get(number)
        chunk = _read(source.fd, _CHUNK) if source else None
        if source and chunk:
            source.credit -= len(chunk)
            self.send(_DATA, number, chunk)
        elif chunk == b"":
            os.close(self._sources.pop(number).fd)
            self.send(_END, number)

    def _write_sink(self, number: int) -> None:
        sink = self._sinks.get(number)
        if sink is None:
            return
        written = _write(sink.fd, sink.waiting) if sink.waiting else 0
        if written is None:
            self.send(_UNWANTED, number)
        elif written:
            self.send(_TAKEN, number, b"%d" % written)
        if written is None or (sink.ended and not sink.waiting):
            _close_for_writing(self._sinks.pop(number).fd)


def _read(fd: int, size: int) -> bytes | None:
    """None if there is nothing yet, and empty at the end."""
    try:
        return os.read(fd, size)
    except BlockingIOError:
        return None
    except OSError:
        return b""


def _write(fd: int, data: bytearray) -> int | None:
    """Write and remove what fits. None if the reader has gone."""
    try:
        written = os.write(fd, data)
    except BlockingIOError:
        return 0
    except OSError:
        return None
    del data[:written]
    return written


def _close_for_writing(fd: int) -> None:
    if not stat.S_ISSOCK(os.fstat(fd).st_mode):
        os.close(fd)
        return
    with socket.socket(fileno=fd) as connection:
        try:
            connection.shutdown(socket.SHUT_WR)
        except OSError:
            return
