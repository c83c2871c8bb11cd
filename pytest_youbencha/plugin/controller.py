"""Tells the controller what pytest reports, and shows what the controller has decided."""

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Self

import pytest

from pytest_youbencha.core.words import one_line, printable, some
from pytest_youbencha.plugin import html, rows, signals
from pytest_youbencha.plugin.options import options_of, project_of
from pytest_youbencha.plugin.progress import ProgressLines
from pytest_youbencha.plugin.repeats import RepeatsPlugin
from pytest_youbencha.reports import trial_text
from pytest_youbencha.session.controller import Controller
from pytest_youbencha.session.gating import Conclusion
from pytest_youbencha.session.records import Finished

if TYPE_CHECKING:
    from pytest_youbencha.analysis.gate import Gate
    from pytest_youbencha.reports.report import Report

_COLOURS = {"passed": "green", "failed": "red", "error": "yellow"}
_KEY = pytest.StashKey["ControllerPlugin"]()


class ControllerPlugin:
    """It lives in the process that the user started, and in no xdist worker."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.controller = Controller(
            project_of(config), config.invocation_params.dir, options_of(config)
        )
        self.stop_workers: Callable[[], None] = lambda: None
        self._progress = ProgressLines(config, self.controller)
        self._conclusion = Conclusion()
        self._warnings: dict[str, list[str]] = {}
        """The ids of the trials that gave each warning."""
        self._xfailed: set[str] = set()
        self._repeating: set[str] = set()
        self._items: list[pytest.Item] = []

    @classmethod
    def of(cls, config: pytest.Config) -> "ControllerPlugin":
        if _KEY not in config.stash:
            config.stash[_KEY] = cls(config)
        return config.stash[_KEY]

    def register(self) -> Self:
        """Only the main thread may call this."""
        if not self.config.pluginmanager.is_registered(self):
            self.config.pluginmanager.register(self)
            self.config.pluginmanager.register(RepeatsPlugin())
            signals.stop_like_ctrl_c(self.config)
        return self

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._items = session.items

    def pytest_report_collectionfinish(self) -> list[str]:
        return self.controller.take_notes()

    def pytest_runtest_logstart(self) -> None:
        self._progress.say(*self.controller.take_notes())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        controller, item_id = self.controller, report.nodeid
        if hasattr(report, "wasxfail"):
            self._xfailed.add(item_id)
        elif report.failed:
            controller.item_failed(item_id, in_setup=report.when == "setup")
        elif report.skipped:
            controller.item_skipped(item_id)
        is_last = self._is_last(report)
        finished = controller.take(item_id) if is_last else controller.peek(item_id)
        if finished and finished.result:
            if is_last:
                properties = trial_text.trial_properties(finished.result, finished.folder)
                report.user_properties += properties.items()
            elif report.when == "call" or (report.when == "setup" and not report.passed):
                html.link(self.config, report, [finished.record])
        elif is_last:
            html.link(self.config, report, controller.calls_of_tests.get(item_id, []))
        yield
        if finished and is_last:
            rows.emit_check_rows(self.config, report, finished, excused=item_id in self._xfailed)
            self._publish(finished)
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
        if crashitem in self.controller.planned:
            # pytest-html shows no row for xdist's own report, which belongs to no phase.
            report.when = "setup"
            report.youbencha_crashed = True  # type: ignore[attr-defined]
            self.controller.lose(crashitem, "its worker died")
            if finished := self.controller.take(crashitem):
                self._publish(finished)

    def _publish(self, finished: Finished) -> None:
        record = finished.record
        if finished.result:
            for warning in trial_text.warnings_of(finished.result):
                self._warnings.setdefault(warning, []).append(record.id)
        self.config.hook.pytest_youbencha_trial_finished(
            config=self.config,
            record=record,
            results=finished.result.to_json() if finished.result else None,
            folder=finished.folder,
        )
        if record.id in self.controller.planned:
            self._progress.note(finished)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        """This runs before the report writers, and after an interrupt too."""
        controller, codes = self.controller, pytest.ExitCode
        controller.stop()
        self.stop_workers()
        for finished in controller.take_the_rest():
            self._publish(finished)
        cut_short = session.shouldfail or session.shouldstop
        self._conclusion = conclusion = controller.conclude(
            stopped=bool(cut_short or session.exitstatus == codes.INTERRUPTED),
            failure_count=session.testsfailed,
        )
        if conclusion.faults:
            # pytest's last line knows nothing of this, so the reason is printed just above it.
            session.shouldfail = session.shouldfail or conclusion.faults[0]
            if session.exitstatus in (codes.OK, codes.NO_TESTS_COLLECTED):
                session.exitstatus = codes.TESTS_FAILED
        elif session.exitstatus == codes.TESTS_FAILED:
            if conclusion.errors_allowed:
                session.exitstatus = codes.OK
        elif session.exitstatus == codes.NO_TESTS_COLLECTED and controller.plan.is_for_other_shards:
            session.exitstatus = codes.OK
        if conclusion.report and conclusion.report.gate:
            self._emit_gate_rows(conclusion.report.gate)
        yield

    def _emit_gate_rows(self, gate: "Gate") -> None:
        for row in gate.rows:
            properties = {"message": row.message, **row.properties}
            text = "\n".join(map(one_line, [row.message, *row.details]))
            rows.emit_row(self.config, f"youbencha::gate[{row.name}]", row.status, text, properties)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        controller, conclusion = self.controller, self._conclusion
        if controller.options.dry_run and controller.planned and not controller.refusal:
            from pytest_youbencha.plugin import dry_run

            terminalreporter.section("dry run")
            for line in dry_run.lines(self._items, controller):
                terminalreporter.line(printable(line))
        self._show_warnings(terminalreporter)
        if line := self._progress.closing_line():
            terminalreporter.write_sep("-", line)
        if conclusion.report is None:
            return
        self._show_report(conclusion.report, terminalreporter)
        if conclusion.summary_error:
            terminalreporter.line(conclusion.summary_error, red=True)
        elif conclusion.summary_note:
            terminalreporter.write_sep("-", conclusion.summary_note)

    def _show_warnings(self, reporter: pytest.TerminalReporter) -> None:
        for warning in self.controller.warnings:
            self._warnings.setdefault(warning, [])
        if self._warnings:
            reporter.section("youbencha warnings", yellow=True)
        for warning, trials in self._warnings.items():
            reporter.line(f"{some(trials, 1)}: {warning}" if trials else warning)

    def _show_report(self, report: "Report", reporter: pytest.TerminalReporter) -> None:
        from pytest_youbencha.reports import terminal

        for title, lines in terminal.sections(report, self.config.get_terminal_writer().fullwidth):
            reporter.section(title)
            for text, tone, bold in lines:
                colour = {_COLOURS[tone]: True} if tone else {}
                reporter.line(text, bold=bold, **colour)

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_results_table_row(self, report: pytest.TestReport, cells: list[str]) -> None:
        html.escape_id(report, cells)

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_results_summary(self, prefix: list[str]) -> None:
        prefix += html.section(self.controller, self._conclusion.report)
