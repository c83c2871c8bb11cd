"""Reads a trial's artifacts for a report. They may be missing, huge, or from another machine."""

from pathlib import Path

PATCH = "git-diff.patch"
REFERENCE = "reference.patch"
LOG = "youbencha.log.json"

_MAX_BYTES = 64 << 20


def is_plain_file(path: Path) -> bool:
    """A link could lead anywhere, so it is not followed."""
    return path.is_file() and not path.is_symlink()


def start_of(path: Path) -> bytes | None:
    if not is_plain_file(path):
        return None
    try:
        with path.open("rb") as file:
            return file.read(min(path.stat().st_size, _MAX_BYTES))
    except OSError:
        return None
