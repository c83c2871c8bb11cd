"""What became of each test in one run."""

import re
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

    def having(self, *outcomes: str) -> list[str]:
        return [test for test, outcome in self.outcomes.items() if outcome in outcomes]

    def is_counted_by(self, exit_code: int) -> bool:
        """mocha exits with the number of tests that failed."""
        return "mocha" in self.runners and exit_code == min(len(self.having("failed")), 255)

    def add_runner(self, runner: str) -> None:
        if runner not in self.runners:
            self.runners.append(runner)

    def add(self, test: str, outcome: str, file: str | None, cause: str = "") -> None:
        """Raises ValueError for an unknown outcome."""
        rank = _WORST_LAST.index(outcome)
        if file:
            self.files[test] = file
        if rank > _WORST_LAST.index(self.outcomes.setdefault(test, "collected")):
            self.outcomes[test] = outcome
            if cause:
                self.causes[test] = cause
