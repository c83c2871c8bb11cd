"""`yb eval`: run the checks with no agent, on a finished trial or on a folder."""

from collections.abc import Sequence
from pathlib import Path

import click

from pytest_youbencha.cli.driver import (
    PART_OF_A_RUN,
    CommandWithPytestOptions,
    PytestDriver,
    as_argument,
    rest_argument,
)
from pytest_youbencha.cli.run import run_trials, verbose_option
from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.formats import loader
from pytest_youbencha.formats.berbench.bench import bench_folder_of
from pytest_youbencha.formats.discovery import shows_a_folder_file
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.workspace.run_folder import artifacts_in


@click.command("eval", cls=CommandWithPytestOptions)
@click.option(
    "--from",
    "run",
    type=click.Path(exists=True, path_type=Path),
    metavar="RUN_DIR",
    help="A run folder, its artifacts or its results.json, to score with today's checks.",
)
@click.option(
    "-c",
    "--config",
    metavar="FILE",
    help="A file with 'directory' and 'evaluators'. With --from: the suite, if it has moved.",
)
@verbose_option
@rest_argument("[PYTEST_OPTION]...")
def command(run: Path | None, config: str | None, verbose: bool, rest: Sequence[str]) -> None:
    """Score a finished trial again, or a folder, with no agent. Exit codes are those of `run`."""
    if rest and not rest[0].startswith("-"):
        raise click.UsageError(f"'{rest[0]}' is one too many. Give one --from RUN_DIR, or -c FILE.")
    if run:
        paths, options = [config or str(_file_that_ran(run))], [f"--yb-rescore={run}"]
    elif config:
        _refuse_a_suite(Path(as_argument(config)))
        paths, options = [config], []
    else:
        raise click.UsageError("Give --from RUN_DIR, or -c FILE.")
    run_trials(paths, [*PART_OF_A_RUN, *options, *rest], verbose)


def _refuse_a_suite(path: Path) -> None:
    """Running it would call its agent."""
    loader.load(path)
    if not shows_a_folder_file(path):
        raise ConfigError(
            "`yb eval -c` takes a file with 'directory' and 'evaluators', and no 'repo' or "
            "'agent'. For a suite, use `yb run`, or add --from RUN_DIR to score its run again",
            Place(path),
        )


def _file_that_ran(run: Path) -> Path:
    path = artifacts_in(run) / "results.json"
    if not path.is_file():
        raise ConfigError("has no results.json. Name one run folder, or its artifacts", Place(run))
    result = TrialResult.read(path)
    name = result.test_case.config_file
    if bench_folder_of(Path(name).absolute()):
        # That is the task. The evaluation is what pytest collects.
        name = result.trial.id.partition("::")[0]
    if not name:
        raise ConfigError("its agent did not finish, so there is nothing to score", Place(path))
    here = Path.cwd()
    for folder in (PytestDriver.of(["."]).root, here, *here.parents, *path.resolve().parents):
        if (folder / name).is_file():
            return folder / name
    raise ConfigError(
        f"it ran {name}, which is not here. Go to the project's root, or name the suite with -c",
        Place(path),
    )
