"""Tells a suite from other data by its text and not by parsing it, so a broken one is reported."""

import re
from pathlib import Path

from pytest_youbencha.core.textfile import encoding_of, first_bytes
from pytest_youbencha.formats.kinds import scores_a_folder

_SUITE_KEYS = ("repo", "agent", "evaluators")
_OTHER_FILES = ({"test_case", "summary"}, {"messages", "execution"})
"""Keys of `results.json` and `youbencha.log.json`, which have some of a suite's keys too."""

# No possessive quantifier on a group: Python before 3.11.5 matches those wrongly.
_PREAMBLE = re.compile(r"(?:\s++|(?:#|%|//).*+|/\*(?s:.*?)(?:\*/|\Z)|---(?=\s)|[!&]\S*+)*")
_BLOCK_KEY = r"""(?m)^[ \t]{0,%d}["']?(\w++)["']?[ \t]*+:"""
_FLOW_TOKEN = re.compile(r""""((?:[^"\\\n]++|\\.)*)"?\s*+(:)?|'?(\w++)'?\s*+(:)?|([{\[])|[}\]]""")


def shows_a_suite(path: Path, *, named: bool) -> bool:
    try:
        raw = first_bytes(path)
    except OSError:
        return True
    text = raw.decode(encoding_of(raw), "replace").lstrip("\ufeff").replace("\r", "\n")
    if not any(key in text for key in _SUITE_KEYS):
        return False
    keys = _top_level_keys(text)
    if any(other <= keys for other in _OTHER_FILES) or (scores_a_folder(keys) and not named):
        return False
    return not keys.isdisjoint(_SUITE_KEYS)


def _top_level_keys(text: str) -> set[str]:
    start = found.end() if (found := _PREAMBLE.match(text)) else 0
    if text.startswith(("- ", "-\n", "["), start):
        return set()
    if text.startswith("{", start):
        return _flow_keys(text[start:])
    indent = start - text.rfind("\n", 0, start) - 1
    return set(re.findall(_BLOCK_KEY % indent, text))


def _flow_keys(text: str) -> set[str]:
    keys, depth = set(), 0
    for token in _FLOW_TOKEN.finditer(text):
        if token[5]:
            depth += 1
        elif not token.lastindex:
            depth -= 1
        elif depth == 1 and (token[2] or token[4]):
            keys.add(token[1] or token[3])
    return keys
