"""Patch files, as people save them."""

import re
from collections.abc import Iterator
from pathlib import Path

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.textfile import as_utf8

MAX_PATCH_BYTES = 512 << 20
REDACTED_PATCH_MARK = b"# A secret was redacted from this patch, so it cannot be replayed.\n"

_WITHOUT_PREFIXES = re.compile(rb"^diff --git (.+) \1\r?$", re.MULTILINE)
_FOLDER_ENDS_IN_A_SPACE = re.compile(rb"^diff --git a/(.* /.*) b/\1$", re.MULTILINE)


def read_patch(path: Path) -> bytes:
    if (size := path.stat().st_size) > MAX_PATCH_BYTES:
        raise ConfigError(
            f"this patch has {size >> 20:,} MiB, and a patch may have {MAX_PATCH_BYTES >> 20}. "
            f"Leave generated files out of it",
            Place(path),
        )
    return path.read_bytes()


def readings(patch: bytes) -> Iterator[tuple[bytes, list[str]]]:
    """Each text that the patch may stand for, with options for `git apply`, likeliest first."""
    for saved in _as_meant_and_as_saved(patch):
        # Some versions of git cannot read such a header of their own unless it is quoted.
        text = _FOLDER_ENDS_IN_A_SPACE.sub(rb'diff --git "a/\1" "b/\1"', saved)
        # With diff.noprefix set, git writes paths that `git apply` would cut a folder from.
        first = text.find(b"diff --git ")
        prefix = ["-p0"] if first >= 0 and _WITHOUT_PREFIXES.match(text, first) else []
        yield text, prefix
        yield text, [*prefix, "--3way"]


def _as_meant_and_as_saved(patch: bytes) -> list[bytes]:
    """A patch without what a Windows editor or shell may have done to it, and with that."""
    patch = as_utf8(patch)
    if not patch.endswith(b"\n"):
        patch += b"\n"
    # Git ends its own lines with LF, so if every line has CRLF the file was converted.
    if patch.count(b"\r\n") >= patch.count(b"\n") - 1 > 0:
        return [patch.replace(b"\r\n", b"\n"), patch]
    return [patch]
