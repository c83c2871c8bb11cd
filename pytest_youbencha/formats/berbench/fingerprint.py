"""The fingerprint in a task's `validation` block: one short digest for each input.

It begins `yb1:BACKEND:`, which tells it from one of BERBench's own.
"""

import codecs
import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.textfile import encoding_of
from pytest_youbencha.workspace.scan import scan

_DIGITS = 8
_OURS = re.compile(r"yb1:(?P<backend>\w+):(?P<digests>.*)")


def make(backend: str, inputs: Mapping[str, bytes]) -> str:
    return f"yb1:{backend}:{''.join(map(_digest, inputs.values()))}"


def backend_of(fingerprint: str) -> str | None:
    found = _OURS.fullmatch(fingerprint)
    return found["backend"] if found else None


def changes(fingerprint: str, inputs: Mapping[str, bytes]) -> list[str]:
    """The names of the inputs that differ from the ones that were fingerprinted."""
    digests = fingerprint.split(":", 2)[2]
    return [
        name
        for index, (name, content) in enumerate(inputs.items())
        if digests[index * _DIGITS : (index + 1) * _DIGITS] != _digest(content)
    ]


def of_file(path: Path | None) -> bytes:
    """The same however a checkout or an editor saved the file. A missing file is empty."""
    if path is None or not path.exists():
        return b""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", Place(path)) from None
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raw = raw.decode(encoding_of(raw), "replace").encode()
    return raw.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").removesuffix(b"\n")


def of_folder(folder: Path) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(scan(folder, ()).files):
        path = folder / name
        content = os.fsencode(path.readlink()) if path.is_symlink() else of_file(path)
        digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(content).digest())
    return digest.digest()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]
