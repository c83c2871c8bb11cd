"""What a pytest run asks of the file formats."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.trial import CopyIn
from pytest_youbencha.evaluators.base import Evaluator
from pytest_youbencha.formats.copy_in import copy_in_of
from pytest_youbencha.formats.request import Choices, Request
from pytest_youbencha.plugin import flags
from pytest_youbencha.plugin.options import from_command_line, from_ini, project_of
from pytest_youbencha.registry import Registry


def registry_of(config: pytest.Config, hook: Any = None) -> Registry:
    """`hook` is a node's `ihook`, which leaves out the conftests of other folders."""
    hook = hook or config.hook
    return Registry.of(
        _offered(hook.pytest_youbencha_agents(config=config), Agent),
        _offered(hook.pytest_youbencha_evaluators(config=config), Evaluator),
    )


def _offered(answers: list[Any], base: type) -> list[Any]:
    """Built-ins first, and the nearest conftest's last."""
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
        options=_choices(
            partial(from_command_line, config),
            option.yb_delete_workspace or None,
            _copied(option.yb_copy_in, "--yb-copy-in", project, started_in),
        ),
        defaults=_choices(
            partial(from_ini, config),
            config.getini("youbencha_delete_workspace"),
            _copied(in_ini, "youbencha_copy_in", project, project),
        ),
        resume=option.yb_resume or bool(config.getini("youbencha_resume")),
        fresh=option.yb_fresh,
        preview=flags.is_preview(config),
        allowed_repo_hosts=allowed_repo_hosts(config),
    )


def allowed_repo_hosts(config: pytest.Config) -> tuple[str, ...]:
    listed = config.getini("youbencha_allow_repo_hosts")
    return tuple(host for item in listed for host in item.split(",") if host)


def _copied(paths: Iterable[str], key: str, project: Path, nearby: Path) -> tuple[CopyIn, ...]:
    try:
        return tuple(copy_in_of(text, project, nearby) for text in paths)
    except ValueError as error:
        raise ConfigError(str(error), key=key) from None


def _choices(
    value: Callable[[str], Any], delete_workspace: bool | None, copied: tuple[CopyIn, ...]
) -> Choices:
    same = ("agent", "model", "attempts", "sandbox", "workspace_dir", "min_pass_rate")
    return Choices(
        **{name: value(name) for name in same},
        timeout_s=value("timeout"),
        delete_workspace=delete_workspace,
        copy_in=copied,
    )
