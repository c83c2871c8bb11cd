"""The folder of one trial, and its layout."""

import fcntl
import json
import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.folders import cache_folder, remove, write_atomically
from pytest_youbencha.core.nesting import LOCK_FILE, is_locked

MASKED_PATCH = "git-diff.patch.masked"

_IGNORE_ALL = "# Made by pytest-youbencha.\n*\n"
_FENCE = "# Keeps pytest in a checkout below from finding the project above.\n[pytest]\n"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def modified(self) -> Path:
        return self.path / "src-modified"

    @property
    def expected(self) -> Path:
        return self.path / "src-expected"

    @property
    def work(self) -> Path:
        """For the trees of judges and tests, which last as long as their evaluator."""
        return self.path / "work"

    @property
    def handover(self) -> Path:
        """What the steps of a workflow leave for each other."""
        return self.work / "handover"

    @property
    def artifacts(self) -> Path:
        return self.path / "artifacts"

    @property
    def results(self) -> Path:
        return self.artifacts / "results.json"

    @property
    def log(self) -> Path:
        return self.artifacts / "youbencha.log.json"

    @property
    def patch(self) -> Path:
        return self.artifacts / "git-diff.patch"

    @property
    def masked_patch(self) -> Path:
        """Only beside a redacted patch: the whole change, with masks that can be undone."""
        return self.artifacts / MASKED_PATCH

    @property
    def unstored_work(self) -> Path:
        """It exists from when the agent has finished until its work is in the store.

        It holds the id of the starting tree, where that is known.
        """
        return self.path / ".youbencha.unstored"

    @property
    def lock(self) -> Path:
        return self.path / LOCK_FILE

    @property
    def scratch(self) -> Path:
        """Private to the harness, and out of the agent's sight because it knows the reference."""
        return Cache.SCRATCH.path / self.path.name

    @classmethod
    def create(cls, workspace_dir: Path, prefix: str = "run") -> "RunFolder":
        _require_cache()
        is_ours = prepare_workspace_dir(workspace_dir)
        stamp = datetime.now(UTC).strftime("%Y-%m-%d-%H%M%S")
        folder = cls(workspace_dir / f"{prefix}-{stamp}-{secrets.token_hex(4)}")
        folder.artifacts.mkdir(parents=True)
        if not is_ours:
            _fence(folder.path)
        return folder

    @classmethod
    def receive(cls, path: Path) -> "RunFolder":
        """The controller's copy of a run folder that lies on a worker."""
        folder = cls(path)
        if not folder.lock.exists():
            prepare_workspace_dir(path.parent)
            write_atomically(folder.lock, "{}\n")
        return folder

    def hold(self, name: str) -> int:
        """Write the lock file, and keep it locked until the returned descriptor is closed."""
        descriptor = os.open(self.lock, os.O_WRONLY | os.O_CREAT, 0o644)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        about = {
            "trial": name,
            "pid": os.getpid(),
            "host": os.uname().nodename,
            "started_at": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        os.write(descriptor, json.dumps(about).encode() + b"\n")
        return descriptor

    def in_use(self) -> bool:
        return is_locked(self.lock)

    def remove_scratch(self) -> None:
        remove(self.work)
        remove(self.scratch)
        # A trial that is killed leaves its own.
        Cache.SCRATCH.remove_unused()

    def remove_sources(self) -> None:
        remove(self.modified)
        remove(self.expected)


def artifacts_in(path: Path) -> Path:
    """From a run folder, its artifacts as CI hands them out, or their `results.json`."""
    if path.is_file():
        return path.parent
    return path / "artifacts" if (path / "artifacts").is_dir() else path


def prepare_workspace_dir(path: Path) -> bool:
    """Make the folder ignore itself, unless it holds a user's files. Says whether it does."""
    path.mkdir(parents=True, exist_ok=True)
    ignore = path / ".gitignore"
    if ignore.exists():
        ours = ignore.read_text(errors="replace") == _IGNORE_ALL
    else:
        # Another worker may be fencing the folder at this moment.
        ours = all(name.endswith(".tmp") or name == ".pytest.ini" for name in os.listdir(path))
    if ours and not (ignore.exists() and (path / ".pytest.ini").exists()):
        _fence(path)
    return ours


def _require_cache() -> None:
    cache = cache_folder()
    with suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
    if not (cache.is_dir() and os.access(cache, os.W_OK)):
        advice = "Set YB_CACHE_DIR to a folder that you can write to"
        raise ConfigError(f"the cache cannot be kept here. {advice}", Place(cache))


def _fence(folder: Path) -> None:
    write_atomically(folder / ".pytest.ini", _FENCE)
    write_atomically(folder / ".gitignore", _IGNORE_ALL)
