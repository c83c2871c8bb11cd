"""Groups the trials that did not pass by what went wrong."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from pytest_youbencha.analysis.run import cause
from pytest_youbencha.core import words
from pytest_youbencha.results.record import TrialRecord

MANY = 4
"""From this many failures with one cause, the terminal no longer explains each."""
_NO_CHANGE = "the agent changed nothing"
_NAMED = 3
_EXAMPLE_CHARS = 200
_NEEDS_A_CHANGE = re.compile(r"(tests|own-tests|expected-diff)(-\d+)?")
"""The names of the checks that fail for no other reason if the agent changed nothing."""
_INCIDENTAL = re.compile(r"\S*/\S*/|[\w.:-]*\d[\w.:-]{4,}|\d[\d.]* ?m?s\b|\b[a-z_]+[_-]\w*\d\w*")
"""What differs between two errors with one cause: folders, ids, times and durations."""
_NAMES_AN_ERROR = re.compile(r"error|exception|fatal|panic|fault|killed", re.IGNORECASE)

_Cause = tuple[str, str]
"""The name of a check and what failed in it. Either may be empty."""


@dataclass(frozen=True)
class Group:
    """Trials that went wrong in the same way. One trial may be in several groups."""

    title: str
    example: str
    """The first trial's own message, where the title says little."""
    records: Sequence[TrialRecord]

    @property
    def is_error(self) -> bool:
        return self.records[0].outcome == "error"

    @property
    def tasks(self) -> list[str]:
        return sorted({record.task for record in self.records})

    @property
    def where(self) -> str:
        """The group's tasks, after the noun: a harvested task's name would read as a count."""
        noun = "task" if len(self.tasks) == 1 else "tasks"
        return f"{noun} {words.some(self.tasks, 3)}"

    def by_setup(self) -> dict[str, list[TrialRecord]]:
        found = defaultdict(list)
        for record in self.records:
            found[record.setup].append(record)
        return dict(found)


def by_cause(records: Sequence[TrialRecord]) -> list[Group]:
    """Group the trials that did not pass, largest first.

    Causes that always came together share one group.
    """
    needs_change = _tasks_that_need_a_change(records)
    titles: dict[str, str] = {}
    struck: dict[_Cause, list[int]] = defaultdict(list)
    for index, record in enumerate(records):
        if record.setup and record.outcome == "error":
            title = _error(record)
            alike = _INCIDENTAL.sub("", title)
            struck["", titles.setdefault(alike, title)].append(index)
        elif record.setup and record.outcome == "failed":
            for found in dict.fromkeys(_causes(record, record.task in needs_change)):
                struck[found].append(index)
    together: dict[tuple[int, ...], list[_Cause]] = defaultdict(list)
    for found, indexes in struck.items():
        together[tuple(indexes)].append(found)
    groups = [
        _group(causes, [records[index] for index in indexes])
        for indexes, causes in together.items()
    ]
    return sorted(groups, key=lambda group: (-len(group.records), group.title))


def signature(record: TrialRecord) -> Hashable:
    """Return a value that is equal for two trials if one's explanation serves for both."""
    if record.failure or not record.causes or not all(record.causes.values()):
        return record.outcome, record.failure, record.message
    return tuple((check, *sorted(causes)) for check, causes in record.causes.items())


def _tasks_that_need_a_change(records: Sequence[TrialRecord]) -> set[str]:
    """Return the tasks that are known to need one. A review or a question may forbid it."""
    needs, passable_unchanged = set(), set()
    for record in records:
        if record.outcome == "passed" and record.files_changed == 0:
            passable_unchanged.add(record.task)
        elif record.outcome == "passed" or any(map(_NEEDS_A_CHANGE.fullmatch, record.causes)):
            needs.add(record.task)
    return needs - passable_unchanged


def _causes(record: TrialRecord, needs_change: bool) -> Iterator[_Cause]:
    """Yield why a trial failed."""
    is_idle = needs_change and record.files_changed == 0
    if record.failure:
        yield "", cause(record)
        return
    if is_idle:
        yield "", _NO_CHANGE
    elif not record.causes:
        # Release 1.0.0 kept only the message.
        yield "", _first_line(record) or "no cause was recorded"
    for check, causes in record.causes.items():
        if not (is_idle and _NEEDS_A_CHANGE.fullmatch(check)):
            yield from ((check, text) for text in causes or [""])


def _error(record: TrialRecord) -> str:
    """Name a trial's error by its first line, and by the line of the output that tells most."""
    label = cause(record)
    message = record.message.strip().removeprefix(f"{label}: ")
    first, *output = [line.strip() for line in message.splitlines() if line.strip()] or [""]
    telling = [line for line in output if _NAMES_AN_ERROR.search(line)] or output
    parts = [label, first[:_EXAMPLE_CHARS], *(line[:_EXAMPLE_CHARS] for line in telling[-1:])]
    return "error: " + ": ".join(filter(None, parts))


def _group(causes: Sequence[_Cause], records: Sequence[TrialRecord]) -> Group:
    by_check = defaultdict(list)
    for check, text in causes:
        by_check[check].append(text)
    parts = []
    for check, texts in by_check.items():
        named = words.some(filter(None, texts), _NAMED)
        parts.append(f"{check}: {named or 'failed'}" if check else named)
    title, example = "; ".join(parts), _first_line(records[0])
    speaks_for_itself = all(check and text for check, text in causes) or example in title
    if speaks_for_itself or records[0].outcome == "error":
        example = ""
    return Group(title, example, records)


def _first_line(record: TrialRecord) -> str:
    return record.message.strip().partition("\n")[0][:_EXAMPLE_CHARS]
