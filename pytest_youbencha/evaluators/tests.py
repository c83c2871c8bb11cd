"""`tests`: do the project's tests, and hidden ones, pass on the agent's change?"""

import json
import posixpath
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.textfile import read_text
from pytest_youbencha.core.variables import as_shell_code
from pytest_youbencha.evaluators.base import Evaluator, Plan, Subject
from pytest_youbencha.evaluators.verifier.config import TestsConfig
from pytest_youbencha.evaluators.verifier.run import Run, Runner
from pytest_youbencha.evaluators.verifier.tree import CleanTree, TreeBuilder, hidden_tests
from pytest_youbencha.evaluators.verifier.verdict import Referee, Verdict
from pytest_youbencha.results.check import Check
from pytest_youbencha.sandbox.network.hosts import refuse_own_forge
from pytest_youbencha.sandbox.processes.program import Program, resolve_program
from pytest_youbencha.workspace.scan import is_cache_folder
from pytest_youbencha.workspace.workspace import Workspace

_IN_RESULTS = 50
_SHOWN = 20
_SECONDS_TO_LAY_A_TREE = 120
_LISTS = {
    "passed_tests": ("passed",),
    "failed_tests": ("failed",),
    "skipped_tests": ("skipped",),
    "collection_errors": ("uncollected",),
    "unfinished_tests": ("collected", "running"),
}


class Tests(Evaluator):
    __test__ = False
    name = "tests"
    Config = TestsConfig
    needs_dependencies = True
    runs_programs = True
    config: TestsConfig

    def get_ready(self, plan: Plan) -> None:
        self._commands = [*self.config.setup, self.config.command]
        self._folder = plan.trial.task.file.parent
        self._programs = [
            resolve_program(text, None, self._folder, plan.variables) for text in self._commands
        ]
        self._must_pass = _read_ids(self.config.must_pass) if self.config.must_pass else []
        try:
            refuse_own_forge(
                self.config.allow_hosts, plan.variables.expand(plan.trial.task.source.repo)
            )
        except ValueError as error:
            raise ConfigError(str(error), Place(plan.trial.task.file), "allow_hosts") from None

    def overtime_s(self) -> float:
        return 2 * (self.config.timeout_ms / 1000 + _SECONDS_TO_LAY_A_TREE)

    def identity_files(self) -> list[Path]:
        return [file for program in self._programs for file in program.files]

    def accept_start(self, workspace: Workspace) -> None:
        hidden_tests(workspace, self.config.tests_patch)

    def evaluate(self, subject: Subject) -> Check:
        config = self.config
        builder = TreeBuilder(
            subject.workspace, config.tests_patch, config.protected_paths, self._commands
        )
        tree = builder.build(subject.change)
        programs = list(
            self._checkout_first({*builder.files, *builder.hidden, *builder.by_reference})
        )
        referee = Referee(Runner(config, subject, builder, programs), tree.id, self._must_pass)
        return _check(subject, tree, referee, referee.verdict())

    def _checkout_first(self, files: Collection[str]) -> Iterator[Program]:
        """A script beside the suite is run only if the checkout has none of that name.

        Beside the suite may be today's checkout, whose script would test the code that is there.
        """
        for text, program in zip(self._commands, self._programs, strict=True):
            scripts = [word for word in program.words if isinstance(word, Path)]
            if any(posixpath.relpath(script, self._folder) in files for script in scripts):
                yield Program(("sh", "-c", as_shell_code(text)), program.files[len(scripts) :])
            else:
                yield program


def _read_ids(path: Path) -> list[str]:
    ids = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    if not ids:
        raise ConfigError(
            "this names no test. Write one id a line, or remove 'must_pass'", Place(path)
        )
    return ids


def _check(subject: Subject, tree: CleanTree, referee: Referee, verdict: Verdict) -> Check:
    run = referee.run
    ignored = [p for p in subject.change.left_out if not is_cache_folder(posixpath.basename(p))]
    left_out = tree.left_out | dict.fromkeys(ignored, "ignored by git")
    lists: dict[str, list[Any]] = {key: run.report.having(*kinds) for key, kinds in _LISTS.items()}
    lists["left_out"] = [{"path": path, "reason": reason} for path, reason in left_out.items()]
    facts = {
        "exit_code": run.exit.code,
        "ending": run.ending,
        "reports": sorted(run.report.sources),
        "counts": {key: len(items) for key, items in lists.items()},
        "controls": {label: control.ending for label, control in referee.controls.items()},
    }
    whole = subject.redactor.data(facts | lists | {"causes": run.report.causes})
    logs = {c.log: f"The output on the {label} tree" for label, c in referee.controls.items()}
    logs[run.log] = "The tests' output"
    return Check(
        verdict.status,
        verdict.message,
        metrics=facts | {key: items[:_IN_RESULTS] for key, items in lists.items()},
        details=_details(run, verdict, left_out),
        artifacts=[
            subject.save("tests.json", json.dumps(whole, indent=1), "Every test's outcome"),
            *(subject.artifact(log, "log", about) for log, about in logs.items()),
        ],
        warnings=[*verdict.warnings, *_warnings(tree)],
        failure=verdict.failure,
    )


def _details(run: Run, verdict: Verdict, left_out: dict[str, str]) -> list[str]:
    causes = run.report.causes
    lines = [f"{t[:200]}: {causes[t]}" if t in causes else t[:200] for t in verdict.culprits]
    edits = [f"left out: {path} ({reason})" for path, reason in left_out.items()]
    explained = verdict.status == "passed" or (run.finished and lines)
    return [*_first(lines), *_first(edits), *([] if explained else run.tail.splitlines())]


def _first(lines: list[str]) -> list[str]:
    more = [f"and {len(lines) - _SHOWN} more"] if len(lines) > _SHOWN else []
    return lines[:_SHOWN] + more


def _warnings(tree: CleanTree) -> list[str]:
    if not tree.trusted:
        return []
    files = ", ".join(_first(tree.trusted))
    return [f"the tests ran with the agent's edits to {files}. See 'protected_paths'"]
