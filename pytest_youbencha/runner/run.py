"""The values that the stages return, and `TrialRun`, which holds those that exist so far."""

import os
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from pathlib import Path

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core import disk
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.redaction import Redactor
from pytest_youbencha.core.trial import Pin, Trial
from pytest_youbencha.core.usage import Spend, total
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.evaluators.base import Evaluator
from pytest_youbencha.hooks.base import Hook
from pytest_youbencha.registry import Registry
from pytest_youbencha.results.check import Check
from pytest_youbencha.results.result import ChangeInfo, HookResult, TrialResult
from pytest_youbencha.results.transcript import AgentResult
from pytest_youbencha.runner.budget import Account
from pytest_youbencha.runner.clock import Clock
from pytest_youbencha.runner.environment import EnvironmentSlot
from pytest_youbencha.sandbox.base import Sandbox, Sink
from pytest_youbencha.store.reuse import StoredTrial, Twins
from pytest_youbencha.store.store import Store
from pytest_youbencha.workspace.origin import Origin
from pytest_youbencha.workspace.run_folder import RunFolder
from pytest_youbencha.workspace.trees import Change
from pytest_youbencha.workspace.workspace import Workspace


class Progress(StrEnum):
    """What a trial is about to do, for those who watch it."""

    OPENED = auto()
    CHECKOUT = auto()
    ENVIRONMENT = auto()
    WAITING = auto()
    """For another run, which is working on the same trial."""
    PRE_HOOKS = auto()
    AGENT = auto()
    CHECKS = auto()
    POST_HOOKS = auto()
    FINISHED = auto()


@dataclass(frozen=True)
class Context:
    """What its session gives a trial."""

    registry: Registry
    started_in: Path
    pin: Pin
    append_history: Callable[[str, str, bool, bool], None]
    """Writes a line to a file of the controller: see `Session.append_history`."""
    admit: Callable[[], float | None] | None
    """Under a budget: returns what the trial may spend, or None if it should ask again."""
    store: Store | None
    """None for a trial that is no measurement of an agent."""
    twins: Twins
    on_stage: Callable[["TrialRun", Progress], None]
    allowed_repo_hosts: tuple[str, ...] = ()
    hidden: tuple[Path, ...] = ()
    """Further folders that a sandbox must not show."""
    may_pay_again: bool = False
    """The user has agreed to pay for a stored trial that cannot be reused as it is."""
    open_ended: bool = False
    """Checks are asked for one by one after the agent has run, so any may come."""
    delete_passed: bool = False
    """Keep the source trees only of a trial that did not pass."""
    echo: Sink | None = None


@dataclass(frozen=True)
class Opened:
    """A trial that has its run folder, with the services that all stages share."""

    id: str
    trial: Trial
    context: Context
    folder: RunFolder
    clock: Clock
    account: Account
    stored: StoredTrial | None
    redactor: Redactor
    cleanup: ExitStack
    """Closed when the trial ends."""
    announce: Callable[[Progress], None]
    warn: Callable[[str], None]
    record_hook: Callable[[HookResult], None]

    @property
    def deadline(self) -> Deadline:
        return self.clock.deadline


@dataclass(frozen=True)
class Prepared(Opened):
    """A trial for which nothing is missing. Nothing has been checked out or paid for."""

    variables: Variables
    sandbox: Sandbox
    agents: Sequence[Agent]
    """One for each step."""
    evaluators: Mapping[str, Evaluator]
    pre_hooks: Sequence[Hook]
    origin: Origin
    environment: EnvironmentSlot = field(default_factory=EnvironmentSlot)

    @property
    def judges(self) -> list[Agent]:
        return [judge for evaluator in self.evaluators.values() for judge in evaluator.agents()]


@dataclass(frozen=True)
class StepRun:
    name: str
    agent: str
    result: AgentResult


class WorkSource(Enum):
    FRESH = auto()
    """The agent ran now."""
    STORED = auto()
    """The work and its checks come from the store."""
    RESCORED = auto()
    """The work comes from the store or from an earlier run, and the checks run now."""


@dataclass(frozen=True)
class Work:
    """What the agent did. After a failure it holds what there is, since that was paid for."""

    source: WorkSource
    steps: Sequence[StepRun] = ()
    change: Change | None = None
    """None until the work is in the checkout, which stored work seldom needs to be."""
    change_info: ChangeInfo | None = None
    earlier: TrialResult | None = None
    """The result that the work was taken from, unless it is fresh."""
    left_in: RunFolder | None = None
    """The folder of a run that broke off before it took the change. Its checkout has the work."""
    verdicts: Mapping[str, Check] = field(default_factory=dict)
    """The earlier verdicts of judges that still stand, by the name of their check."""
    unaccounted: bool = False
    """An adapter raised in the middle of a call, so part of the cost is unknown."""
    stopped_by: BaseException | None = None

    @property
    def agent_result(self) -> AgentResult:
        """All steps as one call: the last one's ending, with everything said and spent."""
        results = [step.result for step in self.steps]
        return replace(
            results[-1],
            messages=[message for result in results for message in result.messages],
            started_at=results[0].started_at,
            duration_ms=sum(result.duration_ms for result in results),
            spend=total(result.spend for result in results),
            can_reach_forge=any(result.can_reach_forge for result in results),
        )

    @property
    def spend(self) -> Spend:
        spends = [step.result.spend for step in self.steps]
        if self.unaccounted:
            spends.append(Spend())
        return total(spends)

    @property
    def timed_out(self) -> bool:
        return bool(self.steps) and self.steps[-1].result.timed_out


@dataclass(frozen=True)
class Checked:
    """A check for each evaluator, also when an interrupt ended the wait for them."""

    checks: list[Check]
    stopped_by: BaseException | None = None


@dataclass
class TrialRun:
    """What exists so far of one trial, for lazy fixtures and for `finish` after an interrupt.

    Only `pipeline` assigns the values, in the order of these attributes.
    """

    trial: Trial
    context: Context
    id: str

    opened: Opened | None = None
    sandbox: Sandbox | None = None
    prepared: Prepared | None = None
    workspace: Workspace | None = None
    identity: Mapping[str, str] = field(default_factory=dict)
    work: Work | None = None
    checks: list[Check] = field(default_factory=list)
    result: TrialResult | None = None

    error: TrialError | None = None
    warnings: list[str] = field(default_factory=list)
    hook_results: list[HookResult] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.clock = Clock(self.trial.timeout_s)
        self.redactor = Redactor(os.environ, self.trial.variables)

    @property
    def deadline(self) -> Deadline:
        return self.clock.deadline

    @property
    def folder(self) -> RunFolder:
        """Only a trial that was opened has one."""
        assert self.opened
        return self.opened.folder

    def announce(self, progress: Progress) -> None:
        # A fixture may have set a key since the last stage.
        self.redactor.add_variables(os.environ)
        self.context.on_stage(self, progress)

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def fail(self, error: TrialError) -> None:
        """Only the first failure is the trial's error."""
        self.error = self.error or error

    def fail_on(self, error: OSError) -> None:
        full = None
        if error.errno in disk.NO_ROOM:
            full = disk.full_disk(self.trial.workspace_dir, error)
        self.fail(full or TrialError(Failure.INTERNAL, str(error)))

    @contextmanager
    def recording_errors(self) -> Iterator[None]:
        """Turn an exception into the trial's error. Only interrupts go further."""
        try:
            yield
        except KeyboardInterrupt:
            self.deadline.cancel()
            self.fail(TrialError(Failure.INTERRUPTED, "the run was stopped"))
            raise
        except TrialError as error:
            self.fail(error)
        except OSError as error:
            self.fail_on(error)
        except Exception:
            self.fail(TrialError(Failure.INTERNAL, traceback.format_exc().strip()))
        except BaseException as error:
            # Another plugin has cut the stage off, so its work must not count.
            self.fail(TrialError(Failure.INTERRUPTED, str(error) or type(error).__name__))
            raise
