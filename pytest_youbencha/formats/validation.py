"""Validates loaded data against a model, and words the first mistake with its file and line."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pytest_youbencha.core.errors import ConfigError, Place, closest
from pytest_youbencha.core.redaction import is_secret
from pytest_youbencha.core.settings import LocatedDict, LocatedList, Reading
from pytest_youbencha.core.variables import UnsetVariableError, Variables, names_in

Model = TypeVar("Model", bound=BaseModel)

_EXPECTED = {
    "string_type": "text",
    "dict_type": "'key: value' lines",
    "model_type": "'key: value' lines",
    "list_type": "a list, with '- ' before each item",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "int_from_float": "a whole number",
    "float_parsing": "a number",
    "float_type": "a number",
    "finite_number": "a number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
}


def validate(
    model: type[Model], data: Any, reading: Reading, at: Place | None = None, key: str = ""
) -> Model:
    """`at` and `key` say where `data` stands, for when it is empty or part of a larger file."""
    warnings_before = len(reading.warnings)
    try:
        return model.model_validate(data, context=reading)
    except ValidationError as invalid:
        problems = invalid.errors(include_url=False)
    # Only text can wait for the run to be expanded, so a number or a choice is expanded now.
    expanded = {}
    for problem in problems:
        given = problem["input"]
        if isinstance(given, str) and "${" in given and not uses_a_secret(given, reading.variables):
            try:
                expanded[given] = reading.variables.expand(given)
            except UnsetVariableError as unset:
                raise _error(unset.cause, problem, data, at, key) from None
    if expanded:
        del reading.warnings[warnings_before:]
        try:
            return model.model_validate(_replaced(data, expanded), context=reading)
        except ValidationError as invalid:
            problems = invalid.errors(include_url=False)
    raise _error(_words(problems[0]), problems[0], data, at, key)


def uses_a_secret(text: str, variables: Variables) -> bool:
    """Then its expansion may not stand in an item's id or in a message."""
    return any(is_secret(name, variables.get(name) or "") for name in names_in(text))


def _replaced(value: Any, texts: Mapping[str, str]) -> Any:
    if isinstance(value, str):
        return texts.get(value, value)
    if not isinstance(value, dict | list):
        return value
    same: Any = copy.copy(value)
    for step, item in value.items() if isinstance(value, dict) else enumerate(value):
        same[step] = _replaced(item, texts)
    return same


def _error(cause: str, problem: ErrorDetails, data: Any, at: Place | None, key: str) -> ConfigError:
    location = [*problem["loc"], *([problem["ctx"]["key"]] if problem["type"] == "key" else [])]
    place, path = _follow(data, location, at)
    return ConfigError(cause, place, (key + path).lstrip("."))


def _follow(data: Any, location: Sequence[int | str], at: Place | None) -> tuple[Place | None, str]:
    """The place and dotted name of an error."""
    place, path = at or getattr(data, "place", None), ""
    for step in location:
        if isinstance(data, list) and isinstance(step, str):
            # A list of `- name: value` that the model has read as a mapping.
            data = next((item for item in data if isinstance(item, dict) and step in item), None)
        if isinstance(data, dict) and step in data:
            if isinstance(data, LocatedDict):
                place = data.place_of(str(step))
            path += f".{step}"
        elif isinstance(data, list) and isinstance(step, int) and step < len(data):
            if isinstance(data, LocatedList):
                place = Place(data.place.file, data.lines[step])
            path += f"[{step}]"
        else:
            # A missing key; or pydantic's own label for a branch of a union or a wrapped item.
            if isinstance(data, dict | None) and step == location[-1] and isinstance(step, str):
                path += f".{step}"
            continue
        data = data[step]
    return place, path


def _words(problem: ErrorDetails) -> str:
    kind, given = problem["type"], problem["input"]
    if kind == "missing":
        return "this key is required and has no value. Add it"
    if kind in ("key", "value_error", "assertion_error"):
        return problem["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
    if kind in ("too_short", "string_too_short"):
        return "this cannot be empty"
    found = _describe(given)
    if kind == "string_pattern_mismatch" and not str(given).strip():
        return "this cannot be empty"
    if kind in _EXPECTED:
        quote = kind == "string_type" and isinstance(given, dict | list)
        advice = ". If it is text, put it in quotes" if quote else ""
        return f"expected {_EXPECTED[kind]}, but found {found}{advice}"
    if kind == "literal_error":
        choices = problem["ctx"]["expected"]
        guess = closest(str(given), choices.split("'")[1::2], cutoff=0.6)
        return f"expected {choices}, but found {found}." + (
            f" Did you mean '{guess}'?" if guess else ""
        )
    return f"{problem['msg'].replace('Input should', 'this should')}, but found {found}"


def _describe(value: Any) -> str:
    if value is None:
        return "nothing"
    if isinstance(value, dict):
        return "'key: value' lines"
    if isinstance(value, list):
        return "a list"
    text = str(value)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
