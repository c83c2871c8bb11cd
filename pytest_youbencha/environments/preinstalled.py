"""What hooks or an image installed before the agent ran, in a tree at another path."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.folders import remove
from pytest_youbencha.sandbox.base import Sandbox
from pytest_youbencha.workspace.workspace import Workspace

# Python would take a compiled file for a changed source of the same size and second.
_STALE = ("__pycache__", ".pytest_cache")
_NAMES_ITS_PLACE = re.compile(
    r"/\.?bin/[^/]+$|\.(pth|egg-link)$|/pyvenv\.cfg$|/direct_url\.json$|editable[^/]*\.py$"
)
_IN_CMAKE_FOLDERS = ("CMakeCache.txt", "cmake.check_cache")
_LARGEST_SCRIPT = 1 << 20


def install(
    workspace: Workspace,
    installed_at: str,
    sandbox: Sandbox,
    environments: Iterable[str],
    deadline: Deadline,
) -> None:
    """Copy them into the sandbox's tree. `installed_at` is where hooks saw the checkout."""
    tree = sandbox.site.tree
    workspace.restore_dependencies(tree, deadline)
    restored = [path for path in workspace.dependencies if _lies_in(tree, path)]
    for path in restored:
        if os.path.basename(path) in _STALE:
            remove(tree / path)
    # With mounts every tree is seen at one path.
    if not sandbox.has_mounts:
        old = sorted({os.fsencode(p) for p in (installed_at, workspace.path.resolve())}, key=len)
        pattern = re.compile(b"|".join(map(re.escape, reversed(old))))
        for path in (*restored, *(path for path in environments if _lies_in(tree, path))):
            for file in _files(str(tree / path)):
                _repoint(file, pattern, os.fsencode(sandbox.inside(tree)))


def _lies_in(tree: Path, path: str) -> bool:
    return (tree / path).parent.resolve() == tree.resolve() / os.path.dirname(path)


def _files(path: str, in_build: bool = False) -> Iterator[str]:
    """The links, and the files that may name the folder that they were installed in."""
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
                yield from _files(entry.path, in_build)
    elif os.path.isfile(path) and (in_build or os.path.getsize(path) <= _LARGEST_SCRIPT):
        yield path


def _repoint(path: str, old: re.Pattern[bytes], new: bytes) -> None:
    is_link = os.path.islink(path)
    before = os.fsencode(os.readlink(path)) if is_link else Path(path).read_bytes()
    after = old.sub(lambda _: new, before)
    if after == before or b"\0" in before:
        return
    mode = os.lstat(path).st_mode
    os.unlink(path)
    if is_link:
        os.symlink(after, path)
    else:
        Path(path).write_bytes(after)
        os.chmod(path, mode)
