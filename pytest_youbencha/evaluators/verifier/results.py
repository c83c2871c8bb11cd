"""What a check of tests found: its grade, each test's outcome, and the `Check` made of both."""

import json
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel

from pytest_youbencha.core.errors import Failure
from pytest_youbencha.core.words import capped, some
from pytest_youbencha.evaluators.base import Subject
from pytest_youbencha.evaluators.verifier.report import UNFINISHED
from pytest_youbencha.evaluators.verifier.run import Ending, Run
from pytest_youbencha.evaluators.verifier.tree import GradedTree
from pytest_youbencha.results.check import Check
from pytest_youbencha.workspace.scan import is_cache_folder

_NAMED = 3
_LONGEST_ID = 200
FILE_NAME = "tests.json"
NO_TEST_NAMED = "the test command failed"

TaskFault = Literal["cannot_run", "reference_fails", "hidden_tests_not_run", "stale_must_pass"]
"""Why a task can give no verdict. `cannot_run` is a broken environment; the rest are the task's."""
_IN_METRICS = 50


@dataclass(frozen=True)
class Grade:
    status: Literal["passed", "failed", "error"]
    message: str
    tests: Sequence[str] = ()
    """The tests that it is about."""
    warnings: Sequence[str] = ()
    fault: TaskFault | None = None
    failure: Failure = Failure.NO_VERDICT
    shown_by: Run | None = None
    """The run whose causes and output explain it, if that is not the graded run."""


def failed(message: str, tests: Sequence[str] = (), shown_by: Run | None = None) -> Grade:
    return Grade("failed", naming(message, tests), tests, shown_by=shown_by)


def task_error(
    fault: TaskFault, message: str, tests: Sequence[str] = (), shown_by: Run | None = None
) -> Grade:
    return Grade("error", naming(message, tests), tests, fault=fault, shown_by=shown_by)


def naming(message: str, tests: Sequence[str]) -> str:
    if not tests:
        return message
    return f"{message}: {some((test[:_LONGEST_ID] for test in tests), _NAMED)}"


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
    """How each run on the reference or the starting tree ended."""
    fault: TaskFault | None = None
    """Set if the check is an error because of the task or its environment."""

    @classmethod
    def of(cls, check: Check, artifacts: Path) -> Self | None:
        """Read a check's results. Return None if it ended before any test command did."""
        for artifact in check.artifacts:
            if artifact.path.endswith(f"/{FILE_NAME}"):
                return cls.model_validate_json((artifacts / artifact.path).read_bytes())
        return None


def results_of(
    subject: Subject, tree: GradedTree, run: Run, shared: Mapping[str, Run]
) -> TestResults:
    report = run.report
    ignored = [p for p in subject.change.left_out if not is_cache_folder(posixpath.basename(p))]
    left_out = {**tree.left_out, **dict.fromkeys(ignored, "ignored by git")}
    return TestResults(
        exit_code=run.exit.code,
        ending=run.ending,
        seconds=round(run.seconds, 3),
        reports=sorted(report.runners),
        passed_tests=report.having("passed"),
        failed_tests=report.having("failed"),
        skipped_tests=report.having("skipped"),
        unfinished_tests=report.having(*UNFINISHED),
        collection_errors=report.having("uncollected"),
        own_tests=[test for test, file in report.files.items() if file in tree.edited],
        causes=report.causes,
        left_out=[LeftOut(path=path, reason=str(reason)) for path, reason in left_out.items()],
        controls={label: other.ending for label, other in shared.items()},
    )


def check_of(
    subject: Subject, grade: Grade, run: Run, results: TestResults, warnings: Sequence[str] = ()
) -> Check:
    whole: dict[str, Any] = results.model_dump() | {"fault": grade.fault}
    lists = {key: items for key, items in whole.items() if isinstance(items, list)}
    del lists["reports"]
    whole["counts"] = {key: len(items) for key, items in lists.items()}
    metrics = whole | {key: items[:_IN_METRICS] for key, items in lists.items()}
    del metrics["causes"], metrics["seconds"], metrics["hidden_tests"]
    text = json.dumps(subject.redactor.data(whole), indent=1)
    artifacts = [subject.save(FILE_NAME, text, "Every test's outcome")]
    for log in sorted(subject.output.glob("output*.log")):
        label = log.stem.removeprefix("output").removeprefix("-")
        about = f"The output of the run '{label}'" if label else "The tests' output"
        artifacts.append(subject.artifact(log, "log", about))
    causes = []
    if grade.status == "failed":
        causes = list(grade.tests[:_IN_METRICS]) or [NO_TEST_NAMED]
    return Check(
        grade.status,
        grade.message,
        metrics=metrics,
        details=details_of(grade, run, _notes(results)),
        artifacts=artifacts,
        warnings=[*grade.warnings, *warnings],
        failure=grade.failure,
        causes=causes,
    )


def details_of(grade: Grade, run: Run, notes: Sequence[str] = ()) -> list[str]:
    """Return the cause of each failure, the notes, and the output if that is all there is."""
    run = grade.shown_by or run
    causes = run.report.causes
    tests = [f"{t[:200]}: {causes[t]}" if t in causes else t[:200] for t in grade.tests]
    is_explained = run.finished and (run.exit.ok or any(test in causes for test in grade.tests))
    output = [] if grade.status == "passed" or (is_explained and tests) else run.tail.splitlines()
    withheld = () if grade.status == "passed" else run.withheld
    return [*withheld, *capped(tests), *notes, *output]


def _notes(results: TestResults) -> list[str]:
    return [
        *capped(f"failed, and was run again: {test[:200]}" for test in results.run_again),
        *capped(f"not counted: {test[:200]}" for test in results.not_counted),
        *capped(f"left out: {edit.path} ({edit.reason})" for edit in results.left_out),
    ]
