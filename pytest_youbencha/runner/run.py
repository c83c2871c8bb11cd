"""One trial on its way through the pipeline."""

import os
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.controller.link import Link, Sent
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import MEANINGS, Failure, TrialError
from pytest_youbencha.core.redaction import Redactor
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.evaluators.base import Evaluator
from pytest_youbencha.hooks.base import Hook
from pytest_youbencha.registry import Registry
from pytest_youbencha.results.bundle import Results
from pytest_youbencha.results.check import Check
from pytest_youbencha.results.record import Outcome
from pytest_youbencha.results.transcript import AgentResult, now
from pytest_youbencha.results.usage import Spend, total
from pytest_youbencha.sandbox.base import Sandbox, Sink
from pytest_youbencha.workspace.change import Change
from pytest_youbencha.workspace.origin import Origin
from pytest_youbencha.workspace.run_folder import RunFolder
from pytest_youbencha.workspace.workspace import Workspace


@dataclass(frozen=True)
class Context:
    """What a trial's surroundings give it."""

    registry: Registry
    link: Link
    started_in: Path
    allowed_repo_hosts: tuple[str, ...] = ()
    hidden: tuple[Path, ...] = ()
    """Further folders that a sandbox must not show."""
    budgeted: bool = False
    stored: bool = True
    """False for a trial that is no measurement of an agent: it has no place in the store."""
    open_ended: bool = False
    """Checks are asked for one by one after the agent has run, so any may come."""
    echo: Sink | None = None
    on_stage: Callable[["TrialRun", str], None] = lambda run, stage: None
    """Told `opened`, `checkout`, `pre_hooks`, `agent`, `checks`, `post_hooks` and `finished`."""


@dataclass(frozen=True)
class StepRun:
    name: str
    agent: str
    result: AgentResult


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    failure: Failure | None = None
    message: str = ""


class TrialRun:
    """The stages fill this in, in the order of its attributes."""

    folder: RunFolder
    sandbox: Sandbox
    workspace: Workspace

    def __init__(self, trial: Trial, context: Context, trial_id: str | None = None) -> None:
        self.trial = trial
        self.context = context
        self.id = trial_id or trial.name
        self.started_at = now()
        self.clock = time.monotonic()
        self.deadline = Deadline(trial.timeout_s)
        self.redactor = Redactor(os.environ, trial.variables)
        self.variables = Variables(trial.variables, trial.task.variable_places)
        self.cleanup = ExitStack()
        self.reached: set[str] = set()
        """The steps that have been taken, such as `opened` and `laid out`."""

        self.agents: list[Agent] = []
        self.evaluators: dict[str, Evaluator] = {}
        self.pre_hooks: list[Hook] = []
        self.origin: Origin | None = None
        self.identity: dict[str, str] = {}
        self.fingerprint: str | None = None
        self.allowance: float | None = None
        self.earlier: Results | None = None
        """The results that the agent's work was taken from, if it did not run now."""
        self.steps: list[StepRun] = []
        self.change: Change | None = None
        self.patch_redacted = False
        self.checks: list[Check] = []
        self.requested: list[Check] = []
        """Checks that Python code asked for."""
        self.hooks: list[dict[str, object]] = []
        self.warnings: list[str] = []
        self.error: TrialError | None = None

        self.results: Results = {}
        self.delivered: Sent = {}
        self.store_entry: str | None = None

    def first_time(self, step: str) -> bool:
        new = step not in self.reached
        self.reached.add(step)
        return new

    def announce(self, stage: str) -> None:
        # A fixture may have set a key since the last stage.
        self.redactor.add_variables(os.environ)
        self.context.on_stage(self, stage)

    @contextmanager
    def recording_errors(self) -> Iterator[None]:
        """Keep the first failure as the trial's error. Only interrupts go further."""
        try:
            yield
        except KeyboardInterrupt:
            self.deadline.cancel()
            self.fail(TrialError(Failure.INTERRUPTED, "the run was stopped"))
            raise
        except TrialError as error:
            self.fail(error)
        except OSError as error:
            self.fail(TrialError(Failure.INTERNAL, str(error)))
        except Exception:
            self.fail(TrialError(Failure.INTERNAL, traceback.format_exc().strip()))
        except BaseException as error:
            # Such as pytest-timeout's: the stage was cut off, so its work must not count.
            self.fail(TrialError(Failure.INTERRUPTED, str(error) or type(error).__name__))
            raise

    def fail(self, error: TrialError) -> None:
        self.error = self.error or error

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
    def agent_spend(self) -> Spend:
        spends = [step.result.spend for step in self.steps]
        # An adapter that raised in the middle of a call left no account of it.
        return total([*spends, Spend()] if "paying" in self.reached else spends)

    @property
    def timed_out(self) -> bool:
        return bool(self.steps) and self.steps[-1].result.timed_out

    @property
    def outcome(self) -> Outcome:
        return self.verdict().outcome

    def verdict(self) -> Verdict:
        """Passed means that there were checks, and that every one ran and passed."""
        if self.error:
            held_back = self.error.kind == Failure.BUDGET and not self.steps
            return _no_verdict(
                self.error.kind, self.error.message, "not_run" if held_back else "error"
            )
        failed = [f"{c.evaluator}: {c.message}" for c in self.checks if c.status == "failed"]
        if self.timed_out and not self.trial.grade_after_timeout:
            return Verdict("failed", Failure.TIMEOUT, self._timeout_words())
        if failed:
            return Verdict("failed", None, "\n".join(failed))
        if unsure := [check for check in self.checks if check.status != "passed"]:
            late = any(check.failure == Failure.TIMEOUT for check in unsure)
            message = "\n".join(f"{check.evaluator}: {check.message}" for check in unsure)
            return _no_verdict(Failure.TIMEOUT if late else Failure.NO_VERDICT, message)
        if not self.checks or len(self.checks) < len(self.trial.task.checks):
            return _no_verdict(Failure.NO_VERDICT, "no check was run")
        return Verdict("passed")

    def _timeout_words(self) -> str:
        limits = (self.trial.timeout_s, self.trial.agent_timeout_s)
        seconds = min((limit for limit in limits if limit), default=0)
        unit = ". A suite's timeout is in milliseconds" if seconds < 10 else ""
        return f"time ran out while the agent worked (timeout {seconds:g} s){unit}"


def _no_verdict(kind: Failure, message: str, outcome: Outcome = "error") -> Verdict:
    return Verdict(outcome, kind, f"{MEANINGS[kind].label}: {message}")
