"""Turns a task's `repo`, `branch`, `commit` and reference into commits on this machine."""

import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pytest_youbencha.deadline import Deadline
from pytest_youbencha.errors import ConfigError, Failure, TrialError, closest, shown
from pytest_youbencha.redaction import without_login
from pytest_youbencha.settings import resolve_path
from pytest_youbencha.trial import Pin, Reference, Source
from pytest_youbencha.workspace import url_guard
from pytest_youbencha.workspace.git import Git, GitError
from pytest_youbencha.workspace.mirror import REMOTE_HEAD, Mirror
from pytest_youbencha.workspace.recorder import snapshot

_COMMIT_ID = re.compile(r"[0-9a-fA-F]{4,40}")
# As for git, a colon before any slash; but one letter before it is a Windows drive.
_REMOTE = re.compile(r"[^/\\:]{2,}:")


def is_remote(repo: str) -> bool:
    return _REMOTE.match(repo) is not None


@dataclass(frozen=True)
class Origin:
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
    if source.local_clone:
        with suppress(TrialError):
            return _in_local_repository(source.local_clone, source, wanted, lookup)
    if is_remote(source.repo):
        return _in_mirror(source.repo, source, wanted, lookup)
    path = resolve_path(source.repo, lookup.folder)
    if path.is_file():
        return _in_mirror(str(path), source, wanted, lookup, local=path)
    if (path / ".git").exists() or ((path / "HEAD").is_file() and (path / "objects").is_dir()):
        return _in_local_repository(path, source, wanted, lookup)
    if not path.is_dir():
        raise TrialError(
            Failure.CHECKOUT, f"there is no repository, bundle or folder at {shown(path)}"
        )
    if source.branch or source.commit or wanted:
        raise ConfigError(
            f"{shown(path)} is a plain folder, so it has no branch or commit. Point 'repo' at the "
            f"root of a repository, or drop those keys and use 'expected_source: patch'"
        )
    return _from_folder(path, lookup)


def _in_local_repository(
    path: Path, source: Source, wanted: Reference | None, lookup: Lookup
) -> Origin:
    dot_git = path / ".git"
    repository = Git(dot_git if dot_git.exists() else path, path, deadline=lookup.deadline)

    def describe() -> str:
        ask = ("--show-object-format", "--path-format=absolute", "--git-path", "objects")
        kind, objects = repository.text("rev-parse", *ask).split("\n", 1)
        if kind != "sha1":
            raise TrialError(Failure.CHECKOUT, f"{shown(path)} uses {kind} ids; only sha1 works")
        return json.dumps([objects, repository.text("symbolic-ref", "-q", "HEAD", ok=(0, 1))])

    here = f"{os.uname().nodename} {path}"
    objects, head = json.loads(lookup.pin(f"repository {here}", describe))
    names = _Names(repository, shown(path), "HEAD")
    key = f"commits {path} {source.branch} {source.commit} {wanted}"
    base, tip, fork = json.loads(lookup.pin(key, partial(names.resolve, source, wanted, lookup)))
    branch = source.branch or ("" if source.commit else head.removeprefix("refs/heads/"))
    return Origin(Path(objects), base, branch, tip, fork, local=path)


def _in_mirror(
    url: str, source: Source, wanted: Reference | None, lookup: Lookup, local: Path | None = None
) -> Origin:
    mirror = Mirror(url, lookup.deadline)
    names = _Names(mirror.git, shown(local) if local else without_login(url), REMOTE_HEAD)
    pinned = [source.commit]
    if wanted:
        pinned.append(wanted.value if wanted.kind == "commit" else None)

    def fetch(commits: list[str | None]) -> None:
        if not local and all(c and _COMMIT_ID.fullmatch(c) and names.has(c) for c in commits):
            return
        if not local:
            _may_fetch(url, source, lookup)
        try:
            lookup.pin(f"fetch {mirror.id}", mirror.fetch_all)
        except GitError as error:
            advice = "" if local else " Check the URL, and that `git ls-remote` can read it."
            message = f"cannot fetch {names.where}.{advice}\n{error.stderr}"
            raise TrialError(Failure.CHECKOUT, message) from None
        for commit in (c for c in commits if c and len(c) == 40 and not names.has(c)):
            with suppress(GitError):
                mirror.fetch_commit(commit)

    def resolve() -> str:
        fetch(pinned)
        commits = json.loads(names.resolve(source, wanted, lookup))
        default = "" if source.branch or source.commit else mirror.default_branch(commits[0])
        return json.dumps([*commits, source.branch or default])

    def ensure() -> str:
        # Another machine may have resolved the names, or the cache was rebuilt since.
        fetch([commit for commit in (base, tip) if commit])
        for commit in filter(None, (base, tip)):
            names.commit(commit)
        return "present"

    with mirror.locked():
        key = f"commits {names.where} {source.branch} {source.commit} {wanted}"
        base, tip, fork, branch = json.loads(lookup.pin(key, resolve))
        lookup.pin(f"present {mirror.id} {base} {tip}", ensure)
    return Origin(mirror.path / "objects", base, branch, tip, fork, local, mirror)


def _may_fetch(url: str, source: Source, lookup: Lookup) -> None:
    if lookup.offline:
        raise TrialError(Failure.CHECKOUT, f"{without_login(url)} has to be fetched first")
    if not source.trusted and (
        why := url_guard.refusal(url, lookup.allowed_hosts, url_guard.system_resolver)
    ):
        raise ConfigError(why, key="repo")


def _from_folder(path: Path, lookup: Lookup) -> Origin:
    mirror = Mirror(str(path), lookup.deadline)
    private = sorted(file for file in lookup.private if path in file.parents)
    with mirror.locked():
        record = partial(snapshot, path, mirror.path / "objects", private=private)
        base = lookup.pin(f"folder {mirror.id} {private}", record)
    return Origin(mirror.path / "objects", base, local=path, mirror=mirror, is_folder=True)


@dataclass(frozen=True)
class _Names:
    """Resolves the names that a task uses in one repository."""

    git: Git
    where: str
    head: str

    def resolve(self, source: Source, wanted: Reference | None, lookup: Lookup) -> str:
        def branch(name: str | None) -> str:
            return lookup.pin(f"branch {self.where} {name}", partial(self.branch, name))

        base = self.commit(source.commit) if source.commit else branch(source.branch)
        if not wanted:
            return json.dumps([base, None, None])
        tip = self.commit(wanted.value) if wanted.kind == "commit" else branch(wanted.value)
        fork = self.git.text("merge-base", base, tip, ok=(0, 1))
        if not fork and self.is_shallow():
            raise TrialError(
                Failure.CHECKOUT,
                f"{self.where} is a shallow clone, and the history that joins the base and the "
                f"reference is missing. Run `git fetch --unshallow` there",
            )
        return json.dumps([base, tip, fork or base])

    def has(self, commit: str) -> bool:
        return self.git.commit_of(commit) is not None

    def is_shallow(self) -> bool:
        return self.git.text("rev-parse", "--is-shallow-repository") == "true"

    def commit(self, name: str) -> str:
        if found := self.git.commit_of(name):
            return found
        advice = "Check it, and give all 40 digits if it is ambiguous or on no branch"
        if self.is_shallow():
            advice = "It is a shallow clone: run `git fetch --unshallow` there"
        raise TrialError(Failure.CHECKOUT, f"{self.where} has no commit {name}. {advice}")

    def branch(self, name: str | None) -> str:
        places = ("refs/heads/", "refs/remotes/origin/", "refs/tags/", "refs/remotes/")
        for ref in [place + name for place in places] if name else [self.head]:
            if found := self.git.commit_of(ref):
                return found
        known = self.git.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split()
        if name is None and len(known) == 1 and self.head == REMOTE_HEAD:
            return self.branch(known[0])
        if name is None:
            cause = "has no default branch. Name a 'branch'" if known else "has no commits"
            raise TrialError(Failure.CHECKOUT, f"{self.where} {cause}")
        guess = closest(name, known, cutoff=0.6)
        hint = f"Did you mean '{guess}'?" if guess else f"It has: {', '.join(known[:10]) or 'none'}"
        raise TrialError(Failure.CHECKOUT, f"{self.where} has no branch '{name}'. {hint}")
