"""`yb history`: the project's runs by date, and whether it got worse."""

import gc
import heapq
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import click

from pytest_youbencha.analysis.history import History
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.analysis.run import Rules, Run
from pytest_youbencha.analysis.summary import Summary
from pytest_youbencha.cli.driver import PytestDriver
from pytest_youbencha.cli.output import deliver, form_of, output_option
from pytest_youbencha.core import words
from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.formats.berbench.bench import Bench, nearest_bench_folder
from pytest_youbencha.reports import history_view, terminal
from pytest_youbencha.reports.history_view import HistoryView
from pytest_youbencha.reports.html.history import history_page
from pytest_youbencha.reports.html.page import page
from pytest_youbencha.reports.spreadsheet import spreadsheet
from pytest_youbencha.reports.terminal import Line
from pytest_youbencha.reports.view import RunView
from pytest_youbencha.results.record import TrialKey, TrialRecord
from pytest_youbencha.store.entries import StoreFolder, cell_of, is_store
from pytest_youbencha.store.runs import RecordedRun, read_runs
from pytest_youbencha.store.store import default_stores
from pytest_youbencha.store.unrecorded import unrecorded_runs

_COLOURS = {"passed": "green", "failed": "red", "error": "yellow"}
_NARROWEST = 40
_NO_PART_OF_AN_ID = re.compile(r"[-: T]")


@click.command("history")
@click.argument("run", required=False)
@click.option(
    "-f",
    "--format",
    "form",
    type=click.Choice(("text", "html", "csv", "json"), case_sensitive=False),
    help="By default the ending of --output decides, and else it is text.",
)
@output_option
@click.option(
    "--since",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="YYYY-MM-DD",
    help="Leave out the runs before this day, in UTC.",
)
@click.option(
    "--check", is_flag=True, help="Exit 1 if the newest run is worse, or could not show that."
)
@click.option(
    "--store",
    "--yb-store",
    "store",
    type=click.Path(file_okay=False, path_type=Path),
    help="Read this store, and not the project's own.",
)
def command(
    run: str | None,
    form: str | None,
    output: Path | None,
    since: datetime | None,
    check: bool,
    store: Path | None,
) -> None:
    """Show the project's runs by date, and mark each change in passes or cost that is shown.

    With RUN, which is the start of a run's id or date, report on that run alone.
    """
    if run and check:
        raise click.UsageError("--check judges the newest run. Leave out RUN.")
    # Records hold no cycles, and searching so many of them for one is slow.
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    form, stores = form or form_of(output, "text"), _stores(store)
    runs = _runs(stores, f"{since:%Y-%m-%d}" if since else "")
    if run:
        _show_run(_find(run, runs), stores, form, output)
        return
    view = HistoryView(History.of(runs))
    if form == "text":
        _show_lines(history_view.as_lines(view, _width()), output)
    elif form == "html":
        deliver(history_page(view), output)
    elif form == "csv":
        deliver(history_view.as_spreadsheet(view), output)
    else:
        deliver(history_view.as_json(view), output)
    if check:
        faults = view.faults()
        for line in (*view.unchecked(), *faults):
            click.echo(words.one_line(line), err=True)
        if faults:
            raise SystemExit(1)


def _stores(named: Path | None) -> list[Path]:
    """Return the stores that the project's runs write to."""
    if named:
        if not is_store(named):
            raise ConfigError("is no store. Name the folder that --yb-store named", Place(named))
        return [named]
    # No conftest is loaded, so the history opens where the project's own code cannot be imported.
    driver = PytestDriver.of([".", "-p", "youbencha"])
    if driver.store:
        return [driver.store]
    stores = default_stores(driver.root)
    if (folder := nearest_bench_folder(Path.cwd())) and (own := Bench.at(folder).store()):
        stores.append(own)
    return stores


def _runs(stores: Sequence[Path], first: str) -> Iterator[RecordedRun]:
    earlier = [run for run in unrecorded_runs(*stores) if run.info.id >= first]
    return heapq.merge(earlier, read_runs(*stores, first=first), key=lambda run: run.info.id)


def _find(name: str, runs: Iterable[RecordedRun]) -> RecordedRun:
    start = _NO_PART_OF_AN_ID.sub("", name)
    found = [run for run in runs if _NO_PART_OF_AN_ID.sub("", run.info.id).startswith(start)]
    if not found:
        raise ConfigError(f"no run's id or date starts with '{name}'. `yb history` lists them")
    if len(found) > 1:
        ids = words.some(run.info.id for run in found)
        raise ConfigError(f"'{name}' fits {len(found):,} runs. Name one of them: {ids}")
    return found[0]


def _show_run(past: RecordedRun, stores: Sequence[Path], form: str, output: Path | None) -> None:
    folders = [StoreFolder(store) for store in stores]
    records = [_with_stored_results(record, folders) for record in past.trials]
    gaps = []
    if not past.is_whole:
        gaps.append(f"the run recorded {len(records):,} of its {past.info.planned:,} trials")
    report = Report.of(Run(records, gaps=gaps), Rules())
    if form == "html":
        deliver(page(report), output)
    elif form == "csv":
        deliver(spreadsheet(report), output)
    elif form == "json":
        deliver(Summary.of(report, output.parent if output else Path()).text(), output)
    else:
        lines = [Line(words.one_line(f"Run {past.info.id}. {RunView(report).totals()}"))]
        for title, section in terminal.sections(report, _width()):
            lines += [Line(""), Line(f"== {title} ==", bold=True), *section]
        _show_lines(lines, output)


def _with_stored_results(record: TrialRecord, stores: Sequence[StoreFolder]) -> TrialRecord:
    """Point a record at the store's copy of its artifacts, which outlives the run folder."""
    try:
        ended = datetime.fromisoformat(record.finished_at).timestamp() * 1e9
    except ValueError:
        return record
    for store in stores:
        # There may be an entry for every run. This trial's was stored just after it ended.
        for folder in reversed(store.entries_in(cell_of(TrialKey.of(record)))):
            if folder.name >= f"{ended - 1e9:020.0f}" and (entry := store.read(folder)):
                found = entry.record
                if (found.id, found.finished_at) == (record.id, record.finished_at):
                    return replace(record, results=found.results, behaviour=found.behaviour)
    return record


def _show_lines(lines: Iterable[Line], output: Path | None) -> None:
    if output:
        deliver("".join(f"{line.text}\n" for line in lines), output)
        return
    styled = (click.style(text, _COLOURS.get(tone), bold=bold) for text, tone, bold in lines)
    click.echo("\n".join(styled))


def _width() -> int:
    return max(_NARROWEST, shutil.get_terminal_size().columns)
