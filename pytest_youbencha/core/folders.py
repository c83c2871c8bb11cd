"""Where the plugin keeps files outside a project, and how files are written and removed."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

APP = "pytest-youbencha"
STORE_MARKER = "yb-store.json"
DISCARDED = ".yb-discarded-"
"""Begins the name of a folder whose removal has begun."""


def cache_folder() -> Path:
    """Fetched repositories, installed CLIs and scratch space. Safe to delete between runs."""
    return Path(os.environ.get("YB_CACHE_DIR") or platformdirs.user_cache_dir(APP)).absolute()


def data_folder() -> Path:
    """The default home of stores, which hold paid results."""
    return Path(os.environ.get("YB_DATA_DIR") or platformdirs.user_data_dir(APP)).absolute()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file so that readers see the old content or all of the new, even after a kill."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
        os.replace(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def write_atomically(path: Path, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode("utf-8", "replace") if isinstance(content, str) else content)


@contextmanager
def publishing(folder: Path) -> Iterator[Path]:
    """Yield a draft that becomes `folder` at the end, so that this appears whole or not at all.

    If another process has published it meanwhile, that one's stays.
    """
    draft = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.tmp")
    draft.mkdir(parents=True)
    try:
        yield draft
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise
    finally:
        remove(draft)


def is_real_folder(path: Path) -> bool:
    """Not a link to one, which could lead anywhere."""
    return not path.is_symlink() and path.is_dir()


def is_real_file(path: Path) -> bool:
    """Not a link to one, which could lead anywhere."""
    return not path.is_symlink() and path.is_file()


def make_real_folder(path: Path) -> None:
    """In place of any file or link that stands there."""
    if not is_real_folder(path):
        remove(path)
        path.mkdir(parents=True)


def repository_around(folder: Path) -> Path | None:
    return next((p for p in (folder, *folder.parents) if (p / ".git").exists()), None)


def remove(path: Path) -> None:
    """Delete a file, link or folder if it is there, read-only folders included."""
    if not is_real_folder(path):
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        path.chmod(stat.S_IRWXU)
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(stat.S_IRWXU)
        shutil.rmtree(path)


def discard(path: Path) -> None:
    """Delete as `remove` does, but so that an interrupt leaves no half of a folder by its name."""
    if is_real_folder(path):
        # A mount point cannot be renamed.
        with suppress(OSError):
            path = path.rename(path.with_name(f"{DISCARDED}{uuid.uuid4().hex[:12]}"))
    remove(path)


def empty(path: Path) -> None:
    """Leave an empty folder. One that is there stays the same folder, as a mount of it needs."""
    make_real_folder(path)
    path.chmod(path.stat().st_mode | stat.S_IRWXU)
    for entry in list(path.iterdir()):
        remove(entry)
