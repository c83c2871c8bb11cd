"""The one place where a `yb` command starts pytest.

A project's `addopts` are written for its unit tests (`--cov`, `-x`, `-n auto`, a folder of tests),
so only those that bear on trials are kept.
"""

import re
import shlex
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

import click
import pytest

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.formats.berbench.bench import BENCH_FOLDER
from pytest_youbencha.plugin.flags import FLAGS

F = TypeVar("F", bound=Callable[..., Any])

_JOINED_TO_ITS_VALUE = re.compile(r"(-[nkmoprW])=?(.+)", re.DOTALL)
_LOADING = ("-p", "--import-mode", "--confcutdir", "-o", "--override-ini")
_SELECTING = ("-m", "-k", "--deselect", "--ignore", "--ignore-glob")
OURS_WITH_A_VALUE = tuple(
    f"--yb-{name.replace('_', '-')}" for name, flag in FLAGS.items() if flag.metavar
)
CONFTEST_HINT = (
    "yb loads the project's conftest.py for its agents and evaluators. If that is the cause, "
    "install what it imports beside pytest-youbencha, or set PYTEST_ADDOPTS=--noconftest"
)


@dataclass(frozen=True)
class PytestDriver:
    """Runs pytest on a project, with the configuration that holds for some of its paths."""

    root: Path
    addopts: Sequence[str]
    plugins: frozenset[str]

    @classmethod
    def of(cls, arguments: Sequence[str]) -> "PytestDriver":
        """Let pytest find the configuration, and stop it before it loads a conftest."""
        try:
            _main(arguments, [_Probe()])
        except _ProbedError as probed:
            return probed.driver
        raise ConfigError("pytest cannot start with this project's configuration: see above")

    def run(
        self,
        paths: Sequence[str],
        options: Sequence[str],
        plugins: Sequence[object],
        *,
        selecting: bool = False,
    ) -> int:
        """With `selecting`, the project's `-m` and the like hold, as they should for a folder."""
        with_value = (*_LOADING, *OURS_WITH_A_VALUE, *(_SELECTING if selecting else ()))
        arguments = [
            *paths,
            f"--override-ini=addopts={shlex.join(_kept(self.addopts, with_value))}",
        ]
        if "youbencha" not in self.plugins:
            # A project may keep the plugin out of its unit tests.
            arguments += ["-p", "youbencha"]
        arguments += ["-p", "pytest_youbencha.cli.pytest_plugin"]
        if "timeout" in self.plugins:
            # A limit meant for unit tests would cut a paid trial short.
            arguments.append("--timeout=0")
        bench = _bench_that_stands_alone(paths, self.root)
        if bench is None:
            return _main([*arguments, *options], plugins)
        try:
            return _main([*arguments, *options], [*plugins, _ConftestWatcher()])
        except _MissingImportError as error:
            click.echo(f"The project's conftest.py is not used, since: {error}", err=True)
            return _main([*arguments, *options, f"--confcutdir={bench}"], plugins)


def _bench_that_stands_alone(paths: Sequence[str], root: Path) -> Path | None:
    """Return the BERBench folder if all trials are its own, and no conftest above it extends us.

    Its tasks install their own dependencies, so the project's need not be installed beside `yb`.
    """
    bench = root / BENCH_FOLDER
    named = [Path(path.partition("::")[0]).absolute() for path in paths if not path.startswith("-")]
    if not bench.is_dir() or not all(p.is_relative_to(bench) or p.suffix == ".py" for p in named):
        return None
    conftests = [folder / "conftest.py" for folder in (root, bench.parent)]
    extends = any(b"youbencha" in file.read_bytes() for file in conftests if file.is_file())
    return None if extends else bench


class _MissingImportError(Exception):
    pass


class _ConftestWatcher:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self) -> Generator[None, None, None]:
        try:
            return (yield)
        except Exception as error:
            if isinstance(error.__cause__, ImportError):
                raise _MissingImportError(error.__cause__) from None
            raise


def _main(arguments: Sequence[str], plugins: Sequence[object]) -> int:
    # pytest cannot rewrite the asserts of a plugin that is already imported, and would warn of it.
    return pytest.main(["--assert=plain", *arguments], plugins=list(plugins))


def as_argument(text: str) -> str:
    """Return a file, folder or item id that the user named, as pytest must be given it."""
    name, separator, item = text.partition("::")
    path = Path(name).expanduser()
    if not name or not path.exists():
        raise ConfigError(f"there is no file or folder '{name}'")
    if path.suffix == ".py":
        raise ConfigError("is Python, and not a suite. Run it with pytest", Place(path))
    return f"{'./' if name.startswith(('-', '@')) else ''}{path}{separator}{item}"


class _ProbedError(Exception):
    def __init__(self, driver: PytestDriver) -> None:
        self.driver = driver


class _Probe:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        listed = early_config.pluginmanager.list_name_plugin()
        plugins = frozenset(name for name, plugin in listed if plugin is not None)
        addopts = early_config.getini("addopts")
        raise _ProbedError(PytestDriver(early_config.rootpath, addopts, plugins))
        yield


def _kept(addopts: Sequence[str], with_value: Sequence[str]) -> Iterator[str]:
    words = iter(addopts)
    for word in words:
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        if word in with_value:
            yield from (word, next(words, ""))
        elif name in with_value or name.startswith("--yb-"):
            yield word


class CommandWithPytestOptions(click.Command):
    """A command that takes paths, and hands the options that it does not know to pytest."""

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
    """Split arguments. Paths come first, since a word after an option may be its value."""
    leading = list(takewhile(lambda word: not word.startswith("-"), rest))
    if not (configs or leading):
        raise click.UsageError("Name a file or folder, as in: -c suite.yaml")
    return [*configs, *leading], list(rest[len(leading) :])
