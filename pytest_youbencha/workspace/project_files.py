"""The files of a user's own project: those in its working tree, or those of one commit."""

import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Self

from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.folders import is_real_file
from pytest_youbencha.workspace.change import EXECUTABLE, LINK, SUBMODULE
from pytest_youbencha.workspace.git import Git
from pytest_youbencha.workspace.patches import read_patch, readings
from pytest_youbencha.workspace.scan import folders_of, scan

_MAX_LINKS = 8
"""A longer chain of symbolic links is taken to be a loop."""


@dataclass(frozen=True)
class FileContent:
    content: bytes
    executable: bool = False


Files = Mapping[str, FileContent]
"""Files by their path in a checkout."""
Wanted = Callable[[str], bool]
"""Says of a path whether the submodule or link there is worth looking into."""


@dataclass
class ProjectFiles:
    """Files by their path from the root. Contents are read only when they are asked for."""

    _readers: dict[str, Callable[[], FileContent]] = field(default_factory=dict)
    _links: dict[str, Callable[[], str]] = field(default_factory=dict)
    _submodules: dict[str, Callable[[], None]] = field(default_factory=dict)
    """Those that have not been looked into, each with the function that adds its files."""
    _unwatched: dict[str, tuple[str, Path]] = field(default_factory=dict)
    """The files at which git is told not to look, each with that flag and its place on disk."""

    @classmethod
    def of_working_tree(cls, root: Path) -> Self:
        """List a working tree as git sees it: what `git add -A` would make of it."""
        files = cls()
        files._add_working_tree(root, "")
        return files

    @classmethod
    def of_folder(cls, root: Path) -> Self:
        files = cls()
        files._add_folder(root, "")
        return files

    @classmethod
    def of_commit(cls, root: Path, commit: str) -> Self:
        files = cls()
        files._add_commit(root, commit, "")
        return files

    def paths(self, wanted: Wanted) -> list[str]:
        """Return every file, with those in the wanted submodules and behind the wanted links."""
        while submodule := next(filter(wanted, self._submodules), None):
            self._submodules.pop(submodule)()
        linked: list[str] = []
        for link in list(filter(wanted, self._links)):
            linked += self._paths_under(link, _MAX_LINKS)
        return [*self._readers, *linked]

    def read(self, path: str) -> FileContent | None:
        """Return a file's content. Links are followed as long as they stay in the project."""
        reader = self._readers.get(self.resolved(path))
        return reader() if reader else None

    def resolved(self, path: str) -> str:
        """Return the path with every symbolic link on the way followed."""
        for _ in range(_MAX_LINKS):
            parts = path.split("/")
            starts = ("/".join(parts[:end]) for end in range(1, len(parts) + 1))
            if not (link := next((start for start in starts if start in self._links), None)):
                break
            target = posixpath.join(posixpath.dirname(link), self._links[link]())
            path = posixpath.normpath(target + path.removeprefix(link))
        return path

    def submodule_around(self, path: str) -> str | None:
        """Return the submodule that holds this path, if it has not been looked into."""
        return next((name for name in self._submodules if f"{path}/".startswith(f"{name}/")), None)

    def flag_that_hides_edit(self, path: str) -> str | None:
        """Return `skip-worktree` or `assume-unchanged` if it keeps an edit from git."""
        if not (unwatched := self._unwatched.get(self.resolved(path))):
            return None
        flag, on_disk = unwatched
        listed = self.read(path)
        if listed and on_disk.is_file() and read_file(on_disk).content != listed.content:
            return flag
        return None

    def _paths_under(self, link: str, depth: int) -> Iterator[str]:
        if submodule := self.submodule_around(self.resolved(link)):
            self._submodules.pop(submodule)()
        target = self.resolved(link)
        if target in self._readers:
            yield link
        elif depth and not f"{link}/".startswith(f"{target}/"):
            inside = f"{target}/"
            for path in [path for path in self._readers if path.startswith(inside)]:
                yield link + path.removeprefix(target)
            for path in [path for path in self._links if path.startswith(inside)]:
                yield from self._paths_under(link + path.removeprefix(target), depth - 1)

    def _add_folder(self, root: Path, prefix: str) -> None:
        found = scan(root, ()).files
        # Like git, this does not look into a repository that lies inside.
        nested = [folder for folder in folders_of(found) if (root / folder / ".git").exists()]
        inside = tuple(f"{folder}/" for folder in nested)
        for name in [*nested, *(name for name in found if not name.startswith(inside))]:
            self._add_from_disk(root / name, prefix + name)

    def _add_from_disk(self, on_disk: Path, path: str) -> None:
        if os.path.islink(on_disk):
            self._links[path] = partial(os.readlink, on_disk)
        elif os.path.isfile(on_disk):
            self._readers[path] = partial(read_file, on_disk)
        elif (on_disk / ".git").exists():
            self._submodules[path] = partial(self._add_working_tree, on_disk, f"{path}/")

    def _add_working_tree(self, root: Path, prefix: str) -> None:
        """A file that git calls unchanged is taken from the index, whatever lies on the disk."""
        _require_submodule(root)
        raw = _listed(root, "diff-files", "--raw", "--ignore-submodules")
        new_modes = {
            name: about.split()[1] for about, name in zip(raw[::2], raw[1::2], strict=True)
        }
        for record in _listed(root, "ls-files", "--stage", "-v"):
            about, _, name = record.partition("\t")
            tag, mode, blob, _ = about.split()
            path = prefix + name
            if mode == SUBMODULE:
                self._submodules[path] = partial(self._add_working_tree, root / name, f"{path}/")
            elif name not in new_modes:
                self._add_blob(root, name, mode, blob, path)
            elif not os.path.isfile(root / name) or os.path.islink(root / name):
                self._add_from_disk(root / name, path)
            elif new_modes[name] == LINK:
                # With core.symlinks=false, a link is a file that holds its target.
                self._links[path] = (root / name).read_text
            else:
                self._readers[path] = partial(_read_touched, root, name, new_modes[name], blob)
            if tag.islower():
                self._unwatched[path] = ("assume-unchanged", root / name)
            elif tag == "S" and os.path.lexists(f"{root}/{name}"):
                self._unwatched[path] = ("skip-worktree", root / name)
        for name in _listed(root, "ls-files", "--others", "--exclude-standard"):
            self._add_from_disk(root / name, prefix + name.removesuffix("/"))

    def _add_commit(self, root: Path, commit: str, prefix: str) -> None:
        _require_submodule(root, commit if prefix else None)
        for record in _listed(root, "ls-tree", "-r", commit):
            about, _, name = record.partition("\t")
            mode, _, blob = about.split()
            path = prefix + name
            if mode == SUBMODULE:
                self._submodules[path] = partial(self._add_commit, root / name, blob, f"{path}/")
            else:
                self._add_blob(root, name, mode, blob, path)

    def _add_blob(self, root: Path, name: str, mode: str, blob: str, path: str) -> None:
        if mode == LINK:
            self._links[path] = partial(_read_link, root, blob)
        else:
            self._readers[path] = partial(_read_blob, root, name, mode, blob)


def project_git(root: Path) -> Git:
    """The user's settings apply, since they hold the ignore rules and `safe.directory`."""
    return Git(None, root, {"GIT_NO_LAZY_FETCH": "0"}, user_settings=True)


def ignored_paths(root: Path) -> list[str]:
    """Return what git ignores in a working tree. A folder is listed once, with a final slash."""
    return _listed(root, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory")


def copies_of(root: Path, file: Path) -> list[Path]:
    """Return the files that git tracks and that hold the same as this one, links aside."""
    size, content, found = file.stat().st_size, read_file(file).content, []
    for name in _listed(root, "ls-files"):
        path = root / name
        if path != file and is_real_file(path) and path.stat().st_size == size:
            found += [path] if read_file(path).content == content else []
    return found


def changed_paths(root: Path, base: str, tip: str) -> list[str]:
    """Return the files that `tip` has changed since it left `base`."""
    return _listed(root, "diff", "--name-only", "--no-renames", f"{base}...{tip}")


def patched_paths(root: Path, patch: Path) -> list[str]:
    """Return the files that a patch touches. Reversed, it gives the old name of a renamed one."""
    text, options = next(readings(read_patch(patch)))
    paths = []
    for direction in ([], ["--reverse"]):
        command = ("apply", "--numstat", "-z", *options, *direction)
        records = os.fsdecode(project_git(root).run(*command, stdin=text, ok=(0, 128)))
        paths += [record.split("\t", 2)[-1] for record in records.split("\0")[:-1]]
    return paths


def read_file(path: Path) -> FileContent:
    try:
        return FileContent(path.read_bytes(), bool(path.stat().st_mode & 0o100))
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", Place(path)) from None


def _listed(root: Path, command: str, *options: str) -> list[str]:
    return os.fsdecode(project_git(root).run(command, "-z", *options)).split("\0")[:-1]


def _read_touched(root: Path, name: str, mode: str, blob: str) -> FileContent:
    """Read a file whose time or size has changed. To git it may be the same, as with CRLF."""
    if project_git(root).run("diff-files", "--patch", "--", f":(literal){name}"):
        return FileContent(read_file(root / name).content, mode == EXECUTABLE)
    return _read_blob(root, name, mode, blob)


@lru_cache(maxsize=4096)
def _read_blob(root: Path, name: str, mode: str, blob: str) -> FileContent:
    """Read a file as a checkout would write it, with its line endings and through Git LFS."""
    content = project_git(root).run("cat-file", "--filters", f"--path={name}", blob)
    return FileContent(content, mode == EXECUTABLE)


@lru_cache(maxsize=4096)
def _read_link(root: Path, blob: str) -> str:
    return project_git(root).text("cat-file", "blob", blob)


def _require_submodule(folder: Path, commit: str | None = None) -> None:
    if not (folder / ".git").exists() or (commit and not project_git(folder).commit_of(commit)):
        raise ConfigError(
            f"the submodule {shown(folder)} holds instruction files, and is not here or lacks a "
            f"commit. Run `git submodule update --init`, and fetch in it"
        )
