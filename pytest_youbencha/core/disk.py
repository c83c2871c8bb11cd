"""Finds out whether a disk is full, and says what to do about it."""

import errno
import os
import tempfile
from pathlib import Path

from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.folders import cache_folder

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)

_FULL_BELOW_BYTES = 256 << 10
"""A program that could not write usually removes its piece, which leaves a little room."""


def free_bytes(folder: Path) -> int | None:
    """Return the room on the disk that holds or would hold `folder`, or None if it has no size."""
    try:
        status = os.statvfs(next(path for path in (folder, *folder.parents) if path.exists()))
    except OSError:
        return None
    if not status.f_blocks:
        return None
    if status.f_files and not status.f_favail:
        return 0
    return status.f_bavail * status.f_frsize


def is_full(folder: Path) -> bool:
    free = free_bytes(folder)
    return free is not None and free < _FULL_BELOW_BYTES


def used_bytes(path: Path) -> int:
    """Return the room that a file or folder takes. Links are not followed."""
    names = [os.fspath(path)]
    if not path.is_symlink():
        for parent, folders, files in os.walk(path):
            names += [f"{parent}/{name}" for name in (*folders, *files)]
    total = 0
    for name in names:
        try:
            total += os.lstat(name).st_blocks * 512
        except OSError:
            continue
    return total


def megabytes(size: float) -> str:
    return f"{size / 2**20:,.1f} MiB"


def full_disk(workspace_dir: Path, cause: OSError | None = None) -> TrialError | None:
    """Return the error for a trial that has no room to write, or None if it has.

    With a `cause`, some disk is known to have been full, and the error names the likeliest.
    """
    advice = {
        workspace_dir: "Free some with `yb clean`, or choose another with --yb-workspace-dir",
        cache_folder(): "Free some with `yb clean --cache`, or choose another with YB_CACHE_DIR",
        Path(tempfile.gettempdir()): "Free some, or choose another with TMPDIR",
    }
    room = {folder: free for folder in advice if (free := free_bytes(folder)) is not None}
    folder = min(room, key=room.__getitem__, default=workspace_dir)
    if cause is None and not is_full(folder):
        return None
    if cause and isinstance(cause.filename, str | Path):
        folder = next((f for f in advice if Path(cause.filename).is_relative_to(f)), folder)
    reason = (cause.strerror if cause else None) or os.strerror(errno.ENOSPC)
    return TrialError(Failure.DISK_FULL, f"{folder} has no room ({reason}). {advice[folder]}")
