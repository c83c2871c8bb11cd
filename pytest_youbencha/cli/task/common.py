"""The options and the output that the commands of `yb task` share."""

import sys
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import get_args

import click

from pytest_youbencha.authoring.harvest.scan import Limits
from pytest_youbencha.authoring.prompts.lint import lint
from pytest_youbencha.authoring.prompts.writer import Material, PromptWriter
from pytest_youbencha.authoring.recipe.find import ProjectRecipe
from pytest_youbencha.authoring.recipe.prove import Attempt, Prover
from pytest_youbencha.authoring.recipe.writer import RecipeWriter
from pytest_youbencha.authoring.validation.run import Validator
from pytest_youbencha.cli.project import read_project
from pytest_youbencha.core.errors import MEANINGS, ConfigError, TrialError, unknown
from pytest_youbencha.core.trial import SandboxChoice
from pytest_youbencha.core.words import capped, dollars
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.tasks import BenchTask, task_files
from pytest_youbencha.options import Options

POSITIVE = click.IntRange(min=1)
_SECONDS_BETWEEN_REPORTS = 20.0


def _date(context: click.Context, option: click.Parameter, value: datetime | None) -> str | None:
    return value.date().isoformat() if value else None


since = click.option(
    "--since",
    type=click.DateTime(["%Y-%m-%d", "%Y-%m", "%Y"]),
    callback=_date,
    metavar="DATE",
    help="Leave out older changes. Write it like 2024, 2024-06 or 2024-06-30.",
)
max_files = click.option(
    "--max-files", type=POSITIVE, metavar="N", default=Limits.files, help="Code files in a fix."
)
max_lines = click.option(
    "--max-lines", type=POSITIVE, metavar="N", default=Limits.lines, help="Changed lines of code."
)
test_command = click.option(
    "--command", "test_command", help="Runs the tests. {tests} stands for their files."
)
sandbox = click.option(
    "--sandbox",
    "--yb-sandbox",
    type=click.Choice(get_args(SandboxChoice)),
    help="Default: as for a run.",
)
write_prompt = click.option(
    "--write-prompt",
    metavar="AGENT[:MODEL]",
    help="Pay an agent to write each prompt as a user's report, and to check it.",
)
write_recipe = click.option(
    "--write-recipe",
    metavar="AGENT[:MODEL]",
    help="If no recipe that is found works, pay an agent to work one out.",
)
yes = click.option("-y", "--yes", is_flag=True, help="Do not ask before paying for an agent.")


def options_with(backend: SandboxChoice | None) -> Options:
    return read_project((), *(["--yb-sandbox", backend] if backend else [])).options


def chosen_tasks(bench: Bench, ids: Sequence[str]) -> list[BenchTask]:
    """By id, or by the path of the task's folder or file."""
    files = task_files(bench)
    if not files:
        raise ConfigError("there are no tasks yet. Find some with `yb task scan`")
    return [BenchTask.at(files[name], bench) for name in task_ids(ids, files) or files]


def task_ids(given: Sequence[str], known: Collection[str], what: str = "task") -> list[str]:
    """Return the ids that the user gave as such, or as the path of a task's folder or file."""
    names = [Path(text).parent.name if Path(text).is_file() else Path(text).name for text in given]
    for name in names:
        if name not in known:
            raise ConfigError(unknown(what, name, known))
    return list(dict.fromkeys(names))


def write_prompts(
    writer: PromptWriter,
    tasks: list[BenchTask],
    *,
    ask: bool,
    drop: Callable[[str, str], None] | None = None,
) -> int:
    """Say the cost, and have each prompt written and checked. Returns the exit code.

    `drop` removes a task that got no fair prompt. Without it, the task keeps its earlier prompt.
    """
    if not tasks:
        return 0
    click.echo(writer.cost_notice([Material.of(task) for task in tasks]))
    if ask and declines("Go on?"):
        return 0
    status = 0
    for task in tasks:
        try:
            why_unfair = write_one_prompt(writer, task)
        except TrialError as error:
            # The next call would most likely be paid for and fail in the same way.
            note(f"error: no prompt was written for {task.id}: {error.message}")
            return MEANINGS[error.kind].exit_code
        if why_unfair and drop:
            drop(task.id, why_unfair)
        elif why_unfair:
            say(f"  It keeps its earlier prompt. To remove it, run: yb task drop {task.id}")
            status = 1
    return status


def write_one_prompt(writer: PromptWriter, task: BenchTask) -> str | None:
    """Have a prompt written and checked, and say how that went. Returns why it was dropped."""
    written = writer.write(task)
    cost = f"(cost: {dollars(written.usd)})"
    if written.faults:
        why = f"its written prompt was unfair twice (model-labelled): {written.faults[0]}"
        say(f"dropped the prompt for {task.id} {cost}: it was unfair twice (model-labelled)")
        for fault in capped(written.faults, 3):
            say(f"  {fault}")
        return why
    say(f"wrote the prompt of {task.id} {cost}: it is fair (model-labelled)")
    for finding in lint(written.task):
        say(f"  warning: {finding}")
    return None


def prove_recipe(
    prover: Prover, recipes: Sequence[ProjectRecipe], writer: RecipeWriter | None, *, ask: bool
) -> tuple[Bench, Attempt]:
    """Prove a recipe and write it down. Return the project with it, or raise if none works."""
    attempt = prover.prove(recipes)
    if attempt.run.problem and writer:
        attempt = _by_an_agent(prover, attempt, writer, ask) or attempt
    bench = prover.write(attempt)
    if attempt.run.problem:
        raise prover.error(attempt)
    return bench, attempt


def _by_an_agent(
    prover: Prover, failed: Attempt, writer: RecipeWriter, ask: bool
) -> Attempt | None:
    """Return the proof of an agent's recipe, or None if the user declines or it does not work."""
    if tasks := prover.inheriting_tasks():
        raise ConfigError(
            f"a new recipe would invalidate the tasks that use the project's 'environment', such "
            f"as {tasks[0].id}. Edit it by hand, and validate them again",
            key=writer.option,
        )
    failure = "\n".join([repr(failed.recipe), failed.run.problem, *failed.run.details])
    with prover.task_to_mend(failed) as task:
        click.echo(writer.cost_notice(failure))
        if ask and declines("Go on?"):
            return None
        text, usd = writer.write(task, failure)
    for line in (f"The agent's recipe (cost: {dollars(usd)}):", *text.splitlines()):
        say(line)
    recipe = writer.recipe_in(text)
    if ask and declines("Run its commands?"):
        return None
    attempt = prover.prove([recipe])
    return None if attempt.run.problem else attempt


def declines(question: str) -> bool:
    return is_at_a_terminal() and not click.confirm(question)


def is_at_a_terminal() -> bool:
    return sys.stdin.isatty()


@contextmanager
def showing_work(validator: Validator) -> Iterator[None]:
    """Say at intervals what each worker is doing."""
    ended = threading.Event()

    def report() -> None:
        while not ended.wait(_SECONDS_BETWEEN_REPORTS):
            if activities := validator.activities():
                say(f"  ... {'; '.join(activities)}")

    thread = threading.Thread(target=report, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def say(line: str) -> None:
    """Commit messages and file names are strangers' text, and must not steer the terminal."""
    click.echo("".join(c if c.isprintable() else " " for c in line).rstrip())


def note(text: str) -> None:
    click.echo(text, err=True)
