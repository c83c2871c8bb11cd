"""Reads SWE-bench records from JSON or JSON Lines."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.patch import parse_patch
from pytest_youbencha.core.textfile import read_text
from pytest_youbencha.core.trial import slug

_MOST_BYTES = 1 << 30
_TEXTS = ("instance_id", "repo", "base_commit", "problem_statement", "patch", "test_patch")
_REPOSITORY = re.compile(r"(?:https://github\.com/)?(\w[\w.-]*/[\w.-]+?)(?:\.git)?/?")
_BLANKS = re.compile(r"\s*")
_WHOLE_LINE = re.compile(r"^\{.*\}[ \t]*$", re.MULTILINE)
_OTHER_FORMATS = (".parquet", ".arrow", ".csv", ".gz", ".zip")


@dataclass(frozen=True)
class Record:
    """The fields that a task is made of. `hints_text` is not among them: it can tell the fix."""

    id: str
    repo: str
    base_commit: str
    statement: str
    patch: bytes
    test_patch: bytes
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...]
    """Both are pieces of log lines, which no runner would take for the names of tests."""


@dataclass(frozen=True)
class LeftOut:
    """A record that gives no task."""

    name: str
    cause: str


def read_records(path: Path) -> list[Record | LeftOut]:
    """Return each record of a file in order, or why it is unusable."""
    if path.suffix.lower() in _OTHER_FORMATS:
        raise ConfigError(
            "only JSON and JSON Lines are read. Save the records as one of those, as "
            "`Dataset.to_json` of the package `datasets` does",
            Place(path),
        )
    found: list[Record | LeftOut] = []
    has_records = False
    for line, value in _values(read_text(path, _MOST_BYTES), path):
        if isinstance(value, json.JSONDecodeError):
            found.append(LeftOut(f"line {line}", "it is not valid JSON"))
            continue
        for number, fields in enumerate(_unwrapped(value), 1):
            has_records = has_records or _is_record(fields)
            found.append(_record(fields, f"line {line}" if fields is value else f"record {number}"))
    if not has_records:
        raise ConfigError(
            f"holds no SWE-bench record. Each is an object with the keys {', '.join(_TEXTS)}",
            Place(path),
        )
    return found


def _values(text: str, path: Path) -> Iterator[tuple[int, object]]:
    """Yield each JSON value with its line. In JSON Lines, a bad line costs only its own record."""
    decoder = json.JSONDecoder()
    position, line, counted = 0, 1, 0
    is_by_line = bool(_WHOLE_LINE.search(text)) and not text.lstrip().startswith("[")
    while (position := _after_blanks(text, position)) < len(text):
        line += text.count("\n", counted, position)
        counted = position
        value: object
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            if not is_by_line:
                cause = f"is not valid JSON: {error.msg.removesuffix(' at')} (column {error.colno})"
                raise ConfigError(cause, Place(path, error.lineno)) from None
            value, position = error, text.find("\n", position) + 1 or len(text)
        except RecursionError:
            raise ConfigError("is nested too deeply to be records", Place(path, line)) from None
        yield line, value


def _after_blanks(text: str, position: int) -> int:
    blanks = _BLANKS.match(text, position)
    assert blanks
    return blanks.end()


def _is_record(value: object) -> bool:
    return isinstance(value, dict) and any(key in value for key in _TEXTS[1:])


def _unwrapped(value: object) -> list[Any]:
    """Return the records of a list, of a table's columns, or of an object that holds them."""
    if isinstance(value, list):
        # The API of Hugging Face's data set viewer puts each under `row`.
        return [item.get("row", item) if isinstance(item, dict) else item for item in value]
    if not isinstance(value, dict):
        return [value]
    if _is_record(value):
        return _rows(value) if isinstance(value.get("repo"), list | dict) else [value]
    records = []
    for key, item in value.items():
        if _is_record(item):
            records.append({"instance_id": key} | item)
        elif isinstance(item, list) and any(map(_is_record, inner := _unwrapped(item))):
            records += inner
    return records or [value]


def _rows(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the rows of a table that was saved by column, as pandas does by default."""
    rows: dict[object, dict[str, Any]] = {}
    for name, column in columns.items():
        if isinstance(column, list | dict):
            for index, item in column.items() if isinstance(column, dict) else enumerate(column):
                rows.setdefault(index, {})[name] = item
    return list(rows.values())


def _record(fields: object, where: str) -> Record | LeftOut:
    if not isinstance(fields, dict):
        return LeftOut(where, "it is not a JSON object")
    name = fields.get("instance_id")
    try:
        return _checked(fields)
    except ValueError as error:
        return LeftOut(
            name.strip() if isinstance(name, str) and name.strip() else where, str(error)
        )


def _checked(fields: dict[str, Any]) -> Record:
    for key in _TEXTS:
        if not isinstance(fields.get(key), str) or not fields[key].strip():
            raise ValueError(f"it has no text in '{key}'")
    name, commit = fields["instance_id"].strip(), fields["base_commit"].strip().lower()
    if slug(name) != name.lower() or len(name) > 100 or name.startswith("."):
        raise ValueError("its 'instance_id' cannot be the name of a task's folder")
    if not (repo := _REPOSITORY.fullmatch(fields["repo"].strip())):
        raise ValueError("its 'repo' is not of the form OWNER/NAME")
    if not re.fullmatch("[0-9a-f]{7,40}", commit):
        raise ValueError("its 'base_commit' is not a commit id")
    statement = re.sub("\r\n?", "\n", fields["problem_statement"]).replace("\0", "").strip()
    patches = _patch(fields, "patch"), _patch(fields, "test_patch")
    lists = _test_ids(fields, "FAIL_TO_PASS"), _test_ids(fields, "PASS_TO_PASS")
    return Record(name, repo[1], commit, statement, *patches, *lists)


def _patch(fields: dict[str, Any], key: str) -> bytes:
    patch: bytes = fields[key].encode(errors="replace")
    if not parse_patch(patch):
        raise ValueError(f"its '{key}' is not a patch")
    return patch if patch.endswith(b"\n") else patch + b"\n"


def _test_ids(fields: dict[str, Any], key: str) -> tuple[str, ...]:
    """Return a list of tests, which some sets write as JSON inside a string."""
    listed = fields.get(key) or fields.get(key.lower()) or []
    if isinstance(listed, str):
        with suppress(json.JSONDecodeError):
            listed = json.loads(listed)
    if not isinstance(listed, list) or not all(isinstance(item, str) for item in listed):
        raise ValueError(f"its '{key}' is not a list of tests")
    return tuple(listed)
