"""`yb audit`: test a suite before anyone pays for an agent."""

import click

from pytest_youbencha.authoring.audit import output
from pytest_youbencha.authoring.audit.run import DEFAULT_MAX_HUNKS, Audit, AuditResult
from pytest_youbencha.cli.project import one_trial_for_each_task
from pytest_youbencha.core.words import one_line
from pytest_youbencha.session.trials import TrialRunner

_COLOURS = {"ok": "green", "loose": "yellow"}
_MARK_WIDTH = 9


@click.command("audit")
@click.argument("names", nargs=-1, required=True, metavar="(SUITE | EVALUATION | TASK)...")
@click.option(
    "-k", "keyword", metavar="EXPRESSION", help="Only the tasks that match, as in pytest."
)
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help="Changes to try at once. Default: one for each core, up to 8.",
)
@click.option("--judges", is_flag=True, help="Run the judges too. Each change tried is paid for.")
@click.option(
    "--max-hunks",
    type=click.IntRange(min=0),
    default=DEFAULT_MAX_HUNKS,
    show_default=True,
    metavar="N",
    help="Leave out at most this many hunks of a reference, one at a time.",
)
def command(
    names: tuple[str, ...], keyword: str | None, jobs: int | None, judges: bool, max_hunks: int
) -> None:
    """Test the checks of suites, BERBench evaluations or single tasks, with no agent.

    Doing nothing and the standard cheats must fail. The reference must pass, also with tests of
    its own. Otherwise this exits 1. It also names each hunk of the reference that no check needs.
    """
    project, trials = one_trial_for_each_task(names, keyword=keyword)
    for file in project.files.values():
        for name, reason in file.skipped.items():
            click.echo(one_line(f"{name} is not audited: {reason}"))
    if not trials:
        matching = f" that matches '{keyword}'" if keyword else ""
        raise click.UsageError(f"There is no task to audit in {', '.join(names)}{matching}.")
    with TrialRunner.for_command(project.options, jobs) as runner:
        audits = [
            Audit(trial, project.options, runner, with_judges=judges, max_hunks=max_hunks)
            for trial in trials
        ]
        for audit in audits:
            click.secho(output.heading(audit), bold=True)
            for result in audit.wait():
                _show(result)
            for paragraph in output.advice(audit):
                click.echo(paragraph)
            click.echo()
    click.echo(output.conclusion(audits))
    raise SystemExit(max(audit.exit_code for audit in audits))


def _show(result: AuditResult) -> None:
    mark = output.mark(result)
    first, *more = output.lines(result)
    click.echo(f"  {click.style(mark.ljust(_MARK_WIDTH), fg=_COLOURS.get(mark, 'red'))}{first}")
    for line in more:
        click.echo(f"  {' ' * _MARK_WIDTH}  {line}")
