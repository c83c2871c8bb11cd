"""Repairs text that means one thing but is not YAML, and words the errors in what is left."""

import re
from pathlib import Path

import yaml

from pytest_youbencha.core.errors import ConfigError, Place

_SINGLE_QUOTES = "Inside double quotes a backslash escapes; use single quotes"
_ADVICE = {
    "mapping values are not allowed": "Put quotes around a value that holds ': ', and check the "
    "indentation",
    "cannot start any token": "Put quotes around a value that starts with '@', '%' or '`'",
    "unknown escape character": _SINGLE_QUOTES,
    "hexdecimal": _SINGLE_QUOTES,
    "alphabetic or numeric character": "Put quotes around a value that starts with '*' or '&'",
}
_ODD_SPACE = "[\xa0\u2000-\u200b\u202f\u3000\ufeff]"
_LINE_FAULTS = (
    (r" *\t", "a tab indents this line. YAML allows only spaces there"),
    (r" *-\t", "a tab follows the '-'. YAML allows only spaces there"),
    (
        rf"( *|[ -]*\w*:?){_ODD_SPACE}",
        "this line has a character that only looks like a space. Type the spaces again",
    ),
    (r"(<{7}|={7}|>{7})( |$)", "this is a marker of a merge conflict. Resolve it"),
    (r" *```", "this line is a fence from a Markdown page. Remove it"),
)
_STRING_OR_COMMENT = re.compile(
    r'("(?:[^"\\\n]++|\\.)*"?)|(?<![\w:/])(?://.*|/\*(?s:.*?)(?:\*/|\Z))'
)
_UNPRINTABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")


def is_json(text: str, path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in (".json", ".yaml", ".yml"):
        return suffix == ".json"
    return text.lstrip().startswith(("{", "//", "/*"))


def json_as_yaml(text: str) -> str:
    """JSON is YAML but for comments, tabs, a line break before a colon, and surrogate pairs."""

    def join(pair: re.Match[str]) -> str:
        if not pair[1]:
            return pair[0]
        return f"\\U{0x10000 + ((int(pair[1], 16) & 0x3FF) << 10 | int(pair[2], 16) & 0x3FF):08x}"

    text = _STRING_OR_COMMENT.sub(
        lambda found: found[1].replace("\t", "\\t") if found[1] else "\n" * found[0].count("\n"),
        text,
    )
    text = re.sub(r"(?i)\\\\|\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})", join, text)
    text = re.sub(
        "[\x7f-\x9f\u2028\u2029\ufffe\uffff]", lambda found: f"\\u{ord(found[0]):04x}", text
    )
    return re.sub(r'"( *+\n\s*+):', r'":\1 ', text.replace("\t", " "))


def without_stray_tabs(text: str) -> str:
    """YAML 1.2 allows tabs on a blank line and before a comment. PyYAML does not."""
    return re.sub(r"(?m)^ *+\t[ \t]*+(?=#|$)", "", text)


def fault_of_line(line: str) -> str | None:
    """A cause that the eye does not see."""
    return next((cause for pattern, cause in _LINE_FAULTS if re.match(pattern, line)), None)


def syntax_error(error: yaml.YAMLError, text: str, path: Path) -> ConfigError:
    if not isinstance(error, yaml.MarkedYAMLError):
        found = _UNPRINTABLE.search(text)
        line = text.count("\n", 0, found.start()) + 1 if found else None
        name = f" U+{ord(found[0]):04X}" if found else ""
        return ConfigError(
            f"the control character{name} is not allowed. Remove it", Place(path, line)
        )
    lines, problem = text.split("\n"), error.problem or "invalid syntax"
    at_start = error.context_mark and "scanning" in (error.context or "") and "tab" not in problem
    mark = error.context_mark if at_start else error.problem_mark
    number = min(mark.line, len(text.rstrip().split("\n")) - 1) if mark else 0
    kind = "JSON" if is_json(text, path) else "YAML"
    for index in (number, max(number - 1, 0)):
        if cause := fault_of_line(lines[index]):
            return ConfigError(f"invalid {kind}: {cause}", Place(path, index + 1))
    advice = next((advice for sign, advice in _ADVICE.items() if sign in problem), None)
    if "flow" in (error.context or "") and "${" in lines[number]:
        advice = "Between [ ] or { }, put quotes around a value that holds ${...}"
    advice = advice or "Check the indentation, quotes and brackets here and just above"
    return ConfigError(f"invalid {kind}: {problem}. {advice}", Place(path, number + 1))
