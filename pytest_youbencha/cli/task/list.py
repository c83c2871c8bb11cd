"""`yb task list`: each task, what is wrong with it, and how agents have done at it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import click

from pytest_youbencha.authoring.attempts import Attempts, attempts_at
from pytest_youbencha.authoring.harvest.ledger import KnownTask, Ledger
from pytest_youbencha.authoring.history import History
from pytest_youbencha.authoring.prompts.lint import lint
from pytest_youbencha.cli.project import read_project
from pytest_youbencha.cli.task.common import chosen_tasks, say
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.patch import parse_patch
from pytest_youbencha.core.words import count, dollars, percent, some
from pytest_youbencha.evaluators.verifier.file_kinds import PROSE
from pytest_youbencha.formats.berbench import fingerprint
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.tasks import BenchTask, task_files
from pytest_youbencha.store.store import Store
from pytest_youbencha.workspace.mirror import Mirror

_HEADINGS = ("task", "date", "files", "lines", "findings", "passed", "cost", "title", "status")
_NUMBERS = range(2, 7)
_TITLE_WIDTH = 40


@dataclass(frozen=True)
class _Row:
    id: str
    title: str
    date: str | None
    files: int
    lines: int
    findings: list[str]
    skipped: str | None
    prompt_written_by: str | None
    attempts: int
    passed: int
    mean_cost_usd: float | None
    always_failed: list[str]


@click.command("list", short_help="List the tasks, and how agents have done at them.")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--store", "--yb-store", metavar="FOLDER", help="Default: as for a run.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(ids: Sequence[str], store: str | None, as_json: bool) -> None:
    """List each task's date, size and lint findings, and its pass rate and cost from the store."""
    bench = Bench.around(Path.cwd())
    removed = [] if ids else Ledger(bench).removed()
    tasks = [] if removed and not task_files(bench) else chosen_tasks(bench, ids)
    attempts = attempts_at(tasks, _store(bench, store))
    rows = [_row(task, attempts[task.id]) for task in tasks]
    if as_json:
        data = {"tasks": list(map(asdict, rows)), "removed": [k.model_dump() for k in removed]}
        click.echo(json.dumps(data, indent=2))
        return
    _show_table(rows)
    _show_advice(rows)
    _show_removed(removed)


def _store(bench: Bench, named: str | None) -> Store:
    options = read_project((), *([f"--yb-store={named}"] if named else [])).options
    root = options.store or bench.store()
    return Store([root]) if root else Store.of_project(options.project)


def _row(task: BenchTask, attempts: Attempts) -> _Row:
    reference = parse_patch(fingerprint.of_file(task.values.reference_patch))
    code = [file for file in reference if file.path not in PROSE] or reference
    return _Row(
        id=task.id,
        title=task.prompt.strip().partition("\n")[0].lstrip("# "),
        date=_date(task),
        files=len(code),
        lines=sum(len(file.changed_lines()) for file in code),
        findings=[str(finding) for finding in lint(task)],
        skipped=task.why_skipped(),
        prompt_written_by=task.values.prompt_written_by,
        attempts=len(attempts.records),
        passed=attempts.passed,
        mean_cost_usd=attempts.mean_cost,
        always_failed=attempts.always_failed,
    )


def _date(task: BenchTask) -> str | None:
    """Return the date of the fix, or else of the base commit, if this machine has either."""
    histories = [History.at(task.bench.clone)] if task.bench.clone else []
    if (mirror := Mirror(task.source.repo, Deadline())).path.is_dir():
        histories.append(History(mirror.git))
    for name in filter(None, (task.values.source.fix_commit, task.source.commit)):
        for history in histories:
            if commit := history.commit(name):
                return commit.date
    return None


def _show_table(rows: Sequence[_Row]) -> None:
    table = [_HEADINGS, *map(_as_text, rows)] if rows else []
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        padded = (
            text.rjust(widths[index]) if index in _NUMBERS else text.ljust(widths[index])
            for index, text in enumerate(line)
        )
        say("  ".join(padded))


def _as_text(row: _Row) -> tuple[str, ...]:
    passed = cost = "-"
    if row.attempts:
        passed = f"{row.passed}/{row.attempts} ({percent(row.passed / row.attempts)})"
        cost = dollars(row.mean_cost_usd)
    status = [row.skipped or "valid"]
    if row.prompt_written_by:
        status.append(f"prompt written by {row.prompt_written_by}")
    if row.always_failed:
        status.append("every attempt fails the same test")
    sizes = map(str, (row.files, row.lines, len(row.findings)))
    title = row.title[:_TITLE_WIDTH]
    return (row.id, row.date or "-", *sizes, passed, cost, title, "; ".join(status))


def _show_advice(rows: Sequence[_Row]) -> None:
    if marked := [row for row in rows if row.findings]:
        findings = count(sum(len(row.findings) for row in marked), "lint finding")
        click.echo(f"\n{findings} in {count(len(marked), 'prompt')}. `yb task lint` explains each.")
    if unfair := [row for row in rows if row.always_failed]:
        click.echo()
        for row in unfair:
            say(f"{row.id}: all {row.attempts} attempts fail {some(row.always_failed, 3)}")
        click.echo(
            "Such a task may be unfair. Check that its prompt asks for what the test asserts, "
            "and mend it or run `yb task drop ID`."
        )


def _show_removed(removed: Sequence[KnownTask]) -> None:
    if removed:
        click.echo(
            f"\n{count(len(removed), 'task was', 'tasks were')} removed. `yb task list --json` "
            f"says which and why, and `yb task restore ID` brings one back."
        )
