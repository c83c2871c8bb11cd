"""Connects each xdist worker to the controller, and adds what xdist lacks for other machines.

This loads in every xdist run, so the controller itself loads only when a worker first asks for it.
"""

import os
import threading
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest
from xdist.scheduler import LoadScheduling

from pytest_youbencha.plugin.scheduler import Expectation, TrialScheduling, expectations

if TYPE_CHECKING:
    from pytest_youbencha.plugin.controller import ControllerPlugin
    from pytest_youbencha.session.session import Session

_NAME = "youbencha-xdist-bridge"
_DETOUR = ".on-the-worker/../"


def connect(node: Any) -> None:
    manager = node.config.pluginmanager
    if not manager.has_plugin(_NAME):
        manager.register(XdistBridge(node.config), _NAME)
    manager.get_plugin(_NAME).connect(node)


class XdistBridge:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._plugin: ControllerPlugin | None = None
        self._stop_channels: list[Any] = []
        self._lock = threading.Lock()

    def connect(self, node: Any) -> None:
        requests = node.gateway.newchannel()
        requests.setcallback(lambda asked: requests.send((asked[0], self._answer(asked[1]))))
        stop = node.gateway.newchannel()
        self._stop_channels.append(stop)
        spec = node.gateway.spec
        same_disk = bool(spec.popen and not spec.chdir and not spec.via)
        node.workerinput["youbencha"] = {"requests": requests, "stop": stop, "same_disk": same_disk}

    def _answer(self, message: str) -> str:
        """Answer a worker's request, in one of execnet's threads."""
        from pytest_youbencha.session import remote

        return remote.answer(self._session, message)

    def _session(self) -> "Session":
        with self._lock:
            if self._plugin is None:
                from pytest_youbencha.plugin.controller import ControllerPlugin

                self._plugin = ControllerPlugin.of(self._config)
                self._plugin.stop_workers = self._stop_workers
        return self._plugin.session

    def _stop_workers(self) -> None:
        for channel in self._stop_channels:
            channel.close()

    @pytest.hookimpl(optionalhook=True, wrapper=True)
    def pytest_xdist_make_scheduler(self, log: Any) -> Generator[None, Any, Any]:
        """Replace xdist's default scheduler with ours, which is the same without trials."""
        chosen = yield
        if type(chosen) is not LoadScheduling:
            return chosen
        return TrialScheduling(self._config, log, self._expect)

    def _expect(self, ids: Sequence[str]) -> list[Expectation] | None:
        if self._plugin and self._plugin.session.planned:
            return expectations(ids, self._plugin.session)
        return None

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        if error and self._plugin:
            _carry_on_if_unreachable(self._config)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        """Register the controller's plugins, which must be done in the main thread."""
        if self._plugin:
            self._plugin.register()

    # A Python test's `run_agent` wakes the controller only after collection.
    pytest_runtest_logreport = pytest_xdist_node_collection_finished


def keep_paths_relative(config: pytest.Config) -> None:
    """Pass on path arguments, which xdist refuses unless `--rsyncdir` covers them.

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


def _carry_on_if_unreachable(config: pytest.Config) -> None:
    """Outlive a dead worker's machine. Call this before xdist starts another worker.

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
