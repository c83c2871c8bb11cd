"""On the controller: gathers the trials' results, and ends the run with leaderboard and gates."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_youbencha.controller.records import Ledger
from pytest_youbencha.core import words
from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.plugin import flags
from pytest_youbencha.plugin.options import Options, from_command_line
from pytest_youbencha.plugin.rows import emit_row
from pytest_youbencha.reports import page, summary, terminal
from pytest_youbencha.reports.report import Report
from pytest_youbencha.results.merge import load_baseline
from pytest_youbencha.results.record import PlannedTrial, TrialRecord
from pytest_youbencha.results.rules import Baseline, Rules
from pytest_youbencha.results.run import Run
from pytest_youbencha.results.summary import as_json
from pytest_youbencha.verdicts import sensitivity, wording
from pytest_youbencha.verdicts.gate import Gate

_LAST_FAILED = (
    "--lf runs only what failed last time. Use --yb-resume to pay only for what is missing"
)


class Standings:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._config = config
        self._options = options
        self._ledger = Ledger(options.shard)
        self._baseline: Baseline | None = None
        self._gated = options.baseline is not None
        self._accepted: bool | None = None
        """None with no plan, as when only Python tests call agents."""
        self._failed_ids: list[str] = []
        self._report: Report | None = None
        self._unwritten: str | None = None
        if options.shard and options.summary and not flags.is_preview(config):
            _remove_earlier_summary(options.summary, options.baseline)

    def accept_plan(self, planned: Sequence[PlannedTrial]) -> None:
        """Raises ConfigError, before anything is paid for, if the run could not give its answer."""
        self._accepted = False
        self._ledger.plan(planned, [_LAST_FAILED] if self._reruns_last_failed() else [])
        if self._options.summary and not self._options.dry_run:
            _refuse_unwritable(self._options.summary)
        if self._options.baseline:
            self._baseline = load_baseline(self._options.baseline)
        self._gated |= any(t.selected and t.min_pass_rate is not None for t in planned)
        if self._gated:
            why = next(iter(self._ledger.gaps()), None)
            if self._baseline and not why:
                why = sensitivity.why_blind(self._baseline, sensitivity.planned_tallies(planned))
            if why:
                raise ConfigError(f"the gate cannot give a verdict: {why}")
        self._accepted = True

    def dry_run_lines(self) -> list[str]:
        planned = self._ledger.planned
        lines = list(wording.floor_forecast(planned))
        if self._baseline:
            attempts = sensitivity.planned_tallies(planned)
            lines += wording.baseline_forecast(self._baseline, attempts)
        return lines

    def pytest_youbencha_trial_finished(self, record: TrialRecord) -> None:
        self._ledger.add(record)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._failed_ids.append(report.nodeid)
        elif report.skipped and not hasattr(report, "wasxfail"):
            self._ledger.skip(report.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._accepted is False or flags.is_preview(self._config):
            return
        interrupted = session.exitstatus == pytest.ExitCode.INTERRUPTED
        run = self._ledger.run(stopped=interrupted or _stopped_early(session), gated=self._gated)
        if self._options.baseline and self._baseline is None and self._compares(run):
            _fail(session, "--yb-baseline was given, and no suite or evaluation was selected")
        floor_asked = from_command_line(self._config, "min_pass_rate") is not None
        if floor_asked and not run.records and not run.shard:
            _fail(session, "the gate cannot give a verdict: every trial was skipped (-rs says why)")
        if not self._accepted and not any(record.setup for record in run.records):
            return
        if run.shard and self._other_failures(run, session):
            # A shard's job is allowed to fail, so its summary must bring this to the last job.
            gap = f"something other than a trial failed in shard {run.shard}"
            run = replace(run, gaps=[*run.gaps, gap])
        rules = Rules(self._baseline if self._compares(run) else None, self._options.max_errors)
        self._report = report = Report.of(run, rules)
        if report.gate:
            self._enforce(report.gate, session)
        if path := self._options.summary:
            try:
                write_atomically(path, as_json(summary.document(report, path.parent)))
            except OSError as error:
                self._unwritten = f"{shown(path)} could not be written: {error.strerror}"
                _fail(session, self._unwritten)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if (report := self._report) is None:
            return
        if report.has_leaderboard:
            terminalreporter.section("leaderboard")
            width = self._config.get_terminal_writer().fullwidth
            for line in terminal.leaderboard_lines(report, width):
                terminalreporter.line(line)
        if report.gate:
            terminalreporter.section("gate")
            for row in report.gate.rows:
                first, *details = terminal.gate_lines(row)
                terminalreporter.line(
                    first, green=row.status == "passed", red=row.status != "passed"
                )
                for line in details:
                    terminalreporter.line(line)
        if self._unwritten:
            terminalreporter.line(self._unwritten, red=True)
        elif self._options.summary:
            terminalreporter.write_sep("-", f"summary file: {shown(self._options.summary)}")

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_results_summary(self, prefix: list[str]) -> None:
        prefix.append(page.pytest_html_section(self._report))

    def _compares(self, run: Run) -> bool:
        """An ini file's baseline must not fail a bare `pytest`, which skips the paid trials."""
        return bool(run.records or from_command_line(self._config, "baseline"))

    def _enforce(self, gate: Gate, session: pytest.Session) -> None:
        if not gate.held:
            names = words.some(row.name for row in gate.rows if row.status != "passed")
            _fail(session, f"the gate did not hold: {names}")
        elif self._only_tolerated_errors(gate, session):
            session.exitstatus = pytest.ExitCode.OK
        by_setup = {f"baseline-{comparison.setup}": comparison for comparison in gate.comparisons}
        for row in gate.rows:
            properties: dict[str, object] = {"message": row.message}
            if comparison := by_setup.get(row.name):
                properties |= {"verdict": comparison.verdict, "p_value": comparison.p_value}
            text = "\n".join(map(words.one_line, [row.message, *row.details]))
            emit_row(self._config, f"youbencha::gate[{row.name}]", row.status, text, properties)

    def _only_tolerated_errors(self, gate: Gate, session: pytest.Session) -> bool:
        """Other plugins fail a session by counting up `testsfailed`, so the numbers must agree."""
        failed = set(self._failed_ids)
        return (
            session.exitstatus == pytest.ExitCode.TESTS_FAILED
            and not _stopped_early(session)
            and 0 < session.testsfailed == len(self._failed_ids) == len(failed)
            and failed <= gate.tolerated
        )

    def _other_failures(self, run: Run, session: pytest.Session) -> bool:
        explained = {record.id for record in run.records if record.outcome != "passed"}
        return session.testsfailed > len(explained.intersection(self._failed_ids))

    def _reruns_last_failed(self) -> bool:
        """`--lf` drops items during collection, where the plan cannot see it."""
        return bool(
            self._config.getoption("lf", False) and self._config.cache.get("cache/lastfailed", {})
        )


def _stopped_early(session: pytest.Session) -> bool:
    return bool(session.shouldfail or session.shouldstop)


def _fail(session: pytest.Session, why: str) -> None:
    """pytest's last line knows nothing of this, so the reason is printed just above it."""
    session.shouldfail = session.shouldfail or why
    if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _remove_earlier_summary(path: Path, baseline: Path | None) -> None:
    """A shard's job may fail. If it writes nothing, yesterday's summary must not stand in."""
    if path != baseline and path.is_file():
        with suppress(OSError):
            path.unlink()


def _refuse_unwritable(path: Path) -> None:
    if path.is_dir():
        raise ConfigError("is a folder. Give --yb-summary the name of a file", Place(path))
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        cause = f"cannot be written in {shown(folder)}. Give --yb-summary another path"
        raise ConfigError(cause, Place(path))
