"""Says which run is working on a trial, so that two runs do not both pay for it.

A claim is a file `claims/CELL-FINGERPRINT/RUN` in the store that names the trial's run folder. It
is locked while the trial runs. One that is left unlocked leads to the work of a killed run.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pytest_youbencha.core.nesting import is_locked

CLAIMS = "claims"


@dataclass(frozen=True)
class Claim:
    path: Path
    file: BinaryIO
    abandoned: dict[Path, str]
    """The claims that earlier runs left, newest first, each with its run folder."""

    def abandon(self) -> None:
        """Let go, and leave the claim for the next run to find."""
        self.file.close()

    def release(self) -> None:
        """Let go, with nothing left to recover from this run folder or the earlier ones."""
        with self.file, suppress(OSError), _alone(self.path.parents[1]):
            for path in (self.path, *self.abandoned):
                path.unlink(missing_ok=True)
            self.path.parent.rmdir()


def claim(store: Path, key: str, run_folder: str, *, exclusive: bool) -> Claim | None:
    """Return a new claim, or None if it should be `exclusive` and another run holds one."""
    folder = store / CLAIMS / key
    with _alone(store / CLAIMS):
        folder.mkdir(exist_ok=True)
        others = sorted(folder.iterdir(), key=os.path.getmtime, reverse=True) if exclusive else []
        if any(is_locked(path) for path in others):
            return None
        abandoned = {path: os.fsdecode(path.read_bytes()) for path in others}
        path = folder / os.path.basename(run_folder)
        path.write_bytes(os.fsencode(run_folder))
        file = path.open("r+b")
        fcntl.flock(file, fcntl.LOCK_EX)
    return Claim(path, file, abandoned)


@contextmanager
def _alone(claims: Path) -> Iterator[None]:
    claims.mkdir(exist_ok=True)
    with (claims / ".lock").open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
