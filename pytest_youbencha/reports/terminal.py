"""The leaderboard and the gates as lines of plain text."""

from collections.abc import Sequence

from pytest_youbencha.core import words
from pytest_youbencha.reports import columns
from pytest_youbencha.reports.columns import Column
from pytest_youbencha.reports.leaderboard import Leaderboard
from pytest_youbencha.reports.report import Report
from pytest_youbencha.verdicts.gate import Row


def leaderboard_lines(report: Report, width: int) -> list[str]:
    board = report.leaderboard
    table = _table(board, columns.every(board))
    if max(map(len, table)) > width:
        names = [columns.RANK, columns.SETUP]
        halves = (columns.outcomes(board), columns.SPENDING)
        first, second = (_table(board, [*names, *half]) for half in halves)
        table = [*first, "", *second]
    return [*table, "", report.headline(), *map(words.one_line, report.findings())]


def gate_lines(row: Row) -> list[str]:
    details = [f"    {words.one_line(line)}" for line in words.capped(list(row.details))]
    return [words.one_line(f"{row.status.upper()} {row.name}: {row.message}"), *details]


def _table(board: Leaderboard, shown: Sequence[Column]) -> list[str]:
    aligned = []
    for column in shown:
        cells = [column.title, *(words.one_line(column.cell(s)) for s in board.standings)]
        align = str.ljust if column is columns.SETUP else str.rjust
        width = max(map(len, cells))
        aligned.append([align(cell, width) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*aligned, strict=True)]
