"""Reads users' text files as editors save them."""

import codecs
from pathlib import Path

from pytest_youbencha.errors import ConfigError, Place

MAX_FILE_BYTES = 4 << 20

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path) -> str:
    """A text file as editors save it: with any byte-order mark, as UTF-16, with CRLF."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", Place(path)) from None
    if len(raw) > MAX_FILE_BYTES:
        raise ConfigError(f"is larger than the limit of {MAX_FILE_BYTES >> 20} MiB", Place(path))
    encoding = encoding_of(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        raise ConfigError(
            f"is not valid {encoding.removesuffix('-sig').upper()} (byte "
            f"0x{error.object[error.start]:02x}). Save it as UTF-8",
            Place(path, error.object.count(b"\n", 0, error.start) + 1),
        ) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def encoding_of(raw: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if raw.startswith(mark):
            return encoding
    if raw[1:2] == b"\0":
        return "utf-16-le"
    return "utf-16-be" if raw[:1] == b"\0" else "utf-8-sig"
