"""Notices which files of a folder changed, from their status and without git's index."""

import os
import stat
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

CACHE_FOLDERS = frozenset(
    {
        "__pycache__",
        ".gradle",
        ".hypothesis",
        ".mypy_cache",
        ".nox",
        ".pytest_cache",
        ".ruff_cache",
        ".tox",
        ".venv",
        "node_modules",
    }
)
"""Left out of a change, like `*.egg-info`, unless the starting tree has files in them."""

LOCK_FILE = ".youbencha.lock"

Status = tuple[int, int, int, int, int]
"""Mode, size, inode, mtime and ctime. A program can reset the mtime, but not the ctime."""

_UNSURE: Status = (0, 0, 0, 0, 0)


@dataclass
class Scan:
    files: dict[str, Status] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    """Cache and dependency folders that were not entered."""


def is_cache_folder(name: str) -> bool:
    return name in CACHE_FOLDERS or name.endswith(".egg-info")


def scan(root: Path, known_folders: Collection[str] | None) -> Scan:
    """List files and links. Cache folders are entered only if known; with None, all are."""
    found = Scan()
    pending = [""] if root.is_dir() and not root.is_symlink() else []
    while pending:
        prefix = pending.pop()
        for entry in _entries(f"{root}/{prefix}"):
            path = prefix + entry.name
            if entry.name.lower() == ".git":
                continue
            if not entry.is_dir(follow_symlinks=False):
                _note_file(found, path, entry)
            elif known_folders is None or path in known_folders or not is_cache_folder(entry.name):
                pending.append(path + "/")
            else:
                found.skipped.append(path)
    return found


def _entries(folder: str) -> list[os.DirEntry[str]]:
    if not os.access(folder, os.R_OK | os.X_OK):
        os.chmod(folder, os.stat(folder).st_mode | stat.S_IRWXU)
    with os.scandir(folder) as entries:
        return list(entries)


def _note_file(found: Scan, path: str, entry: os.DirEntry[str]) -> None:
    try:
        s = entry.stat(follow_symlinks=False)
    except FileNotFoundError:
        return
    if stat.S_ISREG(s.st_mode) or stat.S_ISLNK(s.st_mode):
        found.files[path] = (s.st_mode, s.st_size, s.st_ino, s.st_mtime_ns, s.st_ctime_ns)


def settle(files: dict[str, Status], beside: Path) -> None:
    """Make sure that any later write to one of `files` gives it another status.

    File times move in ticks. This waits for the next one, and where ticks are long it marks the
    newest files as ones to read again.
    """
    newest = max((status[4] for status in files.values()), default=0)
    stamp = beside / ".clock"
    for _ in range(20):
        stamp.touch()
        clock = stamp.stat().st_ctime_ns
        stamp.unlink()
        if clock > newest:
            return
        time.sleep(0.001)
    files.update({path: _UNSURE for path, status in files.items() if status[4] >= clock})


def folders_of(paths: Collection[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders
