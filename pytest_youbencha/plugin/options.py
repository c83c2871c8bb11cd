"""Reads a run's options, and its agents and evaluators, from pytest."""

import os
from pathlib import Path
from typing import Any

import pytest

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.redaction import Masking, Redactor
from pytest_youbencha.evaluators.base import Evaluator
from pytest_youbencha.options import Options
from pytest_youbencha.planning.planner import Planner
from pytest_youbencha.plugin import flags
from pytest_youbencha.registry import Registry

_PLANNERS = pytest.StashKey[dict[tuple[type, ...], Planner]]()


def options_of(config: pytest.Config, registry: Registry | None = None) -> Options:
    """Return the run's options. Without a registry, they have the built-in agents only."""
    started_in = config.invocation_params.dir
    ini_folder = config.inipath.parent if config.inipath else config.rootpath
    last_failed = config.getoption("lf", False) and config.cache.get("cache/lastfailed", {})
    options = Options(
        project_of(config),
        started_in,
        registry or Registry.builtin(),
        preview=flags.is_preview(config),
        gate_required=flags.requires_a_gate(config),
        max_failures=config.getoption("maxfail") or 0,
        last_failed=bool(last_failed),
        dist_each=config.getoption("dist", "no") == "each",
    )
    return options.given(
        _with_paths_from(started_in, flags.on_command_line(config)),
        _with_paths_from(ini_folder, flags.in_ini_file(config)),
    )


def _with_paths_from(folder: Path, given: dict[str, Any]) -> dict[str, Any]:
    for name, value in given.items():
        if flags.FLAGS[name].parse is flags.path:
            given[name] = Path(os.path.realpath(folder / os.path.expanduser(value)))
    return given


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
    for name in ("keyword", "markexpr"):
        if value := config.getoption(name):
            given[name] = value
    given |= flags.in_ini_file(config) | flags.on_command_line(config)
    masked: dict[str, Any] = Redactor(os.environ).data(given, Masking.OUTPUT)
    return masked


def planner_for(node: pytest.Item | pytest.Collector) -> Planner:
    """Return a node's planner. Files share one if their conftests offer the same extensions."""
    registry = registry_of(node.config, node.ihook)
    planners = node.config.stash.setdefault(_PLANNERS, {})
    key = (*registry.agents.values(), *registry.evaluators.values())
    if key not in planners:
        planners[key] = Planner(options_of(node.config, registry))
    return planners[key]


def registry_of(config: pytest.Config, hook: Any = None) -> Registry:
    """Return the agents and evaluators. A node's `ihook` leaves out other folders' conftests."""
    hook = hook or config.hook
    return Registry.of(
        _offered(hook.pytest_youbencha_agents(config=config), Agent),
        _offered(hook.pytest_youbencha_evaluators(config=config), Evaluator),
    )


def _offered(answers: list[Any], base: type) -> list[Any]:
    """Return the classes that hooks returned: built-ins first, and the nearest conftest's last."""
    offered: list[Any] = []
    for answer in reversed(answers):
        offered += [answer] if isinstance(answer, type) else answer
    for kind in offered:
        if not (isinstance(kind, type) and issubclass(kind, base) and hasattr(kind, "name")):
            raise pytest.UsageError(
                f"a pytest_youbencha hook returned {kind!r}. It must return subclasses of "
                f"pytest_youbencha.{base.__name__} that have a 'name'"
            )
    return offered
