"""Records of two sides, for tests that run no agent."""

from dataclasses import replace
from pathlib import Path

from pytest_youbencha.analysis.report import Report
from pytest_youbencha.analysis.run import Rules, Run
from pytest_youbencha.analysis.summary import Summary
from tests.reports.samples import trials


def sides(before, after, **fields):
    return trials("before", before, **fields) + trials("after", after, control="before", **fields)


def priced(setup, costs, **fields):
    """Attempts that pass. `costs` maps each task to the cost of each attempt."""
    passes = trials(setup, {task: "P" * len(usd) for task, usd in costs.items()}, **fields)
    return [replace(r, cost_usd=costs[r.task][r.attempt - 1]) for r in passes]


def report(records, **rules):
    return Report.of(Run(records), Rules(**rules))


def rows(records, **rules):
    return {row.name: row for row in report(records, **rules).gate.rows}


def written(records, rules=None):
    return Summary.of(Report.of(Run(records), rules or Rules()), Path()).text()
