"""Finds what the agent does on one side and not on the other: commands, files and skills."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_youbencha.analysis import stats
from pytest_youbencha.analysis.measures import Sides
from pytest_youbencha.analysis.run import Measures
from pytest_youbencha.analysis.stats import Pair, Tally, pass_rate

_KINDS = ("tests", "skill", "mcp", "command", "read", "edit")
"""In the order in which a reader wants them. Other tools only repeat these in a CLI's own words."""

_Reader = Callable[[Measures], Sequence[str] | None]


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
    pattern: tuple[bool, ...]
    """Which attempts did it, or which did not, whichever starts with False."""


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
            pass_rate(pair.before for pair in one.pairs),
            pass_rate(pair.after for pair in one.pairs),
            adjusted[one.pattern],
        )
        for one in counted
    ]
    return sorted(habits, key=_prominence)


def without_repeats(habits: Sequence[Habit]) -> list[Habit]:
    """Leave out `git commit` where `git commit --no-verify` has the same figures, and the like."""

    def is_repeated(habit: Habit, other: Habit) -> bool:
        if (habit.before, habit.after) != (other.before, other.after):
            return False
        if habit.label.startswith("command "):
            return other.label.startswith(f"{habit.label} ")
        skill = other.label.removeprefix("skill ")
        return habit.label.startswith("read ") and habit.label.endswith(f"/{skill}/SKILL.md")

    return [one for one in habits if not any(is_repeated(one, other) for other in habits)]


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
    sizes: list[tuple[int, int]] = []
    places: list[tuple[int, int]] = []
    did: dict[str, set[int]] = defaultdict(set)
    for sides in tasks.values():
        before, after = (
            [labels for labels in map(labels_of, side.verdicts) if labels is not None]
            for side in sides
        )
        if not (before and after):
            continue
        for side, attempts in enumerate((before, after)):
            for labels in attempts:
                for label in labels:
                    did[label].add(len(places))
                places.append((len(sizes), side))
        sizes.append((len(before), len(after)))
    for label, numbers in did.items():
        times = Counter(places[number] for number in numbers)
        pairs = [
            Pair(Tally(times[task, 0], n), Tally(times[task, 1], m))
            for task, (n, m) in enumerate(sizes)
        ]
        first = 0 in numbers
        yield _Counted(label, pairs, tuple((n in numbers) != first for n in range(len(places))))


def _kind(label: str) -> str:
    return label.partition(" ")[0]


def _prominence(habit: Habit) -> tuple[float, int, str]:
    return -round(habit.gap, 9), _KINDS.index(_kind(habit.label)), habit.label
