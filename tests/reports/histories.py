"""Stores with records of runs, for tests that run no agent."""

import json
from datetime import UTC, datetime, timedelta

from click.testing import CliRunner

from pytest_youbencha.cli.main import yb
from pytest_youbencha.store.entries import StoreFolder
from pytest_youbencha.store.runs import ID_TIME, RunInfo, add_trial
from tests.reports.samples import trials

TASKS = "abcde"
INPUTS = {"setup": "s", "version of cli": "1.0", "file AGENTS.md": "old"}


def each(attempts, setup="cli", tasks=TASKS, **fields):
    """One setup's trials, with the same attempts at every task."""
    usual = {"cost_usd": 0.5, "identity": INPUTS, "agent": "cli", "model": "m1"}
    return trials(setup, dict.fromkeys(tasks, attempts), **usual | fields)


class Nights:
    """A store that gets one run a night, from 1 March 2026 on."""

    def __init__(self, path):
        self.path, self.ids = path, []
        StoreFolder(path).create()

    def add(self, records, times=1, planned=None, **options):
        for _ in range(times):
            start = datetime(2026, 3, 1, 3, tzinfo=UTC) + timedelta(days=len(self.ids))
            self.ids.append(f"{start:{ID_TIME}}-abcd")
            size = planned or len(records)
            info = RunInfo(self.ids[-1], start.isoformat(), "2.0.0", "c" * 40, options, size)
            for record in records:
                add_trial(self.path, info, record)
        return self

    def yb(self, *args):
        arguments = ["history", "--store", self.path, *args]
        return CliRunner().invoke(yb, list(map(str, arguments)), catch_exceptions=False)

    def json(self, *args):
        return json.loads(self.yb("--format=json", *args).stdout)

    def points(self, *args):
        return [point for run in self.json(*args)["runs"] for point in run["setups"]]

    def marks(self):
        """Each mark's kind and what differed, by the number of its run."""
        return {
            number: (mark["kind"], mark["differed"])
            for number, run in enumerate(self.json()["runs"])
            for point in run["setups"]
            for mark in point["marks"]
        }
