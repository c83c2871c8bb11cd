"""Finds what makes a task unfair: it cannot be passed from its prompt, or gives itself away."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

from pytest_youbencha.authoring.prompts import interface, thin, trivial
from pytest_youbencha.authoring.prompts.change import Change, holds
from pytest_youbencha.authoring.prompts.pointers import Pointers
from pytest_youbencha.authoring.prompts.telling import Telling
from pytest_youbencha.core.words import some
from pytest_youbencha.formats.berbench.tasks import BenchTask

Kind = Literal["trivial", "private", "thin", "telling", "missing", "pointer"]

_MOST_LISTED = 5
_MARKUP = re.compile(r"</?[a-z]\w*[ >]|\w=\"")


@dataclass(frozen=True)
class Finding:
    kind: Kind
    cause: str
    line: int | None = None
    """None for something that is on no line of the prompt."""

    @property
    def fixable(self) -> bool:
        return self.kind in ("missing", "pointer")

    @property
    def is_about_the_change(self) -> bool:
        """Whether it stays, whatever the prompt says."""
        return self.kind in ("trivial", "private")

    def __str__(self) -> str:
        if self.line is None:
            return f"the prompt {self.cause}"
        return f"the prompt's line {self.line} {self.cause}"


class Linter:
    """Reads a change once, and checks any prompt against it."""

    def __init__(self, change: Change, pointers: Pointers) -> None:
        self._change = change
        self._pointers = pointers

    @classmethod
    def of(cls, task: BenchTask) -> Self:
        return cls(Change.of(task), Pointers.of(task))

    def findings(self, prompt: str) -> Iterator[Finding]:
        """Yield the findings. Those that are cheapest to find come first."""
        message = interface.without_section(prompt.replace("\r\n", "\n"))
        if why := thin.why_thin(message, thin.size_of(self._change.program_files)):
            yield Finding("thin", f"is too thin: {why}")
        yield from self.findings_about_the_change(message.strip().partition("\n")[0])
        for line, cause in Telling(self._change, self._needs).found_in(message):
            yield Finding("telling", cause, line)
        yield from self._left_to_the_list(message)
        for line, cause in self._pointers.found_in(prompt):
            yield Finding("pointer", cause, line)
        for need in self._missing(prompt):
            lacks = f"{need.what} `{need.text}`"
            if holds(prompt, need.text):
                lacks = f"the form or the place of `{need.text}`"
            yield Finding("missing", f"lacks {lacks}, which the hidden tests need")

    def findings_about_the_change(self, title: str) -> Iterator[Finding]:
        change = self._change
        if change.reference_files and change.test_files:
            if trivial.signs_of_upkeep(title, change.reference_files, change.test_files) > 1:
                yield Finding("trivial", "is for upkeep, to judge by its title, tests and files")
            elif trivial.only_rewords(change):
                cause = "is for a change of nothing but wording, case, comments or formatting"
                yield Finding("trivial", cause)
        for need in self._needs:
            if need.why_private:
                cause = (
                    f"cannot be fair: the hidden tests rely on `{need.text}`, {need.why_private}"
                )
                yield Finding("private", cause)

    def mended(self, prompt: str) -> str:
        """Return the prompt without pointers to the fix, and with what the hidden tests need."""
        prompt = self._pointers.removed_from(prompt)
        if not (missing := self._missing(prompt)):
            return prompt
        newline = "\r\n" if "\r\n" in prompt else "\n"
        return prompt.rstrip() + f"\n\n{interface.section(missing)}\n".replace("\n", newline)

    @cached_property
    def _needs(self) -> list[interface.Need]:
        return interface.needs(self._change)

    def _missing(self, prompt: str) -> list[interface.Need]:
        return [need for need in self._needs if not need.is_in(prompt)]

    def _left_to_the_list(self, message: str) -> Iterator[Finding]:
        """Find what the Interface section can list but not explain."""
        unexplained = {need.text for need in self._needs if not holds(message, need.text)}
        markup = sorted(filter(_MARKUP.search, unexplained))
        if markup:
            yield Finding("thin", f"is too thin: the tests match exact markup, as `{markup[0]}`")
        elif len(unexplained) > min(_MOST_LISTED, max(len(thin.telling_words(message)), 2)):
            listed = some(sorted(unexplained), 3)
            yield Finding("thin", f"is too thin: it says nothing of {listed}, which the tests need")


def lint(task: BenchTask) -> list[Finding]:
    """Return a task's findings, those on a line of its prompt first."""
    found = dict.fromkeys(Linter.of(task).findings(task.prompt))
    return sorted(found, key=lambda finding: (finding.line is None, finding.line or 0))
