"""`tests`: do the project's tests, and hidden ones, pass on the agent's change?"""

import shutil
from dataclasses import replace
from pathlib import PurePosixPath

from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.words import count, duration, some
from pytest_youbencha.evaluators.verifier.config import MustPass
from pytest_youbencha.evaluators.verifier.extra_runs import ExtraRuns
from pytest_youbencha.evaluators.verifier.file_kinds import is_configuration, is_named_like_a_test
from pytest_youbencha.evaluators.verifier.flakes import SecondTries
from pytest_youbencha.evaluators.verifier.grader import Grader
from pytest_youbencha.evaluators.verifier.report import BAD
from pytest_youbencha.evaluators.verifier.results import (
    Grade,
    check_of,
    details_of,
    failed,
    results_of,
)
from pytest_youbencha.evaluators.verifier.run import AGENT, Run, TestRunner
from pytest_youbencha.evaluators.verifier.tree import GradedTree, read_files
from pytest_youbencha.results.check import Check

_MEND_THE_ENVIRONMENT = (
    "Install what the tests need: with the task's `environment`, in a pre-execution hook, or on "
    "this machine. `--yb-agent reference` tries that for free"
)
_MEND_THE_TASK = (
    "Mend the reference, the hidden tests or the command, or what they need on this machine. "
    "`--yb-agent reference` tries that for free"
)
_FLAKE_OR_RACE = (
    "the command failed and then passed, and no report says whether an old test is flaky or the "
    "change is racy. Have the runner write junit"
)


class TaskTests:
    """One `tests` check of one trial."""

    def __init__(self, runner: TestRunner, runs: ExtraRuns, must_pass: MustPass | None) -> None:
        self._runner, self._runs, self._must_pass = runner, runs, must_pass
        self._subject, self._builder = runner.subject, runner.builder
        self._run_again: list[str] = []

    def require_pass_on_reference(self) -> None:
        """Raise unless the check passes on the reference, which is the subject's change."""
        subject = self._subject
        tree = self._builder.build(subject.change)
        run = self._runs.reference(tree.id)
        grade = Grader(self._runner, self._runs, tree, run, self._must_pass).grade()
        limit = subject.trial.timeout_s
        if grade.status == "passed" and limit and run.seconds > limit:
            message = (
                f"the tests take {duration(run.seconds)}, and a whole trial may take only "
                f"{duration(limit)}"
            )
            kind, lines = Failure.TIMEOUT, ["Raise the suite's timeout"]
        elif grade.status == "passed":
            return
        else:
            message, kind = grade.message, grade.failure
            if grade.fault == "cannot_run" and kind is Failure.NO_VERDICT:
                kind = Failure.ENVIRONMENT
            remedy = _MEND_THE_ENVIRONMENT if kind is Failure.ENVIRONMENT else _MEND_THE_TASK
            lines = [*details_of(grade, run), remedy]
        # No agent will start, so the logs can leave their private folder.
        logs = replace(subject, private=False).output
        shutil.copytree(subject.output, logs, dirs_exist_ok=True)
        cause = f"no agent was started, since the check '{subject.name}' cannot be passed here"
        # All attempts get the same words, so that reports show them as one.
        where = f"The log is among the artifacts, in evaluators/{logs.name}"
        raise TrialError(kind, "\n".join([f"{cause}: {message}", *lines, where]))

    def evaluate(self, shared_as: str | None = None) -> Check:
        """Grade the change. With `shared_as`, the run of that label serves as the graded one."""
        subject = self._subject
        tree = self._builder.build(subject.change)
        run = None
        if shared_as:
            run = self._runs.shared(shared_as, tree.id, again=True)
            shutil.copyfile(self._runner.log(shared_as), self._runner.log(AGENT))
        grader, grade = self._grade(tree, AGENT, run)
        if tree.may_lack_support and not grader.run.is_clean:
            grader, grade = self._grade_own_tests_apart(grader, grade)
        if grade.status == "passed":
            grade = self._without_new_tests(grader) or grade
        results = results_of(subject, tree, grader.run, self._runs.used)
        results.not_counted = grader.not_counted if grade.status != "error" else []
        results.run_again = list(dict.fromkeys(self._run_again))
        results.hidden_tests = grader.hidden_in(grader.run)
        warnings = []
        if tree.trusted:
            files = some(tree.trusted, 20)
            warnings.append(
                f"the tests ran with the agent's edits to {files}. See 'protected_paths'"
            )
        if flaky := grader.flaky_on_reference():
            warnings.append(
                f"these tests both failed and passed with the reference, so a right change can "
                f"fail by them: {some(flaky)}"
            )
        return check_of(subject, grade, grader.run, results, warnings)

    def _grade(self, tree: GradedTree, label: str, run: Run | None = None) -> tuple[Grader, Grade]:
        """Run the tests on a tree, and again if nothing but old tests has failed."""
        tries = SecondTries(self._runner, self._runs, tree.id, label)
        run = run or self._runner.run(tree.id, label, self._subject.deadline)
        while True:
            self._runs.note_graded(tree.id, run)
            grader = Grader(self._runner, self._runs, tree, run, self._must_pass)
            grade = grader.grade()
            if grade.status != "failed" or grader.failures is None:
                break
            if not (again := tries.after(run, grader.failures)):
                break
            run = again
        self._run_again += tries.suspects
        if grade.status == "passed" and tries.is_in_doubt:
            grade = Grade("error", _FLAKE_OR_RACE)
        if grade.status == "failed" and run.ending == "setup_failed":
            grade = grader.setup_fails_now() or grade
        return grader, grade

    def _without_new_tests(self, grader: Grader) -> Grade | None:
        """Return a failure if the task's tests pass only beside a new test file of the agent's.

        Such a file can patch the code under test.
        """
        tree, report = grader.tree, grader.run.report
        added = tree.own_tests.difference(self._builder.files)
        new = [path for path in added if is_named_like_a_test(path) and not is_configuration(path)]
        theirs = {t for t in report.having("passed") if report.files.get(t) not in tree.own_tests}
        if new and not report.outcomes:
            return self._with_emptied(tree, new)
        if not new or not theirs:
            return None
        without = self._subject.workspace.trees.edited(tree.id, dict.fromkeys(new))
        tries = SecondTries(self._runner, self._runs, without, "task-tests")
        run = self._runs.run_once("task-tests", without)
        theirs |= {report.files[test] for test in theirs if test in report.files}
        while failures := [t for t in run.report.having("failed", "uncollected") if t in theirs]:
            if not (again := tries.after(run, failures)):
                message = f"without the agent's new tests, {count(len(failures), 'test')} failed"
                return failed(message, failures, run)
            self._run_again += failures
            run = again
        return None

    def _with_emptied(self, tree: GradedTree, new: list[str]) -> Grade | None:
        """Do the same by the exit code alone. The files stay, since a script may name them."""
        builder, trees = self._builder, self._subject.workspace.trees
        entries = trees.entries(tree.id)
        users = {*tree.edited, *builder.commands.scripts}.difference(new).intersection(entries)
        text = b"\n".join(read_files(trees, entries, users).values()).decode(errors="replace")
        # A build or a runner that names a file may need what is in it.
        unnamed = [path for path in new if PurePosixPath(path).stem not in text]
        if not unnamed or not any(map(is_named_like_a_test, builder.files)):
            return None
        empty = {path: trees.add_content(b"", entries[path].mode) for path in unnamed}
        without = trees.edited(tree.id, empty)
        run = self._runs.run_once("task-tests", without)
        if not run.is_clean:
            run = SecondTries(self._runner, self._runs, without, "task-tests").after(run, ()) or run
        if run.is_clean:
            return None
        return failed("without the agent's new tests, the command fails", unnamed, run)

    def _grade_own_tests_apart(self, grader: Grader, grade: Grade) -> tuple[Grader, Grade]:
        """Run the agent's tests with the edits that the task's tests must not see."""
        builder, subject = self._builder, self._subject
        report, own_files = grader.run.report, grader.tree.own_tests
        broke_a_task_test = any(
            report.outcomes.get(test) == "failed" and report.files.get(test, "") not in own_files
            for test in grade.tests
            if test in report.files
        )
        if grade.status == "failed" and not broke_a_task_test and not grader.run.exit.timed_out:
            # The agent's tests may have kept the others from compiling or running.
            alone = builder.build(subject.change, without_own_tests=True)
            grader, grade = self._grade(alone, "task-tests")
        elif not grader.own_failures:
            return grader, grade
        if grade.status != "passed":
            return grader, grade
        whole = builder.whole(subject.change).id
        tries = SecondTries(self._runner, self._runs, whole, "agent-tests")
        run = self._runner.run(whole, "agent-tests", subject.deadline)
        while own := [t for t in run.report.having(*BAD) if t not in grader.not_counted]:
            if not (again := tries.after(run, own)):
                message = f"with the agent's own tests, {count(len(own), 'test')} failed"
                return grader, failed(message, own, run)
            self._run_again += own
            run = again
        if not run.finished or not (run.exit.ok or run.report.having(*BAD)):
            problem = run.problem or f"the command exited with {run.exit.code}"
            return grader, failed(f"with the agent's own tests, {problem}", shown_by=run)
        note = "the agent's own tests pass with the edits that were left out"
        return grader, replace(grade, message=f"{grade.message}; {note}")
