"""What the fixtures hand to a conftest or a test. `entry.py` declares them."""

import os
from collections import Counter
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import pytest

from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.core.words import printable
from pytest_youbencha.formats.suite import SuiteFormat
from pytest_youbencha.plugin import flags
from pytest_youbencha.plugin.items import TrialEndedError, TrialItem
from pytest_youbencha.plugin.options import planner_for
from pytest_youbencha.plugin.startup import worker_of
from pytest_youbencha.registry import Registry
from pytest_youbencha.results.check import Check
from pytest_youbencha.results.jsonfile import read_json
from pytest_youbencha.results.transcript import shorten
from pytest_youbencha.runner.act import act, replay
from pytest_youbencha.runner.check import check_on_request
from pytest_youbencha.runner.checkout import check_out
from pytest_youbencha.runner.prepare import prepare
from pytest_youbencha.runner.results import verdict_of
from pytest_youbencha.runner.run import Stage, TrialRun, TrialVerdict
from pytest_youbencha.trajectories.trajectory import Trajectory
from pytest_youbencha.workspace.trees import Change

_MESSAGE_CHARS = 2_000
_AGENT_KEYS = ("model", "effort", "agent_name")
_AGENT_CONFIG_KEYS = ("prompt", "prompt_file")


class Checkout:
    """Made when it is first looked at, since a trial that comes from the store needs none."""

    def __init__(self, run: TrialRun) -> None:
        self._run = run

    @property
    def path(self) -> Path:
        if not self._run.error:
            with self._run.recording_errors():
                check_out(self._run)
        _stop_if_failed(self._run)
        return self._run.folder.modified

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __truediv__(self, name: str) -> Path:
        return self.path / name


class AgentRun:
    def __init__(self, run: TrialRun, watch: Callable[[Check], Check] = lambda c: c) -> None:
        self._run = run
        self._watch = watch
        self._asked: Counter[str] = Counter()

    @property
    def path(self) -> Path:
        """The checkout, as the agent left it."""
        self._need_change()
        return self._run.folder.modified

    @property
    def change(self) -> Change:
        return self._need_change()

    @property
    def log(self) -> dict[str, Any]:
        """`youbencha.log.json`: `messages`, `final_message`, `usage` and more."""
        return read_json(self._run.folder.log)

    @property
    def trajectory(self) -> Trajectory:
        """What the agent said and did. Its `gaps` say what it may lack."""
        return Trajectory.read(self._run.folder.artifacts)

    def evaluate(self, name: str, **config: Any) -> Check:
        """Run one evaluator. The check is true only if it passed, so it can be asserted."""
        __tracebackhide__ = True
        self._need_change()
        try:
            check = check_on_request(self._run, name, config, self._asked[name] + 1)
        except TrialError as error:
            problem = error.message
        else:
            self._asked[name] += 1
            return self._watch(check)
        pytest.fail(problem, pytrace=False)

    def _need_change(self) -> Change:
        run = self._run
        replay(run)
        if run.work.change is None:
            _stop_if_failed(run)
        assert run.work.change
        return run.work.change


def checkout_of(request: pytest.FixtureRequest) -> Checkout:
    if run := _run_of(request):
        prepare(run)
        _stop_if_failed(run)
        return Checkout(run)
    return cast(Checkout, _Idle(request))


def agent_run_of(request: pytest.FixtureRequest) -> AgentRun:
    if run := _run_of(request):
        prepare(run)
        act(run)
        _stop_if_failed(run)
        return AgentRun(run)
    return cast(AgentRun, _Idle(request))


def _run_of(request: pytest.FixtureRequest) -> TrialRun | None:
    if not isinstance(request.node, TrialItem):
        pytest.fail(
            f"the fixture '{request.fixturename}' serves suites. In a Python test, use 'run_agent'",
            pytrace=False,
        )
    return request.node.run


def _stop_if_failed(run: TrialRun) -> None:
    if run.error:
        raise TrialEndedError(run.error.message)


class _Idle:
    """Under `--setup-only`: enough for a conftest's wrapper to run, in an empty folder."""

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self.path: Path = request.getfixturevalue("tmp_path")
        self.change = SimpleNamespace(files=(), paths=[], patch=b"", lines_changed=0)
        self.log: dict[str, Any] = {"messages": [], "final_message": "", "usage": {}}
        self.trajectory = Trajectory(gaps={})

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __truediv__(self, name: str) -> Path:
        return self.path / name


class RunAgent(ExitStack):
    """The `run_agent` fixture: a suite's keys as arguments, and its checks as assertions."""

    def __init__(self, item: pytest.Item) -> None:
        super().__init__()
        self._item = item
        self._worker = worker_of(item.config)
        self._calls = 0
        self._a_call_had_an_error = False
        self._unasserted = Unasserted()
        self._ending = Ending()
        for plugin in (self._unasserted, self._ending):
            item.config.pluginmanager.register(plugin)
            self.callback(item.config.pluginmanager.unregister, plugin)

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
        self._a_call_had_an_error |= run.error is not None
        if run.error or run.work.timed_out:
            _fail(run)
        return AgentRun(run, self._unasserted.watch)

    def _finish(self, run: TrialRun) -> None:
        """Finish a trial. A required hook can still fail, after the test's own code has passed."""
        told = run.error
        verdict = self._ending.verdict
        # That call's own run is judged by its error, whatever is set here.
        if self._a_call_had_an_error and verdict and verdict.outcome == "failed":
            why = "the test ended in an error of another call of run_agent"
            run.verdict_of_test = TrialVerdict("error", Failure.NO_VERDICT, why)
        # A test that trips over a check with no verdict says nothing about the agent.
        elif verdict and (
            verdict.outcome == "passed" or all(c.status != "error" for c in run.checks)
        ):
            run.verdict_of_test = verdict
        self._worker.runner.finish(run)
        if run.error and not told and run.error.kind != Failure.INTERRUPTED:
            _fail(run)

    def _plan(self, document: dict[str, Any]) -> tuple[Trial, Registry]:
        __tracebackhide__ = True
        try:
            planner = planner_for(self._item)
            suite = SuiteFormat(self._item.path, planner.options, document)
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
        return replace(trials[0], label="", reuse=False), planner.options.registry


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


class _Watched(Check):
    """Notes when anything is read from it, its truth included."""

    seen = False

    def __getattribute__(self, name: str) -> Any:
        self.seen = True
        return super().__getattribute__(name)


class Unasserted:
    """A plugin that fails one test if it asks for a check that fails, and forgets `assert`."""

    def __init__(self) -> None:
        self._not_passed: list[_Watched] = []

    def watch(self, check: Check) -> Check:
        if check.passed:
            return check
        self._not_passed.append(watched := _Watched(**vars(check)))
        return watched

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        result = yield
        for check in self._not_passed:
            if not object.__getattribute__(check, "seen"):
                advice = "The test never looked at it. Write: assert run.evaluate(...)"
                pytest.fail(f"{check!r}\n{advice}", pytrace=False)
        return result


class Ending:
    """A plugin that notes how one test's own code ended."""

    def __init__(self) -> None:
        self.verdict: TrialVerdict | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # Each subtest is reported before its test, which raises nothing if one has failed.
        has_failed = self.verdict is not None and self.verdict.outcome == "failed"
        if call.when == "call" and not has_failed:
            self.verdict = _verdict_on(call, report)
        return report


def _verdict_on(call: pytest.CallInfo[None], report: pytest.TestReport) -> TrialVerdict:
    if call.excinfo and call.excinfo.errisinstance(pytest.skip.Exception):
        return TrialVerdict("error", Failure.NO_VERDICT, "the test was skipped")
    if call.excinfo:
        why = call.excinfo.exconly(tryshort=True)
    elif report.failed:
        # A plugin for soft assertions fails the report of a test that has raised nothing.
        why = report.longreprtext
    else:
        return TrialVerdict("passed")
    return TrialVerdict("failed", None, f"the test failed: {shorten(why, _MESSAGE_CHARS)}")
