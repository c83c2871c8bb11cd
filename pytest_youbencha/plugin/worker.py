"""The side that collects and runs trials: an xdist worker, or the one process of a serial run.

The runner loads when the first trial begins, so that collecting does not wait for it.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import pytest

from pytest_youbencha.core.trial import Trial
from pytest_youbencha.plugin.options import options_of
from pytest_youbencha.plugin.request import allowed_repo_hosts
from pytest_youbencha.registry import Registry
from pytest_youbencha.session.client import ControllerClient

if TYPE_CHECKING:
    from pytest_youbencha.results.result import TrialResult
    from pytest_youbencha.runner.run import Progress, TrialRun

STAGE_LISTENER = pytest.StashKey[Callable[["TrialRun", "Progress"], None]]()
"""For `yb run`: see `Context.on_stage`."""

_BARE = (
    "a bare `pytest` spends no money, and {agent} is a paid agent. Name the file or its folder on "
    "the command line or in testpaths"
)


class Worker:
    def __init__(self, config: pytest.Config, client: ControllerClient) -> None:
        self.config = config
        self.client = client
        self.options = options_of(config)
        self.notes: list[str] = []
        self.unchanged = False
        """See `RunPlan.unchanged`."""
        self._markers: dict[str, pytest.MarkDecorator] = {}
        self._running: list[TrialRun] = []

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
        from pytest_youbencha.runner.forecast import likely_reuse

        return likely_reuse(trial, registry, self.client).is_likely

    def begin(
        self, trial: Trial, registry: Registry, trial_id: str, *, in_test: bool = False
    ) -> "TrialRun":
        """`in_test`: a Python test's own call, whose checks come later and are not stored."""
        from pytest_youbencha.runner.lasting_failures import agent_key
        from pytest_youbencha.runner.run import Context, TrialRun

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

    def finish(self, run: "TrialRun") -> "TrialResult":
        from pytest_youbencha.runner import lasting_failures, pipeline

        self._running.remove(run)
        lasting_failures.report_if_lasting(run)
        return pipeline.finish(run)

    def stop(self) -> None:
        """The controller is ending, or gone. Called from another thread."""
        for run in list(self._running):
            run.deadline.cancel()


def _echo(chunk: bytes) -> None:
    sys.stdout.write(chunk.decode(errors="replace"))
    sys.stdout.flush()
