"""The exit code and last line of `yb run`, from the trials' records and pytest's status."""

from collections import Counter
from collections.abc import Generator

import pytest

from pytest_youbencha.core.errors import MEANINGS, Failure
from pytest_youbencha.core.words import count
from pytest_youbencha.plugin.controller import ControllerPlugin
from pytest_youbencha.plugin.options import options_of
from pytest_youbencha.plugin.selection import REFUSAL_ID
from pytest_youbencha.results.record import TrialRecord

_CHECK_FAILED = 1
_BY_STATUS: dict[int, Failure] = {
    pytest.ExitCode.INTERRUPTED: Failure.INTERRUPTED,
    pytest.ExitCode.INTERNAL_ERROR: Failure.INTERNAL,
    pytest.ExitCode.USAGE_ERROR: Failure.CONFIG,
    pytest.ExitCode.NO_TESTS_COLLECTED: Failure.CONFIG,
}


class ExitStatus:
    """A plugin that watches one run."""

    def __init__(self) -> None:
        self.conftest_failed = False
        self._started = False
        self._records: list[TrialRecord] = []
        self._gated: set[str] = set()
        self._preview = False
        self._sharded = False
        self._unreadable = False
        self._nothing_to_compare = False
        self._skipped: set[str] = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, None, None]:
        self.conftest_failed = True
        yield
        self.conftest_failed = False

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        options = options_of(session.config)
        self._started = True
        self._preview = options.preview
        self._sharded = options.shard is not None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._unreadable |= report.failed

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.skipped and not hasattr(report, "wasxfail"):
            self._skipped.add(report.nodeid)

    def pytest_youbencha_trial_finished(self, config: pytest.Config, record: TrialRecord) -> None:
        self._records.append(record)
        self._skipped.discard(record.id)
        if ControllerPlugin.of(config).session.is_gated(record.min_pass_rate):
            self._gated.add(record.id)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        plan = ControllerPlugin.of(session.config).session.plan
        self._nothing_to_compare = plan.has_nothing_to_compare

    def exit_code(self, status: int) -> int:
        """With several trials, return the highest of their codes."""
        if status == pytest.ExitCode.OK:
            if self._nothing_to_compare:
                return 0
            if not self._records:
                # A shard may be dealt nothing. `yb report` sees whether the whole run is there.
                return 0 if self._preview or (self._sharded and not self._skipped) else 1
            return max(0 if self._is_gated(r) else self._code_of(r) for r in self._records)
        failure = Failure.CONFIG if self._unreadable else _BY_STATUS.get(status)
        own = MEANINGS[failure].exit_code if failure else _CHECK_FAILED
        return max([own, *map(self._code_of, self._records)])

    def last_line(self, status: int) -> str:
        if not self._records:
            if status == pytest.ExitCode.NO_TESTS_COLLECTED:
                return "No trial ran: what was named holds no suite, or all were deselected."
            return "No trial ran." if self._started and not self._preview else ""
        if [record.id for record in self._records] == [REFUSAL_ID]:
            return "No trial ran, and nothing was paid for."
        counts = Counter(record.outcome.replace("_", " ") for record in self._records)
        parts = [f"{n} {'with no verdict' if o == 'error' else o}" for o, n in counts.items()]
        skipped = 0 if self._preview else len(self._skipped)
        if skipped:
            parts.append(f"{skipped} skipped")
        return f"{count(counts.total() + skipped, 'trial')}: {', '.join(parts)}"

    def _is_gated(self, record: TrialRecord) -> bool:
        return record.id in self._gated

    def _code_of(self, record: TrialRecord) -> int:
        if record.outcome == "passed":
            return 0
        # Under a gate, an attempt that ran out of time is one failed attempt like any other.
        if record.failure is None or (record.outcome == "failed" and self._is_gated(record)):
            return _CHECK_FAILED
        return MEANINGS[Failure(record.failure)].exit_code
