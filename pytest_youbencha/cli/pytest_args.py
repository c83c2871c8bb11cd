"""Commands that take paths and hand the options they do not know to pytest."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, TypeVar

import click

from pytest_youbencha.cli.driver import OURS_WITH_A_VALUE

F = TypeVar("F", bound=Callable[..., Any])

_JOINED_TO_ITS_VALUE = re.compile(r"(-[nkmoprW])=?(.+)", re.DOTALL)


class CommandWithPytestOptions(click.Command):
    ignore_unknown_options = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words: list[str] = []
        for word in args:
            if words and words[-1] in (*OURS_WITH_A_VALUE, "--html"):
                # After a space, pytest takes a path for a test's, and may choose another root.
                words[-1] += f"={word}"
            elif joined := _JOINED_TO_ITS_VALUE.fullmatch(word):
                # click would read `-nauto` letter by letter, and find our `-t` in it.
                words += joined.groups()
            else:
                words.append(word)
        return super().parse_args(ctx, words)


def config_option(help: str) -> Callable[[F], F]:
    return click.option("-c", "--config", "configs", multiple=True, metavar="PATH", help=help)


def rest_argument(metavar: str = "[PATH]... [PYTEST_OPTION]...") -> Callable[[F], F]:
    return click.argument("rest", nargs=-1, type=click.UNPROCESSED, metavar=metavar)


def paths_and_options(configs: Sequence[str], rest: Sequence[str]) -> tuple[list[str], list[str]]:
    """A word after one of pytest's options may be its value, so paths come first."""
    leading = list(takewhile(lambda word: not word.startswith("-"), rest))
    if not (configs or leading):
        raise click.UsageError("Name a file or folder, as in: -c suite.yaml")
    return [*configs, *leading], list(rest[len(leading) :])
