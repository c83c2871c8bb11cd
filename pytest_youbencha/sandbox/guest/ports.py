"""The sandbox's side of the network: loopback ports whose connections go to the harness."""

from __future__ import annotations

import socket

from .wire import ACCEPTED, DIALLED, Wire

_MOST_STREAMS = 128
"""Each costs the harness a thread and descriptors. Further connections wait in the backlog."""


class Ports:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._listeners: dict[int, list[socket.socket]] = {}
        self._accepted = 0

    @property
    def paused(self) -> tuple[int, ...]:
        if self._wire.streams < _MOST_STREAMS:
            return ()
        return tuple(one.fileno() for group in self._listeners.values() for one in group)

    def open(self, command: int, forwards: list[tuple[str, int]]) -> int:
        """Listen for a command, and return the port of its proxy."""
        proxy = self._listen(command, 0, "127.0.0.1", 0)
        for position, (address, port) in enumerate(forwards, 1):
            try:
                self._listen(command, position, address, port)
            except OSError:
                # Taken, or privileged. The proxy still leads there.
                continue
        return proxy

    def close(self, command: int) -> None:
        for listener in self._listeners.pop(command, ()):
            del self._wire.watched[listener.fileno()]
            listener.close()

    def dial(self, number: int, address: str, port: int) -> None:
        """Connect the harness to a server that runs in here."""
        try:
            with _socket_for(address) as connection:
                connection.settimeout(1)
                connection.connect((address, port))
                self._wire.join(number, connection)
        except OSError:
            self._wire.send(DIALLED, number, b"0")
        else:
            self._wire.send(DIALLED, number, b"1")

    def _listen(self, command: int, position: int, address: str, port: int) -> int:
        listener = _socket_for(address)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((address, port))
        listener.listen(1024)
        listener.setblocking(False)

        def accept() -> None:
            try:
                connection = listener.accept()[0]
            except OSError:
                return
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._accepted += 1
            self._wire.send(ACCEPTED, self._accepted, b"%d %d" % (command, position))
            self._wire.join(self._accepted, connection)

        self._listeners.setdefault(command, []).append(listener)
        self._wire.watched[listener.fileno()] = accept
        return int(listener.getsockname()[1])


def _socket_for(address: str) -> socket.socket:
    return socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
