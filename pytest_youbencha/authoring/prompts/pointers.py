"""What in a prompt leads to the real fix: its pull request, its commit and its repository."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from pytest_youbencha.authoring.forge.address import Address
from pytest_youbencha.formats.berbench.tasks import BenchTask

REMOVED = "[removed]"
_REST_OF_URL = r"(?:[^\s<>()\[\]\"'`]*[^\s<>()\[\]\"'`.,;:!?])?"
_PULL_REQUEST_URL = re.compile(r"(?P<repo>.*?)(?:/-)?/(?:pull|merge_requests)/(?P<number>\d+)")


@dataclass(frozen=True)
class Pointers:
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

    def found_in(self, prompt: str) -> Iterator[tuple[int, str]]:
        """Yield each pointer's line, and what it names."""
        for number, line in enumerate(prompt.split("\n"), 1):
            for name, pattern in self.patterns.items():
                for found in pattern.finditer(line):
                    yield number, f"names {name}: {found[0]}"
                line = pattern.sub("", line)

    def removed_from(self, prompt: str) -> str:
        for pattern in self.patterns.values():
            prompt = pattern.sub(REMOVED, prompt)
        return prompt
