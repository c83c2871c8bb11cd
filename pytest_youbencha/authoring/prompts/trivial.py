"""Tells a change that is no task from one that alters what a program does."""

import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from pytest_youbencha.authoring.prompts.change import AROUND_THE_PROGRAM, Change, FileEdit
from pytest_youbencha.core.patch import FilePatch

_UPKEEP_TITLE = re.compile(
    r"""(chore|build|ci|deps|style|docs?|tests?|lint|perf)(\(.*\))?!?: | refactor | clean[ ]?up\b
    | (bump|upgrade|rename|reformat|simplify)\b
    | (add|fix|set[ ]?up|enable|run|apply|improve|increase)\w*[ ](\w+[ ]){0,2}
      (lint(er|ing)?|mypy|ruff|flake8|eslint|prettier|pre-commit|typos?|coverage|benchmarks?|ci
      |tests|type[ ](hints|annotations))\b""",
    re.IGNORECASE | re.VERBOSE,
)
_EMOJI = re.compile(r"^(:\w+:|\W)+")
_COMMENT = re.compile(r"\s*($|//|/\*|[#*](\s|/|$))")
_NO_PART_OF_A_CASE = re.compile(r"\s*($|#(?!\[)|//|(import|from|use)\b|.*\brequire\()")
_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%\S")
_SENTENCE = re.compile(r"[^\W\d_]+,? [^\W\d_]+")
_NO_PROSE = re.compile(
    r"[<>=*\\|^$]|^\W*(select|insert|update|delete|create|where)\b|\s--?\w", re.I
)


def signs_of_upkeep(title: str, reference: Sequence[FilePatch], tests: Sequence[FilePatch]) -> int:
    """Count the signs that a change keeps all behaviour."""
    signs = (
        bool(_UPKEEP_TITLE.match(_EMOJI.sub("", title))),
        not _adds_a_case(tests),
        not _changes_the_program(reference),
        _mostly_removes(reference) and _mostly_removes(tests),
    )
    return sum(signs)


def only_rewords(change: Change) -> bool:
    """Say whether the reference changes nothing but wording, case, comments or formatting."""
    files = change.program_files
    if not files or any(file.is_new or file.is_deleted or not file.body for file in files):
        return False
    if len(files) < len(change.reference_files) or any(file.changes_mode for file in files):
        return False
    return len(change.reference) == len(files) and all(map(_only_rewords, change.reference))


def _only_rewords(edit: FileEdit) -> bool:
    # The changed lines settle most cases, and reading the whole file is slow.
    old, new = ({w.value for w in side.words if w.kind != "text"} for side in (edit.old, edit.new))
    if any(name not in edit.old_text for name in new - old):
        return False
    for before, after in zip_longest(edit.old.parts(), edit.new.parts(), fillvalue=(False, "")):
        if before != after and not (before[0] and after[0] and _is_reworded(before[1], after[1])):
            return False
    return True


def _is_reworded(before: str, after: str) -> bool:
    if _PLACEHOLDER.findall(before) != _PLACEHOLDER.findall(after):
        return False
    if any(_NO_PROSE.search(text) for text in (before, after)):
        return False
    if before.casefold() == after.casefold():
        return True
    return all(_SENTENCE.search(text) for text in (before, after))


def _changes_the_program(reference: Iterable[FilePatch]) -> bool:
    """Say whether the reference changes more than comments, dependencies and tools' settings.

    A task's environment has the reference's dependencies already, so an upgrade is no task.
    """
    for file in reference:
        if file.path in AROUND_THE_PROGRAM:
            continue
        if file.is_binary or not all(_COMMENT.match(line, 1) for line in file.changed_lines()):
            return True
    return False


def _mostly_removes(files: Iterable[FilePatch]) -> bool:
    signs = [line[0] for file in files for line in file.changed_lines()]
    return signs.count("-") > 3 * signs.count("+") + 10


def _adds_a_case(tests: Iterable[FilePatch]) -> bool:
    """Say whether the tests grow by more than imports and comments."""
    lines = [line for file in tests for line in file.changed_lines()]
    signs = [line[0] for line in lines if not _NO_PART_OF_A_CASE.match(line, 1)]
    return signs.count("+") > signs.count("-")
