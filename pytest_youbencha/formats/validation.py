"""Validates loaded data against a model, and words the first mistake with its file and line."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pytest_youbencha.core.errors import ConfigError, Place, closest
from pytest_youbencha.core.redaction import is_secret
from pytest_youbencha.core.settings import LocatedDict, LocatedList, ValidationContext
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


@dataclass(slots=True)
class YamlNode:
    """A value in a loaded file, with the place and dotted name that an error about it needs."""

    value: Any
    place: Place
    key: str = ""

    def __getitem__(self, step: str | int) -> "YamlNode":
        value, place = self.value, self.place
        if isinstance(step, int):
            if not isinstance(value, list):
                return self
            if isinstance(value, LocatedList):
                place = Place(place.file, value.lines[step])
            return YamlNode(value[step], place, f"{self.key}[{step}]")
        if isinstance(value, LocatedDict):
            inner = value.get(step)
            place = value.place_of(step) if step in value else place
        else:
            inner = value.get(step) if isinstance(value, Mapping) else None
        return YamlNode(inner, place, f"{self.key}.{step}".lstrip("."))

    @classmethod
    def root(cls, document: Mapping[str, Any], path: Path) -> "YamlNode":
        """Return the node of a whole document. One from Python code has no lines."""
        return cls(document, getattr(document, "place", Place(path)))

    def validated(self, model: type[Model], context: ValidationContext) -> Model:
        return validate(model, self.value, context, self.place, self.key)

    def error(self, cause: str) -> ConfigError:
        return ConfigError(cause, self.place, self.key)

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Report an error that names no place as an error in this value."""
        try:
            yield
        except ConfigError as error:
            raise (error if error.place else self.error(error.cause)) from None
        except ValueError as error:
            raise self.error(str(error)) from None

    def without(self, *keys: str) -> "YamlNode":
        return self._keeping(lambda key: key not in keys)

    def only(self, *keys: str) -> "YamlNode":
        return self._keeping(lambda key: key in keys)

    def _keeping(self, wanted: Callable[[str], bool]) -> "YamlNode":
        if not isinstance(self.value, Mapping):
            return self
        kept = LocatedDict({key: value for key, value in self.value.items() if wanted(key)})
        kept.place = getattr(self.value, "place", self.place)
        kept.lines = getattr(self.value, "lines", {})
        kept.anchor_holders = getattr(self.value, "anchor_holders", frozenset())
        return YamlNode(kept, self.place, self.key)


def validate(
    model: type[Model],
    data: Any,
    context: ValidationContext,
    at: Place | None = None,
    key: str = "",
) -> Model:
    """Validate `data`. `at` and `key` place it, for when it is empty or part of a larger file."""
    warnings_before = len(context.warnings)
    try:
        return model.model_validate(data, context=context)
    except ValidationError as invalid:
        problems = invalid.errors(include_url=False)
    # Only text can wait for the run to be expanded, so a number or a choice is expanded now.
    expanded = {}
    for problem in problems:
        given = problem["input"]
        if isinstance(given, str) and "${" in given and not uses_a_secret(given, context.variables):
            try:
                expanded[given] = context.variables.expand(given)
            except UnsetVariableError as unset:
                raise _error(unset.cause, problem, data, at, key) from None
    if expanded:
        del context.warnings[warnings_before:]
        try:
            return model.model_validate(_replaced(data, expanded), context=context)
        except ValidationError as invalid:
            problems = invalid.errors(include_url=False)
    raise _error(_words(problems[0]), problems[0], data, at, key)


def uses_a_secret(text: str, variables: Variables) -> bool:
    """Whether the text uses a secret, and so must stay unexpanded in an id or a message."""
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
    """Return the place and dotted name of an error."""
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
