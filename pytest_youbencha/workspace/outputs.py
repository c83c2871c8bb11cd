"""The reports that we have written, which are never part of a plain folder that is a source.

A report that lay in the source would change its identity with every run. They are remembered in the
cache, because the next run may be started without the option that wrote them.
"""

import hashlib
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pytest_youbencha.core.cache import Cache

_FORGET_MISSING_AFTER_S = 7 * 24 * 3600


def remember(paths: Iterable[Path]) -> None:
    """Take note of files and folders that this run writes. They need not exist yet."""
    folder = Cache.OUTPUTS.path
    for path in paths:
        target = os.path.realpath(path)
        note = folder / hashlib.sha256(os.fsencode(target)).hexdigest()[:24]
        # A cache that cannot be written is reported when a trial starts.
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            note.symlink_to(target)


def known() -> list[Path]:
    paths = []
    with suppress(OSError):
        for note in list(Cache.OUTPUTS.path.iterdir()):
            with suppress(OSError):
                is_old = time.time() - note.lstat().st_mtime > _FORGET_MISSING_AFTER_S
                paths.append(note.readlink())
                if is_old and not note.exists():
                    note.unlink()
    return paths
