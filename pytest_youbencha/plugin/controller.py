"""The controller: it tells the session what pytest reports, and shows what that has decided."""

import signal
import threading
from collections.abc import Callable, Generator
from functools import partial
from typing import Self

import pytest

from pytest_youbencha.analysis.answer import Answer, answer_of, of_comparison
from pytest_youbencha.analysis.conclusion import Conclusion
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.core.words import one_line, printable, some
from pytest_youbencha.plugin import dry_run, html, rows
from pytest_youbencha.plugin.options import as_given, options_of
from pytest_youbencha.plugin.progress import ProgressLines
from pytest_youbencha.plugin.repeats import RepeatsPlugin
from pytest_youbencha.reports import terminal, trial_text
from pytest_youbencha.session.budget import Budget
from pytest_youbencha.session.records import Finished
from pytest_youbencha.session.session import Session

_COLOURS = {"passed": "green", "failed": "red", "error": "yellow"}
_KEY = pytest.StashKey["ControllerPlugin"]()
_BUDGET = pytest.StashKey[Budget]()


class SharedBudget:
    """A plugin for a command that starts pytest several times. Its runs have one budget."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[_BUDGET] = self.budget


class ControllerPlugin:
    """It lives in the process that the user started, and in no xdist worker."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.session = Session(
            options_of(config), config.stash.get(_BUDGET, None), as_given(config)
        )
        self.stop_workers: Callable[[], None] = lambda: None
        self._progress = ProgressLines(config, self.session)
        self.conclusion = Conclusion()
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
        """Register the plugins of the controller. Only the main thread may call this."""
        if not self.config.pluginmanager.is_registered(self):
            self.config.pluginmanager.register(self)
            self.config.pluginmanager.register(RepeatsPlugin())
            stop_like_ctrl_c(self.config)
        return self

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._items = session.items

    def pytest_report_collectionfinish(self) -> list[str]:
        return self.session.take_notes()

    def pytest_runtest_logstart(self) -> None:
        self._progress.say(*self.session.take_notes())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        item_id = report.nodeid
        if hasattr(report, "wasxfail"):
            self._xfailed.add(item_id)
        elif report.failed:
            self.session.item_failed(item_id, in_setup=report.when == "setup")
        elif report.skipped:
            self.session.item_skipped(item_id)
        is_last = self._is_last(report)
        finished = (
            self.session.take(item_id) if is_last else self.session.records.unreported.get(item_id)
        )
        if finished and finished.result:
            if is_last:
                properties = trial_text.trial_properties(finished.result, finished.folder)
                report.user_properties += properties.items()
            elif report.when == "call" or (report.when == "setup" and not report.passed):
                html.link(self.config, report, [finished.record])
        elif is_last:
            html.link(self.config, report, self.session.records.calls_of_tests.get(item_id, []))
        yield
        if finished and is_last:
            rows.emit_check_rows(self.config, report, finished, excused=item_id in self._xfailed)
            self._publish(finished)
        elif getattr(report, "youbencha_crashed", False):
            rows.emit_teardown(self.config, report)

    def _is_last(self, report: pytest.TestReport) -> bool:
        """Whether this report ends a test. pytest-rerunfailures may tear down and try again."""
        if str(report.outcome) == "rerun":
            self._repeating.add(report.nodeid)
        elif report.when == "setup":
            self._repeating.discard(report.nodeid)
        return report.when == "teardown" and report.nodeid not in self._repeating

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        if crashitem in self.session.planned:
            # pytest-html shows no row for xdist's own report, which belongs to no phase.
            report.when = "setup"
            report.youbencha_crashed = True  # type: ignore[attr-defined]
            self.session.lose(crashitem, "its worker died")
            if finished := self.session.take(crashitem):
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
        if record.id in self.session.planned:
            self._progress.note(finished)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        """Conclude the run, before the report writers do, and after an interrupt too."""
        codes = pytest.ExitCode
        self.session.stop()
        self.stop_workers()
        for finished in self.session.take_the_rest():
            self._publish(finished)
        cut_short = session.shouldfail or session.shouldstop
        self.conclusion = conclusion = self.session.conclude(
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
        elif (
            session.exitstatus == codes.NO_TESTS_COLLECTED and self.session.plan.is_for_other_shards
        ):
            session.exitstatus = codes.OK
        if conclusion.report:
            self._emit_rows(conclusion.report)
        yield

    def _emit_rows(self, report: Report) -> None:
        """Write the gate's rows, each comparison's with its answer.

        An answer that has no such row gets a skipped one, which is neither green nor red.
        """
        judged = report.gate.comparisons if report.gate else ()
        answers = {f"baseline-{one.setup}": of_comparison(one, report) for one in judged}
        for row in report.gate.rows if report.gate else ():
            lines, properties = [row.message, *row.details], {"message": row.message}
            if answer := answers.get(row.name):
                lines += answer.lines()
                properties |= _properties(answer)
            text = "\n".join(map(one_line, lines))
            nodeid = f"youbencha::gate[{row.name}]"
            rows.emit_row(self.config, nodeid, row.status, text, {**properties, **row.properties})
        options = self.session.options
        is_asked = len(options.models) > 1 or options.margin is not None
        if not judged and (is_asked or report.comparisons or report.ablation):
            answer = answer_of(report)
            text = "\n".join(map(one_line, answer.lines()))
            rows.emit_row(self.config, "youbencha::answer", "skipped", text, _properties(answer))

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        conclusion = self.conclusion
        if self.session.options.dry_run and self.session.planned and not self.session.refusal:
            terminalreporter.section("dry run")
            for line in dry_run.lines(self._items, self.session):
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
        for warning in self.session.warnings:
            self._warnings.setdefault(warning, [])
        if self._warnings:
            reporter.section("youbencha warnings", yellow=True)
        for warning, trials in self._warnings.items():
            reporter.line(f"{some(trials, 1)}: {warning}" if trials else warning)

    def _show_report(self, report: Report, reporter: pytest.TerminalReporter) -> None:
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
        prefix += html.section(self.session, self.conclusion.report)


def _properties(answer: Answer) -> dict[str, str]:
    parts = {title.lower(): one_line(text) for title, text in answer.parts}
    return {"answer": one_line(answer.sentence), **parts}


def stop_like_ctrl_c(config: pytest.Config) -> None:
    """Treat SIGTERM as Ctrl-C. CI stops a job with it, and no results would be written."""
    if threading.current_thread() is not threading.main_thread():
        return
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _interrupt)
            config.add_cleanup(partial(signal.signal, number, signal.SIG_DFL))  # type: ignore[arg-type]


def _interrupt(number: int, frame: object) -> None:
    raise KeyboardInterrupt(signal.Signals(number).name)
