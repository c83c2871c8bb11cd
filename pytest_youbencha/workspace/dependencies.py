"""Copies what lies in a checkout beside its tree, such as `node_modules`."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.folders import is_real_folder, remove
from pytest_youbencha.sandbox.processes.process import capture

_PATHS_IN_A_COMMAND = 500


def copy(paths: Iterable[str], source: Path, target: Path, deadline: Deadline) -> None:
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
    """Never through a link. A path that the tree has taken for a file or link is left to it."""
    free = [path for path in paths if _is_free(tree, path)]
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


def _is_free(root: Path, path: str) -> bool:
    target = root / path
    on_the_way = (target, *target.parents[: path.count("/")])
    return all(is_real_folder(place) or not os.path.lexists(place) for place in on_the_way)


def _clear_the_way(source: Path, target: Path) -> None:
    """`cp` would write through a link, and stop where a file and a folder meet."""
    if not (is_real_folder(source) and is_real_folder(target)):
        remove(target)
        return
    for name in set(os.listdir(source)).intersection(os.listdir(target)):
        _clear_the_way(source / name, target / name)
