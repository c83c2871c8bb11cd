"""Says which format reads a file, and which folders hold no tests.

Every pytest run asks this of every path, so this module imports no library, and a
format's module is imported when its first file is found. To add a kind of file, write a `Format`
and give it a row in `_FORMATS`.
"""

import os
import re
from collections.abc import Callable, Sequence, Set
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pytest_youbencha.core.textfile import decode, first_bytes

if TYPE_CHECKING:
    from pytest_youbencha.formats.base import Format

_EXTENSIONS = (".yaml", ".yml", ".json")
_USUAL_FILES = (*_EXTENSIONS, ".py", ".pyc", ".md", ".txt", ".patch")
"""Names with these endings are taken to be files, which saves asking the disk."""
_OUR_MARKERS = (".youbencha.lock", "yb-store.json")
_OUR_FOLDERS = ("/.youbencha-workspace", "/.youbencha-eval", "/.ber/bench/tasks")
_NEVER_READ = ("._", ".#", ".youbencharc.", ".youbencha.")
"""macOS and editors leave the first two beside a file. The others are a project's defaults."""
_SUITE_KEYS = ("repo", "agent", "evaluators")
_OTHER_FILES = ({"test_case", "summary"}, {"messages", "execution"}, {"schema_version", "steps"})
"""Keys of `results.json`, `youbencha.log.json` and `trajectory.json`, which have `agent` too."""

# No possessive quantifier on a group: Python before 3.11.5 matches those wrongly.
_PREAMBLE = re.compile(r"(?:\s++|(?:#|%|//).*+|/\*(?s:.*?)(?:\*/|\Z)|---(?=\s)|```.*+|[!&]\S*+)*")
_FLOW_START = re.compile(r"[{\[]")
_BLOCK_KEY = r"""(?m)^[ \t]{0,%d}["']?(\w++)["']?[ \t]*+:"""
_FLOW_TOKEN = re.compile(r""""((?:[^"\\\n]++|\\.)*)"?\s*+(:)?|'?(\w++)'?\s*+(:)?|([{\[])|[}\]]""")


class Search(NamedTuple):
    """Where a run looks for files."""

    named: Sequence[Path]
    """The files and folders on the command line, or in `testpaths`."""
    patterns: Sequence[str] = ()
    """The ini key `youbencha_files`, which replaces the usual names of suites."""
    project: Path | None = None
    """The root folder, if an ini file marks it."""
    reads_named_files: bool = False
    """`yb` reads a named file whatever it is called, and whatever it seems to hold."""


def may_have_a_format(name: str) -> bool:
    """Test a file's name quickly. Most files of a project fail."""
    return name.lower().endswith(_EXTENSIONS) and not name.startswith(_NEVER_READ)


def format_of(path: Path, search: Search, *, named: bool) -> "type[Format] | None":
    for module, name, recognises in _FORMATS:
        if recognises(path, search, named):
            kind: type[Format] = getattr(import_module(f"{__package__}.{module}"), name)
            return kind
    return None


def is_our_output(path: Path) -> bool:
    """Whether this is a run folder, a store or BERBench's tasks. Tests there are not the user's."""
    name = str(path)
    return not name.endswith(_USUAL_FILES) and (name.endswith(_OUR_FOLDERS) or is_marked(name))


def is_marked(folder: str | Path) -> bool:
    """Whether this is a run folder or a store."""
    return any(os.access(f"{folder}/{marker}", os.F_OK) for marker in _OUR_MARKERS)


def in_bench(path: Path) -> bool:
    return "/.ber/bench/" in f"{path}/"


def _is_evaluation(path: Path, search: Search, named: bool) -> bool:
    """Evaluations cost money, so they are collected only from a named `.ber/bench`."""
    if not in_bench(path) or not may_have_a_format(path.name):
        return False
    if named:
        return True
    if not str(path.parent).endswith("/.ber/bench/evaluations") or path.name.startswith("."):
        return False
    return any(in_bench(folder) and path.is_relative_to(folder) for folder in search.named)


def _is_folder_file(path: Path, search: Search, named: bool) -> bool:
    if not (named and search.reads_named_files):
        return False
    return shows_a_folder_file(path)


def _is_suite(path: Path, search: Search, named: bool) -> bool:
    if named and search.reads_named_files:
        return True
    if in_bench(path) or not may_have_a_format(path.name):
        return False
    if search.patterns:
        if any(_matches(path.parts, _parts_of(pattern)) for pattern in search.patterns):
            return True
        likely = named
    elif f".{path.name}".rpartition(".")[0].endswith(".suite"):
        return True
    else:
        has_a_usual_name = path.name.startswith(("suite-", "suite_", "testcase"))
        likely = named or has_a_usual_name or _in_suites(path, search.project)
    if not likely:
        return False
    return shows_a_suite(path, named=named)


_FORMATS: tuple[tuple[str, str, Callable[[Path, Search, bool], bool]], ...] = (
    ("berbench.evaluation", "EvaluationFormat", _is_evaluation),
    ("folder", "FolderFormat", _is_folder_file),
    ("suite", "SuiteFormat", _is_suite),
)
"""Each format's module, its class, and its test of a file. The first that matches is used."""


def _in_suites(path: Path, project: Path | None) -> bool:
    """Whether a file is in a folder of suites. Folders above the project do not count."""
    folders = path.parts[:-1]
    if project and folders[: len(project.parts)] == project.parts:
        folders = folders[len(project.parts) - 1 :]
    return any(name == "suites" or name.endswith("_suites") for name in folders)


def _parts_of(pattern: str) -> list[str]:
    return [part for part in pattern.replace("\\", "/").split("/") if part not in ("", ".")]


def _matches(path: Sequence[str], pattern: Sequence[str]) -> bool:
    """Match from the right. `*` stays within a name, and `**` stands for any number of folders."""
    if not pattern:
        return True
    if pattern[-1] == "**":
        return any(_matches(path[:end], pattern[:-1]) for end in range(len(path) + 1))
    return bool(path) and fnmatchcase(path[-1], pattern[-1]) and _matches(path[:-1], pattern[:-1])


def shows_a_suite(path: Path, *, named: bool) -> bool:
    """Tell a suite from other data by its text and not by parsing, so a broken one is reported.

    A named file for `yb eval -c` counts, so that its user is told how to run it.
    """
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
