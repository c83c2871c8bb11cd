"""`yb validate`: read files as a run would, with no agent, secret or network."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import click

from pytest_youbencha.cli.driver import (
    CommandWithPytestOptions,
    as_argument,
    config_option,
    paths_and_options,
    rest_argument,
)
from pytest_youbencha.cli.project import Collected, read_project
from pytest_youbencha.core.errors import MEANINGS, ConfigError, Failure, TrialError, shown
from pytest_youbencha.core.redaction import without_login
from pytest_youbencha.core.settings import ValidationContext
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.core.words import printable, some
from pytest_youbencha.formats import loader, rc
from pytest_youbencha.formats.berbench import reading
from pytest_youbencha.formats.berbench.bench import BENCH_FOLDER, bench_folder_of
from pytest_youbencha.formats.berbench.evaluation import document_to_check
from pytest_youbencha.formats.entries import read_variants
from pytest_youbencha.formats.validation import YamlNode
from pytest_youbencha.options import Options
from pytest_youbencha.planning.planner import FilePlan, Planner

_DOCUMENTS = ("*", "evaluations/*", "tools/*", "tasks/*/task.*")
_NAMES_SHOWN = 10


@click.command("validate", cls=CommandWithPytestOptions)
@config_option("A suite, any BERBench document, a .youbencharc, or a folder. Repeatable.")
@click.option("-v", "--verbose", is_flag=True, help="Show what each file was read as.")
@rest_argument()
def command(configs: Sequence[str], verbose: bool, rest: Sequence[str]) -> None:
    """Check files, with no agent, secret or network. Exits 2 if one is invalid."""
    named, options = paths_and_options(configs, rest)
    paths = [Path(as_argument(path)).absolute() for path in named]
    documents = [file for path in paths for file in _documents_in(path)]
    suites = [str(path) for path in paths if not _is_document(path)]
    project = read_project(suites, *options)
    files, warnings = dict(project.files), list(project.warnings)
    for path in documents:
        files[path] = _read(path, project.options, warnings)
    if not files:
        raise ConfigError(f"there is no suite or BERBench document in {', '.join(named)}")
    for warning in dict.fromkeys(warnings):
        click.secho(printable(f"warning: {warning}"), fg="yellow")
    for path, file in files.items():
        _tell(path, file, verbose)
    invalid = sum(bool(file.errors) for file in files.values())
    if len(files) > 1:
        click.echo(f"{invalid or 'none'} of {len(files)} files invalid")
    raise SystemExit(MEANINGS[Failure.CONFIG].exit_code if invalid else 0)


def _is_document(path: Path) -> bool:
    """Of a kind that pytest does not collect as a suite."""
    if path.name in rc.NAMES or bench_folder_of(path) or path.is_relative_to(reading.user_folder()):
        return True
    try:
        return path.is_file() and "apiVersion" in loader.load(path)
    except ConfigError:
        return False


def _documents_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if _is_document(path) else []
    home = reading.user_folder() if _is_document(path) else path / BENCH_FOLDER
    home = bench_folder_of(path) or home
    found = {file for pattern in _DOCUMENTS for file in home.glob(pattern)}
    return sorted(
        file
        for file in found
        if file.suffix in reading.EXTENSIONS and file.is_relative_to(path) and file.name[0] != "."
    )


def _read(path: Path, options: Options, warnings: list[str]) -> Collected:
    try:
        if path.name in rc.NAMES:
            plan = _read_rc(path, options)
        else:
            plan = Planner(options).plan(document_to_check(path, options))
    except TrialError as error:
        return Collected(errors=[error.message])
    warnings += [f"{place or shown(path)}: {cause}" for place, cause in plan.warnings]
    return Collected(plan.trials, skipped=dict(plan.skipped))


def _read_rc(path: Path, options: Options) -> FilePlan:
    read = ValidationContext(path.parent)
    with suppress(loader.EmptyFileError):
        root = YamlNode.root(loader.load(path), path)
        root.validated(rc.RcFile, read)
        context = rc.load_rc(options.started_in, options.project).context_for(
            path, options.registry
        )
        read_variants(root, context, options.project)
    return FilePlan(warnings=read.warnings)


def _tell(path: Path, file: Collected, verbose: bool) -> None:
    for error in file.errors:
        click.echo(f"{click.style('invalid', fg='red')}  {printable(error)}")
    if file.errors:
        return
    count = f" ({len(file.trials):,} trials)" if len(file.trials) > 1 else ""
    click.echo(f"{click.style('valid', fg='green')}    {printable(shown(path))}{count}")
    rows = [("skipped", f"{name}: {why}") for name, why in file.skipped.items()]
    for label, text in [*(_particulars(file.trials) if verbose else ()), *rows]:
        click.echo(printable(f"  {label:9}{text}"))


def _particulars(trials: Sequence[Trial]) -> Iterator[tuple[str, str]]:
    tasks = [trial.task for trial in trials]
    for label, values in (
        ("task", (task.name for task in tasks)),
        ("repo", (without_login(task.source.repo) for task in tasks)),
        ("setup", (trial.setup.id for trial in trials)),
        ("checks", (check.name for task in tasks for check in task.checks)),
        ("before", (hook.name for task in tasks for hook in task.pre_hooks)),
        ("after", (hook.name for task in tasks for hook in task.post_hooks)),
        ("sandbox", (trial.sandbox.backend for trial in trials)),
    ):
        if names := list(dict.fromkeys(values)):
            yield label, some(names, _NAMES_SHOWN)
