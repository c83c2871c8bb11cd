"""Outlines Python through `ast`."""

import ast
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from pytest_youbencha.authoring.prompts.outlines.base import Call, Definition, Outline, Part, Word
from pytest_youbencha.core.python_code import parse_python

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_MOCKS = re.compile(r"\b(patch(\.object)?|monkeypatch\.(set|del)attr|spy)$")
_EXPECTS_AN_EXCEPTION = re.compile(r"raises|warns|assert(Raises|Warns)(Regexp?|Message)?")


class PythonOutline(Outline):
    def __init__(self, lines: list[str], changed: Collection[int]) -> None:
        """Raises SyntaxError for code that this Python cannot read."""
        super().__init__(lines, changed)
        with warnings.catch_warnings(action="ignore"):
            self._tree = parse_python("\n".join(lines))

    def parts(self) -> Iterator[Part]:
        pending: list[object] = [self._tree]
        while pending:
            node = pending.pop()
            if isinstance(node, list):
                kept = [each for each in node if not _is_docstring(each)]
                yield False, str(len(kept))
                pending += kept
            elif isinstance(node, ast.Constant):
                yield isinstance(node.value, str), repr(node.value)
            elif isinstance(node, ast.AST):
                yield False, type(node).__name__
                pending += (value for _, value in ast.iter_fields(node))
            else:
                yield False, str(node)

    def _find_definitions(self) -> Iterator[Definition]:
        return _definitions(self._tree.body, "")

    def _find_words(self) -> Iterator[Word]:
        calls: dict[ast.AST, Call] = {}
        mocked: set[ast.AST] = set()
        for node in self._changed_nodes():
            if isinstance(node, ast.Call):
                keywords = tuple(each.arg for each in node.keywords if each.arg)
                calls[node.func] = Call(len(node.args), keywords, is_curried=node in calls)
                if _MOCKS.search(_dotted(node.func)):
                    mocked.update([each for each in node.args if _is_text(each)][:1])
            for word in _words_of(node):
                yield replace(word, call=calls.get(node), is_mocked=node in mocked)

    def _changed_nodes(self) -> Iterator[ast.AST]:
        """Yield the nodes on changed lines, each before those that it holds."""
        pending: list[ast.AST] = [self._tree]
        while pending:
            node = pending.pop()
            if _is_docstring(node):
                continue
            if hasattr(node, "lineno"):
                lines = _lines_of(node)
                if not self.is_changed(lines):
                    continue
                # A long chain of calls is changed only where one of its own names is.
                if not isinstance(node, ast.Attribute) or self.is_changed(lines[-1:]):
                    yield node
            children = list(ast.iter_child_nodes(node))
            if isinstance(node, ast.JoinedStr):
                children = [each for each in children if not _is_text(each)]
            pending += reversed(children)


def _definitions(body: Iterable[ast.AST], container: str) -> Iterator[Definition]:
    for node in body:
        if isinstance(node, _Function):
            yield _function(node, container)
            if container:
                yield from _fields(node, container)
        elif isinstance(node, ast.ClassDef):
            bases = ", ".join(map(ast.unparse, node.bases))
            signature = f"class {node.name}({bases})" if bases else f"class {node.name}"
            yield Definition("class", node.name, _lines_of(node), container, signature)
            yield from _definitions(node.body, node.name)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                yield Definition("import", name, _lines_of(alias), container)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in _targets(node):
                if isinstance(target, ast.Name):
                    yield Definition("value", target.id, _lines_of(node), container)
        elif isinstance(node, ast.If | ast.Try | ast.With | ast.ExceptHandler):
            yield from _definitions(ast.iter_child_nodes(node), container)


def _function(node: _Function, container: str) -> Definition:
    if any(_dotted(each).endswith(("property", ".setter")) for each in node.decorator_list):
        return Definition("value", node.name, _lines_of(node), container)
    arguments = (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)
    parameters = tuple(each.arg for each in arguments if each.arg not in ("self", "cls"))
    signature = f"def {node.name}({ast.unparse(node.args)})"
    if isinstance(node, ast.AsyncFunctionDef):
        signature = f"async {signature}"
    if node.returns:
        signature += f" -> {ast.unparse(node.returns)}"
    return Definition("function", node.name, _lines_of(node), container, signature, parameters)


def _fields(method: _Function, container: str) -> Iterator[Definition]:
    pending: list[ast.AST] = list(method.body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Assign | ast.AnnAssign):
            for target in _targets(node):
                if isinstance(target, ast.Attribute) and _dotted(target.value) == "self":
                    yield Definition("value", target.attr, _lines_of(node), container)
        elif not isinstance(node, ast.expr):
            pending += ast.iter_child_nodes(node)


def _targets(node: ast.Assign | ast.AnnAssign) -> Iterator[ast.AST]:
    for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
        yield from target.elts if isinstance(target, ast.Tuple) else [target]


def _words_of(node: ast.AST) -> Iterator[Word]:
    match node:
        case ast.Name(id=name):
            yield Word("name", name)
        case ast.Attribute(attr=name, ctx=ast.Store()) | ast.keyword(arg=str(name)):
            yield Word("key", name)
        case ast.Attribute(attr=name):
            yield Word("member", name)
        case ast.ImportFrom(module=module, names=aliases):
            yield from (Word("import", alias.name, module or "") for alias in aliases)
        case ast.Import(names=aliases):
            yield from (Word("import", "", alias.name) for alias in aliases)
        case ast.Constant(value=str(text)):
            yield Word("text", text)
        case ast.Constant(value=bytes(content)):
            yield Word("text", content.decode(errors="replace"))
        case ast.Constant(value=int(number)) if 0 <= number < 10**9:
            yield Word("number", str(number))
        case ast.JoinedStr(values=values):
            pieces = (str(v.value) if isinstance(v, ast.Constant) else "{}" for v in values)
            yield Word("text", "".join(pieces))
        case ast.Raise(exc=ast.Call(func=raised)) | ast.Raise(exc=ast.Name() as raised):
            yield Word("exception", _last_name(raised))
        case ast.Call(func=function, args=[first, *_]):
            if _EXPECTS_AN_EXCEPTION.fullmatch(_last_name(function)):
                yield Word("exception", _last_name(first))


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _last_name(node: ast.AST) -> str:
    return _dotted(node).rpartition(".")[2]


def _lines_of(node: ast.AST) -> range:
    first = next(iter(getattr(node, "decorator_list", ())), node)
    return range(getattr(first, "lineno", 1) - 1, getattr(node, "end_lineno", 0))


def _is_text(node: object) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and _is_text(node.value)
