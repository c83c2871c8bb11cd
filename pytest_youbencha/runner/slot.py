"""A trial's place in the store."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.results.record import Outcome
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.results.store import Stage
from pytest_youbencha.session.client import ControllerClient
from pytest_youbencha.session.controller import StoredTrial
from pytest_youbencha.workspace.run_folder import RunFolder

_POLL_SECONDS = 0.2


class StoreSlot:
    """Each entry that a trial writes replaces its last one, or the one that it took over."""

    def __init__(
        self,
        trial: Trial,
        client: ControllerClient,
        folder: RunFolder,
        warn: Callable[[str], None],
        *,
        writes: bool,
    ) -> None:
        self._trial = trial
        self._client = client
        self._folder = folder
        self._warn = warn
        self._writes = writes
        self._entry: str | None = None
        self._claimed_by: str | None = None
        self._sources = [folder]
        """The run folders whose work this trial will store."""
        self._outscored: tuple[StoredTrial, str, Outcome] | None = None
        self._needs_writing = True
        self.is_complete = False
        """The store has the trial as it is, and its post hooks have run."""

    def find(self, fingerprint: str) -> StoredTrial | None:
        return self._client.find(self._trial, fingerprint)

    def fetch(self, stored: StoredTrial) -> tuple[TrialResult, Path]:
        """Return a stored trial's result, and the folder with a copy of its artifacts."""
        artifacts = self._folder.scratch / "stored" / stored.name
        self._client.fetch(stored, artifacts)
        return TrialResult.read(artifacts / "results.json"), artifacts

    def leave_trace(self, trial_id: str, fingerprint: str) -> None:
        """Let a later run find this one's work, for a trial that does not itself reuse any."""
        # If the store cannot be written, `keep` warns of it.
        with suppress(TrialError):
            self._client.claim(trial_id, self._trial, self._folder, fingerprint, exclusive=False)
            self._claimed_by = trial_id

    def claim(
        self, trial_id: str, fingerprint: str, deadline: Deadline, on_wait: Callable[[], None]
    ) -> list[RunFolder]:
        """Wait until no other run works on this trial. Return the folders of broken-off runs."""
        waited = False
        while True:
            left = self._client.claim(
                trial_id, self._trial, self._folder, fingerprint, exclusive=True
            )
            if left is not None:
                break
            if not waited:
                waited = True
                on_wait()
            _pause(deadline)
        # A worker may outlive its controller, and still be writing.
        while any(folder.in_use() for folder in left):
            _pause(deadline)
        self._claimed_by = trial_id
        return left

    def take_over(self, stored: StoredTrial, *, with_checks: bool) -> None:
        self._entry = stored.name
        self.is_complete = with_checks and stored.stage == "finished"
        self._needs_writing = not self.is_complete

    def store_anew(self) -> None:
        """Write an entry beside the one taken over, as this trial knows more than that does."""
        self._entry, self._needs_writing = None, True

    def recover_from(self, folder: RunFolder) -> None:
        self._sources.append(folder)

    def keep(self, fingerprint: str | None, stage: Stage) -> None:
        """Store the artifacts as they are now. A failure costs a warning, not the verdict."""
        client, trial, folder = self._client, self._trial, self._folder
        try:
            client.deliver(folder)
            if not (self._writes and self._needs_writing):
                return
            if stage == "error":
                # An error never displaces paid work.
                client.keep(trial, folder, fingerprint or "none", stage, None)
                return
            self._entry = client.keep(trial, folder, fingerprint or "none", stage, self._entry)
        except TrialError as error:
            self._warn(f"this trial is not in the store: {error.message}")
            return
        self.forget_unstored_work()
        if trial.delete_workspace:
            for recovered in self._sources[1:]:
                with suppress(OSError):
                    recovered.remove_sources()

    def forget_unstored_work(self) -> None:
        for folder in self._sources:
            with suppress(OSError):
                folder.unstored_work.unlink()

    def release(self) -> None:
        """Give up the claim, unless the next run needs it to find work that is not stored."""
        unstored = any(folder.unstored_work.exists() for folder in self._sources)
        if self._claimed_by and not unstored:
            self._client.release(self._claimed_by)

    def score_again(self, stored: StoredTrial, fingerprint: str, outcome: Outcome) -> None:
        """Take note that the work being scored by hand is that of a stored trial."""
        self._outscored = stored, fingerprint, outcome

    def replace_score(self, outcome: Outcome) -> None:
        """Put a verdict that was given by hand in the place of the stored one, and say so."""
        if self._outscored is None or outcome not in ("passed", "failed"):
            return
        stored, fingerprint, before = self._outscored
        # Post hooks that have not run for this trial yet are still due.
        stage: Stage = "finished" if stored.stage == "finished" else "checked"
        try:
            self._client.deliver(self._folder)
            self._client.keep(self._trial, self._folder, fingerprint, stage, stored.name)
        except TrialError as error:
            self._warn(f"this score could not replace the stored one: {error.message}")
            return
        was = "had no verdict" if before == "error" else f"was '{before}'"
        self._warn(f"this score, '{outcome}', replaces the one in the store, which {was}")


def _pause(deadline: Deadline) -> None:
    if deadline.cancelled:
        raise TrialError(Failure.INTERRUPTED, "stopped while another run worked on this trial")
    time.sleep(_POLL_SECONDS)
