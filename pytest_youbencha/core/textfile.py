"""Reads users' text files as editors save them. No other module tells encodings apart.

`detect_encoding` knows UTF-8, UTF-16 and UTF-32, each with or without a byte-order mark.
"""

from collections.abc import Callable
from json import detect_encoding
from pathlib import Path

from pytest_youbencha.core.errors import ConfigError, Place

MAX_FILE_BYTES = 4 << 20
_WITH_A_MARK = ("utf-8-sig", "utf-16", "utf-32")


def decode(raw: bytes) -> str:
    """The text in `raw`, without its byte-order mark. Invalid bytes become U+FFFD."""
    return raw.decode(detect_encoding(raw), "replace").lstrip("\ufeff")


def as_utf8(raw: bytes) -> bytes:
    """Convert text that has a byte-order mark. Anything else may be binary, and stays as it is."""
    encoding = detect_encoding(raw)
    if encoding not in _WITH_A_MARK:
        return raw
    errors = "surrogateescape" if encoding == "utf-8-sig" else "replace"
    return raw.decode(encoding, errors).encode(errors=errors)


def rewrite(raw: bytes, change: Callable[[str], str]) -> bytes:
    """Apply `change` to the text in `raw`, and keep its encoding and byte-order mark."""
    encoding = detect_encoding(raw)
    text = raw.decode(encoding)
    if text.encode(encoding) == raw:
        return change(text).encode(encoding)
    # Python writes a marked file as little-endian, so this one was big-endian.
    return f"\ufeff{change(text)}".encode(f"{encoding}-be")


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """The text of a file, with LF line endings. A file that is not text is the user's error."""
    try:
        raw = first_bytes(path, limit)
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", Place(path)) from None
    if len(raw) > limit:
        cause = f"is larger than the limit of {limit >> 20} MiB. Split or shorten it"
        raise ConfigError(cause, Place(path))
    encoding = detect_encoding(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        before = _tidied(error.object[: error.start].decode(encoding, "replace"))
        name, byte = encoding.removesuffix("-sig").upper(), error.object[error.start]
        cause = f"is not valid {name} (byte 0x{byte:02x}). Save it as UTF-8"
        raise ConfigError(cause, Place(path, before.count("\n") + 1)) from None
    # Some Windows tools end a file with Ctrl-Z, or pad it.
    text = _tidied(text).rstrip("\x1a\0")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ConfigError("holds a zero byte, as no text does. Save it as UTF-8", Place(path, line))
    return text


def first_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """Read up to one byte past the limit."""
    with open(path, "rb") as file:
        return file.read(limit + 1)


def _tidied(text: str) -> str:
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
