"""Sinks that keep a process's output without holding it in memory."""

from collections.abc import Callable
from pathlib import Path
from typing import Self

from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.redaction import RedactingStream, Redactor
from pytest_youbencha.sandbox.base import Sink

MAX_OUTPUT_BYTES = 1 << 30
MAX_LINE_BYTES = 8 << 20
_TAIL_BYTES = 16 << 10


class OutputFile:
    """Streams output to a file, and to `echo`, with secrets redacted on the way."""

    def __init__(self, path: Path, redactor: Redactor, echo: Sink | None = None) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._file = path.open("wb")
        self._echo = echo
        self._stream = RedactingStream(redactor, self._keep)
        self._tail = b""
        self._size = 0

    def __call__(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size > MAX_OUTPUT_BYTES:
            raise TrialError(
                Failure.LIMIT,
                f"a process wrote more than {MAX_OUTPUT_BYTES >> 20} MiB to {self.path.name} "
                f"and was stopped. Make it print less",
            )
        self._stream.write(chunk)

    def _keep(self, chunk: bytes) -> None:
        self._file.write(chunk)
        self._file.flush()
        self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
        if self._echo:
            self._echo(chunk)

    def tail(self, lines: int = 15) -> str:
        """The last lines, for an error message. Complete once the file is closed."""
        last = self._tail.decode(errors="replace").strip().splitlines()[-lines:]
        return "\n".join(line[:500] for line in last)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._file:
            self._stream.flush()


class Lines:
    """Calls `on_line` for each line. Of a line over the limit, only the start is passed."""

    def __init__(self, on_line: Callable[[bytes], None]) -> None:
        self._on_line = on_line
        self._partial = bytearray()

    def __call__(self, chunk: bytes) -> None:
        *ended, rest = chunk.split(b"\n")
        if ended and self._partial:
            ended[0] = bytes(self._partial + ended[0])
            self._partial.clear()
        for line in ended:
            self._on_line(line)
        if len(self._partial) < MAX_LINE_BYTES:
            self._partial += rest

    def flush(self) -> None:
        if self._partial:
            self(b"\n")


def tee(*sinks: Sink) -> Sink:
    def write(chunk: bytes) -> None:
        for sink in sinks:
            sink(chunk)

    return write
