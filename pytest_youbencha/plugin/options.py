"""The options and ini keys of a run, parsed."""

import os
from pathlib import Path
from typing import Any

import pytest

from pytest_youbencha.analysis.baseline import is_part_of, set_aside
from pytest_youbencha.plugin import flags
from pytest_youbencha.plugin.flags import VALUED, ini_value
from pytest_youbencha.session.options import Options

_PATHS = ("workspace_dir", "store", "summary", "baseline", "rescore")
_OF_THE_RUN = (
    "store",
    "summary",
    "baseline",
    "against",
    "max_cost_increase",
    "max_errors",
    "max_cost",
    "shard",
    "rescore",
)


def project_of(config: pytest.Config) -> Path:
    """pytest's root folder, but for one quirk of how it is found where no file marks it.

    pytest takes `--yb-summary ../s.json` for a test path once that file exists, and the root moves
    up to cover it. The default store would move too, and finished trials be paid for again.
    """
    root, started_in = config.rootpath, config.invocation_params.dir
    if config.inipath or config.getoption("rootdir") or (root / "setup.py").is_file():
        return root
    named = (os.path.normpath(started_in / arg.partition("::")[0]) for arg in config.args)
    shared = Path(os.path.commonpath([started_in, *named]))
    return shared if shared.is_relative_to(root) else root


def from_command_line(config: pytest.Config, name: str) -> Any:
    value = config.getoption(f"yb_{name}")
    return _path(value, config.invocation_params.dir) if name in _PATHS else value


def from_ini(config: pytest.Config, name: str) -> Any:
    """Paths start at the folder of the ini file."""
    if not VALUED[name].has_ini_key:
        return None
    value = ini_value(config, name)
    folder = config.inipath.parent if config.inipath else config.rootpath
    return _path(value, folder) if name in _PATHS else value


def _path(text: str | None, folder: Path) -> Path | None:
    return None if text is None else Path(os.path.realpath(folder / os.path.expanduser(text)))


def options_of(config: pytest.Config) -> Options:
    given = {}
    # Scoring one old trial again is not the run that the project gates and keeps a summary of.
    not_from_ini = ["summary", "baseline"] if config.option.yb_rescore else []
    if config.option.yb_against:
        not_from_ini.append("baseline")
    for name in _OF_THE_RUN:
        value = from_command_line(config, name)
        if value is None and name not in not_from_ini:
            value = from_ini(config, name)
        if value is not None:
            given[name] = value
    kept = from_ini(config, "baseline") if "baseline" in not_from_ini else None
    if kept and "summary" in given and is_part_of(given["summary"], kept):
        # This run is not judged by the project's baseline, so it cannot earn its place.
        given["summary"] = set_aside(given["summary"])
    last_failed = config.getoption("lf", False) and config.cache.get("cache/lastfailed", {})
    return Options(
        **given,
        stop_early=bool(config.option.yb_stop_early or ini_value(config, "stop_early")),
        dry_run=config.option.yb_dry_run,
        preview=flags.is_preview(config),
        gate_required=flags.requires_a_gate(config),
        max_failures=config.getoption("maxfail") or 0,
        last_failed=bool(last_failed),
        dist_each=config.getoption("dist", "no") == "each",
    )
