"""`yb task list`: the tasks, and whether each would run."""

from pathlib import Path

import click

from pytest_youbencha.authoring.prompts.lint import lint
from pytest_youbencha.cli.task.common import chosen_tasks, say
from pytest_youbencha.core.words import count
from pytest_youbencha.formats.berbench.bench import Bench


@click.command("list")
def command() -> None:
    """List the tasks, and whether each would run."""
    tasks = chosen_tasks(Bench.around(Path.cwd()), ())
    width = max(len(task.id) for task in tasks)
    for task in tasks:
        title = task.prompt.strip().partition("\n")[0].lstrip("# ")
        marks = [task.why_skipped() or "valid"]
        if task.values.prompt_written_by:
            marks.append(f"prompt written by {task.values.prompt_written_by}")
        if findings := lint(task):
            marks.append(count(len(findings), "lint finding"))
        say(f"{task.id:{width}}  {title[:50]:50}  {'; '.join(marks)}")
