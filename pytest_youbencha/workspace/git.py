"""Runs git through GitPython, with no say for the outer repository."""

import os
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pytest_youbencha.deadline import Deadline
from pytest_youbencha.errors import Failure, TrialError
from pytest_youbencha.redaction import without_login
from pytest_youbencha.sandbox.base import Sink
from pytest_youbencha.sandbox.environment import GIT_LOCATION_VARIABLES

_ALWAYS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
}
_NO_USER_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    # The default ignore and attributes files live here.
    "XDG_CONFIG_HOME": os.devnull,
}
NEUTRAL_AUTHOR = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (
        ("NAME", "developer"),
        ("EMAIL", "developer@localhost"),
        ("DATE", "2020-01-01T00:00:00Z"),
    )
}
"""Fixed, so that the same tree always gives the same commit."""

_BYTES_AS_THEY_ARE = "* -text -eol -filter -ident -working-tree-encoding\n"


class GitError(TrialError):
    def __init__(self, command: str, stderr: str) -> None:
        self.stderr = without_login(stderr.strip())[-2000:]
        super().__init__(Failure.CHECKOUT, f"git {command} failed: {self.stderr}")


@dataclass(frozen=True)
class Git:
    git_dir: Path | None
    """None lets git find the repository of `work_tree`."""
    work_tree: Path | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    user_settings: bool = False
    """Read the user's git configuration, for credentials and URL rewriting."""
    deadline: Deadline = field(default_factory=Deadline)

    def at(self, work_tree: Path) -> Self:
        return replace(self, work_tree=work_tree)

    def with_env(self, **env: str) -> Self:
        return replace(self, env={**self.env, **env})

    def run(self, *args: str, stdin: bytes = b"", ok: tuple[int, ...] = (0,)) -> bytes:
        """Return stdout. An exit code outside `ok` raises GitError."""
        with self._started(args) as process:
            unsent: bytes | None = stdin
            while True:
                self.deadline.require(f"git {args[0]} ran")
                # With a timeout, `communicate` would not go on sending input when called again.
                patience = None if stdin else min(0.2, self.deadline.remaining)
                try:
                    out, err = process.communicate(unsent, patience)
                    break
                except subprocess.TimeoutExpired:
                    unsent = None
        if process.returncode not in ok:
            raise GitError(args[0], err.decode(errors="replace"))
        return out

    def text(self, *args: str, stdin: bytes = b"", ok: tuple[int, ...] = (0,)) -> str:
        return os.fsdecode(self.run(*args, stdin=stdin, ok=ok)).strip()

    def stream(self, *args: str, to: Sink) -> None:
        """For output that may not fit in memory."""
        with self._started(args) as process:
            assert process.stdout
            assert process.stderr
            while chunk := process.stdout.read(1 << 20):
                to(chunk)
            err = process.stderr.read()
            process.wait()
        if process.returncode:
            raise GitError(args[0], err.decode(errors="replace"))

    def commit_of(self, revision: str) -> str | None:
        """The full id of a commit that is present, or None."""
        name = f"{revision}^{{commit}}"
        found = self.text("rev-parse", "-q", "--verify", "--end-of-options", name, ok=(0, 1, 128))
        return found or None

    @contextmanager
    def _started(self, args: tuple[str, ...]) -> Iterator["subprocess.Popen[bytes]"]:
        env = {**_ALWAYS, **({} if self.user_settings else _NO_USER_SETTINGS), **self.env}
        if self.git_dir:
            env["GIT_DIR"] = str(self.git_dir)
            if self.work_tree:
                env["GIT_WORK_TREE"] = str(self.work_tree)
        # GitPython can add to the environment but not take from it.
        unset = [f"-u{name}" for name in os.environ if name not in env and self._leaks(name)]
        started = (
            _git_python()
            .Git(self.work_tree or self.git_dir)
            .execute(
                [*(["env", *unset] if unset else []), "git", *args],
                istream=subprocess.PIPE,
                as_process=True,
                env=env,
                # With no terminal of its own, nothing that git starts can ask for a password.
                start_new_session=True,
            )
        )
        with started.proc as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    with suppress(OSError):
                        os.killpg(process.pid, signal.SIGKILL)

    def _leaks(self, name: str) -> bool:
        if self.user_settings:
            return name in GIT_LOCATION_VARIABLES
        return name.startswith("GIT_") and name != "GIT_EXEC_PATH"


def _git_python() -> Any:
    try:
        import git
    except ImportError as error:
        raise TrialError(
            Failure.CHECKOUT, "git was not found. Install git 2.32 or newer and put it on PATH"
        ) from error
    return git


def init(git_dir: Path, *, head: str = "ref: refs/heads/main", config: str = "") -> None:
    """Make an empty repository with no templates or hooks, in which files are never converted."""
    for folder in ("objects/info", "objects/pack", "refs/heads", "info"):
        (git_dir / folder).mkdir(parents=True, exist_ok=True)
    (git_dir / "info/attributes").write_text(_BYTES_AS_THEY_ARE)
    (git_dir / "config").write_text(
        "[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n\tautocrlf = false\n"
        f"{config}[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n"
    )
    (git_dir / "HEAD").write_bytes(os.fsencode(head) + b"\n")
