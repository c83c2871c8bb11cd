"""The folders of the cache, and the lock that keeps `yb clean` away while a run uses them."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import StrEnum, auto
from pathlib import Path
from typing import BinaryIO

from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.folders import cache_folder, discard

_UNUSED_AFTER_S = 14 * 24 * 3600


class Cache(StrEnum):
    """A folder of the cache."""

    CLIS = auto()
    CONTROLS = auto()
    DOCTOR = auto()
    DOWNLOADS = auto()
    """The package managers' own caches. Builds share them, and no trial sees them."""
    ENVIRONMENTS = auto()
    HARVESTS = auto()
    IMAGES = auto()
    INSTRUCTIONS = auto()
    LAYERS = auto()
    LFS = auto()
    OUTPUTS = auto()
    PACKS = auto()
    """Releases before 2.0.0 filled it. It is listed so that `yb clean` frees it."""
    REPOS = auto()
    SANDBOXES = auto()
    """Says which folders in /tmp belong to which sandbox."""
    SCRATCH = auto()
    STARTS = auto()
    TOOLS = auto()

    @property
    def path(self) -> Path:
        return cache_folder() / self.value

    def remove_unused(self) -> None:
        """Remove the entries that were not changed for two weeks."""
        with suppress(OSError):
            for entry in list(self.path.iterdir()):
                with suppress(OSError):
                    if time.time() - entry.lstat().st_mtime > _UNUSED_AFTER_S:
                        discard(entry)


def keep_cache() -> ExitStack:
    """Keep `yb clean` from the cache and the store until the result is closed.

    If `yb clean` is at work, this waits for it to end.
    """
    held = ExitStack()
    # A cache that cannot be written is reported when a trial starts.
    with suppress(OSError):
        fcntl.flock(held.enter_context(_open_lock()), fcntl.LOCK_SH)
    return held


@contextmanager
def cache_to_oneself() -> Iterator[None]:
    """Make runs that start wait. Raises ConfigError if one is going on, in any project."""
    with _open_lock() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(
                "a run is going on, and needs the cache and the store. Wait for it"
            ) from None
        yield


def _open_lock() -> BinaryIO:
    cache_folder().mkdir(parents=True, exist_ok=True)
    return (cache_folder() / "in-use.lock").open("a+b")
