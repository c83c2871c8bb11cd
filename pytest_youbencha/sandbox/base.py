"""The interface that every back end offers."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Any, Self

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.network.egress import OpenNetwork
from pytest_youbencha.sandbox.network.hosts import HostRule

Sink = Callable[[bytes], None]


def discard(chunk: bytes) -> None:
    """A sink for output that nobody needs."""


@dataclass(frozen=True)
class Access:
    """What one command may reach besides its tree. Paths are the host's."""

    writable: tuple[Path, ...] = ()
    readable: tuple[Path, ...] = ()
    programs: tuple[Path, ...] = ()
    """Agent CLIs installed on the host, which must run inside with all that they need."""
    hosts: tuple[str, ...] = ()
    """`host`, `host:port` or `*.domain`. The caller includes `allow_hosts` where it applies."""
    closes: Mapping[str, Event] = field(default_factory=dict)
    """Entries of `hosts` that admit no new connection once their event is set."""
    any_host: bool = False
    open_network: OpenNetwork | None = None
    """Like `any_host`, but not for what the command leaves running."""
    variables: tuple[str, ...] = ()
    """Names of host variables that go in, besides `pass_env`."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables that go in with these values, unless anything else sets them."""
    home_files: Mapping[str, Path] = field(default_factory=dict)
    """Files to copy into the fresh HOME for this command, by their path relative to it."""

    def __or__(self, other: "Access") -> "Access":
        """Return all that either grants."""
        return Access(
            writable=self.writable + other.writable,
            readable=self.readable + other.readable,
            programs=self.programs + other.programs,
            hosts=self.hosts + other.hosts,
            closes={**self.closes, **other.closes},
            any_host=self.any_host or other.any_host,
            open_network=self.open_network or other.open_network,
            variables=self.variables + other.variables,
            env={**self.env, **other.env},
            home_files={**self.home_files, **other.home_files},
        )


@dataclass(frozen=True)
class Command:
    """Paths in `argv` and `env` are as seen inside: see `Sandbox.inside`."""

    argv: Sequence[str]
    cwd: Path | None = None
    """A host path; the tree by default."""
    env: Mapping[str, str] = field(default_factory=dict)
    stdin: bytes = b""
    stdout: Sink = discard
    stderr: Sink = discard
    access: Access = field(default_factory=Access)
    linger: bool = False
    """Let what it starts in the background live until the sandbox closes, where that can be."""
    shares_tmpdir: bool = True
    """False if no other command needs its temporary files, which may then be kept in memory."""


@dataclass(frozen=True)
class Exit:
    code: int
    """128 + N after signal N, and 127 when the program could not be started."""
    timed_out: bool = False
    out_of_memory: bool = False

    @property
    def ok(self) -> bool:
        return self.code == 0 and not self.timed_out


@dataclass(frozen=True)
class SandboxPaths:
    """The host's folders that a sandbox works in, and those that it must hide."""

    tree: Path
    """The checkout: writable, and the default working folder."""
    scratch: Path
    """An empty folder outside the tree for the back end's own files. Removed with the trial."""
    hidden: tuple[Path, ...] = ()
    """Must not be visible: the project, the source repository, the cache, other trials."""


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    """The path that commands see. Where a sandbox has no mounts, it must be the source."""
    writable: bool = False
    overlay: bool = False
    """Commands may write to it, and only this sandbox sees that. See `Sandbox.can_overlay`."""


@dataclass(frozen=True)
class Additions:
    """What a task's environment gives to every command on one tree."""

    path: tuple[str, ...] = ()
    """Folders to put first on PATH, as commands see them."""
    variables: Mapping[str, str] = field(default_factory=dict)
    mounts: tuple[Mount, ...] = ()
    """For back ends that confine. A mount may lie within an earlier one."""
    programs: tuple[Path, ...] = ()
    """Interpreters on the host, which a sandbox shows with all that they need."""
    service_ports: frozenset[int] = frozenset()
    """Where a project may look for its services. Only `allow_hosts` opens the host's own."""


class Sandbox(ABC):
    """Runs commands on one tree. Faults of the sandbox itself are `Failure.SANDBOX`."""

    confines = True
    """Commands get a fresh HOME, the proxy, and only the variables and files given to them."""
    has_mounts = True
    """Every tree is seen at one path, and a `Mount` may lie anywhere."""

    def __init__(self, spec: SandboxSpec, site: SandboxPaths) -> None:
        self.spec = spec
        self.site = site
        self.additions = Additions()
        """A sandbox beside this one starts with none."""
        self._granted = Access()

    @contextmanager
    def granting(self, access: Access) -> Iterator[None]:
        """Add `access` to every command that runs meanwhile, whoever has written the command."""
        before = self._granted
        self._granted = before | access
        try:
            yield
        finally:
            self._granted = before

    @property
    def can_overlay(self) -> bool:
        """Whether a `Mount` may be an overlay."""
        return False

    @property
    def runs_host_programs(self) -> bool:
        """If not, it is a container of another system, and its image must bring every program."""
        return True

    @classmethod
    @abstractmethod
    def require(cls, spec: SandboxSpec) -> None:
        """Raise, saying how to install it, if this back end cannot work here."""

    @classmethod
    def gaps(cls) -> list[str]:
        """Return what this back end cannot hold here, though namespaces could."""
        return []

    def prepare(self, deadline: Deadline, log: Sink) -> None:  # noqa: B027
        """Called once the tree holds the base commit and its `.git`, and nothing else.

        Called again if the tree is laid afresh for a retry.
        """

    @abstractmethod
    def inside(self, path: Path) -> str:
        """The path that commands see for a host path in the tree or in their `Access`."""

    @abstractmethod
    def run(self, command: Command, deadline: Deadline) -> Exit:
        """Run to the end. At the deadline: SIGTERM, then SIGKILL. Nothing it started lives on."""

    @abstractmethod
    def beside(self, tree: Path, scratch: Path) -> Self:
        """A sandbox like this one for another tree, with a HOME of its own.

        Any thread may call this. What the new one denies shows in this one's `describe`.
        """

    def keep_own_record(self) -> None:  # noqa: B027
        """Stop sharing what is denied and admitted with the sandbox that this one is beside."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """For `results.json`: `backend`, the `limits` that really held, `denied_requests`."""

    def refused_hosts(self) -> Counter[str]:
        """How often each `host:port` was denied, written as `allow_hosts` would take it."""
        refused: Counter[str] = Counter()
        for request in self.describe()["denied_requests"]:
            refused[str(HostRule(request["host"], request["port"]))] += request["count"]
        return refused

    @abstractmethod
    def close(self) -> None:
        """End everything that is still running. Safe to call twice."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
