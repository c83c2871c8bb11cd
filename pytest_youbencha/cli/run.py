"""`yb run`: pytest, with youBencha's options, progress by stage and exit codes."""

from argparse import ArgumentTypeError
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import click

from pytest_youbencha.cli.driver import (
    CONFTEST_HINT,
    CommandWithPytestOptions,
    PytestDriver,
    as_argument,
    config_option,
    paths_and_options,
    rest_argument,
)
from pytest_youbencha.cli.exit_status import ExitStatus
from pytest_youbencha.cli.narrator import QUIET_PYTEST, Narrator
from pytest_youbencha.formats.rc import load_rc
from pytest_youbencha.plugin import flags

verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Show what the agent and the hooks print, and details."
)


def _seconds(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else flags.seconds(text)
    except ArgumentTypeError as error:
        raise click.BadParameter(str(error)) from None


@click.command("run", cls=CommandWithPytestOptions)
@config_option("A suite, a BERBench evaluation, or a folder of them. Repeatable.")
@click.option(
    "-d", "--delete-workspace", is_flag=True, help="Delete the source trees; artifacts stay."
)
@click.option(
    "-t",
    "--timeout",
    callback=_seconds,
    metavar="SECONDS",
    help="For each trial. Default: the suite's, else 300.",
)
@verbose_option
@click.option("--dry-run", is_flag=True, help="Validate, and show what would run.")
@click.option("-w", "--workspace-dir", metavar="DIR", help="Default: .youbencha-workspace.")
@rest_argument()
def command(
    configs: Sequence[str],
    delete_workspace: bool,
    timeout: float | None,
    verbose: bool,
    dry_run: bool,
    workspace_dir: str | None,
    rest: Sequence[str],
) -> None:
    """Run suites or BERBench evaluations. Other options go to pytest: -n 4, -k NAME, --yb-*.

    \b
    Exit codes:
      0  every check passed, or the gate held
      1  a check failed, or gave no verdict
      2  a file or option is invalid
      3  the agent, a hook before it or the sandbox could not work
      4  time ran out
      5  the repository could not be cloned
    """
    paths, options = paths_and_options(configs, rest)
    if delete_workspace:
        options.append("--yb-delete-workspace")
    if dry_run:
        options.append("--yb-dry-run")
    if timeout:
        options.append(f"--yb-timeout={timeout}")
    if workspace_dir:
        options.append(f"--yb-workspace-dir={workspace_dir}")
    run_trials(paths, options, verbose)


def run_trials(paths: Sequence[str], options: Sequence[str], verbose: bool) -> NoReturn:
    named = [as_argument(path) for path in paths]
    driver = PytestDriver.of([*named, *options])
    level = "debug" if verbose else load_rc(Path.cwd(), driver.root).values.log_level or "info"
    # Without capture, the plugin passes on what the agent and the hooks print.
    capture = f"--capture={'no' if level == 'debug' else 'sys'}"
    outcome = ExitStatus()
    status = driver.run(
        named,
        [*QUIET_PYTEST, capture, *options],
        [Narrator(level), outcome],
        selecting=any(Path(path).is_dir() for path in named),
    )
    code = outcome.exit_code(status)
    if line := outcome.last_line(status):
        click.secho(line, fg="red" if code else "green", bold=True)
    if outcome.conftest_failed:
        click.echo(CONFTEST_HINT, err=True)
    raise SystemExit(code)
