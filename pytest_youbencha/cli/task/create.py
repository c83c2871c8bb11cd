"""`yb task create`: make a task of a pull request or a commit."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import click

from pytest_youbencha.authoring.harvest import fixes
from pytest_youbencha.authoring.harvest.create import (
    Created,
    DuplicateError,
    TaskOverrides,
    create_task,
    folder_for,
)
from pytest_youbencha.authoring.harvest.ledger import Ledger
from pytest_youbencha.authoring.prompts.lint import lint
from pytest_youbencha.authoring.prompts.writer import PromptWriter
from pytest_youbencha.cli.task import common
from pytest_youbencha.cli.task.common import POSITIVE, note, say
from pytest_youbencha.core.errors import MEANINGS, TrialError, shown
from pytest_youbencha.core.trial import SandboxChoice
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.documents import PromptSource


@click.command("create", short_help="Make a task of a merged pull request or a commit.")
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
@click.option("--issue", type=POSITIVE, metavar="N", help="The issue that is the prompt.")
@click.option(
    "--prompt-source",
    type=click.Choice(get_args(PromptSource)),
    help="Overrides harvest.prompt_source.",
)
@common.test_command
@click.option("--setup", multiple=True, help="A command to run before the tests. Repeatable.")
@common.write_prompt
@common.sandbox
@common.yes
def command(
    pull_requests: Sequence[str],
    commits: Sequence[str],
    base: str | None,
    task_id: str | None,
    issue: int | None,
    prompt_source: PromptSource | None,
    test_command: str | None,
    setup: tuple[str, ...],
    write_prompt: str | None,
    sandbox: SandboxChoice | None,
    yes: bool,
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
    writer = (
        PromptWriter(bench, common.options_with(sandbox), write_prompt) if write_prompt else None
    )
    tasks = []
    named: list[int | str] = [*numbers, *commits]
    for wanted in named:
        try:
            if isinstance(wanted, int):
                folder_for(bench, task_id or str(wanted))
                fix = fixes.fix_of_pull_request(bench, wanted, source, issue, note)
            else:
                fix = fixes.fix_of_commit(bench, wanted, base)
            created = create_task(bench, fix, overrides)
        except DuplicateError as error:
            say(f"left out: {error.message}")
        except TrialError as error:
            note(f"error: {error.message}")
            codes.append(MEANINGS[error.kind].exit_code)
        else:
            _describe(created)
            tasks.append(created.task)
    Ledger(bench).save()
    if writer:
        codes.append(common.write_prompts(writer, tasks, ask=not yes))
    raise SystemExit(max(codes))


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
            say(f"  {name}: {', '.join(file.path for file in files)}")
    say(f"  command: {task.values.verify.command}")
    found = lint(task)
    for warning in (*created.warnings, *found):
        say(f"  warning: {warning}")
    click.echo(f"  next: read {shown(task.values.prompt)}, then run: yb task validate {task.id}")
