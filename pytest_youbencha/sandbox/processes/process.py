"""A supervised host process: the bottom of every back end."""

import os
import selectors
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.sandbox.base import Exit, Sink, discard, send_some

_SUPERVISOR = str(Path(__file__).parents[1] / "supervisor.py")
_CHUNK = 1 << 16
_POLL_SECONDS = 0.1


class Process:
    """Starts `argv` with exactly `env`. It and all its descendants end with `close`."""

    def __init__(
        self,
        argv: Sequence[str],
        *,
        cwd: Path | None,
        env: Mapping[str, str],
        stdin: bytes = b"",
        stdout: Sink = discard,
        stderr: Sink = discard,
        pass_fds: Sequence[int] = (),
        kind: Literal["command", "build"] = "command",
    ) -> None:
        their_lifeline, self._lifeline = os.pipe()
        self._status, their_status = os.pipe()
        supervisor = [_SUPERVISOR, str(their_lifeline), str(their_status), kind]
        try:
            self._popen = subprocess.Popen(
                [sys.executable, "-I", "-S", *supervisor, *argv],
                cwd=cwd,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=(their_lifeline, their_status, *pass_fds),
                start_new_session=True,
                bufsize=0,
            )
        except (OSError, ValueError) as error:
            os.close(self._lifeline)
            os.close(self._status)
            raise TrialError(Failure.SANDBOX, f"cannot start {argv[0]}: {error}") from error
        finally:
            os.close(their_lifeline)
            os.close(their_status)
        assert self._popen.stdin
        assert self._popen.stdout
        assert self._popen.stderr
        self._stdin = self._popen.stdin
        self._pipes = (self._popen.stdin, self._popen.stdout, self._popen.stderr)
        self._unsent = memoryview(stdin)
        self._sinks = {self._popen.stdout.fileno(): stdout, self._popen.stderr.fileno(): stderr}
        self._code: int | None = None
        self._closed = False
        self._drain: threading.Thread | None = None
        self._selector = selectors.PollSelector()
        os.set_blocking(self._stdin.fileno(), False)
        self._selector.register(self._stdin, selectors.EVENT_WRITE)
        for fd in (self._status, *self._sinks):
            self._selector.register(fd, selectors.EVENT_READ)

    def wait(self, deadline: Deadline, *, linger: bool = False) -> Exit:
        """Pass on output until the command ends. With `linger`, the caller calls `close`."""
        try:
            while self._code is None and not deadline.expired:
                self._pump(min(_POLL_SECONDS, deadline.remaining))
            timed_out = self._code is None
            if linger and not timed_out:
                self._leave_running()
            else:
                self._end()
                self.close()
        except BaseException:
            self.close()
            raise
        return Exit(137 if self._code is None else self._code, timed_out)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self._drain:
            self._drain.join()
        try:
            # A sink that is failing must not keep the processes alive.
            with suppress(Exception):
                self._end()
        finally:
            self._cut_lifeline()
            self._selector.close()
            for pipe in self._pipes:
                pipe.close()
            os.close(self._status)
            self._popen.wait()

    def _cut_lifeline(self) -> None:
        if self._lifeline >= 0:
            os.close(self._lifeline)
            self._lifeline = -1

    def _end(self) -> None:
        self._cut_lifeline()
        while self._status in self._selector.get_map():
            self._pump(_POLL_SECONDS)
        self._read_what_is_there()

    def _read_what_is_there(self) -> None:
        # Bounded, since a background process may go on writing.
        for _ in range(64):
            if not self._pump(0):
                return

    def _leave_running(self) -> None:
        self._read_what_is_there()
        self._sinks = dict.fromkeys(self._sinks, discard)

        def drain() -> None:
            while not self._closed and self._status in self._selector.get_map():
                self._pump(_POLL_SECONDS / 5)

        self._drain = threading.Thread(target=drain, daemon=True)
        self._drain.start()

    def _pump(self, timeout: float) -> bool:
        ready = self._selector.select(timeout)
        for key, _ in ready:
            if key.fileobj is self._stdin:
                self._feed()
            elif not (chunk := os.read(key.fd, _CHUNK)):
                self._selector.unregister(key.fd)
                if key.fd == self._status and self._code is None:
                    self._code = 137
            elif key.fd == self._status:
                self._code = int(chunk)
            else:
                self._pass_on(key.fd, chunk)
        return bool(ready)

    def _pass_on(self, fd: int, chunk: bytes) -> None:
        try:
            self._sinks[fd](chunk)
        except Exception:
            self._sinks[fd] = discard
            raise

    def _feed(self) -> None:
        self._unsent = send_some(self._stdin.fileno(), self._unsent)
        if not self._unsent:
            self._selector.unregister(self._stdin)
            self._stdin.close()


def capture(
    argv: Sequence[str],
    deadline: Deadline,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
) -> tuple[Exit, str, str]:
    """Run a short helper program on the host, and return its exit, stdout and stderr."""
    out, err = bytearray(), bytearray()
    environment = os.environ if env is None else env
    process = Process(
        argv, cwd=cwd, env=environment, stdin=stdin, stdout=out.extend, stderr=err.extend
    )
    ended = process.wait(deadline)
    return ended, out.decode(errors="replace"), err.decode(errors="replace")
