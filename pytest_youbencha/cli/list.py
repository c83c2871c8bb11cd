"""`yb list`: the agents, evaluators and hooks that a suite here may name."""

import inspect
import textwrap
from collections.abc import Iterator
from typing import Any

import click

from pytest_youbencha.cli.project import read_project
from pytest_youbencha.registry import POST_EVALUATION, PRE_EXECUTION

_NAME_WIDTH = 16
_TRAITS = {
    "paid": "needs an account",
    "can_judge": "can judge",
    "has_effort": "takes an effort",
    "definition_folders": "has named agents",
    "needs_reference": "needs a reference",
}


@click.command("list")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("-v", "--verbose", is_flag=True, help="Describe each key of 'config'.")
def command(paths: tuple[str, ...], verbose: bool) -> None:
    """List the agents, evaluators and hooks that a suite may name, with their 'config' keys.

    Those of installed plugins and of this folder's conftest.py are among them. Name a PATH to see
    those of the conftests there.
    """
    registry = read_project(paths).options.registry
    groups: dict[str, dict[str, Any]] = {
        "evaluators": registry.evaluators,
        "agents": registry.agents,
        "pre_execution hooks": PRE_EXECUTION,
        "post_evaluation hooks": POST_EVALUATION,
    }
    for title, kinds in groups.items():
        click.secho(title, bold=True)
        for name, kind in kinds.items():
            lines = [*_about(kind), *_keys(kind, verbose)] or [""]
            for label, line in zip([name, *[""] * len(lines)], lines, strict=False):
                start = f"  {label:{_NAME_WIDTH - 1}} "
                rest = " " * (_NAME_WIDTH + 4)
                filled = textwrap.fill(line, 100, initial_indent=start, subsequent_indent=rest)
                click.echo(filled or start.rstrip())


def _about(kind: type) -> Iterator[str]:
    if kind.__doc__:
        yield inspect.cleandoc(kind.__doc__).partition("\n")[0]
    traits = [words for trait, words in _TRAITS.items() if getattr(kind, trait, False)]
    if not kind.__module__.startswith("pytest_youbencha."):
        traits.append(f"from {kind.__module__}")
    if traits:
        yield ", ".join(traits)


def _keys(kind: Any, verbose: bool) -> Iterator[str]:
    fields = {field.alias or name: field for name, field in kind.Config.model_fields.items()}
    if fields and not verbose:
        yield f"config: {', '.join(fields)}"
    for key, field in fields.items() if verbose else ():
        has_default = isinstance(field.default, bool | int | float | str) and field.default != ""
        note = "required" if field.is_required() else has_default and f"default {field.default}"
        yield f"config.{key}{f' ({note})' if note else ''} {field.description or ''}".rstrip()
