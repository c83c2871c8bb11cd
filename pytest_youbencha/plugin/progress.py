"""In a long run, a line now and then: done, running, spent so far."""

import time
from collections import Counter

import pytest

from pytest_youbencha.core.words import dollars
from pytest_youbencha.session.records import Finished
from pytest_youbencha.session.session import Session

SECONDS_BETWEEN_LINES = 10.0


class ProgressLines:
    def __init__(self, config: pytest.Config, session: Session) -> None:
        self._config = config
        self._session = session
        self._done: Counter[str] = Counter()
        self._reused = self._rescored = 0
        self._last_line = time.monotonic()

    def note(self, finished: Finished) -> None:
        record = finished.record
        self._done[record.outcome] += 1
        self._reused += record.reused
        self._rescored += record.reused and bool(finished.result and finished.result.trial.rescored)
        if time.monotonic() - self._last_line < SECONDS_BETWEEN_LINES:
            return
        total = len(self._session.plan.due)
        if self._done.total() < total:
            self._last_line = time.monotonic()
            outcomes = ", ".join(f"{n} {name.replace('_', ' ')}" for name, n in self._done.items())
            running = len(self._session.admission.running)
            done = f"{self._done.total()} of {total} trials done ({outcomes})"
            self.say(f"{done}, {running} running, {self._spent()} so far")

    def say(self, *lines: str) -> None:
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal is None:
            return
        for line in lines:
            terminal.write("\n" if self._config.get_terminal_writer().width_of_current_line else "")
            terminal.write_line(line)

    def closing_line(self) -> str:
        """Say what was spent, reused and not run, if anything was."""
        budget = self._session.budget
        parts = [self._spent()] if budget.spent or budget.is_limited else []
        if self._reused:
            again = f", {self._rescored} of them scored again" if self._rescored else ""
            reused = f"{self._reused} of {self._done.total()} trials reused"
            parts.append(f"{reused}, with no agent call{again}")
        if self._done["not_run"]:
            parts.append(f"{self._done['not_run']} not run")
        return "; ".join(parts) if self._done else ""

    def _spent(self) -> str:
        budget = self._session.budget
        amount = dollars(budget.spent)
        if budget.is_limited and budget.limit:
            amount += f" of {dollars(budget.limit)}"
        if budget.is_all_known:
            return f"spent {amount}"
        return f"spent at least {amount}" if budget.spent else "cost unknown"
