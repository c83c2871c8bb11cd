"""Which files are suites or BERBench evaluations. Every pytest run asks this of every path."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import pytest

_EXTENSIONS = (".yaml", ".yml", ".json")
_USUAL_FILES = (*_EXTENSIONS, ".py", ".pyc", ".md", ".txt", ".patch")
"""Taken not to be folders, which saves asking the disk."""
_OUR_MARKERS = (".youbencha.lock", "yb-store.json")
_OUR_FOLDERS = ("/.youbencha-workspace", "/.youbencha-eval", "/.ber/bench/tasks")
_NEVER_SUITES = ("._", ".#", ".youbencharc.", ".youbencha.")
"""What macOS and editors leave beside a file, and a project's defaults."""


def is_our_output(path: Path) -> bool:
    """A run folder, a store, or BERBench tasks: what lies there is no test of the user's."""
    name = str(path)
    return not name.endswith(_USUAL_FILES) and (name.endswith(_OUR_FOLDERS) or _is_marked(name))


def _is_marked(folder: str | Path) -> bool:
    return any(os.access(f"{folder}/{marker}", os.F_OK) for marker in _OUR_MARKERS)


def leave_out_our_output(config: pytest.Config) -> None:
    """pytest ignores no path that is named, and a shell's `**/suite.yaml` names copies too."""
    started_in = config.invocation_params.dir

    def is_output(path: Path) -> bool:
        # Started inside a run folder, pytest is the agent's own or that of someone looking around.
        around = (folder for folder in (path, *path.parents) if _is_marked(folder))
        return any(not started_in.is_relative_to(folder) for folder in around)

    named = zip(config.args, named_paths(config), strict=True)
    kept = [arg for arg, path in named if not is_output(path)]
    if config.args and not kept:
        raise pytest.UsageError(
            f"{config.args[0]} is in a run folder or a store, where nothing is collected. To run "
            f"the tests of a checkout, start pytest inside it"
        )
    config.args[:] = kept


def names_a_bench(config: pytest.Config) -> bool:
    return any(_in_bench(path) for path in named_paths(config))


def kind_of(path: Path, session: pytest.Session) -> Literal["suite", "bench"] | None:
    name = path.name
    if not name.lower().endswith(_EXTENSIONS) or name.startswith(_NEVER_SUITES):
        return None
    config, named = session.config, session.isinitpath(path)
    if _in_bench(path):
        return "bench" if named or _is_named_evaluation(path, config) else None
    if patterns := config.getini("youbencha_files"):
        if any(_matches(path.parts, _parts_of(pattern)) for pattern in patterns):
            return "suite"
        likely = named
    elif f".{name}".rpartition(".")[0].endswith(".suite"):
        return "suite"
    else:
        likely = (
            named or name.startswith(("suite-", "suite_", "testcase")) or _in_suites(path, config)
        )
    if not likely:
        return None
    from pytest_youbencha.plugin.sniffing import shows_a_suite

    return "suite" if shows_a_suite(path, named=named) else None


def named_paths(config: pytest.Config) -> list[Path]:
    started_in = config.invocation_params.dir
    return [Path(os.path.normpath(started_in / str(arg).partition("::")[0])) for arg in config.args]


def _in_bench(path: Path) -> bool:
    return "/.ber/bench/" in f"{path}/"


def _is_named_evaluation(path: Path, config: pytest.Config) -> bool:
    if not str(path.parent).endswith("/.ber/bench/evaluations") or path.name.startswith("."):
        return False
    return any(_in_bench(named) and path.is_relative_to(named) for named in named_paths(config))


def _in_suites(path: Path, config: pytest.Config) -> bool:
    """Folders above a project do not count: it may itself lie under one called `suites`."""
    folders, root = path.parts[:-1], config.rootpath.parts
    if config.inipath and folders[: len(root)] == root:
        folders = folders[len(root) - 1 :]
    return any(name == "suites" or name.endswith("_suites") for name in folders)


def _parts_of(pattern: str) -> list[str]:
    return [part for part in pattern.replace("\\", "/").split("/") if part not in ("", ".")]


def _matches(path: Sequence[str], pattern: Sequence[str]) -> bool:
    """From the right. `*` stays within a name, and `**` stands for any number of folders."""
    if not pattern:
        return True
    if pattern[-1] == "**":
        return any(_matches(path[:end], pattern[:-1]) for end in range(len(path) + 1))
    return bool(path) and fnmatchcase(path[-1], pattern[-1]) and _matches(path[:-1], pattern[:-1])
