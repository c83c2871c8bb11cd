"""Spares Python's garbage collector two walks over items that all stay alive.

With 10,000 trials they would add a third to the time of `--collect-only`, which editors wait for.
"""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

import pytest


@contextmanager
def collector_paused() -> Iterator[None]:
    """For reading one file and making its items."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def skip_at_exit_if_no_test_runs(config: pytest.Config) -> None:
    if config.option.collectonly:
        atexit.register(gc.freeze)
