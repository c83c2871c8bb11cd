"""The file that `must_pass` names: one test id a line."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pytest_youbencha.core.errors import ConfigError, Place, closest
from pytest_youbencha.core.textfile import read_text
from pytest_youbencha.core.words import count
from pytest_youbencha.evaluators.verifier.results import Grade, task_error


@dataclass(frozen=True)
class MustPass:
    file: Path
    lines: dict[str, int]
    """The line of each id."""

    @classmethod
    def read(cls, file: Path) -> Self:
        lines = {}
        for number, line in enumerate(map(str.strip, read_text(file).split("\n")), 1):
            if line and not line.startswith("#"):
                lines[line] = number
        if not lines:
            cause = "this names no test. Write one id a line, or remove 'must_pass'"
            raise ConfigError(cause, Place(file))
        return cls(file, lines)

    def error(self, stale: list[str], known: Collection[str], where: str) -> Grade:
        """For ids that cannot be asked of an agent. `known` are the ids of the expected run."""
        first = stale[0]
        verb = "pass" if first in known else "run"
        message = f"{Place(self.file, self.lines[first])}: {first} does not {verb} {where}"
        if len(stale) > 1:
            message += f", and neither do {count(len(stale) - 1, 'more id')}"
        guess = None if first in known else closest(first, known, cutoff=0.9)
        message += f". Did you mean {guess}?" if guess else "."
        advice = "Correct the line, or validate the task again with `yb task validate`"
        return task_error("stale_must_pass", f"{message} {advice}")
