"""`yb task`: turn the project's history into BERBench tasks."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import click

from pytest_youbencha.authoring.editing import edit_text
from pytest_youbencha.authoring.harvest import fixes
from pytest_youbencha.authoring.harvest.create import (
    Created,
    TaskOverrides,
    create_task,
    folder_for,
)
from pytest_youbencha.authoring.harvest.scan import Candidate, Limits, scan
from pytest_youbencha.authoring.prompts.lint import Linter, lint
from pytest_youbencha.authoring.validation.run import validate_task
from pytest_youbencha.cli.session import read_project
from pytest_youbencha.core.errors import MEANINGS, ConfigError, Place, TrialError, shown, unknown
from pytest_youbencha.core.trial import Backend
from pytest_youbencha.core.words import count
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.cells import Cells
from pytest_youbencha.formats.berbench.documents import PromptSource
from pytest_youbencha.formats.berbench.tasks import BenchTask, task_files

_POSITIVE = click.IntRange(min=1)
_FEW = 20


@click.group("task", context_settings={"show_default": True})
def command() -> None:
    """Turn the project's history into BERBench tasks, and check them."""


@command.command("scan")
@click.argument("revision", default="HEAD")
@click.option(
    "--limit", type=_POSITIVE, metavar="N", default=Limits.commits, help="Commits to read."
)
@click.option(
    "--max-files", type=_POSITIVE, metavar="N", default=Limits.files, help="Code files in a fix."
)
@click.option(
    "--max-lines", type=_POSITIVE, metavar="N", default=Limits.lines, help="Changed lines of code."
)
@click.option("-v", "--verbose", is_flag=True, help="List every rejected change with its reason.")
@click.option("--json", "as_json", is_flag=True, help="Print every change as JSON.")
def scan_command(
    revision: str, limit: int, max_files: int, max_lines: int, verbose: bool, as_json: bool
) -> None:
    """List the changes in local history that could become tasks. Needs no network."""
    findings = scan(Bench.around(Path.cwd()), revision, Limits(limit, max_files, max_lines))
    if as_json:
        click.echo(json.dumps([_as_data(finding) for finding in findings], indent=2))
        return
    candidates = [finding for finding in findings if not finding.rejection]
    click.echo(f"{len(candidates)} of {len(findings)} changes could be tasks")
    _list_candidates(candidates)
    _list_rejected([finding for finding in findings if finding.rejection], verbose)
    if candidates:
        click.echo("\nNext: yb task create PR, or with no network: yb task create --commit COMMIT")


def _list_candidates(candidates: Sequence[Candidate]) -> None:
    if candidates:
        click.echo("\ncommit        PR  files  lines  tests  title")
    for found in candidates:
        commit, split = found.commit, found.split
        sizes = f"{len(split.code):5}  {split.lines:5}  {len(split.tests):5}"
        _say(f"{commit.id[:8]}  {commit.pull_request or '':>6}  {sizes}  {found.title[:70]}")


def _list_rejected(rejected: Sequence[Candidate], verbose: bool) -> None:
    if len(rejected) > _FEW and not verbose:
        click.echo("\nrejected (-v lists each):")
        for reason, times in Counter(found.rejection for found in rejected).most_common():
            click.echo(f"{times:6}  {reason}")
    elif rejected:
        click.echo("\nrejected:")
        for found in rejected:
            _say(f"{found.commit.id[:8]}  {found.title[:50]:50}  {found.rejection}")


@command.command("create", short_help="Make a task of a merged pull request or a commit.")
@click.argument("pull_requests", nargs=-1, metavar="[PULL_REQUEST]...")
@click.option(
    "--commit",
    "commits",
    multiple=True,
    metavar="SHA",
    help="In place of a pull request; needs no network. Repeatable.",
)
@click.option("--base", metavar="SHA", help="With --commit: the start, if not its first parent.")
@click.option("--id", "task_id", help="The task's name. Default: its number, or its commit.")
@click.option("--issue", type=_POSITIVE, metavar="N", help="The issue that is the prompt.")
@click.option(
    "--prompt-source",
    type=click.Choice(get_args(PromptSource)),
    help="Overrides harvest.prompt_source.",
)
@click.option("--command", "test_command", help="Runs the tests. {tests} stands for their files.")
@click.option("--setup", multiple=True, help="A command to run before the tests. Repeatable.")
def create_command(
    pull_requests: Sequence[str],
    commits: Sequence[str],
    base: str | None,
    task_id: str | None,
    issue: int | None,
    prompt_source: PromptSource | None,
    test_command: str | None,
    setup: tuple[str, ...],
) -> None:
    """Make a task of each merged pull request (a number or a URL) or commit."""
    numbers = [_number(text) for text in pull_requests]
    if not numbers and not commits:
        raise click.UsageError("Give a pull request's number, or --commit SHA.")
    if len(numbers) + len(commits) > 1 and (base or task_id or issue):
        raise click.UsageError("--base, --id and --issue are for one task at a time.")
    if (base and not commits) or ((issue or prompt_source) and not numbers):
        raise click.UsageError("--base needs --commit; --issue and --prompt-source a pull request.")
    bench = Bench.around(Path.cwd())
    source = prompt_source or bench.config.harvest.prompt_source
    overrides, codes = TaskOverrides(task_id, test_command, setup), [0]
    named: list[int | str] = [*numbers, *commits]
    for wanted in named:
        try:
            if isinstance(wanted, int):
                folder_for(bench, task_id or str(wanted))
                fix = fixes.fix_of_pull_request(bench, wanted, source, issue, _note)
            else:
                fix = fixes.fix_of_commit(bench, wanted, base)
            _describe(create_task(bench, fix, overrides))
        except TrialError as error:
            _note(f"error: {error.message}")
            codes.append(MEANINGS[error.kind].exit_code)
    raise SystemExit(max(codes))


@command.command("lint")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option(
    "--fix", is_flag=True, help="Remove what points to the pull request, commit or repository."
)
def lint_command(ids: Sequence[str], fix: bool) -> None:
    """Find what in a prompt gives the answer away. Checks every task if none is named."""
    found = 0
    tasks = _chosen(Bench.around(Path.cwd()), ids)
    for task in tasks:
        linter = Linter(task)
        if fix and (fixable := sum(each.fixable for each in linter.findings(task.prompt))):
            edit_text(task.values.prompt, linter.mended)
            click.echo(f"{shown(task.values.prompt)}: {fixable} fixed")
            task = BenchTask.at(task.file, task.bench)
        for finding in linter.findings(task.prompt):
            found += 1
            advice = " (--fix mends it)" if finding.fixable else ""
            _say(f"{Place(task.values.prompt, finding.line)}: {finding.cause}{advice}")
    click.echo(
        f"{count(found, 'finding') if found else 'no findings'} in {count(len(tasks), 'prompt')}"
    )
    raise SystemExit(1 if found else 0)


@command.command(
    "validate", short_help="Check that the tests fail without the fix and pass with it."
)
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--all", "everything", is_flag=True, help="Every task, the valid ones too.")
@click.option(
    "--repeat",
    type=_POSITIVE,
    metavar="N",
    default=1,
    help="Runs of each phase, to find flaky tests.",
)
@click.option(
    "--sandbox", "--yb-sandbox", type=click.Choice(get_args(Backend)), help="Default: as for a run."
)
def validate_command(
    ids: Sequence[str], everything: bool, repeat: int, sandbox: Backend | None
) -> None:
    """Check that the hidden tests fail without the fix and pass with it.

    With no ID, checks the tasks that are not valid now.
    """
    bench = Bench.around(Path.cwd())
    tasks = [t for t in _chosen(bench, ids) if ids or everything or t.why_skipped()]
    request = read_project((), *(["--yb-sandbox", sandbox] if sandbox else [])).request
    cells = Cells(bench, request)
    for task in tasks:
        cells.sandbox(task)
    for note in cells.notes:
        click.echo(note)
    findings = []
    for task in tasks:
        verdict = validate_task(task, cells, repeat)
        findings.append(verdict.finding)
        for line in verdict.lines(task.id):
            _say(line)
    if len(tasks) != 1:
        counts = (f"{count} {finding}" for finding, count in Counter(findings).items())
        click.echo(", ".join(counts) or "every task is valid. --all checks them again")
    unfit = {"broken environment", "not checked"} & set(findings)
    raise SystemExit(3 if unfit else 0 if set(findings) <= {"valid"} else 1)


@command.command("list")
def list_command() -> None:
    """List the tasks, and whether each would run."""
    tasks = _chosen(Bench.around(Path.cwd()), ())
    width = max(len(task.id) for task in tasks)
    for task in tasks:
        title = task.prompt.strip().partition("\n")[0].lstrip("# ")
        _say(f"{task.id:{width}}  {title[:50]:50}  {task.why_skipped() or 'valid'}")


def _chosen(bench: Bench, ids: Sequence[str]) -> list[BenchTask]:
    """By id, or by the path of the task's folder or file."""
    files = task_files(bench)
    if not files:
        raise ConfigError("there are no tasks yet. Find some with `yb task scan`")
    names = [Path(text).parent.name if Path(text).is_file() else Path(text).name for text in ids]
    for name in names:
        if name not in files:
            raise ConfigError(unknown("task", name, files))
    return [BenchTask.at(files[name], bench) for name in dict.fromkeys(names or files)]


def _number(text: str) -> int:
    found = re.fullmatch(r"[#!]?(\d{1,9})|https?://.*/(?:pull|merge_requests)/(\d{1,9})\b.*", text)
    if not found:
        raise click.UsageError(
            f"'{text}' is not a pull request's number. For a commit, use --commit."
        )
    return int(found[1] or found[2])


def _describe(created: Created) -> None:
    task, split = created.task, created.split
    click.echo(f"created {shown(task.file.parent)}")
    parts = {"hidden tests": split.tests, "reference": split.reference, "left out": split.noise}
    for name, files in parts.items():
        if files:
            _say(f"  {name}: {', '.join(file.path for file in files)}")
    _say(f"  command: {task.values.verify.command}")
    found = lint(task)
    for warning in (*created.warnings, *found):
        _say(f"  warning: {warning}")
    click.echo(f"  next: read {shown(task.values.prompt)}, then run: yb task validate {task.id}")


def _as_data(finding: Candidate) -> dict[str, Any]:
    return {
        "commit": finding.commit.id,
        "pull_request": finding.commit.pull_request,
        "title": finding.title,
        "tests": [file.path for file in finding.split.tests],
        "reference": [file.path for file in finding.split.reference],
        "lines": finding.split.lines,
        "rejected": finding.rejection,
    }


def _say(line: str) -> None:
    """Commit messages and file names are strangers' text, and must not steer the terminal."""
    click.echo("".join(c if c.isprintable() else " " for c in line).rstrip())


def _note(text: str) -> None:
    click.echo(text, err=True)
