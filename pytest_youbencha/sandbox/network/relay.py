"""Copies between two connections, either of which may be TLS."""

import select
import socket
import ssl
from contextlib import suppress

_CHUNK = 1 << 16
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class _Direction:
    def __init__(self, source: socket.socket, target: socket.socket | None) -> None:
        self.source, self.target = source, target
        self.waiting = b""
        self.ended = False
        self.header = b""
        """To be put after the first line."""

    def move(self) -> bool:
        """Says whether there may be more to do at once."""
        try:
            if self.target and self.waiting:
                self.waiting = self.waiting[self.target.send(self.waiting) :]
            elif not self.ended:
                chunk = self.source.recv(_CHUNK)
                if self.header and b"\n" in chunk:
                    chunk, self.header = chunk.replace(b"\n", b"\n" + self.header, 1), b""
                self.waiting, self.ended = chunk if self.target else b"", not chunk
                if self.ended and self.target:
                    self._pass_on_the_end(self.target)
            else:
                return False
        except _NOT_NOW:
            return False
        return True

    def _pass_on_the_end(self, target: socket.socket) -> None:
        # Half of a TLS connection cannot be closed.
        if not isinstance(target, ssl.SSLSocket):
            with suppress(OSError):
                target.shutdown(socket.SHUT_WR)


def relay(client: socket.socket, server: socket.socket, *, answer_only: bool = False) -> None:
    """Until the server has said all, or the client is gone."""
    client.setblocking(False)
    server.setblocking(False)
    up, down = _Direction(client, None if answer_only else server), _Direction(server, client)
    if answer_only:
        # Not every server says so, and a client would send its next request into the void.
        down.header = b"Connection: close\r\n"
    while not down.ended:
        if up.move() | down.move():
            continue
        events = {client: 0, server: 0}
        for direction in (up, down):
            if direction.target and direction.waiting:
                events[direction.target] |= select.POLLOUT
            elif not direction.ended:
                events[direction.source] |= select.POLLIN
        poll = select.poll()
        poll.register(client, events[client])
        if events[server]:
            poll.register(server, events[server])
        if dict(poll.poll()).get(client.fileno(), 0) & select.POLLHUP and up.ended:
            return
