"""Notices that a program which a `command` agent finds on PATH has been upgraded.

It is never asked for its version: an unknown agent could take `--version` for a task.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.agents.command import CommandAgent
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.sandbox.processes.program import programs_on_path

_FACET = "program "
"""The start of these facets' names. They are no part of a fingerprint, as 1.0.0 had none."""


def facets_of(trial: Trial, agents: Iterable[Agent]) -> dict[str, str]:
    """A container has programs of its own, for which its Dockerfile stands."""
    if trial.sandbox.backend == "container":
        return {}
    return {name: _digest(path) for name, path in _by_facet(agents).items()}


def among(facets: Iterable[str]) -> set[str]:
    return {name for name in facets if name.startswith(_FACET)}


def have_changed(now: Mapping[str, str], then: Mapping[str, str]) -> bool:
    return any(now[name] != then[name] for name in among(now) & among(then))


def _by_facet(agents: Iterable[Agent]) -> dict[str, Path]:
    found = {}
    for agent in agents:
        if isinstance(agent, CommandAgent):
            config = agent.config
            command = agent.variables.expand(config.command, keep_unset=True)
            search_path = config.env.get("PATH") or os.environ.get("PATH")
            for path in programs_on_path(command, config.args is None, search_path):
                found[_FACET + path.name] = path
    return found


def _digest(path: Path) -> str:
    """A package manager's launcher is the same in every version, so its package counts."""
    try:
        path = path.resolve()
        if package := _python_package(path):
            return hashlib.sha256(package).hexdigest()[:12]
        content = _content(path, path.stat().st_ctime_ns)
        return hashlib.sha256(content + _node_version(path).encode()).hexdigest()[:12]
    except OSError:
        return "unreadable"


@lru_cache(maxsize=64)
def _content(path: Path, changed_at: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _python_package(launcher: Path) -> bytes | None:
    """Return the checksums of the package that installed `launcher`, the same on any machine."""
    entry = b"/bin/%s," % launcher.name.encode()
    for record in launcher.parent.parent.glob("lib*/python*/*-packages/*.dist-info/RECORD"):
        if entry in (listing := record.read_bytes()):
            lines = listing.splitlines()
            own = [line for line in lines if not line.startswith(b"..") and b"sha256=" in line]
            code = [line for line in own if b".dist-info/" not in line]
            return b"\n".join([record.parent.name.encode(), *sorted(code)])
    return None


def _node_version(script: Path) -> str:
    if "node_modules" in script.parts:
        for folder in script.parents:
            with suppress(OSError, ValueError, KeyError, TypeError):
                return str(json.loads((folder / "package.json").read_bytes())["version"])
    return ""
