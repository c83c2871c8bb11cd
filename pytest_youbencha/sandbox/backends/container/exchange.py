"""Shows a command's files in a container that is already running, and cannot gain mounts.

Two folders are mounted from the start. What may be read is linked into the read-only one. What
may be written is copied into the other, and back when the command ends.
"""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pytest_youbencha.core.folders import is_real_folder, make_real_folder, remove
from pytest_youbencha.sandbox.backends.confined import HOST, OWN, SHOWN
from pytest_youbencha.sandbox.backends.container.layers import launcher, link_or_copy

SHARED = OWN / "shared"

_States = dict[Path, tuple[int, ...]]
_OUT_OF_REACH = (FileNotFoundError, PermissionError)
"""What a command can bring about, and must not turn its trial into an error with."""


def place_of(path: Path) -> Path:
    return HOST / os.path.abspath(path).lstrip("/")


@dataclass
class _Copy:
    original: Path
    folder: Path
    states: _States
    """How each entry stood when the two were last alike."""


@dataclass
class TemporaryMounts:
    """The host's files that one command is shown."""

    shown: Path
    shared: Path
    _entries: list[Path] = field(default_factory=list)
    _copies: list[_Copy] = field(default_factory=list)
    _displaced: dict[Path, str] = field(default_factory=dict)
    """Links to the folders of an earlier command that is still running."""

    def show_program(self, program: Path) -> None:
        if entry := self._make_room(program):
            entry.write_text(launcher(program))
            entry.chmod(0o755)

    def show(self, path: Path) -> None:
        if path.exists() and (entry := self._make_room(path)):
            if path.is_dir():
                shutil.copytree(path, entry, symlinks=True, copy_function=link_or_copy)
            else:
                link_or_copy(path.resolve(), entry)

    def share(self, folder: Path) -> None:
        if folder.is_dir() and (entry := self._make_room(folder)):
            name = uuid.uuid4().hex[:12]
            # Filled out of reach of what already runs inside.
            draft = self.shared.with_name(name)
            draft.mkdir()
            _bring_up_to_date(folder.resolve(), draft, {})
            states = {path: _state(found) for path, found, _ in _walk(draft)}
            self._copies.append(_Copy(folder, draft.rename(self.shared / name), states))
            entry.symlink_to(SHARED / name)

    def copy_back(self) -> None:
        for copy in self._copies:
            copy.states = _bring_up_to_date(copy.folder, copy.original, copy.states)

    def end(self) -> None:
        for path in (*self._entries, *(copy.folder for copy in self._copies)):
            remove(path)
        for entry, target in self._displaced.items():
            entry.symlink_to(target)

    def _make_room(self, path: Path) -> Path | None:
        """Clear and return a path's place, or None if a shown folder already leads to it."""
        relative = place_of(path).relative_to(SHOWN)
        if any((self.shown / folder).is_symlink() for folder in relative.parents):
            return None
        entry = self.shown / relative
        is_kept_for_another = os.path.lexists(entry) and not entry.is_symlink()
        if entry.is_symlink() and entry not in self._entries:
            self._displaced[entry] = os.readlink(entry)
        remove(entry)
        entry.parent.mkdir(parents=True, exist_ok=True)
        if not is_kept_for_another:
            self._entries.append(entry)
        return entry


def _bring_up_to_date(source: Path, target: Path, before: _States) -> _States:
    """Repeat in `target` what changed in `source`. No link is followed on either side."""
    now: _States = {}
    for path, found, folder_fd in _walk(source):
        now[path] = _state(found)
        if stat.S_ISDIR(found.st_mode):
            make_real_folder(target / path)
        elif now[path] != before.get(path):
            with suppress(*_OUT_OF_REACH):
                _copy_entry(path.name, folder_fd, found, target / path)
    for path in before.keys() - now.keys():
        if not any((target / folder).is_symlink() for folder in path.parents[:-1]):
            remove(target / path)
    return now


def _walk(root: Path) -> Iterator[tuple[Path, os.stat_result, int]]:
    if not is_real_folder(root):
        return
    with suppress(*_OUT_OF_REACH):
        for parent, folders, files, folder_fd in os.fwalk(root):
            for name in folders + files:
                with suppress(*_OUT_OF_REACH):
                    found = os.lstat(name, dir_fd=folder_fd)
                    yield Path(parent, name).relative_to(root), found, folder_fd


def _state(found: os.stat_result) -> tuple[int, ...]:
    return found.st_mode, found.st_size, found.st_mtime_ns, found.st_ino


def _copy_entry(name: str, folder_fd: int, found: os.stat_result, target: Path) -> None:
    remove(target)
    if stat.S_ISLNK(found.st_mode):
        target.symlink_to(os.readlink(name, dir_fd=folder_fd))
    elif stat.S_ISREG(found.st_mode):
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(name, flags, dir_fd=folder_fd), "rb") as file, target.open("xb") as copy:
            shutil.copyfileobj(file, copy)
        target.chmod(found.st_mode & 0o777)
        os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))
