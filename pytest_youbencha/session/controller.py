"""The one owner of a run's plan, admission, records, budget, stores and gate.

Methods marked `@request` serve workers, which reach them through `ControllerClient` from any thread
or machine. The others serve the pytest process that the user started.
"""

import base64
import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_youbencha.analysis.rules import Rules
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.results.claims import Claim
from pytest_youbencha.results.history import write_line
from pytest_youbencha.results.record import PlannedTrial, TrialRecord
from pytest_youbencha.results.store import Stage, Store, artifact_files, default_store
from pytest_youbencha.session import gating
from pytest_youbencha.session.admission import NOT_NEEDED, REPEATED, STOPPING, Admission, Refusal
from pytest_youbencha.session.budget import Budget
from pytest_youbencha.session.dealing import dealing_order
from pytest_youbencha.session.estimates import Estimates
from pytest_youbencha.session.gating import Conclusion, SessionEnd
from pytest_youbencha.session.options import Options
from pytest_youbencha.session.plan import AcceptedPlan, InvalidFile, RunPlan
from pytest_youbencha.session.records import Finished, Records, empty_record
from pytest_youbencha.session.space import SpaceForecast
from pytest_youbencha.session.wire import request
from pytest_youbencha.workspace.patches import is_redacted
from pytest_youbencha.workspace.run_folder import MASKED_PATCH, RunFolder

CHUNK_BYTES = 1 << 20
_SECONDS_FOR_WORKERS_TO_STOP = 15


@dataclass(frozen=True)
class StoredTrial:
    """An entry of the store, which `ControllerClient.fetch` copies."""

    name: str
    stage: str
    identity: dict[str, str]
    artifacts: str
    """The folder on the controller's disk."""
    files: list[str]
    is_redacted_for_good: bool
    """A secret is missing from its patch, and no copy can restore it. Release 1.0.0 kept none."""


class Controller:
    def __init__(self, project: Path, started_in: Path, options: Options) -> None:
        self.project = project
        self.started_in = started_in
        self.options = options
        self.lock = threading.RLock()

        self.has_plan = False
        self.plan = RunPlan()
        self.planned: dict[str, PlannedTrial] = {}
        self.calls_of_tests: dict[str, list[TrialRecord]] = {}
        """The agent runs of each Python test. Their ids are the test's, with `#` and a number."""
        self.order: list[str] | None = None
        """The ids of the trials in the order in which they must start, if that matters."""
        self.rules = Rules(max_errors=options.max_errors)
        self.refusal: TrialError | None = None
        """Why the plan was not accepted."""
        self._invalid: dict[str, InvalidFile] = {}
        self._notes: list[str] = []
        self._noted: set[str] = set()

        self.running: dict[str, Path | None] = {}
        """The trials that have begun, with their run folders here."""
        self._records = Records(options)
        self._admission = Admission(self.rules, self._records.by_id)
        self._refused: dict[str, Refusal] = {}
        """The planned trials that were refused, until pytest reports them as skipped."""
        self._unreported: dict[str, Finished] = {}
        self._lost: set[str] = set()
        self.failed_ids: list[str] = []
        self._stopping = False

        self.budget = None if options.budget is None else Budget(options.budget)
        self.estimates = Estimates()
        self.spent_usd = 0.0
        self.all_spending_known = True
        self._budgeted: dict[str, tuple[str, str]] = {}
        """The task and setup of each trial that has asked the budget."""

        self._stores: dict[Path, Store] = {}
        self._claims: dict[str, Claim] = {}
        self._space = SpaceForecast()
        self._pins: dict[str, str] = {}

    # The plan

    @request
    def accept_plan(self, plan: RunPlan) -> AcceptedPlan:
        """Raise to refuse the plan. Every worker gets the same answer."""
        if not self.has_plan:
            self._take_plan(plan)
            try:
                for store in plan.stores:
                    self.store(store)
                order = plan.due
                has_variants = any(trial.control for trial in order)
                if self.budget or self.options.stop_early or has_variants:
                    order = dealing_order(order)
                self.rules = self._admission.rules = gating.rules_for(self.options, order)
                gating.refuse_if_unfit(plan, self.rules, self.options, self._records.gaps)
            except TrialError as refusal:
                self.refusal = refusal
            else:
                self.note(plan.name_clashes)
                if self.budget or self.rules.stop_early or has_variants:
                    self.order = [trial.id for trial in order]
        if self.refusal:
            raise self.refusal
        return AcceptedPlan(self.order, self.rules.could_fail(self.plan.selected))

    @request
    def report_refusal(self, message: str, invalid: dict[str, InvalidFile]) -> None:
        """Take note that no trial will run. `invalid` holds the item that says why."""
        if not self.has_plan:
            self._take_plan(RunPlan())
        self.refusal = self.refusal or TrialError(Failure.CONFIG, message)
        self._invalid |= invalid

    def _take_plan(self, plan: RunPlan) -> None:
        self.has_plan = True
        self.plan = plan
        self.planned = {trial.id: trial for trial in plan.trials}
        self._invalid |= plan.invalid
        self.note(plan.notes)
        gating.remove_earlier_summary(self.options)

    @request
    def note(self, notes: list[str]) -> None:
        """Keep lines for the user. One that another worker has sent is dropped."""
        self._notes += (note for note in dict.fromkeys(notes) if note not in self._noted)
        self._noted.update(notes)

    def take_notes(self) -> list[str]:
        """Return what the user should be told about the plan, each thing once."""
        with self.lock:
            notes, self._notes = self._notes, []
        return notes

    @request
    def is_gated(self, min_pass_rate: float | None) -> bool:
        return self.rules.cover(min_pass_rate)

    @request
    def recall_pin(self, key: str) -> str | None:
        return self._pins.get(key)

    @request
    def propose_pin(self, key: str, value: str) -> str:
        return self._pins.setdefault(key, value)

    # Admission and budget

    @request
    def begin(self, trial_id: str, agent: str | None) -> Refusal | None:
        """`agent` is as for `Admission.refusal`."""
        if trial_id in self._lost or trial_id in self.running:
            return REPEATED
        if self._stopping:
            return STOPPING
        self._refused.pop(trial_id, None)
        trial = self.planned.get(trial_id)
        if trial and (refusal := self._admission.refusal(trial, agent)):
            self._refused[trial_id] = refusal
            return refusal
        self.running[trial_id] = None
        return None

    @request
    def agent_failed(self, trial_id: str, agent: str, kind: Failure, was_called: bool) -> None:
        """Start no other trial of an agent whose login, quota or CLI has failed for good."""
        if trial_id in self.planned:
            self._admission.agent_failed(trial_id, agent, kind, was_called=was_called)

    def chances_of_running(self, trial_ids: list[str]) -> list[float] | None:
        return self._admission.chances_of_running([self.planned[each] for each in trial_ids])

    @request
    def opened(self, trial_id: str, folder: str) -> None:
        if trial_id in self.running:
            self.running[trial_id] = self.path(folder)

    @request
    def admit(self, trial_id: str, task: str, setup: str) -> float | None:
        """Return what the trial may spend, or None if it should ask again. Raise to refuse."""
        assert self.budget
        if self._stopping:
            raise TrialError(Failure.BUDGET, "the run is stopping")
        self._budgeted[trial_id] = task, setup
        return self.budget.admit(
            trial_id,
            setup,
            self.estimates.highest_usd(task, setup),
            self.estimates.most_spent(task, setup),
            sharers=max(1, len(self.running)),
        )

    @request
    def settle(self, trial_id: str, usd: float | None, at_least: float, whole: bool) -> None:
        self.spent_usd += at_least if usd is None else usd
        self.all_spending_known &= usd is not None
        if self.budget and (cell := self._budgeted.pop(trial_id, None)):
            if spent := usd or at_least:
                self.estimates.add_spent(*cell, spent)
            self.budget.settle(trial_id, usd, at_least, whole=whole)

    @request
    def learn(
        self, store: str | None, task: str, setup: str, seconds: float, usd: float | None
    ) -> None:
        self.estimates.add(task, setup, seconds, usd)
        self.store(store).note_history(task, setup, seconds, usd)

    # Records

    @request
    def end(self, trial_id: str, results: dict[str, Any] | None) -> None:
        """A Python test gives its own verdict, so its agent runs are shown and not counted."""
        # Imported here, so that collecting does not wait for the model.
        from pytest_youbencha.results.result import TrialResult

        if results and trial_id in self.running:
            finished = Finished.of(TrialResult.from_json(results), self.running[trial_id])
            if trial_id in self.planned:
                self._record(finished)
                self._watch_the_disk(finished)
            else:
                test_id = trial_id.rpartition("#")[0]
                self.calls_of_tests.setdefault(test_id, []).append(finished.record)
        self._abandon_claim(trial_id)
        self.running.pop(trial_id, None)

    def _watch_the_disk(self, finished: Finished) -> None:
        if finished.folder and not finished.record.reused:
            left = len(self.plan.due) - len(self._records.by_id)
            if warning := self._space.after_trial(finished.folder, left):
                self._notes.append(warning)

    def _record(self, finished: Finished) -> None:
        record = finished.record
        again = record.id in self._records.by_id
        self._records.by_id[record.id] = record
        self._unreported[record.id] = finished
        self._admission.trial_ended(record, again=again)

    def item_failed(self, item_id: str, *, in_setup: bool) -> None:
        """Take note of a failed report of any item, a trial or not."""
        with self.lock:
            self.failed_ids.append(item_id)
            self._stopping |= 0 < self.options.max_failures <= len(self.failed_ids)
            if in_setup and (file := self._invalid.pop(item_id, None)):
                record = TrialRecord(
                    item_id,
                    file.task,
                    setup="",
                    attempt=1,
                    outcome="error",
                    cost_usd=0.0,
                    failure=Failure.CONFIG,
                    message=file.message,
                )
                self._record(Finished(record))

    def item_skipped(self, item_id: str) -> None:
        with self.lock:
            trial, refusal = self.planned.get(item_id), self._refused.pop(item_id, None)
            if trial is None or item_id in self._records.by_id:
                return
            if refusal is NOT_NEEDED:
                self._records.not_needed.add(item_id)
            elif refusal and refusal.failure:
                record = empty_record(trial, "not_run", refusal.failure, refusal.reason)
                self._record(Finished(record))
            else:
                self._records.skipped.add(item_id)
                if not self._stopping:
                    self._admission.withdraw(trial)

    def peek(self, trial_id: str) -> Finished | None:
        """Return a trial that has ended, if nobody has reported it yet."""
        return self._unreported.get(trial_id)

    def take(self, trial_id: str) -> Finished | None:
        """Hand a trial that has ended to the reports, once."""
        with self.lock:
            return self._unreported.pop(trial_id, None)

    def lose(self, trial_id: str, why: str) -> None:
        """Record a planned trial whose worker will not report back, unless it had ended."""
        with self.lock:
            self._lost.add(trial_id)
            self._abandon_claim(trial_id)
            if trial_id in self.running:
                self.settle(trial_id, None, 0.0, False)
            folder = self.running.pop(trial_id, None)
            if trial_id not in self._unreported:
                self._record(Finished.lost(self.planned[trial_id], folder, why))

    # The end of the run

    def stop(self) -> None:
        """Start no more trials."""
        with self.lock:
            self._stopping = True

    def take_the_rest(self) -> list[Finished]:
        """Wait briefly for the trials that still run, and return all that is not reported."""
        patience = time.monotonic() + _SECONDS_FOR_WORKERS_TO_STOP
        while self.running and time.monotonic() < patience:
            time.sleep(0.05)
        with self.lock:
            for trial_id in self.running.keys() & self.planned.keys():
                self.lose(trial_id, "the run was stopped")
            rest = list(self._unreported.values())
            self._unreported.clear()
        return rest

    def conclude(self, *, stopped: bool, failure_count: int) -> Conclusion:
        """Apply the gates and write the summary. The arguments are those of `SessionEnd`."""
        # A run that holds no trials must not replace an earlier summary with an empty one.
        if not self.has_plan or self.refusal or self.options.preview:
            return Conclusion()
        if self.plan.has_nothing_to_compare:
            return Conclusion()
        with self.lock:
            rules = self._admission.final_rules()
            run = self._records.run(self.plan, rules, stopped=stopped)
            end = SessionEnd(stopped, self.failed_ids, failure_count)
            return gating.conclude(run, rules, self.options, end)

    # Stores and files

    def path(self, portable: str) -> Path:
        """Return this machine's path for one that a client sent."""
        return self.project / Path(portable).expanduser()

    def store(self, named: str | None) -> Store:
        root = self.options.store or (self.path(named) if named else default_store(self.project))
        with self.lock:
            if root not in self._stores:
                self._stores[root] = Store(root)
                for past in self._stores[root].history():
                    self.estimates.add(*past)
            return self._stores[root]

    @property
    def warnings(self) -> list[str]:
        return [warning for store in self._stores.values() for warning in store.warnings]

    @request
    def open_store(self, store: str | None) -> None:
        self.store(store)

    @request
    def find(self, store: str | None, cell: str, fingerprint: str) -> StoredTrial | None:
        entry = self.store(store).find(cell, fingerprint)
        if entry is None:
            return None
        files = [name for name, _ in artifact_files(entry.artifacts)]
        identity = dict(entry.record().identity)
        for_good = MASKED_PATCH not in files and is_redacted(RunFolder(entry.path).patch)
        return StoredTrial(
            entry.path.name, entry.stage, identity, str(entry.artifacts), files, for_good
        )

    @request
    def stored_identities(self, store: str | None, cell: str) -> list[dict[str, str]]:
        """Return the identity of each of a cell's entries that could be reused."""
        entries = self.store(store).entries(cell)
        usable = [entry for entry in entries if entry.stage != "error" and entry.is_sound()]
        return [dict(entry.record().identity) for entry in usable]

    @request
    def claim(
        self,
        trial_id: str,
        store: str | None,
        cell: str,
        fingerprint: str,
        folder: str,
        exclusive: bool,
    ) -> list[str] | None:
        """Return the run folders of runs that broke off, or None if the trial should ask again."""
        claim = self.store(store).claim(cell, fingerprint, folder, exclusive=exclusive)
        if claim is None:
            return None
        self._claims[trial_id] = claim
        return list(claim.abandoned.values())

    @request
    def release(self, trial_id: str) -> None:
        if claim := self._claims.pop(trial_id, None):
            claim.release()

    def _abandon_claim(self, trial_id: str) -> None:
        if claim := self._claims.pop(trial_id, None):
            claim.abandon()

    @request
    def keep(
        self, store: str | None, folder: str, fingerprint: str, stage: Stage, replaces: str | None
    ) -> str:
        artifacts = RunFolder(self.path(folder)).artifacts
        return self.store(store).keep(artifacts, fingerprint, stage, replaces)

    @request
    def append_history(self, path: str, line: str, append: bool, once: bool) -> None:
        write_line(self.started_in / Path(path).expanduser(), line, append=append, once=once)

    @request
    def read_chunk(self, path: str, offset: int) -> str:
        with open(path, "rb") as file:
            return base64.b64encode(os.pread(file.fileno(), CHUNK_BYTES, offset)).decode()

    @request
    def write_chunk(self, folder: str, name: str, data: str, first: bool, last: bool) -> None:
        target = RunFolder.receive(self.path(folder)).artifacts / name
        draft = target.with_name(f".{target.name}.arriving")
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb" if first else "ab") as file:
            file.write(base64.b64decode(data))
        if last:
            os.replace(draft, target)
