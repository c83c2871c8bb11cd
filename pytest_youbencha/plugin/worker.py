"""The side that collects and runs trials: an xdist worker, or the one process of a serial run."""

import os
import sys
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from pytest_youbencha.controller import wire
from pytest_youbencha.controller.client import ControllerClient
from pytest_youbencha.controller.options import Options
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.plugin import flags, selection, signals
from pytest_youbencha.plugin.options import options_of, project_of
from pytest_youbencha.plugin.request import allowed_repo_hosts
from pytest_youbencha.registry import Registry
from pytest_youbencha.results import store
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.runner import pipeline
from pytest_youbencha.runner.forecast import likely_reuse
from pytest_youbencha.runner.lasting_failures import agent_key, report_if_lasting
from pytest_youbencha.runner.run import Context, TrialRun
from pytest_youbencha.workspace import outputs

STAGE_LISTENER = pytest.StashKey[Callable[[TrialRun, str], None]]()
"""For `yb run`: see `Context.on_stage`."""

_NAME = "youbencha-worker"
_BARE = (
    "a bare `pytest` spends no money, and {agent} is a paid agent. Name the file or its folder on "
    "the command line or in testpaths"
)


class Worker:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.options = options_of(config)
        self.notes: list[str] = []
        self.unchanged = False
        """See `Plan.unchanged`."""
        self.held_back: list[pytest.Item] = []
        self.client = _connect(config, self._stop)
        self._markers: dict[str, pytest.MarkDecorator] = {}
        self._running: list[TrialRun] = []
        signals.stop_like_ctrl_c(config)
        outputs.remember(_reports_of(config, self.options))

    @classmethod
    def of(cls, config: pytest.Config) -> "Worker":
        worker: Worker | None = config.pluginmanager.get_plugin(_NAME)
        if worker is None:
            worker = cls(config)
            config.pluginmanager.register(worker, _NAME)
        return worker

    def marker(self, tag: str) -> pytest.MarkDecorator:
        if tag not in self._markers:
            if tag not in (
                line.partition(":")[0].strip() for line in self.config.getini("markers")
            ):
                self.config.addinivalue_line("markers", f"{tag}: a tag of youBencha suites")
            self._markers[tag] = getattr(pytest.mark, tag)
        return self._markers[tag]

    def why_skipped(self, trial: Trial, registry: Registry) -> str | None:
        if self.options.dry_run:
            return "dry run"
        if self.config.args_source == pytest.Config.ArgsSource.INVOCATION_DIR:
            for agent in registry.agents_of(trial):
                if agent.paid:
                    return _BARE.format(agent=agent.name)
        return None

    def is_gated(self, trial: Trial) -> bool:
        return self.client.is_gated(trial)

    def would_reuse(self, trial: Trial, registry: Registry) -> bool:
        """Say whether the store seems to hold this trial. Nothing is started or fetched."""
        return likely_reuse(trial, registry, self.client).is_likely

    def begin(
        self, trial: Trial, registry: Registry, trial_id: str, *, in_test: bool = False
    ) -> TrialRun:
        """`in_test`: a Python test's own call, whose checks come later and are not stored."""
        refusal = self.client.begin(trial_id, agent_key(trial, registry))
        if refusal and refusal.unless_stored and self.would_reuse(trial, registry):
            refusal = self.client.begin(trial_id)
        if refusal:
            if refusal.is_error:
                pytest.fail(refusal.reason, pytrace=False)
            pytest.skip(refusal.reason)
        config = self.config
        delete_passed = config.option.yb_delete_passed or config.getini("youbencha_delete_passed")
        context = Context(
            registry,
            self.client,
            config.invocation_params.dir,
            allowed_repo_hosts(config),
            hidden=(self.options.store,) if self.options.store else (),
            budgeted=self.options.budget is not None,
            stored=not in_test,
            open_ended=in_test,
            # A Python test's verdict is its own assertions, which the trial does not know.
            delete_passed=delete_passed and not in_test,
            echo=_echo if config.getoption("capture") in ("no", "tee-sys") else None,
        )
        if listener := config.stash.get(STAGE_LISTENER, None):
            context = replace(context, on_stage=listener)
        self._running.append(run := TrialRun(trial, context, trial_id))
        return run

    def finish(self, run: TrialRun) -> TrialResult:
        self._running.remove(run)
        report_if_lasting(run)
        return pipeline.finish(run)

    def _stop(self) -> None:
        """The controller is ending, or gone. Called from another thread."""
        for run in list(self._running):
            run.deadline.cancel()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, Any]:
        collected = selection.before_filters(items, self)
        result = yield
        selection.after_filters(items, collected, self)
        return result


def _connect(config: pytest.Config, on_stop: Callable[[], None]) -> ControllerClient:
    if not flags.is_worker(config):
        from pytest_youbencha.plugin.controller import ControllerPlugin

        return ControllerClient.local(ControllerPlugin.of(config).register().controller)
    given = config.workerinput["youbencha"]  # type: ignore[attr-defined]
    given["stop"].setcallback(lambda _: on_stop(), endmarker=None)
    sent = 0

    def exchange(request: str) -> str:
        nonlocal sent
        sent += 1
        try:
            given["requests"].send((sent, request))
            # The answer to a request that an interrupt cut off may still be on its way.
            while (answer := given["requests"].receive())[0] != sent:
                continue
        except (EOFError, OSError):
            raise TrialError(Failure.INTERRUPTED, "the controller is gone") from None
        return str(answer[1])

    return ControllerClient(wire.remote(exchange), project_of(config), same_disk=given["same_disk"])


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
        yield from (options.store / name for name in store.CONTENTS)


def _echo(chunk: bytes) -> None:
    sys.stdout.write(chunk.decode(errors="replace"))
    sys.stdout.flush()
