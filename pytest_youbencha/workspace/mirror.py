"""The fetch cache: one bare repository for each remote, bundle or plain folder."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import filelock

from pytest_youbencha.deadline import Deadline
from pytest_youbencha.folders import cache_folder, remove, write_atomically
from pytest_youbencha.redaction import without_login
from pytest_youbencha.workspace import git
from pytest_youbencha.workspace.git import Git, GitError

REMOTE_HEAD = "refs/yb/HEAD"
# HEAD is a glob here so that a remote whose HEAD points nowhere can still be fetched.
_EVERYTHING = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", f"+HEAD*:{REMOTE_HEAD}*")


class Mirror:
    def __init__(self, url: str, deadline: Deadline) -> None:
        self.url = url
        digest = hashlib.sha256(without_login(url).encode("utf-8", "replace")).hexdigest()
        self.path = cache_folder() / "repos" / f"{digest[:24]}.git"
        self.git = Git(self.path, deadline=deadline)
        self._online = Git(self.path, user_settings=True, deadline=deadline)
        self._deadline = deadline

    @property
    def id(self) -> str:
        """Tells this copy from one on another machine, and from an earlier one at this path."""
        return (self.path / "yb-id").read_text(errors="replace")

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path.with_suffix(".lock"))
        while True:
            self._deadline.require("waiting for another worker's fetch")
            try:
                lock.acquire(timeout=0.2, poll_interval=0.01)
                break
            except filelock.Timeout:
                continue
        try:
            if not all((self.path / name).exists() for name in ("yb-id", "HEAD", "objects")):
                self._start_empty()
            yield
        finally:
            lock.release()

    def fetch_all(self) -> str:
        """Bring every branch and tag up to date. Call while locked."""
        try:
            self._fetch("--prune", "--", self.url, *_EVERYTHING)
        except GitError:
            if not self.discard_if_damaged():
                raise
            self._fetch("--prune", "--", self.url, *_EVERYTHING)
        return "fetched"

    def fetch_commit(self, commit: str) -> None:
        """For a commit on no branch, such as that of a pull request. Call while locked."""
        self._fetch("--", self.url, f"+{commit}:refs/yb/commits/{commit}")

    def default_branch(self, head: str) -> str:
        at_head = ("--points-at", head, "--format=%(refname:lstrip=2)", "refs/heads")
        names = self.git.text("for-each-ref", *at_head).splitlines()
        if len(names) < 2:
            return "".join(names)
        advertised = self._online.text("ls-remote", "--symref", "--", self.url, "HEAD")
        return next((name for name in names if f"ref: refs/heads/{name}\t" in advertised), "")

    def discard_if_damaged(self) -> bool:
        """Call while locked."""
        try:
            self.git.run("fsck", "--no-dangling", "--no-progress")
        except GitError:
            self._start_empty()
            return True
        return False

    def _fetch(self, *args: str) -> None:
        # Only a killed fetch can have left these: the cache's own lock is held.
        for stale in (*self.path.glob("*.lock"), *self.path.glob("refs/**/*.lock")):
            stale.unlink(missing_ok=True)
        quietly = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        self._online.run("fetch", *quietly, "--update-shallow", *args)

    def _start_empty(self) -> None:
        remove(self.path)
        git.init(self.path, config="\tbare = true\n\thooksPath = /dev/null\n")
        write_atomically(self.path / "yb-id", uuid.uuid4().hex)
