"""One side against another, in words: a variant and its control, or a run and its baseline."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pytest_youbencha.analysis import answer, looks, stats
from pytest_youbencha.analysis.comparison import PLAIN_WORDS, Comparison, Errors
from pytest_youbencha.analysis.findings import Findings
from pytest_youbencha.analysis.measures import SMALLEST_UNITS, ActionUsage, CheckRates, Ratio
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.core import words
from pytest_youbencha.reports.differences import DifferenceView, differences_of

_NOT_COMPARABLE = "unknown", "too many errors"
_VERBS = {
    "tests": "ran the tests",
    "skill": "used the skill",
    "mcp": "called",
    "tool": "called",
    "command": "ran",
    "edit": "edited",
}
_WIDEST_RATIO = 4
"""The ratio at the right end of a track. Its inverse is at the left end."""
_TOOLS_SHOWN = 6


class _Quantity(NamedTuple):
    title: str
    noun: str
    text: Callable[[float], str]
    less_is_better: bool


_QUANTITIES = {
    "cost_usd": _Quantity("Cost", "cost", words.dollars, True),
    "tokens": _Quantity("Tokens", "tokens", words.amount, True),
    "seconds": _Quantity("Time", "time", words.duration, True),
    "turns": _Quantity("Turns", "turns", words.amount, False),
    "lines_changed": _Quantity("Lines changed", "changed lines", words.amount, False),
}


@dataclass(frozen=True)
class Measure:
    """One row of a comparison."""

    name: str
    before: str
    after: str
    change: str = ""
    certainty: str = ""
    """Its interval or its p value."""
    is_shown: bool = False
    """Whether the change is more than chance explains."""
    tone: str = ""
    plot: tuple[float, float, float] | None = None
    """The interval's ends with the estimate between, on a track whose middle is no change."""


class ComparisonView:
    def __init__(self, comparison: Comparison, report: Report) -> None:
        self._comparison, self._report = comparison, report
        self.verdict = PLAIN_WORDS[comparison.verdict]
        self.tone = answer.tone_of(comparison)
        self.name, self.control, self._shared = answer.names_of(comparison, report)

    @classmethod
    def all_of(cls, report: Report) -> list["ComparisonView"]:
        """Return a view of each comparison, with the worst news first."""
        return [cls(comparison, report) for comparison in answer.worst_first(report.comparisons)]

    @property
    def title(self) -> str:
        sides = f"{self.name} against {self.control}"
        return f"{sides}, with {self._shared}" if self._shared else sides

    @property
    def measures(self) -> dict[str, list[Measure]]:
        """The rows of the table, by the title of their group. The first group has none."""
        comparison, found = self._comparison, self._comparison.findings
        passes = self._passes()
        checks = []
        for name, rates in comparison.checks.items():
            if rates.by_task == comparison.tasks:
                checks.append(replace(passes, name=name))
            else:
                checks.append(_check(name, rates, comparison))
        groups = {
            "": [passes, *_errors(comparison.errors)],
            "Each check": checks,
            "A typical attempt": [
                _ratio(m, ratio, found) for m, ratio in comparison.ratios.items()
            ],
            "Attempts that": list(_actions(comparison.actions, found)),
        }
        return {title: measures for title, measures in groups.items() if measures}

    @property
    def by_task(self) -> list[list[str]]:
        """A table, with its head as the first row. The tasks that moved most come first."""
        comparison = self._comparison
        ratios = comparison.ratios
        rows = [["Task", self.control, self.name, *(_QUANTITIES[m].title for m in ratios)]]
        for task, pair in {**comparison.moved, **comparison.tasks}.items():
            times = [_times(r.by_task[task]) if task in r.by_task else "-" for r in ratios.values()]
            rows.append([task, str(pair.before), str(pair.after), *times])
        return rows

    @property
    def differences(self) -> list[DifferenceView]:
        return differences_of(self._comparison, self._report, self.control)

    @property
    def notes(self) -> list[str]:
        comparison, notes = self._comparison, []
        if reused := comparison.reused_control:
            notes.append(
                f"{reused.trials:,} of the {words.count(reused.of, 'trial')} of {self.control} "
                f"came from the store. The oldest ran {reused.age} earlier."
            )
        if comparison.stopped_early:
            notes.append("The figures of a run that stopped early are biased, and only a guide.")
        if left_out := [*comparison.baseline_only, *comparison.run_only]:
            notes.append(f"Not compared, as only one side has a verdict: {words.some(left_out)}.")
        for measure, ratio in comparison.ratios.items():
            quantity = _QUANTITIES[measure]
            if ratio.unknown:
                attempts = words.count(ratio.unknown, "attempt")
                notes.append(f"{attempts} reported no {quantity.noun}.")
            if ratio.zeros:
                unit = quantity.text(SMALLEST_UNITS[measure])
                notes.append(
                    f"{quantity.title} was 0 in {words.count(ratio.zeros, 'attempt')}, "
                    f"which the ratio takes as {unit}."
                )
        if comparison.checks and not comparison.stopped_early:
            notes.append("The p values of passes and checks are one-sided.")
        if comparison.ratios:
            notes.append("A typical attempt is a geometric mean. Ratios have 95% intervals.")
        if comparison.actions:
            notes.append("Beside a tool, a skill or the tests is how often an attempt used it.")
        return notes

    def _passes(self) -> Measure:
        comparison = self._comparison
        before, after, change = _rates(comparison.before, comparison.after)
        if comparison.verdict != "inconclusive":
            certainty = answer.certainty(comparison)
            tone = "failed" if comparison.verdict == "regressed" else "passed"
            return Measure("Pass rate", before, after, change, certainty, True, tone)
        if comparison.errors.one_sided:
            return Measure("Pass rate", before, after, *_NOT_COMPARABLE)
        return Measure("Pass rate", before, after, change, answer.certainty(comparison))


def _rates(before: float, after: float) -> tuple[str, str, str]:
    points = round(100 * (after - before))
    change = f"{points:+} points" if abs(points) > 1 else f"{points:+} point"
    return words.percent(before), words.percent(after), change if points else "0 points"


def _errors(errors: Errors) -> list[Measure]:
    if not (errors.before or errors.after):
        return []
    shares = _rates(errors.before / errors.attempts_before, errors.after / errors.attempts_after)
    tone = "failed" if errors.one_sided else ""
    return [Measure("Errors", *shares, words.p_value(errors.p_value), errors.one_sided, tone)]


def _check(name: str, rates: CheckRates, comparison: Comparison) -> Measure:
    before, after, change = _rates(rates.before, rates.after)
    if comparison.errors.one_sided:
        return Measure(name, before, after, *_NOT_COMPARABLE)
    is_shown = stats.significant(rates.p_value, looks.level(comparison.findings.look, stats.LEVEL))
    tone = ""
    if is_shown:
        tone = "passed" if rates.after > rates.before else "failed"
    return Measure(name, before, after, change, words.p_value(rates.one_sided), is_shown, tone)


def _ratio(measure: str, ratio: Ratio, found: Findings) -> Measure:
    quantity, interval, is_shown = _QUANTITIES[measure], ratio.interval, ratio.changed
    if found.cost and measure == found.measure:
        interval, is_shown = found.cost.interval, found.cost_is_shown
    cells = quantity.title, quantity.text(ratio.before), quantity.text(ratio.after)
    if interval is None:
        return Measure(*cells, _times(ratio.ratio), "too few attempts")
    low, high = interval
    tone = ""
    if is_shown and quantity.less_is_better:
        tone = "passed" if ratio.ratio < 1 else "failed"
    plot = _on_track(low), _on_track(ratio.ratio), _on_track(high)
    return Measure(*cells, _times(ratio.ratio), f"{low:.2f} to {high:.2f}", is_shown, tone, plot)


def _times(ratio: float) -> str:
    return f"{ratio:.2f}x"


def _on_track(ratio: float) -> float:
    ratio = min(max(ratio, 1 / _WIDEST_RATIO), _WIDEST_RATIO)
    return 0.5 + math.log(ratio, _WIDEST_RATIO) / 2


def _actions(actions: Mapping[str, ActionUsage], found: Findings) -> Iterator[Measure]:
    """Yield what is shown to differ, then tests, skills, and the tools whose use changed most."""
    shown = [habit.label for habit in found.shown_habits]
    for habit in found.shown_habits:
        if habit.label in actions:
            yield replace(_action(habit.label, actions[habit.label]), is_shown=True)
        else:
            shares = _rates(habit.before, habit.after)
            yield Measure(_did(habit.label), *shares, words.p_value(habit.p_value), is_shown=True)
    tools: Sequence[str] = sorted(
        (label for label in actions if label.startswith("tool ")),
        key=lambda label: -abs(actions[label].after.mean - actions[label].before.mean),
    )
    others = sorted(actions.keys() - {*tools, *shown}, key=lambda label: (label != "tests", label))
    for label in [*others, *tools[:_TOOLS_SHOWN]]:
        yield _action(label, actions[label])


def _action(label: str, usage: ActionUsage) -> Measure:
    times = f"{words.amount(usage.before.mean)} -> {words.amount(usage.after.mean)} times"
    return Measure(_did(label), *_rates(usage.before.share, usage.after.share), times)


def _did(label: str) -> str:
    kind, _, name = label.partition(" ")
    return f"{_VERBS.get(kind, kind)} {name}".rstrip()
