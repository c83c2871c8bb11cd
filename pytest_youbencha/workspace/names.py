"""Resolves the branches and commits that a task names, in one repository."""

import re
from dataclasses import dataclass
from functools import partial

from pytest_youbencha.core.errors import ConfigError, Failure, TrialError, closest
from pytest_youbencha.core.trial import Pin, Reference, Source
from pytest_youbencha.core.words import some
from pytest_youbencha.workspace.git import Git

# The rules of git-check-ref-format.
_NOT_IN_A_BRANCH = re.compile(r"[\0- \x7f~^:?*[\\]|\.\.|@\{|(^|/)[./]|[./]$|\.lock(/|$)")
_OWN_PREFIX = re.compile(r"^(refs/(heads|tags|remotes/origin)/|origin/)")
_UNSHALLOW = "run `git fetch --unshallow` there, or in CI check out with all history"


def check_branch(name: str, key: str) -> None:
    if _NOT_IN_A_BRANCH.search(name):
        instead = "'commit'" if key == "branch" else "'expected_source: commit'"
        raise ConfigError(f"'{name}' cannot be a branch. For a revision, use {instead}", key=key)


def local_branch(name: str) -> str:
    """What a branch is called in the agent's repository. Empty if it has no name of its own."""
    short = _OWN_PREFIX.sub("", name)
    return "" if short == "HEAD" or short.startswith("refs/") else short


@dataclass(frozen=True)
class Names:
    git: Git
    where: str
    """The repository, in words for the user."""
    key: str
    """The same, in words that are equal on every worker."""
    head: str = "HEAD"

    def resolve(self, source: Source, wanted: Reference | None, pin: Pin) -> list[str | None]:
        """The base, the reference, and where the reference's own change begins."""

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
        """None is the default branch."""
        name = None if name == "HEAD" else name
        for ref in _refs(name) if name else [self.head]:
            if found := self.git.commit_of(ref):
                return found
        listing = self.git.text("for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes")
        known = sorted(set(filter(None, map(local_branch, listing.split()))))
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
    return [*(place + name for place in places), f"refs/heads/{local_branch(name)}"]


def _missing(message: str) -> TrialError:
    return TrialError(Failure.CHECKOUT, message)
