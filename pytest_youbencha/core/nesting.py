"""Tells a pytest that a trial started from one that the user started. Every pytest imports this."""

import os
from pathlib import Path

INSIDE_A_TRIAL = "YB_INSIDE_TRIAL"
"""Set for every agent, hook and test command, so that none of them starts trials of its own."""


def is_inside_a_trial() -> bool:
    """The folder of a running trial counts too, since tox and `env -i` drop variables."""
    if os.environ.get(INSIDE_A_TRIAL):
        return True
    here = Path.cwd()
    return any(is_locked(folder / ".youbencha.lock") for folder in (here, *here.parents))


def is_locked(path: Path) -> bool:
    """Say whether a process holds the lock on a file, as a running trial does in its folder."""
    try:
        with path.open("rb") as file:
            # Windows has no fcntl, and a pytest run with no suite must work there.
            import fcntl

            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
