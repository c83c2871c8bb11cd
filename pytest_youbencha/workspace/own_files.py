"""Reads files of a task's commit with no checkout, which a trial from the store never gets."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from pytest_youbencha.workspace.change import LINK, Entry
from pytest_youbencha.workspace.origin import Origin
from pytest_youbencha.workspace.trees import Trees


@lru_cache(maxsize=256)
def files_ending_in(origin: Origin, endings: tuple[str, ...]) -> Mapping[str, Entry]:
    with _trees(origin) as trees:
        entries = trees.entries(origin.base)
    return {path: entry for path, entry in entries.items() if path.endswith(endings)}


@lru_cache(maxsize=256)
def contents(origin: Origin, entries: tuple[Entry, ...], most_bytes: int) -> Mapping[Entry, bytes]:
    """Read files, less the links and those that are too large."""
    files = [entry for entry in entries if entry.mode != LINK]
    with _trees(origin) as trees:
        sizes = trees.sizes([entry.blob for entry in files])
        small = [entry for entry in files if sizes[entry.blob] <= most_bytes]
        by_blob = trees.contents([entry.blob for entry in small])
    return {entry: by_blob[entry.blob] for entry in small}


@contextmanager
def _trees(origin: Origin) -> Iterator[Trees]:
    with tempfile.TemporaryDirectory() as folder:
        yield Trees(Path(folder), origin.objects)
