"""Copies what is installed in a checkout, such as `node_modules`, and makes it work elsewhere."""

import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.folders import is_real_folder, remove
from pytest_youbencha.sandbox.processes.process import capture

_PATHS_IN_A_COMMAND = 500
_NAMES_ITS_PLACE = re.compile(
    r"/\.?bin/[^/]+$|\.(pth|egg-link)$|/pyvenv\.cfg$|/direct_url\.json$|editable[^/]*\.py$"
)
_IN_CMAKE_FOLDERS = ("CMakeCache.txt", "cmake.check_cache")
_LARGEST_SCRIPT = 1 << 20
_LONGEST_SHEBANG = 127


def copy(paths: Iterable[str], source: Path, target: Path, deadline: Deadline) -> None:
    """Copy these files and folders from one root to another."""
    by_folder: dict[Path, list[str]] = {}
    for path in paths:
        # A hook's background process may have removed its file since.
        if os.path.lexists(source / path):
            by_folder.setdefault((target / path).parent, []).append(str(source / path))
    for folder, sources in by_folder.items():
        folder.mkdir(parents=True, exist_ok=True)
        for start in range(0, len(sources), _PATHS_IN_A_COMMAND):
            batch = sources[start : start + _PATHS_IN_A_COMMAND]
            ended, _, problem = capture(["cp", "-a", *batch, str(folder)], deadline)
            deadline.require("copying dependencies")
            if not ended.ok:
                raise TrialError(Failure.CHECKOUT, f"cannot copy dependencies: {problem.strip()}")


def restore(paths: Iterable[str], kept: Path, tree: Path, deadline: Deadline) -> None:
    """Copy kept paths into a tree, except where it has a file or a link in their way."""
    free = [path for path in paths if is_reached_without_links(tree, f"{path}/*")]
    for path in free:
        _clear_the_way(kept / path, tree / path)
    copy(free, kept, tree, deadline)


def unshare(path: Path) -> None:
    """Give each file at or below `path` that has further hard links a copy of its own.

    pnpm and uv link files from their caches, and a write would reach every tree that has them.
    """
    files = [path]
    if is_real_folder(path):
        files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names]
    for file in files:
        # A hook's background process may have removed its file since.
        with suppress(FileNotFoundError):
            status = file.lstat()
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                os.replace(shutil.copy2(file, file.with_name(uuid.uuid4().hex)), file)


def relocate(path: Path, old: Iterable[str], new: str) -> None:
    """Replace the paths of an earlier checkout in a link or a text file."""
    status, is_link = path.lstat(), path.is_symlink()
    before = os.fsencode(os.readlink(path)) if is_link else path.read_bytes()
    longest_first = sorted(map(os.fsencode, old), key=len, reverse=True)
    after = re.sub(b"|".join(map(re.escape, longest_first)), lambda _: os.fsencode(new), before)
    if after == before or b"\0" in before:
        return
    path.unlink()
    if is_link:
        os.symlink(after, path)
        return
    first, newline, rest = after.partition(b"\n")
    script = re.fullmatch(rb"#!(%s.*)/([^/]+)" % re.escape(os.fsencode(new)), first)
    # The kernel takes no space in an interpreter's path, and only so many bytes.
    if script and (b" " in script[1] or len(first) > _LONGEST_SHEBANG):
        after = b"#!/usr/bin/env " + script[2] + newline + rest
    path.write_bytes(after)
    path.chmod(status.st_mode)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def naming_their_place(path: str, in_build: bool = False) -> Iterator[str]:
    """Yield the links, and the files that may name the folder that they were installed in."""
    if os.path.islink(path):
        yield path
    elif os.path.isdir(path):
        with os.scandir(path) as listing:
            entries = list(listing)
        # Any file of CMake's may name it.
        in_build = in_build or any(entry.name in _IN_CMAKE_FOLDERS for entry in entries)
        for entry in entries:
            if (
                in_build
                or entry.is_symlink()
                or entry.is_dir()
                or _NAMES_ITS_PLACE.search(entry.path)
            ):
                yield from naming_their_place(entry.path, in_build)
    elif os.path.isfile(path) and (in_build or os.path.getsize(path) <= _LARGEST_SCRIPT):
        yield path


def is_reached_without_links(root: Path, path: str) -> bool:
    """Say whether each folder on the way to `path` is a real one, or not there yet."""
    above = (root / path).parents[: path.count("/")]
    return all(is_real_folder(folder) or not os.path.lexists(folder) for folder in above)


def _clear_the_way(source: Path, target: Path) -> None:
    """Remove what `cp` would write through or stop at: a link, or a file in a folder's place."""
    if not (is_real_folder(source) and is_real_folder(target)):
        remove(target)
        return
    for name in set(os.listdir(source)).intersection(os.listdir(target)):
        _clear_the_way(source / name, target / name)
