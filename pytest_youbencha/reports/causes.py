"""Groups the trials that did not pass by what went wrong."""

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

    The largest group comes first. Causes that always came together share one group.
    """
    passable_unchanged = {r.task for r in records if r.outcome == "passed" and r.files_changed == 0}
    struck: dict[_Cause, list[int]] = defaultdict(list)
    for index, record in enumerate(records):
        if record.setup and record.outcome in ("failed", "error"):
            for found in dict.fromkeys(_causes(record, record.task in passable_unchanged)):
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


def _causes(record: TrialRecord, passable_unchanged: bool) -> Iterator[_Cause]:
    if record.failure:
        # A trial that ran out of time has failed, and one that crashed is an error.
        yield "", cause(record) if record.outcome == "failed" else f"error: {cause(record)}"
    elif record.files_changed == 0 and not passable_unchanged:
        yield "", _NO_CHANGE
    elif not record.causes:
        # Release 1.0.0 kept only the message.
        yield "", _first_line(record) or "no cause was recorded"
    else:
        for check, causes in record.causes.items():
            yield from ((check, text) for text in causes or [""])


def _group(causes: Sequence[_Cause], records: Sequence[TrialRecord]) -> Group:
    by_check = defaultdict(list)
    for check, text in causes:
        by_check[check].append(text)
    parts = []
    for check, texts in by_check.items():
        named = words.some(filter(None, texts), _NAMED)
        parts.append(f"{check}: {named or 'failed'}" if check else named)
    title, example = "; ".join(parts), _first_line(records[0])
    speaks_for_itself = all(check and text for check, text in causes) or example == title
    return Group(title, "" if speaks_for_itself else example, records)


def _first_line(record: TrialRecord) -> str:
    return record.message.strip().partition("\n")[0][:_EXAMPLE_CHARS]
