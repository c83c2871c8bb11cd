"""History files: JSON lines that never interleave or tear."""

import fcntl
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_youbencha.core.folders import write_atomically


def write_line(path: Path, line: str, *, append: bool, once: bool = False) -> None:
    """Write one line. With `once`, a trial's result is not appended if the file has it already."""
    data = line.encode() + b"\n"
    if not append:
        write_atomically(path, data)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        size = _mend_last_line(file.fileno(), path)
        if once and _has_result(path, json.loads(line)):
            return
        try:
            while data:
                data = data[file.write(data) :]
        except BaseException:
            file.truncate(size)
            raise


def _has_result(path: Path, results: dict[str, Any]) -> bool:
    started_at = results["execution"]["started_at"].encode()
    with path.open("rb") as file:
        for line in file:
            with suppress(ValueError, KeyError, TypeError):
                if started_at in line and _key(json.loads(line)) == _key(results):
                    return True
    return False


def _key(results: dict[str, Any]) -> tuple[str, str]:
    """Return what a result keeps when it is reused, and changes when it is scored again."""
    return results["trial"]["run"], results["execution"]["started_at"]


def _mend_last_line(descriptor: int, path: Path) -> int:
    """Move a line that a kill cut short to `PATH.torn`, and return the file's new size."""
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
