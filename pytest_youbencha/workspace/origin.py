"""Turns a task's `repo`, `branch`, `commit` and reference into commits on this machine."""

import json
import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Failure, TrialError, closest, shown
from pytest_youbencha.core.folders import cache_folder, data_folder, repository_around
from pytest_youbencha.core.redaction import without_login
from pytest_youbencha.core.settings import resolve_path
from pytest_youbencha.core.trial import Pin, Reference, Source
from pytest_youbencha.core.words import some
from pytest_youbencha.workspace import outputs, url_guard
from pytest_youbencha.workspace.git import Git, GitError
from pytest_youbencha.workspace.mirror import NEEDS_LOGIN, REMOTE_HEAD, Mirror
from pytest_youbencha.workspace.recorder import snapshot

T = TypeVar("T")

_COMMIT_ID = re.compile(r"[0-9a-fA-F]{4,40}")
_OTHER_REF = re.compile(r"refs/(?!heads/|tags/)")
# As for git, a colon before any slash; but one letter before it is a Windows drive.
_REMOTE = re.compile(r"[^/\\:]{2,}:")
# The rules of git-check-ref-format.
_NOT_IN_A_BRANCH = re.compile(r"[\0- \x7f~^:?*[\\]|\.\.|@\{|(^|/)[./]|[./]$|\.lock(/|$)")
_OWN_PREFIX = re.compile(r"^(refs/(heads|tags|remotes/origin)/|origin/)")
_UNSHALLOW = "run `git fetch --unshallow` there, or in CI check out with all history"


def is_remote(repo: str) -> bool:
    return _REMOTE.match(repo) is not None


@dataclass(frozen=True)
class Origin:
    """Where a task's commits are on this machine."""

    source: Source = field(compare=False, repr=False)
    wanted: Reference | None = field(compare=False)
    lookup: "Lookup" = field(compare=False, repr=False)
    """These three are what it was found from."""
    objects: Path
    base: str
    branch: str = ""
    reference: str | None = None
    fork: str | None = None
    """Where the reference's own change begins."""
    local: Path | None = None
    """The user's repository, bundle or folder, which a sandbox hides."""
    mirror: Mirror | None = field(default=None, compare=False)
    is_folder: bool = False
    """`base` is then a snapshot, which no repository of the user's has."""

    def read(self, reader: Callable[[], T]) -> T:
        """Call `reader`. If the cache is damaged or is being replaced, fetch and call it again."""
        try:
            return reader()
        except GitError:
            if not self.mirror or self.lookup.offline:
                raise
        with self.mirror.locked():
            self.mirror.discard_if_damaged(self.base, self.reference or self.base)
        find_origin(self.source, self.wanted, self.lookup)
        return reader()


@dataclass(frozen=True)
class Lookup:
    """What finding an origin needs besides the task's own words."""

    folder: Path
    pin: Pin
    deadline: Deadline
    allowed_hosts: Collection[str] = ()
    offline: bool = False
    private: tuple[Path, ...] = ()
    """Left out when a plain folder is taken as the starting tree."""


def find_origin(source: Source, reference: Reference | None, lookup: Lookup) -> Origin:
    wanted = reference if reference and reference.kind in ("branch", "commit") else None
    if source.branch:
        _check_branch(source.branch, "branch")
    if wanted and wanted.kind == "branch":
        _check_branch(wanted.value, "expected")
    if source.local_clone:
        with suppress(TrialError):
            return _in_local_repository(source.local_clone, source, wanted, lookup)
    if is_remote(source.repo):
        return _Remote(source.repo, source, wanted, lookup).origin()
    path = resolve_path(source.repo, lookup.folder)
    if path.is_file():
        return _Remote(str(path), source, wanted, lookup, bundle=path).origin()
    if (path / ".git").exists() or ((path / "HEAD").is_file() and (path / "objects").is_dir()):
        return _in_local_repository(path, source, wanted, lookup)
    if not path.is_dir():
        raise TrialError(
            Failure.CHECKOUT, f"there is no repository, bundle or folder at {shown(path)}"
        )
    if source.branch or source.commit or wanted:
        raise _no_commits_in(path, lookup.folder)
    return _from_folder(path, source, lookup)


def _no_commits_in(path: Path, written_in: Path) -> ConfigError:
    advice = "Point 'repo' at the root of a repository"
    if root := repository_around(path.parent):
        advice = f"For the repository around it, write 'repo: {os.path.relpath(root, written_in)}'"
    return ConfigError(
        f"{_named(path)} is a plain folder, so it has no branch or commit. {advice}. "
        f"Or drop those keys, and give a reference with 'expected_source: patch'",
        key="repo",
    )


def _named(path: Path) -> str:
    return str(path) if shown(path) == "." else shown(path)


def _check_branch(name: str, key: str) -> None:
    if _NOT_IN_A_BRANCH.search(name):
        instead = "'commit'" if key == "branch" else "'expected_source: commit'"
        raise ConfigError(f"'{name}' cannot be a branch. For a revision, use {instead}", key=key)


def _local_branch(name: str) -> str:
    """Return a branch's name in the agent's repository, or "" if it has no name of its own."""
    short = _OWN_PREFIX.sub("", name)
    return "" if short == "HEAD" or short.startswith("refs/") else short


@dataclass(frozen=True)
class _Names:
    """Resolves the branches and commits that a task names, in one repository."""

    git: Git
    where: str
    """The repository, in words for the user."""
    key: str
    """The same, in words that are equal on every worker."""
    head: str = "HEAD"

    def resolve(self, source: Source, wanted: Reference | None, pin: Pin) -> list[str | None]:
        """Return the base, the reference, and where the reference's own change begins."""

        def branch(name: str | None) -> str:
            return pin(f"branch {self.key} {name}", partial(self.branch, name))

        base = self.commit(source.commit) if source.commit else branch(source.branch)
        if not wanted:
            return [base, None, None]
        tip = self.commit(wanted.value) if wanted.kind == "commit" else branch(wanted.value)
        fork = self.git.text("merge-base", base, tip, ok=(0, 1))
        if not fork and self.git.is_shallow():
            raise _missing(
                f"{self.where} is a shallow clone, and the history that joins the base and the "
                f"reference is missing: {_UNSHALLOW}"
            )
        return [base, tip, fork or base]

    def has(self, commit: str) -> bool:
        return self.git.commit_of(commit) is not None

    def commit(self, name: str) -> str:
        if found := self.git.commit_of(re.sub(r"^HEAD(?=$|[~^])", self.head, name)):
            return found
        if self.git.is_shallow():
            advice = f"It is a shallow clone: {_UNSHALLOW}"
        elif len(name) == 40:
            advice = "Check it, and that it was pushed and not lost to a force push"
        else:
            advice = "Check it, and give all 40 digits if it is ambiguous or on no branch"
        raise _missing(f"{self.where} has no commit {name}. {advice}")

    def branch(self, name: str | None) -> str:
        """Return a branch's commit. None stands for the default branch."""
        name = None if name == "HEAD" else name
        for ref in _refs(name) if name else [self.head]:
            if found := self.git.commit_of(ref):
                return found
        listing = self.git.text("for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes")
        known = sorted(set(filter(None, map(_local_branch, listing.split()))))
        if name is None:
            # A bundle, or a server whose HEAD names a branch that was never pushed.
            if len(known) == 1 and self.head != "HEAD":
                return self.branch(known[0])
            cause = f"no default branch. Set 'branch' to one of: {some(known, 10)}"
            empty = "no commits. Make one, or point 'repo' at a folder without .git"
            raise _missing(f"{self.where} has {cause if known else empty}")
        if guess := closest(name, known, cutoff=0.6):
            hint = f"Did you mean '{guess}'?"
        elif self.git.is_shallow():
            hint = "It is a shallow clone: fetch that branch there, or in CI check out all history"
        else:
            hint = f"It has: {some(known, 10) or 'none'}"
        raise _missing(f"{self.where} has no branch '{name}'. {hint}")


def _refs(name: str) -> list[str]:
    if name.startswith("refs/"):
        return [name, name.replace("refs/heads/", "refs/remotes/origin/", 1)]
    places = ("refs/heads/", "refs/remotes/origin/", "refs/tags/", "refs/remotes/")
    # In the cache, the remote's branches are the repository's own.
    return [*(place + name for place in places), f"refs/heads/{_local_branch(name)}"]


def _missing(message: str) -> TrialError:
    return TrialError(Failure.CHECKOUT, message)


def _in_local_repository(
    path: Path, source: Source, wanted: Reference | None, lookup: Lookup
) -> Origin:
    dot_git = path / ".git"
    repository = Git(dot_git if dot_git.exists() else path, path, deadline=lookup.deadline)

    def describe() -> str:
        ask = ("--show-object-format", "--path-format=absolute", "--git-path", "objects")
        kind, objects = repository.text("rev-parse", *ask).split("\n", 1)
        if kind != "sha1":
            raise TrialError(Failure.CHECKOUT, f"{_named(path)} uses {kind} ids; only sha1 works")
        return json.dumps([objects, repository.text("symbolic-ref", "-q", "HEAD", ok=(0, 1))])

    def resolve() -> str:
        commits = _Names(repository, _named(path), shown(path)).resolve(source, wanted, lookup.pin)
        if any(Path(objects).glob("pack/*.promisor")):
            _require_files(repository, path, commits, source.history)
        return json.dumps(commits)

    objects, head = json.loads(lookup.pin(f"repository {os.uname().nodename} {path}", describe))
    key = f"commits {path} {source.branch} {source.commit} {wanted}"
    base, tip, fork = json.loads(lookup.pin(key, resolve))
    branch = _local_branch(source.branch or ("" if source.commit else head))
    return Origin(source, wanted, lookup, Path(objects), base, branch, tip, fork, local=path)


def _require_files(repository: Git, path: Path, commits: list[str | None], history: int) -> None:
    """Refuse a partial clone that lacks files. Git could fetch them, but we do not write there."""
    for commit, count in zip(commits, (history + 1, 1, 1), strict=True):
        listing = ("rev-list", "--objects", "--missing=print", f"-n{count}")
        if commit and b"\n?" in repository.run(*listing, commit):
            raise TrialError(
                Failure.CHECKOUT,
                f"{_named(path)} is a partial clone, and lacks files of {commit[:12]}. Clone it "
                f"without --filter, or point 'repo' at its URL",
            )


class _Remote:
    """A URL or a bundle, read through the cache."""

    def __init__(
        self,
        url: str,
        source: Source,
        wanted: Reference | None,
        lookup: Lookup,
        bundle: Path | None = None,
    ) -> None:
        self._source, self._wanted, self._lookup, self._bundle = source, wanted, lookup, bundle
        self._mirror = Mirror(url, lookup.deadline)
        where = shown(bundle) if bundle else without_login(url)
        self._names = _Names(self._mirror.git, where, where, REMOTE_HEAD)

    def origin(self) -> Origin:
        mirror, source, pin = self._mirror, self._source, self._lookup.pin
        with mirror.locked():
            key = f"commits {self._names.where} {source.branch} {source.commit} {self._wanted}"
            base, tip, fork, branch = json.loads(pin(key, partial(self._healing, self._resolve)))
            # Another machine may have resolved the names, or the cache was rebuilt since.
            ensure = partial(self._healing, partial(self._ensure, base, tip or base))
            pin(f"present {mirror.id} {base} {tip}", ensure)
        asked, objects = (source, self._wanted, self._lookup), mirror.path / "objects"
        return Origin(*asked, objects, base, branch, tip, fork, self._bundle, mirror)

    def _healing(self, look: Callable[[], str]) -> str:
        try:
            return look()
        except TrialError as error:
            ours = error.kind == Failure.CHECKOUT and not self._lookup.offline
            if not (ours and self._mirror.discard_if_history_is_damaged()):
                raise
        return look()

    def _resolve(self) -> str:
        source, wanted = self._source, self._wanted
        commits = [source.commit] if source.commit else []
        branches = [] if source.commit else [source.branch or ""]
        if wanted and wanted.kind == "commit":
            commits.append(wanted.value)
        elif wanted:
            branches.append(wanted.value)
        self._fetch(commits, branches)
        found = self._names.resolve(source, wanted, self._lookup.pin)
        branch = source.branch or ""
        if not (source.branch or source.commit):
            branch = self._mirror.default_branch(found[0] or "")
        return json.dumps([*found, _local_branch(branch)])

    def _ensure(self, *commits: str) -> str:
        self._fetch(list(commits), [])
        for commit in commits:
            self._names.commit(commit)
        return "present"

    def _fetch(self, commits: list[str], branches: list[str]) -> None:
        """Bring the mirror up to date, once a run, unless it has all of these commits."""
        mirror, names, pin = self._mirror, self._names, self._lookup.pin
        if not self._bundle:
            if not branches and all(_COMMIT_ID.fullmatch(c) and names.has(c) for c in commits):
                return
            require_fetchable(self._source, self._lookup)
        try:
            pin(f"fetch {mirror.id}", mirror.fetch_all)
        except GitError as error:
            message = f"cannot fetch {names.where}. {self._advice(error)}\n{error.stderr}"
            raise TrialError(Failure.CHECKOUT, message) from None
        # The fetch may have replaced a damaged cache, which is then up to date as well.
        pin(f"fetch {mirror.id}", str)
        for ref in (name for name in branches if _OTHER_REF.match(name)):
            pin(f"fetch {mirror.id} {ref}", partial(mirror.fetch_ref, ref))
        for commit in (c for c in commits if len(c) == 40 and _COMMIT_ID.fullmatch(c)):
            if not names.has(commit):
                with suppress(GitError):
                    mirror.fetch_commit(commit)

    def _advice(self, error: GitError) -> str:
        if self._bundle:
            return "A file must be a git bundle with all of its history."
        if NEEDS_LOGIN.search(error.stderr):
            return (
                "It needs a login, and git is not allowed to ask for one here. Set up a credential "
                "helper, or write https://USER:${TOKEN}@HOST/PATH."
            )
        return "Check the URL, and that `git ls-remote` can read it."


def require_fetchable(source: Source, lookup: Lookup) -> None:
    """Raise unless the source's URL may be called now."""
    url = source.repo
    if lookup.offline:
        raise TrialError(Failure.CHECKOUT, f"{without_login(url)} has to be fetched first")
    if not source.trusted and (
        why := url_guard.refusal(url, lookup.allowed_hosts, url_guard.system_resolver)
    ):
        raise ConfigError(why, key="repo")


def _from_folder(path: Path, source: Source, lookup: Lookup) -> Origin:
    mirror = Mirror(str(path), lookup.deadline)
    ours = {*map(Path.resolve, (*lookup.private, cache_folder(), data_folder())), *outputs.known()}
    private = sorted(file for file in ours if path in file.parents)

    def record() -> str:
        try:
            return snapshot(path, mirror.path / "objects", private=private)
        except GitError:
            if not mirror.discard_if_damaged():
                raise
        return snapshot(path, mirror.path / "objects", private=private)

    with mirror.locked():
        base = lookup.pin(f"folder {mirror.id} {private}", record)
    objects = mirror.path / "objects"
    return Origin(source, None, lookup, objects, base, local=path, mirror=mirror, is_folder=True)
