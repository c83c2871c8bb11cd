"""Compares the reports of two runs, test by test."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from pytest_youbencha.evaluators.verifier.report import BAD, Report
from pytest_youbencha.evaluators.verifier.run import Run

# What follows the name: pytest's parameters, or a subtest of Go's.
_CASE = re.compile(r"(?s)(::[^\[/]*?)(\[|/).*")


def missing(
    expected: Iterable[str], usual: Report, report: Report, hidden: Collection[str]
) -> list[str]:
    """Those of `expected`, which are tests of `usual`, that `report` does not have.

    An id may hold a time, a random value or a name from the code. So none is missing from a file
    that has as many tests as before. Outside the `hidden` files, a test may also lose cases.
    """
    absent = [test for test in expected if test not in report.outcomes]
    if not absent:
        return []
    sizes, usual_sizes = _tests_by_file(report), _tests_by_file(usual)
    families = {_family(test) for test in report.outcomes}
    found = []
    for test in absent:
        file = usual.files.get(test)
        if sizes[file] >= usual_sizes[file]:
            continue
        if file in hidden or _family(test) not in families:
            found.append(test)
    return found


def lost(better: Run, worse: Run, hidden: Collection[str]) -> list[str]:
    """The tests that pass in `better` and not in `worse`."""
    passed, outcomes = better.report.having("passed"), worse.report.outcomes
    changed = [test for test in passed if outcomes.get(test, "passed") != "passed"]
    return changed + missing(passed, better.report, worse.report, hidden)


def is_worse(run: Run, than: Run, hidden: Collection[str]) -> bool:
    return (than.exit.ok and not run.exit.ok) or bool(lost(than, run, hidden))


def fails_too(test: str, report: Report, usual: Report) -> bool:
    """Whether a test of `report` fails in `usual`, by itself or with its whole file."""
    if test in usual.outcomes:
        return usual.outcomes[test] in BAD
    return usual.outcomes.get(report.files.get(test, "")) == "uncollected"


def _tests_by_file(report: Report) -> Counter[str | None]:
    """An entry for a whole file, which was skipped or not collected, is no test."""
    return Counter(
        report.files.get(test)
        for test, outcome in report.outcomes.items()
        if outcome != "uncollected" and test != report.files.get(test)
    )


def _family(test: str) -> str:
    return _CASE.sub(r"\1", test)
