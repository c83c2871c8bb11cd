"""What the fixtures hand to a conftest or a test."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import pytest

from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.plugin.items import TrialEndedError, TrialItem
from pytest_youbencha.results.check import Check
from pytest_youbencha.results.jsonfile import read_json
from pytest_youbencha.runner.act import act, replay
from pytest_youbencha.runner.check import check_on_request
from pytest_youbencha.runner.checkout import check_out
from pytest_youbencha.runner.prepare import prepare
from pytest_youbencha.runner.run import TrialRun
from pytest_youbencha.trajectories.trajectory import Trajectory
from pytest_youbencha.workspace.trees import Change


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
