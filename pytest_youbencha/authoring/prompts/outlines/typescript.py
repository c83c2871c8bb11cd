"""Outlines TypeScript and JavaScript through tree-sitter."""

import re
from collections.abc import Collection, Iterator

import tree_sitter_typescript
from tree_sitter import Language, Node, Parser

from pytest_youbencha.authoring.prompts.outlines.base import (
    Call,
    Definition,
    Outline,
    Part,
    Word,
    on_one_line,
)

_TYPESCRIPT = Language(tree_sitter_typescript.language_typescript())
_TSX = Language(tree_sitter_typescript.language_tsx())

_FUNCTIONS = {
    *("function_declaration", "generator_function_declaration", "function_signature"),
    *("method_definition", "method_signature", "abstract_method_signature"),
}
_FUNCTION_VALUES = {"arrow_function", "function_expression", "generator_function"}
_CONTAINERS = {
    *("class_declaration", "abstract_class_declaration", "interface_declaration"),
    *("type_alias_declaration", "enum_declaration", "internal_module"),
}
_VALUES = {"variable_declarator", "public_field_definition", "property_signature"}
_TEXTS = {"string", "template_string", "regex", "jsx_text"}
_KEYS = {"pair": "key", "method_definition": "name", "assignment_expression": "left"}
_MOCKS = re.compile(r"\b(spyOn|stub|replaceProperty)$")
_EXPECTS_AN_EXCEPTION = re.compile(r"\btoThrow(Error)?$")
_LOADS_A_MODULE = re.compile(r"require|import|(vi|jest)\.(do)?[mM]ock")
_TITLED = re.compile(r"(Deno\.)?(it|test|describe|suite)\b")
# A formatter adds and removes these. What brackets mean is in the tree's shape.
_FORMATTING = {"comment", ";", ",", "(", ")", "formal_parameters", "required_parameter"}


class TypeScriptOutline(Outline):
    def __init__(self, lines: list[str], changed: Collection[int], *, has_jsx: bool) -> None:
        super().__init__(lines, changed)
        self._source = "\n".join(lines).encode(errors="replace")
        self._tree = Parser(_TSX if has_jsx else _TYPESCRIPT).parse(self._source)

    def parts(self) -> Iterator[Part]:
        pending = [self._tree.root_node]
        while pending:
            node = pending.pop()
            if node.type in ("string", "jsx_text"):
                yield True, _text_of(node)
                continue
            if node.type not in (*_FORMATTING, "parenthesized_expression"):
                is_text = node.type == "string_fragment"
                yield is_text, node.type if node.child_count else _source_of(node)
            pending += node.children

    def _find_definitions(self) -> Iterator[Definition]:
        pending = [(node, "") for node in reversed(self._tree.root_node.named_children)]
        while pending:
            node, container = pending.pop()
            if definition := self._definition(node, container):
                yield definition
                if definition.kind == "function":
                    continue
                if node.type not in ("property_signature", "public_field_definition"):
                    container = definition.name
            elif node.type in _FUNCTION_VALUES or node.type == "import_statement":
                continue
            pending += ((child, container) for child in reversed(node.named_children))

    def _definition(self, node: Node, container: str) -> Definition | None:
        lines = _lines_of(node)
        if node.type == "property_identifier" and node.parent and node.parent.type == "enum_body":
            return Definition("value", _source_of(node), lines, container)
        if node.type == "assignment_expression":
            # This is how CommonJS exports.
            named = re.fullmatch(r"(?:module\.)?exports\.([\w$]+)", _field(node, "left"))
            name = named[1] if named else ""
        else:
            name = _field(node, "alias") or _field(node, "name")
        if not re.fullmatch(r"#?[\w$]+", name):
            return None
        if node.type == "export_specifier":
            return Definition("import", name, lines)
        if node.type in _CONTAINERS:
            body = node.child_by_field_name("body") or node.child_by_field_name("value")
            head = self._head(node, body).removesuffix(" =")
            return Definition("class", name, lines, container, head if len(head) < 120 else "")
        is_private = any(_source_of(child) == "private" for child in node.named_children[:1])
        function = node.child_by_field_name("value") or node.child_by_field_name("right")
        if node.type in _FUNCTIONS:
            function = node
        is_getter = any(child.type in ("get", "set") for child in node.children)
        if function and function.type in (*_FUNCTIONS, *_FUNCTION_VALUES) and not is_getter:
            signature = self._head(node, function.child_by_field_name("body")).removesuffix(" =>")
            parameters = _parameters(function)
            return Definition("function", name, lines, container, signature, parameters, is_private)
        if is_getter or node.type in (*_VALUES, "enum_assignment", "assignment_expression"):
            typed = self._head(node, None) if node.type == "property_signature" else ""
            signature = typed if len(typed) < 120 else ""
            return Definition("value", name, lines, container, signature, is_private=is_private)
        return None

    def _head(self, node: Node, body: Node | None) -> str:
        """Return a declaration up to its body, from its `export` or `const` on."""
        start = node
        while start.parent and start.parent.type in ("export_statement", "lexical_declaration"):
            start = start.parent
        head = self._source[start.start_byte : body.start_byte if body else node.end_byte]
        return on_one_line(re.sub(r"/\*.*?\*/|\s//[^\n]*", "", head.decode(), flags=re.DOTALL))

    def _find_words(self) -> Iterator[Word]:
        pending = [self._tree.root_node]
        while pending:
            node = pending.pop()
            if not self.is_changed(_lines_of(node)):
                continue
            if word := _word_of(node):
                yield word
            pending += reversed(node.named_children)


def _word_of(node: Node) -> Word | None:
    if not (parent := node.parent):
        return None
    if node.type in _TEXTS:
        return _text_word(node, parent)
    if node.type == "number":
        return Word("number", _source_of(node))
    if not node.type.endswith(("identifier", "identifier_pattern")) or node.named_child_count:
        return None
    name = _source_of(node)
    if parent.type == "import_specifier":
        statement = parent
        while statement.parent and statement.type != "import_statement":
            statement = statement.parent
        return Word("import", _field(parent, "name"), _field(statement, "source")[1:-1])
    if _is_exception(parent):
        return Word("exception", name)
    if parent.type == "member_expression" and node.type == "property_identifier":
        if parent.parent and _is_key(parent, parent.parent):
            return Word("key", name)
        return Word("member", name, call=_call_of(parent))
    if _is_key(node, parent) or node.type == "shorthand_property_identifier":
        return Word("key", name)
    if parent.type == "jsx_attribute":
        return Word("key", name)
    if "property" in node.type or parent.type == "nested_type_identifier":
        return Word("member", name)
    return Word("name", name, call=_call_of(node))


def _text_word(node: Node, parent: Node) -> Word | None:
    text, function = _text_of(node), _function_given(parent)
    if parent.type == "import_statement" or _LOADS_A_MODULE.fullmatch(function):
        return Word("import", "", text)
    if _TITLED.match(function) and parent.named_children[0] == node:
        return None
    return Word("text", text, is_mocked=bool(_MOCKS.search(function)))


def _function_given(arguments: Node) -> str:
    """Return the function that is called, if the node is a call's arguments."""
    if arguments.type != "arguments" or not arguments.parent:
        return ""
    return _field(arguments.parent, "function")


def _is_key(node: Node, parent: Node) -> bool:
    return parent.type in _KEYS and parent.child_by_field_name(_KEYS[parent.type]) == node


def _is_exception(parent: Node) -> bool:
    if parent.type == "new_expression":
        return bool(parent.parent and parent.parent.type == "throw_statement")
    return bool(_EXPECTS_AN_EXCEPTION.search(_function_given(parent)))


def _call_of(callee: Node) -> Call | None:
    call = callee.parent
    if not call or call.type not in ("call_expression", "new_expression"):
        return None
    arguments = call.child_by_field_name("arguments")
    given = [each for each in arguments.named_children if not each.is_extra] if arguments else []
    return Call(len(given), is_curried=bool(call.parent and call.parent.type == "call_expression"))


def _parameters(function: Node) -> tuple[str, ...]:
    if listed := function.child_by_field_name("parameters"):
        names = (_field(each, "pattern") for each in listed.named_children if not each.is_extra)
        return tuple(name for name in names if name != "this")
    return (_field(function, "parameter"),)


def _text_of(node: Node) -> str:
    if node.type == "regex":
        return _field(node, "pattern")
    if node.type == "jsx_text":
        return " ".join(_source_of(node).split())
    pieces = []
    for child in node.named_children:
        piece = _source_of(child)
        if child.type == "template_substitution":
            piece = "{}"
        elif child.type == "escape_sequence":
            piece = "\n" if piece == r"\n" else re.sub(r"\\(\W)", r"\1", piece)
        pieces.append(piece)
    return "".join(pieces)


def _field(node: Node, name: str) -> str:
    child = node.child_by_field_name(name)
    return _source_of(child) if child else ""


def _source_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _lines_of(node: Node) -> range:
    return range(node.start_point[0], node.end_point[0] + 1)
