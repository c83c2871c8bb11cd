"""Finds what makes a prompt unfair: it gives the answer away, or leaves out what the tests need."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from pytest_youbencha.authoring.file_edits import FileEdit, file_edits
from pytest_youbencha.authoring.history import History
from pytest_youbencha.authoring.prompts import interface
from pytest_youbencha.authoring.prompts.pointers import Pointers
from pytest_youbencha.core.words import some
from pytest_youbencha.evaluators.verifier.file_kinds import PROSE
from pytest_youbencha.formats.berbench import fingerprint
from pytest_youbencha.formats.berbench.tasks import BenchTask

_SHORTEST_LINE = 24
_SHORTEST_FIX = 8
_NOT_THE_FIX = re.compile(r"(from \S+ )?import |#|//|/?\*|\"\"\"")
_TEST_NAME = re.compile(r"\b(?:def|func|fn) ((?:test_|Test)\w{4,})")
_WRITTEN_AS_CODE = re.compile(r"`[^`]+`|\w+(?:\.\w+)+|\w+(?=\()|\w*_\w+|\b[a-z]+[A-Z]\w*")


@dataclass(frozen=True)
class Finding:
    line: int | None
    """None for something that the prompt lacks."""
    cause: str
    fixable: bool = False

    def __str__(self) -> str:
        if self.line is None:
            return f"the prompt {self.cause}"
        return f"the prompt's line {self.line} {self.cause}"


class Linter:
    """Reads a task's patches once, and checks any prompt against them."""

    def __init__(self, task: BenchTask) -> None:
        self._task = task
        self._history = History.at(task.bench.clone) if task.bench.clone else None
        self._base = ""
        if self._history and task.source.commit:
            self._base = self._history.git.commit_of(task.source.commit) or ""

    def findings(self, prompt: str) -> list[Finding]:
        pointers = Pointers.of(self._task).found_in(prompt)
        found = [Finding(line, cause, fixable=True) for line, cause in pointers]
        lines = [" ".join(line.split()) for line in prompt.split("\n")]
        quoted = list(self._quoted_lines(lines))
        found += [*(quoted or self._told_in_words(lines)), *self._named_tests(lines)]
        found.sort(key=lambda finding: finding.line or 0)
        for need in self.missing(prompt):
            what = "the name" if need.is_name else "the text"
            cause = f"lacks {what} `{need.text}`, which the hidden tests need"
            found.append(Finding(None, cause, fixable=True))
        return found

    def missing(self, prompt: str) -> list[interface.Need]:
        return [need for need in self._needs if not need.is_in(prompt)]

    def mended(self, prompt: str) -> str:
        """Return the prompt without pointers to the fix, and with what the hidden tests need."""
        prompt = Pointers.of(self._task).removed_from(prompt)
        if not (missing := self.missing(prompt)):
            return prompt
        newline = "\r\n" if "\r\n" in prompt else "\n"
        return prompt.rstrip() + f"\n\n{interface.section(missing)}\n".replace("\n", newline)

    @cached_property
    def _reference(self) -> list[FileEdit]:
        return self._edits(fingerprint.of_file(self._task.values.reference_patch))

    @cached_property
    def _tests(self) -> list[FileEdit]:
        return self._edits(fingerprint.of_file(self._task.values.verify.tests_patch))

    @cached_property
    def _needs(self) -> list[interface.Need]:
        return interface.needs(self._reference, self._tests, self._in_base)

    def _edits(self, patch: bytes) -> list[FileEdit]:
        edits = file_edits(patch, self._read_base)
        return [edit for edit in edits if edit.path not in PROSE]

    def _read_base(self, path: str) -> str:
        return self._history.text(self._base, path) if self._history and self._base else ""

    def _in_base(self, text: str, whole_word: bool) -> bool:
        if not (self._history and self._base):
            return False
        return self._history.contains(self._base, text, whole_word=whole_word)

    def _quoted_lines(self, lines: list[str]) -> Iterator[Finding]:
        needed = [need.description for need in self._needs]
        code = [
            line
            for line in _new_lines(self._reference)
            # A signature that the tests need is part of the question, not of the answer.
            if not _NOT_THE_FIX.match(line) and not any(line.rstrip(" :{,") in n for n in needed)
        ]
        telling = [line for line in code if len(line) >= _SHORTEST_LINE]
        short = [line for line in code if len(line) >= _SHORTEST_FIX]
        # A short line tells nothing, unless the prompt holds every line of the fix.
        if all(any(each in line for line in lines) for each in short):
            telling = short
        for number, line in enumerate(lines, 1):
            if quoted := next((each for each in telling if each in line), None):
                yield Finding(number, f"quotes a line of the reference patch: {quoted}")

    def _told_in_words(self, lines: list[str]) -> Iterator[Finding]:
        """Find the names that the fix starts to use, and that the tests do not."""
        means = {name for edit in self._reference for name in _new_names(edit)}
        means -= {t.value for e in self._tests for t in e.tokens_after if e.is_added(t)}
        for need in self._needs:
            means -= set(re.findall(r"\w+", need.description))
        named: dict[str, int] = {}
        for number, line in enumerate(lines, 1):
            for word in re.findall(r"\w+", " ".join(_WRITTEN_AS_CODE.findall(line))):
                if word in means:
                    named.setdefault(word, number)
        if named and len(named) * 2 >= len(means):
            cause = f"tells the fix in the words of the reference patch: {some(list(named), 5)}"
            yield Finding(min(named.values()), cause)

    def _named_tests(self, lines: list[str]) -> Iterator[Finding]:
        names = [name for line in _new_lines(self._tests) for name in _TEST_NAME.findall(line)]
        for number, line in enumerate(lines, 1):
            for name in names:
                if re.search(rf"\b{name}\b", line):
                    yield Finding(number, f"names a hidden test: {name}")


def lint(task: BenchTask) -> list[Finding]:
    return Linter(task).findings(task.prompt)


def _new_lines(edits: list[FileEdit]) -> list[str]:
    """Return the lines that were not in their file before, with their white space folded."""
    lines = []
    for edit in edits:
        old = {" ".join(line.split()) for line in edit.before}
        added = (" ".join(edit.after[index].split()) for index in sorted(edit.added))
        lines += [line for line in added if line not in old]
    return lines


def _new_names(edit: FileEdit) -> set[str]:
    added = {t.value for t in edit.tokens_after if t.kind == "name" and t.line in edit.added}
    return added - {t.value for t in edit.tokens_before if t.line in edit.removed}
