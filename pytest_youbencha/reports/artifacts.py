"""Reads a trial's artifacts for a report. They may be missing, huge, or from another machine."""

from pathlib import Path

from pytest_youbencha.core.folders import is_real_file

PATCH = "git-diff.patch"
REFERENCE = "reference.patch"
LOG = "youbencha.log.json"

_MAX_BYTES = 64 << 20


def start_of(path: Path) -> bytes | None:
    if not is_real_file(path):
        return None
    try:
        with path.open("rb") as file:
            return file.read(min(path.stat().st_size, _MAX_BYTES))
    except OSError:
        return None
