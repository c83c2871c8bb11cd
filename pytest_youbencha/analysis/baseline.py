"""Keeps a run from spoiling the baseline that judges the next one."""

import glob
import os
from fnmatch import fnmatch
from pathlib import Path

from pytest_youbencha.analysis.rules import Rules
from pytest_youbencha.analysis.run import Run, tallies
from pytest_youbencha.core import words


def is_part_of(path: Path, baseline: Path) -> bool:
    """Say whether writing this file would change a baseline: a file, a folder or a glob."""
    real = Path(os.path.realpath(path))
    pattern = os.path.realpath(os.path.expanduser(baseline))
    if os.path.exists(pattern):
        named = [pattern]
    elif fnmatch(str(real), pattern):
        return True
    else:
        named = glob.glob(pattern, recursive=True, include_hidden=True)
    places = [place for place in (real, *real.parents) if place.exists()]
    return any(place.samefile(name) for name in named if os.path.exists(name) for place in places)


def set_aside(path: Path) -> Path:
    """Return where a summary goes in place of the baseline. No search for summaries finds it."""
    return path.with_name(f"{path.name}.rejected")


def why_no_baseline(run: Run, rules: Rules, *, is_red: bool) -> str | None:
    """Say why a run must not take the place of the baseline that it was compared with."""
    if is_red:
        return "this run is red"
    if run.shard or run.shortfalls():
        return "this run is not whole"
    if rules.stop_early and len(run.records) < len(rules.stop_early.order):
        return "this run stopped early"
    now = tallies(run.records)
    lacking: set[str] = set()
    before = rules.baseline.tallies if rules.baseline else {}
    for setup, tasks in before.items():
        lacking.update(f"{task} [{setup}]" for task in tasks if task not in now.get(setup, {}))
    if lacking:
        return f"this run has no verdict for {words.some(sorted(lacking), 3)}"
    return None
