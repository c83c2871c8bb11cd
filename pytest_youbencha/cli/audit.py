"""`yb audit`: test a suite before anyone pays for an agent."""

import click

from pytest_youbencha.authoring.audit import output
from pytest_youbencha.authoring.audit.run import (
    DEFAULT_MAX_HUNKS,
    Audit,
    Finding,
    one_for_each_task,
)
from pytest_youbencha.cli.session import read_project, trials_of
from pytest_youbencha.core.words import one_line

_COLOURS = {"ok": "green", "loose": "yellow"}
_MARK_WIDTH = 9


@click.command("audit")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--judges", is_flag=True, help="Run the judges too. Each change tried is paid for.")
@click.option(
    "--max-hunks",
    type=click.IntRange(min=0),
    default=DEFAULT_MAX_HUNKS,
    show_default=True,
    metavar="N",
    help="Leave out at most this many hunks of a reference, one at a time.",
)
def command(paths: tuple[str, ...], judges: bool, max_hunks: int) -> None:
    """Test the checks of suites or BERBench evaluations, with no agent.

    Doing nothing and a few standard cheats must fail, and the reference must pass: otherwise this
    exits 1. It also names each hunk of the reference that no check needs.
    """
    project = read_project(paths)
    trials = one_for_each_task(trials_of(project))
    audits = [Audit(trial, project.request, judges, max_hunks) for trial in trials]
    for file in project.files.values():
        for name, reason in file.skipped.items():
            click.echo(one_line(f"{name} is not audited: {reason}"))
    if not audits:
        raise click.UsageError(f"There is no task to audit in {', '.join(paths)}.")
    for audit in audits:
        click.secho(output.heading(audit), bold=True)
        for finding in audit.run():
            _show(finding)
        for paragraph in output.advice(audit):
            click.echo(paragraph)
        click.echo()
    click.echo(output.conclusion(audits))
    raise SystemExit(max(audit.exit_code for audit in audits))


def _show(finding: Finding) -> None:
    mark = output.mark(finding)
    first, *more = output.lines(finding)
    click.echo(f"  {click.style(mark.ljust(_MARK_WIDTH), fg=_COLOURS.get(mark, 'red'))}{first}")
    for line in more:
        click.echo(f"  {' ' * _MARK_WIDTH}  {line}")
