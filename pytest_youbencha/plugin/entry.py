"""The `pytest11` entry point. It loads in every pytest run, so the rest loads on first use."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_youbencha.formats.discovery import is_our_output
from pytest_youbencha.plugin import flags, hookspecs

if TYPE_CHECKING:
    from pytest_youbencha.plugin.fixtures import AgentRun, Checkout, RunAgent


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    flags.add(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, Any]:
    if config.option.yb_dry_run and hasattr(config.option, "numprocesses"):
        config.option.numprocesses = 0
    elif flags.names_a_bench(config) and not flags.is_nested(config):
        from pytest_youbencha.plugin import berbench

        berbench.choose_workers(config)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "youbencha: a trial of a coding agent")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if flags.is_nested(config):
        return
    flags.refuse_conflicts(config)
    flags.leave_out_our_output(config)
    if flags.names_a_bench(config) and not (flags.is_preview(config) or flags.is_worker(config)):
        from pytest_youbencha.plugin import berbench

        berbench.before_run(config)


def pytest_report_header(config: pytest.Config) -> str | None:
    if flags.is_nested(config):
        return "youbencha: this pytest runs inside a trial, so it collects no suites"
    return None


def pytest_collectstart(collector: pytest.Collector) -> None:
    if flags.requires_a_gate(collector.config) and not flags.is_nested(collector.config):
        from pytest_youbencha.plugin.startup import worker_of

        worker_of(collector.config)


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    return is_our_output(collection_path) or None


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.File | None:
    kind = flags.format_of(file_path, parent.session)
    if kind is None or flags.is_nested(parent.config):
        return None
    from pytest_youbencha.plugin import collect

    return collect.TrialFile.from_parent(parent, path=file_path, format=kind)


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_timeout_set_timer(item: pytest.Item) -> bool | None:
    """Switch off pytest-timeout's limit for all tests. Paid agents have their own."""
    runs_an_agent = {"agent_run", "run_agent"} & set(getattr(item, "fixturenames", ()))
    if runs_an_agent and not item.get_closest_marker("timeout"):
        return True
    return None


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config, specs: list[Any]) -> None:
    if any(not spec.popen or spec.chdir for spec in specs):
        from pytest_youbencha.plugin import xdist_bridge

        xdist_bridge.keep_paths_relative(config)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Connect a worker. Its first request wakes our controller, which collects nothing."""
    from pytest_youbencha.plugin import xdist_bridge

    xdist_bridge.connect(node)


@pytest.hookimpl(trylast=True)
def pytest_youbencha_agents() -> Any:
    from pytest_youbencha.registry import builtin_agents

    return builtin_agents()


@pytest.hookimpl(trylast=True)
def pytest_youbencha_evaluators() -> Any:
    from pytest_youbencha.registry import builtin_evaluators

    return builtin_evaluators()


@pytest.fixture
def workspace(request: pytest.FixtureRequest) -> "Checkout":
    """A suite's checkout, at `.path`. What a wrapper adds is part of the starting tree."""
    from pytest_youbencha.plugin.fixtures import checkout_of

    return checkout_of(request)


@pytest.fixture
def agent_run(request: pytest.FixtureRequest, workspace: object) -> "AgentRun":
    """A suite's agent after its work and before the checks: `.path`, `.change`, `.log`."""
    from pytest_youbencha.plugin.fixtures import agent_run_of

    return agent_run_of(request)


@pytest.fixture
def run_agent(request: pytest.FixtureRequest) -> Iterator["RunAgent"]:
    """Runs an agent in a Python test. It takes a suite's keys, and `prompt` and `model`."""
    from pytest_youbencha.plugin.fixtures import RunAgent

    with RunAgent(request.node) as factory:
        yield factory
