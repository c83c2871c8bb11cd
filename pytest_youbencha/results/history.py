"""History files: JSON lines that never interleave or tear."""

import fcntl
import json
import os
from pathlib import Path

from pytest_youbencha.core.folders import write_atomically


def write_line(path: Path, line: str, *, append: bool) -> None:
    data = line.encode() + b"\n"
    if not append:
        write_atomically(path, data)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        size = _mend_last_line(file.fileno(), path)
        try:
            while data:
                data = data[file.write(data) :]
        except BaseException:
            file.truncate(size)
            raise


def _mend_last_line(descriptor: int, path: Path) -> int:
    """A kill can cut a write short. The piece is moved to `PATH.torn`. Returns the new size."""
    size = start = os.fstat(descriptor).st_size
    last = b""
    while start and b"\n" not in last:
        step = min(start, max(1, 4 * len(last)))
        start -= step
        last = os.pread(descriptor, step, start) + last
    last = last.rpartition(b"\n")[2]
    if not last:
        return size
    try:
        json.loads(last)
    except ValueError:
        with path.with_name(f"{path.name}.torn").open("ab") as aside:
            aside.write(last + b"\n")
        os.ftruncate(descriptor, size - len(last))
        return size - len(last)
    return size + os.write(descriptor, b"\n")
