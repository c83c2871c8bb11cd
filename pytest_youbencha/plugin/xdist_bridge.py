"""Connects each xdist worker to the controller.

This loads in every xdist run, so the controller itself loads only when a worker first asks for it.
"""

import threading
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

import pytest
from xdist.scheduler import LoadScheduling

from pytest_youbencha.plugin.scheduler import Expectation, TrialScheduling, expectations

if TYPE_CHECKING:
    from pytest_youbencha.plugin.controller import ControllerPlugin
    from pytest_youbencha.session.session import Session

_NAME = "youbencha-xdist-bridge"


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
        """This runs in one of execnet's threads."""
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
        """Ours replaces only xdist's default, and is the same as it for a run with no trials."""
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
            from pytest_youbencha.plugin import remote

            remote.carry_on_if_unreachable(self._config)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        """Plugins are registered here, in the main thread."""
        if self._plugin:
            self._plugin.register()

    # A Python test's `run_agent` wakes the controller only after collection.
    pytest_runtest_logreport = pytest_xdist_node_collection_finished
