"""Sets this process up for trials, when the first suite or `run_agent` needs it."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.options import Options
from pytest_youbencha.plugin import flags
from pytest_youbencha.plugin.controller import ControllerPlugin, stop_like_ctrl_c
from pytest_youbencha.plugin.options import project_of
from pytest_youbencha.plugin.selection import SelectionPlugin
from pytest_youbencha.plugin.worker import Worker
from pytest_youbencha.session import remote
from pytest_youbencha.store.entries import CONTENTS
from pytest_youbencha.workspace import outputs

_WORKER = pytest.StashKey[Worker]()


def worker_of(config: pytest.Config) -> Worker:
    if _WORKER not in config.stash:
        start = _start_xdist_worker if flags.is_worker(config) else _start_serial_worker
        config.stash[_WORKER] = worker = start(config)
        config.pluginmanager.register(SelectionPlugin(worker))
        stop_like_ctrl_c(config)
        outputs.remember(_reports_of(config, worker.options))
    return config.stash[_WORKER]


def _start_serial_worker(config: pytest.Config) -> Worker:
    return Worker(config, ControllerPlugin.of(config).register().session)


def _start_xdist_worker(config: pytest.Config) -> Worker:
    given = config.workerinput["youbencha"]  # type: ignore[attr-defined]
    exchange = _Exchange(given["requests"])
    worker = Worker(
        config, remote.connect(exchange, project_of(config), same_disk=given["same_disk"])
    )
    given["stop"].setcallback(lambda _: worker.runner.stop(), endmarker=None)
    return worker


class _Exchange:
    """Sends a request over an execnet channel, and returns the answer to it."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._sent = 0

    def __call__(self, request: str) -> str:
        self._sent += 1
        try:
            self._channel.send((self._sent, request))
            # The answer to a request that an interrupt cut off may still be on its way.
            while (answer := self._channel.receive())[0] != self._sent:
                continue
        except (EOFError, OSError):
            raise TrialError(Failure.INTERRUPTED, "the controller is gone") from None
        return str(answer[1])


def _reports_of(config: pytest.Config, options: Options) -> Iterator[Path]:
    """Yield the files that this run writes outside its run folders, and its baseline."""
    started_in = config.invocation_params.dir
    for name in ("xmlpath", "htmlpath", "report_log", "log_file"):
        if text := config.getoption(name, None):
            path = started_in / os.path.expanduser(os.path.expandvars(text))
            yield path
            if name == "htmlpath" and not config.getoption("self_contained_html", False):
                yield path.parent / "assets" / "style.css"
    yield from filter(None, (options.summary, options.baseline))
    if options.store:
        yield from (options.store / name for name in CONTENTS)
