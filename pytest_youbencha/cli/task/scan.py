"""`yb task scan`: list the changes in local history that could become tasks."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from pytest_youbencha.authoring.harvest.scan import Candidate, Limits, scan
from pytest_youbencha.cli.task import common
from pytest_youbencha.cli.task.common import POSITIVE, say
from pytest_youbencha.formats.berbench.bench import Bench

_FEW = 20


@click.command("scan")
@click.argument("revision", default="HEAD")
@click.option(
    "--limit", type=POSITIVE, metavar="N", default=Limits.commits, help="Commits to read."
)
@common.since
@common.max_files
@common.max_lines
@click.option("-v", "--verbose", is_flag=True, help="List every rejected change with its reason.")
@click.option("--json", "as_json", is_flag=True, help="Print every change as JSON.")
def command(
    revision: str,
    limit: int,
    since: str | None,
    max_files: int,
    max_lines: int,
    verbose: bool,
    as_json: bool,
) -> None:
    """List the changes in local history that could become tasks. Needs no network."""
    changes = scan(Bench.around(Path.cwd()), revision, Limits(limit, max_files, max_lines, since))
    if as_json:
        click.echo(json.dumps([_as_data(change) for change in changes], indent=2))
        return
    candidates = [change for change in changes if not change.rejection]
    click.echo(f"{len(candidates)} of {len(changes)} changes could be tasks")
    _list_candidates(candidates)
    _list_rejected([change for change in changes if change.rejection], verbose)
    if candidates:
        click.echo("\nNext: yb task harvest, or for one change: yb task create --commit COMMIT")


def _list_candidates(candidates: Sequence[Candidate]) -> None:
    if candidates:
        click.echo("\ncommit    date            PR  files  lines  tests  title")
    for found in candidates:
        commit, split = found.commit, found.split
        sizes = f"{len(split.code):5}  {split.lines:5}  {len(split.tests):5}"
        number = commit.pull_request or ""
        say(f"{commit.id[:8]}  {commit.date}  {number:>6}  {sizes}  {found.title[:55]}")


def _list_rejected(rejected: Sequence[Candidate], verbose: bool) -> None:
    if len(rejected) > _FEW and not verbose:
        click.echo("\nrejected (-v lists each):")
        for reason, times in Counter(found.rejection for found in rejected).most_common():
            click.echo(f"{times:6}  {reason}")
    elif rejected:
        click.echo("\nrejected:")
        for found in rejected:
            twin = f": {found.twin}" if found.twin else ""
            say(f"{found.commit.id[:8]}  {found.title[:50]:50}  {found.rejection}{twin}")


def _as_data(change: Candidate) -> dict[str, Any]:
    return {
        "commit": change.commit.id,
        "pull_request": change.commit.pull_request,
        "date": change.commit.date,
        "title": change.title,
        "tests": [file.path for file in change.split.tests],
        "reference": [file.path for file in change.split.reference],
        "lines": change.split.lines,
        "rejected": change.rejection,
        "same_as": change.twin,
    }
