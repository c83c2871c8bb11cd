"""One trial is one item."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import pytest

from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.planning.selection import SkippedTask
from pytest_youbencha.plugin.worker import Worker
from pytest_youbencha.registry import Registry
from pytest_youbencha.reports import trial_text
from pytest_youbencha.results.record import Outcome
from pytest_youbencha.runner.act import act
from pytest_youbencha.runner.check import check
from pytest_youbencha.runner.prepare import prepare
from pytest_youbencha.runner.run import Stage, TrialRun


def _trial(agent_run: object) -> None:
    """Names the fixture that every trial needs. `TrialItem.runtest` gives the verdict."""


class TrialItem(pytest.Function):
    """The whole trial runs in `setup`, because only there can pytest report an error."""

    trial: Trial
    registry: Registry
    worker: Worker
    attempts = 1
    """How many its file asks for, whichever of them were collected."""
    run: TrialRun | None = None
    # Items last as long as the session, so they keep only this much of a result.
    _outcome: Outcome = "not_run"
    _explanation = ""
    _agent_worked = False

    @classmethod
    def of(cls, parent: pytest.File, trial: Trial, registry: Registry, worker: Worker) -> Self:
        item = cls.from_parent(parent, name=trial.name, callobj=_trial)
        item.trial, item.registry, item.worker = trial, registry, worker
        item.extra_keyword_matches.update(check.name for check in trial.task.checks)
        _mark(item, trial.task.tags, worker)
        worker.runner.forecast.add(trial, registry)
        if reason := worker.why_skipped(trial, registry):
            item.add_marker(pytest.mark.skip(reason=reason))
        return item

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def setup(self) -> None:
        if self.config.getoption("setuponly"):
            super().setup()
            return
        # A plugin that reruns failed tests gets a second try only where no agent has worked.
        if not self._agent_worked:
            self._run_trial()
        if self._outcome not in ("passed", "failed"):
            pytest.fail(self._explanation, pytrace=False)

    def runtest(self) -> None:
        if self._outcome == "passed":
            return
        is_gated = self.worker.session.is_gated(self.trial.task.min_pass_rate)
        if is_gated and not self.config.getoption("runxfail"):
            raise pytest.xfail.Exception(self._explanation.partition("\n")[0], pytrace=False)
        pytest.fail(self._explanation, pytrace=False)

    def _run_trial(self) -> None:
        self.run = run = self.worker.begin(self.trial, self.registry, self.nodeid)
        try:
            with suppress(TrialEndedError):
                super().setup()
            for stage in (prepare, act, check):
                stage(run)
        except BaseException as error:
            run.fail(_cut_short(error))
            raise
        finally:
            self.run = None
            result = self.worker.runner.finish(run)
            self._outcome, self._agent_worked = result.outcome, run.has_reached(Stage.ACTED)
            if result.outcome != "passed":
                folder = run.folder.path if run.has_reached(Stage.OPENED) else None
                self._explanation = trial_text.failure(result, folder)


class TrialEndedError(Exception):
    """Raised by our fixtures, so that a conftest's wrapper does not go on with a broken trial."""


class Placeholder(pytest.Item):
    """Stands for trials that cannot run. A failed collection would stop every other file too."""

    message: str
    tags_unknown: bool
    is_skipped = False
    """Otherwise it is an error."""
    task: SkippedTask | None = None
    """Set when it stands for one task that is skipped."""

    @classmethod
    def of(
        cls,
        parent: pytest.Collector,
        name: str,
        message: str,
        worker: Worker,
        tags: Iterable[str] | None = (),
        **more: Any,
    ) -> Self:
        item = cls.from_parent(parent, name=name, **more)
        item.message, item.tags_unknown = message, tags is None
        _mark(item, tags or (), worker)
        return item

    @classmethod
    def skipped(cls, parent: pytest.Collector, name: str, reason: str, worker: Worker) -> Self:
        item = cls.of(parent, name, reason, worker)
        item.add_marker(pytest.mark.skip(reason=reason))
        item.is_skipped = True
        return item

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def setup(self) -> None:
        pytest.fail(self.message, pytrace=False)

    def runtest(self) -> None:
        self.setup()


def _mark(item: pytest.Item, tags: Iterable[str], worker: Worker) -> None:
    for tag in ("youbencha", *tags):
        item.add_marker(worker.marker(tag))


def _cut_short(error: BaseException) -> TrialError:
    if isinstance(error, KeyboardInterrupt):
        return TrialError(Failure.INTERRUPTED, "the run was stopped")
    if isinstance(error, pytest.skip.Exception):
        return TrialError(Failure.INTERRUPTED, f"a fixture skipped the trial: {error}")
    return TrialError(
        Failure.INTERNAL, f"a fixture or plugin raised {type(error).__name__}: {error}"
    )
