"""The files of a user's own project: those in its working tree, or those of one commit."""

import os
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.workspace.change import EXECUTABLE, LINK, SUBMODULE
from pytest_youbencha.workspace.git import Git
from pytest_youbencha.workspace.scan import folders_of, scan

_MAX_LINKS = 8
"""A longer chain of symbolic links is taken to be a loop."""


@dataclass(frozen=True)
class FileContent:
    content: bytes
    executable: bool = False


Wanted = Callable[[str], bool]
"""Says of a path whether the submodule or link there is worth looking into."""


@dataclass
class ProjectFiles:
    """Files by their path from the root. Contents are read only when they are asked for."""

    _readers: dict[str, Callable[[], FileContent]] = field(default_factory=dict)
    _links: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of_working_tree(cls, root: Path, wanted: Wanted) -> Self:
        """In a repository, this leaves out what git ignores."""
        files = cls()
        files._add_working_tree(root, "", wanted)
        return files

    @classmethod
    def of_commit(cls, root: Path, commit: str, wanted: Wanted) -> Self:
        files = cls()
        files._add_commit(root, commit, "", wanted)
        return files

    def paths(self, wanted: Wanted) -> Iterator[str]:
        """Every file, and the names that files have through the wanted links."""
        yield from self._readers
        for link in filter(wanted, self._links):
            yield from self._paths_under(link, _MAX_LINKS)

    def read(self, path: str) -> FileContent | None:
        """Links are followed as long as they stay in the project."""
        reader = self._readers.get(self._resolved(path))
        return reader() if reader else None

    def _resolved(self, path: str) -> str:
        for _ in range(_MAX_LINKS):
            parts = path.split("/")
            starts = ("/".join(parts[:end]) for end in range(1, len(parts) + 1))
            if not (link := next((start for start in starts if start in self._links), None)):
                break
            target = posixpath.join(posixpath.dirname(link), self._links[link])
            path = posixpath.normpath(target + path.removeprefix(link))
        return path

    def _paths_under(self, link: str, depth: int) -> Iterator[str]:
        target = self._resolved(link)
        if target in self._readers:
            yield link
        elif depth and not f"{link}/".startswith(f"{target}/"):
            inside = f"{target}/"
            for path in (path for path in self._readers if path.startswith(inside)):
                yield link + path.removeprefix(target)
            for path in (path for path in self._links if path.startswith(inside)):
                yield from self._paths_under(link + path.removeprefix(target), depth - 1)

    def _add_working_tree(self, root: Path, prefix: str, wanted: Wanted) -> None:
        for name in _names_in(root):
            path = root / name
            if os.path.islink(path):
                self._links[prefix + name] = os.readlink(path)
            elif os.path.isfile(path):
                self._readers[prefix + name] = partial(read_file, path)
            elif wanted(prefix + name) and (path / ".git").exists():
                self._add_working_tree(path, f"{prefix}{name}/", wanted)

    def _add_commit(self, root: Path, commit: str, prefix: str, wanted: Wanted) -> None:
        git = project_git(root)
        for record in git.run("ls-tree", "-r", "-z", commit).split(b"\0")[:-1]:
            about, _, raw_name = record.partition(b"\t")
            mode, _, blob = about.decode().split()
            name = os.fsdecode(raw_name)
            if mode == LINK:
                self._links[prefix + name] = git.text("cat-file", "blob", blob)
            elif mode != SUBMODULE:
                self._readers[prefix + name] = partial(_read_blob, git, name, blob, mode)
            elif wanted(prefix + name):
                _require_submodule(root / name, blob)
                self._add_commit(root / name, blob, f"{prefix}{name}/", wanted)


def project_git(root: Path) -> Git:
    """The user's settings apply, since they hold the ignore rules and `safe.directory`."""
    return Git(None, root, {"GIT_NO_LAZY_FETCH": "0"}, user_settings=True)


def ignored_paths(root: Path) -> list[str]:
    """What git ignores in a working tree. A folder is listed once, with a slash at its end."""
    return _listed(root, "--others", "--ignored", "--exclude-standard", "--directory")


def _names_in(root: Path) -> list[str]:
    if not (root / ".git").exists():
        # Like git, this does not look into a repository that lies inside.
        found = scan(root, ()).files
        nested = [folder for folder in folders_of(found) if (root / folder / ".git").exists()]
        inside = tuple(f"{folder}/" for folder in nested)
        return [*nested, *(name for name in found if not name.startswith(inside))]
    names = _listed(root, "--cached", "--others", "--exclude-standard")
    return [name.removesuffix("/") for name in names]


def _listed(root: Path, *options: str) -> list[str]:
    return os.fsdecode(project_git(root).run("ls-files", "-z", *options)).split("\0")[:-1]


def read_file(path: Path) -> FileContent:
    try:
        return FileContent(path.read_bytes(), bool(path.stat().st_mode & 0o100))
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", Place(path)) from None


def _read_blob(git: Git, name: str, blob: str, mode: str) -> FileContent:
    """The file as a checkout would write it, with its line endings and through Git LFS."""
    return FileContent(git.run("cat-file", "--filters", f"--path={name}", blob), mode == EXECUTABLE)


def _require_submodule(folder: Path, commit: str) -> None:
    if not (folder / ".git").exists() or not project_git(folder).commit_of(commit):
        raise ConfigError(
            f"the submodule {shown(folder)} holds instruction files, and its commit {commit[:12]} "
            f"is not here. Run `git submodule update --init`, and fetch in it"
        )
