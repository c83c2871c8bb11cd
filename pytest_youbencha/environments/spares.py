"""Folders of links that one tree is done with, kept for the next.

Making and removing tens of thousands of links takes seconds, and moving their folder takes none.
There are never more spares than trees that were in use at the same time.
"""

import hashlib
import os
import uuid
from contextlib import suppress
from pathlib import Path


class Spares:
    """Those of one part of an environment. Any number of processes may use them at once."""

    def __init__(self, root: Path, part: str) -> None:
        self._folder = root / hashlib.sha256(os.fsencode(part)).hexdigest()[:12]

    def take(self, target: Path) -> bool:
        """Move a spare to `target`, and say whether there was one."""
        for spare in self._folder.glob("*"):
            # Another process may have taken it, or the target lies on another file system.
            with suppress(OSError):
                spare.rename(target)
                return True
        return False

    def keep(self, folder: Path) -> None:
        """Raises OSError if it cannot be moved into the cache."""
        self._folder.parent.mkdir(exist_ok=True)
        self._folder.mkdir(exist_ok=True)
        folder.rename(self._folder / uuid.uuid4().hex)
