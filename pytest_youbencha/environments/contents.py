"""The files of a built environment: how they are stored, and copied into a tree."""

import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.sandbox.base import Sandbox
from pytest_youbencha.workspace import dependencies

_LARGEST_SCRIPT = 4 << 20
_LONGEST_SHEBANG = 127


class Listing(BaseModel):
    built_at: str
    """The path of the checkout that it was built in, as the build saw it."""
    paths: list[str]
    """Each file, link or folder that the build added to the checkout."""
    naming_the_checkout: list[str] = []
    """The links and text files among or below those that hold `built_at`."""
    count: int = 0
    """Of all files, links and folders. One that is lost shows in this."""


@dataclass(frozen=True)
class BuiltFiles:
    root: Path
    """No command can write here: each tree gets a copy or an overlay."""
    listing: Listing

    @classmethod
    def store(cls, folder: Path, tree: Path, sandbox: Sandbox, paths: Sequence[str]) -> None:
        """Move `paths` out of `tree`, which `sandbox` has built."""
        built_at = sandbox.inside(tree)
        root = folder / "files"
        for path in paths:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(tree / path, root / path)
        listing = Listing(built_at=built_at, paths=list(paths))
        for entry in _entries(root):
            listing.count += 1
            if entry.is_dir(follow_symlinks=False):
                # Go makes its folders read-only.
                os.chmod(entry, entry.stat().st_mode | stat.S_IRWXU)
            # A sandbox with mounts shows every tree at the same path.
            elif not sandbox.has_mounts and _names(built_at, Path(entry)):
                listing.naming_the_checkout.append(os.path.relpath(entry, root))
        dependencies.unshare(root)
        (folder / "contents.json").write_text(listing.model_dump_json())

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Raises OSError or ValueError if they are not all there."""
        root = folder / "files"
        listing = Listing.model_validate_json((folder / "contents.json").read_bytes())
        if sum(1 for _ in _entries(root)) != listing.count:
            raise ValueError(f"files are missing in {root}")
        return cls(root, listing)

    def copy(self, paths: Sequence[str], tree: Path, seen_as: str, deadline: Deadline) -> None:
        """Copy some of `listing.paths` into a tree that commands see at `seen_as`."""
        dependencies.copy(paths, self.root, tree, deadline)
        copied = tuple(f"{path}/" for path in paths)
        for path in self.listing.naming_the_checkout:
            if f"{path}/".startswith(copied):
                _relocate(tree / path, self.listing.built_at, seen_as)


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    for entry in list(os.scandir(folder)):
        yield entry
        if entry.is_dir(follow_symlinks=False):
            yield from _entries(Path(entry))


def _names(checkout: str, path: Path) -> bool:
    if path.is_symlink():
        return checkout in os.readlink(path)
    if not path.is_file() or path.suffix == ".pyc" or path.stat().st_size > _LARGEST_SCRIPT:
        return False
    content = path.read_bytes()
    return os.fsencode(checkout) in content and b"\0" not in content


def _relocate(path: Path, old: str, new: str) -> None:
    """Replace a checkout's path in a link or a text file."""
    if path.is_symlink():
        target = os.readlink(path).replace(old, new)
        path.unlink()
        path.symlink_to(target)
        return
    content = path.read_bytes().replace(os.fsencode(old), os.fsencode(new))
    first, newline, rest = content.partition(b"\n")
    script = re.fullmatch(rb"#!(%s.*)/([^/]+)" % re.escape(os.fsencode(new)), first)
    # The kernel takes no space in an interpreter's path, and only so many bytes.
    if script and (b" " in script[1] or len(first) > _LONGEST_SHEBANG):
        content = b"#!/usr/bin/env " + script[2] + newline + rest
    status = path.stat()
    path.unlink()
    path.write_bytes(content)
    path.chmod(status.st_mode)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
