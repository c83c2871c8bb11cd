"""Tells a pytest that a trial started from one that the user started. Every pytest imports this."""

import os

INSIDE_A_TRIAL = "YB_INSIDE_TRIAL"
"""Set for every agent, hook and test command, so that none of them starts trials of its own."""

LOCK_FILE = ".youbencha.lock"


def is_inside_a_trial() -> bool:
    """The folder counts too, since tox and `env -i` drop variables."""
    if os.environ.get(INSIDE_A_TRIAL):
        return True
    folder = os.getcwd()
    while not os.access(f"{folder}/{LOCK_FILE}", os.F_OK):
        if (parent := os.path.dirname(folder)) == folder:
            return False
        folder = parent
    return True
