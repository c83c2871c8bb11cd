"""One side against another, in words: a variant and its control, or a run and its baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_youbencha.core import words
from pytest_youbencha.reports.diffs import FileDiff
from pytest_youbencha.reports.report import Report
from pytest_youbencha.verdicts.comparison import Comparison, Difference

_VERDICTS = {"regressed": "worse", "improved": "better", "inconclusive": "cannot tell"}
_TONES = {"regressed": "failed", "improved": "passed"}


@dataclass(frozen=True)
class Measure:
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


@dataclass(frozen=True)
class DifferenceView:
    sentence: str
    diff: FileDiff | None = None


@dataclass(frozen=True)
class ComparisonView:
    name: str
    control: str
    verdict: str
    """`better`, `worse` or `cannot tell`."""
    tone: str
    sentence: str
    support: Sequence[str]
    measures: Mapping[str, Sequence[Measure]]
    """By the title of their group. The first group has none."""
    differences: Sequence[DifferenceView]
    notes: Sequence[str]
    by_task: Sequence[Sequence[str]]
    """A table, with its head as the first row."""

    @classmethod
    def all_of(cls, report: Report) -> list["ComparisonView"]:
        """The worst news comes first."""
        if report.gate is None or report.rules.baseline is None:
            return []
        order = list(_VERDICTS)
        ranked = sorted(report.gate.comparisons, key=lambda c: (order.index(c.verdict), c.p_value))
        return [cls._of(comparison, report.rules.baseline.name) for comparison in ranked]

    @classmethod
    def _of(cls, comparison: Comparison, control: str) -> "ComparisonView":
        name, verdict = comparison.setup, _VERDICTS[comparison.verdict]
        before, after = words.percent(comparison.before), words.percent(comparison.after)
        chance, tone = (
            words.p_value(comparison.adjusted_p_value),
            _TONES.get(comparison.verdict, ""),
        )
        figures = f"{after} against {before} on {words.count(len(comparison.tasks), 'task')}"
        if tone:
            sentence = f"{name} is {verdict} than {control}: it passes {figures} ({chance})."
        else:
            sentence = f"{name} cannot be told from {control}: it passes {figures} ({chance})."
        points = f"{100 * (comparison.after - comparison.before):+.0f} points"
        return cls(
            name,
            control,
            verdict,
            tone,
            sentence,
            [],
            {"": [Measure("Pass rate", before, after, points, chance, bool(tone), tone)]},
            [_difference(difference) for difference in comparison.differences],
            [],
            [
                ["Task", control, name],
                *([task, str(p.before), str(p.after)] for task, p in comparison.tasks.items()),
            ],
        )


def _difference(difference: Difference) -> DifferenceView:
    return DifferenceView(f"{difference.what}, in {words.some(difference.tasks, 4)}")
