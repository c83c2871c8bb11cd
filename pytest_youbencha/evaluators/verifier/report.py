"""What became of each test in one run, and how two such reports differ."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

_WORST_LAST = ("collected", "running", "passed", "skipped", "failed", "uncollected")
UNFINISHED = ("collected", "running")
BAD = ("failed", "uncollected", *UNFINISHED)
"""The outcomes that keep a run from passing."""
MISSING_DEPENDENCY = re.compile(
    r"No module named \S+|Cannot find (?:module|package) \S+|(?<!\S)(?:\S+ command|\S+:) not found"
    r"|command not found: \S+|fixture '.*' not found|no matching package|no required module"
    r"|missing go\.sum|failed to download|Could not resolve (?!host)\S+"
)
"""What runners, shells and build tools say when something is not installed."""
_UNFIT_FOR_A_LINE = re.compile("[\0-\x08\n-\x1f\x7f-\x9f\ud800-\udfff\ufeff]")
# What follows the name: pytest's parameters, or a subtest of Go's.
_CASE = re.compile(r"(?s)(::[^\[/]*?)(\[|/).*")


def as_line(test: str) -> str:
    """Escape what would keep an id from being read back from a line of `must_pass`."""
    line = _UNFIT_FOR_A_LINE.sub(lambda found: ascii(found[0])[1:-1], test).strip()
    return f"\\{line}" if line.startswith("#") else line


@dataclass
class Report:
    runners: list[str] = field(default_factory=list)
    outcomes: dict[str, str] = field(default_factory=dict)
    """The worst that was said of each test, or of a file that could not be collected."""
    files: dict[str, str] = field(default_factory=dict)
    """The file of each test, where the runner says enough to tell."""
    causes: dict[str, str] = field(default_factory=dict)
    marked: list[str] = field(default_factory=list)
    """Tests that their own file asked to skip."""
    flaw: str | None = None
    """Why this is not the report of a whole run."""
    progress: float | None = None
    """The share of its work that the runner said it had done."""

    @property
    def share_done(self) -> float:
        """How far the run came, which is all the way if the runner does not tell."""
        if self.progress is not None:
            return self.progress
        return 1 - len(self.having(*UNFINISHED)) / (len(self.outcomes) or 1)

    def having(self, *outcomes: str) -> list[str]:
        return [test for test, outcome in self.outcomes.items() if outcome in outcomes]

    def is_counted_by(self, exit_code: int) -> bool:
        """Say whether the exit code is the number of failed tests, as mocha's is."""
        return "mocha" in self.runners and exit_code == min(len(self.having("failed")), 255)

    def add_runner(self, runner: str) -> None:
        if runner not in self.runners:
            self.runners.append(runner)

    def add(self, test: str, outcome: str, file: str | None, cause: str = "") -> None:
        """Note an outcome, unless a worse one is known. Raise ValueError for an unknown one."""
        rank = _WORST_LAST.index(outcome)
        if file:
            self.files[test] = file
        if rank > _WORST_LAST.index(self.outcomes.setdefault(test, "collected")):
            self.outcomes[test] = outcome
            if cause:
                self.causes[test] = cause


def missing(
    expected: Iterable[str], usual: Report, report: Report, hidden: Collection[str]
) -> list[str]:
    """Return those of `expected`, which are tests of `usual`, that `report` lacks.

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


def fails_too(test: str, report: Report, usual: Report) -> bool:
    """Say whether a test of `report` fails in `usual`, by itself or with its whole file."""
    if test in usual.outcomes:
        return usual.outcomes[test] in BAD
    return usual.outcomes.get(report.files.get(test, "")) == "uncollected"


def _tests_by_file(report: Report) -> Counter[str | None]:
    """Count each file's tests. An entry for a whole file, as one not collected, is none."""
    return Counter(
        report.files.get(test)
        for test, outcome in report.outcomes.items()
        if outcome != "uncollected" and test != report.files.get(test)
    )


def _family(test: str) -> str:
    return _CASE.sub(r"\1", test)
