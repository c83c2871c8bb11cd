"""Says which format reads a file, and which folders hold no tests.

Every pytest run asks this of every path, so this module imports only the standard library, and a
format's module is imported when its first file is found. To add a kind of file, write a `Format`
and give it a row in `_FORMATS`.
"""

import os
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pytest_youbencha.formats.base import Format

_EXTENSIONS = (".yaml", ".yml", ".json")
_USUAL_FILES = (*_EXTENSIONS, ".py", ".pyc", ".md", ".txt", ".patch")
"""Names with these endings are taken to be files, which saves asking the disk."""
_OUR_MARKERS = (".youbencha.lock", "yb-store.json")
_OUR_FOLDERS = ("/.youbencha-workspace", "/.youbencha-eval", "/.ber/bench/tasks")
_NEVER_READ = ("._", ".#", ".youbencharc.", ".youbencha.")
"""macOS and editors leave the first two beside a file. The others are a project's defaults."""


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
    """A quick test of a file's name, which most files of a project fail."""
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
    from pytest_youbencha.formats.sniffing import shows_a_folder_file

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
    from pytest_youbencha.formats.sniffing import shows_a_suite

    return shows_a_suite(path, named=named)


_FORMATS: tuple[tuple[str, str, Callable[[Path, Search, bool], bool]], ...] = (
    ("berbench.evaluation", "EvaluationFormat", _is_evaluation),
    ("folder", "FolderFormat", _is_folder_file),
    ("suite", "SuiteFormat", _is_suite),
)
"""Each format's module, its class, and its test of a file. The first that matches is used."""


def _in_suites(path: Path, project: Path | None) -> bool:
    """Folders above a project do not count: it may itself lie under one called `suites`."""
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
