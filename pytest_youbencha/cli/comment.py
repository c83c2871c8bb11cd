"""`yb comment`: keep one comment with a report on a pull request or a merge request."""

import re
from pathlib import Path

import click

from pytest_youbencha.authoring.forge.address import Address
from pytest_youbencha.authoring.forge.base import Forge
from pytest_youbencha.authoring.forge.github import GitHub
from pytest_youbencha.authoring.forge.gitlab import GitLab
from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.textfile import read_text
from pytest_youbencha.core.trial import short_slug

MAX_CHARACTERS = 60_000
"""GitHub refuses a comment of more than 65,536."""

_URL = re.compile(
    r"(?P<site>https?://[^/@\s]+)/(?P<path>\S+?)/(?P<kind>pull|(?:-/)?merge_requests)/"
    r"(?P<number>\d+)(?:[/?#]\S*)?"
)


@click.command("comment")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--on", "url", required=True, metavar="URL", help="The pull request or merge request."
)
@click.option("--name", default="evals", help="Tells this comment from those of other jobs.")
@click.option("--update-only", is_flag=True, help="Post nothing unless the comment exists.")
def command(file: Path, url: str, name: str, update_only: bool) -> None:
    """Post a Markdown report, or replace the one that an earlier run posted.

    The token comes from GITHUB_TOKEN or GITLAB_TOKEN.
    """
    forge, number = _forge_of(url)
    if not (report := read_text(file).strip()):
        raise ConfigError("is empty. Write it with `yb report -o`", Place(file))
    mark = f"<!-- pytest-youbencha: {short_slug(name)} -->"
    text = f"{mark}\n{_shortened(report)}"
    if earlier := [comment for comment in forge.comments(number) if comment.text.startswith(mark)]:
        forge.edit_comment(number, earlier[-1].id, text)
        click.echo(f"updated the comment on {url}")
    elif update_only:
        click.echo(f"there is no comment to update on {url}")
    else:
        forge.add_comment(number, text)
        click.echo(f"commented on {url}")


def _forge_of(url: str) -> tuple[Forge, int]:
    if not (found := _URL.fullmatch(url.strip())):
        raise ConfigError(
            "give the address of a pull request or a merge request, such as "
            "https://github.com/OWNER/REPO/pull/12",
            key="--on",
        )
    kind = GitHub if found["kind"] == "pull" else GitLab
    return kind(Address(found["site"], found["path"]), click.echo), int(found["number"])


def _shortened(report: str) -> str:
    """Cut a long report. The note comes first, since the cut may fall inside a table."""
    if len(report) <= MAX_CHARACTERS:
        return report
    start = report[:MAX_CHARACTERS]
    whole_lines = start.rpartition("\n")[0] or start
    return f"This report is cut short. The job's artifacts hold all of it.\n\n{whole_lines}"
