"""What the hidden tests need that only the reference has: its new names and messages."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from pytest_youbencha.authoring.file_edits import FileEdit, Token

HEADING = "## Interface"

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
_PLACEHOLDER = re.compile(r"\$?\{[^{}]*\}|%[sdrqv]")
_WILDCARD = re.compile(r"\.[*+]\??|\\[dsw][*+]?|^\^|\$$")
_SHORTEST_MESSAGE = 8
_LONGEST_SIGNATURE = 30


@dataclass(frozen=True)
class Need:
    """A name or a message that an agent could not guess."""

    text: str
    is_name: bool
    description: str

    def is_in(self, prompt: str) -> bool:
        if self.is_name:
            return bool(re.search(rf"(?<![\w$]){re.escape(self.text)}(?![\w$])", prompt))
        return " ".join(self.text.split()) in " ".join(prompt.split())


def needs(
    reference: Sequence[FileEdit], tests: Sequence[FileEdit], in_base: Callable[[str, bool], bool]
) -> list[Need]:
    """Return what a prompt must give. `in_base` says whether the base commit has a text."""
    used = {name for edit in tests for name in _names_used(edit)}
    texts = {t.value for e in tests for t in e.tokens_after if t.kind == "text" and e.is_added(t)}
    found: dict[str, Need] = {}
    for edit in reference:
        for need in (*_new_names(edit, used, in_base), *_new_texts(edit, texts, in_base)):
            found.setdefault(need.text, need)
    return list(found.values())


def section(missing: Sequence[Need]) -> str:
    """Return the part that is added to a prompt."""
    lines = dict.fromkeys(f"- {need.description}" for need in missing)
    return f"{HEADING}\n\nThe change must use these exactly as written:\n\n" + "\n".join(lines)


def _names_used(edit: FileEdit) -> set[str]:
    """Return the names that the new tests take from elsewhere, and do not define for themselves.

    A keyword argument is also given as `name=`.
    """
    tokens = edit.tokens_after
    used, own = set(), set()
    for index, token in enumerate(tokens):
        if token.kind == "text" and token.value.isidentifier() and edit.is_added(token):
            used.add(token.value)
        if token.kind != "name":
            continue
        before, after = _value(tokens, index - 1), _value(tokens, index + 1)
        assigned = after == "=" and _starts_line(tokens, index)
        if before in _DEFINING | _DECLARING | {"as", "for"} or (
            assigned and _is_bare(tokens, index)
        ):
            own.add(token.value)
        elif edit.is_added(token):
            used.add(token.value)
            if after == "=" and before in "(,":
                used.add(f"{token.value}=")
    attributes = {b.value for a, b in pairwise(tokens) if a.value == "." and edit.is_added(b)}
    return (used - own) | attributes


def _new_names(
    edit: FileEdit, used: set[str], in_base: Callable[[str, bool], bool]
) -> Iterator[Need]:
    known = {(each.owner, each.name) for each in _declarations(edit.before, edit.tokens_before)}
    for each in _declarations(edit.after, edit.tokens_after):
        spelling = f"{each.name}=" if each.function else each.name
        if spelling not in used or each.line not in edit.added or (each.owner, each.name) in known:
            continue
        # A method or a parameter can be new under a name that the project uses elsewhere.
        if each.signature or not in_base(each.name, True):
            owner = f" of `{each.container}`" if each.container else ""
            yield Need(each.name, True, f"`{each.signature or each.name}`{owner}, in `{edit.path}`")


@dataclass(frozen=True)
class _Declaration:
    name: str
    line: int
    container: str
    """The class or the like that it lies in."""
    function: str = ""
    """The function that it is a parameter of."""
    signature: str = ""

    @property
    def owner(self) -> tuple[str, str]:
        return self.container, self.function


def _declarations(lines: list[str], tokens: list[Token]) -> Iterator[_Declaration]:
    """Yield definitions with their parameters, and the variables that other files can reach."""
    for index, token in enumerate(tokens):
        if token.kind != "name":
            continue
        before, after = _value(tokens, index - 1), _value(tokens, index + 1)
        is_field = before == "." and _value(tokens, index - 2) in ("self", "this") and after in "=:"
        is_variable = before in _DECLARING or (after in "=:?" and _starts_line(tokens, index))
        is_definition = before in _DEFINING or _is_method(tokens, index)
        if not (is_field or is_variable or is_definition):
            continue
        container, in_function = _surroundings(lines, token.line)
        if is_field or (not is_definition and not in_function):
            yield _Declaration(token.value, token.line, container)
        elif not in_function:
            signature = _signature(lines, token.line)
            yield _Declaration(token.value, token.line, container, signature=signature)
            for parameter in _parameters(tokens, index):
                yield _Declaration(
                    parameter.value, parameter.line, container, token.value, signature
                )


def _is_method(tokens: list[Token], index: int) -> bool:
    """Say whether this is a method with no keyword: a name, parameters and a block."""
    before = _value(tokens, index - 1)
    if _value(tokens, index + 1) != "(" or not (
        before == ")" or before.isidentifier() or _starts_line(tokens, index)
    ):
        return False
    line = tokens[index].line
    return [t.value for t in tokens[index : index + 80] if t.line == line][-1] == "{"


def _parameters(tokens: list[Token], index: int) -> Iterator[Token]:
    if _value(tokens, index + 1) != "(":
        return
    depth = 0
    for before, token in pairwise(tokens[index:]):
        if token.kind == "symbol":
            depth += (token.value in "([{") - (token.value in ")]}")
        if depth == 0:
            return
        if depth == 1 and token.kind == "name" and before.value in "(,":
            yield token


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
    return re.sub(r"(?<=\() |,? (?=\))", "", text).rstrip(": ")


def _new_texts(
    edit: FileEdit, asked: set[str], in_base: Callable[[str, bool], bool]
) -> Iterator[Need]:
    old = [token.value for token in edit.tokens_before if token.kind == "text"]
    for token in edit.tokens_after:
        if token.kind != "text" or not edit.is_added(token):
            continue
        for text in sorted(_shared(token.value, asked)):
            is_name = text.isidentifier()
            if not any(text in each for each in old) and not in_base(text, is_name):
                what = "the name" if is_name else "the text"
                yield Need(text, is_name, f"{what} `{text}`")


def _shared(written: str, asked: set[str]) -> set[str]:
    """Return the parts of a text of the reference that the tests' texts, or patterns, hold too."""
    if written.isidentifier():
        return {written} & asked
    fixed = [part.strip() for part in _PLACEHOLDER.split(written)]
    shared = set()
    for text in asked:
        for piece in _WILDCARD.split(text):
            piece = re.sub(r"\\(\W)", r"\1", piece).strip()
            shared |= {
                min(part, piece, key=len) for part in fixed if part in piece or piece in part
            }
    return {text for text in shared if len(text) >= _SHORTEST_MESSAGE}


def _value(tokens: list[Token], index: int) -> str:
    """Return a token's value. A text has none, since it could be taken for a symbol."""
    if 0 <= index < len(tokens) and tokens[index].kind != "text":
        return tokens[index].value
    return "\0"


def _starts_line(tokens: list[Token], index: int) -> bool:
    return index == 0 or tokens[index - 1].last_line < tokens[index].line


def _is_bare(tokens: list[Token], index: int) -> bool:
    """Say whether it begins a statement, and is no argument on a line of its own."""
    return _value(tokens, index - 1) not in "(,"


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
