"""The leaderboard as CSV: one row a setup. An unknown number is an empty cell."""

import csv
import io
from collections.abc import Iterable

from pytest_youbencha.analysis.comparison import Comparison
from pytest_youbencha.analysis.leaderboard import Standing
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.core import words

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def spreadsheet(report: Report) -> str:
    board = report.leaderboard
    compared = {c.setup: c for c in report.gate.comparisons} if report.gate else {}
    rows = [_row(standing, board.k, compared.get(standing.id)) for standing in board.standings]
    return as_csv([*rows[:1], *(row.values() for row in rows)])


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return output.getvalue()


def _row(standing: Standing, k: int, comparison: Comparison | None) -> dict[str, object]:
    totals, score = standing.totals, standing.score
    low, high = score.interval or (None, None)
    return {
        "rank": standing.rank,
        "setup": standing.id,
        "trials": totals.trials,
        "passed": totals.passed,
        "failed": totals.failed,
        "errors": totals.errors,
        "not_run": totals.not_run,
        "tasks": score.tasks,
        "pass_rate": score.pass_rate,
        "interval_low": low,
        "interval_high": high,
        "k": k or None,
        "pass_at_k": score.pass_at_k.get(k),
        "pass_all_k": score.pass_all_k.get(k),
        "cost_usd": totals.cost_usd,
        "judge_cost_usd": totals.judge_cost_usd,
        "cost_per_solved_usd": score.cost_per_solved_usd,
        "mean_cost_usd": score.mean_cost_usd,
        "mean_tokens": score.mean_tokens,
        "mean_lines_changed": score.mean_lines_changed,
        "mean_seconds": score.mean_seconds,
        "verdict": comparison and comparison.verdict,
        "p_value": comparison and comparison.p_value,
    }


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.10g}"
    if not isinstance(value, str):
        return value
    line = words.one_line(value)
    # A spreadsheet would run it as a formula.
    return f"'{line}" if line.startswith(_FORMULA_STARTS) else line
