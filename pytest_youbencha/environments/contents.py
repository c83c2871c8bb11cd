"""The files of a built environment: how they are stored, kept intact, and put into a tree.

A sandbox mounts the large folders read-only. With no sandbox they are hard-linked, which is quick
but lets a write in place reach the stored file. So two sets are stored, one for agents and one for
checks, and a file that has changed in one is restored from the other before it is linked again.
A folder of links then goes from tree to tree, and loses on the way whatever a trial did to it.
"""

import errno
import json
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from pytest_youbencha.core.folders import is_real_folder, remove
from pytest_youbencha.environments.spares import Spares

Use = Literal["agent", "checks"]
File = tuple[str, int, int, int]
"""Name, size, time of modification in nanoseconds, and mode."""

_LARGEST_SCRIPT = 4 << 20
_LONGEST_SHEBANG = 127
_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
_CANNOT_LINK = (errno.EXDEV, errno.EMLINK, errno.EPERM, errno.ENOTSUP)


class DamagedError(Exception):
    """A stored file has changed, and there is no sound copy of it."""


@dataclass
class BuiltPath:
    """One file, link or folder that the build added to the checkout, with all that it holds."""

    path: str
    shared: bool
    """Mounted or linked. Any other part is copied, and can be written to."""
    folders: dict[str, list[File]] = field(default_factory=dict)
    """The files that can be linked, by folder. Parents come first."""
    copied: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)

    @property
    def is_linked(self) -> bool:
        return any(self.folders.values())


@dataclass
class BuiltFiles:
    folder: Path
    built_at: str
    """The path of the checkout that it was built in, as the build saw it."""
    parts: list[BuiltPath]

    @classmethod
    def store(
        cls, folder: Path, tree: Path, built_at: str, shared: Mapping[str, bool], *, linked: bool
    ) -> Self:
        """Move the parts out of `tree`. `linked` says that they will be used with no sandbox."""
        contents = cls(
            folder, built_at, [BuiltPath(path, is_shared) for path, is_shared in shared.items()]
        )
        root = contents.root("agent")
        root.mkdir()
        for part in contents.parts:
            (root / part.path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(tree / part.path, root / part.path)
            if linked or not part.shared:
                contents._list(part, part.path)
        if linked:
            shutil.copytree(root, contents.root("checks"), symlinks=True)
        listing = {"built_at": built_at, "parts": [vars(part) for part in contents.parts]}
        (folder / "contents.json").write_text(json.dumps(listing))
        return contents

    @classmethod
    def load(cls, folder: Path) -> Self:
        listing = json.loads((folder / "contents.json").read_bytes())
        return cls(folder, listing["built_at"], [BuiltPath(**part) for part in listing["parts"]])

    def root(self, use: Use) -> Path:
        return self.folder / use

    def mend(self) -> None:
        """Restore what was written to through a link. Raises DamagedError if both sets were."""
        sets = (self.root("agent"), self.root("checks"))
        for root, other in (sets, sets[::-1]):
            for folder, file in self._changed(root):
                sound = other / folder / file[0]
                if not _is_intact(str(sound), file):
                    raise DamagedError(f"{folder}/{file[0]}")
                draft = self.folder / f"mending-{uuid.uuid4().hex}"
                shutil.copy2(sound, draft)
                draft.replace(root / folder / file[0])

    def lay(self, part: BuiltPath, use: Use, tree: Path, seen_as: str) -> None:
        """Write a part into a tree that commands see at `seen_as`. It may raise as `mend` does."""
        root, present = self.root(use), {}
        if part.is_linked and self._spares(part, use).take(tree / part.path):
            present = _strip(part, tree)
        if sum(map(len, present.values())) < sum(map(len, part.folders.values())):
            self.mend()
        for folder, files in part.folders.items():
            if folder not in present:
                os.mkdir(f"{tree}/{folder}")
            if missing := [file[0] for file in files if file[0] not in present.get(folder, ())]:
                _link_all(f"{root}/{folder}", f"{tree}/{folder}", missing)
        for path, target in part.links.items():
            os.symlink(target.replace(self.built_at, seen_as), tree / path)
        for path in part.copied:
            self._copy(root / path, tree / path, seen_as)

    def take_back(self, part: BuiltPath, use: Use, tree: Path) -> None:
        """Take a part out of a tree in which nothing runs any more."""
        with suppress(OSError):
            if part.is_linked and _strip(part, tree):
                self._spares(part, use).keep(tree / part.path)
        remove(tree / part.path)

    def _spares(self, part: BuiltPath, use: Use) -> Spares:
        return Spares(self.folder / f"{use}-spares", part.path)

    def _list(self, part: BuiltPath, path: str) -> None:
        place = f"{self.root('agent')}/{path}"
        status = os.lstat(place)
        folder, name = os.path.split(path)
        if stat.S_ISLNK(status.st_mode):
            part.links[path] = os.readlink(place)
        elif stat.S_ISDIR(status.st_mode):
            # Go makes its folders read-only.
            os.chmod(place, status.st_mode | stat.S_IRWXU)
            part.folders[path] = []
            for child in os.listdir(place):
                self._list(part, f"{path}/{child}")
        elif not stat.S_ISREG(status.st_mode):
            os.unlink(place)
        # Package managers rewrite the files at the top of their folder, such as .modules.yaml.
        elif not part.shared or folder == part.path or self._names_its_place(place, status.st_size):
            part.copied.append(path)
        else:
            if status.st_nlink > 1:
                _unshare(place)
            mode = status.st_mode & ~_WRITABLE
            os.chmod(place, mode)
            part.folders[folder].append((name, status.st_size, status.st_mtime_ns, mode))

    def _names_its_place(self, file: str, size: int) -> bool:
        if size > _LARGEST_SCRIPT or file.endswith(".pyc"):
            return False
        content = Path(file).read_bytes()
        return os.fsencode(self.built_at) in content and b"\0" not in content

    def _copy(self, source: Path, target: Path, seen_as: str) -> None:
        if seen_as == self.built_at or not self._names_its_place(
            str(source), source.stat().st_size
        ):
            shutil.copy2(source, target)
            return
        content = source.read_bytes().replace(os.fsencode(self.built_at), os.fsencode(seen_as))
        first, newline, rest = content.partition(b"\n")
        script = re.fullmatch(rb"#!(%s.*)/([^/]+)" % re.escape(os.fsencode(seen_as)), first)
        # The kernel takes no space in an interpreter's path, and only so many bytes.
        if script and (b" " in script[1] or len(first) > _LONGEST_SHEBANG):
            content = b"#!/usr/bin/env " + script[2] + newline + rest
        target.write_bytes(content)
        shutil.copystat(source, target)

    def _changed(self, root: Path) -> Iterator[tuple[str, File]]:
        for part in self.parts:
            for folder, files in part.folders.items():
                if not files:
                    continue
                try:
                    with _opened(f"{root}/{folder}") as descriptor:
                        changed = [f for f in files if not _is_intact(f[0], f, descriptor)]
                except OSError:
                    raise DamagedError(folder) from None
                yield from ((folder, file) for file in changed)


def _strip(part: BuiltPath, tree: Path) -> dict[str, set[str]]:
    """Remove from a laid part all but its folders and intact links, and return those by folder."""
    present: dict[str, set[str]] = {}
    found = {part.path} if is_real_folder(tree / part.path) else set()
    mode = stat.S_IMODE((tree / part.path).parent.stat().st_mode) | stat.S_IRWXU
    for folder, files in part.folders.items():
        if folder not in found:
            continue
        os.chmod(f"{tree}/{folder}", mode)
        with _opened(f"{tree}/{folder}") as descriptor, os.scandir(descriptor) as entries:
            present[folder] = {file[0] for file in files if _is_intact(file[0], file, descriptor)}
            for entry in [entry for entry in entries if entry.name not in present[folder]]:
                path = f"{folder}/{entry.name}"
                if path in part.folders and entry.is_dir(follow_symlinks=False):
                    found.add(path)
                else:
                    remove(tree / path)
    return present


def _is_intact(path: str, file: File, folder: int | None = None) -> bool:
    try:
        status = os.lstat(path, dir_fd=folder)
    except OSError:
        return False
    return status.st_size == file[1] and status.st_mtime_ns == file[2] and status.st_mode == file[3]


def _link_all(source: str, target: str, names: Iterable[str]) -> None:
    with _opened(source) as here, _opened(target) as there:
        for name in names:
            try:
                os.link(name, name, src_dir_fd=here, dst_dir_fd=there)
            except OSError as error:
                if error.errno not in _CANNOT_LINK:
                    raise
                shutil.copy2(f"{source}/{name}", f"{target}/{name}")


def _unshare(file: str) -> None:
    """A package manager may have linked it from its own cache, which no trial may write to."""
    draft = f"{file}.{uuid.uuid4().hex}"
    try:
        shutil.copy2(file, draft)
        os.replace(draft, file)
    finally:
        remove(Path(draft))


@contextmanager
def _opened(folder: str) -> Iterator[int]:
    """Naming files from their folder spares the system a walk down the whole path for each."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
