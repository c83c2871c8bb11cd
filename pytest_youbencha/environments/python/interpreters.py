"""Which Python suits a commit, and which ones this machine has."""

import glob
import os
import re
import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

_OLDEST = 7
"""The oldest minor version on which setuptools can install a project as editable."""
_UNTIL_WHEELS_EXIST = timedelta(days=180)
_MANAGED = """
    ${PYENV_ROOT}/versions/* ~/.pyenv/versions/* ${UV_PYTHON_INSTALL_DIR}/cpython-*
    ~/.local/share/uv/python/cpython-* ~/.local/share/mise/installs/python/*
    ~/.asdf/installs/python/* ${RUNNER_TOOL_CACHE}/Python/*/* ${CONDA_PREFIX}/envs/*
    ${MAMBA_ROOT_PREFIX}/envs/* ~/*conda*/envs/* ~/miniforge3/envs/* ~/.conda/envs/*
"""


def suitable(date: datetime | None, requires: str) -> tuple[list[str], list[str]]:
    """The versions of that time, best first, and the others that the project allows."""
    then = (date or datetime.now(UTC)) - _UNTIL_WHEELS_EXIST
    # From 3.8 on, a version has come out each October.
    best = max(_OLDEST, then.year - 2011 - (then.month < 10))
    try:
        allowed = SpecifierSet(requires)
    except InvalidSpecifier:
        allowed = SpecifierSet()
    newest = max(sys.version_info.minor, datetime.now(UTC).year - 2011)
    minors = [
        minor
        for minor in range(_OLDEST, newest + 1)
        if f"3.{minor}.0" in allowed or f"3.{minor}.99" in allowed
    ]
    # An older Python than the best is likelier to work than one that did not exist yet.
    minors.sort(key=lambda minor: best - minor if minor <= best else 2.5 * (minor - best))
    near = minors[:1] + [minor for minor in minors[1:] if best - 2 <= minor <= best + 1]
    return [f"3.{m}" for m in near], [f"3.{m}" for m in minors if m not in near]


def on_this_machine() -> dict[str, str]:
    """The path of each version, found by name. Starting every one of them would be slow."""
    on_path = [folder for folder in os.get_exec_path() if os.path.basename(folder) != "shims"]
    folders = [*on_path, os.path.join(sys.base_prefix, "bin"), *_managed_folders()]
    programs = (
        path for folder in folders for path in glob.glob(f"{glob.escape(folder)}/python3.*")
    )
    usable = (path for path in programs if os.access(path, os.X_OK))
    return {version: os.path.realpath(path) for version, path in by_version(usable).items()}


def by_version(programs: Iterable[str]) -> dict[str, str]:
    """The first program of each version wins."""
    found: dict[str, str] = {}
    for program in programs:
        if named := re.fullmatch(r"python(3\.\d+)", Path(program).name):
            found.setdefault(named[1], program)
    return found


def _managed_folders() -> Iterator[str]:
    for pattern in _MANAGED.split():
        prefixes = glob.glob(os.path.expanduser(os.path.expandvars(pattern)))
        yield from (f"{prefix}/bin" for prefix in sorted(prefixes, reverse=True))
