"""The owner of all that spans trials: pins, stores, history files and the budget.

Every request and answer is ASCII JSON, whether it comes from this process or another machine.
"""

import base64
import json
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_youbencha.controller.budget import Budget
from pytest_youbencha.controller.estimates import Estimates
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.results.bundle import Results
from pytest_youbencha.results.history import write_line
from pytest_youbencha.results.store import Stage, Store, artifact_files, default_store
from pytest_youbencha.workspace.run_folder import RunFolder

CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Finished:
    results: Results
    folder: Path | None


class Controller:
    def __init__(
        self,
        project: Path,
        started_in: Path,
        store: Path | None = None,
        max_cost: float | None = None,
    ) -> None:
        """`store` overrides each project's own choice."""
        self.project = project
        self.started_in = started_in
        self.budget = None if max_cost is None else Budget(max_cost)
        self.estimates = Estimates()
        self.running: dict[str, Path | None] = {}
        """Trials that have begun, with their run folders here."""
        self.finished: dict[str, Finished] = {}
        """Trials that have ended and that nobody has reported yet."""
        self.spent_usd = 0.0
        self.all_spending_known = True
        self.stopping = False
        self.on_plan: Callable[..., None] = lambda **plan: None
        self._chosen_store = store
        self._stores: dict[Path, Store] = {}
        self._pins: dict[str, str] = {}
        self._crashed: set[str] = set()
        self._budgeted: dict[str, tuple[str, str]] = {}
        """The task and setup of each trial that has asked the budget."""
        self._lock = threading.RLock()

    def answer(self, request: str) -> str:
        """Any thread may call this. It never raises: a worker is waiting."""
        try:
            name, arguments = json.loads(request)
            with self._lock:
                return json.dumps({"value": getattr(self, f"_on_{name}")(**arguments)})
        except TrialError as error:
            return json.dumps({"kind": error.kind, "error": error.message})
        except Exception as error:
            cause = str(error) if isinstance(error, OSError) else repr(error)
            return json.dumps({"kind": Failure.INTERNAL, "error": cause})

    def store(self, named: str | None) -> Store:
        root = self._chosen_store or (self.path(named) if named else default_store(self.project))
        with self._lock:
            if root not in self._stores:
                self._stores[root] = Store(root)
                for past in self._stores[root].history():
                    self.estimates.add(*past)
            return self._stores[root]

    @property
    def warnings(self) -> list[str]:
        return [warning for store in self._stores.values() for warning in store.warnings]

    def path(self, portable: str) -> Path:
        """This machine's path for one that `Link.portable` wrote."""
        return self.project / Path(portable).expanduser()

    def lose(self, trial: str) -> Path | None:
        """A trial's worker died. Returns its run folder."""
        with self._lock:
            self._crashed.add(trial)
            if trial in self.running:
                self._on_settle(trial, None, 0.0, whole=False)
            return self.running.pop(trial, None)

    def _on_plan(self, **plan: Any) -> None:
        self.on_plan(**plan)

    def _on_recall(self, key: str) -> str | None:
        return self._pins.get(key)

    def _on_propose(self, key: str, value: str) -> str:
        return self._pins.setdefault(key, value)

    def _on_begin(self, trial: str) -> dict[str, Any] | None:
        """Why the trial must not start, if so."""
        if trial in self._crashed or trial in self.running:
            return {
                "again": True,
                "words": "it was started once already, and is not paid for twice",
            }
        if self.stopping:
            return {"again": False, "words": "not started: the run is stopping"}
        self.running[trial] = None
        return None

    def _on_opened(self, trial: str, folder: str) -> None:
        if trial in self.running:
            self.running[trial] = self.path(folder)

    def _on_open_store(self, store: str | None) -> None:
        self.store(store)

    def _on_admit(self, trial: str, task: str, setup: str) -> float | None:
        assert self.budget
        if self.stopping:
            raise TrialError(Failure.BUDGET, "the run is stopping")
        self._budgeted[trial] = task, setup
        return self.budget.admit(
            trial,
            setup,
            self.estimates.highest_usd(task, setup),
            self.estimates.most_spent(task, setup),
            sharers=max(1, len(self.running)),
        )

    def _on_settle(self, trial: str, usd: float | None, at_least: float, whole: bool) -> None:
        self.spent_usd += at_least if usd is None else usd
        self.all_spending_known &= usd is not None
        if self.budget and (cell := self._budgeted.pop(trial, None)):
            if spent := usd or at_least:
                self.estimates.add_spent(*cell, spent)
            self.budget.settle(trial, usd, at_least, whole=whole)

    def _on_learn(
        self, store: str | None, task: str, setup: str, seconds: float, usd: float | None
    ) -> None:
        self.estimates.add(task, setup, seconds, usd)
        self.store(store).note_history(task, setup, seconds, usd)

    def _on_end(self, trial: str, results: Results | None) -> None:
        """A Python test reports its own verdict, and sends no results."""
        if results and trial in self.running:
            self.finished[trial] = Finished(results, self.running[trial])
        self.running.pop(trial, None)

    def _on_find(self, store: str | None, cell: str, fingerprint: str) -> dict[str, Any] | None:
        entry = self.store(store).find(cell, fingerprint)
        if entry is None:
            return None
        return {
            "name": entry.path.name,
            "stage": entry.stage,
            "artifacts": str(entry.artifacts),
            "files": [name for name, _ in artifact_files(entry.artifacts)],
            "identity": entry.record().identity,
        }

    def _on_keep(
        self, store: str | None, folder: str, fingerprint: str, stage: Stage, replaces: str | None
    ) -> str:
        artifacts = RunFolder(self.path(folder)).artifacts
        return self.store(store).keep(artifacts, fingerprint, stage, replaces)

    def _on_append(self, path: str, line: str, append: bool) -> None:
        write_line(self.started_in / Path(path).expanduser(), line, append=append)

    def _on_read(self, path: str, offset: int) -> str:
        with open(path, "rb") as file:
            return base64.b64encode(os.pread(file.fileno(), CHUNK_BYTES, offset)).decode()

    def _on_write(self, folder: str, name: str, data: str, first: bool, last: bool) -> None:
        target = RunFolder.receive(self.path(folder)).artifacts / name
        draft = target.with_name(f".{target.name}.arriving")
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb" if first else "ab") as file:
            file.write(base64.b64decode(data))
        if last:
            os.replace(draft, target)
