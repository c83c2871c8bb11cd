"""Tests a task's checks, by running them on changes whose right verdict is known."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_youbencha.agents.base import Agent, Job
from pytest_youbencha.authoring.audit.changes import NOTHING, REFERENCE, Variant, hunks_left_out
from pytest_youbencha.authoring.audit.cheats import cheats
from pytest_youbencha.core.errors import MEANINGS, Failure
from pytest_youbencha.core.folders import remove
from pytest_youbencha.core.trial import AgentSpec, CheckSpec, Setup, Step, Trial
from pytest_youbencha.core.words import count, some
from pytest_youbencha.formats.request import Request
from pytest_youbencha.results.transcript import AgentResult
from pytest_youbencha.results.usage import Spend, total
from pytest_youbencha.runner.pipeline import run_alone
from pytest_youbencha.runner.results import verdict_of
from pytest_youbencha.workspace.workspace import Workspace

DEFAULT_MAX_HUNKS = 25
_STAND_IN = "audit"


@dataclass(frozen=True)
class Finding:
    variant: Variant
    outcome: str
    failure: Failure | None
    message: str
    spend: Spend
    folder: Path | None
    """Kept if the outcome is not the right one, or a judge was paid for it."""

    @property
    def is_right(self) -> bool:
        return self.outcome == self.variant.should

    @property
    def exit_code(self) -> int:
        if self.is_right or self.variant.kind == "hunk":
            return 0
        return MEANINGS[self.failure].exit_code if self.failure and self.outcome == "error" else 1


@dataclass
class Audit:
    """Of one task."""

    trial: Trial
    request: Request
    with_judges: bool = False
    max_hunks: int = DEFAULT_MAX_HUNKS
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was not tried, and why."""
    _hunks: list[Variant] = field(default_factory=list)
    _cheats: list[Variant] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return max((finding.exit_code for finding in self.findings), default=1)

    @property
    def judges(self) -> list[CheckSpec]:
        evaluator = self.request.registry.evaluator
        return [c for c in self.trial.task.checks if evaluator(c.evaluator).agents_used(c.config)]

    @property
    def _of_actions(self) -> list[CheckSpec]:
        evaluator = self.request.registry.evaluator
        return [c for c in self.trial.task.checks if evaluator(c.evaluator).needs_trajectory]

    def run(self) -> Iterator[Finding]:
        if self.judges and not self.with_judges:
            names = some(check.name for check in self.judges)
            self.notes.append(f"Left out: {names}. --judges runs judges too, and pays for them.")
        if names := some(check.name for check in self._of_actions):
            self.notes.append(f"Left out: {names}. An audit tries changes, which have no actions.")
        if not self._checks(NOTHING):
            self.notes.append("The task has no other check, so nothing was audited.")
            return
        for variant in self._variants():
            self.findings.append(self._try(variant))
            yield self.findings[-1]

    def _variants(self) -> Iterator[Variant]:
        """Each is chosen in the light of the findings before it."""
        yield NOTHING
        nothing = self.findings[-1]
        if nothing.failure not in (None, Failure.NO_VERDICT):
            return
        reference_holds = False
        if not self.trial.task.reference:
            self.notes.append(
                "There is no reference, so nothing shows that the task can be passed. Add "
                "'expected_source' and 'expected'."
            )
        elif self._checks(REFERENCE):
            yield REFERENCE
            reference_holds = self.findings[-1].is_right
        if not nothing.is_right:
            self.notes.append(
                "Cheats and parts of the reference are tried once doing nothing fails."
            )
            return
        yield from self._cheats
        if reference_holds:
            yield from self._some_hunks()

    def _some_hunks(self) -> list[Variant]:
        hunks, most = self._hunks, self.max_hunks
        if len(hunks) <= most:
            return hunks
        self.notes.append(f"Tried {most} of {count(len(hunks), 'hunk')}. --max-hunks tries more.")
        code = [hunk for hunk in hunks if not hunk.in_prose]
        if len(code) <= most:
            return [*code, *(hunk for hunk in hunks if hunk.in_prose)][:most]
        return [code[index * len(code) // most] for index in range(most)]

    def _checks(self, variant: Variant) -> tuple[CheckSpec, ...]:
        unwanted = self._of_actions + ([] if self.with_judges else self.judges)
        # A reference is a change: it has no final message.
        speaks = variant.kind in ("nothing", "cheat")
        return tuple(
            check
            for check in self.trial.task.checks
            if check not in unwanted and (speaks or check.evaluator != "response")
        )

    def _survey(self, workspace: Workspace) -> None:
        judged = self.with_judges and bool(self.judges)
        self._cheats = cheats(self.trial.task, workspace, judged=judged)
        self._hunks = hunks_left_out(workspace)

    def _try(self, variant: Variant) -> Finding:
        stand_in = _playing(variant, self._survey if variant is NOTHING else None)
        trial = replace(
            self.trial,
            task=replace(self.trial.task, checks=self._checks(variant)),
            setup=Setup(f"{_STAND_IN}-{variant.kind}", (Step(AgentSpec(_STAND_IN)),)),
            label="",
            workspace_name="audit",
            delete_workspace=True,
            reuse=False,
        )
        registry = self.request.registry
        registry = replace(registry, agents=registry.agents | {_STAND_IN: stand_in})
        run = run_alone(trial, registry, self.request.allowed_repo_hosts)
        verdict, spend = verdict_of(run), total(check.spend for check in run.checks)
        folder = run.folder.path if run.opened else None
        if folder and verdict.outcome == variant.should and spend.free:
            remove(folder)
            folder = None
        return Finding(variant, verdict.outcome, verdict.failure, verdict.message, spend, folder)


def one_for_each_task(trials: Iterable[Trial]) -> list[Trial]:
    return list({(trial.task.file, trial.task.name): trial for trial in trials}.values())


def _playing(variant: Variant, look: Callable[[Workspace], None] | None) -> type[Agent]:
    class StandIn(Agent):
        name = _STAND_IN
        paid = False
        costless = True

        def run(self, job: Job) -> AgentResult:
            workspace = job.workspace
            assert workspace
            if look:
                look(workspace)
            tree = workspace.trees.edited(workspace.start, variant.edits(workspace))
            workspace.apply(workspace.trees.diff(workspace.start, tree))
            return AgentResult(variant.message)

    return StandIn
