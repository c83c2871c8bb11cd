"""Finds what in a prompt gives the answer away, and removes the pointers among it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from pytest_youbencha.authoring.harvest.forge.address import Address
from pytest_youbencha.authoring.harvest.split import is_prose
from pytest_youbencha.formats.berbench import fingerprint
from pytest_youbencha.formats.berbench.tasks import BenchTask

REMOVED = "[removed]"
_SHORTEST_LINE = 24
_SHORTEST_FIX = 8
_REST_OF_URL = r"(?:[^\s<>()\[\]\"'`]*[^\s<>()\[\]\"'`.,;:!?])?"
_PULL_REQUEST_URL = re.compile(r"(?P<repo>.*?)(?:/-)?/(?:pull|merge_requests)/(?P<number>\d+)")
_NOT_THE_FIX = re.compile(r"(from \S+ )?import |#|//|/?\*|\"\"\"")
_TEST_NAME = re.compile(r"\b(?:def|func|fn) ((?:test_|Test)\w{4,})")


@dataclass(frozen=True)
class Leak:
    line: int
    cause: str
    removable: bool = False


@dataclass(frozen=True)
class Pointers:
    """What leads to the real fix."""

    patterns: dict[str, re.Pattern[str]]

    @classmethod
    def to(
        cls, pull_request: str | None, commit: str | None, where: Iterable[Address | None]
    ) -> Self:
        url = _PULL_REQUEST_URL.match(pull_request or "")
        number = url["number"] if url else (pull_request or "").lstrip("#!")
        addresses = {a for a in (*where, url and Address.of_remote(url["repo"])) if a}
        patterns = {}
        if addresses:
            hosts = (
                "|".join(re.escape(a.host) for a in addresses) + r"|[\w.-]*githubusercontent\.com"
            )
            paths = "|".join(re.escape(a.path) for a in addresses)
            start = rf"(?:[a-z+]+://)?(?:git@|www\.|api\.)?(?:{hosts})[:/](?:repos/|raw/)?"
            patterns["the repository's URL"] = rf"{start}(?:{paths})(?![\w-]){_REST_OF_URL}"
        if number.isdigit():
            words = r"\b(?:PR|MR|GH|(?:pull|merge)[ _]requests?|pull)[ /-]?[#!]?"
            patterns["the fix's pull request"] = rf"(?:{words}|(?<!&)[#!]){number}\b"
        if commit and len(commit) >= 7:
            patterns["the fix's commit"] = rf"\b{commit[:7]}[0-9a-f]{{0,33}}\b"
        return cls({name: re.compile(text, re.IGNORECASE) for name, text in patterns.items()})

    @classmethod
    def of(cls, task: BenchTask) -> Self:
        source = task.values.source
        where = (Address.of_remote(task.source.repo), Address.of(task.bench))
        return cls.to(source.pull_request, source.fix_commit, where)

    def leaks(self, prompt: str) -> Iterator[Leak]:
        for number, line in enumerate(prompt.split("\n"), 1):
            for name, pattern in self.patterns.items():
                for found in pattern.finditer(line):
                    yield Leak(number, f"names {name}: {found[0]}", removable=True)
                line = pattern.sub("", line)

    def removed_from(self, prompt: str) -> str:
        for pattern in self.patterns.values():
            prompt = pattern.sub(REMOVED, prompt)
        return prompt


def lint(task: BenchTask) -> list[Leak]:
    reference = fingerprint.of_file(task.values.reference_patch).decode(errors="replace")
    tests = fingerprint.of_file(task.values.verify.tests_patch).decode(errors="replace")
    new_code = [line for line in _new_lines(reference) if not _NOT_THE_FIX.match(line)]
    telling = [line for line in new_code if len(line) >= _SHORTEST_LINE]
    short = [line for line in new_code if len(line) >= _SHORTEST_FIX]
    names = [name for line in _new_lines(tests) for name in _TEST_NAME.findall(line)]
    lines = [" ".join(line.split()) for line in task.prompt.split("\n")]
    # A short line tells nothing, unless the prompt holds every line of the fix.
    if all(any(code in line for line in lines) for code in short):
        telling = short
    leaks = list(Pointers.of(task).leaks(task.prompt))
    for number, line in enumerate(lines, 1):
        if code := next((code for code in telling if code in line), None):
            leaks.append(Leak(number, f"quotes a line of the reference patch: {code}"))
        for name in (name for name in names if re.search(rf"\b{name}\b", line)):
            leaks.append(Leak(number, f"names a hidden test: {name}"))
    return sorted(leaks, key=lambda leak: leak.line)


def _new_lines(patch: str) -> list[str]:
    """Lines that a patch adds to code, and that were not there before."""
    added: dict[str, None] = {}
    old = set()
    in_prose = False
    for line in patch.split("\n"):
        text = " ".join(line[1:].split())
        if line.startswith("+++ "):
            in_prose = is_prose(line[4:].strip('"\t').removeprefix("b/"))
        elif line.startswith("+") and not in_prose:
            added[text] = None
        elif line.startswith(("-", " ")):
            old.add(text)
    return [text for text in added if text not in old]
