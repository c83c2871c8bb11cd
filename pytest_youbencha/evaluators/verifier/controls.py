"""Runs without the agent's change: on the reference, or on the starting tree.

A control is run once for a task and kept in the cache, where other trials, workers and runs
find it.
"""

import hashlib
import json
import os
import shutil
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.folders import cache_folder, write_atomically
from pytest_youbencha.core.variables import names_in
from pytest_youbencha.evaluators.verifier.config import REVISION
from pytest_youbencha.evaluators.verifier.report import BAD
from pytest_youbencha.evaluators.verifier.run import Run, TestRunner
from pytest_youbencha.workspace.run_folder import remove_unused
from pytest_youbencha.workspace.scan import scan

_LARGEST_LOG = 4 << 20
_DIFFER_BY_TRIAL = ("WORKSPACE_DIR", "REPO_DIR", "ARTIFACTS_DIR")


@dataclass(frozen=True)
class _Kept:
    run: Run
    rechecked: list[str] = field(default_factory=list)
    """Tests that failed here again after they had passed for an agent."""


@cache
def _reader() -> TypeAdapter[_Kept]:
    return TypeAdapter(_Kept)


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


class Controls:
    """The controls for one graded run, which was on `tree`."""

    def __init__(self, runner: TestRunner, tree: str, graded: Run) -> None:
        self._runner, self._graded = runner, graded
        self.deadline = _Overtime(runner.subject.deadline)
        self.cut_short = graded.exit.timed_out and runner.subject.deadline.expired
        """The graded run lasted until the trial's time ran out. A control gets as long."""
        self.used: dict[str, Run] = {}
        """By label."""
        self._fresh = {tree: graded}
        """The runs of this trial, by tree."""
        self._files: list[Path] = []

    def get(self, label: str, tree: str, *, is_reference: bool = False) -> Run:
        if label not in self.used:
            file = cache_folder() / "controls" / f"{self._key(tree)}.json"
            self._files.append(file)
            with self.deadline.holding(file.with_suffix(".lock"), "waiting for a control"):
                self.used[label] = self._kept_or_new(file, label, tree, is_reference)
        return self.used[label]

    def run_fresh(self, label: str, tree: str) -> Run:
        """Run a tree unless this trial has, and do not keep the result."""
        if tree not in self._fresh:
            seconds = self._graded.seconds if self.cut_short else None
            self._fresh[tree] = self._runner.run(tree, label, self.deadline, seconds)
        return self._fresh[tree]

    def forget(self) -> None:
        """After an error. Whatever the user mends, the next trial must see it."""
        for file in self._files:
            file.unlink(missing_ok=True)

    def _kept_or_new(self, file: Path, label: str, tree: str, is_reference: bool) -> Run:
        log, kept_log = self._runner.log(label), file.with_suffix(".log")
        kept = _load(file)
        doubted = self._doubted(kept) if kept and is_reference else []
        if kept and tree not in self._fresh and not doubted and self._has_same_packages(kept.run):
            if kept_log.exists():
                shutil.copyfile(kept_log, log)
            return kept.run
        run = self.run_fresh(label, tree)
        # A start may hang because that is the bug. A reference that does was most likely unlucky.
        lacked_time = run.exit.timed_out and (self.cut_short or is_reference)
        if not run.lacked_space and not lacked_time:
            remove_unused(file.parent)
            is_small = log.exists() and log.stat().st_size <= _LARGEST_LOG
            write_atomically(kept_log, log.read_bytes() if is_small else run.tail)
            rechecked = [*(kept.rechecked if kept else ()), *doubted]
            write_atomically(file, json.dumps(asdict(_Kept(run, rechecked))))
        return run

    def _doubted(self, kept: _Kept) -> list[str]:
        """Tests that fail in the kept control and pass now. It may have been a flake."""
        passed = set(self._graded.report.having("passed")).difference(kept.rechecked)
        return [test for test in kept.run.report.having(*BAD) if test in passed]

    def _has_same_packages(self, control: Run) -> bool:
        then, now = control.report.packages, self._graded.report.packages
        return not then or not now or then == now

    def _key(self, tree: str) -> str:
        """A digest of all that we know to decide a run."""
        runner, subject = self._runner, self._runner.subject
        task, sandbox = subject.trial.task, subject.trial.sandbox
        # The hidden tests are in the tree.
        config = runner.config.model_dump(exclude={"tests_patch", "must_pass"})
        hooks = [hook.config for hook in task.pre_hooks]
        names = {
            *names_in(repr([config, hooks])),
            *subject.variables.own,
            *sandbox.pass_env,
            "PATH",
        }
        files = [file for program in runner.programs for file in program.files]
        files += filter(None, [sandbox.dockerfile])
        inputs = [
            REVISION,
            subject.workspace.trees.git.text("rev-parse", f"{tree}^{{tree}}"),
            [config, bool(runner.config.must_pass), hooks, subject.workspace.dependencies],
            [replace(sandbox, allow_hosts=()), subject.environment and subject.environment.id],
            {n: subject.variables.get(n) for n in sorted(names) if n not in _DIFFER_BY_TRIAL},
            [_digest_of(file) for file in files],
        ]
        return hashlib.sha256(ascii(inputs).encode()).hexdigest()[:32]


def _load(file: Path) -> _Kept | None:
    try:
        return _reader().validate_python(json.loads(file.read_bytes()))
    except (OSError, ValueError):
        return None


def _digest_of(path: Path) -> str:
    files = [path / name for name in sorted(scan(path, ()).files)] if path.is_dir() else [path]
    digest = hashlib.sha256()
    for file in filter(os.path.isfile, files):
        digest.update(file.read_bytes())
    return digest.hexdigest()
