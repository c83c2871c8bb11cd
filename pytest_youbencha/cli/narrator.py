"""What `yb run` prints in place of pytest's dots and tracebacks."""

import sys
import textwrap
import warnings
from collections import Counter
from collections.abc import Generator, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import pytest

from pytest_youbencha.cli.project import warning_text
from pytest_youbencha.core.errors import shown
from pytest_youbencha.core.redaction import without_login
from pytest_youbencha.core.words import count, printable
from pytest_youbencha.plugin.worker import STAGE_LISTENER
from pytest_youbencha.reports import trial_text
from pytest_youbencha.reports.causes import MANY, signature
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.runner.run import Progress, TrialRun

QUIET_PYTEST = ("-qq", "--tb=no", "-rN", "--disable-warnings", "--no-header")
_COLOURS = {"passed": "green", "failed": "red", "error": "red", "not_run": "yellow"}
_LABEL_WIDTH = 11


class Narrator:
    """Stages are told only in a serial run: xdist's workers have no terminal."""

    def __init__(self, level: str) -> None:
        self._tells_stages = level in ("debug", "info")
        self._tells_warnings = level != "error"
        self._verbose = level == "debug"
        # Taken before pytest captures it.
        self._terminal = sys.stdout
        self._dry_run = False
        self._begun: str | None = None
        self._warned: set[str] = set()
        self._skips: Counter[str] = Counter()
        self._failures: dict[Hashable, list[str]] = {}
        """The ids of the trials that did not pass, by cause."""
        self._untold: dict[str, str] = {}
        """The text of each failed report that no trial's result has explained."""
        self._with_traceback: set[str] = set()

    def pytest_configure(self, config: pytest.Config) -> None:
        self._dry_run = config.option.yb_dry_run
        if self._tells_stages:
            config.stash[STAGE_LISTENER] = self._stage

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_report_teststatus(self) -> Generator[None, Any, tuple[str, str, str]]:
        category, _, _ = yield
        return category, "", ""

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        text = warning_text(warning_message)
        if text and self._tells_warnings and text not in self._warned:
            self._warned.add(text)
            self._say(f"warning: {text}", fg="yellow")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._untold[report.nodeid] = report.longreprtext

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            key = f"{report.nodeid} (teardown)" if report.when == "teardown" else report.nodeid
            self._untold[key] = report.longreprtext
            if getattr(report, "youbencha_traceback", False):
                self._with_traceback.add(key)
        elif report.skipped and isinstance(report.longrepr, tuple) and not self._dry_run:
            reason = report.longrepr[2]
            self._skips[reason] += 1
            if self._skips[reason] == 1:
                self._say(f"{report.nodeid} {reason}", fg="yellow")

    def pytest_youbencha_trial_finished(
        self, record: TrialRecord, results: dict[str, Any] | None, folder: Path | None
    ) -> None:
        if record.id not in self._with_traceback:
            self._untold.pop(record.id, None)
        was_skipped = record.outcome == "not_run" and results is None
        if was_skipped or (record.outcome == "passed" and not self._tells_stages):
            return
        self._begin(record.id)
        result = TrialResult.from_json(results) if results else None
        for check in result.evaluators if result else ():
            if check.status == "passed":
                self._line("ok", trial_text.check_text(check, details=self._verbose))
        if record.outcome != "passed":
            text = trial_text.failure(result, folder) if result else record.message
            alike = self._failures.setdefault(signature(record), [])
            alike.append(record.id)
            if len(alike) >= MANY and record.setup and not self._verbose:
                text = f"like {alike[0]}"
        else:
            text = f"results: {record.results}" if record.results else ""
            text += " (reused, with no agent call)" if record.reused else ""
        self._line(record.outcome.replace("_", " "), text, _COLOURS[record.outcome])

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self) -> None:
        for reason, times in self._skips.items():
            if times > 1:
                self._say(f"{reason} ({count(times - 1, 'more trial')})", fg="yellow")
        for name, text in self._untold.items():
            self._say(f"{name}\n{textwrap.indent(text, '  ')}")

    def _stage(self, run: TrialRun, stage: Progress) -> None:
        if text := _stage_words(run, stage):
            self._begin(run.id)
            self._line("workspace" if stage is Progress.OPENED else stage.replace("_", " "), text)

    def _begin(self, trial_id: str) -> None:
        if trial_id != self._begun:
            self._begun = trial_id
            self._say(trial_id, bold=True)

    def _line(self, label: str, text: str, colour: str | None = None) -> None:
        body = textwrap.indent(printable(text), " " * (_LABEL_WIDTH + 2)).lstrip()
        mark = click.style(label.ljust(_LABEL_WIDTH), fg=colour, bold=colour is not None)
        self._write(f"  {mark}{body}")

    def _say(self, text: str, **style: Any) -> None:
        self._write(click.style(printable(text), **style))

    def _write(self, line: str) -> None:
        """A closed pipe or terminal must not end a trial that is being paid for."""
        with suppress(OSError):
            click.echo(line, self._terminal)


def _stage_words(run: TrialRun, stage: Progress) -> str:
    trial, source = run.trial, run.trial.task.source
    match stage:
        case Progress.OPENED:
            return shown(run.folder.path)
        case Progress.CHECKOUT:
            at = source.commit or source.branch
            return without_login(source.repo) + (f" at {at}" if at else "")
        case Progress.ENVIRONMENT:
            return "building it; the log is environment.log"
        case Progress.WAITING:
            return "for another run, which is working on the same trial"
        case Progress.PRE_HOOKS:
            return ", ".join(hook.name for hook in trial.task.pre_hooks)
        case Progress.REFERENCE:
            return "its tests must pass here before an agent starts"
        case Progress.AGENT:
            return trial.setup.id
        case Progress.CHECKS:
            return ", ".join(check.name for check in trial.task.checks)
        case Progress.POST_HOOKS:
            return ", ".join(hook.name for hook in trial.task.post_hooks)
    return ""
