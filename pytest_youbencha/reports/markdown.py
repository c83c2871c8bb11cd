"""The report as Markdown, fit for a pull request comment."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from pytest_youbencha.analysis.gate import Gate
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.core import words
from pytest_youbencha.reports import columns
from pytest_youbencha.reports.ablation_view import AblationView
from pytest_youbencha.reports.comparison_view import ComparisonView
from pytest_youbencha.reports.differences import in_brief
from pytest_youbencha.reports.trial_view import CheckView, TrialView
from pytest_youbencha.reports.view import RunView
from pytest_youbencha.results.result import TrialResult

MAX_CHARS = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""
_MESSAGE_CHARS = 300
_CAUSES_SHOWN = 10
_DIFF_LINES_SHOWN = 40
_TASKS_COMPARED = 50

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
    """Return one line that shows as typed, and neither links to a URL nor notifies anyone."""
    line = _TAG.sub("&lt;", words.one_line(value).replace("&", "&amp;"))
    line = _NUMBERED.sub(r"\1\\\2", _SPECIAL.sub(r"\\\g<0>", line))
    return _REFERENCE.sub(r"\1&ZeroWidthSpace;", line)


def markdown(report: Report, only: TrialResult | None = None) -> str:
    """Return the report as Markdown. `only` is the result of a report's single trial."""
    view = RunView(report)
    gate = list(_gate(view.gate)) if view.gate else []
    if report.has_leaderboard:
        blocks = [*_answer(view), *gate]
        for comparison in view.comparisons:
            blocks += _comparison(comparison)
        if view.ablation:
            blocks += _ablation(view.ablation)
        blocks += [*_leaderboard(view), *_failures(view)]
        blocks += _tasks(view, MAX_CHARS - sum(len(block) + 2 for block in blocks))
    else:
        blocks = gate
        for record in view.records:
            blocks += _trial(TrialView.of(record, only if record.setup else None))
        blocks.append(_list(report.run.notes))
    return _within_limit("\n\n".join(filter(None, blocks))) + "\n"


def _answer(view: RunView) -> Iterator[str]:
    yield f"**{text(view.answer.sentence)}**"
    yield "\n".join(f"- **{part.title}:** {text(part.text)}" for part in view.answer.parts)
    yield text(" ".join(view.answer.support))
    if view.answer.caveat:
        yield f"> {text(view.answer.caveat)}"


def _gate(gate: Gate) -> Iterator[str]:
    yield "## The gate held" if gate.held else "## The gate did not hold"
    yield "\n".join(
        f"- **{row.status.upper()}** {text(row.name)}: {text(row.message)}"
        + "".join(f"\n  - {text(line)}" for line in words.capped(row.details))
        for row in gate.rows
    )


def _comparison(comparison: ComparisonView) -> Iterator[str]:
    rows = []
    for title, measures in comparison.measures.items():
        if title:
            rows.append([f"**{title}**", "", "", ""])
        for measure in measures:
            change = f"**{text(measure.change)}**" if measure.is_shown else text(measure.change)
            if measure.certainty:
                change += f" ({text(measure.certainty)})"
            rows.append([text(measure.name), measure.before, measure.after, change])
    control, name = text(comparison.control), text(comparison.name)
    yield f"## {text(comparison.title)}: {comparison.verdict}"
    yield _table(["Measure", control, name, "Change"], rows, left=1)
    yield _list(comparison.notes)
    for part in in_brief(comparison.differences):
        if isinstance(part, str):
            yield text(part)
        else:
            lines = words.capped(part.hunks.split("\n"), _DIFF_LINES_SHOWN)
            header = f"diff {part.path} {part.note}".rstrip()
            yield _block([line[:_MESSAGE_CHARS] for line in (header, *lines)], "diff")
    head, *tasks = [list(map(text, row)) for row in comparison.by_task]
    yield _folded("By task", _first_rows(head, tasks, _TASKS_COMPARED))


def _ablation(ablation: AblationView) -> Iterator[str]:
    yield f"## {text(ablation.title)}"
    yield _table(ablation.head, [list(map(text, row.cells)) for row in ablation.rows], left=1)
    yield _list(ablation.notes())


def _leaderboard(view: RunView) -> Iterator[str]:
    board = view.report.leaderboard
    shown = columns.every(board)
    rows = [
        [text(s.id) if column is columns.SETUP else column.cell(s) for column in shown]
        for s in board.standings
    ]
    yield f"## {view.board_title}"
    yield view.totals()
    yield _table([column.title for column in shown], rows, left=len(columns.names(board)))
    yield _list([*view.notes(), *view.task_notes()])
    yield columns.legend(board)


def _failures(view: RunView) -> Iterator[str]:
    if invalid := view.invalid_files:
        yield "## Could not be read"
        yield _block(words.capped(record.message[:_MESSAGE_CHARS] for record in invalid))
    rows = []
    for group in view.failures:
        cause = group.title[:_MESSAGE_CHARS]
        if group.example:
            cause += f". For example: {group.example}"
        struck = group.by_setup()
        counts = [f"{len(struck.get(setup, ())):,}" for setup in view.setups]
        rows.append([text(cause), text(words.some(group.tasks, 3)), *counts])
    if rows:
        yield "## Failures by cause"
        yield _first_rows(["Cause", "In", *map(text, view.setups)], rows, _CAUSES_SHOWN, left=2)


def _tasks(view: RunView, room: int) -> Iterator[str]:
    head = ["Task", *map(text, view.setups)]
    rows = [
        [text(task), *(str(view.tallies[s].get(task, columns.NOTHING)) for s in view.setups)]
        for task in view.tasks
    ]
    room -= 2 * _length(head) + 500
    fitting = sum(used <= room for used in accumulate(map(_length, rows)))
    if fitting:
        title = "Attempts passed in each task, hardest first"
        yield _folded(title, _first_rows(head, rows, fitting))


def _trial(trial: TrialView) -> Iterator[str]:
    yield f"## {text(trial.title)}: {text(trial.status)}"
    yield text(trial.description)
    if trial.fault:
        yield _block([trial.fault])
    yield _list(f"{name}: {value}" for name, value in trial.facts)
    for check in trial.checks:
        yield from _check(check)


def _check(check: CheckView) -> Iterator[str]:
    yield f"### {text(check.name)}: {check.status}"
    yield text(check.message)
    if check.scores:
        rows = [[text(s.text), text(s.rating), s.status, text(s.reason)] for s in check.scores]
        yield _table(["Assertion", "Score", "Verdict", "Reason"], rows, left=4)
    if check.details:
        yield _block([check.details])
    yield _list(f"Warning: {warning}" for warning in check.warnings)
    if check.metrics:
        yield _table(["Metric", "Value"], [list(map(text, pair)) for pair in check.metrics], 1)


def _first_rows(
    head: Sequence[str], rows: Sequence[Sequence[str]], limit: int, left: int = 1
) -> str:
    """Return a table of the first rows, and count the others below it."""
    table = _table(head, rows[:limit], left)
    if len(rows) <= limit:
        return table
    return f"{table}\n\n{words.and_more(len(rows) - limit)}"


def _table(head: Sequence[str], rows: Sequence[Sequence[str]], left: int) -> str:
    """Return a table whose first `left` columns are aligned left, and the others right."""
    rule = ["---" if index < left else "--:" for index in range(len(head))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))


def _length(row: Sequence[str]) -> int:
    return sum(len(cell) + 3 for cell in row) + 2


def _list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {text(line)}" for line in lines)


def _block(lines: Sequence[str], language: str = "text") -> str:
    body = words.printable("\n".join(lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}{language}\n{body}\n{fence}"


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _within_limit(whole: str) -> str:
    if len(whole) <= MAX_CHARS:
        return whole
    note = "\n\nCut short. The HTML and JSON reports have more."
    return whole[: MAX_CHARS - len(note)].rpartition("\n")[0] + note
