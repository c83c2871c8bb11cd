"""Keeps false alarms from growing when a run is extended with more attempts.

Someone who adds attempts until a change shows gets a new chance of a false alarm at each look. So
each later look has a stricter level, and all of them together stay within the usual one.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pytest_youbencha.analysis import stats
from pytest_youbencha.results.record import TrialRecord

FIRST_LEVEL = 0.04
"""For cost and for behaviour. The exact test of passes keeps the gate's 5%, and uses less."""
_LATER_LEVELS = 0.01
"""What all later looks share."""

Look = Mapping[str, int]
"""The attempts that each task had when the run was looked at."""


def earlier(records: Iterable[TrialRecord]) -> list[Look]:
    """Return the looks before this one at one setup's trials, oldest first.

    A trial keeps the number of attempts of the run that paid for it. So a run that is resumed,
    sharded or repeated from the store is one look, and one with more attempts is another.
    """
    asked: dict[str, set[int]] = defaultdict(set)
    unrecorded: dict[str, int] = {}
    for record in records:
        if record.planned_attempts:
            asked[record.task].add(record.planned_attempts)
        elif record.outcome != "not_run":
            unrecorded[record.task] = max(record.attempt, unrecorded.get(record.task, 0))
    # An older release stored these, and their run had at least so many attempts.
    for task, attempts in unrecorded.items():
        asked[task].add(attempts)
    sizes = {task: sorted(numbers) for task, numbers in asked.items()}
    count = max(map(len, sizes.values()), default=1)
    return [
        {task: numbers[min(look, len(numbers) - 1)] for task, numbers in sizes.items()}
        for look in range(count - 1)
    ]


def seen_at(look: Look, records: Iterable[TrialRecord]) -> list[TrialRecord]:
    """Return the trials that an earlier look had."""
    return [record for record in records if record.attempt <= look.get(record.task, 0)]


def level(look: int, first: float = FIRST_LEVEL) -> float:
    """Return what a p value must reach at a look, which counts from 1."""
    return first if look == 1 else _LATER_LEVELS * 0.5 ** (look - 1)


def tail(look: int) -> float:
    """Return what an interval leaves out on each side. Over all looks that is at most 5%."""
    return stats.TAIL * 0.5 ** min(look - 1, 30)


def is_shown(p_values: Sequence[float], first: float = FIRST_LEVEL) -> bool:
    """Say whether a change is shown, given its p value at each look up to this one.

    What an earlier look showed stands for as long as the evidence still meets that look's level.
    """
    return any(
        stats.significant(max(p_value, p_values[-1]), level(look, first))
        for look, p_value in enumerate(p_values, 1)
    )
