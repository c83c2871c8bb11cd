"""`copy_in`: today's files and folders that replace the checkout's."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_youbencha.core.errors import shown
from pytest_youbencha.core.settings import Reading, resolve_path
from pytest_youbencha.core.trial import CopyIn
from pytest_youbencha.formats.entries import Spot
from pytest_youbencha.formats.suite_schema import CopyEntry, checkout_path
from pytest_youbencha.formats.validation import validate


def read_copy_in(
    entries: Sequence[object], spots: Spot, reading: Reading, project: Path
) -> Iterator[CopyIn]:
    for index, entry in enumerate(entries):
        spot = spots[index]
        with spot.blamed():
            if isinstance(entry, str):
                yield copy_in_of(reading.variables.expand(entry), project, reading.folder)
                continue
            given = validate(CopyEntry, entry, reading, spot.place, spot.key)
            source = resolve_path(reading.variables.expand(given.source), reading.folder)
            if not os.path.exists(source):
                raise ValueError(f"there is no {shown(source)} to copy in")
        with spot["to"].blamed():
            yield CopyIn(source, checkout_path(reading.variables.expand(given.to)))


def copy_in_of(text: str, project: Path, nearby: Path) -> CopyIn:
    """A path of the project, which keeps its place in the checkout. `nearby` is looked in first."""
    beside = resolve_path(text, nearby)
    leaves = Path(text).is_absolute() or ".." in text.replace("\\", "/").split("/")
    if leaves and beside.is_relative_to(project.resolve()):
        text = str(beside.relative_to(project.resolve()))
    target = checkout_path(text)
    for source in (beside, resolve_path(target, project)):
        if os.path.exists(source):
            return CopyIn(source, target)
    raise ValueError(
        f"there is no {target} to copy in, in {shown(nearby)} or in the project's root"
    )
