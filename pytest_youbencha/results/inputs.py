"""The texts behind the digests of a trial's identity, so that a report can show what changed.

A trial keeps them in `inputs.json`, and a summary keeps each of them once. Both map a digest to
its text. They also list the commit's own files that a trial replaced or removed.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from pytest_youbencha.core.folders import is_real_file
from pytest_youbencha.results.record import TrialRecord

FILE_NAME = "inputs.json"
FILE = "file "
"""How the name of a file's facet starts."""
MAX_TEXT_BYTES = 64_000
_MAX_FILE_BYTES = 8 << 20


def texts_of(records: Iterable[TrialRecord], known: Mapping[str, str]) -> dict[str, str]:
    """Add the trials' texts to those known. Of trials with equal inputs, only one is read."""
    texts = dict(known)
    seen = set()
    for record in records:
        digests = frozenset(record.identity.values())
        if record.results and digests not in seen:
            seen.add(digests)
            texts |= _read(Path(record.results).with_name(FILE_NAME))
    return dict(sorted(texts.items()))


def key_of_replaced(facets: Mapping[str, str]) -> str:
    """Return the key of the text that lists what a trial replaced, as lines of `DIGEST PATH`."""
    copied = sorted(name for name in facets if name.startswith(FILE))
    by = hashlib.sha256(json.dumps([facets.get("variant"), copied]).encode()).hexdigest()[:12]
    return f"replaced in {facets.get('commit')} by {by}"


def replaced_files(facets: Mapping[str, str], texts: Mapping[str, str]) -> dict[str, str]:
    """Return the commit's own files that a trial replaced or removed, in the form of facets."""
    lines = (line.partition(" ") for line in texts.get(key_of_replaced(facets), "").splitlines())
    return {FILE + path: digest for digest, _, path in lines}


def valid_texts(given: Mapping[object, object]) -> dict[str, str]:
    return {str(digest): text for digest, text in given.items() if isinstance(text, str)}


def _read(path: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, AttributeError, RecursionError):
        if is_real_file(path) and path.stat().st_size <= _MAX_FILE_BYTES:
            return valid_texts(json.loads(path.read_bytes()))
    return {}
