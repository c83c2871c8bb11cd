"""Reads users' text files as editors save them."""

import codecs
from pathlib import Path

from pytest_youbencha.core.errors import ConfigError, Place

MAX_FILE_BYTES = 4 << 20
_USUAL_BYTES = 32 << 10

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path) -> str:
    """A text file as editors save it: with any byte-order mark, as UTF-16, with CRLF."""
    try:
        raw = first_bytes(path)
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", Place(path)) from None
    if len(raw) > MAX_FILE_BYTES:
        cause = f"is larger than the limit of {MAX_FILE_BYTES >> 20} MiB. Split or shorten it"
        raise ConfigError(cause, Place(path))
    encoding = encoding_of(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        before = _tidied(raw[: error.start].decode(encoding, "replace"))
        cause = f"is not valid {encoding.upper()} (byte 0x{raw[error.start]:02x}). Save it as UTF-8"
        raise ConfigError(cause, Place(path, before.count("\n") + 1)) from None
    # Some Windows tools end a file with Ctrl-Z, or pad it.
    text = _tidied(text).rstrip("\x1a\0")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ConfigError("holds a zero byte, as no text does. Save it as UTF-8", Place(path, line))
    return text


def first_bytes(path: Path) -> bytes:
    """Up to one byte past the limit. Asking for all that at once is slow for a small file."""
    with open(path, "rb") as file:
        raw = file.read(_USUAL_BYTES)
        return raw if len(raw) < _USUAL_BYTES else raw + file.read(MAX_FILE_BYTES + 1 - len(raw))


def _tidied(text: str) -> str:
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def encoding_of(raw: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if raw.startswith(mark):
            return encoding
    if raw[1:2] == b"\0":
        return "utf-16-le"
    return "utf-16-be" if raw[:1] == b"\0" else "utf-8"
