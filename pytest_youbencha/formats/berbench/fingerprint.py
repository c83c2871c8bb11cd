"""The fingerprint in a task's `validation` block: one short digest for each input.

It begins `yb1:BACKEND:`, which tells it from one of BERBench's own. The digests of the first
release's inputs follow by position. Any other input follows as `:LABEL=DIGEST`, and only if it is
not empty, so a task that does not use it stays validated.
"""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel
from pydantic_core import to_json

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.textfile import as_utf8
from pytest_youbencha.core.trial import EnvironmentSpec, slug
from pytest_youbencha.workspace.scan import scan

_DIGITS = 8
# Both orders are part of the stored format.
_BY_POSITION = (
    "its source",
    "its prompt",
    "'verify'",
    "the hidden tests",
    "the reference patch",
    "the Dockerfile",
    "must-pass.txt",
)
_VERIFY_KEYS = ("command", "setup", "protected_paths", "network", "allow_hosts", "timeout", "junit")
_OURS = re.compile(r"yb1:(?P<backend>\w+):(?P<digests>.*)")


def make(backend: str, inputs: Mapping[str, bytes]) -> str:
    by_position = "".join(_digest(inputs[name]) for name in _BY_POSITION)
    return ":".join(["yb1", backend, by_position, *_later(inputs).values()])


def backend_of(fingerprint: str) -> str | None:
    found = _OURS.fullmatch(fingerprint)
    return found["backend"] if found else None


def changes(fingerprint: str, inputs: Mapping[str, bytes]) -> list[str]:
    """Return the names of the inputs that differ from the ones that were fingerprinted."""
    digests, *labelled = fingerprint.split(":")[2:]
    changed = [
        name
        for index, name in enumerate(_BY_POSITION)
        if digests[index * _DIGITS : (index + 1) * _DIGITS] != _digest(inputs[name])
    ]
    then = {entry.partition("=")[0]: entry for entry in labelled}
    now = _later(inputs)
    for name in inputs:
        if name not in _BY_POSITION and then.pop(_label(name), None) != now.get(name):
            changed.append(name)
    return [*changed, *then]


def _later(inputs: Mapping[str, bytes]) -> dict[str, str]:
    return {
        name: f"{_label(name)}={_digest(content)}"
        for name, content in sorted(inputs.items())
        if content and name not in _BY_POSITION
    }


def _label(name: str) -> str:
    """Return the input's last word: "its environment" is stored as `environment`."""
    return slug(name.split()[-1])


def of_verify(verify: BaseModel) -> bytes:
    """Return the keys of `verify` that are not at their default. Hidden tests count by content."""
    given = verify.model_dump(mode="json", exclude={"tests_patch"}, exclude_defaults=True)
    keys = [*_VERIFY_KEYS, *sorted(given.keys() - _VERIFY_KEYS)]
    return to_json({key: given[key] for key in keys if key in given})


def of_environment(spec: EnvironmentSpec | None) -> bytes:
    """Return the keys that decide what is installed."""
    if spec is None:
        return b""
    installed = [spec.auto, spec.setup, spec.python, spec.folder, sorted(spec.env.items())]
    return to_json([*installed, *spec.optional_keys()])


def of_file(path: Path | None) -> bytes:
    """Return a file's content, the same however it was saved. A missing file is empty."""
    if path is None or not path.exists():
        return b""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", Place(path)) from None
    return as_utf8(raw).replace(b"\r\n", b"\n").removesuffix(b"\n")


def of_folder(folder: Path) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(scan(folder, ()).files):
        path = folder / name
        content = os.fsencode(path.readlink()) if path.is_symlink() else of_file(path)
        digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(content).digest())
    return digest.digest()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]
