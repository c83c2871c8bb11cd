"""The store: every trial's artifacts, kept so that nothing is paid for twice.

    yb-store.json                    the format version
    claims/                          which runs are working on which trials
    history.jsonl                    what each trial took and cost
    trials/CELL/STAMP-FINGERPRINT-STAGE/{entry.json, artifacts/}

A cell is one task, setup and attempt. Entries are found by relative paths, so a store can be moved.
"""

import hashlib
import json
import os
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal

from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.folders import (
    STORE_MARKER,
    data_folder,
    is_real_file,
    remove,
    write_atomically,
)
from pytest_youbencha.core.trial import slug
from pytest_youbencha.results.claims import CLAIMS, Claim, claim
from pytest_youbencha.results.history import write_line
from pytest_youbencha.results.record import TrialRecord

VERSION = 1
MAX_KEPT_LOG_BYTES = 8 << 20
"""Larger raw output stays in the run folder only. The transcript is always kept."""

Stage = Literal["acted", "checked", "finished", "error"]
"""How far a trial had come: the agent's work, the verdict, the post hooks; or nowhere."""

CONTENTS = ("trials", CLAIMS, "history.jsonl", STORE_MARKER)
"""All that is ours in a store's folder, where a user may keep other things too."""

_ALWAYS_KEPT = (
    "results.json",
    "youbencha.log.json",
    "trajectory.json",
    "git-diff.patch",
    "git-diff.patch.masked",
)
_RECORD_FIELDS = frozenset(field.name for field in fields(TrialRecord))


def is_store(path: Path) -> bool:
    return (path / STORE_MARKER).is_file()


def default_store(project: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()[:8]
    return data_folder() / "stores" / f"{slug(project.name)[:40]}-{digest}"


def cell_of(task: str, setup: str, attempt: int) -> str:
    return hashlib.sha256(json.dumps([task, setup, attempt]).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class StoreEntry:
    path: Path

    @property
    def fingerprint(self) -> str:
        return self.path.name.split("-")[1]

    @property
    def stage(self) -> str:
        return self.path.name.split("-")[2]

    @property
    def artifacts(self) -> Path:
        return self.path / "artifacts"

    def record(self) -> TrialRecord:
        with open(f"{self.path}/entry.json", "rb", buffering=0) as file:
            given = json.loads(file.read())["record"]
        known = {key: value for key, value in given.items() if key in _RECORD_FIELDS}
        known["results"] = f"{self.path}/artifacts/results.json"
        known["reused"] = False
        return TrialRecord(**known)

    def is_sound(self) -> bool:
        try:
            files = json.loads((self.path / "entry.json").read_bytes())["files"]
            self.record()
            return "results.json" in files and all(
                _checksum(self.artifacts / name) == checksum for name, checksum in files.items()
            )
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return False


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.warnings: list[str] = []
        try:
            version = json.loads((root / STORE_MARKER).read_bytes())["version"]
        except (OSError, ValueError, KeyError, TypeError):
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

    def entries(self, cell: str) -> list[StoreEntry]:
        """Newest first."""
        try:
            names = os.listdir(f"{self.root}/trials/{cell}")
        except (FileNotFoundError, NotADirectoryError):
            return []
        ours = (name for name in names if name[0].isdigit() and name.count("-") == 2)
        return [
            StoreEntry(self.root / f"trials/{cell}/{name}") for name in sorted(ours, reverse=True)
        ]

    def find(self, cell: str, fingerprint: str) -> StoreEntry | None:
        """The newest entry with this fingerprint that is whole and no error."""
        for entry in self.entries(cell):
            if entry.fingerprint == fingerprint and entry.stage != "error":
                if entry.is_sound():
                    # `yb clean` goes by when an entry was last used.
                    with suppress(OSError):
                        os.utime(entry.path)
                    return entry
                self._warn_of(entry)
        return None

    def claim(self, cell: str, fingerprint: str, folder: str, *, exclusive: bool) -> Claim | None:
        """Say that the trial in a run folder is being worked on, and make sure that it can be kept.

        Return None if the claim should be `exclusive` and another run is working on the trial.
        """
        try:
            self.create()
            for place in (self.root / "trials" / cell, self.root / "trials"):
                if place.exists():
                    tempfile.TemporaryFile(dir=place).close()
                    break
            return claim(self.root, f"{cell}-{fingerprint}", folder, exclusive=exclusive)
        except OSError as error:
            raise ConfigError(
                f"the store cannot be written ({error.strerror}), so this trial would be paid for "
                f"again by the next run. Mend that, or choose another folder with --yb-store",
                Place(self.root),
            ) from None

    def keep(self, artifacts: Path, fingerprint: str, stage: Stage, replaces: str | None) -> str:
        """Copy a trial in, all or nothing. Returns the entry's name, for `replaces`."""
        # Imported here, so that reading a summary or a store does not wait for pydantic.
        from pytest_youbencha.results.result import TrialResult

        record = TrialResult.read(artifacts / "results.json").record()
        cell = cell_of(record.task, record.setup, record.attempt)
        folder = self.root / "trials" / cell
        draft = folder / f".{uuid.uuid4().hex}"
        name = f"{time.time_ns():020d}-{fingerprint}-{stage}"
        self.create()
        try:
            files = _copy_artifacts(artifacts, draft / "artifacts")
            about = {"version": VERSION, "record": asdict(record), "files": files}
            (draft / "entry.json").write_text(json.dumps(about))
            os.rename(draft, folder / name)
        finally:
            remove(draft)
        for earlier in self.entries(cell):
            if earlier.path.name == replaces or (
                earlier.stage == "error" and earlier.path.name < name
            ):
                remove(earlier.path)
        return name

    def records(self) -> list[TrialRecord]:
        """The latest result of each cell. An error does not hide a verdict on the same inputs."""
        trials = self.root / "trials"
        cells = sorted(os.listdir(trials)) if trials.is_dir() else []
        return [record for cell in cells if (record := self._latest(cell))]

    def _latest(self, cell: str) -> TrialRecord | None:
        entries = self.entries(cell)
        if entries and entries[0].stage in ("error", "acted"):
            same = entries[0].fingerprint
            done = [
                e for e in entries if e.fingerprint == same and e.stage in ("checked", "finished")
            ]
            entries = done + entries
        for entry in entries:
            try:
                return entry.record()
            except (OSError, ValueError, KeyError, TypeError, AttributeError):
                self._warn_of(entry)
        return None

    def note_history(self, task: str, setup: str, seconds: float, usd: float | None) -> None:
        self.create()
        line = json.dumps({"task": task, "setup": setup, "seconds": seconds, "usd": usd})
        write_line(self.root / "history.jsonl", line, append=True)

    def history(self) -> Iterator[tuple[str, str, float, float | None]]:
        """Task, setup, seconds and cost of earlier trials, oldest first."""
        try:
            lines = (self.root / "history.jsonl").read_bytes().splitlines()
        except OSError:
            return
        for line in lines:
            try:
                past: dict[str, Any] = json.loads(line)
                usd = None if past["usd"] is None else float(past["usd"])
                yield str(past["task"]), str(past["setup"]), float(past["seconds"]), usd
            except (ValueError, KeyError, TypeError):
                continue

    def _warn_of(self, entry: StoreEntry) -> None:
        self.warnings.append(f"the stored trial {shown(entry.path)} is damaged and was passed over")


def _copy_artifacts(source: Path, target: Path) -> dict[str, str]:
    kept = {
        name: path
        for name, path in artifact_files(source)
        if name in _ALWAYS_KEPT or path.stat().st_size <= MAX_KEPT_LOG_BYTES
    }
    for folder in {os.path.dirname(name) for name in kept}:
        (target / folder).mkdir(parents=True, exist_ok=True)
    return {name: _copy_with_checksum(path, f"{target}/{name}") for name, path in kept.items()}


def _copy_with_checksum(source: Path, target: str) -> str:
    digest = hashlib.sha256()
    with open(source, "rb", buffering=0) as original, open(target, "wb") as copy:
        while chunk := original.read(1 << 16):
            digest.update(chunk)
            copy.write(chunk)
    return digest.hexdigest()


def artifact_files(folder: Path) -> Iterator[tuple[str, Path]]:
    """Regular files with their relative names. A link could lead anywhere, so none is followed."""
    for parent, _, names in os.walk(folder):
        inside = Path(parent).relative_to(folder).parts
        for name in sorted(names):
            relative = "/".join((*inside, name))
            if is_real_file(path := folder / relative):
                yield relative, path


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
