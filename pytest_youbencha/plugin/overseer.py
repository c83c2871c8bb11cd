"""The controller's plugin: takes each finished trial from the workers to the reports."""

import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_youbencha.controller.controller import Controller, Finished
from pytest_youbencha.core.errors import ConfigError, Failure, shown
from pytest_youbencha.core.words import printable, some
from pytest_youbencha.plugin import dry_run, html, rows, signals, wording
from pytest_youbencha.plugin.options import Options, project_of
from pytest_youbencha.plugin.progress import Progress
from pytest_youbencha.plugin.standings import Standings
from pytest_youbencha.results.bundle import lost_record, record_of
from pytest_youbencha.results.record import PlannedTrial, TrialRecord

_KEY = pytest.StashKey["Overseer"]()
_SECONDS_FOR_WORKERS_TO_STOP = 15


class Overseer:
    def __init__(self, config: pytest.Config, stop_workers: Callable[[], None]) -> None:
        self.config = config
        self.options = options = Options.of(config)
        self.controller = Controller(
            project_of(config), config.invocation_params.dir, options.store, options.budget
        )
        self.controller.on_plan = self._accept_plan
        self.planned: dict[str, PlannedTrial] = {}
        self._stop_workers = stop_workers
        self._standings = Standings(config, options)
        self._progress = Progress(config, self.controller)
        self._invalid: dict[str, list[str]] = {}
        self._notes: dict[str, None] = {}
        self._warnings: dict[str, list[str]] = {}
        self._refusal: ConfigError | None = None
        self._excused: set[str] = set()
        self._repeating: set[str] = set()
        self._items: list[pytest.Item] = []
        self._failures = 0

    @classmethod
    def of(
        cls, config: pytest.Config, stop_workers: Callable[[], None] = lambda: None
    ) -> "Overseer":
        if _KEY not in config.stash:
            config.stash[_KEY] = cls(config, stop_workers)
        return config.stash[_KEY]

    def activate(self) -> None:
        """In the main thread."""
        manager = self.config.pluginmanager
        if not manager.is_registered(self):
            manager.register(self)
            signals.stop_like_ctrl_c(self.config)
        # A run that holds no trials must not replace an earlier summary with an empty one.
        if (self.planned or self._invalid) and not manager.is_registered(self._standings):
            manager.register(self._standings)

    def _accept_plan(
        self, planned: list[dict[str, Any]] | None, invalid: dict[str, list[str]], notes: list[str]
    ) -> None:
        """Every worker sends the same plan, and gets the same answer."""
        self._invalid |= invalid
        self._notes |= dict.fromkeys(notes)
        if planned is None:
            return
        if not self.planned and not self._refusal:
            self.planned = {trial["id"]: PlannedTrial(**trial) for trial in planned}
            self._progress.total = sum(t.selected and t.in_shard for t in self.planned.values())
            self.config.stash[html.TRIAL_COUNT] = self._progress.total
            try:
                if self.config.getoption("dist", "no") == "each":
                    raise ConfigError(
                        "--dist each would pay for every trial on every worker. Drop it"
                    )
                self._standings.accept_plan(list(self.planned.values()))
            except ConfigError as refusal:
                self._refusal = refusal
        if self._refusal:
            raise self._refusal

    def pytest_runtest_logstart(self) -> None:
        self._progress.say(*self._notes)
        self._notes.clear()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        trial_id = report.nodeid
        self._failures += report.failed
        self.controller.stopping |= 0 < (self.config.getoption("maxfail") or 0) <= self._failures
        if hasattr(report, "wasxfail"):
            self._excused.add(trial_id)
        finished = self.controller.finished.pop(trial_id, None) if self._is_last(report) else None
        if finished:
            report.user_properties += wording.trial_properties(
                finished.results, finished.folder
            ).items()
        ended = self.controller.finished.get(trial_id)
        if ended and (report.when == "call" or (report.when == "setup" and not report.passed)):
            html.attach_trial(self.config, report, ended)
        yield
        if finished:
            rows.emit_check_rows(self.config, report, finished, excused=trial_id in self._excused)
            self._publish_finished(finished)
        elif report.failed and report.when == "setup" and trial_id in self._invalid:
            task, message = self._invalid.pop(trial_id)
            self._publish(
                TrialRecord(
                    trial_id, task, "", 1, "error", 0.0, failure=Failure.CONFIG, message=message
                )
            )
        elif getattr(report, "youbencha_crashed", False):
            rows.emit_teardown(self.config, report)

    def _is_last(self, report: pytest.TestReport) -> bool:
        """pytest-rerunfailures may report the teardown of a try that it will repeat."""
        if str(report.outcome) == "rerun":
            self._repeating.add(report.nodeid)
        elif report.when == "setup":
            self._repeating.discard(report.nodeid)
        return report.when == "teardown" and report.nodeid not in self._repeating

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        if trial := self.planned.get(crashitem):
            # pytest-html shows no row for xdist's own report, which belongs to no phase.
            report.when = "setup"
            report.youbencha_crashed = True  # type: ignore[attr-defined]
            if finished := self.controller.finished.pop(crashitem, None):
                self._publish_finished(finished)
            else:
                self._publish_lost(trial, "its worker died")

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_results_table_row(self, report: pytest.TestReport, cells: list[str]) -> None:
        html.escape_id(report, cells)

    def pytest_report_collectionfinish(self) -> list[str]:
        notes = list(self._notes)
        self._notes.clear()
        return notes

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        """After an interrupt, what the trials got done still reaches the summary."""
        self.controller.stopping = True
        self._stop_workers()
        patience = time.monotonic() + _SECONDS_FOR_WORKERS_TO_STOP
        while self.controller.running and time.monotonic() < patience:
            time.sleep(0.05)
        for trial_id in [key for key in self.controller.finished if key in self.planned]:
            self._publish_finished(self.controller.finished.pop(trial_id))
        for trial_id in [key for key in self.controller.running if key in self.planned]:
            self._publish_lost(self.planned[trial_id], "the run was stopped")
        nothing_dealt = any(t.selected for t in self.planned.values()) and not self._progress.total
        if nothing_dealt and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        yield

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._items = session.items
        self.activate()

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.options.dry_run and self.planned and not self._refusal:
            terminalreporter.section("dry run")
            for line in (
                *dry_run.lines(self._items, self.controller),
                *self._standings.dry_run_lines(),
            ):
                terminalreporter.line(printable(line))
        for warning in self.controller.warnings:
            self._warnings.setdefault(warning, [])
        if self._warnings:
            terminalreporter.section("youbencha warnings", yellow=True)
        for warning, trials in self._warnings.items():
            terminalreporter.line(f"{some(trials, 1)}: {warning}" if trials else warning)
        if line := self._progress.closing_line():
            terminalreporter.write_sep("-", line)

    def _publish_finished(self, finished: Finished) -> None:
        where = shown(finished.folder / "artifacts/results.json") if finished.folder else None
        record = record_of(finished.results, where)
        for warning in wording.warnings_of(finished.results):
            self._warnings.setdefault(warning, []).append(record.id)
        self._publish(record, finished.results, finished.folder)

    def _publish_lost(self, trial: PlannedTrial, why: str) -> None:
        folder = self.controller.lose(trial.id)
        self._publish(lost_record(trial, folder, why), None, folder)

    def _publish(
        self, record: TrialRecord, results: dict[str, Any] | None = None, folder: Path | None = None
    ) -> None:
        hook = self.config.hook.pytest_youbencha_trial_finished
        hook(config=self.config, record=record, results=results, folder=folder)
        if record.id in self.planned:
            self._progress.note(record, rescored=bool(results and results["trial"]["rescored"]))
