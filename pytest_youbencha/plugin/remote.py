"""What xdist lacks for workers on other machines: path arguments, and outliving a machine."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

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


def carry_on_if_unreachable(config: pytest.Config) -> None:
    """Call when a worker has died, before xdist starts another in its place.

    If the machine is gone, xdist ends the whole run with a traceback, which throws away what every
    other worker's agent has been paid for. It has no hook for this, so a test pins the method.
    """
    session: Any = config.pluginmanager.get_plugin("dsession")
    start_another = getattr(type(session), "_clone_node", None)
    if start_another is None or not session.sched.collection_is_completed:
        return

    def try_another(node: Any) -> None:
        try:
            start_another(session, node)
        except Exception as error:
            session.report_line(f"{node.gateway.id} cannot be replaced, and is left out: {error}")
            if all(other.shutting_down for other in session.sched.nodes):
                session.triggershutdown()

    session._clone_node = try_another


def _relative(path: str, folder: Path) -> str:
    return os.path.relpath(folder / path, folder)


def _ini(config: pytest.Config, name: str) -> object:
    try:
        return config.getini(name)
    except ValueError:
        return None
