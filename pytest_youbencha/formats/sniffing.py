"""Tells a suite from other data by its text and not by parsing it, so a broken one is reported."""

import re
from collections.abc import Set
from pathlib import Path

from pytest_youbencha.core.textfile import decode, first_bytes

_SUITE_KEYS = ("repo", "agent", "evaluators")
_OTHER_FILES = ({"test_case", "summary"}, {"messages", "execution"}, {"schema_version", "steps"})
"""Keys of `results.json`, `youbencha.log.json` and `trajectory.json`, which have `agent` too."""

# No possessive quantifier on a group: Python before 3.11.5 matches those wrongly.
_PREAMBLE = re.compile(r"(?:\s++|(?:#|%|//).*+|/\*(?s:.*?)(?:\*/|\Z)|---(?=\s)|```.*+|[!&]\S*+)*")
_FLOW_START = re.compile(r"[{\[]")
_BLOCK_KEY = r"""(?m)^[ \t]{0,%d}["']?(\w++)["']?[ \t]*+:"""
_FLOW_TOKEN = re.compile(r""""((?:[^"\\\n]++|\\.)*)"?\s*+(:)?|'?(\w++)'?\s*+(:)?|([{\[])|[}\]]""")


def shows_a_suite(path: Path, *, named: bool) -> bool:
    """A named file for `yb eval -c` counts, so that its user is told how to run it."""
    try:
        text = _start_of(path)
    except OSError:
        return True
    if not any(key in text for key in _SUITE_KEYS):
        return False
    keys = _top_level_keys(text, path)
    if any(other <= keys for other in _OTHER_FILES) or (scores_a_folder(keys) and not named):
        return False
    return not keys.isdisjoint(_SUITE_KEYS)


def shows_a_folder_file(path: Path) -> bool:
    """Whether this is a file for `yb eval -c`."""
    try:
        return scores_a_folder(_top_level_keys(_start_of(path), path))
    except OSError:
        return False


def scores_a_folder(keys: Set[str]) -> bool:
    return "directory" in keys and keys.isdisjoint(("repo", "agent"))


def _start_of(path: Path) -> str:
    return decode(first_bytes(path)).replace("\r", "\n")


def _top_level_keys(text: str, path: Path) -> set[str]:
    start = found.end() if (found := _PREAMBLE.match(text)) else 0
    if text.startswith(("- ", "-\n", "["), start):
        return set()
    if text.startswith("{", start):
        return _flow_keys(text[start:])
    indent = start - text.rfind("\n", 0, start) - 1
    keys = set(re.findall(_BLOCK_KEY % indent, text))
    # JSON that was pasted with the words around it, or holds a merge conflict, starts further on.
    is_json = path.suffix.lower() == ".json"
    if is_json and (found := _FLOW_START.search(text, start)) and found[0] == "{":
        keys |= _flow_keys(text[found.start() :])
    return keys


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
