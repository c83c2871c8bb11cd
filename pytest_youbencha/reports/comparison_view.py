"""One side against another, in words: a variant and its control, or a run and its baseline."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_youbencha.analysis import stats
from pytest_youbencha.analysis.comparison import PLAIN_WORDS, Comparison, Errors
from pytest_youbencha.analysis.measures import SMALLEST_UNITS, ActionUsage, CheckRates, Ratio
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.core import words
from pytest_youbencha.reports.differences import DifferenceView, differences_of

_THIS_RUN, _THIS_CHANGE = "this run", "this change"
_TONES = {"regressed": "failed", "improved": "passed", "inconclusive": ""}
_WIDEST_RATIO = 4
"""The ratio at the right end of a track. Its inverse is at the left end."""
_TOOLS_SHOWN = 6


class _Quantity(NamedTuple):
    title: str
    noun: str
    text: Callable[[float], str]
    less_is_better: bool
    phrase: str
    """How an attempt has changed. The blanks take a percentage and `more` or `less`."""
    less: str = "less"


_QUANTITIES = {
    "cost_usd": _Quantity("Cost", "cost", words.dollars, True, "costs {} {}"),
    "tokens": _Quantity("Tokens", "tokens", words.amount, True, "uses {} {} tokens", "fewer"),
    "seconds": _Quantity("Time", "time", words.duration, True, "takes {} {} time"),
    "turns": _Quantity("Turns", "turns", words.amount, False, "needs {} {} turns", "fewer"),
    "lines_changed": _Quantity(
        "Lines changed", "changed lines", words.amount, False, "changes {} {} lines", "fewer"
    ),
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
        self.tone = "failed" if comparison.errors.one_sided else _TONES[comparison.verdict]
        rules = report.rules
        if comparison.control is None:
            assert rules.baseline
            self._shared, self.name = comparison.setup, _THIS_RUN
            self.control = rules.baseline.name
        else:
            self._shared, self.name, self.control = _split(comparison.setup, comparison.control)
            if rules.against is not None:
                self.name, self.control = _THIS_CHANGE, rules.against

    @classmethod
    def all_of(cls, report: Report) -> list["ComparisonView"]:
        """Return a view of each comparison, with the worst news first."""
        order = list(PLAIN_WORDS)

        def rank(comparison: Comparison) -> tuple[bool, int, float]:
            is_bad = comparison.verdict == "regressed" or comparison.errors.one_sided
            return not is_bad, order.index(comparison.verdict), comparison.p_value

        ranked = sorted(report.comparisons, key=rank)
        return [cls(comparison, report) for comparison in ranked]

    @property
    def title(self) -> str:
        sides = f"{self.name} against {self.control}"
        return f"{sides}, with {self._shared}" if self._shared else sides

    @property
    def _subject(self) -> str:
        """The side that a sentence is about.

        The agent is named only if the run has other setups than these two sides.
        """
        setups = {standing.id for standing in self._report.leaderboard.standings}
        if self._shared and setups - {self._comparison.setup, self._comparison.control}:
            return f"With {self._shared}, {self.name}"
        return self.name.capitalize() if self.name in (_THIS_RUN, _THIS_CHANGE) else self.name

    @property
    def sentence(self) -> str:
        comparison, subject = self._comparison, self._subject
        figures = (
            f"{words.percent(comparison.after)} against {words.percent(comparison.before)} "
            f"on {words.count(len(comparison.tasks), 'task')} ({self._certainty()})"
        )
        if comparison.verdict != "inconclusive":
            return f"{subject} is {self.verdict} than {self.control}: it passes {figures}."
        if comparison.errors.one_sided:
            return (
                f"{subject} gives no verdict more often than {self.control}: {comparison.errors}."
            )
        sentence = f"{subject} cannot be told from {self.control} in passes: {figures}"
        cost = comparison.ratios.get("cost_usd")
        if cost and cost.changed:
            sentence += f", but it {_moved(_QUANTITIES['cost_usd'], cost)}"
        return f"{sentence}."

    @property
    def support(self) -> list[str]:
        return [*self._how_sure(), *self._what_else_moved()]

    @property
    def measures(self) -> dict[str, list[Measure]]:
        """The rows of the table, by the title of their group. The first group has none."""
        comparison = self._comparison
        before, after = comparison.before, comparison.after
        passes = Measure(
            "Pass rate",
            *_rates(before, after),
            self._certainty(),
            is_shown=comparison.verdict != "inconclusive",
            tone=_TONES[comparison.verdict],
        )
        groups = {
            "": [passes, *_errors(comparison.errors)],
            "Each check": [_check(name, rates) for name, rates in comparison.checks.items()],
            "A typical attempt": [_ratio(_QUANTITIES[m], r) for m, r in comparison.ratios.items()],
            "Attempts that": list(_actions(comparison.actions)),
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
            notes.append("The pass rate's p value is one-sided, and those of checks are two-sided.")
        if comparison.ratios:
            notes.append("A typical attempt is a geometric mean. Ratios have 95% intervals.")
        if comparison.actions:
            notes.append("Beside each action is how many times an attempt did it, on each side.")
        return notes

    def _certainty(self) -> str:
        """Give the p value, unless the run stopped early: it would then mislead."""
        if self._comparison.stopped_early:
            return "stopped early"
        return words.p_value(self._comparison.adjusted_p_value)

    def _how_sure(self) -> Iterator[str]:
        comparison, stop = self._comparison, self._comparison.early_stop
        if stop and comparison.stopped_early:
            why = "The drop was clear" if stop.decision == "drop" else "No drop was likely to show"
            yield f"{why} after {stop.used:,} of {words.count(stop.planned, 'trial')}."
        elif comparison.verdict != "inconclusive":
            move = "drop" if comparison.verdict == "regressed" else "rise"
            yield words.by_chance(comparison.adjusted_p_value, move)
        elif comparison.detectable_drop is None:
            yield "There are too few attempts or passes for any drop to show."
        else:
            drop = words.points(comparison.detectable_drop)
            yield f"This many attempts can show a drop of {drop} or more. A smaller one may hide."

    def _what_else_moved(self) -> Iterator[str]:
        moved = [
            _moved(_QUANTITIES[measure], ratio)
            for measure, ratio in self._comparison.ratios.items()
            if ratio.changed
        ]
        if moved:
            yield f"A typical attempt {words.joined(moved)}."


def _split(variant: str, control: str) -> tuple[str, str, str]:
    """Return the start that two setups' ids share, and the end of each."""
    own, other = variant.split("-"), control.split("-")
    shared = []
    while len(own) > 1 and len(other) > 1 and own[0] == other[0]:
        shared.append(own.pop(0))
        other.pop(0)
    return "-".join(shared), "-".join(own), "-".join(other)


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


def _check(name: str, rates: CheckRates) -> Measure:
    is_shown = stats.significant(rates.p_value)
    tone = ""
    if is_shown:
        tone = "passed" if rates.after > rates.before else "failed"
    return Measure(
        name, *_rates(rates.before, rates.after), words.p_value(rates.p_value), is_shown, tone
    )


def _ratio(quantity: _Quantity, ratio: Ratio) -> Measure:
    cells = quantity.title, quantity.text(ratio.before), quantity.text(ratio.after)
    if ratio.interval is None:
        return Measure(*cells, _times(ratio.ratio), "too few attempts")
    low, high = ratio.interval
    tone = ""
    if ratio.changed and quantity.less_is_better:
        tone = "passed" if ratio.ratio < 1 else "failed"
    plot = _on_track(low), _on_track(ratio.ratio), _on_track(high)
    interval = f"{low:.2f} to {high:.2f}"
    return Measure(*cells, _times(ratio.ratio), interval, ratio.changed, tone, plot)


def _moved(quantity: _Quantity, ratio: Ratio) -> str:
    change = abs(ratio.ratio - 1)
    share = words.percent(change) if change < 1 else f"{change:,.0%}"
    direction = "more" if ratio.ratio > 1 else quantity.less
    return quantity.phrase.format(share, direction)


def _times(ratio: float) -> str:
    return f"{ratio:.2f}x"


def _on_track(ratio: float) -> float:
    ratio = min(max(ratio, 1 / _WIDEST_RATIO), _WIDEST_RATIO)
    return 0.5 + math.log(ratio, _WIDEST_RATIO) / 2


def _actions(actions: Mapping[str, ActionUsage]) -> Iterator[Measure]:
    """Yield a row for tests, each skill and MCP tool, then the tools whose use changed most."""
    verbs = {"tests": "ran the tests", "skill": "used the skill", "mcp": "called", "tool": "called"}
    tools: Sequence[str] = sorted(
        (label for label in actions if label.startswith("tool ")),
        key=lambda label: -abs(actions[label].after.mean - actions[label].before.mean),
    )
    others = sorted(actions.keys() - set(tools), key=lambda label: (label != "tests", label))
    for label in [*others, *tools[:_TOOLS_SHOWN]]:
        kind, _, name = label.partition(" ")
        usage = actions[label]
        shares = _rates(usage.before.share, usage.after.share)
        times = f"{words.amount(usage.before.mean)} -> {words.amount(usage.after.mean)} times"
        yield Measure(f"{verbs.get(kind, kind)} {name}".rstrip(), *shares, times)
