"""Sorts a file's rules by whether a judge saw them followed, and chooses those to prune."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from pytest_youbencha.analysis import change, stats
from pytest_youbencha.analysis.ablation import SectionEffect, by_group, halves
from pytest_youbencha.analysis.comparison import Comparison
from pytest_youbencha.analysis.run import tally
from pytest_youbencha.analysis.stats import Tally
from pytest_youbencha.results.record import TrialRecord

Judgement = Mapping[int, bool]
"""Whether an attempt followed each rule that came up in it, by the rule's number."""

_MOSTLY = 0.7
"""A share counts as most attempts if all of its interval is above this."""
_LARGEST_IDLE_GAP = 0.1
_FEWEST_OCCASIONS = 5
"""A judge errs now and then, so a rule that it saw less often may never have come up."""


class Sort(StrEnum):
    WORKS = "it works"
    ANYWAY = "the agent does that anyway"
    IGNORED = "it is ignored"
    NEVER = "it never came up"
    UNCLEAR = "unclear"


@dataclass(frozen=True)
class RuleUse:
    """How often a rule was followed when it came up, without its section and with it."""

    number: int
    without: Tally | None
    having: Tally | None
    sort: Sort

    @property
    def occasions(self) -> int:
        return sum(side.attempts for side in (self.without, self.having) if side)


@dataclass(frozen=True)
class SectionUse:
    effect: SectionEffect
    rules: Sequence[RuleUse]

    @property
    def sort(self) -> Sort:
        """One rule that works is enough. Otherwise the least certain that came up decides."""
        sorts = {rule.sort for rule in self.rules}
        order = (Sort.WORKS, Sort.UNCLEAR, Sort.IGNORED, Sort.ANYWAY, Sort.NEVER)
        return next(sort for sort in order if sort in sorts)

    @property
    def to_prune(self) -> list[RuleUse]:
        """The rules to try the file without. None is among them that the tasks did not test."""
        if self.effect.verdict == "keep":
            return []
        if self.effect.verdict == "drop":
            return [rule for rule in self.rules if rule.occasions >= _FEWEST_OCCASIONS]
        return [rule for rule in self.rules if rule.sort in (Sort.ANYWAY, Sort.IGNORED)]


def sort_sections(
    effects: Sequence[SectionEffect],
    numbers: Mapping[str, Sequence[int]],
    judged: Sequence[tuple[TrialRecord, Judgement]],
) -> list[SectionUse]:
    """Sort each section's rules. `numbers` has those of its rules, by its title."""
    sides = {
        number: halves(by_group(_as_verdicts(judged, number)), title)
        for title, own in numbers.items()
        for number in own
    }
    pairs = {number: change.pairs_of(*both) for number, both in sides.items()}
    rises = {n: stats.p_values(list(tasks.values())).rise for n, tasks in pairs.items() if tasks}
    adjusted = dict(zip(rises, stats.holm(list(rises.values())), strict=True))
    # The judge is not shown what an agent does with a skill's own files.
    done = {label for record, _ in judged for label in record.actions or ()}
    in_use = {n for title, own in numbers.items() if f"skill {title}" in done for n in own}
    uses = {}
    for number, both in sides.items():
        without, having = map(tally, both)
        works = stats.significant(adjusted.get(number, 1.0))
        sort = Sort.WORKS if works else _idle_sort(without, having)
        if sort is Sort.IGNORED and number in in_use:
            sort = Sort.UNCLEAR
        uses[number] = RuleUse(number, without, having, sort)
    return [SectionUse(e, [uses[number] for number in numbers[e.title]]) for e in effects]


def attempts_to_confirm(tasks: int, margin: float) -> int:
    """Return the attempts a task and side with which most runs confirm a harmless cut."""
    # With the margin itself, half of all runs would just miss it.
    return change.attempts_for(tasks, 0.8 * margin)


def confirms(comparison: Comparison, margin: float) -> bool:
    """Say whether the pruned file is shown to be within the margin, and not worse or dearer."""
    found = comparison.findings
    is_dearer = found.cost_is_shown and found.cost is not None and found.cost.ratio > 1
    is_worse = comparison.verdict == "regressed" or is_dearer
    return change.is_within(found.largest_drop, margin) and not is_worse


def _as_verdicts(judged: Iterable[tuple[TrialRecord, Judgement]], rule: int) -> list[TrialRecord]:
    """Return the attempts in which a rule came up. Those that followed it count as passed."""
    return [
        replace(record, outcome="passed" if judgement[rule] else "failed")
        for record, judgement in judged
        if rule in judgement
    ]


def _idle_sort(without: Tally | None, having: Tally | None) -> Sort:
    """Sort a rule that was not shown to work."""
    if not (without or having):
        return Sort.NEVER
    if not (without and having) or having.rate - without.rate > _LARGEST_IDLE_GAP:
        return Sort.UNCLEAR
    if stats.wilson(without.rate, without.attempts)[0] > _MOSTLY:
        return Sort.ANYWAY
    if stats.wilson(1 - having.rate, having.attempts)[0] > _MOSTLY:
        return Sort.IGNORED
    return Sort.UNCLEAR
