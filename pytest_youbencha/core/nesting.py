"""Tells a pytest that a trial started from one that the user started. Every pytest imports this."""

import os
from pathlib import Path

INSIDE_A_TRIAL = "YB_INSIDE_TRIAL"
"""Set for every agent, hook and test command, so that none of them starts trials of its own."""
LOCK_FILE = ".youbencha.lock"
"""Marks a run folder, and is locked while its trial runs."""


def is_inside_a_trial(started_in: Path) -> bool:
    """Being started in a running trial's folder counts too, as tox and `env -i` drop variables.

    The current folder would not do: the user's own test may go into a checkout.
    """
    if os.environ.get(INSIDE_A_TRIAL):
        return True
    return any(is_locked(folder / LOCK_FILE) for folder in (started_in, *started_in.parents))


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
