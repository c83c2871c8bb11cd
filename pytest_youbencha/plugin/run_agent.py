"""The `run_agent` fixture: a suite's keys as arguments, and its checks as assertions."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import pytest

from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.core.words import printable
from pytest_youbencha.formats.suite import SuiteFormat
from pytest_youbencha.plugin import flags
from pytest_youbencha.plugin.handles import AgentRun
from pytest_youbencha.plugin.request import planner_for
from pytest_youbencha.plugin.startup import worker_of
from pytest_youbencha.plugin.unasserted import Unasserted
from pytest_youbencha.registry import Registry
from pytest_youbencha.runner.act import act
from pytest_youbencha.runner.prepare import prepare
from pytest_youbencha.runner.results import verdict_of
from pytest_youbencha.runner.run import Stage, TrialRun

_AGENT_KEYS = ("model", "effort", "agent_name")
_AGENT_CONFIG_KEYS = ("prompt", "prompt_file")


class RunAgent(ExitStack):
    def __init__(self, item: pytest.Item) -> None:
        super().__init__()
        self._item = item
        self._worker = worker_of(item.config)
        self._calls = 0
        self._unasserted = Unasserted()
        item.config.pluginmanager.register(self._unasserted)
        self.callback(item.config.pluginmanager.unregister, self._unasserted)

    def __call__(self, *, agent: str | Mapping[str, Any], **keys: Any) -> AgentRun:
        """Relative paths start at the test's folder. If the agent cannot work, the test fails."""
        __tracebackhide__ = True
        if flags.is_nested(self._item.config):
            pytest.skip("this pytest runs inside a trial, so it starts no agent")
        self._calls += 1
        trial, registry = self._plan(_document(agent, {"name": self._item.name, **keys}))
        if reason := self._worker.why_skipped(trial, registry):
            pytest.skip(reason)
        run = self._worker.begin(
            trial, registry, f"{self._item.nodeid}#{self._calls}", in_test=True
        )
        self.callback(self._finish, run)
        prepare(run)
        act(run)
        if run.error or run.work.timed_out:
            _fail(run)
        return AgentRun(run, self._unasserted.watch)

    def _finish(self, run: TrialRun) -> None:
        """A required hook can still fail, after the test's own code has passed."""
        told = run.error
        self._worker.runner.finish(run)
        if run.error and not told and run.error.kind != Failure.INTERRUPTED:
            _fail(run)

    def _plan(self, document: dict[str, Any]) -> tuple[Trial, Registry]:
        __tracebackhide__ = True
        try:
            planner = planner_for(self._item)
            suite = SuiteFormat(self._item.path, planner.request, document)
            trials = planner.plan(suite).trials
            problems = [warning for _, warning in suite.warnings]
            setups = {trial.setup.id for trial in trials}
            if {"evaluators", "attempts"} & document.keys() or len(setups) > 1:
                problems.append(
                    "it runs one agent once. Use parametrize, and .evaluate() for checks"
                )
        except TrialError as error:
            problems = [error.message]
        if problems:
            pytest.fail(f"run_agent: {problems[0]}", pytrace=False)
        return replace(trials[0], label="", reuse=False), planner.request.registry


def _fail(run: TrialRun) -> None:
    __tracebackhide__ = True
    where = f"\n\nartifacts: {run.folder.artifacts}" if run.has_reached(Stage.OPENED) else ""
    pytest.fail(printable(run.redactor.text(verdict_of(run).message + where)), pytrace=False)


def _document(agent: str | Mapping[str, Any], keys: dict[str, Any]) -> dict[str, Any]:
    entry: dict[str, Any] = {"type": agent} if isinstance(agent, str) else dict(agent)
    entry |= {key: keys.pop(key) for key in _AGENT_KEYS if key in keys}
    config = {**entry.get("config", {}), **keys.pop("config", {})}
    entry["config"] = config | {key: keys.pop(key) for key in _AGENT_CONFIG_KEYS if key in keys}
    plain: dict[str, Any] = _paths_as_text({**keys, "agent": entry})
    return plain


def _paths_as_text(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _paths_as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_paths_as_text(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
