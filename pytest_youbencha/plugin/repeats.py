"""Makes many trials that failed for one cause a single entry in pytest's list of failures."""

import copy
from collections import defaultdict
from collections.abc import Generator, Hashable

import pytest

from pytest_youbencha.core.words import count, some
from pytest_youbencha.reports.causes import MANY, signature
from pytest_youbencha.results.record import TrialRecord

_CATEGORIES = ("failed", "error")

_Stats = dict[str, list[pytest.TestReport]]


class RepeatsPlugin:
    """pytest prints its failures before the hook's other users run, and its short list after.

    So the entries are folded outside pytest's own wrapper, and whole again inside it. The counts,
    and what other plugins see, stay as they were.
    """

    def __init__(self) -> None:
        self._signatures: dict[str, Hashable] = {}
        self._whole: _Stats = {}
        self._folded: _Stats = {}

    def pytest_youbencha_trial_finished(self, record: TrialRecord) -> None:
        if record.setup and record.outcome != "passed":
            self._signatures[record.id] = signature(record)

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_terminal_summary")
    def pytest_terminal_summary_outside(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None, None, None]:
        stats = terminalreporter.stats
        if terminalreporter.verbosity <= 0:
            self._whole = {name: stats[name] for name in _CATEGORIES if name in stats}
            self._folded = {name: self._fold(reports) for name, reports in self._whole.items()}
        stats.update(self._folded)
        try:
            return (yield)
        finally:
            stats.update(self._whole)

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_terminal_summary")
    def pytest_terminal_summary_inside(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None, None, None]:
        terminalreporter.stats.update(self._whole)
        try:
            return (yield)
        finally:
            terminalreporter.stats.update(self._folded)

    def _fold(self, reports: list[pytest.TestReport]) -> list[pytest.TestReport]:
        alike = defaultdict(list)
        for report in reports:
            # A teardown error is a conftest's own, and has nothing to do with the trial's cause.
            is_a_trials = report.nodeid in self._signatures and report.when != "teardown"
            alike[self._signatures[report.nodeid] if is_a_trials else id(report)].append(report)
        entries = []
        for group in alike.values():
            entries += [_as_one(group)] if len(group) >= MANY else group
        return entries


def _as_one(reports: list[pytest.TestReport]) -> pytest.TestReport:
    first, *others = reports
    names = some((report.nodeid.rpartition("::")[2] for report in others), 3)
    entry = copy.copy(first)
    entry.longrepr = (
        f"{count(len(reports), 'trial')} like this one: {first.longreprtext}\n\n"
        f"The others are {names}. -v shows each."
    )
    return entry
