"""A trial's place in the store."""

from collections.abc import Callable
from pathlib import Path

from pytest_youbencha.controller.client import ControllerClient
from pytest_youbencha.controller.controller import StoredTrial
from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.results.store import Stage
from pytest_youbencha.workspace.run_folder import RunFolder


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
        self.is_complete = False
        """The store has the trial as it is, and its post hooks have run."""

    def find(self, fingerprint: str) -> StoredTrial | None:
        return self._client.find(self._trial, fingerprint)

    def fetch(self, stored: StoredTrial) -> tuple[TrialResult, Path]:
        """Return a stored trial's result, and the folder with a copy of its artifacts."""
        artifacts = self._folder.scratch / "stored" / stored.name
        self._client.fetch(stored, artifacts)
        return TrialResult.read(artifacts / "results.json"), artifacts

    def take_over(self, stored: StoredTrial, *, with_checks: bool) -> None:
        self._entry = stored.name
        self.is_complete = with_checks and stored.stage == "finished"

    def keep(self, fingerprint: str | None, stage: Stage) -> None:
        """Store the artifacts as they are now. A failure costs a warning, not the verdict."""
        try:
            self._client.deliver(self._folder)
            if not self._writes or self.is_complete:
                return
            if stage == "error":
                # An error never displaces paid work.
                self._client.keep(self._trial, self._folder, fingerprint or "none", stage, None)
                return
            self._entry = self._client.keep(
                self._trial, self._folder, fingerprint or "none", stage, self._entry
            )
        except TrialError as error:
            self._warn(f"this trial is not in the store: {error.message}")
