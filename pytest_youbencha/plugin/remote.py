"""Lets workers on other machines take path arguments, relative to their own checkout."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

_DETOUR = ".on-the-worker/../"


def keep_paths_relative(config: pytest.Config) -> None:
    """xdist refuses an argument that is a path here unless `--rsyncdir` covers it.

    A detour through a folder that is not there hides the path from xdist, and pytest takes it out.
    """
    if config.getoption("rsyncdir", None) or _ini(config, "rsyncdirs"):
        return
    given = config.invocation_params
    args: list[str] = []
    for arg in map(str, given.args):
        path, separator, rest = arg.partition("::")
        if not os.path.exists(given.dir / path) or not path:
            args.append(arg)
        elif arg in config.args or not (args and args[-1].startswith("-")):
            args.append(f"{_DETOUR}{_relative(path, given.dir)}{separator}{rest}")
        else:
            args[-1] += f"={arg}" if args[-1].startswith("--") else arg
    config.invocation_params = replace(given, args=tuple(args))


def _relative(path: str, folder: Path) -> str:
    return os.path.relpath(folder / path, folder)


def _ini(config: pytest.Config, name: str) -> object:
    try:
        return config.getini(name)
    except ValueError:
        return None
