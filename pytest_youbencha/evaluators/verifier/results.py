"""What a `tests` check found, test by test. It is saved as `tests.json`."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from pytest_youbencha.results.check import Check

FILE_NAME = "tests.json"

Ending = Literal[
    "finished",
    "setup_failed",
    "not_started",
    "timed_out",
    "crashed",
    "incomplete",
    "no_report",
    "no_tests",
]
"""`finished` if the tests came to a result, whether good or bad. Otherwise, what broke."""

TaskFault = Literal["cannot_run", "reference_fails", "hidden_tests_not_run", "stale_must_pass"]
"""Why a task can give no verdict. `cannot_run` is a broken environment; the rest are the task's."""


class LeftOut(BaseModel, defer_build=True):
    path: str
    reason: str


class TestResults(BaseModel, defer_build=True):
    """The lists are whole here. Among a check's metrics they are cut short."""

    __test__ = False

    exit_code: int
    ending: Ending
    seconds: float = 0
    reports: list[str] = []
    """The runners that gave results. With none, only the exit code is known."""
    passed_tests: list[str] = []
    failed_tests: list[str] = []
    skipped_tests: list[str] = []
    unfinished_tests: list[str] = []
    collection_errors: list[str] = []
    not_counted: list[str] = []
    """Tests that did not pass, and that do not pass with the reference either."""
    own_tests: list[str] = []
    """Tests in files that the change wrote. They cannot be asked of another change."""
    hidden_tests: list[str] = []
    """Tests in the files of the hidden patch."""
    run_again: list[str] = []
    """What got a second try: old tests, or else `the setup` or `the command`."""
    causes: dict[str, str] = {}
    """Why a test did not pass, in one line."""
    left_out: list[LeftOut] = []
    controls: dict[str, Ending] = {}
    fault: TaskFault | None = None
    """Set if the check is an error because of the task or its environment."""

    @classmethod
    def of(cls, check: Check, artifacts: Path) -> Self | None:
        """None if the check ended before any test command did."""
        for artifact in check.artifacts:
            if artifact.path.endswith(f"/{FILE_NAME}"):
                return cls.model_validate_json((artifacts / artifact.path).read_bytes())
        return None
