"""Writes new documents, and edits a user's with its comments, line endings and encoding kept."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from pytest_youbencha.core.folders import replacing
from pytest_youbencha.core.textfile import rewrite
from pytest_youbencha.core.words import one_line
from pytest_youbencha.formats.berbench.reading import API_VERSION


class Quoted(str):
    """For a commit id, which another YAML reader might take for a number."""

    __slots__ = ()


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


_Dumper.add_representer(
    Quoted, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"')
)


def document(kind: str, fields: Mapping[str, Any]) -> str:
    """Return YAML with a blank line between top-level keys, less the keys that are None."""
    parts = [f"apiVersion: {API_VERSION}\nkind: {kind}\n"]
    for key, value in _given(fields).items():
        parts.append(_block(key, value))
    return "\n".join(parts)


def _block(key: str, value: object) -> str:
    return yaml.dump(
        {key: value}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20
    )


def _given(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {key: _given(item) for key, item in value.items() if item is not None}


def edit_text(path: Path, change: Callable[[str], str]) -> None:
    """Replace a file's text with `change` of it, which gets the file's own line endings."""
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


def write_value(file: Path, keys: Sequence[str], value: object, comment: str = "") -> None:
    """Add or replace a key whose value may be a list or a mapping."""
    edit_text(file, lambda text: _with_key(text, keys, _Data(value), comment))


@dataclass(frozen=True)
class _Data:
    value: object


def _with_key(
    text: str, keys: Sequence[str], value: str | Mapping[str, str] | _Data, comment: str
) -> str:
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
    elif isinstance(value, _Data) and parent.flow_style:
        entry = f'"{name}": {json.dumps(value.value)}'
    elif isinstance(value, _Data):
        entry = f"{newline}{margin}".join(_block(name, value.value).splitlines())
    elif parent.flow_style:
        entry = f'"{name}": {{{", ".join(f"{k}: {v}" for k, v in value.items())}}}'
    else:
        entry = f"{name}:" + "".join(f"{newline}{margin}  {k}: {v}" for k, v in value.items())
    if comment and not parent.flow_style:
        entry = f"# {one_line(comment)}{newline}{margin}{entry}"
    for key, old in parent.value:
        if key.value == name:
            return text[: key.start_mark.index] + entry + text[_end_of(old) :] + tail
    if above and not parent.flow_style:
        first = parent.value[0][0].start_mark.index
        return f"{text[:first]}{entry}{newline}{margin}{text[first:]}{tail}"
    end = parent.end_mark.index
    if parent.flow_style:
        before, after = text[: end - 1].rstrip(), text[end - 1 :]
        comma = "" if before.endswith(",") else ","
        return f"{before}{comma}{newline}{margin}{entry}{newline}{after}{tail}"
    before, after = text[:end], text[end:]
    gap = "" if before.endswith(newline * 2) else newline * (2 - before.endswith(newline))
    return f"{before}{gap}{margin}{entry}{newline}{after}{tail}"


def _end_of(node: Any) -> int:
    """Return where a value ends. A block mapping's own end lies past the comments after it."""
    if isinstance(node, yaml.MappingNode) and not node.flow_style:
        return _end_of(node.value[-1][1])
    return int(node.end_mark.index)
