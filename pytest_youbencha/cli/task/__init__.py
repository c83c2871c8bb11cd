"""`yb task`: turn the project's history into BERBench tasks."""

import click

from pytest_youbencha.cli.task.create import command as create_command
from pytest_youbencha.cli.task.drop import drop, restore
from pytest_youbencha.cli.task.harvest import command as harvest_command
from pytest_youbencha.cli.task.import_ import command as import_command
from pytest_youbencha.cli.task.lint import command as lint_command
from pytest_youbencha.cli.task.list import command as list_command
from pytest_youbencha.cli.task.scan import command as scan_command
from pytest_youbencha.cli.task.validate import command as validate_command


@click.group(
    "task",
    commands=[
        harvest_command,
        scan_command,
        create_command,
        import_command,
        lint_command,
        validate_command,
        list_command,
        drop,
        restore,
    ],
    context_settings={"show_default": True},
)
def command() -> None:
    """Turn the project's history into BERBench tasks, and check them."""
