"""Replaces what a commit only points to, submodules and files in Git LFS, by the files themselves.

They come from the user's own clones if those have them, and else from the remote.
"""

import hashlib
import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.folders import repository_around
from pytest_youbencha.core.redaction import without_login
from pytest_youbencha.core.textfile import decode
from pytest_youbencha.core.trial import Source
from pytest_youbencha.core.words import some
from pytest_youbencha.workspace.change import EXECUTABLE, FILE, SUBMODULE, Entry, Globs
from pytest_youbencha.workspace.git import Git, GitError
from pytest_youbencha.workspace.mirror import online
from pytest_youbencha.workspace.origin import Origin, find_origin, is_remote, require_fetchable
from pytest_youbencha.workspace.trees import EMPTY_TREE, Trees

_POINTER = re.compile(rb"version https://\S+/spec/v1\r?\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})")
_LARGEST_POINTER = 1024
_REGULAR = (FILE, EXECUTABLE)
_SETS_A_FILTER = re.compile(r'(?m)^[ \t]*(?:"([^"]+)"|([^#\s]\S*))[ \t].*?(?<!\S)([-!]?filter\S*)')
_NOT_HTTP = re.compile(r"(?:(?:ssh|git)://(?:[^/@]*@)?([^/:]+)[:\d]*/|(?:[^/@]*@)?([^/:]+):(?!//))")


@dataclass(frozen=True)
class _Repository:
    """The task's repository, or a submodule of it."""

    url: str = field(repr=False)
    """What relative URLs start from: a remote, with any login, or a path."""
    clones: tuple[Path, ...]
    """The work trees and git directories on this machine that may be copies of it."""
    is_local: bool
    """Only a repository on this machine may name another path on it."""
    prefix: str = ""
    """Its folder in the tree, with a slash at the end."""


class FilledTrees(Trees):
    """Trees that can be given the files of their submodules and of Git LFS."""

    def __init__(self, folder: Path, origin: Origin) -> None:
        super().__init__(folder, origin.objects)
        self.is_unwanted: Callable[[str, Entry], bool] = lambda path, entry: False
        """Says of a pointer that something else will take its place."""
        self.pointers: dict[str, Entry] = {}
        """Those that were replaced, by path."""
        self.switched_off: set[str] = set()
        """The paths of those that git's settings say not to fetch."""
        self._origin = origin
        self._lfs_blobs: dict[str, str] = {}

    def filled(self, tree: str) -> str:
        """Return the tree with files for its pointers. Raises TrialError if one cannot be had."""
        return self.edited(tree, self._fill(tree, self.entries(tree), None))

    def patched(self, tree: str, patch: bytes, skip: Iterable[str] = ()) -> str:
        """A patch that git made from the repository edits the pointers, and not the files."""
        named = {path: old for path, old in self.pointers.items() if os.fsencode(path) in patch}
        try:
            tree = super().patched(tree, patch, skip)
        except GitError:
            if not named:
                raise
            tree = super().patched(self.edited(tree, named), patch, skip)
        if named or b"+Subproject commit " in patch or b"+oid sha256:" in patch:
            return self.filled(tree)
        return tree

    def submodules(self, tree: str, files: Mapping[str, Entry], prefix: str = "") -> dict[str, str]:
        """Return the name of each submodule to fill, by path. Git leaves the others empty too."""
        links = {path for path, entry in files.items() if entry.mode == SUBMODULE}
        if not links or ".gitmodules" not in files:
            return {}
        settings, names = self._settings(tree, ".gitmodules"), {}
        for key, path in settings.items():
            named = re.fullmatch(r"submodule\.(.+)\.path", key)
            if not named or path not in links or self.is_unwanted(prefix + path, files[path]):
                continue
            if settings.get(f"submodule.{named[1]}.update") == "none":
                self.switched_off.add(prefix + path)
            else:
                names[path] = named[1]
        return names

    def lfs_files(self, tree: str, files: Mapping[str, Entry], prefix: str = "") -> dict[str, str]:
        """Return the id of each file to take from Git LFS, by path."""
        marked = [path for path in self._marked_for_lfs(files) if files[path].mode in _REGULAR]
        if not marked:
            return {}
        sizes = self.sizes([files[path].blob for path in marked])
        contents = self.contents([blob for blob in sizes if sizes[blob] <= _LARGEST_POINTER])
        patterns = self._settings(tree, ".lfsconfig").get("lfs.fetchexclude", "").split(",")
        excluded, ids = Globs(map(str.strip, patterns)), {}
        for path in marked:
            pointer = _POINTER.match(contents.get(files[path].blob, b""))
            if not pointer or self.is_unwanted(prefix + path, files[path]):
                continue
            if path in excluded:
                self.switched_off.add(prefix + path)
            else:
                ids[path] = pointer[1].decode()
        return ids

    def _fill(
        self, tree: str, files: Mapping[str, Entry], within: _Repository | None
    ) -> dict[str, Entry | None]:
        prefix = within.prefix if within else ""
        edits: dict[str, Entry | None] = {}
        if ids := self.lfs_files(tree, files, prefix):
            self._load_from_lfs(tree, files, ids, within or self._top)
        for path, oid in ids.items():
            self.pointers.setdefault(prefix + path, files[path])
            edits[prefix + path] = Entry(files[path].mode, self._lfs_blobs[oid])
        for path, name in self.submodules(tree, files, prefix).items():
            commit = files[path].blob
            url = self._settings(tree, ".gitmodules").get(f"submodule.{name}.url", "")
            module = self._load_submodule(within or self._top, path, name, url, commit)
            inner = self.entries(commit)
            self.pointers.setdefault(prefix + path, files[path])
            edits[prefix + path] = None
            edits |= {module.prefix + inner_path: entry for inner_path, entry in inner.items()}
            edits |= self._fill(commit, inner, module)
        return edits

    @cached_property
    def _top(self) -> _Repository:
        origin, source = self._origin, self._origin.source
        clones = (origin.local, source.local_clone, repository_around(origin.lookup.folder))
        url = source.repo
        if not is_remote(url):
            url = self._users_settings.get("remote.origin.url") or str(origin.local)
            url = url.removeprefix("file://")
        is_local = origin.local is not None and origin.local.is_dir()
        return _Repository(url, tuple(filter(None, clones)), is_local)

    def _load_submodule(
        self, parent: _Repository, path: str, name: str, written_url: str, commit: str
    ) -> _Repository:
        """Make a submodule's commit readable here."""
        url = self._resolved(written_url, parent)
        places = [clone / path for clone in parent.clones]
        if ".." not in name.split("/"):
            places += [git_dir / "modules" / name for git_dir in _git_dirs(parent.clones)]
        if parent.is_local and url and not is_remote(url):
            places.append(Path(url))
        lookup = self._origin.lookup
        for place in places:
            with suppress(TrialError):
                found = find_origin(Source(str(place), commit=commit), None, lookup)
                break
        else:
            try:
                if not is_remote(url):
                    raise TrialError(Failure.CHECKOUT, f"its URL is the path '{url}'")
                found = find_origin(replace(self._source_at(url), commit=commit), None, lookup)
            except TrialError as error:
                lookup.deadline.require("fetching a submodule")
                raise TrialError(
                    Failure.CHECKOUT,
                    f"the submodule {parent.prefix}{path} cannot be had at {commit[:12]}. In a "
                    f"clone of the repository, run `git submodule update --init --recursive` at "
                    f"the task's commit. If the task does not need it, run `git config --global "
                    f"submodule.{name}.update none`.\n{error.message}",
                ) from None
        self.add_objects(found.objects)
        is_local = parent.is_local and not is_remote(url)
        return _Repository(url, tuple(places), is_local, f"{parent.prefix}{path}/")

    def _load_from_lfs(
        self, tree: str, files: Mapping[str, Entry], ids: Mapping[str, str], within: _Repository
    ) -> None:
        """Store the content of each of `ids` as a blob."""
        wanted = {oid: path for path, oid in ids.items() if oid not in self._lfs_blobs}
        clones = list(within.clones)
        if within.is_local and not is_remote(within.url):
            clones.append(Path(within.url))
        stores = [*(git_dir / "lfs" for git_dir in _git_dirs(clones)), Cache.LFS.path]
        found = {oid: _in_lfs_stores(oid, stores) for oid in wanted}
        problem = "The remote does not have them"
        if lacking := [wanted[oid] for oid in wanted if not found[oid]]:
            url = self._settings(tree, ".lfsconfig").get("lfs.url")
            try:
                self._fetch_from_lfs({path: files[path] for path in lacking}, within, url)
            except TrialError as error:
                self._origin.lookup.deadline.require("fetching from Git LFS")
                problem = error.message
            found = {oid: found[oid] or _in_lfs_stores(oid, stores) for oid in wanted}
        if lacking := [within.prefix + wanted[oid] for oid in wanted if not found[oid]]:
            raise TrialError(
                Failure.CHECKOUT,
                f"files in Git LFS cannot be had: {some(lacking, 5)}. In a clone of the "
                f"repository, run `git lfs fetch origin {self._origin.base[:12]}`. If the task "
                f"does not need them, name them in `git config --global lfs.fetchexclude`.\n"
                f"{problem}",
            )
        sources = {oid: str(file).removeprefix("/") for oid, file in found.items()}
        stored = self.add_files(Path("/"), sources.values())
        self._lfs_blobs |= {oid: stored[source].blob for oid, source in sources.items()}

    def _fetch_from_lfs(
        self, pointers: Mapping[str, Entry], within: _Repository, server: str | None
    ) -> None:
        source = self._source_at(self._resolved(server, within) if server else within.url)
        if not is_remote(source.repo):
            raise TrialError(Failure.CHECKOUT, "The repository has no remote to fetch them from")
        if not shutil.which("git-lfs"):
            raise TrialError(Failure.CHECKOUT, "To have them fetched, install git-lfs")
        require_fetchable(source, self._origin.lookup)
        url = without_login(source.repo)
        settings = [("remote.origin.url", url), ("lfs.storage", str(Cache.LFS.path))]
        if server:
            settings.append(("lfs.url", url))
        commit = self.commit(self.edited(EMPTY_TREE, pointers), None, "Pointers")
        fetch = ("lfs", "fetch", "--include=", "--exclude=", "origin", commit)
        online(self.git.with_config(*settings), source.repo, *fetch)

    def _source_at(self, url: str) -> Source:
        """Only the host of the project's own remote is trusted. Others are called over HTTP(S)."""
        own = self._origin.source
        if own.trusted and is_remote(own.repo) and _host(url) == _host(own.repo):
            return Source(url, trusted=True)
        return Source(_as_https(url))

    def _resolved(self, url: str, parent: _Repository) -> str:
        """Return a relative URL in full, and one on the parent's own server with its login."""
        if not url.startswith(("./", "../")):
            site = re.match(r"https?://[^/]*/", parent.url)
            if site and url.startswith(without_login(site[0])):
                return site[0] + url.removeprefix(without_login(site[0]))
            return url.removeprefix("file://")
        start = re.match(r"\w+://[^/]*|[^/]*:|", parent.url)
        assert start
        path = posixpath.normpath(posixpath.join(parent.url[start.end() :], url))
        return start[0] + path

    def _marked_for_lfs(self, files: Mapping[str, Entry]) -> list[str]:
        """Return the paths whose attributes say `filter=lfs`."""
        names = [path for path in files if posixpath.basename(path) == ".gitattributes"]
        blobs = {name: files[name].blob for name in names if files[name].mode in _REGULAR}
        contents = self.contents(list(blobs.values())) if blobs else {}
        marked: set[str] = set()
        for name, blob in blobs.items():
            folder, patterns = name.removesuffix(".gitattributes"), []
            for quoted, plain, value in _SETS_A_FILTER.findall(decode(contents[blob])):
                pattern = quoted or plain.replace("[[:space:]]", "?")
                patterns.append(pattern if value == "filter=lfs" else f"!{pattern}")
            if globs := Globs(patterns):
                below = (path for path in files if path.startswith(folder))
                marked.update(path for path in below if path.removeprefix(folder) in globs)
        return sorted(marked)

    def _settings(self, tree: str, file: str) -> dict[str, str]:
        """Return what a file of the tree says, under the user's choices of what not to fetch."""
        settings = _listed(self.git, f"--blob={tree}:{file}")
        for key, value in self._users_settings.items():
            if key == "lfs.fetchexclude" or re.fullmatch(r"submodule\..+\.update", key):
                settings[key] = value
        return settings

    @cached_property
    def _users_settings(self) -> dict[str, str]:
        """Those of the source, if that is a repository on this machine, and the global ones."""
        return _listed(Git(self._origin.objects.parent, user_settings=True))


def _listed(git: Git, *options: str) -> dict[str, str]:
    listing = os.fsdecode(git.run("config", "-z", "--list", *options, ok=(0, 1, 128)))
    pairs = (record.partition("\n") for record in listing.split("\0"))
    return {key: value for key, _, value in pairs}


def _git_dirs(clones: Iterable[Path]) -> list[Path]:
    found = []
    for clone in clones:
        if (clone / ".git").exists():
            ask = ("rev-parse", "--path-format=absolute", "--git-common-dir")
            with suppress(GitError):
                found.append(Path(Git(clone / ".git", clone).text(*ask)))
        elif (clone / "objects").is_dir():
            found.append(clone)
    return found


def _in_lfs_stores(oid: str, stores: Iterable[Path]) -> Path | None:
    """Find a sound copy of a file. A damaged one in our cache goes, so that it is fetched again."""
    for store in stores:
        file = store / "objects" / oid[:2] / oid[2:4] / oid
        with suppress(OSError), file.open("rb") as content:
            if hashlib.file_digest(content, "sha256").hexdigest() == oid:
                return file.resolve()
            if store == Cache.LFS.path:
                file.unlink()
    return None


def _as_https(url: str) -> str:
    if found := _NOT_HTTP.match(url):
        return f"https://{found[1] or found[2]}/{url[found.end() :].lstrip('/')}"
    return url


def _host(url: str) -> str | None:
    with suppress(ValueError):
        return urlsplit(_as_https(url)).hostname
    return None
