"""The one place where a `yb` command starts pytest.

A project's pytest settings are written for its unit tests (`--cov`, `-x`, `-n auto`, plugins that
are not installed beside `yb`), so only those that bear on trials are kept.
"""

import re
import shlex
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

import click
import pytest

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.plugin.flags import FLAGS

F = TypeVar("F", bound=Callable[..., Any])

_JOINED_TO_ITS_VALUE = re.compile(r"(-[nkmoprW])=?(.+)", re.DOTALL)
_LOADING = ("-p", "--import-mode", "--confcutdir", "-o", "--override-ini")
_SELECTING = ("-m", "-k", "--deselect", "--ignore", "--ignore-glob")
_FOR_UNIT_TESTS = (
    "required_plugins=",
    "minversion=0",
    "filterwarnings=ignore::pytest.PytestConfigWarning",
    "strict=false",
    "strict_config=false",
    "faulthandler_timeout=0",
    "max_warnings=1000000",
)
OURS_WITH_A_VALUE = tuple(
    f"--yb-{name.replace('_', '-')}" for name, flag in FLAGS.items() if flag.metavar
)
PART_OF_A_RUN = ("--override-ini=youbencha_baseline=", "--override-ini=youbencha_summary=")
"""For trials that must not be gated like the project's whole run, or replace its summary."""
_EXTENDS_US = re.compile(rb"youbencha|def (workspace|agent_run)\b")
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
    unloadable: Mapping[str, str] = field(default_factory=dict)
    """The plugins that `addopts` names and that cannot be loaded here, each with the cause."""
    _warned: set[str] = field(default_factory=set, repr=False)
    store: Path | None = None
    """The store that the configuration names, for a command that needs nothing else of it."""

    @classmethod
    def of(cls, arguments: Sequence[str]) -> "PytestDriver":
        """Let pytest find the configuration, and stop it before it loads a conftest."""
        try:
            return _probe(arguments)
        except _StartError as error:
            addopts = error.addopts
        kept, unloadable = [], {}
        words = iter(addopts)
        for word in words:
            if not word.startswith("-p"):
                kept.append(word)
                continue
            plugin = word[2:].lstrip("= ") or next(words, "")
            try:
                _probe([*arguments, _as_addopts(["-p", plugin])])
                kept += ["-p", plugin]
            except _StartError as error:
                unloadable[plugin] = str(error)
        try:
            loading = list(_kept(kept, (*_LOADING, *OURS_WITH_A_VALUE)))
            driver = _probe([*arguments, _as_addopts(loading)])
        except _StartError as error:
            raise ConfigError(f"pytest cannot start in this project: {error}") from None
        return replace(driver, addopts=kept, unloadable=unloadable)

    def without_our_options(self) -> tuple["PytestDriver", list[str]]:
        """Take the `--yb-` options out of `addopts`, and return them too, each as one word."""
        words = _with_joined_values(self.addopts)
        ours = [word for word in words if word.startswith("--yb-")]
        return replace(self, addopts=[word for word in words if word not in ours]), ours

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
        arguments = [*paths, _as_addopts(list(_kept(self.addopts, with_value)))]
        for plugin, cause in self.unloadable.items():
            self._warn(f"The pytest plugin {plugin} is not used, since: {cause}")
        if "youbencha" not in self.plugins:
            # A project may keep the plugin out of its unit tests.
            arguments += ["-p", "youbencha"]
        arguments += ["-p", "pytest_youbencha.cli.pytest_plugin"]
        if "timeout" in self.plugins:
            # A limit meant for unit tests would cut a paid trial short.
            arguments.append("--timeout=0")
        without = _without_root_conftest(paths, self.root)
        if not without:
            return _main([*arguments, *options], plugins)
        try:
            return _main([*arguments, *options], [*plugins, _ConftestWatcher()])
        except _ConftestError as error:
            self._warn(f"Going on without the project's conftest.py, since: {error}")
            return _main([*arguments, *options, without, "--override-ini=usefixtures="], plugins)

    def _warn(self, text: str) -> None:
        """Say something once, however often a command starts pytest."""
        if text not in self._warned:
            self._warned.add(text)
            click.echo(text, err=True)


def _without_root_conftest(paths: Sequence[str], root: Path) -> str | None:
    """Return the option that leaves out the root's conftest and no other, unless it extends us.

    Tasks install their own dependencies, so the project's need not be installed beside `yb`.
    """
    conftest = root / "conftest.py"
    if not conftest.is_file() or _EXTENDS_US.search(conftest.read_bytes()):
        return None
    named = [Path(path.partition("::")[0]).absolute() for path in paths if not path.startswith("-")]
    if all(path.is_file() and path.parent == root for path in named):
        return "--noconftest"
    for folder in root.iterdir():
        if all(path.is_relative_to(folder) for path in named):
            return f"--confcutdir={folder}"
    return None


class _ConftestError(Exception):
    pass


class _ConftestWatcher:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self) -> Generator[None, None, None]:
        try:
            return (yield)
        except Exception as error:
            raise _ConftestError(_cause(error)) from None


def _cause(error: BaseException) -> str:
    error = error.__cause__ or error
    return f"{type(error).__name__}: {error}"


def _as_addopts(words: Sequence[str]) -> str:
    return f"--override-ini=addopts={shlex.join(words)}"


def _main(arguments: Sequence[str], plugins: Sequence[object]) -> int:
    overrides = [f"--override-ini={setting}" for setting in _FOR_UNIT_TESTS]
    # pytest cannot rewrite the asserts of a plugin that is already imported, and would warn of it.
    return pytest.main(["--assert=plain", *overrides, *arguments], plugins=list(plugins))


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


class _StartError(Exception):
    """pytest has read its settings, and cannot start with them."""

    def __init__(self, cause: str, addopts: Sequence[str]) -> None:
        super().__init__(cause)
        self.addopts = addopts


def _probe(arguments: Sequence[str]) -> PytestDriver:
    try:
        _main(arguments, [_Probe()])
    except _ProbedError as probed:
        return probed.driver
    raise ConfigError("pytest cannot start with this project's configuration: see above")


class _Probe:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_parse(
        self, pluginmanager: pytest.PytestPluginManager
    ) -> Generator[None, pytest.Config, pytest.Config]:
        try:
            return (yield)
        except _ProbedError:
            raise
        except Exception as error:
            config = pluginmanager.get_plugin("pytestconfig")
            assert isinstance(config, pytest.Config)
            try:
                addopts = config.getini("addopts")
            except (ValueError, TypeError, AttributeError):
                # The file itself cannot be read, which pytest explains.
                raise error from None
            raise _StartError(_cause(error), addopts) from None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        listed = early_config.pluginmanager.list_name_plugin()
        plugins = frozenset(name for name, plugin in listed if plugin is not None)
        addopts = early_config.getini("addopts")
        store = _named_store(early_config) if "youbencha" in plugins else None
        raise _ProbedError(PytestDriver(early_config.rootpath, addopts, plugins, store=store))
        yield


def _named_store(config: pytest.Config) -> Path | None:
    if named := config.known_args_namespace.yb_store:
        return Path(named).expanduser().absolute()
    if named := str(config.getini("youbencha_store")).strip():
        return (config.inipath.parent if config.inipath else Path.cwd()) / Path(named).expanduser()
    return None


def _kept(addopts: Sequence[str], with_value: Sequence[str]) -> Iterator[str]:
    words = iter(addopts)
    for word in words:
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        if word in with_value:
            yield from (word, next(words, ""))
        elif name in with_value or name.startswith("--yb-"):
            yield word


def _with_joined_values(arguments: Sequence[str]) -> list[str]:
    """After a space, pytest takes a path for a test's, and may choose another root."""
    words: list[str] = []
    for word in arguments:
        if words and words[-1] in (*OURS_WITH_A_VALUE, "--html"):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


class CommandWithPytestOptions(click.Command):
    """A command that takes paths, and hands the options that it does not know to pytest."""

    ignore_unknown_options = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words: list[str] = []
        for word in _with_joined_values(args):
            if joined := _JOINED_TO_ITS_VALUE.fullmatch(word):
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
