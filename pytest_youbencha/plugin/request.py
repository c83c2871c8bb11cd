"""Turns pytest's options, ini keys and hooks into the request that the planner reads."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.trial import CopyIn
from pytest_youbencha.evaluators.base import Evaluator
from pytest_youbencha.formats.entries import copy_in_of
from pytest_youbencha.formats.request import Request, RunSettings
from pytest_youbencha.planning.planner import Planner
from pytest_youbencha.plugin import flags
from pytest_youbencha.plugin.options import from_command_line, from_ini, project_of
from pytest_youbencha.registry import Registry
from pytest_youbencha.workspace.change import check_glob

_PLANNERS = pytest.StashKey[dict[tuple[type, ...], Planner]]()


def planner_for(node: pytest.Item | pytest.Collector) -> Planner:
    """Files share a planner when their conftests offer the same agents and evaluators."""
    registry = registry_of(node.config, node.ihook)
    planners = node.config.stash.setdefault(_PLANNERS, {})
    key = (*registry.agents.values(), *registry.evaluators.values())
    if key not in planners:
        planners[key] = Planner(request_of(node.config, registry))
    return planners[key]


def registry_of(config: pytest.Config, hook: Any = None) -> Registry:
    """`hook` is a node's `ihook`, which leaves out the conftests of other folders."""
    hook = hook or config.hook
    return Registry.of(
        _offered(hook.pytest_youbencha_agents(config=config), Agent),
        _offered(hook.pytest_youbencha_evaluators(config=config), Evaluator),
    )


def _offered(answers: list[Any], base: type) -> list[Any]:
    """The classes that hooks returned: built-ins first, and the nearest conftest's last."""
    offered = [k for a in reversed(answers) for k in ([a] if isinstance(a, type) else a)]
    for kind in offered:
        if not (isinstance(kind, type) and issubclass(kind, base) and hasattr(kind, "name")):
            raise pytest.UsageError(
                f"a pytest_youbencha hook returned {kind!r}. It must return subclasses of "
                f"pytest_youbencha.{base.__name__} that have a 'name'"
            )
    return offered


def request_of(config: pytest.Config, registry: Registry | None = None) -> Request:
    option, project, started_in = config.option, project_of(config), config.invocation_params.dir
    in_ini = config.getini("youbencha_copy_in")
    return Request(
        registry or registry_of(config),
        project,
        started_in,
        options=_settings(
            partial(from_command_line, config),
            option.yb_delete_workspace or None,
            _copied(option.yb_copy_in, "--yb-copy-in", project, started_in),
        ),
        defaults=_settings(
            partial(from_ini, config),
            config.getini("youbencha_delete_workspace"),
            _copied(in_ini, "youbencha_copy_in", project, project),
        ),
        resume=option.yb_resume or bool(config.getini("youbencha_resume")),
        fresh=option.yb_fresh,
        preview=flags.is_preview(config),
        allowed_repo_hosts=allowed_repo_hosts(config),
        instructions=option.yb_instructions or config.getini("youbencha_instructions"),
        against=option.yb_against,
        instruction_files=_instruction_files(config),
    )


def allowed_repo_hosts(config: pytest.Config) -> tuple[str, ...]:
    listed = config.getini("youbencha_allow_repo_hosts")
    return tuple(host for item in listed for host in item.split(",") if host)


def _instruction_files(config: pytest.Config) -> tuple[str, ...]:
    try:
        return tuple(map(check_glob, config.getini("youbencha_instruction_files")))
    except ValueError as error:
        raise ConfigError(str(error), key="youbencha_instruction_files") from None


def _copied(paths: Iterable[str], key: str, project: Path, nearby: Path) -> tuple[CopyIn, ...]:
    try:
        return tuple(copy_in_of(text, project, nearby) for text in paths)
    except ValueError as error:
        raise ConfigError(str(error), key=key) from None


def _settings(
    value: Callable[[str], Any], delete_workspace: bool | None, copied: tuple[CopyIn, ...]
) -> RunSettings:
    same = ("agent", "model", "attempts", "sandbox", "workspace_dir", "min_pass_rate")
    return RunSettings(
        **{name: value(name) for name in same},
        timeout_s=value("timeout"),
        delete_workspace=delete_workspace,
        copy_in=copied,
    )
