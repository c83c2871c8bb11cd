"""A worker's way to the controller, which may share no disk with it."""

import base64
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar, TypeVarTuple

from pytest_youbencha.core.errors import Failure
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.results.store import Stage, artifact_files, cell_of
from pytest_youbencha.session import wire
from pytest_youbencha.session.admission import Refusal
from pytest_youbencha.session.controller import CHUNK_BYTES, Controller, StoredTrial
from pytest_youbencha.session.options import Options
from pytest_youbencha.session.plan import AcceptedPlan, InvalidFile, RunPlan
from pytest_youbencha.workspace.run_folder import RunFolder

if TYPE_CHECKING:
    from pytest_youbencha.results.result import TrialResult

_Arguments = TypeVarTuple("_Arguments")
_Answer = TypeVar("_Answer")


class ControllerClient:
    """Every method raises TrialError when the controller refuses, fails or is gone."""

    def __init__(self, transport: wire.Transport, project: Path, *, same_disk: bool) -> None:
        self._transport = transport
        self._project = project
        self._same_disk = same_disk
        self._pins: dict[str, str] = {}
        self._folders: dict[str, Path] = {}
        """The run folder of each trial that has not ended."""
        self._delivered: dict[Path, dict[str, tuple[int, int]]] = {}
        """By run folder, the size and time of each artifact when it was last sent."""

    @classmethod
    def local(cls, controller: Controller) -> Self:
        return cls(wire.direct(controller), controller.project, same_disk=True)

    @classmethod
    def standalone(cls, project: Path) -> Self:
        """Return a client with a controller of its own, for a trial that is part of no run."""
        return cls.local(Controller(project, Path.cwd(), Options()))

    def _call(
        self, method: Callable[[Controller, *_Arguments], _Answer], *arguments: *_Arguments
    ) -> _Answer:
        answer: _Answer = self._transport(method, arguments)
        return answer

    def send_plan(self, plan: RunPlan) -> AcceptedPlan:
        return self._call(Controller.accept_plan, plan)

    def note(self, notes: list[str]) -> None:
        self._call(Controller.note, notes)

    def report_refusal(self, message: str, invalid: dict[str, InvalidFile]) -> None:
        self._call(Controller.report_refusal, message, invalid)

    def is_gated(self, trial: Trial) -> bool:
        return self._call(Controller.is_gated, trial.task.min_pass_rate)

    def pin(self, key: str, compute: Callable[[], str]) -> str:
        """Return one value for the whole run: that of the first worker to have computed it."""
        if key not in self._pins:
            value = self._call(Controller.recall_pin, key)
            if value is None:
                value = self._call(Controller.propose_pin, key, compute())
            self._pins[key] = value
        return self._pins[key]

    def begin(self, trial_id: str, agent: str | None = None) -> Refusal | None:
        """Ask just before a trial starts, since xdist hands out items early."""
        return self._call(Controller.begin, trial_id, agent)

    def agent_failed(self, trial_id: str, agent: str, kind: Failure, *, was_called: bool) -> None:
        self._call(Controller.agent_failed, trial_id, agent, kind, was_called)

    def opened(self, trial_id: str, folder: RunFolder) -> None:
        self._folders[trial_id] = folder.path
        self._call(Controller.opened, trial_id, self._portable(folder.path))

    def admit(self, trial_id: str, trial: Trial) -> float | None:
        """Return what the trial may spend, or None if it should ask again shortly."""
        return self._call(Controller.admit, trial_id, trial.task.name, trial.setup.id)

    def settle(self, trial_id: str, usd: float | None, at_least: float, *, whole: bool) -> None:
        """Report what a trial cost. `whole` means that it ran to its end."""
        self._call(Controller.settle, trial_id, usd, at_least, whole)

    def learn(self, trial: Trial, seconds: float, usd: float | None) -> None:
        """Report what to expect of the next trial of this task and setup."""
        store = self.store_of(trial)
        self._call(Controller.learn, store, trial.task.name, trial.setup.id, seconds, usd)

    def end(self, trial_id: str, result: "TrialResult | None") -> None:
        if folder := self._folders.pop(trial_id, None):
            self._delivered.pop(folder, None)
        self._call(Controller.end, trial_id, result.to_json() if result else None)

    def append_history(self, path: str, line: str, append: bool, *, once: bool = False) -> None:
        """With `once`, a result that the file has already is not added again."""
        self._call(Controller.append_history, path, line, append, once)

    def store_of(self, trial: Trial) -> str | None:
        """Return the name by which the controller knows a trial's store."""
        return self._portable(trial.store) if trial.store else None

    def open_store(self, trial: Trial) -> None:
        self._call(Controller.open_store, self.store_of(trial))

    def find(self, trial: Trial, fingerprint: str) -> StoredTrial | None:
        for cell in _cells_to_search(trial):
            if stored := self._call(Controller.find, self.store_of(trial), cell, fingerprint):
                return stored
        return None

    def stored_identities(self, trial: Trial) -> list[dict[str, str]]:
        store, found = self.store_of(trial), []
        for cell in _cells_to_search(trial):
            found += self._call(Controller.stored_identities, store, cell)
        return found

    def claim(
        self, trial_id: str, trial: Trial, folder: RunFolder, fingerprint: str, *, exclusive: bool
    ) -> list[RunFolder] | None:
        """Say that this run works on a trial, and return the folders of runs that broke off.

        Return None if the claim should be `exclusive` and another run is working on the trial.
        """
        store, where = self.store_of(trial), self._portable(folder.path)
        left = self._call(
            Controller.claim, trial_id, store, _cell(trial), fingerprint, where, exclusive
        )
        if left is None:
            return None
        return [RunFolder(self._project / Path(path).expanduser()) for path in left]

    def release(self, trial_id: str) -> None:
        """End a claim that no later run needs. Any other is left behind when its trial ends."""
        self._call(Controller.release, trial_id)

    def keep(
        self, trial: Trial, folder: RunFolder, fingerprint: str, stage: Stage, replaces: str | None
    ) -> str:
        """Put what `deliver` last sent into the store, and return the entry's name."""
        store, where = self.store_of(trial), self._portable(folder.path)
        return self._call(Controller.keep, store, where, fingerprint, stage, replaces)

    def fetch(self, stored: StoredTrial, into: Path) -> None:
        """Copy a stored trial's artifacts into a folder on this machine."""
        for name in stored.files:
            source, target = f"{stored.artifacts}/{name}", into / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if self._same_disk:
                shutil.copyfile(source, target)
                continue
            with target.open("wb") as file:
                while data := self._call(Controller.read_chunk, source, file.tell()):
                    file.write(base64.b64decode(data))

    def deliver(self, folder: RunFolder) -> None:
        """Bring the controller's copy of a run's artifacts up to date."""
        if self._same_disk:
            return
        sent = self._delivered.setdefault(folder.path, {})
        # `results.json` goes last, so that it never tells of files that have not arrived.
        files = sorted(artifact_files(folder.artifacts), key=lambda f: f[1] == folder.results)
        for name, path in files:
            status = path.stat()
            if sent.get(name) != (status.st_size, status.st_mtime_ns):
                self._send(folder, name, path)
                sent[name] = (status.st_size, status.st_mtime_ns)

    def _send(self, folder: RunFolder, name: str, path: Path) -> None:
        where = self._portable(folder.path)
        with path.open("rb") as file:
            first, last = True, False
            while not last:
                chunk = file.read(CHUNK_BYTES)
                last = len(chunk) < CHUNK_BYTES
                data = base64.b64encode(chunk).decode()
                self._call(Controller.write_chunk, where, name, data, first, last)
                first = False

    def _portable(self, path: Path) -> str:
        """Write a path for the controller, whose project and home may lie elsewhere."""
        if path.is_relative_to(self._project):
            return f"./{path.relative_to(self._project)}"
        if not self._same_disk and path.is_relative_to(Path.home()):
            return f"~/{path.relative_to(Path.home())}"
        return str(path)


def _cells_to_search(trial: Trial) -> list[str]:
    return [cell_of(trial.task.name, setup, trial.attempt) for setup in trial.setup.stored_as]


def _cell(trial: Trial) -> str:
    return cell_of(trial.task.name, trial.setup.id, trial.attempt)
