"""A run's report as lines of plain text."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_youbencha.analysis.answer import Answer
from pytest_youbencha.analysis.gate import Row
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.core import words
from pytest_youbencha.reports import columns
from pytest_youbencha.reports.ablation_view import AblationView
from pytest_youbencha.reports.columns import Column
from pytest_youbencha.reports.comparison_view import ComparisonView
from pytest_youbencha.reports.differences import in_brief
from pytest_youbencha.reports.view import RunView

_CAUSES_SHOWN = 5
_DIFF_LINES_SHOWN = 12


class Line(NamedTuple):
    text: str
    tone: str = ""
    """`passed`, `failed` or `error`, for its colour."""
    bold: bool = False


def sections(report: Report, width: int) -> Iterator[tuple[str, list[Line]]]:
    """Yield each section's title and lines. A single trial needs none but its gate."""
    view = RunView(report)
    if report.has_leaderboard:
        yield view.board_title.lower(), list(_leaderboard(view, width))
        for comparison in view.comparisons:
            yield words.one_line(comparison.title), list(_comparison(comparison))
        # When pytest has shown each failure and no two are alike, this would only repeat it.
        if any(len(group.records) > 1 for group in view.failures):
            yield "failures by cause", list(_failures(view))
    if view.ablation:
        yield words.one_line(view.ablation.title), list(_ablation(view.ablation))
    if view.gate:
        lines = []
        for row in view.gate.rows:
            first, *details = gate_lines(row)
            tone = "passed" if row.status == "passed" else "failed"
            lines += [Line(first, tone), *map(Line, details)]
        yield "gate", lines
    # It comes last, so that it is on the screen when the run ends.
    if report.has_leaderboard and view.answer.parts:
        yield "answer", list(_answer(view.answer, width))


def gate_lines(row: Row) -> list[str]:
    details = [f"    {words.one_line(line)}" for line in words.capped(row.details)]
    return [words.one_line(f"{row.status.upper()} {row.name}: {row.message}"), *details]


def _answer(answer: Answer, width: int) -> Iterator[Line]:
    yield Line(words.one_line(answer.sentence), answer.tone, bold=True)
    if answer.parts:
        yield Line("")
        indent = max(len(part.title) for part in answer.parts) + 2
        for title, text in answer.parts:
            wrapped = textwrap.wrap(
                words.one_line(text),
                max(width, 40),
                initial_indent=f"{title}:".ljust(indent),
                subsequent_indent=" " * indent,
                break_long_words=False,
                break_on_hyphens=False,
            )
            yield from map(Line, wrapped)
        yield Line("")
    yield from _plain(answer.support)
    if answer.caveat:
        yield Line(words.one_line(answer.caveat), "error")


def _leaderboard(view: RunView, width: int) -> Iterator[Line]:
    board = view.report.leaderboard
    names = columns.names(board)

    def drawn(shown: Sequence[Column]) -> list[str]:
        rows = [[column.cell(standing) for column in shown] for standing in board.standings]
        return table([[column.title for column in shown], *rows], left=len(names))

    lines = drawn(columns.every(board))
    if max(map(len, lines)) > width and (spending := columns.spending(board)):
        lines = [*drawn([*names, *columns.outcomes(board)]), "", *drawn([*names, *spending])]
    if not view.answer.parts:
        yield from [*_answer(view.answer, width), Line("")]
    yield from map(Line, [*lines, ""])
    yield from _plain([view.totals(), *view.notes(), *view.task_notes()])


def _comparison(comparison: ComparisonView) -> Iterator[Line]:
    rows = [["", comparison.control, comparison.name, "Change", ""]]
    tones = [""]
    for title, measures in comparison.measures.items():
        if title:
            rows.append([title, "", "", "", ""])
            tones.append("")
        for measure in measures:
            name = f"  {measure.name}" if title else measure.name
            certainty = measure.certainty and f"({measure.certainty})"
            rows.append([name, measure.before, measure.after, measure.change, certainty])
            tones.append(measure.tone)
    yield from map(Line, table(rows, left=1), tones)
    yield Line("")
    for part in in_brief(comparison.differences):
        if isinstance(part, str):
            yield Line(words.one_line(part))
        else:
            yield Line("  " + words.one_line(f"{part.path} {part.note}"))
            changed = [line for line in part.hunks.split("\n") if line[:1] in ("+", "-")]
            for line in words.capped(changed, _DIFF_LINES_SHOWN):
                yield Line("    " + words.printable(line)[:200])
    yield from _plain(comparison.notes)


def _ablation(ablation: AblationView) -> Iterator[Line]:
    rows = ablation.rows
    lines = table([ablation.head, *(row.cells for row in rows)], left=1)
    yield from map(Line, lines, ["", *(row.tone for row in rows)])
    yield Line("")
    yield from _plain(ablation.notes())


def _failures(view: RunView) -> Iterator[Line]:
    for group in view.failures[:_CAUSES_SHOWN]:
        title = textwrap.shorten(words.one_line(group.title), 300, placeholder=" ...")
        yield Line(f"{len(group.records):5,}  {title}", "error" if group.is_error else "")
        where = f"in {group.where}"
        if len(view.setups) > 1:
            struck = group.by_setup()
            counts = (f"{setup} {len(struck.get(setup, ())):,}" for setup in view.setups)
            where = f"{words.some(counts)}; {where}"
        yield Line(f"       {words.one_line(where)}")
    if rest := view.failures[_CAUSES_SHOWN:]:
        yield Line(f"       and {words.count(len(rest), 'rarer cause')}")


def _plain(sentences: Iterable[str]) -> list[Line]:
    return [Line(words.one_line(sentence)) for sentence in sentences]


def table(rows: Sequence[Sequence[str]], left: int) -> list[str]:
    """Return a table whose first `left` columns are aligned left, and the others right."""
    aligned = []
    for index, column in enumerate(zip(*rows, strict=True)):
        cells = [words.printable(cell).replace("\n", " ") for cell in column]
        width = max(map(len, cells))
        aligned.append([cell.ljust(width) if index < left else cell.rjust(width) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*aligned, strict=True)]
