"""A task's reference and hidden tests as lint reads them: each file before and after its patch."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import Self

from pytest_youbencha.authoring.history import History
from pytest_youbencha.authoring.prompts.outlines.base import Definition, Outline, Word
from pytest_youbencha.authoring.prompts.outlines.other import TextOutline, TokenOutline
from pytest_youbencha.authoring.prompts.outlines.python import PythonOutline
from pytest_youbencha.authoring.prompts.outlines.typescript import TypeScriptOutline
from pytest_youbencha.core.patch import FilePatch, parse_patch
from pytest_youbencha.evaluators.verifier.file_kinds import JAVASCRIPT, PROSE, is_code
from pytest_youbencha.formats.berbench import fingerprint
from pytest_youbencha.formats.berbench.tasks import BenchTask
from pytest_youbencha.workspace.change import Globs

NAME = re.compile(r"[\w$]+")
_COMMENT = re.compile(r"(?<!\S)(#|//) .*")
_LONGEST_LINE = 10_000
AROUND_THE_PROGRAM = Globs(
    [
        *("/.*", "appveyor.yml", "Makefile", "tox.ini", "noxfile.py", "mypy.ini", "tsconfig*.json"),
        *("package.json", "pyproject.toml", "setup.py", "setup.cfg"),
        *("requirements*.txt", "/requirements/", "AUTHORS*", "CONTRIBUTORS*", "LICENSE*"),
        *("go.mod", "go.sum", "Cargo.toml", "*.lock", "package-lock.json", "pnpm-lock.yaml"),
    ]
)
"""Dependencies, and the settings of CI, linters and other tools."""


@dataclass
class FileEdit:
    path: str
    is_new: bool = False
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    added: set[int] = field(default_factory=set)
    """Indexes into `after`."""
    removed: set[int] = field(default_factory=set)
    """Indexes into `before`."""

    @classmethod
    def of(cls, file: FilePatch, base: str) -> Self:
        """Apply a patch. If the file's text is not known, it is its hunks alone."""
        edit = cls(file.path, file.is_new)
        lines = base.replace("\r\n", "\n").split("\n")
        for hunk in file.hunks():
            edit._keep(lines[len(edit.before) : hunk.old.start])
            for line in hunk.lines:
                if line.startswith("+"):
                    edit.added.add(len(edit.after))
                    edit.after.append(line[1:])
                elif line.startswith("-"):
                    edit.removed.add(len(edit.before))
                    edit.before.append(line[1:])
                else:
                    edit._keep([line[1:]])
        edit._keep(lines[len(edit.before) :])
        return edit

    @cached_property
    def old(self) -> Outline:
        return _outline(self.path, self.before, self.removed)

    @cached_property
    def new(self) -> Outline:
        return _outline(self.path, self.after, self.added)

    @cached_property
    def old_text(self) -> str:
        return "\n".join(self.before)

    @cached_property
    def new_lines(self) -> list[str]:
        """The added lines that were not in the file before, with their white space folded."""
        old = {" ".join(line.split()) for line in self.before}
        added = (" ".join(self.after[index].split()) for index in sorted(self.added))
        return [line for line in added if line not in old]

    @cached_property
    def changed_definitions(self) -> list[Definition]:
        return [each for each in self.new.definitions if self.new.is_changed(each.lines)]

    def earlier(self, definition: Definition) -> list[Definition]:
        """Return what had this definition's name before: nothing, or one for each overload."""
        place = (definition.container, definition.name)
        return [each for each in self.old.definitions if (each.container, each.name) == place]

    def _keep(self, lines: list[str]) -> None:
        self.before += lines
        self.after += lines


class Change:
    """It reads from the repository only what is asked for, and only once."""

    def __init__(self, reference: bytes, tests: bytes, history: History | None, base: str) -> None:
        self.reference_files = [f for f in parse_patch(reference) if f.path not in PROSE]
        self.test_files = [f for f in parse_patch(tests) if f.path not in PROSE]
        self._history = history
        self._base = base
        self._in_base: dict[str, bool] = {}

    @classmethod
    def of(cls, task: BenchTask) -> Self:
        history = History.at(task.bench.clone) if task.bench.clone else None
        base = history and task.source.commit and history.git.commit_of(task.source.commit)
        reference = fingerprint.of_file(task.values.reference_patch)
        tests = fingerprint.of_file(task.values.verify.tests_patch)
        return cls(reference, tests, history if base else None, base or "")

    @cached_property
    def program_files(self) -> list[FilePatch]:
        return [file for file in self.reference_files if file.path not in AROUND_THE_PROGRAM]

    @cached_property
    def reference(self) -> list[FileEdit]:
        return self._edits(self.program_files)

    @cached_property
    def tests(self) -> list[FileEdit]:
        return self._edits(self.test_files)

    @cached_property
    def test_words(self) -> list[Word]:
        """Those on the lines that the tests add."""
        return [word for edit in self.tests for word in edit.new.words]

    @cached_property
    def in_old_tests(self) -> set[str]:
        """The names in the hidden tests' files as they were, less those in comments."""
        return set(NAME.findall(_COMMENT.sub("", "\n".join(edit.old_text for edit in self.tests))))

    @cached_property
    def in_new_tests(self) -> set[str]:
        """The names on the lines that the tests add, those in their texts included."""
        return set(NAME.findall(" ".join(f"{w.module} {w.value}" for w in self.test_words)))

    def in_base(self, text: str, *, anywhere: bool = True) -> bool:
        """Say whether the changed files, or any, had this text. A name counts only if whole."""
        if any(holds(edit.old_text, text) for edit in (*self.reference, *self.tests)):
            return True
        if not (anywhere and self._history) or "\0" in text:
            return False
        if text not in self._in_base:
            is_name = text.isidentifier()
            self._in_base[text] = self._history.contains(self._base, text, whole_word=is_name)
        return self._in_base[text]

    def _edits(self, files: list[FilePatch]) -> list[FileEdit]:
        edits = []
        for file in files:
            is_minified = any(len(line) > _LONGEST_LINE for line in file.changed_lines())
            if file.body and not (file.is_deleted or is_minified):
                base = ""
                if self._history and not file.is_new:
                    base = self._history.text(self._base, file.renamed_from or file.path)
                edits.append(FileEdit.of(file, base))
        return edits


def holds(text: str, part: str) -> bool:
    """Say whether `part` is in `text`, and not only as a piece of a longer name."""
    if part not in text:
        return False
    if not NAME.fullmatch(part):
        return True
    return bool(re.search(rf"(?<![\w$]){re.escape(part)}(?![\w$])", text))


def _outline(path: str, lines: list[str], changed: Collection[int]) -> Outline:
    suffix = PurePosixPath(path).suffix
    lines = [line.removeprefix("\ufeff") for line in lines[:1]] + lines[1:]
    if not is_code(path):
        return TextOutline(lines, changed)
    if suffix in JAVASCRIPT:
        return TypeScriptOutline(lines, changed, has_jsx=not suffix.endswith("ts"))
    if suffix in (".py", ".pyi"):
        try:
            return PythonOutline(lines, changed)
        except (SyntaxError, ValueError, RecursionError):
            # It is for another version of Python, or only its hunks are known.
            pass
    return TokenOutline(lines, changed, suffix)
