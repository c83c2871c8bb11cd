"""The side that collects and runs trials: an xdist worker, or the one process of a serial run."""

import sys
from collections.abc import Callable
from dataclasses import replace

import pytest

from pytest_youbencha.core.trial import Trial
from pytest_youbencha.plugin.options import options_of
from pytest_youbencha.registry import Registry
from pytest_youbencha.runner.run import Progress, TrialRun
from pytest_youbencha.session.admission import Refusal
from pytest_youbencha.session.session import Session
from pytest_youbencha.session.trials import TrialRunner

STAGE_LISTENER = pytest.StashKey[Callable[[TrialRun, Progress], None]]()
"""For `yb run`, which is told what each trial is about to do."""

_BARE = (
    "a bare `pytest` spends no money, and {agent} is a paid agent. Name the file or its folder on "
    "the command line or in testpaths"
)


class Worker:
    def __init__(self, config: pytest.Config, session: Session) -> None:
        self.config = config
        self.session = session
        self.options = options_of(config)
        self.runner = TrialRunner(session, self.options)
        self.notes: list[str] = []
        self.unchanged = False
        """See `RunPlan.unchanged`."""
        self._markers: dict[str, pytest.MarkDecorator] = {}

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

    def begin(
        self, trial: Trial, registry: Registry, trial_id: str, *, in_test: bool = False
    ) -> TrialRun:
        """Begin a trial, or skip or fail its item if the session refuses it.

        With `in_test` it is a Python test's own call, whose checks come later and are not stored.
        """
        config = self.config
        if listener := config.stash.get(STAGE_LISTENER, None):
            self.runner.on_stage = listener
        run = self.runner.begin(trial, registry, trial_id, stored=not in_test)
        if isinstance(run, Refusal):
            if run.is_error:
                pytest.fail(run.reason, pytrace=False)
            pytest.skip(run.reason)
        echo = _echo if config.getoption("capture") in ("no", "tee-sys") else None
        run.context = replace(run.context, open_ended=in_test, echo=echo)
        return run


def _echo(chunk: bytes) -> None:
    sys.stdout.write(chunk.decode(errors="replace"))
    sys.stdout.flush()
