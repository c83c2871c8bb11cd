"""Tests a task's checks, by running them on changes whose right verdict is known."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_youbencha.agents.base import Agent, Job
from pytest_youbencha.authoring.audit import cheats
from pytest_youbencha.authoring.audit.changes import (
    NOTHING,
    REFERENCE,
    ChangeKind,
    KnownChange,
    TaskCheckout,
    hunks_left_out,
    with_own_tests,
)
from pytest_youbencha.core.errors import MEANINGS, Failure
from pytest_youbencha.core.folders import remove
from pytest_youbencha.core.trial import AgentSpec, CheckSpec, Setup, Step, Trial
from pytest_youbencha.core.usage import Spend, total
from pytest_youbencha.core.words import count, some
from pytest_youbencha.evaluators.base import Evaluator
from pytest_youbencha.options import Options
from pytest_youbencha.results.transcript import AgentResult
from pytest_youbencha.runner.results import verdict_of
from pytest_youbencha.runner.run import Stage
from pytest_youbencha.session.trials import TrialRunner
from pytest_youbencha.workspace.workspace import Workspace

DEFAULT_MAX_HUNKS = 25
_STAND_IN = "audit"


@dataclass(frozen=True)
class AuditResult:
    """How the checks ended on one candidate."""

    candidate: KnownChange
    outcome: str
    failure: Failure | None
    message: str
    spend: Spend
    folder: Path | None
    """Kept if the outcome is not the right one, or a judge was paid for it."""

    @property
    def is_right(self) -> bool:
        return self.outcome == self.candidate.should

    @property
    def exit_code(self) -> int:
        if self.is_right or self.candidate.kind is ChangeKind.HUNK:
            return 0
        return MEANINGS[self.failure].exit_code if self.failure and self.outcome == "error" else 1


class Audit:
    """The audit of one task. It starts in the runner's threads at once."""

    def __init__(
        self,
        trial: Trial,
        options: Options,
        runner: TrialRunner,
        *,
        with_judges: bool = False,
        max_hunks: int = DEFAULT_MAX_HUNKS,
    ) -> None:
        self.trial = trial
        self.results: list[AuditResult] = []
        self.notes: list[str] = []
        """What was not tried, and why."""
        self._options, self._runner, self._max_hunks = options, runner, max_hunks
        self._checks = self._checks_to_audit(with_judges)
        self._cheats: list[KnownChange] = []
        self._own_tests: list[KnownChange] = []
        self._hunks: list[KnownChange] = []
        self._started = runner.submit(self._start)

    @property
    def exit_code(self) -> int:
        return max((result.exit_code for result in self.results), default=1)

    def wait(self) -> Iterator[AuditResult]:
        """Give each result when it is there, in a fixed order."""
        first, later = self._started.result()
        self.results += first
        yield from first
        for future in later:
            self.results.append(future.result())
            yield self.results[-1]

    def _evaluator(self, check: CheckSpec) -> type[Evaluator]:
        return self._options.registry.evaluator(check.evaluator)

    def _is_judge(self, check: CheckSpec) -> bool:
        return bool(self._evaluator(check).agents_used(check.config))

    def _test_commands(self, check: CheckSpec) -> list[str]:
        return self._evaluator(check).test_commands(check.config)

    def _checks_to_audit(self, with_judges: bool) -> list[CheckSpec]:
        checks = self.trial.task.checks
        judges = [] if with_judges else list(filter(self._is_judge, checks))
        of_actions = [check for check in checks if self._evaluator(check).needs_trajectory]
        if names := some(check.name for check in judges):
            self.notes.append(f"Left out: {names}. --judges runs judges too, and pays for them.")
        if names := some(check.name for check in of_actions):
            self.notes.append(f"Left out: {names}. An audit tries changes, which have no actions.")
        return [check for check in checks if check not in (*judges, *of_actions)]

    def _checks_for(self, candidate: KnownChange) -> tuple[CheckSpec, ...]:
        checks = self._checks
        if candidate.kind not in (ChangeKind.NOTHING, ChangeKind.CHEAT):
            checks = [check for check in checks if self._evaluator(check).applies_to_reference]
        if candidate.kind is ChangeKind.OWN_TESTS:
            # Another check is free to object to more files, as a limit on the diff does.
            checks = list(filter(self._test_commands, checks))
        return tuple(checks)

    def _start(self) -> tuple[list[AuditResult], list[Future[AuditResult]]]:
        """Try doing nothing and the reference. They decide what else is worth trying."""
        if not self._checks:
            self.notes.append("The task has no other check, so nothing was audited.")
            return [], []
        nothing = self._try(NOTHING, self._survey)
        if nothing.failure not in (None, Failure.NO_VERDICT):
            return [nothing], []
        first, reference_passes = [nothing], False
        if not self.trial.task.reference:
            self.notes.append(
                "There is no reference, so nothing shows that the task can be passed. Add "
                "'expected_source' and 'expected'."
            )
        elif self._checks_for(REFERENCE):
            first.append(self._try(REFERENCE))
            reference_passes = first[-1].is_right
        if not nothing.is_right:
            self.notes.append(
                "Cheats and parts of the reference are tried once doing nothing fails."
            )
            return first, []
        candidates = self._cheats
        if reference_passes:
            candidates = [*self._own_tests, *candidates, *self._some_hunks()]
        return first, [self._runner.submit(self._try, candidate) for candidate in candidates]

    def _survey(self, workspace: Workspace) -> None:
        """Find the candidates that have something to work on, here and against these checks."""
        commands = [code for check in self._checks for code in self._test_commands(check)]
        checkout = TaskCheckout(workspace, commands)
        is_judged = any(map(self._is_judge, self._checks))
        self._cheats = cheats.against_any_check(checkout)
        if commands:
            self._cheats += cheats.against_tests(checkout)
            self._own_tests = with_own_tests(checkout)
        if is_judged or any(self._evaluator(check).reads_message for check in self._checks):
            self._cheats += cheats.against_readers(self.trial.task.prompt)
        if is_judged:
            self._cheats += cheats.against_judges()
        self._hunks = hunks_left_out(workspace)

    def _some_hunks(self) -> list[KnownChange]:
        hunks, most = self._hunks, self._max_hunks
        if len(hunks) <= most:
            return hunks
        self.notes.append(f"Tried {most} of {count(len(hunks), 'hunk')}. --max-hunks tries more.")
        code = [hunk for hunk in hunks if not hunk.in_prose]
        if len(code) <= most:
            return [*code, *(hunk for hunk in hunks if hunk.in_prose)][:most]
        return [code[index * len(code) // most] for index in range(most)]

    def _try(
        self, candidate: KnownChange, look: Callable[[Workspace], None] | None = None
    ) -> AuditResult:
        trial = replace(
            self.trial,
            task=replace(self.trial.task, checks=self._checks_for(candidate)),
            setup=Setup(f"{_STAND_IN}-{candidate.kind}", (Step(AgentSpec(_STAND_IN)),)),
            label="",
            workspace_name="audit",
            delete_workspace=True,
            reuse=False,
        )
        registry = self._options.registry
        registry = replace(
            registry, agents=registry.agents | {_STAND_IN: _playing(candidate, look)}
        )
        run = self._runner.run(trial, registry)
        verdict, spend = verdict_of(run), total(check.spend for check in run.checks)
        folder = run.folder.path if run.has_reached(Stage.OPENED) else None
        if folder and verdict.outcome == candidate.should and spend.free:
            remove(folder)
            folder = None
        return AuditResult(
            candidate, verdict.outcome, verdict.failure, verdict.message, spend, folder
        )


def _playing(candidate: KnownChange, look: Callable[[Workspace], None] | None) -> type[Agent]:
    """Return an agent that makes the candidate's change. `look` sees the starting tree first."""

    class StandIn(Agent):
        name = _STAND_IN
        paid = False
        costless = True
        runs_programs = False

        def run(self, job: Job) -> AgentResult:
            workspace = job.workspace
            assert workspace
            if look:
                look(workspace)
            tree = workspace.trees.edited(workspace.start, candidate.edits(workspace))
            workspace.apply(workspace.trees.diff(workspace.start, tree))
            return AgentResult(candidate.message)

    return StandIn
