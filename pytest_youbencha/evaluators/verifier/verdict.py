"""A verdict on one run of the tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_youbencha.core.errors import Failure
from pytest_youbencha.core.words import some
from pytest_youbencha.evaluators.verifier.results import TaskFault
from pytest_youbencha.evaluators.verifier.run import Run

_NAMED = 3
_LONGEST_ID = 200


@dataclass(frozen=True)
class Verdict:
    status: Literal["passed", "failed", "error"]
    message: str
    tests: Sequence[str] = ()
    """The tests that it is about."""
    warnings: Sequence[str] = ()
    fault: TaskFault | None = None
    failure: Failure = Failure.NO_VERDICT
    shown_by: Run | None = None
    """The run whose causes and output explain it, if that is not the graded run."""


def failed(message: str, tests: Sequence[str] = (), shown_by: Run | None = None) -> Verdict:
    return Verdict("failed", naming(message, tests), tests, shown_by=shown_by)


def task_error(
    fault: TaskFault, message: str, tests: Sequence[str] = (), shown_by: Run | None = None
) -> Verdict:
    return Verdict("error", naming(message, tests), tests, fault=fault, shown_by=shown_by)


def naming(message: str, tests: Sequence[str]) -> str:
    if not tests:
        return message
    return f"{message}: {some((test[:_LONGEST_ID] for test in tests), _NAMED)}"
