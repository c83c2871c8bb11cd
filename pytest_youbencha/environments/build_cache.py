"""Keeps what a package's build wrote, for other trees with the same files.

Any file counts, since nothing tells what a build reads: a server's may embed its client.
"""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.folders import is_real_file, is_real_folder, remove, write_atomically
from pytest_youbencha.environments.rebuild import Rebuild
from pytest_youbencha.sandbox.base import Command, Exit, Sandbox, Sink
from pytest_youbencha.workspace.change import Entry

_ARCHIVE = ".git/build.tar"
_LIST = ".git/build.list"
_STAMP = ".git/build-began"
_LARGEST = 100 << 20
# In the sandbox, since only there does an overlay show what was written into node_modules.
_PACK = (
    f"find . -path ./.git -prune -o -name .cache -prune -o ! -type d -cnewer {_STAMP} -print0 "
    f"> {_LIST} && tar -cf {_ARCHIVE} --null -T {_LIST}"
)
_UNPACK = f"tar -xmf {_ARCHIVE} --no-same-owner"


@dataclass(frozen=True)
class CachedBuild:
    file: Path

    @classmethod
    def of(cls, build: Rebuild, files: Mapping[str, Entry], conditions: object) -> Self:
        """`files` are those of the tree, and `conditions` all else that may decide the outcome."""
        read = [(path, entry.mode, entry.blob) for path, entry in sorted(files.items())]
        facts = json.dumps([conditions, build.command, read], sort_keys=True)
        name = hashlib.sha256(facts.encode()).hexdigest()[:32]
        return cls(Cache.DOWNLOADS.path / "builds" / f"{name}.tar")

    def restore_or_run(
        self, run: Callable[[], Exit], sandbox: Sandbox, deadline: Deadline, log: Sink
    ) -> Exit:
        tree = sandbox.site.tree
        if not is_real_folder(tree / ".git"):
            return run()
        try:
            with suppress(FileNotFoundError):
                write_atomically(tree / _ARCHIVE, self.file.read_bytes())
                if (ended := sandbox.run(Command(["sh", "-c", _UNPACK]), deadline)).ok:
                    log(b"Its source is as in an earlier build, whose files are used.\n")
                    return ended
            write_atomically(tree / _STAMP, b"")
            ended = run()
            if ended.ok and sandbox.run(Command(["sh", "-c", _PACK]), deadline).ok:
                self._keep(tree / _ARCHIVE, sandbox)
            return ended
        finally:
            if is_real_folder(tree / ".git"):
                for name in (_ARCHIVE, _LIST, _STAMP):
                    remove(tree / name)

    def _keep(self, archive: Path, sandbox: Sandbox) -> None:
        if not is_real_file(archive) or archive.stat().st_size > _LARGEST:
            return
        content = archive.read_bytes()
        place = sandbox.site.tree
        names_the_tree = any(os.fsencode(path) in content for path in (place, place.resolve()))
        # A sandbox with mounts shows every tree at the same path.
        if sandbox.has_mounts or not names_the_tree:
            with suppress(OSError):
                write_atomically(self.file, content)
