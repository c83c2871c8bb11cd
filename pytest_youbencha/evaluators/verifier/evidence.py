"""Rule 2, where a report does not show the hidden tests: make them fail, and see who notices."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from pytest_youbencha.core.words import some
from pytest_youbencha.evaluators.filter_edits import Edits
from pytest_youbencha.evaluators.verifier import file_kinds, sabotage
from pytest_youbencha.evaluators.verifier.comparison import is_worse, lost
from pytest_youbencha.evaluators.verifier.controls import Controls
from pytest_youbencha.evaluators.verifier.report import BAD
from pytest_youbencha.evaluators.verifier.run import Run, TestRunner
from pytest_youbencha.evaluators.verifier.tree import GradedTree, read_files
from pytest_youbencha.evaluators.verifier.verdict import Verdict, failed, task_error

_MOST_PROBES = 3
_PASSES_ANYWAY = "the command also passes when the hidden tests are made to fail"


def left_early(which: str, files: Sequence[str]) -> Verdict:
    passes = f"the command also passes when the {which} are made to fail"
    return failed(f"{passes}, so they did not run to their end", files)


class Probes:
    """A probe is a version of some of the `files` of tests that must make a run fail."""

    def __init__(self, runner: TestRunner, controls: Controls, files: Edits) -> None:
        self._controls, self._files = controls, files
        self._hidden = runner.builder.hidden
        self._trees = runner.subject.workspace.trees
        self._noticed: list[tuple[Edits, Run]] | None = None

    def noticed_by_reference(self, tree: GradedTree, run: Run) -> list[tuple[Edits, Run]]:
        """For each group of hidden files, the first probe that makes the reference fail."""
        if self._noticed is not None:
            return self._noticed
        self._noticed = []
        paths = list(self._late)
        groups = [self._late_probes(paths[n::_MOST_PROBES]) for n in range(_MOST_PROBES)]
        for number, probes in enumerate([*groups, self._crude_probes()], 1):
            if self._noticed and number > _MOST_PROBES:
                break
            for letter, probe in zip("ab", probes, strict=False):
                label = f"reference-made-to-fail-{number}{letter}"
                probed = self._controls.get(label, self._trees.edited(tree.id, probe))
                if is_worse(probed, run, self._hidden):
                    self._noticed.append((probe, probed))
                    break
        return self._noticed

    def unnoticed_by_reference(self, tree: GradedTree, run: Run) -> list[str]:
        """The files of tests whose failure would not make the reference fail."""
        noticed = {path for probe, _ in self.noticed_by_reference(tree, run) for path in probe}
        return [path for path in self._late if self._is_test(path) and path not in noticed]

    def check(
        self, tree: GradedTree, run: Run, reference: GradedTree, usual: Run
    ) -> Verdict | None:
        """None if the graded `run` ran the files that the reference's `usual` run does."""
        noticed = self.noticed_by_reference(reference, usual)
        # To ctest, a test is any command that exits with 0, however early.
        is_by_exit_code = "ctest" in run.report.runners
        for number, (probe, probed) in enumerate(noticed, 1):
            # The report then names the hidden tests, and the graded run was held to those.
            if probed.report.outcomes and lost(usual, probed, self._hidden) and not is_by_exit_code:
                continue
            if not self.notices(tree, run, probe, f"made-to-fail-{number}"):
                return left_early("hidden tests", list(probe))
        return None

    def check_without_reference(self, tree: GradedTree, run: Run) -> Verdict | None:
        probes = [*self.of_all_files(), *self._crude_probes()]
        for number, probe in enumerate(probes, 1):
            if not self.notices(tree, run, probe, f"made-to-fail-{number}"):
                continue
            if number == 1:
                return None
            return task_error(
                "hidden_tests_not_run",
                f"{_PASSES_ANYWAY} at their end. Only a reference can tell whether the agent's "
                f"code left early: add one to the suite",
            )
        start = self._controls.start()
        ran_at_start = not set(self._files).isdisjoint(start.report.files.values())
        # A start that fails by no reported test may have failed by a hidden one.
        is_explained = start.exit.ok or (start.report.having(*BAD) and run.report.outcomes)
        if not ran_at_start and is_explained:
            return self.not_run("without the agent's change")
        verdict = left_early("hidden tests", list(probes[0]))
        warning = "with a reference, a command that never runs the hidden tests would be an error"
        return replace(verdict, warnings=[] if ran_at_start else [warning])

    def of_all_files(self) -> list[Edits]:
        return self._late_probes(list(self._late))

    def not_run(self, where: str) -> Verdict:
        return task_error(
            "hidden_tests_not_run",
            f"no hidden test ran, even {where}: {_PASSES_ANYWAY}. Make 'command' run "
            f"{some(self._late or self._files, 3)}",
        )

    def notices(self, tree: GradedTree, run: Run, probe: Edits, label: str) -> bool:
        probed = self._controls.run_once(label, self._trees.edited(tree.id, probe))
        return is_worse(probed, run, self._hidden)

    @cached_property
    def _contents(self) -> dict[str, bytes]:
        contents = read_files(self._trees, self._files, self._files)
        # Configuration and build files are read even when no hidden test runs.
        tests = {
            path: content
            for path, content in contents.items()
            if not file_kinds.is_configuration(path) and not file_kinds.is_build_file(path)
        }
        return tests or contents

    @cached_property
    def _late(self) -> dict[str, list[bytes]]:
        """The versions of each hidden file of tests that fail after an assertion."""
        versions = {
            path: sabotage.failing_late(path, text) for path, text in self._contents.items()
        }
        found = {path: late for path, late in versions.items() if late}
        return {path: late for path, late in found.items() if self._is_test(path)} or found

    def _is_test(self, path: str) -> bool:
        """Otherwise the file may be a helper, or the input of a test."""
        if file_kinds.is_named_like_a_test(path) or path.endswith((".c", ".cc", ".cpp")):
            return True
        return not path.endswith(".py") and file_kinds.defines_tests(self._contents[path])

    def _late_probes(self, paths: list[str]) -> list[Edits]:
        """Failing after the last assertion, then after every one."""
        depth = max((len(self._late[path]) for path in paths), default=0)
        return [
            self._probe({path: self._late[path][end] for path in paths}) for end in (0, -1)[:depth]
        ]

    def _crude_probes(self) -> list[Edits]:
        """For data, and languages that we do not know. Tests would fail by being compiled."""
        if any(map(self._is_test, self._late)):
            return []
        return [self._probe({p: sabotage.unreadable(text) for p, text in self._contents.items()})]

    def _probe(self, contents: dict[str, bytes]) -> Edits:
        return {
            path: self._trees.add_content(content, entry.mode)
            for path, content in contents.items()
            if (entry := self._files[path])
        }
