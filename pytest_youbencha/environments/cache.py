"""Where built environments are kept on this machine, and what is known about each."""

import fcntl
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.folders import discard

_UNUSED_AFTER_S = 30 * 24 * 3600


class Record(BaseModel):
    """What a build did. The builder writes it last, so an entry that has one is complete."""

    built_for: str
    """The task that needed it first."""
    commands: list[str]
    """Those that worked."""
    python: str | None = None
    toolchains: dict[str, str] = {}
    packages: dict[str, list[str]] = {}
    notes: list[str] = []
    warnings: list[str] = []
    seconds: float
    interpreters: list[str] = []
    """On the host."""
    venvs: list[str] = []
    node_modules: list[str] = []


@dataclass(frozen=True)
class CacheEntry:
    path: Path

    @classmethod
    def named(cls, name: str) -> "CacheEntry":
        return cls(folder() / name)

    @property
    def record_file(self) -> Path:
        return self.path / "record.json"

    @property
    def log(self) -> Path:
        return self.path / "build.log"

    @property
    def idle_s(self) -> float:
        """The time since it was last used, or begun."""
        return time.time() - self.path.stat().st_mtime

    def record(self) -> Record | None:
        try:
            return Record.model_validate_json(self.record_file.read_bytes())
        except (OSError, ValidationError):
            return None

    def hold(self) -> int | None:
        """Keep it from being removed until the descriptor is closed. None if it is not there."""
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
        except OSError:
            return None
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        with suppress(OSError):
            os.utime(self.path)
        return descriptor

    def remove_if_free(self) -> None:
        """Remove it unless a trial uses it or a build is writing it."""
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
        except OSError:
            return
        try:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                discard(self.path)
        finally:
            os.close(descriptor)

    def set_aside(self) -> "CacheEntry":
        """Free its name, though a trial may still be using it."""
        aside = CacheEntry.named(f"discarded-{uuid.uuid4().hex[:12]}")
        with suppress(FileNotFoundError):
            self.path.rename(aside.path)
            aside.record_file.unlink()
        return aside


def folder() -> Path:
    return Cache.ENVIRONMENTS.path


def lock_file(key: str) -> Path:
    return folder() / f"{key}.lock"


def entries() -> Iterator[CacheEntry]:
    """Yield every entry, unfinished ones too."""
    for path in sorted(folder().glob("*")):
        if path.is_dir():
            yield CacheEntry(path)


def remove_unused() -> None:
    """Keep the cache from growing for ever."""
    for entry in entries():
        with suppress(OSError):
            if entry.idle_s > (_UNUSED_AFTER_S if entry.record_file.exists() else 3600):
                entry.remove_if_free()
