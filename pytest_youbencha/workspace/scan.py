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


@dataclass
class Scan:
    files: dict[str, Status] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    """Cache and dependency folders that were not entered."""
    empty: list[str] = field(default_factory=list)


def is_cache_folder(name: str) -> bool:
    return name in CACHE_FOLDERS or name.endswith(".egg-info")


def scan(root: Path, known_folders: Collection[str] | None) -> Scan:
    """List files and links. Cache folders are entered only if known; with None, all are."""
    found = Scan()
    pending = [""] if root.is_dir() and not root.is_symlink() else []
    while pending:
        prefix = pending.pop()
        entries = _entries(f"{root}/{prefix}")
        if prefix and not entries:
            found.empty.append(prefix[:-1])
        for entry in entries:
            name = entry.name
            if name.lower() == ".git":
                continue
            path = prefix + name
            if not entry.is_dir(follow_symlinks=False):
                if status := _status(entry):
                    found.files[path] = status
            elif known_folders is None or path in known_folders or not is_cache_folder(name):
                pending.append(path + "/")
            else:
                found.skipped.append(path)
    return found


def status_of(root: Path, path: str) -> Status | None:
    """Of one file or link, unless a link is on the way to it."""
    return (
        None if any((root / f).is_symlink() for f in folders_of([path])) else _status(root / path)
    )


def _entries(folder: str) -> list[os.DirEntry[str]]:
    if not os.access(folder, os.R_OK | os.X_OK):
        os.chmod(folder, os.stat(folder).st_mode | stat.S_IRWXU)
    with os.scandir(folder) as entries:
        return list(entries)


def _status(file: os.DirEntry[str] | Path) -> Status | None:
    try:
        s = file.stat(follow_symlinks=False)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISREG(s.st_mode) or stat.S_ISLNK(s.st_mode):
        return (s.st_mode, s.st_size, s.st_ino, s.st_mtime_ns, s.st_ctime_ns)
    return None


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
    files.update({path: (*s[:4], 0) for path, s in files.items() if s[4] >= clock})


def folders_of(paths: Collection[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders
