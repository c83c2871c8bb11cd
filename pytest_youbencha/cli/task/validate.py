"""`yb task validate`: check that tasks can be done, and that doing nothing fails."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from pytest_youbencha.authoring.prompts.lint import lint
from pytest_youbencha.authoring.validation.run import Validator
from pytest_youbencha.cli.task import common
from pytest_youbencha.cli.task.common import POSITIVE, chosen_tasks, say
from pytest_youbencha.core.trial import SandboxChoice
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.session.trials import TrialRunner


@click.command("validate", short_help="Check that the tests fail without the fix and pass with it.")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--all", "everything", is_flag=True, help="Every task, the valid ones too.")
@click.option(
    "--repeat",
    type=POSITIVE,
    metavar="N",
    default=2,
    help="Runs of each phase, to find flaky tests.",
)
@click.option("-j", "--jobs", type=POSITIVE, metavar="N", default=1, help="Tasks to check at once.")
@common.sandbox
def command(
    ids: Sequence[str], everything: bool, repeat: int, jobs: int, sandbox: SandboxChoice | None
) -> None:
    """Check that the hidden tests fail without the fix and pass with it.

    With no ID, checks the tasks that are not valid now.
    """
    bench = Bench.around(Path.cwd())
    tasks = [task for task in chosen_tasks(bench, ids) if ids or everything or task.why_skipped()]
    statuses = []
    options = common.options_with(sandbox)
    with TrialRunner.for_command(options, jobs) as runner:
        validator = Validator(options, runner, repeat)
        for line in dict.fromkeys(line for task in tasks for line in validator.notes(task)):
            click.echo(line)
        futures = [runner.submit(validator.validate, task) for task in tasks]
        for task, future in zip(tasks, futures, strict=True):
            verdict = future.result()
            statuses.append(verdict.status)
            for line in verdict.lines(task.id):
                say(line)
            for finding in lint(task):
                say(f"  warning: {finding}")
    if len(tasks) != 1:
        counts = (f"{number} {status}" for status, number in Counter(statuses).items())
        click.echo(", ".join(counts) or "every task is valid. --all checks them again")
    if {"broken environment", "not checked"} & set(statuses):
        raise SystemExit(3)
    raise SystemExit(0 if set(statuses) <= {"valid"} else 1)
