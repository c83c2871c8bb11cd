"""Where built environments are kept on this machine, and what is known about each."""

import fcntl
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.disk import megabytes, used_bytes
from pytest_youbencha.core.folders import discard
from pytest_youbencha.core.settings import Size
from pytest_youbencha.core.words import some
from pytest_youbencha.environments.recipe import BuildError

_UNUSED_AFTER_S = 30 * 24 * 3600
_DEFAULT_LIMIT = "3GiB"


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
    size: int = 0
    """In bytes. Earlier releases did not record it."""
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

    def remove_if_free(self) -> bool:
        """Remove it unless a trial uses it or a build is writing it. Says whether it did."""
        return _remove_unless_locked(self.path, self.path)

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


def limit() -> int:
    """Return the bytes that environments and downloaded packages may take together."""
    written = os.environ.get("YB_CACHE_LIMIT") or _DEFAULT_LIMIT
    try:
        return TypeAdapter(Size).validate_python(written)
    except ValueError:
        cause = f"YB_CACHE_LIMIT is '{written}', which is not a size"
        raise BuildError(cause, "Write it like 500MiB or 10GiB") from None


@contextmanager
def keeping_downloads() -> Iterator[None]:
    """Keep the package managers' own caches from being removed while a build uses them."""
    with lock_file("downloads").open("a+b") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield


def shrink_to(most: int) -> str | None:
    """Remove what is not in use until `most` bytes are left. Return a sentence on what went."""
    built = []
    for entry in entries():
        with suppress(OSError):
            if record := entry.record():
                built.append((entry.idle_s, entry, record, record.size or used_bytes(entry.path)))
    downloads = used_bytes(Cache.DOWNLOADS.path)
    total = before = downloads + sum(size for *_, size in built)
    removed = []

    def remove_downloads() -> None:
        nonlocal total
        if _remove_unless_locked(Cache.DOWNLOADS.path, lock_file("downloads")):
            removed.append("downloaded packages")
            total -= downloads

    # Every build uses the downloads, so by age alone they would push all environments out.
    is_mostly_downloads = downloads > most / 2
    if total > most and is_mostly_downloads:
        remove_downloads()
    for _, entry, record, size in sorted(built, key=lambda one: one[0], reverse=True):
        if total > most and entry.remove_if_free():
            removed.append(f"the environment of {record.built_for}")
            total -= size
    if total > most and downloads and not is_mostly_downloads:
        remove_downloads()
    if not removed:
        return None
    return (
        f"{megabytes(before - total)} were removed to keep the cache under {megabytes(most)} "
        f"(YB_CACHE_LIMIT): {some(removed)}"
    )


def _remove_unless_locked(path: Path, lock: Path) -> bool:
    try:
        descriptor = os.open(lock, os.O_RDONLY)
    except OSError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        discard(path)
    except BlockingIOError:
        return False
    finally:
        os.close(descriptor)
    return True
