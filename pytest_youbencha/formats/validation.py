"""Validates loaded data against a model, and words the first mistake with its file and line."""

from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pytest_youbencha.errors import ConfigError, Place, closest
from pytest_youbencha.settings import LocatedDict, LocatedList, Reading
from pytest_youbencha.variables import UnsetVariableError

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
    expanded: set[tuple[int | str, ...]] = set()
    while True:
        try:
            return model.model_validate(data, context=reading)
        except ValidationError as invalid:
            problem = invalid.errors(include_url=False)[0]
        del reading.warnings[warnings_before:]
        location = list(problem["loc"])
        if problem["type"] == "key":
            location.append(problem["ctx"]["key"])
        place, path, parent, last = _follow(data, location, at)
        full_key = ".".join(filter(None, (key, path))).replace(".[", "[")
        given = problem["input"]
        if not isinstance(given, str) or "${" not in given or problem["loc"] in expanded:
            raise ConfigError(_words(problem), place, full_key)
        # Only text can wait for the run to be expanded.
        expanded.add(problem["loc"])
        try:
            parent[last] = reading.variables.expand(given)
        except UnsetVariableError as unset:
            raise ConfigError(unset.cause, place, full_key) from None
        except TypeError:
            raise ConfigError(_words(problem), place, full_key) from None


def _follow(
    data: Any, location: Sequence[int | str], at: Place | None
) -> tuple[Place | None, str, Any, Any]:
    """The place and dotted name of an error, and the container and key of its value."""
    place = at or getattr(data, "place", None)
    path, parent, last = "", None, None
    for step in location:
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
            if isinstance(data, dict) and step == location[-1] and isinstance(step, str):
                path += f".{step}"
            continue
        parent, last, data = data, step, data[step]
    return place, path.lstrip("."), parent, last


def _words(problem: ErrorDetails) -> str:
    kind, given = problem["type"], problem["input"]
    if kind == "missing":
        return "this key is required and has no value. Add it"
    if kind in ("key", "value_error", "assertion_error"):
        return problem["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
    if kind in ("too_short", "string_too_short"):
        return "this cannot be empty"
    found = _describe(given)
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
