"""Writes the documents that commands create."""

from collections.abc import Mapping
from typing import Any

import yaml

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
    """A blank line between top-level keys. Keys whose value is None are left out."""
    parts = [f"apiVersion: {API_VERSION}\nkind: {kind}\n"]
    for key, value in _given(fields).items():
        text = yaml.dump(
            {key: value}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20
        )
        parts.append(text)
    return "\n".join(parts)


def _given(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {key: _given(item) for key, item in value.items() if item is not None}
