"""The sentence that a report opens with: which side is better, on what, and how sure that is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_youbencha.core import words
from pytest_youbencha.reports.comparison_view import ComparisonView
from pytest_youbencha.reports.leaderboard import Standing, TopTwo
from pytest_youbencha.reports.report import Report


@dataclass(frozen=True)
class Answer:
    sentence: str
    support: Sequence[str] = ()
    """More sentences, with what else was shown and what could not be."""
    tone: str = ""
    """`passed`, `failed` or `error`, for its colour. It is empty when the news is neither."""
    caveat: str = ""
    """Why this may not be the answer of the whole run."""


def answer(report: Report, comparisons: Sequence[ComparisonView]) -> Answer:
    found = _of_comparisons(comparisons) if comparisons else _of_leaderboard(report)
    caveats = []
    if shortfalls := report.run.shortfalls():
        caveats.append(f"Incomplete: {'; '.join(shortfalls)}.")
    if report.run.shard:
        caveats.append(f"This is shard {report.run.shard} alone.")
    tone = found.tone
    if caveats and tone != "failed":
        tone = "error"
    if report.gate and not report.gate.held:
        tone = "failed"
    return replace(found, tone=tone, caveat=" ".join(caveats))


def _of_comparisons(comparisons: Sequence[ComparisonView]) -> Answer:
    """They come with the worst news first."""
    first, *others = comparisons
    more = words.capped([other.sentence for other in others], 4)
    return Answer(first.sentence, [*first.support, *more], first.tone)


def _of_leaderboard(report: Report) -> Answer:
    board, totals = report.leaderboard, report.totals
    scored = [standing for standing in board.standings if standing.score.tasks]
    if not scored:
        return Answer("No trial has a verdict.", tone="error")
    if board.top_two:
        return _of_top_two(board.top_two, scored[0], scored[1])
    if len(scored) > 1:
        verdicts = words.count(totals.passed + totals.failed, "attempt")
        return Answer(
            f"{totals.passed:,} of {verdicts} passed.",
            ["No task is shared by all setups, so they are not ranked."],
        )
    [only] = scored
    score = only.score
    assert score.interval
    low, high = map(words.percent, score.interval)
    return Answer(
        f"{only.id} passed {score.scored_passes:,} of "
        f"{words.count(score.scored_attempts, 'attempt')} on {words.count(score.tasks, 'task')}.",
        [f"Its pass rate is {_rate(only)}, and very likely from {low} to {high} (95% interval)."],
    )


def _of_top_two(top: TopTwo, first: Standing, second: Standing) -> Answer:
    figures = (
        f"{_rate(first)} against {_rate(second)} on {words.count(first.score.tasks, 'task')} "
        f"({words.p_value(top.p_value)})"
    )
    if top.told_apart:
        sentence = f"{first.id} passes more often than {second.id}: {figures}."
        support = [words.by_chance(top.p_value, "gap")]
    else:
        sentence = f"{first.id} and {second.id} cannot be told apart: {figures}."
        support = ["That does not make them equal: more attempts or tasks may show a gap."]
    costs = first.score.mean_cost_usd, second.score.mean_cost_usd
    if None not in costs and any(costs):
        support.append(f"An attempt costs {' against '.join(map(words.dollars, costs))}.")
    return Answer(sentence, support)


def _rate(standing: Standing) -> str:
    assert standing.score.pass_rate is not None
    return words.percent(standing.score.pass_rate)
