"""One run: its id, plan, admission, records, budget, stores and pins.

The session lives in the process that the user started, the controller. Methods marked `@request`
serve trials, from any thread or, through `remote`, from any machine. The others serve pytest.
"""

import secrets
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from pytest_youbencha import __version__
from pytest_youbencha.analysis import conclusion
from pytest_youbencha.analysis.conclusion import Conclusion, SessionEnd
from pytest_youbencha.analysis.run import Rules
from pytest_youbencha.core.errors import ConfigError, Failure, TrialError
from pytest_youbencha.core.folders import repository_around
from pytest_youbencha.options import Options
from pytest_youbencha.planning.selection import AcceptedPlan, InvalidFile, RunPlan, starting_order
from pytest_youbencha.results.history import write_line
from pytest_youbencha.results.record import PlannedTrial, TrialKey, TrialRecord
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.session.admission import NOT_NEEDED, Admission, Refusal
from pytest_youbencha.session.budget import Budget, Estimates, Expense
from pytest_youbencha.session.records import Finished, Records, empty_record
from pytest_youbencha.store.entries import PastTrial
from pytest_youbencha.store.runs import ID_TIME, RunInfo
from pytest_youbencha.store.store import Store
from pytest_youbencha.workspace.project_files import project_git

P = ParamSpec("P")
T = TypeVar("T")

_SECONDS_FOR_WORKERS_TO_STOP = 15


def request(
    method: Callable[Concatenate["Session", P], T],
) -> Callable[Concatenate["Session", P], T]:
    """Run a method under the session's lock, and report a fault of the disk as a TrialError."""

    @wraps(method)
    def guarded(session: "Session", /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            with session.lock:
                return method(session, *args, **kwargs)
        except OSError as error:
            raise TrialError(Failure.INTERNAL, str(error)) from error

    return guarded


class Session:
    def __init__(
        self,
        options: Options,
        budget: Budget | None = None,
        given: Mapping[str, Any] | None = None,
    ) -> None:
        """Sessions with the same `budget` share it. `given` goes into the run's record."""
        self.project = options.project
        self.options = options
        self.budget = budget or Budget(self.options.budget)
        self.estimates = Estimates()
        self.records = Records(self.options)
        self.admission = Admission(Rules(max_errors=self.options.max_errors), self.records.by_id)
        self.lock = threading.RLock()

        self.plan = RunPlan()
        self.accepted: AcceptedPlan | None = None
        self.refusal: TrialError | None = None
        """Why the plan was not accepted."""

        self._started_at = datetime.now(UTC)
        self._given = dict(given or {})
        self._notes: dict[str, bool] = {}
        """Lines for the user, and whether each has been shown."""
        self._stores: dict[Path | None, Store] = {}
        self._pins: dict[str, str] = {}

    @cached_property
    def info(self) -> RunInfo:
        """What the store records about this run."""
        commit = None
        if repository := repository_around(self.project):
            with suppress(TrialError):
                commit = project_git(repository).commit_of("HEAD")
        return RunInfo(
            f"{self._started_at:{ID_TIME}}-{secrets.token_hex(2)}",
            self._started_at.isoformat(timespec="seconds"),
            __version__,
            commit,
            self._given,
            len(self.plan.due),
        )

    # The plan

    @request
    def accept_plan(self, plan: RunPlan) -> AcceptedPlan:
        """Raise to refuse the plan. Every worker gets the same answer."""
        if not self.accepted and not self.refusal:
            self._take_plan(plan)
            try:
                self.accepted = self._accept(plan)
            except TrialError as refusal:
                self.refusal = refusal
        if self.refusal:
            raise self.refusal
        assert self.accepted
        return self.accepted

    def _accept(self, plan: RunPlan) -> AcceptedPlan:
        has_variants = any(trial.control for trial in plan.due)
        is_ordered = self.budget.is_limited or has_variants
        order = starting_order(plan.due) if is_ordered or self.options.stop_early else plan.due
        rules = self.admission.rules = conclusion.rules_for(self.options, order)
        if not plan.has_nothing_to_compare:
            if plan.name_clashes and (rules.cover_any(plan.selected) or self.options.summary):
                raise ConfigError(plan.name_clashes[0])
            if self.options.dist_each:
                raise ConfigError("--dist each would pay for every trial on every worker. Drop it")
            conclusion.refuse_if_unfit(plan.trials, self.records.gaps(plan), rules, self.options)
        if plan.paid_again and not self.options.dry_run:
            raise ConfigError(plan.paid_again)
        self.note(plan.name_clashes)
        ids = [trial.id for trial in order] if is_ordered or rules.stop_early else None
        return AcceptedPlan(ids, rules.could_fail(plan.selected))

    @request
    def report_refusal(self, message: str, invalid: dict[str, InvalidFile]) -> None:
        """Take note that no trial will run. `invalid` holds the item that says why."""
        if not self.accepted and not self.refusal:
            self._take_plan(RunPlan())
        self.refusal = self.refusal or TrialError(Failure.CONFIG, message)
        # Python tests are still run, and their `run_agent` must not be paid for either.
        self.stop()
        self.records.invalid |= invalid

    def _take_plan(self, plan: RunPlan) -> None:
        self.plan = plan
        self.records.invalid |= plan.invalid
        self.note(plan.notes)
        conclusion.remove_earlier_summary(self.options)

    @property
    def planned(self) -> Mapping[str, PlannedTrial]:
        return self.plan.by_id

    @request
    def note(self, notes: list[str]) -> None:
        """Keep lines for the user. One that another worker has sent is dropped."""
        for note in notes:
            self._notes.setdefault(note, False)

    def take_notes(self) -> list[str]:
        """Return what the user should be told, each thing once."""
        with self.lock:
            notes = [note for note, is_shown in self._notes.items() if not is_shown]
            self._notes = dict.fromkeys(self._notes, True)
        return notes

    @request
    def is_gated(self, min_pass_rate: float | None) -> bool:
        return self.admission.rules.cover(min_pass_rate)

    # What trials share

    def pin(self, key: str, compute: Callable[[], str]) -> str:
        """Return one value for the whole run: that of the first trial to have computed it."""
        if key not in self._pins:
            self.pinned(key, compute())
        return self._pins[key]

    @request
    def pinned(self, key: str, proposal: str | None) -> str | None:
        if proposal is not None:
            self._pins.setdefault(key, proposal)
        return self._pins.get(key)

    @request
    def open_store(self, named: Path | None) -> None:
        """Raise if a store cannot be used, and learn from it what trials take and cost."""
        self.store(named)

    def store(self, named: Path | None) -> Store:
        """Return the store that a project names, or its default one. `--yb-store` wins."""
        root = self.options.store or named
        with self.lock:
            if root not in self._stores:
                self._stores[root] = Store([root]) if root else Store.of_project(self.project)
                for past in self._stores[root].history():
                    self.estimates.add(*past)
            return self._stores[root]

    @property
    def warnings(self) -> list[str]:
        return [warning for store in self._stores.values() for warning in store.warnings]

    @request
    def append_history(self, path: str, line: str, append: bool, once: bool) -> None:
        """With `once`, a result that the file has already is not added again."""
        write_line(
            self.options.started_in / Path(path).expanduser(), line, append=append, once=once
        )

    def deliver(self, run_folder: Path) -> None:
        """Bring a run folder's artifacts to the controller. Here they have no way to go."""

    # A trial, from its start to its end

    @request
    def begin(self, trial_id: str, agent: str | None) -> Refusal | None:
        """Ask just before a trial starts, since xdist hands out items early."""
        return self.admission.begin(trial_id, self.planned.get(trial_id), agent)

    @request
    def opened(self, trial_id: str, run_folder: Path, store: Path | None) -> None:
        if running := self.admission.running.get(trial_id):
            running.folder, running.store = run_folder, store

    @request
    def has_budget(self) -> bool:
        return self.budget.is_limited

    @request
    def admit(self, trial_id: str, key: TrialKey) -> float | None:
        """Return what the trial may spend, or None if it should ask again. Raise to refuse."""
        if self.admission.is_stopping:
            raise TrialError(Failure.BUDGET, "the run is stopping")
        self.admission.running[trial_id].budgeted_as = key
        return self.budget.admit(
            trial_id,
            key.setup,
            self.estimates.highest_usd(key.task, key.setup),
            self.estimates.most_spent(key.task, key.setup),
            sharers=len(self.admission.running),
        )

    @request
    def agent_failed(self, trial_id: str, agent: str, kind: Failure, was_called: bool) -> None:
        """Start no other trial of an agent whose login, quota or CLI has failed for good."""
        if trial_id in self.planned:
            self.admission.agent_failed(trial_id, agent, kind, was_called=was_called)

    @request
    def end(self, trial_id: str, results: dict[str, Any] | None, expense: Expense) -> None:
        """Take a trial's result and its cost."""
        if not (running := self.admission.running.get(trial_id)):
            return
        try:
            if results is None:
                return
            finished = Finished.of(TrialResult.from_json(results), running.folder)
            if trial_id not in self.planned:
                self.records.add_call(trial_id, finished.record)
                return
            self._record(finished)
            self._remember(finished.record, running.store, expense)
            if warning := self.records.warn_of_full_disk(finished, self.plan):
                self.note([warning])
        finally:
            self._release(trial_id, expense)

    def lose(self, trial_id: str, why: str) -> None:
        """Record a planned trial whose worker will not report back, unless it had ended."""
        with self.lock:
            self.admission.lost.add(trial_id)
            running = self.admission.running.get(trial_id)
            if trial_id not in self.records.unreported:
                folder = running.folder if running else None
                finished = Finished.lost(self.planned[trial_id], folder, why)
                self._record(finished)
                if running and folder:
                    self._remember(finished.record, running.store, Expense())
            if running:
                self._release(trial_id, Expense())

    def _record(self, finished: Finished) -> None:
        again = finished.record.id in self.records.by_id
        self.records.add(finished)
        self.admission.trial_ended(finished.record, again=again)

    def _remember(self, record: TrialRecord, store: Path | None, expense: Expense) -> None:
        """Add a trial to the run's record in the store, and to what later trials expect."""
        past = None
        if expense.seconds is not None:
            past = PastTrial(record.task, record.setup, expense.seconds, expense.usd)
            self.estimates.add(*past)
        # Scoring one old trial by hand is no run of the project's agents.
        if not self.options.rescore:
            self.store(store).record(self.info, record, past)

    def _release(self, trial_id: str, expense: Expense) -> None:
        """Charge a trial that is no longer running, and let go of any claim that it has left."""
        running = self.admission.running.pop(trial_id)
        self.budget.settle(trial_id, expense.usd, expense.at_least, whole=expense.is_whole)
        if (key := running.budgeted_as) and (spent := expense.usd or expense.at_least):
            self.estimates.add_spent(key.task, key.setup, spent)
        if running.folder:
            for store in self._stores.values():
                store.abandon(running.folder)

    # What pytest reports

    def item_failed(self, item_id: str, *, in_setup: bool) -> None:
        """Take note of a failed report of any item, a trial or not."""
        with self.lock:
            self.records.failed_ids.append(item_id)
            if 0 < self.options.max_failures <= len(self.records.failed_ids):
                self.stop()
            if in_setup and (file := self.records.invalid.pop(item_id, None)):
                self._record(Finished.invalid(item_id, file))

    def item_skipped(self, item_id: str) -> None:
        with self.lock:
            trial, refusal = self.planned.get(item_id), self.admission.refused.pop(item_id, None)
            if trial is None or item_id in self.records.by_id:
                return
            if refusal is NOT_NEEDED:
                self.records.not_needed.add(item_id)
            elif refusal and refusal.failure:
                record = empty_record(trial, "not_run", refusal.failure, refusal.reason)
                self._record(Finished(record))
            else:
                self.records.skipped.add(item_id)
                if not self.admission.is_stopping:
                    self.admission.withdraw(trial)

    def take(self, trial_id: str) -> Finished | None:
        """Hand a trial that has ended to the reports, once."""
        with self.lock:
            return self.records.unreported.pop(trial_id, None)

    # The end of the run

    def stop(self) -> None:
        """Start no more trials."""
        self.admission.is_stopping = True

    def take_the_rest(self) -> list[Finished]:
        """Wait briefly for the trials that still run, and return all that is not reported."""
        patience = time.monotonic() + _SECONDS_FOR_WORKERS_TO_STOP
        while self.admission.running and time.monotonic() < patience:
            time.sleep(0.05)
        with self.lock:
            for trial_id in self.admission.running.keys() & self.planned.keys():
                self.lose(trial_id, "the run was stopped")
            rest = list(self.records.unreported.values())
            self.records.unreported.clear()
        return rest

    def conclude(self, *, stopped: bool, failure_count: int) -> Conclusion:
        """Apply the gates and write the summary. The arguments are those of `SessionEnd`."""
        # A run that holds no trials must not replace an earlier summary with an empty one.
        if not self.accepted or self.refusal or self.options.preview:
            return Conclusion()
        if self.plan.has_nothing_to_compare:
            return Conclusion()
        with self.lock:
            rules = self.admission.final_rules()
            run = self.records.run(self.plan, rules, stopped=stopped)
            if not (run.shortfalls() or self.records.not_needed):
                for store in self._stores.values():
                    store.record_whole(self.info)
            end = SessionEnd(stopped, self.records.failed_ids, failure_count)
            return conclusion.conclude(run, rules, self.options, end)
