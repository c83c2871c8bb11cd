"""In a long run, a line now and then: done, running, spent so far."""

import time
from collections import Counter

import pytest

from pytest_youbencha.core.words import dollars
from pytest_youbencha.session.controller import Controller
from pytest_youbencha.session.records import Finished

SECONDS_BETWEEN_LINES = 10.0


class ProgressLines:
    def __init__(self, config: pytest.Config, controller: Controller) -> None:
        self._config = config
        self._controller = controller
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
        total = len(self._controller.plan.due)
        if self._done.total() < total:
            self._last_line = time.monotonic()
            outcomes = ", ".join(f"{n} {name.replace('_', ' ')}" for name, n in self._done.items())
            running = len(self._controller.running)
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
        """Only when there is something to say about money."""
        controller = self._controller
        parts = [self._spent()] if controller.spent_usd or controller.budget else []
        if self._reused:
            again = f", {self._rescored} of them scored again" if self._rescored else ""
            reused = f"{self._reused} of {self._done.total()} trials reused"
            parts.append(f"{reused}, with no agent call{again}")
        if self._done["not_run"]:
            parts.append(f"{self._done['not_run']} not run")
        return "; ".join(parts) if self._done else ""

    def _spent(self) -> str:
        controller = self._controller
        amount = dollars(controller.spent_usd)
        budget = f" of {dollars(controller.budget.limit)}" if controller.budget else ""
        if controller.all_spending_known:
            return f"spent {amount}{budget}"
        return f"spent at least {amount}{budget}" if controller.spent_usd else "cost unknown"
