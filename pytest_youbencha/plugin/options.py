"""The options and ini keys of a run, parsed."""

import os
from pathlib import Path
from typing import Any

import pytest

from pytest_youbencha.analysis.conclusion import is_part_of, set_aside
from pytest_youbencha.core.redaction import Masking, Redactor
from pytest_youbencha.planning.options import Options
from pytest_youbencha.plugin import flags
from pytest_youbencha.plugin.flags import VALUED, ini_value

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
    """Return pytest's root folder, as it would be without the paths that our options name.

    pytest takes the value in `--yb-summary ../s.json` for a test path once that exists. The root
    then moves up to cover it, or into a workspace folder, which has an ini file of ours. The
    default store would move too, and finished trials be paid for again.
    """
    root, started_in = config.rootpath, config.invocation_params.dir
    named = [Path(os.path.normpath(started_in / arg.partition("::")[0])) for arg in config.args]
    if config.getoption("rootdir") or config.getoption("inifilename") or not named:
        return root
    if config.inipath:
        holds_tests = any(path.is_relative_to(root) for path in named)
        if holds_tests or config.inipath.name != ".pytest.ini":
            return root
    above_tests = Path(os.path.commonpath(named))
    for folder in (above_tests, *above_tests.parents):
        if (folder / "setup.py").is_file():
            return folder
    shared = Path(os.path.commonpath([started_in, above_tests]))
    if shared != shared.parent:
        return shared
    return above_tests if above_tests.is_dir() else above_tests.parent


def as_given(config: pytest.Config) -> dict[str, Any]:
    """Return the run's paths, filters and options for its record, with any secret masked."""
    given: dict[str, Any] = {"paths": config.args}
    for name, value in vars(config.option).items():
        if name in ("keyword", "markexpr") and value:
            given[name] = value
        elif name.startswith("yb_"):
            name = name.removeprefix("yb_")
            if name in VALUED and VALUED[name].has_ini_key and value is None:
                value = ini_value(config, name)
            if value is not None and value is not False and value != []:
                given[name] = value
    masked: dict[str, Any] = Redactor(os.environ).data(given, Masking.OUTPUT)
    return masked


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
