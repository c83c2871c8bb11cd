"""One trial is one item."""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import pytest

from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.plugin import wording
from pytest_youbencha.registry import Registry
from pytest_youbencha.runner import pipeline
from pytest_youbencha.runner.run import TrialRun

if TYPE_CHECKING:
    from pytest_youbencha.plugin.worker import Worker


def _trial(agent_run: object) -> None:
    """Names the fixture that every trial needs. `TrialItem.runtest` gives the verdict."""


# pytest asks for this once an item, and working it out is a tenth of collecting a large matrix.
_trial.__signature__ = inspect.signature(_trial)  # type: ignore[attr-defined]


class _Ending(NamedTuple):
    outcome: str
    text: str
    agent_worked: bool


class TrialItem(pytest.Function):
    """The whole trial runs in `setup`, because only there can pytest report an error."""

    trial: Trial
    registry: Registry
    worker: "Worker"
    run: TrialRun | None = None
    _ending: _Ending | None = None

    @classmethod
    def of(cls, parent: pytest.File, trial: Trial, registry: Registry, worker: "Worker") -> Self:
        item = cls.from_parent(parent, name=trial.name, callobj=_trial)
        item.trial, item.registry, item.worker = trial, registry, worker
        item.extra_keyword_matches.update(check.name for check in trial.task.checks)
        _mark(item, trial.task.tags, worker)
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
        if self._ending is None or not self._ending.agent_worked:
            self._run_trial()
        assert self._ending
        if self._ending.outcome not in ("passed", "failed"):
            pytest.fail(self._ending.text, pytrace=False)

    def runtest(self) -> None:
        assert self._ending
        if self._ending.outcome != "passed":
            if self.worker.is_gated(self.trial) and not self.config.getoption("runxfail"):
                raise pytest.xfail.Exception(self._ending.text.partition("\n")[0], pytrace=False)
            pytest.fail(self._ending.text, pytrace=False)

    def _run_trial(self) -> None:
        self.run = run = self.worker.begin(self.trial, self.registry, self.nodeid)
        try:
            with suppress(TrialEndedError):
                super().setup()
            for stage in (pipeline.prepare, pipeline.act, pipeline.check):
                stage(run)
        except BaseException as error:
            run.fail(_cut_short(error))
            raise
        finally:
            # Items last as long as the session, so this one keeps only what it must say.
            self.run = None
            self.worker.finish(run)
            folder = run.folder.path if "opened" in run.reached else None
            text = "" if run.outcome == "passed" else wording.failure(run.results, folder)
            self._ending = _Ending(run.outcome, text, "agent" in run.reached or bool(run.steps))


class TrialEndedError(Exception):
    """Raised by our fixtures, so that a conftest's wrapper does not go on with a broken trial."""


class Placeholder(pytest.Item):
    """Stands for trials that cannot run. A failed collection would stop every other file too."""

    message: str
    tags_unknown: bool

    @classmethod
    def of(
        cls,
        parent: pytest.Collector,
        name: str,
        message: str,
        worker: "Worker",
        tags: Iterable[str] | None = (),
        **more: Any,
    ) -> Self:
        item = cls.from_parent(parent, name=name, **more)
        item.message, item.tags_unknown = message, tags is None
        _mark(item, tags or (), worker)
        return item

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def setup(self) -> None:
        pytest.fail(self.message, pytrace=False)

    def runtest(self) -> None:
        self.setup()


def _mark(item: pytest.Item, tags: Iterable[str], worker: "Worker") -> None:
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
