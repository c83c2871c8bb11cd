"""Decides which earlier work a trial may take, and keeps the trial's own work in the store."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Failure, TrialError, shown
from pytest_youbencha.core.redaction import Redactor
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.core.words import some
from pytest_youbencha.results.record import Outcome, TrialKey
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.sandbox import leftovers
from pytest_youbencha.store import identity, new_defaults
from pytest_youbencha.store.entries import Entry, Label, Stage
from pytest_youbencha.store.identity import Identity, key_of
from pytest_youbencha.store.store import Store
from pytest_youbencha.workspace.patches import read_patch
from pytest_youbencha.workspace.run_folder import MASKED_PATCH, RunFolder

Twins = Callable[[Trial, Mapping[str, str]], list[TrialKey]]
"""Given a trial and an identity, returns the run's trials that could have it, in a fixed order."""

SECRET_IS_GONE = new_defaults.Reason(
    "the change must be scored again, and a secret that was redacted from it is not set now",
    "To keep the work, set the variable to the value that it had. Release 1.0.0 kept no way back",
)

_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Earlier:
    """An agent's work that need not be paid for again."""

    result: TrialResult
    artifacts: Path
    is_scored: bool = False
    """Its verdict stands too."""
    unchanged_checks: frozenset[str] = frozenset()
    """Otherwise, the checks whose own inputs are as they were."""
    left_in: RunFolder | None = None
    """The folder of a run that broke off before it took the change. Its checkout has the work."""


@dataclass(frozen=True)
class Search:
    """What the search for earlier work needs from a trial that is ready to run."""

    identity: Identity
    agents: Sequence[Agent]
    redactor: Redactor
    deadline: Deadline
    twins: Twins
    may_pay_again: bool
    waiting: Callable[[], AbstractContextManager[object]]
    """Entered while another run works on the same trial."""
    read_killed_agent: Callable[[RunFolder, TrialResult], TrialResult | None]
    """Completes the result of a run that was killed at the moment that its agent exited."""


class StoredTrial:
    """One trial's dealings with the store. Each entry that it writes replaces its last one."""

    def __init__(
        self, trial: Trial, store: Store, folder: RunFolder, warn: Callable[[str], None]
    ) -> None:
        self._trial = trial
        self._key = key_of(trial)
        self._store = store
        self._folder = folder
        self._warn = warn
        self._label = Label()
        self._replaces: str | None = None
        self._stage: str | None = None
        """That of the entry which the next one replaces."""
        self._recovered: list[RunFolder] = []
        self._scored_by_hand: Entry | None = None
        self._is_up_to_date = False
        self.is_complete = False
        """The trial is reused whole, so its post hooks have run."""

    def earlier_work(self, search: Search) -> Earlier | None:
        """Return work from the store or from a run that broke off. With None the agent must run."""
        fingerprint = search.identity.fingerprint
        self._label = Label(fingerprint, search.identity.checks, new_defaults.names(self._trial))
        if not self._trial.reuse:
            # The claim leads a later run to this one's work. If it fails, `keep` will warn.
            with suppress(TrialError):
                self._store.claim(self._key, fingerprint, self._folder.path, exclusive=False)
            return None
        # A finished trial with today's checks needs no claim, so a read-only store serves it.
        entry = self._find(search)
        is_finished = entry and entry.stage == "finished" and _is_scored(entry, search.identity)
        if entry and is_finished and (earlier := self._take(entry, search)):
            return earlier
        broken_off = self._wait_for_claim(search)
        if (entry := self._find(search)) and (earlier := self._take(entry, search)):
            return earlier
        for folder in broken_off:
            if earlier := self._recover(folder, search):
                return earlier
        return None

    def score_by_hand(self, earlier: TrialResult, today: Identity) -> None:
        """Have the new score replace the stored one, if that work is still today's trial."""
        fingerprint = identity.fingerprint(earlier.trial.identity)
        if fingerprint != identity.fingerprint({**earlier.trial.identity, **today.facets}):
            return
        own = [
            entry for entry in self._store.find(self._key, fingerprint) if entry.key == self._key
        ]
        if own and own[0].record.run == earlier.trial.run:
            self._scored_by_hand = own[0]
            self._label = replace(own[0].label, checks=today.checks)

    def keep(self, stage: Stage) -> None:
        """Store the artifacts as they are now. A failure costs a warning, not the verdict."""
        if self._trial.rescore or self._is_up_to_date:
            return
        try:
            if stage == "error":
                # An error never displaces paid work.
                self._store.keep(self._folder.path, self._label, stage, None)
                return
            self._replaces = self._store.keep(self._folder.path, self._label, stage, self._replaces)
        except TrialError as error:
            self._warn(f"this trial is not in the store: {error.message}")
            return
        self._stage = stage
        self.forget_unstored_work()
        if self._trial.delete_workspace:
            for folder in self._recovered:
                with suppress(OSError):
                    folder.remove_sources()

    def finish(self, outcome: Outcome) -> None:
        """Store the trial with its outcome."""
        if outcome == "error" and self._stage == "acted" and self._has_paid_verdict():
            # The next run need not ask that judge again.
            self.keep("acted")
        self.keep("error" if outcome == "error" else "finished")
        entry = self._scored_by_hand
        if entry is None or outcome not in ("passed", "failed"):
            return
        # Post hooks that have not run for this trial yet are still due.
        stage: Stage = "finished" if entry.stage == "finished" else "checked"
        try:
            self._store.keep(self._folder.path, self._label, stage, entry.folder)
        except TrialError as error:
            self._warn(f"this score could not replace the stored one: {error.message}")
            return
        before = entry.record.outcome
        was = "had no verdict" if before == "error" else f"was '{before}'"
        self._warn(f"this score, '{outcome}', replaces the one in the store, which {was}")

    def forget_unstored_work(self) -> None:
        for folder in (self._folder, *self._recovered):
            with suppress(OSError):
                folder.unstored_work.unlink()

    def release(self) -> None:
        """Give up the claim, unless the next run needs it to find work that is not stored."""
        if not any(folder.unstored_work.exists() for folder in (self._folder, *self._recovered)):
            with suppress(TrialError):
                self._store.release(self._folder.path)

    def _has_paid_verdict(self) -> bool:
        """Say whether a judge gave a verdict that the trial's error does not put in doubt."""
        try:
            result = TrialResult.read(self._folder.results)
        except ConfigError:
            return False
        if result.trial.failure not in (Failure.NO_VERDICT, Failure.TIMEOUT, Failure.INTERRUPTED):
            return False
        verdicts = [check for check in result.evaluators if check.status in ("passed", "failed")]
        return result.agent_finished and any(check.cost for check in verdicts)

    def _find(self, search: Search) -> Entry | None:
        entries = self._store.find(self._key, search.identity.fingerprint)
        return next(filter(self._store.verify, share_of(self._trial, entries, search.twins)), None)

    def _take(self, entry: Entry, search: Search) -> Earlier | None:
        facets = search.identity.facets
        artifacts = self._store.fetch(entry, self._folder.scratch / "stored")
        result = TrialResult.read(artifacts / "results.json")
        if not result.change or not is_same_task(self._trial, result):
            return None
        is_scored = _is_scored(entry, search.identity)
        if not self._still_holds(result, facets):
            return None
        if reason := why_outdated(self._trial, search.agents, artifacts):
            self._warn(f"the agent ran again, because in the stored trial {reason}")
            return None
        if not is_scored and not self._can_replay(result, artifacts, search):
            return None
        self._replaces, self._stage = entry.folder, entry.stage
        self._label = replace(self._label, defaults=entry.label.defaults)
        self.is_complete = self._is_up_to_date = is_scored and entry.stage == "finished"
        if unrecorded := identity.programs(facets) - identity.programs(result.trial.identity):
            # A second entry will say which programs count from now on.
            self._replaces, self._is_up_to_date = None, False
            self._warn(
                f"the stored trial does not say which {some(sorted(unrecorded))} it used, and is "
                f"taken to have used today's. If that was upgraded since, run with --yb-fresh"
            )
        return Earlier(result, artifacts, is_scored, _unchanged_checks(entry, search.identity))

    def _wait_for_claim(self, search: Search) -> list[RunFolder]:
        """Wait until no other run works on this trial. Return the folders of broken-off runs."""
        fingerprint, own = self._label.fingerprint, self._folder.path
        left = self._store.claim(self._key, fingerprint, own, exclusive=True)

        def must_wait() -> bool:
            # A worker may outlive its controller, and still be writing.
            return left is None or any(RunFolder(path).in_use() for path in left)

        if must_wait():
            with search.waiting():
                while must_wait():
                    if search.deadline.cancelled:
                        cause = "stopped while another run worked on this trial"
                        raise TrialError(Failure.INTERRUPTED, cause)
                    time.sleep(_POLL_SECONDS)
                    if left is None:
                        left = self._store.claim(self._key, fingerprint, own, exclusive=True)
        # Release 1.1.0 wrote these paths from the project's root.
        return [RunFolder(self._trial.task.project / path.expanduser()) for path in left or ()]

    def _recover(self, folder: RunFolder, search: Search) -> Earlier | None:
        """Return what an agent finished in a run that broke off before it could store that."""
        if not folder.results.exists():
            return None
        result: TrialResult | None = TrialResult.read(folder.results)
        if result and not result.steps:
            result = search.read_killed_agent(folder, result)
        if not result or not folder.unstored_work.exists():
            return None
        if not self._still_holds(result, search.identity.facets):
            return None
        leftovers.tidy_up()
        if not result.change and not folder.modified.is_dir():
            return None
        if not self._can_replay(result, folder.artifacts, search):
            return None
        self._recovered.append(folder)
        self._warn(f"the agent's work was recovered from {shown(folder.path)}, which broke off")
        return Earlier(result, folder.artifacts, left_in=None if result.change else folder)

    def _still_holds(self, earlier: TrialResult, facets: Mapping[str, str]) -> bool:
        """Compare what is no part of the fingerprint and can still affect the work."""
        stored = earlier.trial.identity
        programs = identity.programs(facets) & identity.programs(stored)
        if any(facets[name] != stored[name] for name in programs):
            self._warn("the agent's program has changed since the stored trial, so it ran again")
            return False
        return fits_timeout(self._trial, facets, earlier)

    def _can_replay(self, earlier: TrialResult, artifacts: Path, search: Search) -> bool:
        if has_whole_patch(earlier, artifacts, search.redactor):
            return True
        if not search.may_pay_again:
            raise ConfigError(
                f"the agent would be paid for again, because {SECRET_IS_GONE.cause}. "
                f"{SECRET_IS_GONE.how_to_keep}. To pay, add {new_defaults.PAY_AGAIN}"
            )
        self._warn("the stored patch was redacted, and its secret is gone, so the agent ran again")
        return False


def share_of(trial: Trial, entries: Sequence[Entry], twins: Twins) -> list[Entry]:
    """Return those of the entries with one fingerprint that a trial may take, best first.

    Trials of a run that have equal content never share an agent's work. Each takes what is stored
    under its own name, and the rest is dealt out in order. Every worker and shard agrees on that.
    """
    own = key_of(trial)
    if all(entry.key == own for entry in entries):
        return list(entries)
    keys = list(dict.fromkeys([*twins(trial, entries[0].record.identity), own]))
    shares: dict[TrialKey, list[Entry]] = {}
    taken: set[str] = set()
    for key in keys:
        shares[key] = [e for e in entries if e.key == key and e.record.run not in taken]
        taken.update(entry.record.run for entry in shares[key])
    # What a task has stored under another setup's name stays with that task.
    for any_task in (False, True):
        for key in (key for key in keys if not shares[key]):
            for entry in entries:
                if entry.record.run not in taken and (any_task or entry.key.task == key.task):
                    shares[key] = [entry]
                    taken.add(entry.record.run)
                    break
    return shares[own]


def is_same_task(trial: Trial, earlier: TrialResult) -> bool:
    """Say whether stored work is that of this task, which may have been renamed or moved.

    Scripts can read files beside a suite that no fingerprint sees, so another suite's is no use.
    """
    task = trial.task
    file = task.project / earlier.test_case.config_file
    return earlier.trial.task == task.name or not file.exists() or file.samefile(task.file)


def fits_timeout(trial: Trial, facets: Mapping[str, str], earlier: TrialResult) -> bool:
    """Say whether the agent would have ended as it did under today's timeout."""
    if earlier.trial.identity.get(identity.TIMEOUT) == facets.get(identity.TIMEOUT):
        return True
    limits = filter(None, (trial.timeout_s, trial.agent_timeout_s))
    took = (earlier.metrics.agent_duration_ms or 0) / 1000
    return earlier.agent.status != "timeout" and all(took < limit for limit in limits)


def why_outdated(trial: Trial, agents: Sequence[Agent], artifacts: Path) -> str | None:
    """Return why an agent would work otherwise today than in stored artifacts, if it would.

    A corrected adapter changes no fingerprint, so only the trials that its fault touched run again.
    """
    for step, agent in zip(trial.setup.steps, agents, strict=True):
        if reason := agent.why_outdated(artifacts / trial.setup.output_of(step), trial.sandbox):
            return reason
    return None


def has_whole_patch(earlier: TrialResult, artifacts: Path, redactor: Redactor) -> bool:
    """Say whether a change can be put into a checkout as the agent wrote it."""
    if not earlier.change or not earlier.change.redacted:
        return True
    return unmasked_patch(artifacts, redactor) is not None


def unmasked_patch(artifacts: Path, redactor: Redactor) -> bytes | None:
    """Return a redacted patch as the agent wrote it, or None if its secrets are not known now."""
    path = artifacts / MASKED_PATCH
    return redactor.restore(read_patch(path)) if path.is_file() else None


def _is_scored(entry: Entry, today: Identity) -> bool:
    stored = entry.record.identity.get(identity.CHECKS)
    return entry.stage != "acted" and stored == today.facets[identity.CHECKS]


def _unchanged_checks(entry: Entry, today: Identity) -> frozenset[str]:
    """Return the names of the checks whose inputs are those that the entry was scored with."""
    if stored := entry.label.checks:
        return frozenset(name for name, value in today.checks.items() if stored.get(name) == value)
    return today.earlier_revisions.get(entry.record.identity.get(identity.CHECKS, ""), frozenset())
