"""The leaderboard's columns, as the terminal, Markdown and HTML show them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from pytest_youbencha.analysis.leaderboard import Leaderboard, SetupScore, Standing, Totals
from pytest_youbencha.core import words

NOTHING = "-"


@dataclass(frozen=True)
class Column:
    title: str
    meaning: str
    cell: Callable[[Standing], str]


def total_cost(totals: Totals) -> str:
    if totals.cost_usd is None and totals.known_cost_usd:
        return f"at least {words.dollars(totals.known_cost_usd)}"
    return words.dollars(totals.cost_usd)


def _scored(title: str, meaning: str, text: Callable[[SetupScore], str]) -> Column:
    return Column(title, meaning, lambda s: text(s.score) if s.score.tasks else NOTHING)


def _rate(score: SetupScore) -> str:
    return NOTHING if score.pass_rate is None else words.percent(score.pass_rate)


def _interval(score: SetupScore) -> str:
    return " to ".join(map(words.percent, score.interval or ()))


def _passed(score: SetupScore) -> str:
    return f"{score.scored_passes:,}/{score.scored_attempts:,}"


def _per_solved(score: SetupScore) -> str:
    return words.dollars(score.cost_per_solved_usd) if score.pass_rate else NOTHING


RANK = Column("#", "the rank", lambda standing: str(standing.rank or NOTHING))
SETUP = Column("Setup", "the tool, model, effort and options", lambda standing: standing.id)
INTERVAL = _scored("95% interval", "where the true pass rate is likely to be", _interval)
_RATE = _scored("Pass rate", "the mean of the tasks' pass rates", _rate)
_PASSED = _scored("Passed", "of the attempts with a verdict, on the tasks that count", _passed)
_ERRORS = Column("Errors", "trials with no verdict", lambda s: f"{s.totals.errors:,}")
_MEAN = "the mean for one attempt"
_SPENDING = {
    "totals.known_cost_usd": Column("Cost", "the agent's total", lambda s: total_cost(s.totals)),
    "score.cost_per_solved_usd": _scored("Per solved", "the cost of one pass", _per_solved),
    "score.mean_tokens": _scored("Tokens", _MEAN, lambda s: words.amount(s.mean_tokens)),
    "score.mean_lines_changed": _scored(
        "Lines", _MEAN, lambda s: words.amount(s.mean_lines_changed)
    ),
    "score.mean_seconds": _scored("Time", _MEAN, lambda s: words.duration(s.mean_seconds)),
}
"""By the figure that each column shows."""


def names(board: Leaderboard) -> list[Column]:
    return [RANK, SETUP] if board.is_ranked else [SETUP]


def outcomes(board: Leaderboard) -> list[Column]:
    shown = []
    if any(standing.score.tasks for standing in board.standings):
        shown += [_RATE, INTERVAL, _PASSED, *repeated(board.k)]
    if any(standing.totals.errors for standing in board.standings):
        shown.append(_ERRORS)
    return shown


def repeated(k: int) -> list[Column]:
    if k < 2:
        return []
    return [
        _scored(
            f"pass@{k}",
            f"the chance that at least one of {k} attempts passes",
            lambda score: words.percent(score.pass_at_k[k]),
        ),
        _scored(
            f"pass^{k}",
            f"the chance that all {k} pass",
            lambda score: words.percent(score.pass_all_k[k]),
        ),
    ]


def spending(board: Leaderboard) -> list[Column]:
    """Return the columns of cost and effort, less those that no setup has a figure for."""
    return [
        column
        for figure, column in _SPENDING.items()
        if any(map(attrgetter(figure), board.standings))
    ]


def every(board: Leaderboard) -> list[Column]:
    return [*names(board), *outcomes(board), *spending(board)]


def legend(board: Leaderboard) -> str:
    """Explain the columns whose titles do not explain themselves."""
    titles: dict[str, list[str]] = {}
    for column in [*repeated(board.k), *spending(board)]:
        titles.setdefault(column.meaning, []).append(column.title)
    return " ".join(_definition(named, meaning) for meaning, named in titles.items())


def _definition(titles: Sequence[str], meaning: str) -> str:
    return f"{words.joined(titles)} {'is' if len(titles) == 1 else 'are'} {meaning}."
