"""The one reader of users' YAML and JSON. Scalars stay text, and everything knows its line."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.settings import LocatedDict, LocatedList, Unquoted
from pytest_youbencha.core.textfile import read_text

MAX_DEPTH = 50
MAX_VALUES = 200_000
MAX_EXPANDED_CHARS = 32 << 20

_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep. Flatten it"
_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_SINGLE_QUOTES = "Inside double quotes a backslash escapes; use single quotes"
_ADVICE = {
    "mapping values are not allowed": "Put quotes around a value that holds ': ', and check the "
    "indentation",
    "cannot start any token": "Put quotes around a value that starts with '@', '%' or '`'",
    "unknown escape character": _SINGLE_QUOTES,
    "hexdecimal": _SINGLE_QUOTES,
    "alphabetic or numeric character": "Put quotes around a value that starts with '*' or '&'",
}
_ODD_SPACE = "[\xa0\u2000-\u200b\u202f\u3000\ufeff]"
_LINE_FAULTS = (
    (r" *\t", "a tab indents this line. YAML allows only spaces there"),
    (r" *-\t", "a tab follows the '-'. YAML allows only spaces there"),
    (
        rf"( *|[ -]*\w*:?){_ODD_SPACE}",
        "this line has a character that only looks like a space. Type the spaces again",
    ),
    (r"(<{7}|={7}|>{7})( |$)", "this is a marker of a merge conflict. Resolve it"),
    (r" *```", "this line is a fence from a Markdown page. Remove it"),
)
_STRING_OR_COMMENT = re.compile(
    r'("(?:[^"\\\n]++|\\.)*"?)|(?<![\w:/])(?://.*|/\*(?s:.*?)(?:\*/|\Z))'
)
_UNPRINTABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")


class EmptyFileError(ConfigError):
    def __init__(self, path: Path) -> None:
        super().__init__("the file is empty", Place(path, 1))


def load(path: Path) -> LocatedDict:
    """Return the mapping in a YAML or JSON file."""
    return parse(read_text(path), path)


def parse(text: str, path: Path) -> LocatedDict:
    if _is_json(text, path):
        text = _json_as_yaml(text)
    documents = _documents(text, path)
    if not documents:
        raise EmptyFileError(path)
    if len(documents) > 1:
        cause = "a second document starts here. Give each a file of its own"
        raise ConfigError(cause, Place(path, documents[1][1]))
    document, line = documents[0]
    if not isinstance(document, LocatedDict):
        raise ConfigError("expected 'key: value' lines at the top level", Place(path, line))
    return document


def _documents(text: str, path: Path) -> list[tuple[Any, int]]:
    try:
        return _Builder(text, path).documents()
    except yaml.YAMLError as error:
        # libyaml scans ahead, and may meet a limit of its own first.
        if isinstance(error, yaml.MarkedYAMLError) and "nesting depth" in str(error.problem):
            mark = error.problem_mark
            raise ConfigError(_TOO_DEEP, Place(path, mark.line + 1 if mark else None)) from None
        if (tidied := _without_stray_tabs(text)) != text:
            return _documents(tidied, path)
        raise _syntax_error(error, text, path) from None


class _Anchored(NamedTuple):
    value: Any
    values: int
    chars: int
    levels: int
    top_key: str
    """The top-level key that it stands under."""


class _Builder:
    """Builds values from parser events, which keeps depth and alias expansion in check."""

    def __init__(self, text: str, path: Path) -> None:
        self._lines, self._path = text.splitlines(), path
        self._next: Any = _Parser(text).get_event
        self._anchors: dict[str, _Anchored] = {}
        self._values = self._chars = self._deepest = 0
        self._top_key = ""
        self._holders: set[str] = set()

    def documents(self) -> list[tuple[Any, int]]:
        found = []
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                self._count(1, 0, 0, event)
                value = self._value(self._next(), 0)
                if isinstance(value, LocatedDict):
                    value.anchor_holders = frozenset(self._holders)
                if value is not None:
                    found.append((value, _line(event)))
        return found

    def _error(self, cause: str, event: Any, key: str = "") -> ConfigError:
        return ConfigError(cause, Place(self._path, _line(event)), key)

    def _count(self, values: int, chars: int, depth: int, event: Any) -> None:
        self._values += values
        self._chars += chars
        if depth > self._deepest:
            self._deepest = depth
            if depth > MAX_DEPTH:
                raise self._error(_TOO_DEEP, event)
        if self._values > MAX_VALUES or self._chars > MAX_EXPANDED_CHARS:
            raise self._error(
                f"with aliases expanded the file holds more than {MAX_VALUES:,} values or "
                f"{MAX_EXPANDED_CHARS >> 20} MiB of text. Split it",
                event,
            )

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if not event.anchor:
            return self._new_value(event, depth)
        values, chars, deepest = self._values, self._chars, self._deepest
        self._deepest = 0
        value = self._new_value(event, depth)
        self._anchors[event.anchor] = _Anchored(
            value, self._values - values, self._chars - chars, self._deepest - depth, self._top_key
        )
        self._deepest = max(self._deepest, deepest)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if not (found := self._anchors.get(event.anchor)):
            raise self._error(
                f"*{event.anchor} refers to no finished anchor above. If it is text, put it in "
                f"quotes",
                event,
            )
        self._count(found.values, found.chars, depth + found.levels, event)
        if found.top_key != self._top_key:
            self._holders.add(found.top_key)
        return found.value

    def _new_value(self, event: Any, depth: int) -> Any:
        if event.tag and not re.fullmatch(r"!|tag:yaml.org,2002:\w+", event.tag):
            cause = f"the YAML tag {event.tag} is not supported. If it is text, put it in quotes"
            raise self._error(cause, event)
        if not isinstance(event, yaml.ScalarEvent):
            self._count(1, 0, depth, event)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            return self._list(event, depth) if is_list else self._mapping(event, depth)
        text = event.value
        self._count(1, len(text), depth, event)
        if event.style or event.tag:
            if "\0" in text:
                raise self._error(
                    "no program can be given a text with \\0 in it. Remove that", event
                )
            return None if event.tag == "tag:yaml.org,2002:null" else text
        if " " in text:
            self._refuse_cut_sentence(event)
        return None if text in _NULLS else Unquoted(text)

    def _refuse_cut_sentence(self, event: Any) -> None:
        """Refuse `prompt: Fix issue #12`, which is valid YAML for the task "Fix issue"."""
        end = event.end_mark
        if end.line < len(self._lines) and re.match(
            r" #\d", self._lines[end.line][end.column : end.column + 3]
        ):
            raise ConfigError(
                f"' #' starts a comment, so the text ends at '{event.value[-30:]}'. Put quotes "
                f"around it, or a space after the '#' of a real comment",
                Place(self._path, end.line + 1),
            )

    def _list(self, start: Any, depth: int) -> LocatedList:
        items = LocatedList()
        items.place, items.lines = Place(self._path, _line(start)), []
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            items.append(self._value(event, depth + 1))
            items.lines.append(_line(event))
        return items

    def _mapping(self, start: Any, depth: int) -> LocatedDict:
        mapping = LocatedDict()
        mapping.place, mapping.lines = Place(self._path, _line(start)), {}
        merged: list[Any] = []
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            key = self._key(event, depth + 1)
            if not depth:
                self._top_key = key
            value = self._value(self._next(), depth + 1)
            if key == "<<" and not getattr(event, "style", None):
                merged.extend(value if isinstance(value, list) else [value])
                continue
            if key in mapping:
                cause = f"this key is also on line {mapping.lines[key]}. Keep one, or merge them"
                raise self._error(cause, event, key)
            mapping[key], mapping.lines[key] = value, _line(event)
        for other in merged:
            if not isinstance(other, LocatedDict):
                raise self._error("'<<' can only merge mappings. Write '<<: *name'", start)
            for key in (key for key in other if key not in mapping):
                mapping[key], mapping.lines[key] = other[key], other.lines[key]
        return mapping

    def _key(self, event: Any, depth: int) -> str:
        key = self._value(event, depth)
        if isinstance(key, dict | list):
            cause = "a key must be text. Put quotes around a value that starts with '{'"
            raise self._error(cause, event)
        if isinstance(key, Unquoted) and not key.isascii() and (odd := _fault_of_line(key)):
            raise self._error(odd, event)
        return str(getattr(event, "value", key))


def _line(event: Any) -> int:
    line: int = event.start_mark.line + 1
    return line


# Text that means one thing but is not YAML, and the words for the errors in what is left


def _is_json(text: str, path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in (".json", ".yaml", ".yml"):
        return suffix == ".json"
    return text.lstrip().startswith(("{", "//", "/*"))


def _json_as_yaml(text: str) -> str:
    """Rewrite what YAML lacks of JSON: comments, tabs, a break before a colon, surrogate pairs."""

    def join(pair: re.Match[str]) -> str:
        if not pair[1]:
            return pair[0]
        return f"\\U{0x10000 + ((int(pair[1], 16) & 0x3FF) << 10 | int(pair[2], 16) & 0x3FF):08x}"

    text = _STRING_OR_COMMENT.sub(
        lambda found: found[1].replace("\t", "\\t") if found[1] else "\n" * found[0].count("\n"),
        text,
    )
    text = re.sub(r"(?i)\\\\|\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})", join, text)
    text = re.sub(
        "[\x7f-\x9f\u2028\u2029\ufffe\uffff]", lambda found: f"\\u{ord(found[0]):04x}", text
    )
    return re.sub(r'"( *+\n\s*+):', r'":\1 ', text.replace("\t", " "))


def _without_stray_tabs(text: str) -> str:
    """Remove tabs on a blank line and before a comment, which YAML 1.2 allows and PyYAML not."""
    return re.sub(r"(?m)^ *+\t[ \t]*+(?=#|$)", "", text)


def _fault_of_line(line: str) -> str | None:
    """Return the cause of a syntax error that the eye does not see."""
    return next((cause for pattern, cause in _LINE_FAULTS if re.match(pattern, line)), None)


def _syntax_error(error: yaml.YAMLError, text: str, path: Path) -> ConfigError:
    if not isinstance(error, yaml.MarkedYAMLError):
        found = _UNPRINTABLE.search(text)
        line = text.count("\n", 0, found.start()) + 1 if found else None
        name = f" U+{ord(found[0]):04X}" if found else ""
        return ConfigError(
            f"the control character{name} is not allowed. Remove it", Place(path, line)
        )
    lines, problem = text.split("\n"), error.problem or "invalid syntax"
    at_start = error.context_mark and "scanning" in (error.context or "") and "tab" not in problem
    mark = error.context_mark if at_start else error.problem_mark
    number = min(mark.line, len(text.rstrip().split("\n")) - 1) if mark else 0
    kind = "JSON" if _is_json(text, path) else "YAML"
    for index in (number, max(number - 1, 0)):
        if cause := _fault_of_line(lines[index]):
            return ConfigError(f"invalid {kind}: {cause}", Place(path, index + 1))
    advice = next((advice for sign, advice in _ADVICE.items() if sign in problem), None)
    if "flow" in (error.context or "") and "${" in lines[number]:
        advice = "Between [ ] or { }, put quotes around a value that holds ${...}"
    advice = advice or "Check the indentation, quotes and brackets here and just above"
    return ConfigError(f"invalid {kind}: {problem}. {advice}", Place(path, number + 1))
