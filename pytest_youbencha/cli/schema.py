"""`yb schema`: JSON Schemas for editors."""

from pathlib import Path

import click

from pytest_youbencha.cli.json_schemas import MODELS, file_name, schema_text
from pytest_youbencha.cli.pytest_args import config_option
from pytest_youbencha.cli.session import read_project
from pytest_youbencha.core.errors import shown
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.registry import Registry


@click.command("schema", epilog=f"KIND is one of: {', '.join(MODELS)}.")
@click.argument("kind", type=click.Choice(list(MODELS)), required=False, metavar="[KIND]")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write KIND.schema.json in this folder. With no KIND, write them all.",
)
@config_option("Include the agents and evaluators of the conftests on the way to this path.")
@click.option("--builtin", is_flag=True, help="Leave out the project's agents and evaluators.")
def command(kind: str | None, output: Path | None, configs: tuple[str, ...], builtin: bool) -> None:
    """Print the JSON Schema of a kind of file, by default a suite."""
    registry = Registry.builtin() if builtin else read_project(configs).request.registry
    if output is None:
        click.echo(schema_text(kind or "suite", registry), nl=False)
        return
    for name in [kind] if kind else MODELS:
        write_atomically(output / file_name(name), schema_text(name, registry))
        click.echo(f"wrote {shown(output / file_name(name))}")
