"""Turns a verdict on a run of the tests into a check, with its metrics and artifacts."""

import json
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_youbencha.core.words import capped
from pytest_youbencha.evaluators.base import Subject
from pytest_youbencha.evaluators.verifier.report import UNFINISHED
from pytest_youbencha.evaluators.verifier.results import FILE_NAME, LeftOut, TestResults
from pytest_youbencha.evaluators.verifier.run import Run
from pytest_youbencha.evaluators.verifier.tree import GradedTree
from pytest_youbencha.evaluators.verifier.verdict import Verdict
from pytest_youbencha.results.check import Check
from pytest_youbencha.workspace.scan import is_cache_folder

_IN_METRICS = 50


def results_of(
    subject: Subject, tree: GradedTree, run: Run, controls: Mapping[str, Run]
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
        controls={label: control.ending for label, control in controls.items()},
    )


def check_of(
    subject: Subject, verdict: Verdict, run: Run, results: TestResults, warnings: Sequence[str] = ()
) -> Check:
    whole: dict[str, Any] = results.model_dump() | {"fault": verdict.fault}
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
    if verdict.status == "failed":
        causes = list(verdict.tests[:_IN_METRICS]) or ["the test command failed"]
    return Check(
        verdict.status,
        verdict.message,
        metrics=metrics,
        details=details_of(verdict, run, _notes(results)),
        artifacts=artifacts,
        warnings=[*verdict.warnings, *warnings],
        failure=verdict.failure,
        causes=causes,
    )


def details_of(verdict: Verdict, run: Run, notes: Sequence[str] = ()) -> list[str]:
    """Return the cause of each failure, the notes, and the output if that is all there is."""
    run = verdict.shown_by or run
    causes = run.report.causes
    tests = [f"{t[:200]}: {causes[t]}" if t in causes else t[:200] for t in verdict.tests]
    is_explained = run.finished and (run.exit.ok or any(test in causes for test in verdict.tests))
    output = [] if verdict.status == "passed" or (is_explained and tests) else run.tail.splitlines()
    withheld = () if verdict.status == "passed" else run.withheld
    return [*withheld, *capped(tests), *notes, *output]


def _notes(results: TestResults) -> list[str]:
    return [
        *capped(f"failed, and was run again: {test[:200]}" for test in results.run_again),
        *capped(f"not counted: {test[:200]}" for test in results.not_counted),
        *capped(f"left out: {edit.path} ({edit.reason})" for edit in results.left_out),
    ]
