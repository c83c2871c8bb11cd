"""The two halves of the tasks, and what a store remembers of earlier suggestions.

Each proposal and each test is a file of its own, so that stores can still be merged by copying.
"""

import hashlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, Field, ValidationError

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.core.trial import Task
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.store.entries import SUGGESTIONS


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]


def marks_of(tasks: Iterable[Task]) -> set[str]:
    """Return what the tasks are known by. One stays if a task is renamed, one if it is reworded."""
    marks = set()
    for task in tasks:
        marks |= {digest(task.name), digest(task.prompt, task.source.commit)}
    return marks


@dataclass(frozen=True)
class Halves:
    first: list[Task]
    """The tasks whose attempts a writer reads."""
    second: list[Task]
    """The tasks that are held back to test its edit."""


class _Record(BaseModel):
    id: str = Field(default_factory=lambda: f"{time.time_ns():020d}")
    is_concluded: bool = False


class Proposal(_Record):
    """What one call of a writer was given, and what it gave."""

    key: str
    """A digest of the writer, the agent, the instruction files and the first half."""
    first_half: list[str]
    second_half: list[str]
    """Their marks."""
    attempts: list[TrialRecord]
    """All attempts at the first half."""
    evidence: dict[str, str]
    """The ids of those that the writer read, by the name under which it got each."""
    reply: str = ""
    files: dict[str, str] = {}
    """The new text of each file that it changed."""


class Use(_Record):
    """One test of an edit on the second half. It counts from when it starts."""

    key: str
    """A digest of the edit, and of all that decides how it is tested."""
    second_half: list[str]


R = TypeVar("R", Proposal, Use)


class Ledger:
    def __init__(self, store: Path) -> None:
        self.folder = store / SUGGESTIONS

    def split(self, tasks: Sequence[Task]) -> Halves:
        """Deal the tasks out by a digest of their names. None leaves the half that it once had."""
        seen, held = set[str](), set[str]()
        for proposal in self._read(Proposal):
            seen.update(proposal.first_half)
            held.update(proposal.second_half)
        halves = Halves([], [])
        known = seen | held
        for task in sorted(tasks, key=lambda t: (known.isdisjoint(marks_of([t])), digest(t.name))):
            marks = marks_of([task])
            is_new = marks.isdisjoint(seen | held)
            if marks & seen or (is_new and len(halves.first) < len(halves.second)):
                halves.first.append(task)
                seen |= marks
            else:
                halves.second.append(task)
                held |= marks
        return halves

    def proposal(self, key: str, *, again: bool) -> Proposal | None:
        """Return the proposal to go on with. `again` passes over one whose test has ended."""
        alike = [proposal for proposal in self._read(Proposal) if proposal.key == key]
        if not alike or (again and alike[-1].is_concluded):
            return None
        return alike[-1]

    def begin_use(self, key: str, tasks: Sequence[Task], *, runs_anew: bool, fresh: bool) -> Use:
        """Count a test, unless it goes on with one that broke off or only shows one again."""
        alike = [use for use in self._read(Use) if use.key == key]
        if alike and not fresh and not (alike[-1].is_concluded and runs_anew):
            return alike[-1]
        use = Use(key=key, second_half=sorted(marks_of(tasks)))
        self.keep(use)
        return use

    def uses(self, tasks: Sequence[Task]) -> int:
        """Count the tests in which any of these tasks took part."""
        marks = marks_of(tasks)
        return sum(not marks.isdisjoint(use.second_half) for use in self._read(Use))

    def keep(self, record: Proposal | Use) -> None:
        path = self.folder / f"{type(record).__name__.lower()}-{record.id}.json"
        write_atomically(path, record.model_dump_json())

    def conclude(self, record: Proposal | Use) -> None:
        self.keep(record.model_copy(update={"is_concluded": True}))

    def _read(self, kind: type[R]) -> list[R]:
        """Return the records of one kind, oldest first."""
        records = []
        for path in sorted(self.folder.glob(f"{kind.__name__.lower()}-*.json")):
            try:
                records.append(kind.model_validate_json(path.read_bytes()))
            except ValidationError:
                raise ConfigError(
                    "is damaged, so it is not known how the held-back tasks were used. Restore "
                    "it, or delete it to forget that",
                    Place(path),
                ) from None
        return records
