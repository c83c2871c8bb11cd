"""The store as a run uses it, and where a project's own store is.

A worker in another process has the same methods, through `session/remote.py`.
"""

import hashlib
import os
import re
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from pytest_youbencha.core.errors import ConfigError, Failure, Place, TrialError
from pytest_youbencha.core.folders import data_folder, repository_around, write_atomically
from pytest_youbencha.core.trial import slug
from pytest_youbencha.results.record import TrialKey, TrialRecord
from pytest_youbencha.store.claims import Claim, claim
from pytest_youbencha.store.entries import (
    Entry,
    Label,
    PastTrial,
    Stage,
    StoreFolder,
    cell_of,
    fingerprint_in,
    is_store,
)
from pytest_youbencha.store.runs import RecordedRun, RunInfo, add_trial, mark_whole, read_runs
from pytest_youbencha.workspace.origin import is_remote
from pytest_youbencha.workspace.project_files import project_git
from pytest_youbencha.workspace.run_folder import RunFolder

_SCHEME_AND_LOGIN = re.compile(r"^([a-z+]+://)?([^/]*@)?")


class Store:
    """Finds trials by their content. It writes to its first folder, and reads all of them."""

    def __init__(
        self, roots: Sequence[Path], unmarked: Sequence[Path] = (), marks: Sequence[str] = ()
    ) -> None:
        """`unmarked` are stores that may be any project's. `marks` name the project of `roots`."""
        self._home = StoreFolder(roots[0])
        self._own = [self._home, *_readable(roots[1:])]
        self._searched = [*self._own, *_readable(unmarked)]
        self._marks = marks
        self._claims: dict[Path, Claim] = {}
        self._lock = threading.Lock()
        if is_store(self._home.root):
            with suppress(OSError):
                self._create()

    @classmethod
    def of_project(cls, project: Path) -> Self:
        """Open a project's default store, with those of its other clones and worktrees."""
        marks = _marks_of(project)
        roots = _default_roots(project, marks)
        # Releases before 2.0.0 did not note whose a store is. Equal content is proof enough.
        unmarked = [root for root in _all_default_roots() if not (root / "projects").exists()]
        return cls(roots, [root for root in unmarked if root not in roots], marks)

    @property
    def warnings(self) -> list[str]:
        return [warning for folder in self._own for warning in folder.warnings]

    def find(self, key: TrialKey, fingerprint: str) -> list[Entry]:
        """Return this attempt's entries with a fingerprint, under any name, newest first."""
        # The lock keeps another trial from replacing an entry between listing and reading it.
        with self._lock:
            # Another run may have stored this very trial since the index was made.
            cells = {cell_of(key), *self._index.get(fingerprint, ())}
            listed = [path for cell in cells for path in self._entries_in(cell)]
            entries = self._read(path for path in listed if fingerprint_in(path) == fingerprint)
        return [entry for entry in entries if entry.record.attempt == key.attempt]

    def similar(self, key: TrialKey) -> list[Entry]:
        """Return the entries of all setups for this task and attempt, newest first."""
        setups = {key.setup, *self._setups.get(key.task, ())}
        cells = [cell_of(key._replace(setup=setup)) for setup in setups]
        return self._read(path for cell in cells for path in self._entries_in(cell))

    def of_attempt(self, attempt: int) -> list[Entry]:
        """Return the entries of all tasks and setups for one attempt, newest first."""
        keys = [
            TrialKey(setup, t, attempt) for t, setups in self._setups.items() for setup in setups
        ]
        return self._read(path for key in keys for path in self._entries_in(cell_of(key)))

    def entries(self) -> list[Entry]:
        """Return all of the project's entries that are no errors, newest first."""
        paths = (path for own in self._own for cell in own.cells() for path in own.entries_in(cell))
        return self._read(paths)

    def verify(self, entry: Entry) -> bool:
        """Say whether an entry is whole, and note that it is in use."""
        if not entry.is_sound():
            self._home.warn_of(Path(entry.folder))
            return False
        # `yb clean` goes by when an entry was last used.
        with suppress(OSError):
            os.utime(entry.folder)
        return True

    def fetch(self, entry: Entry, scratch: Path) -> Path:
        """Return a folder on this machine with an entry's artifacts, only to be read."""
        return entry.artifacts

    def claim(
        self, key: TrialKey, fingerprint: str, run_folder: Path, *, exclusive: bool
    ) -> list[Path] | None:
        """Say that a run folder works on a trial, and make sure that its work can be kept.

        Return the run folders of runs that broke off, or None if the claim should be `exclusive`
        and another run is working on the trial.
        """
        root, cell = self._home.root, cell_of(key)
        try:
            self._create()
            for place in (root / "trials" / cell, root / "trials"):
                if place.exists():
                    tempfile.TemporaryFile(dir=place).close()
                    break
            held = claim(root, f"{cell}-{fingerprint}", str(run_folder), exclusive=exclusive)
        except OSError as error:
            raise ConfigError(
                f"the store cannot be written ({error.strerror}), so this trial would be paid for "
                f"again by the next run. Mend that, or choose another folder with --yb-store",
                Place(root),
            ) from None
        if held is None:
            return None
        self._claims[run_folder] = held
        return [Path(folder) for folder in held.abandoned.values()]

    def release(self, run_folder: Path) -> None:
        """End a claim that leads to no work which a later run could want."""
        if held := self._claims.pop(run_folder, None):
            held.release()

    def abandon(self, run_folder: Path) -> None:
        """Let go of a claim, and leave it for the next run to find."""
        if held := self._claims.pop(run_folder, None):
            held.abandon()

    def keep(self, run_folder: Path, label: Label, stage: Stage, replaces: str | None) -> str:
        """Copy a run folder's artifacts in. Return the entry's folder, for a later `replaces`."""
        try:
            with self._lock:
                self._create()
                return str(self._home.add(RunFolder(run_folder).artifacts, label, stage, replaces))
        except OSError as error:
            raise TrialError(Failure.INTERNAL, str(error)) from error

    def record(self, run: RunInfo, trial: TrialRecord, past: PastTrial | None) -> None:
        """Add a trial to its run's record, and `past` to the history. A read-only store stays."""
        with suppress(OSError):
            self._create()
            if past:
                self._home.add_to_history(past)
            add_trial(self._home.root, run, trial)

    def record_whole(self, run: RunInfo) -> None:
        """Note in a run's record that it has ended with no trial missing."""
        with suppress(OSError):
            mark_whole(self._home.root, run)

    def history(self) -> list[PastTrial]:
        """Return what the project's trials took and cost, with this folder's own last."""
        return [past for folder in reversed(self._own) for past in folder.history()]

    def runs(self) -> list[RecordedRun]:
        """Return the project's runs, oldest first."""
        return list(read_runs(*(own.root for own in self._own)))

    @cached_property
    def _index(self) -> dict[str, set[str]]:
        """The cells that hold each fingerprint. Each run makes it anew, from the folders' names."""
        index = defaultdict(set)
        for folder in self._searched:
            for cell in folder.cells():
                for path in folder.entries_in(cell):
                    index[fingerprint_in(path)].add(cell)
        return index

    @cached_property
    def _setups(self) -> dict[str, set[str]]:
        """The setups that have tried each task."""
        setups = defaultdict(set)
        for folder in self._searched:
            for past in folder.history():
                setups[past.task].add(past.setup)
        return setups

    def _entries_in(self, cell: str) -> list[Path]:
        return [path for folder in self._searched for path in folder.entries_in(cell)]

    def _read(self, folders: Iterable[Path]) -> list[Entry]:
        """Read the entries that are no errors, newest first."""
        wanted = [folder for folder in folders if not folder.name.endswith("-error")]
        wanted.sort(key=lambda folder: folder.name, reverse=True)
        return list(filter(None, map(self._home.read, wanted)))

    def _create(self) -> None:
        self._home.create()
        for mark in self._marks:
            if not (path := self._home.root / "projects" / mark).exists():
                write_atomically(path, "")


def default_stores(project: Path) -> list[Path]:
    """Return the folders of a project's default stores. Runs write to the first."""
    return _default_roots(project, _marks_of(project))


def _readable(roots: Iterable[Path]) -> list[StoreFolder]:
    """Open stores that a run can do without, less those of a later release or another user."""
    folders = []
    for root in roots:
        with suppress(ConfigError):
            if os.access(root, os.R_OK | os.X_OK):
                folders.append(StoreFolder(root))
    return folders


def _all_default_roots() -> list[Path]:
    return sorted(filter(is_store, (data_folder() / "stores").glob("*")))


def _default_roots(project: Path, marks: Sequence[str]) -> list[Path]:
    """Return a project's default stores. A new one is made only if it has none."""
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()[:8]
    by_path = data_folder() / "stores" / f"{slug(project.name)[:40]}-{digest}"
    roots = [by_path] if is_store(by_path) else []
    for root in _all_default_roots():
        if root != by_path and any((root / "projects" / mark).exists() for mark in marks):
            roots.append(root)
    return roots or [by_path]


def _marks_of(project: Path) -> list[str]:
    """Return digests of a project's path, first commit and remote. Its clones share one of them.

    A shallow clone lacks the first commit, and a repository may have no remote.
    """
    places = [str(project)]
    if repository := repository_around(project):
        git, inside = project_git(repository), project.relative_to(repository)
        with suppress(TrialError):
            url = git.text("config", "remote.origin.url", ok=(0, 1)).removeprefix("file://")
            if is_remote(url):
                address = _SCHEME_AND_LOGIN.sub("", url).replace(":", "/")
                places.append(f"{address.rstrip('/').removesuffix('.git')} {inside}")
            elif url:
                places.append(os.path.normpath(repository / url / inside))
            if not git.is_shallow():
                first = git.text("rev-list", "--max-parents=0", "--first-parent", "HEAD")
                places.append(f"{first} {inside}")
    return [hashlib.sha256(os.fsencode(place)).hexdigest()[:24] for place in places]
