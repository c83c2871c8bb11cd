"""`${NAME}` and `${NAME:-default}` in parsed values. `$${` is a literal `${`."""

import os
import re
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from pytest_youbencha.core.errors import ConfigError, Place

REFERENCE = re.compile(r"\$\$\{|\$\{(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>[^{}]*))?\}")

NOT_FOR_AGENTS_CODE = ("REPO_URL", "ARTIFACTS_DIR")
"""These lead back to the source repository and the artifacts."""


class UnsetVariableError(ConfigError):
    def __init__(self, name: str, place: Place | None) -> None:
        super().__init__(
            f"the variable {name} is not set. Export it, add it to 'variables' in .youbencharc, "
            f"or give a default: ${{{name}:-value}}",
            place,
        )
        self.name = name


class Variables:
    """The run's own variables, then those of `.youbencharc`, then the environment."""

    def __init__(
        self, own: Mapping[str, str] | None = None, places: Mapping[str, Place] | None = None
    ) -> None:
        self.own = dict(own or {})
        """The variables that do not come from the environment."""
        self._places = places or {}
        self._all: Mapping[str, str] = ChainMap(self.own, os.environ)

    def including(self, first: Mapping[str, str]) -> "Variables":
        return Variables({**self.own, **first}, self._places)

    def get(self, name: str) -> str | None:
        return self._all.get(name)

    def place_of(self, name: str) -> Place | None:
        """Where the user's file uses it."""
        return self._places.get(name)

    def expand(self, text: str, *, keep_unset: bool = False) -> str:
        """Expand once: a value that itself holds `${...}` stays text."""

        def value_of(match: re.Match[str]) -> str:
            name, default = match["name"], match["default"]
            if name is None:
                return "${"
            value = self.get(name)
            if default is not None:
                return value or default
            if value is not None:
                return value
            if keep_unset:
                return match[0]
            raise UnsetVariableError(name, self.place_of(name))

        return REFERENCE.sub(value_of, text)

    def expand_all(self, value: Any, *, keep_unset: bool = False) -> Any:
        """Expand every text value inside mappings and lists. Keys are left alone."""
        if isinstance(value, str):
            return self.expand(value, keep_unset=keep_unset)
        if isinstance(value, Mapping):
            return {k: self.expand_all(v, keep_unset=keep_unset) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self.expand_all(item, keep_unset=keep_unset) for item in value]
        return value


def names_in(text: str) -> list[str]:
    return [match["name"] for match in REFERENCE.finditer(text) if match["name"]]


def as_shell_code(text: str) -> str:
    """Shell code reads its values from the environment, so only the escape is undone."""
    return text.replace("$${", "${")
