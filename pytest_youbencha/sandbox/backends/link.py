"""The harness's end of the wire to a guest, served by a thread of its own."""

import itertools
import marshal
import os
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.sandbox.guest import wire

Handler = Callable[[socket.socket], None]
_FIRST_NUMBER = 1 << 30
"""The guest numbers its connections from 1."""


class Link:
    """Starts `argv`, which must end up running the guest. Its futures give None if that ends."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: Path, pass_fds: Sequence[int] = ()
    ) -> None:
        pipe = subprocess.PIPE
        try:
            # In a session of its own, Ctrl-C spares it and it can clean up when stdin closes.
            self.process = subprocess.Popen(
                argv,
                env=env,
                cwd=cwd,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise TrialError(Failure.SANDBOX, f"cannot start {argv[0]}: {error}") from error
        assert self.process.stdin
        assert self.process.stdout
        assert self.process.stderr
        self._stdin, self._stderr = self.process.stdin, self.process.stderr
        self._wire = wire.Wire(self.process.stdout.fileno(), self._stdin.fileno(), self._heard)
        self.ready: Future[bytes | None] = Future()
        self.complaints = ""
        self._awaited: dict[int, Future[bytes | None]] = {0: self.ready}
        self._handlers: dict[int, Sequence[Handler]] = {}
        self._dialled: dict[int, socket.socket] = {}
        self._numbers = itertools.count(_FIRST_NUMBER, 2)
        self._errands: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._lock = threading.Lock()
        self._is_over = False
        self._woken, self._wake = socket.socketpair()
        self._wire.watched[self._woken.fileno()] = self._do_errands
        self._wire.watched[self._stderr.fileno()] = self._note_complaint
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def start(
        self,
        request: dict[str, Any],
        handlers: Sequence[Handler],
        streams: Sequence[socket.socket],
    ) -> tuple[int, Future[bytes | None]]:
        """Run a command on the sockets `streams`: its stdin, stdout and stderr.

        `handlers` serve the connections to its proxy port, and then to each forwarded port.
        """
        number = next(self._numbers)
        self._handlers[number] = handlers

        def begin() -> None:
            self._wire.send(wire.RUN, number, marshal.dumps(request, 2))
            self._wire.send_from(number, streams[0].detach())
            self._wire.deliver_to(number, streams[1].detach())
            self._wire.deliver_to(number + 1, streams[2].detach())

        return number, self._ask(number, begin)

    def stop(self, number: int) -> None:
        self._later(partial(self._wire.send, wire.STOP, number))

    def dial(self, address: str, port: int) -> socket.socket | None:
        number = next(self._numbers)
        ours, theirs = socket.socketpair()
        self._dialled[number] = theirs
        message = marshal.dumps((address, port), 2)
        if self._ask(number, partial(self._wire.send, wire.DIAL, number, message)).result() == b"1":
            return ours
        ours.close()
        self._dialled.pop(number).close()
        return None

    def close(self, patience: float) -> bool:
        """Tell the guest to end, and say whether it did so by itself and cleanly."""
        self._later(self._hang_up)
        self._thread.join()
        self.process.stdin = None
        try:
            complaints = self.process.communicate(timeout=patience)[1]
        except subprocess.TimeoutExpired:
            self.process.kill()
            with self.process:
                return False
        self.complaints += complaints.decode(errors="replace")
        return self.process.returncode == 0

    def _hang_up(self) -> None:
        # An engine in a virtual machine may not pass on the end of stdin.
        self._wire.send(wire.QUIT, 0)
        self._wire.is_open = False

    def _ask(self, number: int, errand: Callable[[], object]) -> Future[bytes | None]:
        answer = self._awaited[number] = Future()
        if not self._later(errand):
            self._answer(number, None)
        return answer

    def _answer(self, number: int, payload: bytes | None) -> None:
        if answer := self._awaited.pop(number, None):
            answer.set_result(payload)

    def _later(self, errand: Callable[[], object]) -> bool:
        with self._lock:
            if not self._is_over:
                self._errands.put(errand)
                self._wake.send(b".")
            return not self._is_over

    def _do_errands(self) -> None:
        self._woken.recv(4096)
        while not self._errands.empty():
            self._errands.get()()

    def _note_complaint(self) -> None:
        text = os.read(self._stderr.fileno(), 4096).decode(errors="replace")
        self.complaints = (self.complaints + text)[-4096:]
        if not text:
            del self._wire.watched[self._stderr.fileno()]

    def _serve(self) -> None:
        try:
            while self._wire.is_open:
                self._wire.turn(None)
        except (OSError, ValueError, LookupError) as error:
            self.complaints += f"{error}\n"
        finally:
            with self._lock:
                self._is_over = True
            with self._woken, self._wake, suppress(OSError), self._stdin:
                self._wire.close_streams()
            for number in list(self._awaited):
                self._answer(number, None)

    def _heard(self, kind: int, number: int, payload: bytes) -> None:
        if kind == wire.ACCEPTED:
            command, position = map(int, payload.split())
            ours, theirs = socket.socketpair()
            self._wire.join(number, theirs)
            threading.Thread(
                target=self._handlers[command][position], args=[ours], daemon=True
            ).start()
            return
        if kind == wire.DIALLED and payload == b"1":
            self._wire.join(number, self._dialled.pop(number))
        self._answer(number, payload)
