"""`own-tests`: did the agent write tests that pass with its change and fail without it?"""

from dataclasses import replace

from pytest_youbencha.core.words import count
from pytest_youbencha.evaluators.verifier.extra_runs import ExtraRuns
from pytest_youbencha.evaluators.verifier.file_kinds import is_configuration
from pytest_youbencha.evaluators.verifier.flakes import SecondTries
from pytest_youbencha.evaluators.verifier.report import BAD
from pytest_youbencha.evaluators.verifier.results import (
    Grade,
    check_of,
    failed,
    naming,
    results_of,
    task_error,
)
from pytest_youbencha.evaluators.verifier.run import AGENT, Run, TestRunner, lost
from pytest_youbencha.evaluators.verifier.sections import shared_file
from pytest_youbencha.evaluators.verifier.tree import GradedTree
from pytest_youbencha.results.check import Check
from pytest_youbencha.workspace.change import Entry
from pytest_youbencha.workspace.trees import Change

_RUST_TESTS = b"#[cfg(test)]"
_WITHOUT = "without the rest of the change"


def evaluate(runner: TestRunner, runs: ExtraRuns) -> Check:
    subject = runner.subject
    # The agent's tests run with the agent's configuration, so the reference's has no part here.
    runner.builder.configuration = {}
    tree = runner.builder.whole(subject.change)
    inline = _inline_tests(subject.change, tree)
    files = {path for path in tree.own_tests if not is_configuration(path)} | inline.keys()
    if not files:
        message = "the agent wrote no test"
        return Check("failed", message, causes=[message])
    tries = SecondTries(runner, runs, tree.id, AGENT)
    run = runner.run(tree.id, AGENT, subject.deadline)
    while True:
        runs.note_graded(tree.id, run)
        start = runs.start()
        own = _own(run, start, files)
        grade = _on_its_tree(run, start, own)
        if grade is None or grade.status != "failed" or run.is_clean:
            break
        if not (again := tries.after(run, grade.tests or run.report.having("running"))):
            break
        run = again
    if grade is None:
        edits = _test_edits(subject.change, tree) | inline
        bare = subject.workspace.trees.edited(subject.workspace.start, edits)
        grade = _on_the_start(run, start, runs.run_once("tests-alone", bare), own)
        if grade.status == "passed":
            # One failure may be a flake, so the same tests must fail once more.
            alone = runs.run_again("tests-alone-2", bare)
            grade = _on_the_start(run, start, alone, list(grade.tests))
        if grade.status == "passed":
            grade = replace(grade, tests=())
    results = results_of(subject, tree, run, runs.used)
    results.own_tests, results.run_again = own, tries.suspects
    return check_of(subject, grade, run, results)


def _own(run: Run, start: Run, files: set[str]) -> list[str]:
    """Return the tests in the agent's files, less those that failed before it began."""
    found = []
    for test in run.report.outcomes:
        before = start.report.outcomes.get(test)
        if test in run.report.files:
            if run.report.files[test] in files and before not in BAD:
                found.append(test)
        elif before is None:
            found.append(test)
    return found


def _on_its_tree(run: Run, start: Run, own: list[str]) -> Grade | None:
    """Return what speaks against the agent's tests on its own tree, if anything."""
    if not run.finished:
        if start.finished or start.ending == "no_tests":
            return failed(run.problem)
        message = f"the tests cannot run, even without the agent's change: {start.problem}"
        return task_error("cannot_run", message, shown_by=start)
    outcomes = run.report.outcomes
    if bad := [test for test in own if outcomes[test] in BAD]:
        return failed(f"{len(bad)} of the agent's {count(len(own), 'test')} failed", bad)
    if not run.exit.ok and not run.report.having(*BAD):
        return failed(f"the command exited with {run.exit.code}")
    if (outcomes or start.report.outcomes) and all(outcomes[test] != "passed" for test in own):
        return failed("the command runs none of the agent's tests")
    return None


def _on_the_start(run: Run, start: Run, alone: Run, own: list[str]) -> Grade:
    """Grade the run `alone`, which is of the starting tree with the agent's tests."""
    if run.report.outcomes:
        failing = set(lost(run, alone, set(run.report.files.values())))
        if telling := [test for test in own if test in failing]:
            message = f"{count(len(telling), 'test')} of the agent's passed, and failed {_WITHOUT}"
            return Grade("passed", naming(message, telling), telling)
        return failed(f"the agent's tests also pass {_WITHOUT}", own)
    if alone.exit.ok:
        return failed(f"the command also passes {_WITHOUT}")
    if not start.exit.ok:
        message = (
            "the command gives no results test by test and fails on the starting tree anyway, so "
            "nothing shows that the agent's tests do. Make it write junit"
        )
        return task_error("cannot_run", message, shown_by=start)
    return Grade("passed", f"the command passes, and fails {_WITHOUT}")


def _test_edits(change: Change, tree: GradedTree) -> dict[str, Entry | None]:
    """Return the change's tests, with their configuration and the test settings of shared files."""
    edits = {}
    for path, entry in change.edits().items():
        if path in tree.own_tests or (path in tree.edited and is_configuration(path)):
            edits[path] = entry
        elif kind := shared_file(path):
            before, after = change.before(path), change.after(path)
            if not kind.agree(before, after) and (text := kind.with_settings_of(after, before)):
                edits[path] = change.trees.add_content(text)
    return edits


def _inline_tests(change: Change, tree: GradedTree) -> dict[str, Entry | None]:
    """Return each Rust file whose test module changed: its old code with the new module."""
    found: dict[str, Entry | None] = {}
    for path in tree.edited - tree.own_tests:
        if path.endswith(".rs"):
            code, _, old = (change.before(path) or b"").partition(_RUST_TESTS)
            _, mark, new = (change.after(path) or b"").partition(_RUST_TESTS)
            if new and new != old:
                found[path] = change.trees.add_content(code + mark + new)
    return found
