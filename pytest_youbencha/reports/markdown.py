"""The report as Markdown, fit for a pull request comment."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pytest_youbencha.core import words
from pytest_youbencha.reports import columns, trial_view
from pytest_youbencha.reports.report import Report
from pytest_youbencha.reports.trial_view import CheckView
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.results.run import hardest_first, has_verdict, tallies
from pytest_youbencha.verdicts.gate import Gate

MAX_CHARS = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""
_MESSAGE_CHARS = 300

_SPECIAL = re.compile(
    r"""
      [\\`*\[\]|~{}]
    | (?<![^\W_])_ | _(?![^\W_])  # inside a word it is plain
    | \$(?!\d)                    # mathematics
    | :(?=//) | (?<=www)\.        # links
    | :(?=[\w+-]+:)               # emoji
    | ^[-+\#=>]
    """,
    re.VERBOSE,
)
_NUMBERED = re.compile(r"^(\d+)([.)])(?= |$)")
_TAG = re.compile("<(?! )")
_REFERENCE = re.compile(r"(@|#(?=\d))")


def text(value: str) -> str:
    """One line that shows as typed, and neither links to a URL nor notifies anyone."""
    line = _TAG.sub("&lt;", words.one_line(value).replace("&", "&amp;"))
    line = _NUMBERED.sub(r"\1\\\2", _SPECIAL.sub(r"\\\g<0>", line))
    return _REFERENCE.sub(r"\1&ZeroWidthSpace;", line)


def markdown(report: Report, only: Mapping[str, Any] | None = None) -> str:
    """`only` is the `results.json` of a report's single trial."""
    blocks = list(_gate(report.gate)) if report.gate else []
    if report.has_leaderboard:
        blocks += _leaderboard(report)
        blocks += _tasks(report, MAX_CHARS - sum(map(len, blocks)))
    else:
        blocks += (block for r in report.run.records for block in _trial(r, only or {}))
        blocks.append(_list(report.run.notes))
    return _within_limit("\n\n".join(filter(None, blocks))) + "\n"


def _gate(gate: Gate) -> Iterator[str]:
    yield "## The gate held" if gate.held else "## The gate did not hold"
    yield "\n".join(
        f"- **{row.status.upper()}** {text(row.name)}: {text(row.message)}"
        + "".join(f"\n  - {text(line)}" for line in words.capped(list(row.details)))
        for row in gate.rows
    )


def _leaderboard(report: Report) -> Iterator[str]:
    board = report.leaderboard
    shown = columns.every(board)
    rows = [
        [text(s.id) if column is columns.SETUP else column.cell(s) for column in shown]
        for s in board.standings
    ]
    yield "## Leaderboard"
    yield report.headline()
    yield _table([column.title for column in shown], rows, left=2)
    yield _list(report.findings())
    yield columns.LEGEND
    if unjudged := [r for r in report.run.records if r.outcome == "error"]:
        lines = [f"{r.id}: {r.message[:_MESSAGE_CHARS]}" for r in unjudged]
        yield _folded("Errors", _list(words.capped(lines)))


def _tasks(report: Report, room: int) -> Iterator[str]:
    setups = [standing.id for standing in report.leaderboard.standings]
    counted = tallies(report.run.records)
    tasks = hardest_first(report.run.records)
    head = ["Task", *map(text, setups)]
    rows = []
    room -= 2 * _length(head) + 500
    for task in tasks:
        row = [text(task), *(str(counted[setup].get(task, columns.NOTHING)) for setup in setups)]
        if (room := room - _length(row)) < 0:
            break
        rows.append(row)
    if rows:
        rest = f"\n\nand {len(tasks) - len(rows):,} more" if len(rows) < len(tasks) else ""
        yield _folded("Attempts passed in each task, hardest first", _table(head, rows, 1) + rest)


def _trial(record: TrialRecord, results: Mapping[str, Any]) -> Iterator[str]:
    checks = trial_view.checks_of(results)
    yield f"## {text(trial_view.title_of(record, results))}: {text(trial_view.outcome_of(record))}"
    yield text(str(trial_view.part(results, "test_case").get("description") or ""))
    if record.failure or not has_verdict(record) or not checks:
        yield _block(record.message.split("\n")) if record.message else ""
    yield _list(f"{name}: {value}" for name, value in trial_view.facts_of(record, results))
    for check in checks:
        yield from _check(check)


def _check(check: CheckView) -> Iterator[str]:
    yield f"### {text(check.name)}: {check.status}"
    yield text(check.message)
    if check.scores:
        yield _table(
            ["Assertion", "Score", "Reason"], [list(map(text, s)) for s in check.scores], 3
        )
    if check.details:
        yield _block(check.details)
    if check.metrics:
        yield _table(["Metric", "Value"], [list(map(text, pair)) for pair in check.metrics], 1)


def _table(head: Sequence[str], rows: Sequence[Sequence[str]], left: int) -> str:
    """The first `left` columns are aligned left, and the others right."""
    rule = ["---" if index < left else "--:" for index in range(len(head))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))


def _length(row: Sequence[str]) -> int:
    return sum(len(cell) + 3 for cell in row) + 2


def _list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {text(line)}" for line in lines)


def _block(lines: Sequence[str]) -> str:
    body = words.printable("\n".join(lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}text\n{body}\n{fence}"


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _within_limit(whole: str) -> str:
    if len(whole) <= MAX_CHARS:
        return whole
    return (
        whole[:MAX_CHARS].rpartition("\n")[0]
        + "\n\nCut short. The HTML and JSON reports have more."
    )
