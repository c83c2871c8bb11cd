"""Outlines other languages from their tokens, and templates and data from their lines."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import Literal

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_for_filename
from pygments.token import Comment, Keyword, Name, String, _TokenType, is_token_subtype

from pytest_youbencha.authoring.prompts.outlines.base import (
    Call,
    Definition,
    Outline,
    Part,
    Word,
    on_one_line,
)

_Kind = Literal["name", "keyword", "text", "symbol"]
_KINDS: list[tuple[_TokenType, _Kind | None]] = [
    (Comment.Preproc, "symbol"),
    (Comment.PreprocFile, "symbol"),
    (Comment, None),
    (String.Doc, None),
    (String.Affix, None),
    (String, "text"),
    (Keyword, "keyword"),
    (Name.Builtin.Pseudo, "keyword"),
    (Name, "name"),
]
_QUOTES = re.compile(r"""\A[a-zA-Z]{0,2}(?:"{3}|'{3}|["'`])|(?:"{3}|'{3}|["'`])\Z""")
_DEFINING = {
    "def",
    "class",
    "function",
    "func",
    "fn",
    "struct",
    "enum",
    "trait",
    "interface",
    "type",
}
_DECLARING = {"const", "let", "var", "static"}
_CONTAINER = re.compile(r"\b(?:class|struct|interface|trait|enum|impl(?:.* for)?)\s+(\w+)")
_FUNCTION = re.compile(r"\b(?:def|function|func|fn)\b|=>")
_LONGEST_SIGNATURE = 30
_TEMPLATE_CODE = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|<%.*?%>")
_TEMPLATE_COMMENT = re.compile(r"<!--.*?-->|\{#.*?#\}|/\* .*?\*/|^\s*(#|//) [^\n]*", re.S | re.M)


class TextOutline(Outline):
    """For a template, data or settings. Each line is a text, with its code as a placeholder."""

    def parts(self) -> Iterator[Part]:
        text = _TEMPLATE_COMMENT.sub("", "\n".join(self._lines))
        for piece in re.split(rf"({_TEMPLATE_CODE.pattern}|<[^<>]*>)", text):
            # Indentation means something in data, so it is dropped only between tags.
            if len(piece) < len(text):
                piece = " ".join(piece.split())
            if piece:
                yield len(piece) < len(text) and piece[0] not in "{<", piece

    def _find_definitions(self) -> Iterator[Definition]:
        return iter(())

    def _find_words(self) -> Iterator[Word]:
        for index in sorted(self._changed):
            line = _TEMPLATE_COMMENT.sub("", self._lines[index]).strip()
            for name in re.findall(r"\w+", " ".join(_TEMPLATE_CODE.findall(line))):
                yield Word("name", name)
            if line:
                yield Word("text", _TEMPLATE_CODE.sub("{}", line))


@dataclass(frozen=True)
class _Token:
    kind: _Kind
    value: str
    lines: range


class TokenOutline(Outline):
    """It finds definitions by their keywords and their indentation."""

    def __init__(self, lines: list[str], changed: Collection[int], suffix: str) -> None:
        super().__init__(lines, changed)
        self._suffix = suffix

    def parts(self) -> Iterator[Part]:
        for index, token in enumerate(self._tokens):
            if self._suffix.startswith(".py") and self._starts_line(index):
                yield False, " " * _indent(self._lines[token.lines.start])
            yield token.kind == "text", token.value

    def _find_words(self) -> Iterator[Word]:
        own = {token.value for i, token in enumerate(self._tokens) if self._is_declared(i)}
        for index, token in enumerate(self._tokens):
            if token.kind not in ("name", "text") or not self.is_changed(token.lines):
                continue
            before, after = self._value(index - 1), self._value(index + 1)
            if token.kind == "text":
                yield Word("text", token.value)
            elif after == "=" and before in "(,":
                yield Word("key", token.value)
            elif token.value in own and before != ".":
                yield Word("name", token.value)
            else:
                call = Call(len(list(self._arguments(index)))) if after == "(" else None
                yield Word("member", token.value, call=call)

    def _find_definitions(self) -> Iterator[Definition]:
        for index, token in enumerate(self._tokens):
            if token.kind != "name":
                continue
            before, after = self._value(index - 1), self._value(index + 1)
            is_field = (
                before == "." and self._value(index - 2) in ("self", "this") and after in "=:"
            )
            is_variable = before in _DECLARING or (after in "=:?" and self._starts_line(index))
            is_definition = before in _DEFINING or self._is_method(index)
            if not (is_field or is_variable or is_definition):
                continue
            container, in_function = _surroundings(self._lines, token.lines.start)
            if is_field or not (is_definition or in_function):
                yield Definition("value", token.value, token.lines, container)
            elif not in_function:
                signature = _signature(self._lines, token.lines.start)
                parameters = tuple(self._arguments(index))
                yield Definition(
                    "function", token.value, token.lines, container, signature, parameters
                )

    @cached_property
    def _tokens(self) -> list[_Token]:
        """The tokens less comments and docstrings. Adjacent pieces of text are one token."""
        tokens: list[_Token] = []
        line = 0
        for token_type, value in _lexer(self._suffix).get_tokens("\n".join(self._lines)):
            first, line = line, line + value.count("\n")
            if (kind := _kind_of(token_type)) == "text":
                value = _QUOTES.sub("", value)
                if tokens and tokens[-1].kind == "text":
                    earlier = tokens.pop()
                    first, value = earlier.lines.start, earlier.value + value
                tokens.append(_Token("text", value, range(first, line + 1)))
            elif kind:
                for part in re.findall(r"[\w$]+|\S", value):
                    tokens.append(_Token(kind, part, range(first, line + 1)))
        return tokens

    def _is_declared(self, index: int) -> bool:
        before = self._value(index - 1)
        if before in (*_DEFINING, *_DECLARING, "as", "for"):
            return True
        return self._value(index + 1) == "=" and self._starts_line(index) and before not in "(,"

    def _is_method(self, index: int) -> bool:
        """Say whether this is a method with no keyword: a name, parameters and a block."""
        before = self._value(index - 1)
        if self._value(index + 1) != "(":
            return False
        if not (before == ")" or before.isidentifier() or self._starts_line(index)):
            return False
        return self._lines[self._tokens[index].lines.start].rstrip().endswith("{")

    def _arguments(self, index: int) -> Iterator[str]:
        """Yield the first token of each item in the brackets that follow a name, less `self`."""
        if self._value(index + 1) != "(":
            return
        depth = 0
        for before, at in pairwise(range(index, len(self._tokens))):
            value = self._value(at)
            if depth == 1 and self._value(before) in "(," and value not in (")", "self", "&"):
                yield value
            depth += (value in "([{") - (value in ")]}")
            if depth == 0:
                return

    def _value(self, index: int) -> str:
        """Return a token's value. A text has none, since it could be taken for a symbol."""
        if 0 <= index < len(self._tokens) and self._tokens[index].kind != "text":
            return self._tokens[index].value
        return "\0"

    def _starts_line(self, index: int) -> bool:
        return index == 0 or self._tokens[index - 1].lines.stop <= self._tokens[index].lines.start


@cache
def _lexer(suffix: str) -> Lexer:
    return get_lexer_for_filename(f"code{suffix}", stripnl=False)


@cache
def _kind_of(token_type: _TokenType) -> _Kind | None:
    return next((kind for parent, kind in _KINDS if is_token_subtype(token_type, parent)), "symbol")


def _surroundings(lines: list[str], line: int) -> tuple[str, bool]:
    """Return the class around a line and whether it is in a function, by indentation."""
    indent, in_function = _indent(lines[line]), False
    for text in reversed(lines[:line]):
        if indent == 0:
            break
        if not text.strip() or text.lstrip().startswith(")") or _indent(text) >= indent:
            continue
        indent = _indent(text)
        if _FUNCTION.search(text):
            in_function = True
        elif container := _CONTAINER.search(text):
            return container[1], in_function
        elif "(" in text:
            in_function = True
    return "", in_function


def _signature(lines: list[str], line: int) -> str:
    """Return a definition up to its body, on one line."""
    text, depth = "", 0
    for character in " ".join(map(str.strip, lines[line : line + _LONGEST_SIGNATURE])).strip():
        if depth == 0 and character in "{;":
            break
        depth += (character in "([") - (character in ")]")
        text += character
        if depth == 0 and character == ":" and re.match(r"(async )?def |class ", text):
            break
    return on_one_line(text)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
