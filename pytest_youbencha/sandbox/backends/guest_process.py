"""The harness's side of a guest, as bubblewrap and containers have one."""

import itertools
import marshal
import os
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.sandbox import supervisor
from pytest_youbencha.sandbox.backends.confined import ExecRequest, proxy_variables
from pytest_youbencha.sandbox.base import Command, Exit
from pytest_youbencha.sandbox.guest import main as guest
from pytest_youbencha.sandbox.guest import wire
from pytest_youbencha.sandbox.network.egress import EgressRecord, loopback_addresses
from pytest_youbencha.sandbox.network.proxy import Proxy
from pytest_youbencha.sandbox.processes.pipes import Pipes

GUEST_FILES = (Path(guest.__file__).parent, Path(supervisor.__file__))
"""The guest's code, to be put into one folder called `sandbox`."""

_POLL_SECONDS = 0.05
_PATIENCE_SECONDS = 60.0
Handler = Callable[[socket.socket], None]
_FIRST_NUMBER = 1 << 30
"""The guest numbers its connections from 1."""


def guest_arguments(folder: Path, statement: str = "main()") -> list[str]:
    """Return Python's arguments for running the guest from `folder`, which holds `sandbox`."""
    start = f"import sys; sys.path.append({str(folder)!r}); from sandbox.guest.main import main"
    return ["-I", "-S", "-B", "-X", "utf8", "-c", f"{start}; {statement}"]


class GuestProcess:
    """One running sandbox with the guest inside, which runs commands one at a time."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: Path, pass_fds: Sequence[int] = ()
    ) -> None:
        self._link = Link(argv, env, cwd, pass_fds)
        self._ended_cleanly: bool | None = None
        self.lingers = False
        """Whether the last command left something running."""

    @property
    def is_open(self) -> bool:
        return self._ended_cleanly is None

    def wait_until_ready(self, deadline: Deadline) -> dict[str, float] | None:
        """Return the limits that the guest sees on itself, or None if the time ran out first."""
        patience = deadline.within(_PATIENCE_SECONDS)
        while not wait([self._link.ready], _POLL_SECONDS).done:
            if deadline.expired:
                return None
            if patience.expired:
                raise self._broken("did not start in time")
        if (report := self._link.ready.result()) is None:
            raise self._broken("did not start")
        pairs = (word.split("=") for word in report.decode().split())
        return {name: float(value) for name, value in pairs}

    def run(self, request: ExecRequest, record: EgressRecord, deadline: Deadline) -> Exit:
        proxy = Proxy(request.policy, record, self._link.dial)
        forwards: list[tuple[str, int]] = []
        handlers: list[Handler] = [proxy.serve]
        for host, port in request.policy.loopback_ports:
            for address in loopback_addresses(host):
                forwards.append((address, port))
                handlers.append(partial(proxy.forward, host=host, port=port))
        message = _message(request) | {"forwards": forwards}
        with _Streams(request.command) as streams:
            number, exited = self._link.start(message, handlers, streams.far_ends)
            try:
                streams.pump(exited, deadline)
                timed_out = not exited.done()
                self._stop(number, streams, exited)
            except BaseException:
                # A sink that is failing must not keep the processes alive.
                with suppress(Exception):
                    self._stop(number, streams, exited)
                raise
        if not exited.done() or (report := exited.result()) is None:
            raise self._broken("ended while a command ran")
        code, starved, lingers = map(int, report.split())
        self.lingers = bool(lingers)
        return Exit(code, timed_out, out_of_memory=bool(starved and code))

    def close(self) -> bool:
        """End the guest, and say whether it went cleanly. If not, something may be left of it."""
        if self._ended_cleanly is None:
            self._ended_cleanly = self._link.close(_PATIENCE_SECONDS)
        return self._ended_cleanly

    def _stop(self, number: int, streams: "_Streams", exited: Future[bytes | None]) -> None:
        self._link.stop(number)
        patience = Deadline(_PATIENCE_SECONDS)
        streams.pump(exited, patience)
        wait([exited], patience.remaining)

    def _broken(self, what: str) -> TrialError:
        self.close()
        return TrialError(Failure.SANDBOX, f"the sandbox {what}\n{self._link.complaints}".strip())


def _message(request: ExecRequest) -> dict[str, object]:
    command, policy = request.command, request.policy
    # The proxy tells the sandbox's own servers from the host's, where both can be meant.
    proxy = proxy_variables("http://127.0.0.1:{port}", policy, for_loopback=policy.admits_loopback)
    files = command.access.home_files
    try:
        home = {os.fsencode(name): source.read_bytes() for name, source in files.items()}
    except OSError as error:
        raise TrialError(Failure.SANDBOX, f"cannot copy into the sandbox: {error}") from error
    return {
        "argv": [os.fsencode(word) for word in command.argv],
        "cwd": os.fsencode(request.cwd),
        "defaults": _encoded(request.defaults),
        "env": _encoded({**request.env, "PWD": request.cwd, **command.env}),
        "proxy": _encoded(proxy),
        "path": [os.fsencode(folder) for folder in request.path],
        "home": home,
        "linger": command.linger,
    }


def _encoded(variables: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}


class _Streams(ExitStack):
    """Feeds a command and passes on its output, in the thread that asked for it."""

    def __init__(self, command: Command) -> None:
        super().__init__()
        near, self.far_ends = zip(*(socket.socketpair() for _ in range(3)), strict=True)
        for end in self.far_ends:
            self.enter_context(end)
        for end in near:
            self.enter_context(end).setblocking(False)
        stdin, stdout, stderr = near
        sinks = {stdout.fileno(): command.stdout, stderr.fileno(): command.stderr}
        self._pipes = Pipes(stdin, command.stdin, sinks)

    def pump(self, exited: Future[bytes | None], deadline: Deadline) -> None:
        """Move input and output until the command has ended and all is read, or the deadline."""
        while self._pipes.sinks and not deadline.expired:
            moved = self._pipes.pump(min(_POLL_SECONDS, deadline.remaining))
            if not moved and exited.done() and exited.result() is None:
                return
        while not deadline.expired and not wait([exited], _POLL_SECONDS).done:
            continue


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
