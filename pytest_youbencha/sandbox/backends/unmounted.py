"""What Landlock and Seatbelt share: commands on the host's own paths, loopback and processes."""

import json
import os
import secrets
import socket
import sys
import tempfile
import threading
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.folders import remove
from pytest_youbencha.sandbox import leftovers
from pytest_youbencha.sandbox.backends.confined import ConfinedSandbox, ExecRequest, proxy_variables
from pytest_youbencha.sandbox.backends.host_view import (
    HostView,
    Rule,
    View,
    make_home,
    user_variables,
)
from pytest_youbencha.sandbox.base import Command, Exit, Sink
from pytest_youbencha.sandbox.guest import confine
from pytest_youbencha.sandbox.network.certificates import (
    CA_VARIABLES,
    named_bundles,
    trusted_certificates,
)
from pytest_youbencha.sandbox.network.egress import Policy
from pytest_youbencha.sandbox.network.proxy import Proxy
from pytest_youbencha.sandbox.processes.process import Process
from pytest_youbencha.sandbox.supervisor import RECEIPT_VARIABLE

TMP = Path("/tmp").resolve()
PREFIX = "yb-"
"""Starts the name of every sandbox's own folder."""
_FOR_TREES = (TMP, Path("/var/tmp").resolve())
_IN_PLACE = (
    "the checkout could not be moved out of the folders around it, so a tool that must read a "
    "manifest above it fails"
)


@dataclass(frozen=True)
class Confinement:
    """All that one command may reach."""

    view: View
    policy: Policy
    proxy_port: int


@dataclass(frozen=True)
class Launch:
    """How a back end has a command start."""

    argv: Sequence[str]
    landlock: Mapping[str, Any] | None = None
    pass_fds: Sequence[int] = ()


class UnmountedSandbox(ConfinedSandbox):
    has_mounts = False
    _prepared: HostView | None = None

    @abstractmethod
    def _launch(self, argv: Sequence[str], allowed: Confinement, ending: ExitStack) -> Launch:
        """Return how to start `argv` confined. `ending` closes once all that it started has."""

    def _start_own_state(self) -> None:
        self._name = PREFIX + secrets.token_hex(6)
        self._own = TMP / self._name
        """Holds TMPDIR, whose path must be short enough for Unix sockets."""
        self._tree = self.site.tree.parent.resolve() / self.site.tree.name
        self._workspace = self._place_for_tree()
        self._ending: ExitStack | None = None
        self._one_at_a_time = threading.Lock()

    def prepare(self, deadline: Deadline, log: Sink) -> None:
        """Decide what is visible now, before the agent can sway it."""
        self._prepared = HostView(self.site)

    def inside(self, path: Path) -> str:
        path = Path(os.path.abspath(path))
        for root in (Path(os.path.abspath(self.site.tree)), self._tree):
            if path.is_relative_to(root):
                return str(self._workspace / path.relative_to(root))
        return str(path)

    def describe(self) -> dict[str, Any]:
        described = super().describe() | {"gaps": self.gaps()}
        if self._workspace == self._tree:
            described["gaps"].append(_IN_PLACE)
        return described

    def close(self) -> None:
        if self._ending:
            ending, self._ending = self._ending, None
            ending.close()

    def _open(self, ending: ExitStack) -> None:
        """Make the folders that last until the sandbox closes."""
        folders = {self._own}
        if self._workspace != self._tree:
            folders.add(self._workspace.parent)
        leftovers.tidy_up()
        ending.enter_context(leftovers.recorded(self._name, folders, self._tree, self._workspace))
        for folder in folders:
            folder.mkdir(mode=0o700)
            ending.callback(remove, folder)
        (self._own / "tmp").mkdir()

    def _run(self, request: ExecRequest, deadline: Deadline) -> Exit:
        command = request.command
        with self._one_at_a_time, ExitStack() as ending:
            if not self._ending:
                self._ending = ExitStack()
                self._open(self._ending)
            self._note_limits({})
            home = make_home(self.site.scratch / "home")
            env, view = self._surroundings(request, home)
            port, url = ending.enter_context(self._proxy(request.policy))
            env |= proxy_variables(url, request.policy, for_loopback=False)
            with _copied_into(home, command.access.home_files), self._tree_moved():
                allowed = Confinement(view, request.policy, port)
                process = _start(
                    self._launch(command.argv, allowed, ending), env, request.cwd, command
                )
                ending.callback(process.close)
                ended = process.wait(deadline, linger=command.linger)
            if command.linger:
                self._ending.enter_context(ending.pop_all())
        return ended

    def _surroundings(self, request: ExecRequest, home: Path) -> tuple[dict[str, str], View]:
        """Return a command's variables and its view of the host."""
        host = self._prepared = self._prepared or HostView(self.site)
        workspace, tmp = self._workspace, self._own / "tmp"
        env = user_variables(home, tmp) | {
            "PATH": host.search_path(workspace),
            "GIT_CEILING_DIRECTORIES": str(workspace.parent),
            # These programs heed neither HOME nor TMPDIR.
            "JAVA_TOOL_OPTIONS": f'-Duser.home="{home}" -Djava.io.tmpdir={tmp}',
            "CLAUDE_CODE_TMPDIR": str(tmp),
            "TMPPREFIX": str(tmp / "zsh"),
            **request.env,
        }
        bundle = self._folder("shown") / "ca-certificates.pem"
        if named_bundles() and (certificates := trusted_certificates()):
            bundle.write_bytes(certificates)
            env |= dict.fromkeys(CA_VARIABLES, str(bundle))
        env |= {"PWD": request.cwd, **request.command.env}
        env["PATH"] = os.pathsep.join([*request.path, env["PATH"]])
        view = host.of_command(request.command, env, self.additions.programs, self.site, workspace)
        view.show([bundle])
        view.show([home, tmp], Rule.WRITABLE)
        # What a command leaves running goes on while the tree is back in its own place.
        view.rules |= dict.fromkeys((self._tree, workspace), Rule.WRITABLE)
        for mount in self.additions.mounts:
            if mount.target != str(mount.source):
                cause = f"{self.spec.backend} cannot show {mount.source} at {mount.target}"
                raise TrialError(Failure.INTERNAL, cause)
            view.show([mount.source], Rule.WRITABLE if mount.writable else Rule.READABLE)
        if workspace == self._tree:
            fence = workspace.parent / ".pytest.ini"
            if not fence.exists():
                fence.write_text("[pytest]\n")
            view.show([fence])
            env["PYTEST_ADDOPTS"] = f'--confcutdir="{workspace}" {env.get("PYTEST_ADDOPTS", "")}'
        return view.with_stand_ins(env), view

    def _place_for_tree(self) -> Path:
        """Return a place with no project above it, to which the tree can be renamed.

        pytest, cargo and others look for settings in every folder above their own, and fail on
        a file that is there and cannot be read. Nothing can make such a file seem absent.
        """
        hidden = [path.resolve() for path in self.site.hidden]
        around = [path for path in hidden if path in self._tree.parents]
        outside = [min(around).parent] if around else []
        for base in (*_FOR_TREES, *outside):
            if _can_rename(self._tree.parent / self._name, base / f"{self._name}-probe"):
                return base / self._name / "workspace"
        return self._tree

    @contextmanager
    def _tree_moved(self) -> Iterator[None]:
        """Keep the tree where commands see it. A link leads there from its own place, and back."""
        if self._workspace == self._tree:
            yield
            return
        leftovers.move_tree(self._tree, self._workspace)
        try:
            yield
        finally:
            leftovers.move_tree(self._workspace, self._tree)

    @contextmanager
    def _proxy(self, policy: Policy) -> Iterator[tuple[int, str]]:
        """Serve a proxy on the host's loopback, and yield its port and its URL."""
        # Other trials and other users can reach the port, but lack the password.
        login = f"sandbox:{secrets.token_hex(16)}"
        proxy = Proxy(policy, self._egress, lambda address, port: None, login)
        closing = threading.Event()
        with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
            port = listener.getsockname()[1]
            accepting = threading.Thread(
                target=_accept, args=[listener, proxy, closing], daemon=True
            )
            accepting.start()
            try:
                yield port, f"http://{login}@127.0.0.1:{port}"
            finally:
                closing.set()
                # On macOS nothing but a connection wakes a thread that waits for one.
                with suppress(OSError):
                    socket.create_connection(("127.0.0.1", port), 5).close()
                accepting.join(5)


def _accept(listener: socket.socket, proxy: Proxy, closing: threading.Event) -> None:
    while not closing.is_set():
        try:
            client = listener.accept()[0]
        except OSError:
            closing.wait(0.1)
        else:
            threading.Thread(target=proxy.serve, args=[client], daemon=True).start()


def _start(launch: Launch, env: Mapping[str, str], cwd: str, command: Command) -> Process:
    needed = ("LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE")
    for_supervisor = {name: os.environ[name] for name in needed if name in os.environ}
    env = dict(env)
    if receipt := env.pop(RECEIPT_VARIABLE, None):
        for_supervisor[RECEIPT_VARIABLE] = receipt
    # The variables hold secrets, which a command line would show to every process.
    with tempfile.TemporaryFile("w+") as request:
        json.dump({"argv": list(launch.argv), "env": env, "landlock": launch.landlock}, request)
        request.seek(0)
        fd = request.fileno()
        return Process(
            [sys.executable, "-I", "-S", "-B", confine.__file__, str(fd)],
            cwd=Path(cwd),
            env=for_supervisor,
            stdin=command.stdin,
            stdout=command.stdout,
            stderr=command.stderr,
            pass_fds=(fd, *launch.pass_fds),
        )


def _can_rename(source: Path, target: Path) -> bool:
    """Try it with an empty folder, since two mounts of one device refuse it too."""
    try:
        source.mkdir()
        source.rename(target).rmdir()
    except OSError:
        with suppress(OSError):
            source.rmdir()
        return False
    return True


@contextmanager
def _copied_into(home: Path, files: Mapping[str, Path]) -> Iterator[None]:
    """Keep files in HOME for one command, and follow no link that an earlier one left there."""
    with ExitStack() as placed:
        for name, source in files.items():
            *folders, file = Path(name).parts
            parent = os.open(home, os.O_RDONLY)
            placed.callback(os.close, parent)
            for folder in folders:
                with suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=parent)
                flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
                parent = os.open(folder, flags, dir_fd=parent)
                placed.callback(os.close, parent)
            _unlink(file, parent)
            placed.callback(_unlink, file, parent)
            fd = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
            with open(fd, "wb") as copy:
                copy.write(source.read_bytes())
        yield


def _unlink(name: str, folder: int) -> None:
    with suppress(OSError):
        os.unlink(name, dir_fd=folder)
