"""A project's history in words, as terminal text, CSV and JSON. The page draws the same view."""

import json
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_youbencha.analysis.history import Figure, History, PastRun, Point
from pytest_youbencha.analysis.marks import MODEL, InputChange, Mark
from pytest_youbencha.core import words
from pytest_youbencha.reports import terminal
from pytest_youbencha.reports.columns import NOTHING
from pytest_youbencha.reports.spreadsheet import as_csv
from pytest_youbencha.reports.terminal import Line
from pytest_youbencha.results.inputs import FILE
from pytest_youbencha.store.runs import RunInfo

VERSION = "1.0.0"
HEAD = ("Run (UTC)", "Setup", "Tasks", "Pass rate", "95% interval", "Cost", "95% interval")

_NOTHING_DIFFERED = "nothing that we can see"
_TONES = {"worse": "failed", "better": "passed", "dearer": "error", "cheaper": "passed"}
_RUNS_NEAR = 3
_CLI = "version of "
_INSTRUCTIONS = "the instruction files"
_INPUTS = {
    "commit": "the tasks' commit, which may hold other instruction files",
    "prompt": "the prompt",
    "setup": "the agent's settings",
    "hooks": "the hooks",
    "checks": "the checks",
}
_CSV_COLUMNS = (
    "run", "date", "commit", "setup", "complete", "recorded", "tasks", "shared_tasks", "passed",
    "attempts", "errors", "reused", "pass_rate", "interval_low", "interval_high", "mean_cost_usd",
    "cost_low", "cost_high", "mark", "differed", "still_worse",
)  # fmt: skip


def date_of(run: RunInfo) -> str:
    return run.started_at[:19].replace("T", " ")


@dataclass(frozen=True)
class MarkView:
    kind: str
    sentence: str
    differed: Sequence[str]
    mark: Mark

    @classmethod
    def of(cls, mark: Mark) -> "MarkView":
        before, after = mark.values
        if mark.kind in ("worse", "better"):
            figures = f"it passes {words.percent(after)} against {words.percent(before)}"
        else:
            costs = f"{words.dollars(after)} against {words.dollars(before)}"
            figures = f"a typical attempt costs {costs}"
        since = f" since {date_of(mark.after[0].run)}" if len(mark.after) > 1 else ""
        earlier = "the run" if len(mark.before) == 1 else f"the {len(mark.before)} runs"
        if others := sorted({run.setup for run in mark.before} - {mark.after[-1].setup}):
            earlier += f" of {words.joined(others)}"
        # A small change takes some runs to show, so its cause may lie just before them.
        near = {run.run.id for run in (*mark.before[-_RUNS_NEAR:], *mark.after)}
        changes = mark.changes()
        differed = _differed([c for c in changes if c.run.id in near], mark)
        sentence = (
            f"{mark.kind.capitalize()}{since}: {figures} in {earlier} before, on "
            f"{words.count(len(mark.tasks), 'task')} ({words.p_value(mark.p_value)}). "
            f"What differed: {'; '.join(differed) or _NOTHING_DIFFERED}."
        )
        if longer_ago := _differed([c for c in changes if c.run.id not in near], mark):
            sentence += f" Longer ago: {'; '.join(longer_ago)}."
        return cls(mark.kind, sentence, differed, mark)

    @property
    def tone(self) -> str:
        return _TONES[self.kind]


def _differed(changes: Sequence[InputChange], mark: Mark) -> list[str]:
    """Name each kind of input that changed, with the date unless the change came with it."""
    kinds: dict[tuple[str, str], list[str]] = {}
    for change in sorted(changes, key=lambda change: change.what != MODEL):
        kind, detail = _named(change)
        when = "" if change.run is mark.after[0].run else f" from {date_of(change.run)}"
        kinds.setdefault((kind, when), []).extend(filter(None, [detail]))
    return [
        f"{kind} ({words.some(details, 4)}){when}" if details else kind + when
        for (kind, when), details in kinds.items()
    ]


def _named(change: InputChange) -> tuple[str, str]:
    what, values = change.what, f"{change.before or 'none'} to {change.after or 'none'}"
    if what == MODEL:
        return "the model", values
    if what.startswith(_CLI):
        return "the CLI version", f"{what.removeprefix(_CLI)} {values}"
    if what.startswith(FILE):
        return _INSTRUCTIONS, what.removeprefix(FILE)
    if what == "variant":
        return _INSTRUCTIONS, ""
    return _INPUTS.get(what, what), ""


@dataclass(frozen=True)
class RowView:
    """One setup in one run, on the shared tasks."""

    run: PastRun
    point: Point
    tasks: Sequence[str]
    """The shared tasks at which it has a new verdict."""
    shared: int
    rate: Figure | None
    cost: Figure | None
    marks: Sequence[MarkView]

    @classmethod
    def of(cls, run: PastRun, point: Point, shared: Sequence[str]) -> "RowView":
        tasks = [task for task in shared if task in point.evidence.tallies]
        marks = [MarkView.of(mark) for mark in point.finding.marks]
        return cls(run, point, tasks, len(shared), point.pass_rate(tasks), point.cost(tasks), marks)

    @property
    def is_comparable(self) -> bool:
        """Whether its figures can be set beside those of the other runs."""
        return self.run.is_whole and len(self.tasks) == self.shared

    @property
    def cells(self) -> list[str]:
        """The cells under `HEAD`."""
        tasks = f"{self.shared:,}"
        if len(self.tasks) < self.shared:
            tasks = f"{len(self.tasks):,} of {tasks}"
        cost = _figure(self.cost, words.dollars)
        if self.rate and not self.cost:
            cost[0] = words.UNKNOWN
        names = date_of(self.run.info), self.point.setup
        return [*names, tasks, *_figure(self.rate, words.percent), *cost]

    @property
    def by_task(self) -> str:
        """The passes at each task, shared or not."""
        tallies = self.point.evidence.tallies
        return ", ".join(f"{task} {tallies[task]}" for task in sorted(tallies))

    @property
    def note(self) -> str:
        run, point, notes = self.run, self.point, []
        if not run.is_whole:
            notes.append(f"unfinished, {run.trials:,} of {words.count(run.info.planned, 'trial')}")
        if not run.is_recorded:
            notes.append(f"stored by release {run.info.release or words.UNKNOWN}")
        if point.reused:
            notes.append(f"{point.reused:,} reused")
        if point.errors:
            notes.append(words.count(point.errors, "error"))
        if not point.evidence.tallies:
            notes.append("no new verdict")
        elif not self.tasks:
            notes.append("other tasks")
        if self.cost and (unknown := self._unpriced()):
            notes.append(f"{unknown:,} with no cost")
        if point.finding.still_worse and all(mark.kind != "worse" for mark in self.marks):
            notes.append("still worse")
        return "; ".join(notes)

    def _unpriced(self) -> int:
        tallies, costs = self.point.evidence.tallies, self.point.evidence.costs
        return sum(tallies[task].attempts - len(costs.get(task, ())) for task in self.tasks)

    def data(self) -> dict[str, Any]:
        tallies = [self.point.evidence.tallies[task] for task in self.tasks]
        return {
            "setup": self.point.setup,
            "tasks": len(self.tasks),
            "passed": sum(tally.passed for tally in tallies),
            "attempts": sum(tally.attempts for tally in tallies),
            "errors": self.point.errors,
            "reused": self.point.reused,
            "pass_rate": self.rate and self.rate.value,
            "interval": self.rate and self.rate.interval,
            "mean_cost_usd": self.cost and self.cost.value,
            "cost_interval": self.cost and self.cost.interval,
            "still_worse": self.point.finding.still_worse is not None,
            "marks": [
                {
                    "kind": view.kind,
                    "since": view.mark.after[0].run.id,
                    "before": view.mark.values[0],
                    "after": view.mark.values[1],
                    "p_value": view.mark.p_value,
                    "differed": view.differed,
                }
                for view in self.marks
            ],
        }


def _figure(figure: Figure | None, text: Callable[[float], str]) -> list[str]:
    if figure is None:
        return [NOTHING, NOTHING]
    return [text(figure.value), " to ".join(map(text, figure.interval or ())) or NOTHING]


@dataclass(frozen=True)
class HistoryView:
    history: History

    @cached_property
    def runs(self) -> list[tuple[PastRun, list[RowView]]]:
        shared = self.history.shared_tasks
        return [
            (run, [RowView.of(run, point, shared) for point in run.points])
            for run in self.history.runs
        ]

    @cached_property
    def rows(self) -> list[RowView]:
        return [row for _, rows in self.runs for row in rows]

    @cached_property
    def answer(self) -> list[Line]:
        """Say whether it got worse. A setup's last whole run with new verdicts speaks for it."""
        if not self.rows:
            return [Line("No run has been recorded yet.")]
        judged = [row for row in self.rows if row.point.finding.compared]
        last = [row for row in judged if row.run is judged[-1].run]
        if worse := [line for row in last for line in _still_worse(row)]:
            return [Line(sentence, "failed") for sentence in worse]
        marked = [(row, mark) for row in self.rows for mark in row.marks]
        if marked:
            row, mark = marked[-1]
            where = f"The last change shown was in {row.point.setup}, at {date_of(row.run.info)}."
            return [Line(where, mark.tone), Line(mark.sentence)]
        if not any(row.point.finding.has_earlier for row in judged):
            return [Line("No run has an earlier one to be compared with yet.")]
        lines = [Line(f"No change is shown in {words.count(len(self.runs), 'run')}.")]
        if not any(row.point.finding.could_show_a_drop for row in last):
            lines.append(Line("But the last has too few attempts or passes to show a drop alone."))
        return lines

    def faults(self) -> list[str]:
        """Say why the newest run is no evidence that all is well."""
        if not self.runs:
            return ["No run has been recorded."]
        run, rows = self.runs[-1]
        if not run.is_whole:
            return [f"The newest run, of {date_of(run.info)}, is unfinished."]
        if not any(row.point.evidence.tallies for row in rows):
            return [f"The newest run, of {date_of(run.info)}, has no new verdict. Use --yb-fresh."]
        faults = [" ".join(sentences) for row in rows if (sentences := _still_worse(row))]
        for row in rows:
            if row.point.errors and not row.point.evidence.tallies:
                faults.append(f"{row.point.setup} has only errors in the newest run.")
        compared = [row.point.finding for row in rows if row.point.finding.has_earlier]
        # As under a gate, a run that mends a setup which never passed is green.
        has_gained = any(mark.kind == "better" for row in rows for mark in row.marks)
        if compared and not (faults or has_gained or any(f.could_show_a_drop for f in compared)):
            faults.append(
                f"The newest run, of {date_of(run.info)}, could not show even a total loss: it has "
                "too few attempts at tasks that passed in earlier runs. Add attempts or tasks."
            )
        return faults

    def unchecked(self) -> list[str]:
        """Name the setups of the newest run that had nothing to be compared with."""
        return [
            f"{row.point.setup} has no earlier run to be compared with, so it was not checked."
            for _, rows in self.runs[-1:]
            for row in rows
            if row.point.finding.compared and not row.point.finding.has_earlier
        ]

    def notes(self) -> Iterator[str]:
        history = self.history
        if history.runs:
            yield (
                f"Pass rate and mean cost of an attempt cover the "
                f"{words.count(len(history.shared_tasks), 'task')} that the runs share. Marks "
                "compare task by task, so they show changes that the intervals are too wide for."
            )
        if any(row.point.reused for row in self.rows):
            yield "A reused trial counts only in the run that paid for it."
        if not all(run.is_whole for run in history.runs):
            yield "An unfinished run's figures may be biased, so no mark rests on them."
        if not all(run.is_recorded for run in history.runs):
            yield "Releases before 2.0.0 recorded no runs, so their trials are grouped by day."
        if history.experiments:
            runs = words.count(history.experiments, "run")
            yield f"Left out: {runs} with partial or patched instruction files."


def _still_worse(row: RowView) -> list[str]:
    if drop := row.point.finding.still_worse:
        shown = drop.after[-1].run.started_at[:10]
        return [
            f"{row.point.setup} has got worse, as shown on {shown}.",
            MarkView.of(drop).sentence,
        ]
    return []


def as_lines(view: HistoryView, width: int) -> Iterator[Line]:
    """Yield the runs, oldest first, and last the answer, which a terminal then has in view."""
    if view.rows:
        head, *table = terminal.table([HEAD, *(row.cells for row in view.rows)], left=2)
        yield Line(head)
        for row, text in zip(view.rows, table, strict=True):
            yield Line(words.printable(f"{text}  {row.note}".rstrip()))
            for mark in row.marks:
                for line in textwrap.wrap(words.one_line(mark.sentence), width - 4):
                    yield Line(f"    {line}", mark.tone)
        yield Line("")
    yield from map(Line, view.notes())
    yield Line("")
    first, *others = (line._replace(text=words.one_line(line.text)) for line in view.answer)
    yield from (first._replace(bold=True), *others)


def as_json(view: HistoryView) -> str:
    runs = [_about(run) | {"setups": [row.data() for row in rows]} for run, rows in view.runs]
    document = {
        "version": VERSION,
        "answer": " ".join(line.text for line in view.answer),
        "notes": list(view.notes()),
        "shared_tasks": view.history.shared_tasks,
        "runs": runs,
    }
    return json.dumps(document, indent=2) + "\n"


def as_spreadsheet(view: HistoryView) -> str:
    rows = []
    for row in view.rows:
        data = _about(row.run) | row.data()
        data["shared_tasks"] = row.shared
        data["interval_low"], data["interval_high"] = data["interval"] or (None, None)
        data["cost_low"], data["cost_high"] = data["cost_interval"] or (None, None)
        data["mark"] = ", ".join(mark.kind for mark in row.marks)
        differed = (what for mark in row.marks for what in mark.differed or [_NOTHING_DIFFERED])
        data["differed"] = "; ".join(dict.fromkeys(differed))
        rows.append([data[column] for column in _CSV_COLUMNS])
    return as_csv([_CSV_COLUMNS, *rows])


def _about(run: PastRun) -> dict[str, Any]:
    return {
        "run": run.info.id,
        "date": run.info.started_at,
        "commit": run.info.commit,
        "complete": run.is_whole,
        "recorded": run.is_recorded,
    }
