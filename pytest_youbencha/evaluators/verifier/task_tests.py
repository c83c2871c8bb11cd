"""`tests`: do the project's tests, and hidden ones, pass on the agent's change?"""

from collections.abc import Sequence
from dataclasses import replace

from pytest_youbencha.core.words import count, some
from pytest_youbencha.evaluators.base import Subject
from pytest_youbencha.evaluators.verifier.checks import check_of, results_of
from pytest_youbencha.evaluators.verifier.config import TestsConfig
from pytest_youbencha.evaluators.verifier.grader import Grader
from pytest_youbencha.evaluators.verifier.must_pass import MustPass
from pytest_youbencha.evaluators.verifier.report import BAD
from pytest_youbencha.evaluators.verifier.run import AGENT, TestRunner
from pytest_youbencha.evaluators.verifier.tree import GradedTree
from pytest_youbencha.evaluators.verifier.verdict import Verdict, failed
from pytest_youbencha.results.check import Check
from pytest_youbencha.sandbox.processes.program import Program


def evaluate(
    config: TestsConfig, subject: Subject, programs: Sequence[Program], must_pass: MustPass | None
) -> Check:
    runner = TestRunner(config, subject, programs)
    tree = runner.builder.build(subject.change)
    grader, verdict = _grade(runner, tree, AGENT, must_pass)
    if tree.may_lack_support and not grader.run.is_clean:
        grader, verdict = _grade_own_tests_apart(runner, grader, verdict, must_pass)
    results = results_of(subject, tree, grader.run, grader.controls.used)
    results.not_counted = grader.not_counted if verdict.status != "error" else []
    warnings = []
    if tree.trusted:
        files = some(tree.trusted, 20)
        warnings.append(f"the tests ran with the agent's edits to {files}. See 'protected_paths'")
    return check_of(subject, verdict, grader.run, results, warnings)


def _grade(
    runner: TestRunner, tree: GradedTree, label: str, must_pass: MustPass | None
) -> tuple[Grader, Verdict]:
    run = runner.run(tree.id, label, runner.subject.deadline)
    grader = Grader(runner, tree, run, must_pass)
    return grader, grader.verdict()


def _grade_own_tests_apart(
    runner: TestRunner, grader: Grader, verdict: Verdict, must_pass: MustPass | None
) -> tuple[Grader, Verdict]:
    """The agent's tests may need an edit that the task's tests must not see."""
    builder, subject = runner.builder, runner.subject
    report, own_files = grader.run.report, grader.tree.own_tests
    broke_a_task_test = any(
        report.outcomes.get(test) == "failed" and report.files.get(test, "") not in own_files
        for test in verdict.tests
        if test in report.files
    )
    if verdict.status == "failed" and not broke_a_task_test and not grader.run.exit.timed_out:
        # The agent's tests may have kept the others from compiling or running.
        alone = builder.build(subject.change, without_own_tests=True)
        grader, verdict = _grade(runner, alone, "task-tests", must_pass)
    elif not grader.own_failures:
        return grader, verdict
    if verdict.status != "passed":
        return grader, verdict
    run = runner.run(builder.whole(subject.change).id, "agent-tests", subject.deadline)
    bad = run.report.having(*BAD)
    if own := [test for test in bad if test not in grader.not_counted]:
        return grader, failed(
            f"with the agent's own tests, {count(len(own), 'test')} failed", own, run
        )
    if not run.finished or not (run.exit.ok or bad):
        problem = run.problem or f"the command exited with {run.exit.code}"
        return grader, failed(f"with the agent's own tests, {problem}", shown_by=run)
    note = "the agent's own tests pass with the edits that were left out"
    return grader, replace(verdict, message=f"{verdict.message}; {note}")
