"""`yb environment`: what a task needs installed, why, and the recipe for it."""

from collections.abc import Iterator

import click

from pytest_youbencha.authoring import environments
from pytest_youbencha.authoring.recipe.prove import Prover
from pytest_youbencha.authoring.recipe.writer import RecipeWriter
from pytest_youbencha.authoring.validation.run import Validator
from pytest_youbencha.cli.project import one_trial_for_each_task
from pytest_youbencha.cli.task import common
from pytest_youbencha.cli.task.harvest import bench_here
from pytest_youbencha.core.errors import MEANINGS, ConfigError, Failure
from pytest_youbencha.core.trial import SandboxChoice, Trial
from pytest_youbencha.core.words import count, duration, printable
from pytest_youbencha.environments import cache
from pytest_youbencha.environments.recipe import BuildError
from pytest_youbencha.options import Options
from pytest_youbencha.session.trials import TrialRunner


@click.command("environment")
@click.argument("names", nargs=-1, metavar="[SUITE | EVALUATION | TASK]...")
@click.option("--recipe", is_flag=True, help="Print it as keys to paste into the file and edit.")
@click.option("--build", is_flag=True, help="Build it now, unless it is in the cache.")
@click.option("--check", is_flag=True, help="Run the project's tests on HEAD with its recipe.")
@common.write_recipe
@common.yes
@common.sandbox
def command(
    names: tuple[str, ...],
    recipe: bool,
    build: bool,
    check: bool,
    write_recipe: str | None,
    yes: bool,
    sandbox: SandboxChoice | None,
) -> None:
    """Say what is installed for a task, and why. With no argument, list what has been built.

    A BERBench task is named by its id or its folder, and need not be validated.
    """
    if check or write_recipe:
        if names or recipe or build:
            raise click.UsageError("--check is about the project, and takes no task.")
        _check(sandbox, write_recipe, ask=not yes)
        return
    if not names:
        if recipe or build:
            raise click.UsageError("Name a suite, an evaluation or a task.")
        _list_cache()
        return
    project, trials = one_trial_for_each_task(names, ["--yb-sandbox", sandbox] if sandbox else [])
    options = project.options
    if not trials:
        raise click.UsageError(f"There is no task in {', '.join(names)}.")
    broken = False
    for trial in trials:
        if len(trials) > 1 or not recipe:
            click.secho(f"{'# ' if recipe else ''}{trial.task.name}", bold=True)
        try:
            lines = list(
                _recipe(trial, options, build) if recipe else _story(trial, options, build)
            )
        except BuildError as error:
            broken = True
            click.secho(printable(f"broken environment: {error.message}"), fg="red", err=True)
        else:
            click.echo(printable("\n".join(lines)))
    if broken:
        raise SystemExit(MEANINGS[Failure.ENVIRONMENT].exit_code)


def _check(sandbox: SandboxChoice | None, write_recipe: str | None, *, ask: bool) -> None:
    """Prove the recipe in config.yaml, or find one and write it there."""
    bench, options = bench_here(), common.options_with(sandbox)
    writer = RecipeWriter(bench, options, write_recipe) if write_recipe else None
    click.echo(bench.sandbox(options.sandbox, bench.dockerfile)[1])
    with TrialRunner.for_command(options) as runner:
        validator = Validator(options, runner)
        with common.showing_work(validator):
            prover = Prover(bench, "HEAD", validator, common.say)
            if not (recipes := prover.candidates()):
                raise ConfigError(
                    "there is no recipe to check: no tests of a Python, Node or Go package were "
                    "found, or 'environment' is not 'auto' and there is no 'verify.command'"
                )
            _, attempt = common.prove_recipe(prover, recipes, writer, ask=ask)
            prover.whole_suite(attempt)


def _recipe(trial: Trial, options: Options, build: bool) -> Iterator[str]:
    """After a build, it has the commands and the Python that worked."""
    if build and trial.task.environment:
        built = environments.build(trial, options)
        yield built.plan.as_yaml(built.record.commands, built.record.python).rstrip()
    else:
        yield environments.plan_of(trial, options).as_yaml().rstrip()


def _story(trial: Trial, options: Options, build: bool) -> Iterator[str]:
    if not trial.task.environment:
        yield "  It has no environment. With 'environment: auto':"
    if not (build and trial.task.environment):
        yield from (f"  {reason}" for reason in environments.plan_of(trial, options).reasons)
        return
    built = environments.build(trial, options)
    record = built.record
    yield from (f"  {reason}" for reason in (*built.plan.reasons, *record.notes))
    yield from (f"  warning: {warning}" for warning in record.warnings)
    how = f"Built in {duration(record.seconds)}" if built.was_built else "In the cache"
    yield f"  {how}: {_contents(record)}. {built.entry.path}"


def _list_cache() -> None:
    built = [(entry, record) for entry in cache.entries() if (record := entry.record())]
    for entry, record in sorted(built, key=lambda pair: pair[0].idle_s):
        used = f"last used {duration(entry.idle_s)} ago"
        click.echo(printable(f"{entry.path.name}  {record.built_for}: {_contents(record)}, {used}"))
    click.echo(f"{count(len(built), 'environment')} in {cache.folder()}")


def _contents(record: cache.Record) -> str:
    python = [f"Python {record.python}"] if record.python else []
    packages = [count(len(names), f"{kind} package") for kind, names in record.packages.items()]
    return ", ".join([*python, *packages]) or "no package"
