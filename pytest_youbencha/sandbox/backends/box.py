"""One running sandbox with the guest inside: what bubblewrap and containers have in common."""

import os
import socket
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.sandbox import supervisor
from pytest_youbencha.sandbox.backends.link import Handler, Link
from pytest_youbencha.sandbox.base import Command, Exit
from pytest_youbencha.sandbox.guest import main as guest
from pytest_youbencha.sandbox.network.egress import EgressRecord, Policy, loopback_addresses
from pytest_youbencha.sandbox.network.proxy import Proxy
from pytest_youbencha.sandbox.processes.pipes import Pipes

WORKSPACE = Path("/workspace")
OWN = Path("/run/youbencha")
"""Inside, all that the harness puts there lies below this."""
GUEST_FILES = (Path(guest.__file__).parent, Path(supervisor.__file__))
"""To be put into one folder called `sandbox`. Importing them here leaves them compiled."""

_POLL_SECONDS = 0.05
_PATIENCE_SECONDS = 60.0
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")


def guest_arguments(folder: Path, last_words: str = "main()") -> list[str]:
    """For Python, to run the guest from the `sandbox` folder within `folder`."""
    start = f"import sys; sys.path.append({str(folder)!r}); from sandbox.guest.main import main"
    return ["-I", "-S", "-B", "-X", "utf8", "-c", f"{start}; {last_words}"]


@dataclass(frozen=True)
class Order:
    """A command, with all that the back end has worked out for it."""

    command: Command
    cwd: str
    policy: Policy
    env: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, str] = field(default_factory=dict)
    """Variables that an image may overrule."""
    path: Sequence[str] = ()
    """Folders to put before the rest of PATH, which in a container only the guest knows."""


class Box:
    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: Path, pass_fds: Sequence[int] = ()
    ) -> None:
        self._link = Link(argv, env, cwd, pass_fds)
        self._ended_cleanly: bool | None = None
        self.lingers = False
        """Whether the last command left something running."""

    @property
    def is_open(self) -> bool:
        return self._ended_cleanly is None

    def wait_until_ready(self, deadline: Deadline) -> dict[str, float] | None:
        """The limits that the guest sees on itself, or None if the time ran out first."""
        patience = deadline.within(_PATIENCE_SECONDS)
        while not wait([self._link.ready], _POLL_SECONDS).done:
            if deadline.expired:
                return None
            if patience.expired:
                raise self._broken("did not start in time")
        if (report := self._link.ready.result()) is None:
            raise self._broken("did not start")
        pairs = (word.split("=") for word in report.decode().split())
        return {name: float(value) for name, value in pairs}

    def run(self, order: Order, record: EgressRecord, deadline: Deadline) -> Exit:
        proxy = Proxy(order.policy, record, self._link.dial)
        forwards: list[tuple[str, int]] = []
        handlers: list[Handler] = [proxy.serve]
        for host, port in order.policy.loopback_ports:
            for address in loopback_addresses(host):
                forwards.append((address, port))
                handlers.append(partial(proxy.forward, host=host, port=port))
        request = _request(order) | {"forwards": forwards}
        with _Streams(order.command) as streams:
            number, exited = self._link.start(request, handlers, streams.far_ends)
            try:
                streams.pump(exited, deadline)
                timed_out = not exited.done()
                self._stop(number, streams, exited)
            except BaseException:
                # A sink that is failing must not keep the processes alive.
                with suppress(Exception):
                    self._stop(number, streams, exited)
                raise
        if not exited.done() or (report := exited.result()) is None:
            raise self._broken("ended while a command ran")
        code, starved, lingers = map(int, report.split())
        self.lingers = bool(lingers)
        return Exit(code, timed_out, out_of_memory=bool(starved and code))

    def close(self) -> bool:
        """Says whether it ended by itself. If not, the back end may have something to remove."""
        if self._ended_cleanly is None:
            self._ended_cleanly = self._link.close(_PATIENCE_SECONDS)
        return self._ended_cleanly

    def _stop(self, number: int, streams: "_Streams", exited: Future[bytes | None]) -> None:
        self._link.stop(number)
        patience = Deadline(_PATIENCE_SECONDS)
        streams.pump(exited, patience)
        wait([exited], patience.remaining)

    def _broken(self, what: str) -> TrialError:
        self.close()
        return TrialError(Failure.SANDBOX, f"the sandbox {what}\n{self._link.complaints}".strip())


def proxy_variables(url: str, policy: Policy, *, for_loopback: bool) -> dict[str, str]:
    """Return the variables that send a command's requests to the proxy at `url`."""
    direct = "" if for_loopback else "localhost,127.0.0.1,::1"
    variables = dict.fromkeys(_PROXY_VARIABLES, url)
    variables |= {"no_proxy": direct, "NO_PROXY": direct, "all_proxy": "", "ALL_PROXY": ""}
    if policy.admits_anything:
        variables["NODE_USE_ENV_PROXY"] = "1"
    return variables


def _request(order: Order) -> dict[str, object]:
    command, policy = order.command, order.policy
    # The proxy tells the sandbox's own servers from the host's, where both can be meant.
    proxy = proxy_variables("http://127.0.0.1:{port}", policy, for_loopback=policy.admits_loopback)
    files = command.access.home_files
    try:
        home = {os.fsencode(name): source.read_bytes() for name, source in files.items()}
    except OSError as error:
        raise TrialError(Failure.SANDBOX, f"cannot copy into the sandbox: {error}") from error
    return {
        "argv": [os.fsencode(word) for word in command.argv],
        "cwd": os.fsencode(order.cwd),
        "defaults": _encoded(order.defaults),
        "env": _encoded({**order.env, "PWD": order.cwd, **command.env}),
        "proxy": _encoded(proxy),
        "path": [os.fsencode(folder) for folder in order.path],
        "home": home,
        "linger": command.linger,
    }


def _encoded(variables: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}


class _Streams(ExitStack):
    """Feeds a command and passes on its output, in the thread that asked for it."""

    def __init__(self, command: Command) -> None:
        super().__init__()
        near, self.far_ends = zip(*(socket.socketpair() for _ in range(3)), strict=True)
        for end in self.far_ends:
            self.enter_context(end)
        for end in near:
            self.enter_context(end).setblocking(False)
        stdin, stdout, stderr = near
        sinks = {stdout.fileno(): command.stdout, stderr.fileno(): command.stderr}
        self._pipes = Pipes(stdin, command.stdin, sinks)

    def pump(self, exited: Future[bytes | None], deadline: Deadline) -> None:
        """Until the command has ended and its output is read, or the deadline."""
        while self._pipes.sinks and not deadline.expired:
            moved = self._pipes.pump(min(_POLL_SECONDS, deadline.remaining))
            if not moved and exited.done() and exited.result() is None:
                return
        while not deadline.expired and not wait([exited], _POLL_SECONDS).done:
            continue
