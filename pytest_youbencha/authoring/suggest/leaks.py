"""Finds what an edit of the instructions gives away of a task: its fix, its tests or its names.

What the instructions say already is no leak, and neither is a name that several tasks share.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pytest_youbencha.core.patch import FilePatch, parse_patch
from pytest_youbencha.core.trial import Task
from pytest_youbencha.evaluators.verifier.file_kinds import PROSE

_SHORTEST_LINE = 20
_SHORTEST_FIX = 8
_WORDS_OF_A_QUOTATION = 8
_TELLS_NOTHING = re.compile(r"(from \S+ )?import |@|#|//|/?\*|\"\"\"")
_DEFINED = re.compile(
    r"\b(?:def|class|function|func|fn|struct|interface|enum|const) (?:\([^)]*\) )?([A-Za-z_]\w+)"
)
_TEST_TITLE = re.compile(r"\b(?:it|test)\(\s*(['\"`])(.{12,}?)\1")
_LOOKS_LIKE_CODE = re.compile(r"\b(?!__)(?:\w*[A-Za-z]_\w+|_\w+|[A-Za-z]*[a-z][A-Z]\w*)")
_NO_ORDINARY_WORD = re.compile(r"[\d._-]")


class Leaks:
    def __init__(self, tasks: Sequence[Task], references: Mapping[str, bytes], known: str) -> None:
        """`known` is the text of today's instructions.

        `references` has, by task, the patches of references that are a commit or a folder.
        """
        self._known = _folded(known)
        self._tasks = tasks
        self._clues = {t.name: dict(_clues(t, references.get(t.name, b""))) for t in tasks}
        self._names = {t.name: dict(_names(t, references.get(t.name, b""))) for t in tasks}
        self._fixes = {t.name: _new_lines(_fix_of(t, references.get(t.name, b""))) for t in tasks}
        self._quotations = {task.name: _quotations(task.prompt) for task in tasks}

    def found_in(self, text: str) -> str | None:
        """Say what the text gives away, if anything."""
        folded, quoted = _folded(text), _quotations(text) - _quotations(self._known)
        owners = Counter(name for names in self._names.values() for name in names)
        owners.update(words for each in self._quotations.values() for words in each)
        for task in self._tasks:
            own = {name: what for name, what in self._names[task.name].items() if owners[name] == 1}
            for clue, what in (self._clues[task.name] | own).items():
                if _has(folded, clue) and not _has(self._known, clue):
                    return f"it has {what} of {task.name}: {clue}"
            # A short line tells nothing, unless the text holds every line of the fix.
            fix = [line for line in self._fixes[task.name] if len(line) >= _SHORTEST_FIX]
            if fix and all(_has(folded, line) and not _has(self._known, line) for line in fix):
                return f"it has the whole fix of {task.name}: {fix[0]}"
            for words in sorted(quoted & self._quotations[task.name]):
                if owners[words] == 1:
                    return f"it quotes the prompt of {task.name}: {words}"
        return None


def _clues(task: Task, reference: bytes) -> Iterator[tuple[str, str]]:
    """Yield the texts that give a task away, each with what it is."""
    if _NO_ORDINARY_WORD.search(task.name):
        yield task.name, "the name"
    if re.fullmatch(r"[0-9a-f]{7,}", task.source.commit or ""):
        yield task.source.commit or "", "the commit"
    for what, files in (("fix", _fix_of(task, reference)), ("hidden tests", _tests_of(task))):
        for line in _new_lines(files):
            if len(line) >= _SHORTEST_LINE:
                yield line, f"a line of the {what}"
            for _, title in _TEST_TITLE.findall(line):
                yield title, "the title of a hidden test"


def _names(task: Task, reference: bytes) -> Iterator[tuple[str, str]]:
    """Yield the names that the answer brings in, and those that both it and the prompt use."""
    asked_about = set(_LOOKS_LIKE_CODE.findall(task.prompt))
    for what, files in (("fix", _fix_of(task, reference)), ("hidden tests", _tests_of(task))):
        for file in files:
            if file.is_new and not posixpath.basename(file.path).startswith(("__", "index.")):
                yield posixpath.basename(file.path), f"a new file of the {what}"
            defined = set(_DEFINED.findall("\n".join(_new_lines([file]))))
            for name in sorted(set(_LOOKS_LIKE_CODE.findall(file.body)) & (defined | asked_about)):
                yield name, f"a name from the {what}"
            for name in sorted(defined):
                # An ordinary word counts only where it is written as code.
                yield from ((form, f"a name from the {what}") for form in (f"`{name}`", f"{name}("))


def _fix_of(task: Task, reference: bytes) -> list[FilePatch]:
    path = task.reference_path
    files = parse_patch(path.read_bytes() if path and path.is_file() else reference)
    return [file for file in files if file.path not in PROSE]


def _tests_of(task: Task) -> list[FilePatch]:
    patches = (check.config.get("tests_patch") for check in task.checks)
    return [f for path in patches if isinstance(path, Path) for f in parse_patch(path.read_bytes())]


def _new_lines(files: Sequence[FilePatch]) -> list[str]:
    """Return the lines of code that the patches add, and show nowhere as old."""
    lines = []
    for file in files:
        signed = [(line[0], _folded(line[1:])) for hunk in file.hunks() for line in hunk.lines]
        old = {text for sign, text in signed if sign != "+"}
        lines += [text for _, text in signed if text not in old and not _TELLS_NOTHING.match(text)]
    return lines


def _quotations(text: str) -> set[str]:
    words = re.findall(r"\w+", text.lower())
    starts = range(len(words) - _WORDS_OF_A_QUOTATION + 1)
    return {" ".join(words[start : start + _WORDS_OF_A_QUOTATION]) for start in starts}


def _has(text: str, clue: str) -> bool:
    if clue not in text:
        return False
    start = r"(?<!\w)" if re.match(r"\w", clue) else ""
    end = r"(?!\w)" if re.search(r"\w\Z", clue) else ""
    return re.search(start + re.escape(clue) + end, text) is not None


def _folded(text: str) -> str:
    return " ".join(text.split())
