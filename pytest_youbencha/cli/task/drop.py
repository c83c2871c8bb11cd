"""`yb task drop` and `yb task restore`: remove tasks for good, and bring them back."""

from collections.abc import Sequence
from pathlib import Path

import click

from pytest_youbencha.authoring.harvest.ledger import Ledger
from pytest_youbencha.cli.task.common import say, task_ids
from pytest_youbencha.core.errors import ConfigError, shown
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.tasks import task_files


@click.command("drop", short_help="Remove tasks, so that no harvest brings them back.")
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option("--why", metavar="TEXT", help="The reason, which is kept with the project.")
def drop(ids: Sequence[str], why: str | None) -> None:
    """Remove tasks, and record that with the project, so that they are not made again.

    `yb task restore` undoes it.
    """
    bench = Bench.around(Path.cwd())
    ledger = Ledger(bench)
    known = [*task_files(bench), *(known.task for known in ledger.removed())]
    for task_id in task_ids(ids, known):
        ledger.drop(task_id, why)
        say(f"dropped {task_id}")
    say(f"Commit {shown(ledger.file)} with the removal. `yb task restore ID` undoes it.")


@click.command("restore", short_help="Bring back tasks that were removed.")
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
def restore(ids: Sequence[str]) -> None:
    """Bring back tasks that were dropped, or removed by hand."""
    ledger = Ledger(Bench.around(Path.cwd()))
    if not (removed := {known.task: known for known in ledger.removed()}):
        raise ConfigError("no task of this project was removed")
    for task_id in task_ids(ids, removed, "removed task"):
        if ledger.restore(task_id):
            say(f"restored {task_id}")
        elif commit := removed[task_id].commit:
            say(
                f"{task_id} was never committed, so its files are gone. A harvest may now take it "
                f"again, or run: yb task create --commit {commit[:12]}"
            )
        else:
            say(f"{task_id} was never committed, so its files are gone. It may now be made again")
