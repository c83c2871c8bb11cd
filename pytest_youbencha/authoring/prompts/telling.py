"""Finds where a prompt gives the answer away."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import PurePosixPath

from pytest_youbencha.authoring.prompts.change import NAME, Change, holds
from pytest_youbencha.authoring.prompts.interface import Need
from pytest_youbencha.core.words import some
from pytest_youbencha.evaluators.verifier.file_kinds import JAVASCRIPT

_SHORTEST_LINE = 24
_SHORTEST_FIX = 8
_NOT_THE_FIX = re.compile(r"(from \S+ )?import |#|//|/?\*|\"\"\"")
_TEST_NAME = re.compile(r"\b(?:def|func|fn) ((?:test_|Test)\w{4,})")
_WRITTEN_AS_CODE = re.compile(
    r"`[^`]+`|\w+(?:\.\w+)+|\w+(?=\()|\w*_\w+|\b[a-z]+[A-Z]\w*|\b[A-Z][a-z]+[A-Z]\w*"
)
# A report may show code and a traceback, which name the inside of the program and tell nothing.
_EXAMPLE = re.compile(r"^ *```.*?^ *```|^(?: {4}|\t| *File \"| +at )[^\n]*", re.M | re.S)
_SENTENCE = re.compile(r"\S.*?(?:[.!?](?=\s)|(?=\n\s*\n|\n\s*[-*] )|\Z)", re.DOTALL)
_EDITS = re.compile(
    r"""\b(us(e|es|ed|ing)|call(s|ed|ing)?|replac\w+|switch\w*|mov(e|es|ed|ing)|wrap\w*|strip\w*
    |pass(es|ed|ing)?|set(s|ting)?|check(s|ed|ing)?|add(s|ed|ing)?|guard\w*|extract\w*
    |missing|forg[eo]t\w*|because|delegat\w+|rout(e|ed|es)[ ]through|did[ ]not|didn't)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_ORDERS = re.compile(r"\W*(\S+: )?(switch|replace|use|reuse|call|wrap)\b", re.IGNORECASE)
_PRESCRIBES = re.compile(
    r"""(fall[ ]back|collapse|make(?![ ]sure)|mirror|replace|switch|(re)?use|wrap|strip|guard|move
    |call|pass|skip|match|copy|cache|catch|compare|convert|escape|normali[sz]e|store|track)[ ]""",
    re.IGNORECASE | re.VERBOSE,
)
_FUNCTION_OF_A_HUNK = re.compile(r"^@@ .*? @@ .*?(\w+)\(", re.MULTILINE)
_EXCEPTION = re.compile(r"[A-Z]\w*(Error|Exception|Warning)")
_PRIVATE = re.compile(r"_[a-zA-Z]")
_NARRATES = re.compile(
    r"""\b(to[ ](fix|solve|avoid|address)[ ](this|it|that)
    |the[ ](fix|solution)[ ](is|was|here|\w+s)\b
    |(fix|solv|resolv|address)\w*[ ]([^.\n]{0,80}[ ])?by[ ]\w+ing|(new|old)[ ]approach|root[ ]cause
    |to[ ]achieve|(been|was|is)[ ](fixed|changed|corrected)[ ](from|to))\b""",
    re.IGNORECASE | re.VERBOSE,
)


class Telling:
    def __init__(self, change: Change, needs: Sequence[Need]) -> None:
        self._change = change
        self._needed = [need.line for need in needs]

    def found_in(self, message: str) -> Iterator[tuple[int, str]]:
        """Yield each line that tells, and how. Of the ways to tell the fix, the plainest counts."""
        lines = [" ".join(line.split()) for line in message.split("\n")]
        yield from list(self._quoted_lines(lines)) or [*self._told_in_words(message)][:1]
        new_tests = "\n".join(line for edit in self._change.tests for line in edit.new_lines)
        for name in _TEST_NAME.findall(new_tests):
            for number, line in enumerate(lines, 1):
                if holds(line, name):
                    yield number, f"names a hidden test: {name}"

    def _quoted_lines(self, lines: list[str]) -> Iterator[tuple[int, str]]:
        telling, short = [], []
        for edit in self._change.reference:
            for index in sorted(edit.added):
                whole = " ".join(edit.after[index].split())
                line = whole.rstrip(" :{,;")
                # What the tests need is part of the question, not of the answer.
                if len(line) < _SHORTEST_FIX or _NOT_THE_FIX.match(line) or self._is_needed(line):
                    continue
                short.append(line)
                if len(line) >= _SHORTEST_LINE and whole in edit.new_lines:
                    telling.append(line)
        # A short line tells nothing, unless the prompt holds every line of the fix.
        if all(any(each in line for line in lines) for each in short):
            telling = short
        for number, line in enumerate(lines, 1):
            if quoted := next((each for each in telling if each in line), None):
                yield number, f"quotes a line of the reference patch: {quoted}"

    def _is_needed(self, line: str) -> bool:
        line = re.sub(r"[\s\"']", "", line)
        return any(line in re.sub(r"[\s\"']", "", needed) for needed in self._needed)

    def _told_in_words(self, message: str) -> Iterator[tuple[int, str]]:
        prose = _EXAMPLE.sub(lambda found: "\n" * found[0].count("\n"), message)
        means = [name for name in _code_in(message) if name in self._means]
        if means and len(means) * 2 >= len(self._means):
            first = message[: message.index(means[0])].count("\n") + 1
            yield first, f"tells the fix in the words of the reference patch: {some(means, 5)}"
        for sentence in _SENTENCE.finditer(prose):
            number = prose[: sentence.start()].count("\n") + 1
            text = " ".join(sentence[0].split())
            inside = [name for name in _code_in(text) if name in self._inside]
            inside += (name for name in self._files if name in text)
            if own := [name for name in inside if name in self._helpers or _PRIVATE.match(name)]:
                yield number, f"tells the fix: it names {some(own, 5)}, which no test needs"
            elif inside and _EDITS.search(_WRITTEN_AS_CODE.sub("", text)):
                yield number, f"tells the fix: it says where and how, with {some(inside, 5)}"
            elif _ORDERS.match(text) and (
                called := [n for n in _code_in(text) if n in self._calls]
            ):
                yield number, f"tells the fix: it says to use {some(called, 5)}"
            elif narrates := _NARRATES.search(text):
                yield number, f'tells the fix: it explains it, after "{narrates[0]}"'
            elif (order := _PRESCRIBES.match(text)) and _follows_a_sentence(
                prose, sentence.start()
            ):
                yield number, f'tells the fix: it goes on from the cause to "{order[0]}..."'
        if len(files := [name for name in self._files if name in prose]) > 1:
            first = prose[: min(map(prose.index, files))].count("\n") + 1
            yield first, f"tells the fix: it lists the files to edit: {some(files, 5)}"

    @cached_property
    def _outside(self) -> set[str]:
        """The names that a prompt may have to give."""
        return self._change.in_new_tests | set(NAME.findall(" ".join(self._needed)))

    @cached_property
    def _means(self) -> set[str]:
        """The names that the fix starts to use, and that the tests do not."""
        means: set[str] = set()
        for edit in self._change.reference:
            added = {word.value for word in edit.new.words if word.kind not in ("text", "number")}
            means |= added - {word.value for word in edit.old.words}
        return means - self._outside - {"", "self"}

    @cached_property
    def _calls(self) -> set[str]:
        """The functions of the project that the fix starts to call, even if the tests do too."""
        calls: set[str] = set()
        for edit in self._change.reference:
            added = {word.value for word in edit.new.words if word.call}
            calls |= added - {word.value for word in edit.old.words}
        return calls - set(NAME.findall(" ".join(self._needed)))

    @cached_property
    def _helpers(self) -> set[str]:
        """The functions that the fix adds for its own use."""
        helpers = set()
        for edit in self._change.reference:
            for each in edit.changed_definitions:
                is_new = each.kind == "function" and not edit.earlier(each)
                if is_new and each.name in self._means and not each.name.endswith("__"):
                    helpers.add(each.name)
        return helpers

    @cached_property
    def _inside(self) -> set[str]:
        """The names in and around the changed lines that the tests' files know nothing of."""
        names = set(self._means)
        for file in self._change.program_files:
            if not file.path.endswith((".py", *JAVASCRIPT)):
                names.update(_FUNCTION_OF_A_HUNK.findall(file.body))
        known = self._outside | self._change.in_old_tests
        for edit in self._change.reference:
            for word in (*edit.old.words, *edit.new.words):
                # A report may well name the exception that it meets.
                if word.kind in ("name", "member") and not _EXCEPTION.fullmatch(word.value):
                    names.add(word.value)
            edited = [each for each in edit.old.definitions if edit.old.is_changed(each.lines)]
            for each in (*edited, *edit.changed_definitions):
                # Users reach a special method through its class.
                is_reached = each.name.endswith("__") and each.container in known
                if each.kind in ("function", "value") and not is_reached:
                    names.add(each.name)
                if each.name == "__init__" and each.container not in known:
                    names.add(each.container)
        return names - known

    @cached_property
    def _files(self) -> list[str]:
        names = (PurePosixPath(edit.path).name for edit in self._change.reference)
        asked = " ".join([*self._needed, *(word.value for word in self._change.test_words)])
        return [name for name in dict.fromkeys(names) if "." in name and name not in asked]


def _follows_a_sentence(prose: str, start: int) -> bool:
    """Say whether a whole sentence comes just before a place, and not only a title."""
    _, _, body = prose[:start].strip().partition("\n")
    return body.endswith(".")


def _code_in(text: str) -> list[str]:
    """Return the names that a text writes as code."""
    return list(dict.fromkeys(NAME.findall(" ".join(_WRITTEN_AS_CODE.findall(text)))))
