"""Makes a file of hidden tests fail, to find out whether a command runs it.

The failure comes after an assertion and not before it. Code that leaves early with status 0 then
never reaches the failure, and so gives itself away.
"""

import ast
import posixpath
import re
import warnings

_WHY = b'"made to fail on purpose"'
_THROW = b"if (true) throw new AssertionError(%s);" % _WHY
_FAILURES = {
    **dict.fromkeys([".c", ".cc", ".cpp"], b"__builtin_trap();"),
    **dict.fromkeys(
        [".js", ".cjs", ".mjs", ".jsx", ".ts", ".cts", ".mts", ".tsx"],
        b"if (Date) throw new Error(%s);" % _WHY,
    ),
    **dict.fromkeys([".java", ".scala", ".groovy"], _THROW),
    **dict.fromkeys([".sh", ".bash"], b"exit 1"),
    ".cs": b"if (1.Equals(1)) throw new System.Exception(%s);" % _WHY,
    ".kt": _THROW.replace(b"new ", b""),
    ".lua": b"error(%s)" % _WHY,
    ".php": b"throw new \\Exception(%s);" % _WHY,
    ".pl": b"die %s;" % _WHY,
    ".py": b"raise AssertionError(%s)" % _WHY,
    ".rb": b"raise %s" % _WHY,
    ".rs": b"assert!(false, %s);" % _WHY,
    ".swift": b"fatalError(%s)" % _WHY,
}
_SCRIPTS = re.compile(r"\.([cm]?js|ts|sh|bash|lua|php|pl|py|rb)")
_ASSERTION = re.compile(
    rb"""(?:^|[{;])[ \t]*(?:await[ ])?(?:\$this->|Assert(?:ions)?\.|XCT)?
    (?:[Aa]ssert|expect|Are|ASSERT|EXPECT|CHECK|REQUIRE|t\.(?:is|ok|\w*[eE]qual))[\w.!]*[ (]""",
    re.MULTILINE | re.VERBOSE,
)
_STRING_OR_SIGN = re.compile(rb""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[(){};]|\n(?!\s*\.)""")
_GO_TEST = re.compile(rb"^func (?:Test(?!Main\()|Example|Fuzz)\w*\([^)]*\) *\{", re.MULTILINE)
_RETURN = re.compile(rb"\breturn\b([^;]+);")
_LAST_EXIT = re.compile(
    rb"^([ \t]*)(?:(?:sys\.|os\.|process\.)?exit|raise SystemExit)\b.*\s*\Z", re.MULTILINE
)


def failing_late(path: str, content: bytes) -> list[bytes]:
    """Versions that fail after the last assertion, and after each. Other languages have none."""
    suffix = posixpath.splitext(path)[1]
    if suffix == ".go":
        # Go has no assertions. What a test defers runs after its last line.
        bodies = [test.end() for test in _GO_TEST.finditer(content)]
        return [_inserted(content, bodies, b" defer panic(%s);" % _WHY)] if bodies else []
    if suffix not in _FAILURES:
        return []
    failure = _FAILURES[suffix]
    ends = _python_assertions(content) if suffix == ".py" else _assertions(content)
    if ends and suffix not in (".sh", ".bash"):
        last, every = ends[-1:], sorted(ends)
        versions = [_inserted(content, places, b"; " + failure) for places in (last, every)]
        return list(dict.fromkeys(versions))
    if _SCRIPTS.fullmatch(suffix):
        return [_at_the_end(content, failure)]
    if suffix in (".c", ".cc", ".cpp") and (returns := list(_RETURN.finditer(content))):
        start, end = returns[-1].span()
        return [
            b"%s{ (void)(%s); %s }%s" % (content[:start], returns[-1][1], failure, content[end:])
        ]
    return []


def unreadable(content: bytes) -> bytes:
    """A version that no program parses, and that equals no expected output."""
    return b")]} %s\n%s" % (_WHY, content)


def _python_assertions(content: bytes) -> list[int]:
    """Where each ends. Those under a decorator come first: it may skip the test or invert it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(content)
    except (SyntaxError, ValueError, RecursionError):
        return []
    starts = [0]
    for line in content.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))
    found = []
    for statement in module.body:
        is_plain = not getattr(statement, "decorator_list", None)
        for node in ast.walk(statement):
            if isinstance(node, ast.stmt) and _is_assertion(node):
                end = starts[(node.end_lineno or 1) - 1] + (node.end_col_offset or 0)
                found.append((is_plain, end))
    return [end for _, end in sorted(found)]


def _is_assertion(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        called = statement.value.func
        name = getattr(called, "attr", None) or getattr(called, "id", "")
        return str(name).startswith(("assert", "raises"))
    return isinstance(statement, ast.Assert)


def _assertions(content: bytes) -> list[int]:
    """Where each ends, in a language with brackets: at the first `;` or line end outside them."""
    ends = []
    for assertion in _ASSERTION.finditer(content):
        depth = 0
        for sign in _STRING_OR_SIGN.finditer(content, assertion.end() - 1):
            if sign[0] in (b"(", b"{"):
                depth += 1
            elif sign[0] in (b")", b"}") and depth:
                depth -= 1
            elif sign[0] in (b";", b"\n", b"}") and not depth:
                ends.append(sign.start())
                break
    return ends


def _inserted(content: bytes, places: list[int], text: bytes) -> bytes:
    bounds = zip([0, *places], [*places, len(content)], strict=True)
    return text.join(content[start:end] for start, end in bounds)


def _at_the_end(content: bytes, failure: bytes) -> bytes:
    if last := _LAST_EXIT.search(content):
        return content[: last.start()] + last[1] + failure + b"\n" + last[0]
    return content + b"\n" + failure + b"\n"
