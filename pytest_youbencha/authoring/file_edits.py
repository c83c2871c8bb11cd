"""The files of a patch, before and after it, as tokens of their language."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from pygments.lexers import get_lexer_for_filename
from pygments.token import Comment, Keyword, Name, String, _TokenType, is_token_subtype
from pygments.util import ClassNotFound

from pytest_youbencha.core.patch import FilePatch, parse_patch

_QUOTES = re.compile(r"""\A[a-zA-Z]{0,2}(?:"{3}|'{3}|["'`])|(?:"{3}|'{3}|["'`])\Z""")

Kind = Literal["name", "keyword", "text", "symbol"]
_KINDS: list[tuple[_TokenType, Kind | None]] = [
    (Comment, None),
    (String.Doc, None),
    (String.Affix, None),
    (String, "text"),
    (Keyword, "keyword"),
    (Name.Builtin.Pseudo, "keyword"),
    (Name, "name"),
]


@dataclass(frozen=True)
class Token:
    kind: Kind
    value: str
    line: int
    """The index of the line on which it begins."""
    last_line: int


@dataclass
class FileEdit:
    path: str
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    added: set[int] = field(default_factory=set)
    """Indexes into `after`."""
    removed: set[int] = field(default_factory=set)
    """Indexes into `before`."""

    @cached_property
    def tokens_before(self) -> list[Token]:
        return _tokens(self.path, "\n".join(self.before))

    @cached_property
    def tokens_after(self) -> list[Token]:
        return _tokens(self.path, "\n".join(self.after))

    def is_added(self, token: Token) -> bool:
        return not self.added.isdisjoint(range(token.line, token.last_line + 1))

    def keep(self, lines: list[str]) -> None:
        self.before += lines
        self.after += lines


def file_edits(patch: bytes, read_base: Callable[[str], str]) -> Iterator[FileEdit]:
    """Yield each file that a patch writes. One that `read_base` lacks is its hunks alone."""
    for file in parse_patch(patch):
        if file.body and not file.is_deleted:
            yield _apply(file, read_base(file.path).replace("\r\n", "\n").split("\n"))


def _apply(file: FilePatch, base: list[str]) -> FileEdit:
    edit = FileEdit(file.path)
    for hunk in file.hunks():
        edit.keep(base[len(edit.before) : hunk.old.start])
        for line in hunk.lines:
            if line.startswith("+"):
                edit.added.add(len(edit.after))
                edit.after.append(line[1:])
            elif line.startswith("-"):
                edit.removed.add(len(edit.before))
                edit.before.append(line[1:])
            else:
                edit.keep([line[1:]])
    edit.keep(base[len(edit.before) :])
    return edit


def _tokens(path: str, source: str) -> list[Token]:
    """Return the tokens less comments and docstrings. Adjacent pieces of text are one token."""
    try:
        lexer = get_lexer_for_filename(path, stripnl=False)
    except ClassNotFound:
        return []
    tokens: list[Token] = []
    line = 0
    for token_type, value in lexer.get_tokens(source):
        first, line = line, line + value.count("\n")
        kind = _kind_of(token_type)
        if kind == "text":
            value = _QUOTES.sub("", value)
            if tokens and tokens[-1].kind == "text":
                earlier = tokens.pop()
                first, value = earlier.line, earlier.value + value
            tokens.append(Token(kind, value, first, line))
        elif kind:
            tokens += (Token(kind, part, first, line) for part in re.findall(r"[\w$]+|\S", value))
    return tokens


def _kind_of(token_type: _TokenType) -> Kind | None:
    return next((kind for parent, kind in _KINDS if is_token_subtype(token_type, parent)), "symbol")
