"""Where a command's report goes, and in which format."""

from pathlib import Path

import click

from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.workspace import outputs

_BY_SUFFIX = {".json": "json", ".csv": "csv", ".html": "html", ".htm": "html"}

output_option = click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    callback=lambda _context, _option, path: None if path == Path("-") else path,
    help="Write to this file and not to standard output.",
)


def form_of(output: Path | None, default: str) -> str:
    """Return the format that a file's ending asks for."""
    return _BY_SUFFIX.get(output.suffix.lower() if output else "", default)


def deliver(text: str, output: Path | None) -> None:
    if output is None:
        click.echo(text.encode("utf-8", "replace"), nl=False)
        return
    try:
        if output.exists() and not output.is_file():
            output.write_text(text, "utf-8")
        else:
            write_atomically(output.resolve(), text)
            outputs.remember([output])
    except OSError as error:
        raise ConfigError(f"cannot be written: {error.strerror}", Place(output)) from None
    click.echo(f"Wrote {shown(output)}", err=True)
