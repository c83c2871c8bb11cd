"""The texts behind the digests of a trial's identity, so that a report can show what changed.

A trial keeps them in `inputs.json`, and a summary keeps each of them once. Both map a digest to
its text.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from pytest_youbencha.core.folders import is_real_file
from pytest_youbencha.results.record import TrialRecord

FILE_NAME = "inputs.json"
MAX_TEXT_BYTES = 64_000
_MAX_FILE_BYTES = 8 << 20


def texts_of(records: Iterable[TrialRecord], known: Mapping[str, str]) -> dict[str, str]:
    """Add the trials' texts to those known. A file is read only if it has a digest that is new."""
    texts = dict(known)
    seen = set(texts)
    for record in records:
        digests = record.identity.values()
        if record.results and not seen.issuperset(digests):
            seen.update(digests)
            texts |= _read(Path(record.results).with_name(FILE_NAME))
    return dict(sorted(texts.items()))


def valid_texts(given: Mapping[object, object]) -> dict[str, str]:
    return {str(digest): text for digest, text in given.items() if isinstance(text, str)}


def _read(path: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, AttributeError, RecursionError):
        if is_real_file(path) and path.stat().st_size <= _MAX_FILE_BYTES:
            return valid_texts(json.loads(path.read_bytes()))
    return {}
