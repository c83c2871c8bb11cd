"""The types of value that BERBench documents share."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from pytest_youbencha.core.durations import parse_duration
from pytest_youbencha.core.settings import OneOrMany
from pytest_youbencha.sandbox.network.hosts import check_allowed_host


def _seconds(value: Any) -> float:
    if not isinstance(value, str):
        raise ValueError("expected a duration such as 90s, 20m or 1h30m")
    if re.fullmatch(r"\d+(\.\d+)?", text := value.strip()):
        raise ValueError(f"{text} has no unit. Write {text}s for seconds, or {text}m for minutes")
    return parse_duration(text.removeprefix("+"))


def _commit(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{4,40}", text.strip()):
        raise ValueError(
            f"'{text}' is not a commit id. A branch or tag can move, so write the id that "
            f"`git rev-parse` prints for it"
        )
    return text.strip().lower()


def _name(text: str) -> str:
    if not re.fullmatch(r"[^\W_][\w.-]{0,63}", text):
        raise ValueError(f"'{text}' is not a name. Use letters, digits, '-', '_' and '.'")
    return text


def _variable_name(text: str) -> str:
    # The text is not repeated: it may be a secret that was pasted in.
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError("expected the name of a variable, without '$' and without its value")
    return text


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("this cannot be empty")
    return text.strip()


_ANY_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean"]})

Text = Annotated[str, AfterValidator(_not_blank)]
Value = Annotated[Text, _ANY_SCALAR]
"""Compared as it was typed, so `off`, `50` and `1.10` need no quotes."""
Argument = Annotated[str, _ANY_SCALAR]
Name = Annotated[str, AfterValidator(_name)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
Commit = Annotated[str, AfterValidator(_commit), WithJsonSchema({"type": ["string", "number"]})]
Duration = Annotated[
    float, Field(gt=0), BeforeValidator(_seconds), WithJsonSchema({"type": "string"})
]
"""Seconds, written as a Go duration."""
Hosts = OneOrMany[Annotated[str, AfterValidator(check_allowed_host)]]
Commands = OneOrMany[Text]
Axis = Annotated[OneOrMany[Value], Field(min_length=1)]
