"""The one reader of users' YAML and JSON. Scalars stay text, and everything knows its line."""

import re
from pathlib import Path
from typing import Any

import yaml

from pytest_youbencha.errors import ConfigError, Place
from pytest_youbencha.settings import LocatedDict, LocatedList, Unquoted
from pytest_youbencha.textfile import read_text

MAX_DEPTH = 50
MAX_VALUES = 200_000
MAX_EXPANDED_CHARS = 32 << 20

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_ADVICE = {
    "mapping values are not allowed": "Put quotes around a value that holds ': ', and check the "
    "indentation",
    "cannot start any token": "Put quotes around a value that starts with '@', '%' or '`'",
    "unknown escape character": "Inside double quotes a backslash escapes; use single quotes",
    "hexdecimal": "Inside double quotes a backslash escapes; use single quotes",
    "alphabetic or numeric character": "Put quotes around a value that starts with '*' or '&'",
}


def load(path: Path) -> LocatedDict:
    """The mapping in a YAML or JSON file."""
    return parse(read_text(path), path)


def parse(text: str, path: Path) -> LocatedDict:
    if path.suffix.lower() == ".json":
        text = _json_as_yaml(text)
    try:
        documents = _Builder(path).documents(text.rstrip("\x1a\0"))
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, path) from None
    except yaml.reader.ReaderError as error:
        found = re.search("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f]", text)
        line = text.count("\n", 0, found.start()) + 1 if found else None
        raise ConfigError(f"{error.reason}. Remove the character", Place(path, line)) from None
    if not documents:
        raise ConfigError("the file is empty", Place(path, 1))
    if len(documents) > 1:
        cause = "a second document starts here. Give each a file of its own"
        raise ConfigError(cause, Place(path, documents[1][1]))
    document, line = documents[0]
    if not isinstance(document, LocatedDict):
        raise ConfigError("expected 'key: value' lines at the top level", Place(path, line))
    return document


def _json_as_yaml(text: str) -> str:
    """JSON is YAML, but for tabs, a line break before a colon, and escaped surrogate pairs."""

    def join(pair: re.Match[str]) -> str:
        if not pair[1]:
            return pair[0]
        return f"\\U{0x10000 + ((int(pair[1], 16) & 0x3FF) << 10 | int(pair[2], 16) & 0x3FF):08x}"

    text = re.sub(r"(?i)\\\\|\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})", join, text)
    text = re.sub("[\x7f-\x9f\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)
    return re.sub(r'"( *\n\s*):', r'":\1', text.replace("\t", " "))


def _syntax_error(error: yaml.MarkedYAMLError, text: str, path: Path) -> ConfigError:
    lines = text.split("\n")
    mark = error.problem_mark
    if (
        error.context_mark
        and "scanning" in (error.context or "")
        and "tab" not in str(error.problem)
    ):
        mark = error.context_mark
    number = min(mark.line, len(lines) - 1) if mark else 0
    problem = error.problem or "invalid syntax"
    advice = next((advice for sign, advice in _ADVICE.items() if sign in problem), None)
    if re.match(r" *\t", lines[number]):
        problem, advice = "a tab indents this line", "YAML allows only spaces there"
    advice = advice or "Check the indentation, quotes and brackets here and just above"
    kind = "JSON" if path.suffix.lower() == ".json" else "YAML"
    return ConfigError(f"invalid {kind}: {problem}. {advice}", Place(path, number + 1))


class _Builder:
    """Builds values from parser events, which keeps depth and alias expansion in check."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = self._chars = 0

    def documents(self, text: str) -> list[tuple[Any, int]]:
        self._events = yaml.parse(text, Loader=_Parser)
        found = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(next(self._events), 0)
                if value is not None:
                    found.append((value, _line(event)))
        return found

    def _place(self, event: Any) -> Place:
        return Place(self._path, _line(event))

    def _count(self, values: int, chars: int, event: Any) -> None:
        self._values += values
        self._chars += chars
        if self._values > MAX_VALUES or self._chars > MAX_EXPANDED_CHARS:
            raise ConfigError(
                f"with aliases expanded the file holds more than {MAX_VALUES:,} values or "
                f"{MAX_EXPANDED_CHARS >> 20} MiB of text. Split it",
                self._place(event),
            )

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if depth > MAX_DEPTH:
            raise ConfigError(f"nested more than {MAX_DEPTH} levels deep", self._place(event))
        if event.tag and (
            event.tag != "!" and not re.fullmatch(r"tag:yaml.org,2002:\w+", event.tag)
        ):
            cause = f"the YAML tag {event.tag} is not supported. If it is text, put it in quotes"
            raise ConfigError(cause, self._place(event))
        values, chars = self._values, self._chars
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._count(1, len(event.value), event)
            plain = not event.style and not event.tag
            value = (
                event.value
                if not plain
                else None
                if event.value in _NULLS
                else Unquoted(event.value)
            )
        else:
            self._count(1, 0, event)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            value = self._list(event, depth) if is_list else self._mapping(event, depth)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - values, self._chars - chars)
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise ConfigError(
                f"*{event.anchor} refers to no finished anchor above. If it is text, put it in "
                f"quotes",
                self._place(event),
            )
        value, values, chars = self._anchors[event.anchor]
        self._count(values, chars, event)
        return value

    def _list(self, start: Any, depth: int) -> LocatedList:
        items = LocatedList()
        items.place, items.lines = self._place(start), []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._value(event, depth + 1))
            items.lines.append(_line(event))
        return items

    def _mapping(self, start: Any, depth: int) -> LocatedDict:
        mapping = LocatedDict()
        mapping.place, mapping.lines = self._place(start), {}
        merged: list[Any] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._value(event, depth + 1)
            value = self._value(next(self._events), depth + 1)
            if isinstance(key, Unquoted) and key == "<<":
                merged.extend(value if isinstance(value, list) else [value])
                continue
            if isinstance(key, dict | list):
                cause = "a key must be text. Put quotes around a value that starts with '{'"
                raise ConfigError(cause, self._place(event))
            key = str(event.value if key is None and hasattr(event, "value") else key)
            if key in mapping:
                cause = f"this key is also on line {mapping.lines[key]}. Keep one, or merge them"
                raise ConfigError(cause, self._place(event), key)
            mapping[key], mapping.lines[key] = value, _line(event)
        for other in merged:
            if not isinstance(other, LocatedDict):
                raise ConfigError("'<<' can only merge mappings", mapping.place)
            for key in (key for key in other if key not in mapping):
                mapping[key], mapping.lines[key] = other[key], other.lines[key]
        return mapping


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
