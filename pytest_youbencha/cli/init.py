"""`yb init`: a first suite that runs as it is written, or a BERBench project."""

import json
import os
import shlex
from pathlib import Path

import click

from pytest_youbencha.authoring.harvest.init import init_bench
from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.folders import repository_around, write_atomically
from pytest_youbencha.formats.berbench.bench import BENCH_FOLDER
from pytest_youbencha.workspace.git import Git

_SUITE = """\
name: write-a-tour
description: A first suite. Change the task and the checks to your own.

# The agent works on a copy of {source}. An https:// URL works too.
repo: {repo}

agent:
  # A script stands in for the agent, so this runs with no account. For a real one, remove
  # 'command' below and set the type to claude-code, codex, copilot-cli, gemini-cli or opencode.
  type: command
  config:
    command: echo 'A script wrote this tour.' > TOUR.md && echo 'Wrote 1 line.'
    prompt: |
      Write TOUR.md, which tells a newcomer in at most 40 lines what this repository holds.
      Change no other file, and end your reply with "Wrote N lines.".

# The agent is kept from your files and from the answer. `yb doctor` says by which sandbox.
# sandbox: auto

# A trial passes when every check does. `yb list` shows the other evaluators.
evaluators:
  - name: git-diff
    config:
      assertions:
        max_files_changed: 1
        max_lines_added: 40
  - name: response
    config:
      matches: Wrote [0-9]+ line
  # To ask whether a change works, run the project's tests on it:
  # - name: tests
  #   config:
  #     command: python -m pytest
"""


@click.command("init")
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("--force", is_flag=True, help="Replace the file if it is there.")
@click.option("--bench", is_flag=True, help=f"Set up {BENCH_FOLDER} for BERBench tasks instead.")
def command(file: Path | None, force: bool, bench: bool) -> None:
    """Write a first suite, by default suite.yaml, that runs as it is with no account."""
    if bench and (file or force):
        raise click.UsageError("--bench takes no file, and never replaces one.")
    if bench:
        written = [f"wrote {shown(path)}" for path in init_bench(Path.cwd())]
        click.echo("\n".join(written) or f"{BENCH_FOLDER} is set up already")
        click.echo("Next, make tasks from the project's history: yb task harvest")
        return
    file = file or Path()
    path = Path(os.path.abspath(file if file.suffix and not file.is_dir() else file / "suite.yaml"))
    if path.suffix not in (".yaml", ".yml"):
        raise ConfigError("a first suite is YAML. End its name with .yaml", Place(path))
    if os.path.lexists(path) and not force:
        raise ConfigError("is there already. Give another name, or --force", Place(path))
    write_atomically(path, _suite_in(path.parent))
    click.echo(f"wrote {shown(path)}\nNext: yb run -c {shlex.quote(shown(path))}")


def _suite_in(folder: Path) -> str:
    top = repository_around(folder)
    if top and Git(top / ".git", top).commit_of("HEAD"):
        source, repo = "this repository's last commit", os.path.relpath(top, folder)
    elif top == folder:
        raise ConfigError("this repository has no commit for an agent to work on. Make one first")
    else:
        source, repo = "this folder", "."
    return _SUITE.format(source=source, repo=json.dumps(repo))
