"""The pytest command line behind a `yb` command.

A project's `addopts` are written for its unit tests (`--cov`, `-x`, `-n auto`, a folder of tests),
so only those that bear on trials are kept.
"""

import shlex
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.plugin.flags import VALUED

_LOADING = ("-p", "--import-mode", "--confcutdir", "-o", "--override-ini")
_SELECTING = ("-m", "-k", "--deselect", "--ignore", "--ignore-glob")
OURS_WITH_A_VALUE = ("--yb-copy-in", *(f"--yb-{name.replace('_', '-')}" for name in VALUED))
# pytest cannot rewrite the asserts of a plugin that is already imported, and would warn of that.
_PLAIN = "--assert=plain"


@dataclass(frozen=True)
class Setting:
    """What pytest knows before it loads a conftest."""

    root: Path
    addopts: list[str]
    plugins: frozenset[str]

    @classmethod
    def of(cls, arguments: Sequence[str]) -> "Setting":
        try:
            pytest.main([*arguments, _PLAIN], plugins=[_Probe()])
        except _ProbedError as probed:
            return probed.setting
        raise ConfigError("pytest cannot start with this project's configuration: see above")

    def options(self, *, selecting: bool = False) -> list[str]:
        """`selecting`: let the project's `-m` and the like hold, as they should for a folder."""
        kept = _kept(
            self.addopts, (*_LOADING, *OURS_WITH_A_VALUE, *(_SELECTING if selecting else ()))
        )
        return [
            _PLAIN,
            # A project may keep the plugin out of its unit tests.
            *([] if "youbencha" in self.plugins else ["-p", "youbencha"]),
            *("-p", "pytest_youbencha.cli.named_files"),
            f"--override-ini=addopts={shlex.join(kept)}",
            # A limit meant for unit tests would cut a paid trial short.
            *(["--timeout=0"] if "timeout" in self.plugins else []),
        ]


def as_argument(text: str) -> str:
    """A file, folder or item id that the user named, as pytest must be given it."""
    name, separator, item = text.partition("::")
    path = Path(name).expanduser()
    if not name or not path.exists():
        raise ConfigError(f"there is no file or folder '{name}'")
    if path.suffix == ".py":
        raise ConfigError("is Python, and not a suite. Run it with pytest", Place(path))
    return f"{'./' if name.startswith(('-', '@')) else ''}{path}{separator}{item}"


class _ProbedError(Exception):
    def __init__(self, setting: Setting) -> None:
        self.setting = setting


class _Probe:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        listed = early_config.pluginmanager.list_name_plugin()
        plugins = frozenset(name for name, plugin in listed if plugin is not None)
        raise _ProbedError(Setting(early_config.rootpath, early_config.getini("addopts"), plugins))
        yield


def _kept(addopts: Sequence[str], with_value: Sequence[str]) -> Iterator[str]:
    words = iter(addopts)
    for word in words:
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        if word in with_value:
            yield from (word, next(words, ""))
        elif name in with_value or name.startswith("--yb-"):
            yield word
