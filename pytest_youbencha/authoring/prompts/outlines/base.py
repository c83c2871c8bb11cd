"""The outline of one version of a file."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

WordKind = Literal["name", "member", "key", "import", "text", "number", "exception"]
"""A `member` is read from another object or module. A `key` is set: a keyword argument, a key of an
object, or an attribute that is assigned to. An `exception` is raised or expected."""

Part = tuple[bool, str]
"""Whether a piece of a program is a text, and its value."""


@dataclass(frozen=True)
class Call:
    positional: int = 0
    keywords: tuple[str, ...] = ()
    is_curried: bool = False
    """Its result is called too."""


@dataclass(frozen=True)
class Word:
    kind: WordKind
    value: str
    module: str = ""
    """Where an import comes from, as it is written."""
    call: Call | None = None
    is_mocked: bool = False
    """It is a text that names what a mock replaces."""


@dataclass(frozen=True)
class Definition:
    """A name that other files can reach."""

    kind: Literal["function", "class", "value", "import"]
    name: str
    lines: range
    container: str = ""
    """The class or the like that it lies in."""
    signature: str = ""
    parameters: tuple[str, ...] = ()
    """Less `self`."""
    is_private: bool = False
    """By a keyword. A leading underscore is told from the name."""

    @property
    def called_as(self) -> str:
        return self.container if self.name in ("__init__", "constructor") else self.name


class Outline(ABC):
    def __init__(self, lines: list[str], changed: Collection[int]) -> None:
        """`changed` are indexes into `lines`."""
        self._lines = lines
        self._changed = frozenset(changed)

    @cached_property
    def definitions(self) -> list[Definition]:
        return list(self._find_definitions())

    @cached_property
    def words(self) -> list[Word]:
        """Those on the changed lines, less comments and docstrings."""
        return list(self._find_words()) if self._changed else []

    def is_changed(self, lines: range) -> bool:
        return not self._changed.isdisjoint(lines)

    @abstractmethod
    def parts(self) -> Iterator[Part]:
        """Yield the whole program, less its comments and its formatting."""

    @abstractmethod
    def _find_definitions(self) -> Iterator[Definition]: ...

    @abstractmethod
    def _find_words(self) -> Iterator[Word]: ...


def on_one_line(signature: str) -> str:
    return re.sub(r"(?<=[(<]) |,? (?=\))", "", " ".join(signature.split())).rstrip(":;, ")
