"""Changes a user's file and leaves the rest as it was saved: comments, line endings, encoding."""

import codecs
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml

from pytest_youbencha.core.folders import replacing
from pytest_youbencha.core.textfile import encoding_of

_KEY = "validation"
_MARKED = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


def edit_text(path: Path, change: Callable[[str], str]) -> None:
    """`change` is given the text with its own line endings."""
    path = path.resolve()
    raw = path.read_bytes()
    mark = next((mark for mark in _MARKED if raw.startswith(mark)), b"")
    encoding = _MARKED.get(mark) or encoding_of(raw)
    content = mark + change(raw.removeprefix(mark).decode(encoding)).encode(encoding)
    with replacing(path) as file:
        file.write(content)
        shutil.copymode(path, file.name)


def write_validation(file: Path, fields: Mapping[str, str]) -> None:
    """Add or replace the `validation` block. Its values must need no quotes."""
    edit_text(file, lambda text: _with_block(text, fields))


def _with_block(text: str, fields: Mapping[str, str]) -> str:
    tail = text[len(text.rstrip("\x1a\0")) :]
    text = text.removesuffix(tail)
    documents = yaml.compose_all(text, Loader=yaml.SafeLoader)
    root = next(node for node in documents if isinstance(node, yaml.MappingNode))
    newline = next((end for end in ("\r\n", "\n", "\r") if end in text), "\n")
    margin = " " * root.value[0][0].start_mark.column
    if root.flow_style:
        block = f'"{_KEY}": {{{", ".join(f"{k}: {v}" for k, v in fields.items())}}}'
    else:
        block = f"{_KEY}:" + "".join(f"{newline}{margin}  {k}: {v}" for k, v in fields.items())
    for key, value in root.value:
        if key.value == _KEY:
            return text[: key.start_mark.index] + block + text[_end_of(value) :] + tail
    if root.flow_style:
        before, after = text[: root.end_mark.index - 1].rstrip(), text[root.end_mark.index - 1 :]
        comma = "" if before.endswith(",") else ","
        return f"{before}{comma}{newline}{margin}{block}{newline}{after}{tail}"
    before, after = text[: root.end_mark.index], text[root.end_mark.index :]
    gap = "" if before.endswith(newline * 2) else newline * (2 - before.endswith(newline))
    return f"{before}{gap}{margin}{block}{newline}{after}{tail}"


def _end_of(node: Any) -> int:
    """A block mapping's own end lies past the comments that follow it."""
    if isinstance(node, yaml.MappingNode) and not node.flow_style:
        return _end_of(node.value[-1][1])
    return int(node.end_mark.index)
