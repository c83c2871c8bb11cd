"""Connects each xdist worker to the controller. It loads in every xdist run, so it is small."""

import json
import threading
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

import pytest
from xdist.scheduler import LoadScheduling

from pytest_youbencha.plugin.scheduler import Expectation, TrialScheduling, expectations

if TYPE_CHECKING:
    from pytest_youbencha.plugin.overseer import Overseer

_NAME = "youbencha-switchboard"


def connect(node: Any) -> None:
    manager = node.config.pluginmanager
    if not manager.has_plugin(_NAME):
        manager.register(Switchboard(node.config), _NAME)
    manager.get_plugin(_NAME).connect(node)


class Switchboard:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._overseer: Overseer | None = None
        self._stop_lines: list[Any] = []
        self._lock = threading.Lock()

    def connect(self, node: Any) -> None:
        requests, stop, spec = (
            node.gateway.newchannel(),
            node.gateway.newchannel(),
            node.gateway.spec,
        )
        requests.setcallback(lambda asked: requests.send((asked[0], self._answer(asked[1]))))
        self._stop_lines.append(stop)
        same_disk = bool(spec.popen and not spec.chdir and not spec.via)
        node.workerinput["youbencha"] = {"requests": requests, "stop": stop, "same_disk": same_disk}

    def _answer(self, request: str) -> str:
        """Runs in one of execnet's threads."""
        from pytest_youbencha.plugin.overseer import Overseer

        try:
            with self._lock:
                self._overseer = self._overseer or Overseer.of(self._config, self._stop_workers)
        except Exception as error:
            return json.dumps({"kind": "internal", "error": str(error)})
        return self._overseer.controller.answer(request)

    def _stop_workers(self) -> None:
        for line in self._stop_lines:
            line.close()

    @pytest.hookimpl(optionalhook=True, wrapper=True)
    def pytest_xdist_make_scheduler(self, log: Any) -> Generator[None, Any, Any]:
        """Only in place of xdist's default, and the same as it for a run with no trials."""
        chosen = yield
        if type(chosen) is not LoadScheduling:
            return chosen
        return TrialScheduling(self._config, log, self._expect)

    def _expect(self, ids: Sequence[str]) -> list[Expectation] | None:
        if not (self._overseer and self._overseer.planned):
            return None
        return expectations(ids, self._overseer.planned, self._overseer.controller)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        if error and self._overseer:
            from pytest_youbencha.plugin import remote

            remote.carry_on_if_unreachable(self._config)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        """Plugins are registered here, in the main thread."""
        if self._overseer:
            self._overseer.activate()

    # A Python test's `run_agent` wakes the overseer only after collection.
    pytest_runtest_logfinish = pytest_xdist_node_collection_finished
