"""The leaderboard's columns, as the terminal, Markdown and HTML show them."""

from collections.abc import Callable
from dataclasses import dataclass

from pytest_youbencha.core import words
from pytest_youbencha.reports.leaderboard import Leaderboard, Score, Standing
from pytest_youbencha.reports.report import total_cost

NOTHING = "-"
LEGEND = (
    "Cost is the total, and Per solved the cost of one passing attempt. "
    "Tokens, Lines and Time are means for one attempt."
)


@dataclass(frozen=True)
class Column:
    title: str
    meaning: str
    cell: Callable[[Standing], str]


def _scored(title: str, meaning: str, text: Callable[[Score], str]) -> Column:
    return Column(title, meaning, lambda s: text(s.score) if s.score.tasks else NOTHING)


def _rate(score: Score) -> str:
    return NOTHING if score.pass_rate is None else words.percent(score.pass_rate)


def _interval(score: Score) -> str:
    return " to ".join(map(words.percent, score.interval or ()))


def _per_solved(score: Score) -> str:
    return words.dollars(score.cost_per_solved_usd) if score.pass_rate else NOTHING


RANK = Column("#", "The rank", lambda standing: str(standing.rank or NOTHING))
SETUP = Column("Setup", "Tool, model, effort and options", lambda standing: standing.id)
INTERVAL = _scored("95% interval", "Where the true pass rate is likely to be", _interval)
SPENDING = (
    Column("Cost", "The agent's, over all its trials", lambda s: total_cost(s.totals)),
    _scored("Per solved", "The cost of one passing attempt", _per_solved),
    _scored("Tokens", "Mean for one attempt", lambda s: words.amount(s.mean_tokens)),
    _scored("Lines", "Mean lines added and removed", lambda s: words.amount(s.mean_lines_changed)),
    _scored("Time", "Mean for one attempt", lambda s: words.duration(s.mean_seconds)),
)


def outcomes(board: Leaderboard) -> list[Column]:
    k = board.k
    repeated = [
        _scored(
            f"pass@{k}",
            f"The chance that at least one of {k} attempts passes",
            lambda score: words.percent(score.pass_at_k[k]),
        ),
        _scored(
            f"pass^{k}",
            f"The chance that all of {k} attempts pass",
            lambda score: words.percent(score.pass_all_k[k]),
        ),
    ]
    return [
        _scored("Pass rate", "The mean of the tasks' pass rates", _rate),
        INTERVAL,
        _scored(
            "Passed",
            "Of the attempts with a verdict, on the tasks that count",
            lambda score: f"{score.scored_passes:,}/{score.scored_attempts:,}",
        ),
        *(repeated if k > 1 else ()),
        Column("Errors", "Trials with no verdict", lambda s: f"{s.totals.errors:,}"),
    ]


def every(board: Leaderboard) -> list[Column]:
    return [RANK, SETUP, *outcomes(board), *SPENDING]
