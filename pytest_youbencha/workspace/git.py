"""Runs git through GitPython, with no say for the outer repository."""

import functools
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.disk import NO_ROOM
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.redaction import without_login
from pytest_youbencha.sandbox.base import Sink
from pytest_youbencha.sandbox.processes.environment import GIT_LOCATION_VARIABLES
from pytest_youbencha.sandbox.processes.pipes import Pipes

OLDEST_VERSION = (2, 32)
"""The first that can be told to read no global configuration."""

_POLL_SECONDS = 0.1
_STDERR_KEPT = 1 << 16
_ALWAYS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    # Git would open this dialog for HTTP passwords too.
    "SSH_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GIT_FLUSH": "0",
    "GIT_NO_LAZY_FETCH": "1",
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
# Often set, and taking a variable away costs one more program for each git.
_HARMLESS = ("GIT_ASKPASS", "GIT_EDITOR", "GIT_EXEC_PATH", "GIT_PAGER", "GIT_SSH", "GIT_SSL_")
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

    def with_config(self, *settings: tuple[str, str]) -> Self:
        """Add settings through the environment, after those that are there."""
        inherited = os.environ.get("GIT_CONFIG_COUNT") if self.user_settings else None
        first = int(self.env.get("GIT_CONFIG_COUNT") or inherited or 0)
        env = {"GIT_CONFIG_COUNT": str(first + len(settings))}
        for number, (key, value) in enumerate(settings, first):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return self.with_env(**env)

    def run(self, *args: str, stdin: bytes = b"", ok: tuple[int, ...] = (0,)) -> bytes:
        """Return stdout. An exit code outside `ok` raises GitError."""
        chunks: list[bytes] = []
        self.stream(*args, to=chunks.append, stdin=stdin, ok=ok)
        return b"".join(chunks)

    def text(self, *args: str, stdin: bytes = b"", ok: tuple[int, ...] = (0,)) -> str:
        return os.fsdecode(self.run(*args, stdin=stdin, ok=ok)).strip()

    def stream(self, *args: str, to: Sink, stdin: bytes = b"", ok: tuple[int, ...] = (0,)) -> None:
        """For output that may not fit in memory."""
        stderr = bytearray()

        def keep_the_end(chunk: bytes) -> None:
            stderr[:] = (stderr + chunk)[-_STDERR_KEPT:]

        with self._started(args) as process:
            assert process.stdin
            assert process.stdout
            assert process.stderr
            sinks = {process.stdout.fileno(): to, process.stderr.fileno(): keep_the_end}
            pipes = Pipes(process.stdin, stdin, sinks)
            while pipes.sinks:
                self.deadline.require(f"git {args[0]} ran")
                # A helper that outlives git, such as a shared ssh connection, keeps the pipes open.
                ended = process.poll() is not None
                if not pipes.pump(0 if ended else _POLL_SECONDS) and ended:
                    break
            code = process.wait()
        if code not in ok:
            # Git tells this only in words, and it must not pass for a bad patch or a damaged cache.
            for number in NO_ROOM:
                if os.strerror(number).encode() in stderr:
                    raise OSError(number, os.strerror(number))
            raise GitError(args[0], stderr.decode(errors="replace") or f"exit code {code}")

    def is_shallow(self) -> bool:
        return self.text("rev-parse", "--is-shallow-repository") == "true"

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
        return name.startswith("GIT_") and not name.startswith(_HARMLESS)


@functools.cache
def _git_python() -> Any:
    advice = "Install git {}.{} or newer and put it on PATH".format(*OLDEST_VERSION)
    try:
        import git

        version = git.Git().version_info
    except Exception as error:
        # Which error it is depends on GIT_PYTHON_REFRESH.
        raise TrialError(Failure.CHECKOUT, f"git was not found. {advice}") from error
    if version < OLDEST_VERSION:
        raise TrialError(Failure.CHECKOUT, "git {}.{} is too old. ".format(*version) + advice)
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
