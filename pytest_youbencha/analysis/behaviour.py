"""Finds what the agent does on one side and not on the other: commands, files and skills."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_youbencha.analysis import stats
from pytest_youbencha.analysis.measures import Sides
from pytest_youbencha.analysis.run import Measures
from pytest_youbencha.analysis.stats import Pair, Tally

_KINDS = ("tests", "skill", "mcp", "command", "read", "edit")
"""In the order in which a reader wants them. Other tools only repeat these in a CLI's own words."""

_Reader = Callable[[Measures], Sequence[str] | None]
_Place = tuple[str, int, int]
"""An attempt's task, side and number."""


@dataclass(frozen=True)
class Habit:
    """One thing that an agent may do, and the share of each side's attempts that did it."""

    label: str
    """`tests`, `skill NAME`, `mcp SERVER/TOOL`, `command WORDS`, `read PATH` or `edit PATH`."""
    before: float
    after: float
    p_value: float
    """Two-sided, and adjusted for all the others that were looked at."""

    @property
    def gap(self) -> float:
        return abs(self.after - self.before)


class _Counted(NamedTuple):
    label: str
    pairs: list[Pair]
    """Of the tasks in which some attempt did it."""
    tasks: int
    """How many were looked at."""
    pattern: tuple[frozenset[_Place], frozenset[_Place]]
    """The attempts that were looked at, and how it splits them."""


def compare(tasks: Mapping[str, Sides]) -> list[Habit]:
    """Compare all that any attempt did, by the exact test. The largest gaps come first.

    The adjustment is Bonferroni's, with Tarone's saving: something too rare to reach a p value is
    not counted against it. Things that the very same attempts did are one test, and count once.
    """
    counted = [*_count(tasks, _actions), *_count(tasks, _commands_and_files)]
    tests = {one.pattern: one.pairs for one in counted}
    least = {pattern: stats.least_p_value(pairs) for pattern, pairs in tests.items()}
    reachable = sorted(least.values())
    adjusted = dict.fromkeys(tests, 1.0)
    for pattern, pairs in tests.items():
        if stats.significant(least[pattern]):
            p_value = stats.p_values(pairs).two_sided
            rivals = bisect_right(reachable, p_value * (1 + 1e-6))
            adjusted[pattern] = min(1.0, p_value * max(1, rivals))
    habits = [
        Habit(
            one.label,
            math.fsum(pair.before.rate for pair in one.pairs) / one.tasks,
            math.fsum(pair.after.rate for pair in one.pairs) / one.tasks,
            adjusted[one.pattern],
        )
        for one in counted
    ]
    return sorted(habits, key=_prominence)


def without_repeats(habits: Sequence[Habit]) -> list[Habit]:
    """Leave out `git commit` where `git commit --no-verify` has the same figures, and the like."""

    def is_repeated(habit: Habit, other: Habit) -> bool:
        if habit.label.startswith("command "):
            return other.label.startswith(f"{habit.label} ")
        skill = other.label.removeprefix("skill ")
        return habit.label.startswith("read ") and habit.label.endswith(f"/{skill}/SKILL.md")

    alike: dict[tuple[float, float], list[Habit]] = defaultdict(list)
    for habit in habits:
        alike[habit.before, habit.after].append(habit)
    return [
        habit
        for habit in habits
        if not any(is_repeated(habit, other) for other in alike[habit.before, habit.after])
    ]


def _actions(attempt: Measures) -> list[str] | None:
    if attempt.actions is None:
        return None
    return [label for label, times in attempt.actions.items() if times and _kind(label) in _KINDS]


def _commands_and_files(attempt: Measures) -> Sequence[str] | None:
    if attempt.behaviour is None:
        return None
    return [label for label in attempt.behaviour if _kind(label) in _KINDS]


def _count(tasks: Mapping[str, Sides], labels_of: _Reader) -> Iterator[_Counted]:
    """Count each label in the attempts whose record is whole, where both sides have some."""
    looked_at: set[_Place] = set()
    sizes: dict[str, tuple[int, int]] = {}
    did: dict[str, set[_Place]] = defaultdict(set)
    for task, sides in tasks.items():
        known = [[(n, labels_of(one)) for n, one in enumerate(side.verdicts)] for side in sides]
        before, after = ([one for one in side if one[1] is not None] for side in known)
        if not (before and after):
            continue
        sizes[task] = len(before), len(after)
        for side, attempts in enumerate((before, after)):
            for number, labels in attempts:
                looked_at.add(place := (task, side, number))
                for label in labels or ():
                    did[label].add(place)
    everyone = frozenset(looked_at)
    for label, places in did.items():
        times = Counter((task, side) for task, side, _ in places)
        pairs = [
            Pair(Tally(times[task, 0], sizes[task][0]), Tally(times[task, 1], sizes[task][1]))
            for task in sorted({task for task, _ in times})
        ]
        yield _Counted(label, pairs, len(sizes), (everyone, _smaller_part(places, everyone)))


def _smaller_part(places: set[_Place], everyone: frozenset[_Place]) -> frozenset[_Place]:
    """Return these attempts or all the others, the same for a habit and for its opposite."""
    if 2 * len(places) < len(everyone):
        return frozenset(places)
    return min(frozenset(places), everyone - places, key=lambda part: (len(part), sorted(part)))


def _kind(label: str) -> str:
    return label.partition(" ")[0]


def _prominence(habit: Habit) -> tuple[float, int, str]:
    return -round(habit.gap, 9), _KINDS.index(_kind(habit.label)), habit.label
