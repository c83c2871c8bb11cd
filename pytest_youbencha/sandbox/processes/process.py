"""A supervised host process: the bottom of every back end."""

import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.sandbox import supervisor
from pytest_youbencha.sandbox.base import Exit, Sink, discard
from pytest_youbencha.sandbox.processes.pipes import Pipes

_SUPERVISOR = ("-I", "-S", "-B", supervisor.__file__)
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
        try:
            self._popen = subprocess.Popen(
                [sys.executable, *_SUPERVISOR, str(their_lifeline), str(their_status), kind, *argv],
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
        self.pid = self._popen.pid
        """The supervisor's."""
        assert self._popen.stdin
        assert self._popen.stdout
        assert self._popen.stderr
        self._files = (self._popen.stdin, self._popen.stdout, self._popen.stderr)
        self._code: int | None = None
        self._ended_by_itself = False
        self._closed = False
        self._drain: threading.Thread | None = None
        sinks = {self._popen.stdout.fileno(): stdout, self._popen.stderr.fileno(): stderr}
        self._pipes = Pipes(self._popen.stdin, stdin, {self._status: self._note_code, **sinks})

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
        # It may have finished between the deadline and the signal.
        timed_out = timed_out and not self._ended_by_itself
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
            for file in self._files:
                file.close()
            os.close(self._status)
            self._popen.wait()

    def _cut_lifeline(self) -> None:
        if self._lifeline >= 0:
            os.close(self._lifeline)
            self._lifeline = -1

    def _end(self) -> None:
        self._cut_lifeline()
        while self._status in self._pipes.sinks:
            self._pump(_POLL_SECONDS)
        self._read_what_is_there()

    def _read_what_is_there(self) -> None:
        # Bounded, since a background process may go on writing.
        for _ in range(64):
            if not self._pump(0):
                return

    def _leave_running(self) -> None:
        self._read_what_is_there()
        self._pipes.sinks = dict.fromkeys(self._pipes.sinks, discard)

        def drain() -> None:
            while not self._closed and self._status in self._pipes.sinks:
                self._pump(_POLL_SECONDS / 5)

        self._drain = threading.Thread(target=drain, daemon=True)
        self._drain.start()

    def _pump(self, timeout: float) -> bool:
        moved = self._pipes.pump(timeout)
        if self._code is None and self._status not in self._pipes.sinks:
            # The supervisor was killed before it could tell.
            self._code = 137
        return moved

    def _note_code(self, chunk: bytes) -> None:
        self._code = int(chunk.removesuffix(b"!"))
        self._ended_by_itself = not chunk.endswith(b"!")


def capture(
    argv: Sequence[str],
    deadline: Deadline,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> tuple[Exit, str, str]:
    """Run a short helper program on the host, and return its exit, stdout and stderr."""
    out, err = bytearray(), bytearray()
    environment = os.environ if env is None else env
    process = Process(argv, cwd=cwd, env=environment, stdout=out.extend, stderr=err.extend)
    ended = process.wait(deadline)
    return ended, out.decode(errors="replace"), err.decode(errors="replace")
