"""The runs of the tests besides the graded one, as on the reference or the starting tree.

One without the agent's change is made once on each machine of a pytest run, and kept in the cache
for its other trials. No later one uses it, since nothing says what has changed here by then.
"""

import hashlib
import json
import os
import platform
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter

from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.core.variables import names_in
from pytest_youbencha.evaluators.verifier.report import BAD
from pytest_youbencha.evaluators.verifier.run import Run, TestRunner, full_disk
from pytest_youbencha.sandbox.base import Exit
from pytest_youbencha.workspace.scan import scan

REFERENCE_RUNS = ("reference", "reference-2", "reference-3")
"""The labels of the runs on the reference. The later ones follow a failure."""

_LARGEST_LOG = 4 << 20
_DIFFER_BY_TRIAL = ("WORKSPACE_DIR", "REPO_DIR", "ARTIFACTS_DIR")
_RUN = TypeAdapter(Run)


class _Overtime(Deadline):
    """Not bound by the trial's time, which a hanging agent could use up. Cancelled with it."""

    def __init__(self, trial: Deadline) -> None:
        super().__init__()
        self._trial = trial

    @property
    def cancelled(self) -> bool:
        return self._trial.cancelled

    @property
    def remaining(self) -> float:
        return 0.0 if self.cancelled else super().remaining


class ExtraRuns:
    """The runs that one check makes besides the graded one."""

    def __init__(self, runner: TestRunner, run_id: str) -> None:
        """`run_id` is the same for all trials that may share a run."""
        self._runner, self._run_id = runner, run_id
        self._deadline = _Overtime(runner.subject.deadline)
        self.used: dict[str, Run] = {}
        """The shared runs, by label."""
        self.cut_short = False
        """The graded run lasted until the trial's time ran out. Any other gets as long."""
        self._seconds: float | None = None
        self._graded_tree: str | None = None
        self._by_tree: dict[str, Run] = {}

    def note_graded(self, tree: str, run: Run) -> None:
        """Take note of a graded run, which may save another of the same tree."""
        self._graded_tree, self._by_tree[tree] = tree, run
        self.cut_short = run.exit.timed_out and self._runner.subject.deadline.expired
        self._seconds = run.seconds if self.cut_short else None

    def reference(self, tree: str) -> Run:
        """Return the run on the reference. A failure in it has been seen more than once."""
        runs = [self.shared(REFERENCE_RUNS[0], tree)]
        # Whoever grades the reference itself decides whether a time-out is worth another wait.
        if runs[0].exit.timed_out and (self.cut_short or tree == self._graded_tree):
            return runs[0]
        for label in REFERENCE_RUNS[1:]:
            if runs[-1].is_clean or (len(runs) > 1 and _failures(runs[0]) == _failures(runs[1])):
                break
            runs.append(self.shared(label, tree, again=True))
        best = _best_of(runs)
        if best.lacked_space:
            raise full_disk("there was no space left on a disk")
        return best

    def start(self, *, again: bool = False) -> Run:
        """Return the run on the starting tree with the hidden tests, or a second such run."""
        tree = self._runner.builder.start().id
        if again:
            return self.shared("start-2", tree, again=True)
        # An agent that changed nothing may have met a flake, which its own run cannot show.
        graded = self._by_tree.get(tree)
        is_doubtful = graded is not None and not (graded.is_clean or graded.exit.timed_out)
        return self.shared("start", tree, again=is_doubtful)

    def shared(self, label: str, tree: str, *, again: bool = False) -> Run:
        """Return a run that trials share. With `again`, this check's own run does not serve."""
        if label not in self.used:
            file = Cache.CONTROLS.path / f"{self._key(label, tree)}.json"
            with self._deadline.holding(
                file.with_suffix(".lock"), "waiting for a run of the tests"
            ):
                run = self._load(file, label)
                if run is None:
                    run = self.run_again(label, tree) if again else self.run_once(label, tree)
                    self._keep(file, label, run)
            self.used[label] = run
            self._by_tree.setdefault(tree, run)
        return self.used[label]

    def run_once(self, label: str, tree: str) -> Run:
        """Run a tree for this check alone, unless the check has a run of it."""
        if tree not in self._by_tree:
            self._by_tree[tree] = self.run_again(label, tree)
        return self._by_tree[tree]

    def run_again(self, label: str, tree: str) -> Run:
        """Run a tree for this check alone, whatever is known of it."""
        return self._runner.run(tree, label, self._deadline, self._seconds)

    def _load(self, file: Path, label: str) -> Run | None:
        log = self._runner.log(label)
        try:
            run = _RUN.validate_python(json.loads(file.read_bytes()))
            log.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file.with_suffix(".log"), log)
        except (OSError, ValueError):
            return None
        return run

    def _keep(self, file: Path, label: str, run: Run) -> None:
        if run.lacked_space or (run.exit.timed_out and self.cut_short):
            return
        Cache.CONTROLS.remove_unused()
        log = self._runner.log(label)
        is_small = log.exists() and log.stat().st_size <= _LARGEST_LOG
        write_atomically(file.with_suffix(".log"), log.read_bytes() if is_small else run.tail)
        write_atomically(file, json.dumps(asdict(run)))

    def _key(self, label: str, tree: str) -> str:
        """Return a digest of all that can differ between the trials of one run."""
        runner, subject = self._runner, self._runner.subject
        task, sandbox = subject.trial.task, subject.trial.sandbox
        # The hidden tests are in the tree.
        config = runner.config.model_dump(exclude={"tests_patch", "must_pass"})
        hooks = [hook.config for hook in task.pre_hooks]
        hooks += [{"step": step.pre} for step in subject.trial.setup.steps if step.pre]
        names = {
            *names_in(repr([config, hooks])),
            *subject.variables.own,
            *sandbox.pass_env,
            "PATH",
        }
        files = [file for program in runner.programs for file in program.files]
        files += filter(None, [sandbox.dockerfile])
        inputs = [
            [self._run_id, platform.node(), label],
            subject.workspace.trees.git.text("rev-parse", f"{tree}^{{tree}}"),
            [config, bool(runner.config.must_pass), hooks, subject.workspace.dependencies],
            [replace(sandbox, allow_hosts=()), subject.environment and subject.environment.id],
            {n: subject.variables.get(n) for n in sorted(names) if n not in _DIFFER_BY_TRIAL},
            [_digest_of(file) for file in files],
        ]
        return hashlib.sha256(ascii(inputs).encode()).hexdigest()[:32]


def _failures(run: Run) -> tuple[str, int, set[str]]:
    return run.ending, run.exit.code, set(run.report.having(*BAD))


def _best_of(runs: Sequence[Run]) -> Run:
    """Return the best of the runs of one tree, with each test that passed in another as passed."""
    best = max(runs, key=lambda run: (run.is_clean, run.finished, len(run.report.having("passed"))))
    bad = best.report.having(*BAD)
    passed = {test for run in runs for test in run.report.having("passed")}
    flaky = [test for test in bad if test in passed]
    if not flaky:
        return best
    outcomes = best.report.outcomes | dict.fromkeys(flaky, "passed")
    ended = Exit(0) if flaky == bad and best.finished else best.exit
    return replace(best, exit=ended, report=replace(best.report, outcomes=outcomes))


def _digest_of(path: Path) -> str:
    files = [path / name for name in sorted(scan(path, ()).files)] if path.is_dir() else [path]
    digest = hashlib.sha256()
    for file in filter(os.path.isfile, files):
        digest.update(file.read_bytes())
    return digest.hexdigest()
