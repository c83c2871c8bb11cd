"""The one way that trials run: for pytest, and for the commands that test a task or a login."""

import hashlib
import itertools
import os
import platform
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import ParamSpec, Self, TypeVar

from pytest_youbencha.core import interrupts
from pytest_youbencha.core.cache import keep_cache
from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.options import Options
from pytest_youbencha.planning.selection import (
    Candidate,
    select,
    selected_trials,
    untested_instructions,
)
from pytest_youbencha.registry import Registry
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.runner.act import act
from pytest_youbencha.runner.check import check
from pytest_youbencha.runner.finish import finish
from pytest_youbencha.runner.prepare import prepare
from pytest_youbencha.runner.run import Context, Progress, Stage, TrialRun, WorkSource
from pytest_youbencha.session.admission import Refusal
from pytest_youbencha.session.budget import Budget, Expense
from pytest_youbencha.session.forecast import Forecast
from pytest_youbencha.session.session import Session
from pytest_youbencha.store import new_defaults
from pytest_youbencha.store.identity import key_of

P = ParamSpec("P")
T = TypeVar("T")

_MOST_JOBS = 8


class TrialRunner:
    """Runs a session's trials in this process.

    Leaving a `with` block cancels what has not ended, and waits until it has cleared up.
    """

    def __init__(self, session: Session, options: Options, jobs: int | None = 1) -> None:
        """`jobs` is the number of threads for `submit`. With None it follows the cores."""
        self.session = session
        self.options = options
        self.forecast = Forecast(session, options.allow_repo_hosts)
        self.jobs = jobs or min(os.cpu_count() or 1, _MOST_JOBS)
        self.on_stage: Callable[[TrialRun, Progress], None] = lambda run, progress: None
        self._threads = ThreadPoolExecutor(self.jobs)
        self._lock = threading.Lock()
        self._running: dict[str, TrialRun] = {}
        self._numbers = itertools.count(1)
        self._stopped = False
        self._cache_locks: dict[str, ExitStack] = {}

    @classmethod
    def for_command(
        cls, options: Options, jobs: int | None = 1, budget: Budget | None = None
    ) -> Self:
        """Return a runner with a session of its own, for trials that are no pytest items."""
        # The project's gate, budget and store are for runs that measure an agent.
        plain = Options(options.project, allow_repo_hosts=options.allow_repo_hosts)
        return cls(Session(plain, budget), plain, jobs)

    def submit_plan(
        self, candidates: Sequence[Candidate], notes: list[str], unchanged: bool
    ) -> list[str] | None:
        """Select from the collected tests, and have the session accept or refuse that plan.

        Returns the ids of the trials in the order in which they must start, if that matters.
        """
        plan = select(candidates, self.options, unchanged=unchanged)
        for store in {one.trial.store for one in candidates if one.trial and one.is_due}:
            self.session.open_store(store)
        stored = self._stored_controls(candidates)
        trials = [replace(trial, is_stored=trial.id in stored) for trial in plan.trials]
        plan = replace(plan, trials=trials, notes=notes, paid_again=self._paid_again(candidates))
        accepted = self.session.accept_plan(plan)
        if accepted.gate_could_fail:
            self.session.note(untested_instructions(candidates, self.options))
        return accepted.order

    def _stored_controls(self, candidates: Sequence[Candidate]) -> set[str]:
        """Return the ids of the controls that go first in a run that may stop early."""
        stored = set()
        if self.options.stop_early and self.options.against:
            for one, trial, registry in selected_trials(candidates):
                is_control = not (trial.setup.variant and trial.setup.variant.control)
                if is_control and self.forecast.of(trial, registry).is_likely:
                    stored.add(one.id)
        return stored

    def _paid_again(self, candidates: Sequence[Candidate]) -> str | None:
        """Return the message about stored trials that a new default would have paid for again."""
        options, outdated = self.options, []
        if options.pay_again or (options.preview and not options.dry_run):
            return None
        for one, trial, registry in selected_trials(candidates):
            if one.is_skipped and not options.dry_run:
                continue
            if stored := self.forecast.outdated(trial, registry, fetch=not options.dry_run):
                outdated.append(stored)
        return new_defaults.message(outdated) if outdated else None

    def begin(
        self, trial: Trial, registry: Registry, trial_id: str, *, stored: bool
    ) -> TrialRun | Refusal:
        """Ask the session whether a trial may start. If so, the caller must `finish` it."""
        session = self.session
        refusal = session.begin(trial_id, _agent_key(trial, registry))
        if refusal and refusal.unless_stored and self.forecast.of(trial, registry).is_likely:
            refusal = session.begin(trial_id, None)
        if refusal:
            return refusal
        context = Context(
            replace(self.options, registry=registry),
            session.pin,
            session.append_history,
            partial(session.admit, trial_id, key_of(trial)) if session.has_budget() else None,
            session.store(trial.store) if stored else None,
            self.forecast.twins,
            self._follow,
        )
        self._cache_locks[trial_id] = keep_cache()
        with self._lock:
            self._running[trial_id] = run = TrialRun(trial, context, trial_id)
            if self._stopped:
                run.deadline.cancel()
        return run

    def begin_unplanned(self, trial: Trial, registry: Registry) -> TrialRun:
        """Begin a trial that tests a task or a login: it is not stored, and has no post hooks."""
        trial = replace(trial, task=replace(trial.task, post_hooks=()))
        run = self.begin(trial, registry, f"{trial.name}#{next(self._numbers)}", stored=False)
        if isinstance(run, Refusal):
            raise CancelledError(run.reason)
        return run

    def finish(self, run: TrialRun) -> TrialResult:
        """Write a trial's results, and tell the session how it ended."""
        with self._lock:
            del self._running[run.id]
        # With the controller gone, the run folder still has everything.
        if run.error and run.error.is_lasting:
            agent = _agent_key(run.trial, run.context.options.registry)
            with suppress(TrialError):
                self.session.agent_failed(
                    run.id, agent, run.error.kind, run.has_reached(Stage.ACTED)
                )
        with interrupts.deferred(), self._cache_locks.pop(run.id):
            try:
                return finish(run)
            finally:
                with suppress(TrialError):
                    if run.has_reached(Stage.OPENED):
                        self.session.deliver(run.folder.path)
                    results = run.result.to_json() if run.result else None
                    self.session.end(run.id, results, _expense(run))

    def run(self, trial: Trial, registry: Registry) -> TrialRun:
        """Take an unplanned trial through all stages. One that `stop` cut off gives no result."""
        run = self.begin_unplanned(trial, registry)
        try:
            for stage in (prepare, act, check):
                stage(run)
        finally:
            self.finish(run)
        if self._stopped:
            raise CancelledError
        return run

    def submit(self, job: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Call a function that runs trials, in one of `jobs` threads."""
        return self._threads.submit(job, *args, **kwargs)

    def stop(self) -> None:
        """Cancel the trials that are running, and any later ones. Any thread may call this."""
        with self._lock:
            self._stopped = True
            for run in self._running.values():
                run.deadline.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._threads.shutdown(cancel_futures=True)

    def _follow(self, run: TrialRun, progress: Progress) -> None:
        if progress is Progress.OPENED:
            self.session.opened(run.id, run.folder.path, run.trial.store)
        self.on_stage(run, progress)


def _agent_key(trial: Trial, registry: Registry) -> str:
    """Return a value that two trials share when they call the same programs in the same way.

    A setup's id is not enough: every suite with a `command` agent has the id `command`.
    """
    specs = [step.agent for step in trial.setup.steps]
    with_judges = sorted({agent.name for agent in registry.agents_of(trial)})
    # A relative path names another program in each suite's folder.
    values = (value for spec in specs for value in spec.config.values())
    has_path = any(isinstance(value, str) and "/" in value for value in values)
    folder = trial.task.file.parent if has_path else None
    # One variant's instruction files may be what the model's context cannot hold.
    variant = trial.setup.variant and trial.setup.variant.name
    parts = (specs, with_judges, variant, folder, trial.sandbox, trial.variables, platform.node())
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _expense(run: TrialRun) -> Expense:
    spent, work = run.account.spent, run.work
    has_verdict = run.result is not None and run.result.outcome in ("passed", "failed")
    if not (work.steps and work.source is WorkSource.FRESH and has_verdict):
        return Expense(spent.usd, spent.known_usd)
    is_whole = not work.timed_out and not work.agent_result.earlier_faults
    return Expense(spent.usd, spent.known_usd, is_whole, round(run.clock.seconds, 3))
