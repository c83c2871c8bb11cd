"""Notices which files of a folder changed, from their status and without git's index."""

import os
import stat
import sys
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pytest_youbencha.core.folders import is_real_folder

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

FileStat = tuple[int, int, int, int, int]
"""Mode, size, inode, mtime and ctime. A program can reset the mtime, but not the ctime."""


@dataclass
class Scan:
    files: dict[str, FileStat] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    """Folders that were not entered."""
    empty: list[str] = field(default_factory=list)


def is_cache_folder(name: str) -> bool:
    return name in CACHE_FOLDERS or name.endswith(".egg-info")


def scan(
    root: Path,
    known_folders: Collection[str] | None,
    ignored: Callable[[list[str]], Collection[str]] = lambda folders: (),
    at_most: int = sys.maxsize,
    passed_over: Collection[str] = (),
) -> Scan:
    """List files and links, and stop at `at_most`.

    Cache folders are entered only if known; with None, all are. `ignored` is asked once, about
    the outermost folders that are not known, and says which of them need not be entered.
    The paths in `passed_over` are treated as if they were not there.
    """
    found = Scan()

    def walk(pending: list[str], unknown: list[str] | None) -> None:
        while pending and len(found.files) < at_most:
            for path in _note_files(root, pending.pop(), found, at_most):
                if path in passed_over:
                    continue
                if known_folders is None or path in known_folders:
                    pending.append(path)
                elif is_cache_folder(os.path.basename(path)) or not _may_be_opened(root / path):
                    found.skipped.append(path)
                elif unknown is None:
                    pending.append(path)
                else:
                    unknown.append(path)

    outermost: list[str] = []
    walk([""] if is_real_folder(root) else [], outermost)
    closed = ignored(outermost) if outermost else ()
    found.skipped += closed
    walk([path for path in outermost if path not in closed], None)
    for path in passed_over:
        found.files.pop(path, None)
    return found


def status_of(root: Path, path: str) -> FileStat | None:
    """Return the status of one file or link, unless a link is on the way to it."""
    if any((root / folder).is_symlink() for folder in folders_of([path])):
        return None
    return _status(root / path)


def _note_files(root: Path, folder: str, found: Scan, at_most: int) -> Iterator[str]:
    """Add a folder's files to `found`, and yield its folders."""
    place, prefix, is_empty = f"{root}/{folder}", folder and f"{folder}/", bool(folder)
    if not os.access(place, os.R_OK | os.X_OK):
        os.chmod(place, os.stat(place).st_mode | stat.S_IRWXU)
    with os.scandir(place) as entries:
        for entry in entries:
            is_empty = False
            if len(found.files) >= at_most:
                return
            if entry.name.lower() == ".git":
                continue
            if entry.is_dir(follow_symlinks=False):
                yield prefix + entry.name
            elif status := _status(entry):
                found.files[prefix + entry.name] = status
    if is_empty:
        found.empty.append(folder)


def _may_be_opened(folder: Path) -> bool:
    """Say whether we can read it, unlike the data folder of a database in a container."""
    return os.access(folder, os.R_OK | os.X_OK) or folder.stat().st_uid == os.geteuid()


def _status(file: os.DirEntry[str] | Path) -> FileStat | None:
    try:
        s = file.stat(follow_symlinks=False)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISREG(s.st_mode) or stat.S_ISLNK(s.st_mode):
        return (s.st_mode, s.st_size, s.st_ino, s.st_mtime_ns, s.st_ctime_ns)
    return None


def wait_for_next_tick(files: dict[str, FileStat], beside: Path) -> None:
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
