"""`yb task import`: make tasks of SWE-bench records."""

from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import click

from pytest_youbencha.authoring.harvest.ledger import REMOVED
from pytest_youbencha.authoring.swebench.records import LeftOut, Record, read_records
from pytest_youbencha.authoring.swebench.tasks import EXISTS, Importer
from pytest_youbencha.cli.task.common import say
from pytest_youbencha.cli.task.harvest import bench_here
from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.words import count, some


@click.command("import", short_help="Make tasks of SWE-bench records.")
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("patterns", nargs=-1, metavar="[ID]...")
def command(file: Path, patterns: Sequence[str]) -> None:
    """Make a task of each SWE-bench record in FILE, which is JSON or JSON Lines.

    In a clone of one of their repositories, it takes that one's records. With IDs, in which *
    stands for any text, it takes only those.
    """
    read = _selected(read_records(file), patterns, file)
    records = [each for each in read if isinstance(each, Record)]
    results: list[Record | LeftOut] = [each for each in read if isinstance(each, LeftOut)]
    notes = []
    if records:
        bench = bench_here(needs_history=False)
        importer = Importer(bench, records)
        results += importer.run(records)
        source = f"This is a clone of {some(sorted(importer.repositories))}, and the tasks use it."
        if not importer.repositories:
            source = "The tasks' repositories are fetched from github.com when they are needed."
        notes = [f"The tasks are in {shown(bench.folder / 'tasks')}.", source]
    left_out: dict[str, list[str]] = defaultdict(list)
    for each in results:
        if isinstance(each, LeftOut):
            left_out[each.cause].append(each.name)
    made = sum(isinstance(each, Record) for each in results)
    click.echo(f"{len(read):6,}  {'record was' if len(read) == 1 else 'records were'} read")
    for cause, names in sorted(left_out.items(), key=lambda item: -len(item[1])):
        say(f"{-len(names):6,}  {cause}: {some(names, 3)}")
    click.echo(f"{made:6,}  became {'a task' if made == 1 else 'tasks'}")
    if made:
        say(" ".join(notes))
        click.echo(
            f"\nNext, check that the tests work on this machine. Until then no run takes the "
            f"{count(made, 'new task')}:\n  yb task validate"
        )
    raise SystemExit(0 if made or {EXISTS, REMOVED} & left_out.keys() else 1)


def _selected(
    read: list[Record | LeftOut], patterns: Sequence[str], file: Path
) -> list[Record | LeftOut]:
    names = [each.id if isinstance(each, Record) else each.name for each in read]
    wanted = set() if patterns else set(names)
    for pattern in patterns:
        if not (matching := {name for name in names if fnmatchcase(name, pattern)}):
            cause = f"no record's 'instance_id' matches '{pattern}'. It has {some(names, 3)}"
            raise ConfigError(cause, Place(file))
        wanted |= matching
    return [each for each, name in zip(read, names, strict=True) if name in wanted]
