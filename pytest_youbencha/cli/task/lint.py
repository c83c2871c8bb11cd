"""`yb task lint`: find what makes a prompt unfair."""

from collections.abc import Sequence
from pathlib import Path

import click

from pytest_youbencha.authoring.editing import edit_text
from pytest_youbencha.authoring.prompts.lint import Linter, lint
from pytest_youbencha.authoring.prompts.writer import PromptWriter, was_written
from pytest_youbencha.authoring.validation.run import carry_over
from pytest_youbencha.cli.task import common
from pytest_youbencha.cli.task.common import chosen_tasks, say
from pytest_youbencha.core.errors import Place, shown
from pytest_youbencha.core.trial import SandboxChoice
from pytest_youbencha.core.words import count
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.tasks import BenchTask


@click.command("lint", short_help="Find what makes a prompt unfair.")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option(
    "--fix", is_flag=True, help="Remove pointers to the fix, and add the names that the tests need."
)
@common.write_prompt
@common.sandbox
@common.yes
def command(
    ids: Sequence[str],
    fix: bool,
    write_prompt: str | None,
    sandbox: SandboxChoice | None,
    yes: bool,
) -> None:
    """Find what in a prompt gives the answer away, and what the hidden tests need that it lacks.

    Checks every task if none is named. --write-prompt replaces the prompts of the tasks that are
    named, or else those with a finding that no model wrote.
    """
    bench = Bench.around(Path.cwd())
    if fix:
        for task in chosen_tasks(bench, ids):
            _fix(task)
    status = 0
    if write_prompt:
        writer = PromptWriter(bench, common.options_with(sandbox), write_prompt)
        tasks = chosen_tasks(bench, ids)
        if not ids:
            tasks = [task for task in tasks if not was_written(task) and _needs_a_prompt(task)]
        status = common.write_prompts(writer, tasks, ask=not yes)
    tasks = chosen_tasks(bench, ids)
    found = 0
    for task in tasks:
        for finding in lint(task):
            found += 1
            advice = " (--fix mends it)" if finding.fixable else ""
            say(f"{Place(task.values.prompt, finding.line)}: {finding.cause}{advice}")
    findings = count(found, "finding") if found else "no findings"
    click.echo(f"{findings} in {count(len(tasks), 'prompt')}")
    raise SystemExit(status or int(found > 0))


def _needs_a_prompt(task: BenchTask) -> bool:
    found = lint(task)
    return bool(found) and not any(finding.is_about_the_change for finding in found)


def _fix(task: BenchTask) -> None:
    linter = Linter.of(task)
    if fixable := sum(finding.fixable for finding in linter.findings(task.prompt)):
        with carry_over(task):
            edit_text(task.values.prompt, linter.mended)
        click.echo(f"{shown(task.values.prompt)}: {fixable} fixed")
