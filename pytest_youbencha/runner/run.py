"""`TrialRun`, the one object for a trial in progress, and the values that it holds."""

import os
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, StrEnum, auto

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core import disk
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Failure, Place, TrialError
from pytest_youbencha.core.redaction import Redactor
from pytest_youbencha.core.trial import Pin, Trial
from pytest_youbencha.core.usage import Spend, total
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.environments.environment import Environment
from pytest_youbencha.evaluators.base import Evaluator
from pytest_youbencha.hooks.base import Hook
from pytest_youbencha.options import Options
from pytest_youbencha.results.check import Check
from pytest_youbencha.results.record import Outcome
from pytest_youbencha.results.result import ChangeInfo, HookResult, TrialResult
from pytest_youbencha.results.transcript import AgentResult, now
from pytest_youbencha.sandbox.base import Sandbox, Sink
from pytest_youbencha.store.reuse import StoredTrial, Twins
from pytest_youbencha.store.store import Store
from pytest_youbencha.workspace.origin import Origin
from pytest_youbencha.workspace.run_folder import RunFolder
from pytest_youbencha.workspace.trees import Change
from pytest_youbencha.workspace.workspace import Workspace

_POLL_SECONDS = 0.05


class Stage(IntEnum):
    """How far a trial has come. `TrialRun` says which attributes exist from each on."""

    NEW = auto()
    OPENED = auto()
    PREPARED = auto()
    ACTED = auto()
    """An agent was started, or earlier work was found. After an error the work may be partial."""
    CHECKED = auto()


class Progress(StrEnum):
    """What a trial is about to do, for those who watch it."""

    OPENED = auto()
    CHECKOUT = auto()
    ENVIRONMENT = auto()
    WAITING = auto()
    """For another run, which is working on the same trial."""
    PRE_HOOKS = auto()
    REFERENCE = auto()
    AGENT = auto()
    CHECKS = auto()
    POST_HOOKS = auto()
    FINISHED = auto()


@dataclass(frozen=True)
class Context:
    """What its session gives a trial."""

    options: Options
    """Its registry is that of the trial's folder."""
    pin: Pin
    append_history: Callable[[str, str, bool, bool], None]
    """Writes a line to a file of the controller: see `Session.append_history`."""
    admit: Callable[[], float | None] | None
    """Under a budget: returns what the trial may spend, or None if it should ask again."""
    store: Store | None
    """None for a trial that is no measurement of an agent."""
    twins: Twins
    on_stage: Callable[["TrialRun", Progress], None]
    open_ended: bool = False
    """Checks are asked for one by one after the agent has run, so any may come."""
    echo: Sink | None = None


class Clock:
    """Measures a trial's duration, and holds its deadline."""

    def __init__(self, timeout_s: float | None) -> None:
        self.started_at = now()
        self.deadline = Deadline(timeout_s)
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave a wait for other trials out of this one's duration and its timeout."""
        began = time.monotonic()
        try:
            with self.deadline.paused():
                yield
        finally:
            self._started += time.monotonic() - began


class Account:
    """Holds what a trial may spend and has spent. Work from the store costs it nothing."""

    def __init__(
        self, trial: Trial, clock: Clock, admit: Callable[[], float | None] | None
    ) -> None:
        """`admit` is as in `Context`."""
        self._trial = trial
        self._clock = clock
        self._admit = admit
        self._allowance: float | None = None
        self._spends: list[Spend] = []

    @property
    def spent(self) -> Spend:
        return total(self._spends)

    @property
    def left(self) -> float | None:
        """The dollars that remain of the trial's share, or None with no budget."""
        if self._allowance is None:
            return None
        return max(0.0, self._allowance - self.spent.known_usd)

    def charge(self, spend: Spend) -> None:
        self._spends.append(spend)

    def wait_for_turn(self, agents: Iterable[Agent]) -> None:
        """Return once the budget has room for calling `agents`."""
        paid = [agent for agent in agents if not agent.costless]
        if not self._admit or not paid or self._allowance is not None:
            return
        for agent in paid:
            self._require_price(agent)
        with self._clock.paused():
            while (allowance := self._admit()) is None:
                time.sleep(_POLL_SECONDS)
        self._allowance = allowance

    def _require_price(self, agent: Agent) -> None:
        if not agent.can_be_priced(self._trial.rates):
            raise ConfigError(
                f"{' '.join(filter(None, (agent.name, agent.spec.model)))} has no price, so "
                f"--yb-max-cost cannot count it. Name its model and add rates to pricing.yaml; "
                f"a command needs 'reports_usage: true'",
                Place(self._trial.task.file),
            )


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


@dataclass
class Work:
    """What the agent did. After a failure it holds what there is, since that was paid for."""

    source: WorkSource = WorkSource.FRESH
    steps: list[StepRun] = field(default_factory=list)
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
class TrialVerdict:
    outcome: Outcome
    failure: Failure | None = None
    message: str = ""


class TrialRun:
    """One trial in progress. `stage` tells which of these attributes exist."""

    # From Stage.OPENED on.
    folder: RunFolder
    variables: Variables
    """The paths that commands see in the sandbox are added with the next stage."""
    # From Stage.PREPARED on.
    sandbox: Sandbox
    origin: Origin
    agents: Sequence[Agent]
    """One for each step."""
    evaluators: Mapping[str, Evaluator]
    pre_hooks: Sequence[Hook]
    # Once `is_checked_out`, which a trial that is reused whole never is.
    workspace: Workspace

    def __init__(self, trial: Trial, context: Context, id: str) -> None:
        self.trial, self.context, self.id = trial, context, id
        self.stage = Stage.NEW
        self.is_checked_out = False
        self.error: TrialError | None = None
        self.verdict_of_test: TrialVerdict | None = None
        """How the Python test that ran this agent has ended."""

        self.clock = Clock(trial.timeout_s)
        self.account = Account(trial, self.clock, context.admit)
        self.redactor = Redactor(os.environ, trial.variables)
        self.cleanup = ExitStack()
        """Closed when the trial ends."""
        self.stored: StoredTrial | None = None
        """Its place in the store, unless it is no measurement of an agent."""
        self.environment: Environment | None = None
        """The task's, if it has one, from the checkout on."""

        self.identity: Mapping[str, str] = {}
        self.work = Work()
        self.checks: list[Check] = []
        self.warnings: list[str] = []
        self.hook_results: list[HookResult] = []
        self.result: TrialResult | None = None
        """What `finish` has returned."""

    @property
    def deadline(self) -> Deadline:
        return self.clock.deadline

    @property
    def judges(self) -> list[Agent]:
        return [judge for evaluator in self.evaluators.values() for judge in evaluator.agents()]

    def has_reached(self, stage: Stage) -> bool:
        return self.stage >= stage

    def can_go_on_from(self, stage: Stage) -> bool:
        return self.stage is stage and self.error is None

    def announce(self, progress: Progress) -> None:
        # A fixture may have set a key since the last stage.
        self.redactor.add_variables(os.environ)
        self.context.on_stage(self, progress)

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def fail(self, error: TrialError) -> None:
        """Make `error` the trial's error, unless it has one."""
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
