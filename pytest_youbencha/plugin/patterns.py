"""Gives pytest's arguments and ini keys to file discovery. Every pytest run imports this."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_youbencha.formats import discovery

if TYPE_CHECKING:
    from pytest_youbencha.formats.base import Format


_SEARCH = pytest.StashKey[discovery.Search]()


def format_of(path: Path, session: pytest.Session) -> "type[Format] | None":
    if not discovery.may_have_a_format(path.name):
        return None
    return discovery.format_of(path, search_of(session.config), named=session.isinitpath(path))


def search_of(config: pytest.Config) -> discovery.Search:
    if _SEARCH not in config.stash:
        project = config.rootpath if config.inipath else None
        patterns = config.getini("youbencha_files")
        config.stash[_SEARCH] = discovery.Search(named_paths(config), patterns, project)
    return config.stash[_SEARCH]


def named_paths(config: pytest.Config) -> list[Path]:
    started_in = config.invocation_params.dir
    return [Path(os.path.normpath(started_in / str(arg).partition("::")[0])) for arg in config.args]


def names_a_bench(config: pytest.Config) -> bool:
    return any(discovery.in_bench(path) for path in named_paths(config))


def leave_out_our_output(config: pytest.Config) -> None:
    """pytest ignores no path that is named, and a shell's `**/suite.yaml` names copies too."""
    started_in = config.invocation_params.dir

    def is_output(path: Path) -> bool:
        # Started inside a run folder, pytest is the agent's own or that of someone looking around.
        around = (folder for folder in (path, *path.parents) if discovery.is_marked(folder))
        return any(not started_in.is_relative_to(folder) for folder in around)

    named = zip(config.args, named_paths(config), strict=True)
    kept = [arg for arg, path in named if not is_output(path)]
    if config.args and not kept:
        raise pytest.UsageError(
            f"{config.args[0]} is in a run folder or a store, where nothing is collected. To run "
            f"the tests of a checkout, start pytest inside it"
        )
    config.args[:] = kept
