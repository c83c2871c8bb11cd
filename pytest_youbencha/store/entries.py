"""A store's folder and the entries in it.

    yb-store.json                    the format version
    claims/                          which runs are working on which trials
    history.jsonl                    what each trial took and cost
    projects/                        which project a default store belongs to
    runs/                            a record of each run
    trials/CELL/STAMP-FINGERPRINT-STAGE/{entry.json, artifacts/}

A cell is a digest of one task, setup and attempt. No file lists the entries, and all paths are
relative. So a store can be moved, and two stores can be merged by copying one over the other.
"""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.folders import (
    STORE_MARKER,
    is_real_file,
    publishing,
    remove,
    write_atomically,
)
from pytest_youbencha.core.trial import Draw
from pytest_youbencha.results.history import write_line
from pytest_youbencha.results.record import TrialKey, TrialRecord
from pytest_youbencha.results.result import TrialResult

VERSION = 1
MAX_KEPT_LOG_BYTES = 8 << 20
"""Larger raw output stays in the run folder only. The transcript is always kept."""

Stage = Literal["acted", "checked", "finished", "error"]
"""How far a trial had come: the agent's work, the verdict, the post hooks; or nowhere."""

JUDGEMENTS, SUGGESTIONS = "judgements", "suggestions"
CONTENTS = (
    "trials",
    "claims",
    "runs",
    "projects",
    JUDGEMENTS,
    SUGGESTIONS,
    "history.jsonl",
    STORE_MARKER,
)
"""All that is ours in a store's folder, where a user may keep other things too."""

UNREADABLE = (OSError, ValueError, KeyError, TypeError, AttributeError)
"""What reading a damaged JSON file of the store can raise."""

_ALWAYS_KEPT = (
    "results.json",
    "youbencha.log.json",
    "trajectory.json",
    "git-diff.patch",
    "git-diff.patch.masked",
)
_RECORD_FIELDS = frozenset(field.name for field in fields(TrialRecord))


@dataclass(frozen=True)
class Label:
    """What an entry says about a trial beyond its results. Before 2.0.0, only the fingerprint."""

    fingerprint: str = "none"
    checks: dict[str, str] = field(default_factory=dict)
    """A digest of the inputs of each check."""
    defaults: list[str] = field(default_factory=list)
    """The names of the defaults that the trial ran under: see `new_defaults`."""


@dataclass(frozen=True)
class Entry:
    """One stored trial."""

    folder: str
    """On the machine that has the store."""
    stage: str
    label: Label
    record: TrialRecord
    checksums: dict[str, str]
    """By the name of each artifact."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Raise one of `UNREADABLE` if the entry is damaged or gone."""
        about = json.loads((folder / "entry.json").read_bytes())
        _, fingerprint, stage = folder.name.split("-")
        label = Label(fingerprint, about.get("checks", {}), about.get("defaults", []))
        results = f"{folder}/artifacts/results.json"
        record = record_of(about["record"] | {"results": results, "reused": False})
        return cls(str(folder), stage, label, record, dict(about["files"]))

    @property
    def key(self) -> TrialKey:
        return TrialKey.of(self.record)

    @property
    def artifacts(self) -> Path:
        return Path(self.folder, "artifacts")

    def is_sound(self) -> bool:
        """Say whether every artifact is as it was stored."""
        try:
            found = {name: _checksum(self.artifacts / name) for name in self.checksums}
        except OSError:
            return False
        return "results.json" in found and found == self.checksums


class PastTrial(NamedTuple):
    """A line of `history.jsonl`."""

    task: str
    setup: str
    seconds: float
    usd: float | None


class StoreFolder:
    """Reads and writes one store on disk."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.warnings: list[str] = []
        try:
            version = json.loads((root / STORE_MARKER).read_bytes())["version"]
        except UNREADABLE:
            version = VERSION
        if version != VERSION:
            raise ConfigError(
                f"this store has format version {version}, and this release reads {VERSION}. "
                f"Upgrade pytest-youbencha, or choose another folder with --yb-store",
                Place(root),
            )

    def create(self) -> None:
        if not is_store(self.root):
            if not self.root.exists():
                write_atomically(self.root / ".gitignore", "*\n")
            write_atomically(self.root / STORE_MARKER, json.dumps({"version": VERSION}))

    def cells(self) -> list[str]:
        return sorted(_names_in(self.root / "trials"))

    def entries_in(self, cell: str) -> list[Path]:
        """Return the folders of a cell's entries, newest first."""
        folder = self.root / "trials" / cell
        names = [name for name in _names_in(folder) if name[0].isdigit() and name.count("-") == 2]
        return [folder / name for name in sorted(names, reverse=True)]

    def read(self, folder: Path) -> Entry | None:
        """Return an entry, or None if it is gone or damaged."""
        try:
            return Entry.read(folder)
        except UNREADABLE:
            self.warn_of(folder)
            return None

    def warn_of(self, damaged: Path) -> None:
        """Warn of an entry that cannot be used, unless another run has just replaced it."""
        if damaged.exists():
            self.warnings.append(
                f"the stored trial {shown(damaged)} is damaged and was passed over"
            )

    def add(self, artifacts: Path, label: Label, stage: Stage, replaces: str | None) -> Path:
        """Copy a trial in, all or nothing, and return the entry's folder.

        The entry in the folder `replaces` goes if it is in the same cell, and so do older errors.
        """
        record = TrialResult.read(artifacts / "results.json").record()
        cell = cell_of(TrialKey.of(record))
        folder = self.root / "trials" / cell / f"{time.time_ns():020d}-{label.fingerprint}-{stage}"
        self.create()
        with publishing(folder) as draft:
            about = {
                "version": VERSION,
                "record": asdict(record),
                "files": _copy_artifacts(artifacts, draft / "artifacts"),
                "checks": label.checks,
                "defaults": label.defaults,
            }
            (draft / "entry.json").write_text(json.dumps(about))
        for earlier in self.entries_in(cell):
            is_older_error = earlier.name.endswith("-error") and earlier.name < folder.name
            if is_older_error or str(earlier) == replaces:
                remove(earlier)
        return folder

    def records(self) -> list[TrialRecord]:
        """Return the latest result of each cell."""
        return [entry.record for cell in self.cells() if (entry := self._latest(cell))]

    def _latest(self, cell: str) -> Entry | None:
        """Return a cell's newest entry. An error does not hide a verdict on the same inputs."""
        folders = self.entries_in(cell)
        if folders:
            fingerprint = fingerprint_in(folders[0])
            verdicts = (f"-{fingerprint}-checked", f"-{fingerprint}-finished")
            folders.sort(key=lambda folder: not folder.name.endswith(verdicts))
        return next(filter(None, map(self.read, folders)), None)

    def add_to_history(self, past: PastTrial) -> None:
        self.create()
        write_line(self.root / "history.jsonl", json.dumps(past._asdict()), append=True)

    def history(self) -> Iterator[PastTrial]:
        """Yield what earlier trials took and cost, oldest first."""
        try:
            lines = (self.root / "history.jsonl").read_bytes().splitlines()
        except OSError:
            return
        for line in lines:
            try:
                past = json.loads(line)
                usd = None if past["usd"] is None else float(past["usd"])
                yield PastTrial(str(past["task"]), str(past["setup"]), float(past["seconds"]), usd)
            except UNREADABLE:
                continue


def is_store(path: Path) -> bool:
    return os.path.isfile(path / STORE_MARKER)


def cell_of(key: TrialKey) -> str:
    return hashlib.sha256(json.dumps([key.task, key.setup, key.attempt]).encode()).hexdigest()[:24]


def fingerprint_in(entry_folder: Path) -> str:
    return entry_folder.name.split("-")[1]


def record_of(stored: dict[str, Any]) -> TrialRecord:
    """Read a stored record, less any keys that a later release has added."""
    known = {key: value for key, value in stored.items() if key in _RECORD_FIELDS}
    if draw := known.get("draw"):
        known["draw"] = Draw(*(draw[field.name] for field in fields(Draw)))
    return TrialRecord(**known)


def artifact_files(folder: Path) -> Iterator[tuple[str, Path]]:
    """Yield regular files with their relative names. A link could lead anywhere, so it is none."""
    for parent, _, names in os.walk(folder):
        inside = Path(parent).relative_to(folder).parts
        for name in sorted(names):
            relative = "/".join((*inside, name))
            if is_real_file(path := folder / relative):
                yield relative, path


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _copy_artifacts(source: Path, target: Path) -> dict[str, str]:
    """Copy the artifacts that a store keeps, and return their checksums."""
    checksums = {}
    for name, path in artifact_files(source):
        if name in _ALWAYS_KEPT or path.stat().st_size <= MAX_KEPT_LOG_BYTES:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            checksums[name] = _checksum(shutil.copyfile(path, target / name))
    return checksums


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
