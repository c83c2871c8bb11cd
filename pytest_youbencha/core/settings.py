"""The base of every model that users' files are validated against, and its field types.

The loader hands over each scalar as the text that was typed, so a `str` field keeps `1.10` and
`0123456`, and a number field converts.
"""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import PydanticCustomError

from pytest_youbencha.core.durations import parse_duration
from pytest_youbencha.core.errors import ConfigError, Place, closest, shown, unknown
from pytest_youbencha.core.percentages import parse_rate
from pytest_youbencha.core.variables import UnsetVariableError, Variables, names_in

T = TypeVar("T")

MAX_UNKNOWN_KEYS = 100
"""In one file."""

_FOR_OTHERS = re.compile(r"x-.*|//.*|[_$]?comments?", re.IGNORECASE)
"""Keys that by convention are for other tools, or for people."""


class Unquoted(str):
    """A scalar written without quotes. In a field of type `Any` it becomes a number or boolean."""

    __slots__ = ()


class LocatedDict(dict[str, Any]):
    """A mapping from a user's file that knows where it, and each key, was written."""

    place: Place
    lines: dict[str, int]
    anchor_holders: frozenset[str] = frozenset()
    """Top-level keys with an anchor that another key uses."""

    def place_of(self, key: str) -> Place:
        return Place(self.place.file, self.lines.get(key, self.place.line))


class LocatedList(list[Any]):
    place: Place
    lines: list[int]


@dataclass
class ValidationContext:
    """What validation needs to know beyond the values, and the warnings that it collects."""

    folder: Path
    """Relative paths start here."""
    variables: Variables = field(default_factory=Variables)
    keys_elsewhere: Mapping[str, str] = field(default_factory=dict)
    """Keys that mean something in another part of the file, and where that is."""
    warnings: list[tuple[Place | None, str]] = field(default_factory=list)
    other_folder: Path | None = None
    """Where a file may lie instead: the suite's folder, while an evaluator's file is read."""
    taken_out: tuple[str, ...] = ()
    """Keys that are valid in the mapping being read, and that another model has read."""
    warnings_are_errors: bool = False
    """The caller refuses whatever has a warning, as it does for the arguments of Python code."""
    in_a_check: bool = False
    """An evaluator's `config` is being read."""


def key_error(key: str, message: str) -> PydanticCustomError:
    """An error for a model validator to raise that points at the line of one key."""
    return PydanticCustomError("key", "{message}", {"key": key, "message": message})


class Settings(BaseModel):
    """The base of every mapping that a user writes.

    An unknown key is an error if it is misspelt, misplaced or part of a check, and else a warning.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        protected_namespaces=(),
        use_attribute_docstrings=False,
    )

    refuse_unknown: ClassVar[str | None] = None
    """Set to what a key is called here ("field", "assertion") to make any unknown one an error."""

    defines_a_check: ClassVar[bool] = False

    needless_keys: ClassVar[frozenset[str]] = frozenset()
    """Keys of youBencha's that ask for what is always done here."""

    lenient_variables: ClassVar[frozenset[str]] = frozenset()
    """Fields that hold prose, in which an unset `${NAME}` stays as written."""

    unexpanded: ClassVar[frozenset[str]] = frozenset()
    """Fields that their owner expands itself, such as shell code."""

    @model_validator(mode="before")
    @classmethod
    def _sort_out_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if data is None:
            return {}
        if not isinstance(data, Mapping):
            return data
        known = frozenset(about.alias or name for name, about in cls.model_fields.items())
        if cls.model_config.get("extra") == "allow":
            known |= set(data)
        for key in data:
            if key not in known and key not in cls.needless_keys and key != "$schema":
                cls._refuse_or_warn(key, known, data, info.context)
        return {key: value for key, value in data.items() if key in known and value is not None}

    @classmethod
    def _refuse_or_warn(cls, key: str, known: frozenset[str], data: Any, context: Any) -> None:
        if cls.refuse_unknown or not isinstance(context, ValidationContext):
            raise key_error(key, unknown(cls.refuse_unknown or "key", key, known))
        if _FOR_OTHERS.fullmatch(key) or _only_holds_anchors(key, known, data):
            return
        if mistake := _mistake(key, data[key], known.union(context.taken_out), context):
            raise key_error(key, mistake)
        if cls.defines_a_check or context.in_a_check:
            raise key_error(
                key,
                f"{unknown('key', key, known)}\nA check that ignored it might pass bad work. "
                f"Remove it, or call it 'x-{key}' if it is a note",
            )
        if len(context.warnings) >= MAX_UNKNOWN_KEYS:
            raise key_error(
                key, f"over {MAX_UNKNOWN_KEYS} keys of this file are unknown. Remove them"
            )
        place = data.place_of(key) if isinstance(data, LocatedDict) else None
        consequence = "" if context.warnings_are_errors else " is ignored"
        context.warnings.append((place, f"unknown key '{key}'{consequence}"))

    @classmethod
    def expanded(cls, values: Mapping[str, Any], variables: Variables) -> Self:
        """The model from values that were validated earlier, with variables filled in."""
        filled = {
            key: value
            if key in cls.unexpanded
            else variables.expand_all(value, keep_unset=key in cls.lenient_variables)
            for key, value in values.items()
        }
        try:
            return cls.model_validate(filled)
        except ValidationError as invalid:
            raise _unfit(invalid, values, variables) from None

    def plain(self) -> dict[str, Any]:
        """The values that were given, as plain data that validates to this model again."""
        plain: dict[str, Any] = _typed(self.model_dump(by_alias=True, exclude_unset=True))
        return plain


class StrictSettings(Settings):
    refuse_unknown = "field"


def _unfit(
    invalid: ValidationError, values: Mapping[str, Any], variables: Variables
) -> ConfigError:
    """Names the variable and not its value, which may be a secret."""
    problem = invalid.errors()[0]
    key = str(problem.get("ctx", {}).get("key") or next(iter(problem["loc"]), ""))
    cause = problem["msg"].removeprefix("Value error, ")
    names = names_in(repr(values.get(key)))
    if not names:
        return ConfigError(cause, key=key)
    if empty := [name for name in names if variables.get(name) == ""]:
        names, cause = empty, f"the variable {empty[0]} is empty. Give it a value"
    else:
        cause = f"{cause}. Check the value of {' and '.join(names)}"
    return ConfigError(cause, variables.place_of(names[0]), key)


def _only_holds_anchors(key: str, known: frozenset[str], data: Any) -> bool:
    if key not in getattr(data, "anchor_holders", ()):
        return False
    return key[:1] in "._" or not closest(key, known, cutoff=0.85)


def _mistake(key: str, value: Any, known: frozenset[str], context: ValidationContext) -> str | None:
    """Why ignoring an unknown key would switch off something that the user meant."""
    elsewhere = context.keys_elsewhere
    guess = closest(key, known, cutoff=0.75 if len(key) > 3 else 0.65)
    if key in elsewhere:
        hint = f"Did you mean '{guess}'? If not, it" if guess else "It"
        return f"this key does nothing here. {hint} belongs {elsewhere[key]}"
    if guess:
        return f"unknown key. Did you mean '{guess}'?"
    if guess := closest(key, elsewhere, cutoff=0.85):
        return f"unknown key. Did you mean '{guess}'? That belongs {elsewhere[guess]}"
    for inner in _keys_in(value):
        # A common word such as `name` or `type` proves nothing.
        telling = "_" in inner or inner in ("assertions", "threshold", "evaluators", "matches")
        if telling and inner in elsewhere:
            return f"unknown key, so '{inner}' in it does nothing. That belongs {elsewhere[inner]}"
    return None


def _keys_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from map(str, value)
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _keys_in(item)


def _typed(value: Any) -> Any:
    if isinstance(value, Unquoted):
        if re.fullmatch(r"-?(0|[1-9]\d{0,30})", value):
            return int(value)
        if re.fullmatch(r"-?\d+\.\d+([eE][-+]?\d+)?", value):
            return float(value)
        return {"true": True, "false": False}.get(value.lower(), str(value))
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_typed(item) for item in value]
    return value


def _milliseconds(value: Any) -> Any:
    if isinstance(value, str) and value.strip()[-1:].isalpha():
        return parse_duration(value) * 1000
    return value


def _unambiguous_milliseconds(value: Any, info: ValidationInfo) -> Any:
    converted = _milliseconds(value)
    if converted is value and isinstance(info.context, ValidationContext):
        try:
            number = float(value)
        except (TypeError, ValueError):
            return value
        if 0 < number < 1000:
            raise ValueError(
                f"a bare number is in milliseconds, so this is under a second. "
                f"Write {number:g}s for seconds, or {number:g}ms if that was meant"
            )
    return converted


def _bytes(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?(?:([kmgt])(i?b|i)?|b)?", value.strip().lower())
    if not found:
        raise ValueError(f"'{value}' is not a size. Write it like 512MiB or 4GiB")
    # As with docker, a bare `g` is binary.
    base: int = 1000 if found[3] == "b" else 1024
    return round(float(found[1]) * base ** " kmgt".index(found[2] or " "))


def _fraction(value: Any) -> Any:
    if isinstance(value, str) and value.rstrip().endswith("%"):
        return parse_rate(value)
    return value


def _within_one(value: float) -> float:
    if not 0 <= value <= 1:
        hint = f" For {value:g}%, write {value / 100:g}." if 1 < value <= 100 else ""
        raise ValueError(f"{value:g} is not between 0 and 1.{hint}")
    return value


def resolve_path(text: str, folder: Path) -> Path:
    """A path as written in a file in `folder`. Windows separators, `~` and macOS's accents work."""
    # os.path has an answer for every name. pathlib raises for one that is too long, or loops.
    plain = text.replace("\\", "/")
    spellings = (text, plain, *(unicodedata.normalize(form, plain) for form in ("NFC", "NFD")))
    paths = {each: os.path.join(folder, os.path.expanduser(each)) for each in spellings}
    there = [path for path in paths.values() if os.path.exists(path)]
    return Path(os.path.realpath(there[0] if there else paths[plain]))


def existing_file(text: str, context: ValidationContext) -> Path:
    try:
        text = context.variables.expand(text)
    except UnsetVariableError as unset:
        raise ValueError(unset.cause) from None
    paths = [
        resolve_path(text, folder) for folder in (context.folder, context.other_folder) if folder
    ]
    found = list(dict.fromkeys(filter(os.path.isfile, paths)))
    if len(found) > 1:
        raise ValueError(f"this could be {shown(found[0])} or {shown(found[1])}. Rename one")
    if found:
        return found[0]
    path = paths[0]
    if os.path.isdir(path):
        raise ValueError(f"{shown(path)} is a folder. Name a file in it")
    guess = closest(path.name, next(os.walk(path.parent), ("", [], []))[2])
    hint = f"Did you mean '{guess}'?" if guess else "Paths start at the folder of this file."
    raise ValueError(f"there is no file {shown(path)[:300]}. {hint}")


def _existing_file(value: Any, info: ValidationInfo) -> Any:
    if isinstance(info.context, ValidationContext) and isinstance(value, str | Path):
        return existing_file(str(value), info.context)
    return value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


_NUMBER_OR_TEXT = WithJsonSchema({"type": ["number", "string"]})

Milliseconds = Annotated[float, Field(gt=0), BeforeValidator(_milliseconds), _NUMBER_OR_TEXT]
"""For a key that ends in `_ms`. A duration such as `5m` works too."""

Timeout = Annotated[float, Field(gt=0), BeforeValidator(_unambiguous_milliseconds), _NUMBER_OR_TEXT]
"""Milliseconds under a key that does not say so, where `300` was probably meant as seconds."""

Size = Annotated[int, Field(gt=0), BeforeValidator(_bytes), _NUMBER_OR_TEXT]
"""Bytes, or a size such as `4GiB`."""

Fraction = Annotated[
    float, BeforeValidator(_fraction), AfterValidator(_within_one), _NUMBER_OR_TEXT
]
ExistingFile = Annotated[Path, BeforeValidator(_existing_file)]
"""A file named relative to the file being read. Its content is part of a trial's identity."""


class _OneOrManySchema:
    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        many = handler(schema)
        return {"anyOf": [many.get("items", {}), many]}


OneOrMany = Annotated[list[T], BeforeValidator(_as_list), _OneOrManySchema()]
