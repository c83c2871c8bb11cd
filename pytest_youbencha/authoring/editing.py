"""Changes a user's file and leaves the rest as it was saved: comments, line endings, encoding."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from pytest_youbencha.core.folders import replacing
from pytest_youbencha.core.textfile import rewrite
from pytest_youbencha.core.words import one_line


def edit_text(path: Path, change: Callable[[str], str]) -> None:
    """`change` is given the text with its own line endings."""
    path = path.resolve()
    content = rewrite(path.read_bytes(), change)
    with replacing(path) as file:
        file.write(content)
        shutil.copymode(path, file.name)


def write_validation(file: Path, fields: Mapping[str, str]) -> None:
    """Add or replace the `validation` block. Its values must need no quotes."""
    edit_text(file, lambda text: _with_key(text, ("validation",), fields, ""))


def write_key(file: Path, keys: Sequence[str], value: str, comment: str = "") -> None:
    """Replace the value that `keys` lead to. One at the top level is added if it is not there."""
    edit_text(file, lambda text: _with_key(text, keys, json.dumps(value), comment))


def _with_key(text: str, keys: Sequence[str], value: str | Mapping[str, str], comment: str) -> str:
    tail = text[len(text.rstrip("\x1a\0")) :]
    text = text.removesuffix(tail)
    documents = yaml.compose_all(text, Loader=yaml.SafeLoader)
    parent = next(node for node in documents if isinstance(node, yaml.MappingNode))
    *above, name = keys
    for outer in above:
        parent = next(node for key, node in parent.value if key.value == outer)
    newline = next((end for end in ("\r\n", "\n", "\r") if end in text), "\n")
    margin = " " * parent.value[0][0].start_mark.column
    if isinstance(value, str):
        entry = f"{name}: {value}"
    elif parent.flow_style:
        entry = f'"{name}": {{{", ".join(f"{k}: {v}" for k, v in value.items())}}}'
    else:
        entry = f"{name}:" + "".join(f"{newline}{margin}  {k}: {v}" for k, v in value.items())
    if comment and not parent.flow_style:
        entry = f"# {one_line(comment)}{newline}{margin}{entry}"
    for key, old in parent.value:
        if key.value == name:
            return text[: key.start_mark.index] + entry + text[_end_of(old) :] + tail
    end = parent.end_mark.index
    if parent.flow_style:
        before, after = text[: end - 1].rstrip(), text[end - 1 :]
        comma = "" if before.endswith(",") else ","
        return f"{before}{comma}{newline}{margin}{entry}{newline}{after}{tail}"
    before, after = text[:end], text[end:]
    gap = "" if before.endswith(newline * 2) else newline * (2 - before.endswith(newline))
    return f"{before}{gap}{margin}{entry}{newline}{after}{tail}"


def _end_of(node: Any) -> int:
    """A block mapping's own end lies past the comments that follow it."""
    if isinstance(node, yaml.MappingNode) and not node.flow_style:
        return _end_of(node.value[-1][1])
    return int(node.end_mark.index)
