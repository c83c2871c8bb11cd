"""`tests` and `own-tests`, the evaluators that run a project's tests."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.evaluators.base import Evaluator, Plan, Subject
from pytest_youbencha.evaluators.verifier import agent_tests
from pytest_youbencha.evaluators.verifier.config import (
    REVISION,
    CommandConfig,
    MustPass,
    TestsConfig,
)
from pytest_youbencha.evaluators.verifier.extra_runs import ExtraRuns
from pytest_youbencha.evaluators.verifier.run import TestRunner
from pytest_youbencha.evaluators.verifier.task_tests import TaskTests
from pytest_youbencha.evaluators.verifier.tree import hidden_tests
from pytest_youbencha.results.check import Check
from pytest_youbencha.sandbox.network.hosts import refuse_own_forge
from pytest_youbencha.sandbox.processes.program import resolve_program
from pytest_youbencha.workspace.workspace import Workspace

_SECONDS_TO_LAY_A_TREE = 120
_MOST_EXTRA_RUNS = 28


class RunsTests(Evaluator):
    needs_dependencies = True
    runs_programs = True
    revision = REVISION
    config: CommandConfig

    def get_ready(self, plan: Plan) -> None:
        task = plan.trial.task
        self.programs = [
            resolve_program(text, None, task.file.parent, plan.variables).stopping_at_failure()
            for text in self.config.commands
        ]
        self.run_id = plan.pin("test runs", lambda: uuid.uuid4().hex)
        try:
            refuse_own_forge(self.config.allow_hosts, plan.variables.expand(task.source.repo))
        except ValueError as error:
            raise ConfigError(str(error), Place(task.file), "allow_hosts") from None

    def overtime_s(self) -> float:
        return _MOST_EXTRA_RUNS * (self.config.timeout_ms / 1000 + _SECONDS_TO_LAY_A_TREE)

    def identity_files(self) -> list[Path]:
        return [file for program in self.programs for file in program.files]


class Tests(RunsTests):
    __test__ = False
    name = "tests"
    Config = TestsConfig
    config: TestsConfig

    @classmethod
    def test_commands(cls, config: Mapping[str, Any]) -> list[str]:
        return [config["command"]]

    def get_ready(self, plan: Plan) -> None:
        super().get_ready(plan)
        self._must_pass = MustPass.read(self.config.must_pass) if self.config.must_pass else None

    def accept_start(self, workspace: Workspace) -> None:
        hidden_tests(workspace, self.config.tests_patch)

    def check_reference(self, subject: Subject) -> None:
        self._on(subject).require_pass_on_reference()

    def evaluate(self, subject: Subject) -> Check:
        return self._on(subject).evaluate()

    def _on(self, subject: Subject) -> TaskTests:
        runner = TestRunner(self.config, subject, self.programs)
        return TaskTests(runner, ExtraRuns(runner, self.run_id), self._must_pass)


class OwnTests(RunsTests):
    name = "own-tests"
    Config = CommandConfig
    applies_to_reference = False

    def evaluate(self, subject: Subject) -> Check:
        config = TestsConfig.model_construct(**dict(self.config))
        runner = TestRunner(config, subject, self.programs)
        return agent_tests.evaluate(runner, ExtraRuns(runner, self.run_id))
