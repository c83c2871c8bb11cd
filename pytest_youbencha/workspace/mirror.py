"""The fetch cache: one bare repository for each remote, bundle or plain folder."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.folders import remove, write_atomically
from pytest_youbencha.core.redaction import without_login
from pytest_youbencha.workspace import git
from pytest_youbencha.workspace.git import Git, GitError

REMOTE_HEAD = "refs/yb/HEAD"
# HEAD is a glob here so that a remote whose HEAD points nowhere can still be fetched.
_EVERYTHING = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", f"+HEAD*:{REMOTE_HEAD}*")
_UNREACHABLE = re.compile(
    r"unable to access|could not read (Username|Password|from remote)|Authentication failed|"
    r"repository '.*' not found",
    re.IGNORECASE,
)
NEEDS_LOGIN = re.compile(
    r"could not read (Username|Password)|Authentication failed|Authorization error|credentials for"
)
_HELPER = r"""!f() { printf 'username=%s\npassword=%s\n' "$YB_GIT_USER" "$YB_GIT_PASSWORD"; }; f"""
# A pack arrives whole or not at all. Unpacked, a commit can arrive without its files.
_CONFIG = "\tbare = true\n\thooksPath = /dev/null\n[fetch]\n\tunpackLimit = 1\n"


class Mirror:
    def __init__(self, url: str, deadline: Deadline) -> None:
        self.url = without_login(url)
        self._with_login = url
        digest = hashlib.sha256(self.url.encode("utf-8", "replace")).hexdigest()
        self.path = Cache.REPOS.path / f"{digest[:24]}.git"
        self.git = Git(self.path, deadline=deadline)
        self._deadline = deadline

    @property
    def id(self) -> str:
        """Tells this copy from one on another machine, and from an earlier one at this path."""
        return (self.path / "yb-id").read_text(errors="replace")

    @contextmanager
    def locked(self) -> Iterator[None]:
        doing = "waiting for another worker's fetch"
        with self._deadline.holding(self.path.with_suffix(".lock"), doing):
            if not all((self.path / name).exists() for name in ("yb-id", "HEAD", "objects")):
                self._start_empty()
            # `yb clean` goes by when a repository was last used.
            os.utime(self.path)
            yield

    def fetch_all(self) -> str:
        """Bring every branch and tag up to date. Call while locked."""
        try:
            self._fetch("--prune", "--", self.url, *_EVERYTHING)
        except GitError as error:
            if _UNREACHABLE.search(error.stderr) or not self.discard_if_damaged():
                raise
            self._fetch("--prune", "--", self.url, *_EVERYTHING)
        return "fetched"

    def fetch_commit(self, commit: str) -> None:
        """For a commit on no branch, such as that of a pull request. Call while locked."""
        self._fetch("--", self.url, f"+{commit}:refs/yb/commits/{commit}")

    def fetch_ref(self, ref: str) -> str:
        """For a ref that is no branch or tag, such as `refs/pull/1/head`. Call while locked."""
        with suppress(GitError):
            self.git.run("update-ref", "-d", ref)
            self._fetch("--", self.url, f"+{ref}:{ref}")
        return "fetched"

    def default_branch(self, head: str) -> str:
        at_head = ("--points-at", head, "--format=%(refname:lstrip=2)", "refs/heads")
        names = self.git.text("for-each-ref", *at_head).splitlines()
        if len(names) < 2:
            return "".join(names)
        advertised = online(self.git, self._with_login, "ls-remote", "--symref", self.url, "HEAD")
        return next((name for name in names if f"ref: refs/heads/{name}\t" in advertised), "")

    def discard_if_damaged(self, *commits: str) -> bool:
        """Read every object, and look for all that `commits` need. Call while locked."""
        return self._discard_unless("fsck", "--no-dangling", "--no-progress", *commits)

    def discard_if_history_is_damaged(self) -> bool:
        """Reads only commits, so it is quick. Call while locked."""
        return self._discard_unless("rev-list", "--all", "--quiet")

    def _discard_unless(self, *check: str) -> bool:
        try:
            self.git.run(*check)
        except GitError:
            self._start_empty()
            return True
        return False

    def _fetch(self, *args: str) -> None:
        # fsck does not read these files, so damage to them would never be found.
        git.init(self.path, config=_CONFIG)
        # Only a killed fetch can have left these: the cache's own lock is held.
        for pattern in ("*.lock", "refs/**/*.lock", "objects/pack/tmp_*"):
            for stale in list(self.path.glob(pattern)):
                stale.unlink(missing_ok=True)
        quietly = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        online(self.git, self._with_login, "fetch", *quietly, "--update-shallow", *args)

    def _start_empty(self) -> None:
        remove(self.path)
        git.init(self.path, config=_CONFIG)
        write_atomically(self.path / "yb-id", uuid.uuid4().hex)


def online(repository: Git, url: str, *args: str) -> str:
    """Run a git command that calls `url`, with the user's settings, and return its output.

    `args` name the URL without its login, since any user of the machine can read a command line.
    The login goes through the environment, and to that host alone.
    """
    repository, bare = replace(repository, user_settings=True), without_login(url)
    if bare == url:
        return repository.text(*args)
    login, address = urlsplit(url), urlsplit(bare)
    site = f"credential.{address.scheme}://{address.netloc}"
    user, password = unquote(login.username or ""), unquote(login.password or "")
    # A rule of the user's for the host would not have matched the URL as it was written.
    repository = repository.with_config((f"url.{bare}.insteadOf", bare))
    # The empty value switches off the user's helpers, which would save the token in a file.
    given = repository.with_config(("credential.helper", ""), (f"{site}.helper", _HELPER))
    try:
        return given.with_env(YB_GIT_USER=user, YB_GIT_PASSWORD=password).text(*args)
    except GitError as error:
        if password or not NEEDS_LOGIN.search(error.stderr):
            raise
    # The login was no token, but a user's name. A helper may have the password.
    return repository.with_config((f"{site}.username", user)).text(*args)
