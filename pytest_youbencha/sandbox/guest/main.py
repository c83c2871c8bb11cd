"""Serves the harness until stdin closes, which it also does when the harness is killed.

As process 1 the guest cannot be signalled from inside, and its end is the end of everything.
"""

from __future__ import annotations

import fcntl
import marshal
import os
import signal
import sys
import time
import warnings  # noqa: F401 - os.execvpe imports it late, and a container gets what is loaded
from typing import Any, NoReturn

from ..supervisor import (
    GRACE_SECONDS,
    RECEIPT_VARIABLE,
    adopt_orphans,
    collect_children,
    descendants,
    prctl,
    send,
    shell_code,
    touch,
)
from . import cgroup
from .ports import Ports
from .wire import DIAL, EXITED, LARGEST_PIPE, QUIT, READY, RUN, STOP, Wire

_PR_SET_DUMPABLE = 4
_F_SETPIPE_SZ = 1031
_TICK_SECONDS = 0.005
_GIVE_UP_SECONDS = 10
_STATUS_FD = 3


class _Running:
    def __init__(self, number: int) -> None:
        self.number = number
        self.pid = 0
        self.placed: dict[bytes, bytes] = {}
        self.receipt = b""
        self.code: int | None = None
        self.kill_at: float | None = None
        self.memory_kills = cgroup.memory_kills(cgroup.OWN)


class Guest:
    """Runs one command at a time. `shared` are the folders to hand back to the host's user."""

    def __init__(self, shared: list[str]) -> None:
        self._wire = Wire(0, 1, self._obey)
        self._ports = Ports(self._wire)
        self._owners = {folder: os.stat(folder) for folder in shared}
        self._running: _Running | None = None
        self._keepers: dict[int, int] = {}
        """The command of each process that holds what it left running."""

    def serve(self) -> None:
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

        def wake_up() -> None:
            os.read(woken, 4096)

        self._wire.watched[woken] = wake_up
        held = " ".join(f"{name}={value}" for name, value in cgroup.limits(cgroup.OWN).items())
        self._wire.send(READY, 0, held.encode())
        while self._wire.is_open:
            ending = self._running and self._running.kill_at
            self._wire.turn(_TICK_SECONDS if ending else None, ignored=self._ports.paused)
            self._reap()
            if self._running and self._running.kill_at:
                self._go_on_ending(self._running, self._running.kill_at)

    def shut_down(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            send(descendants(), number)
            patience = time.monotonic() + GRACE_SECONDS
            while self._reap() and time.monotonic() < patience:
                time.sleep(_TICK_SECONDS)
        self._hand_back()

    def _obey(self, kind: int, number: int, payload: bytes) -> None:
        if kind == RUN:
            self._start(number, marshal.loads(payload))
        elif kind == STOP and self._running and self._running.number == number:
            self._begin_ending(self._running)
        elif kind == DIAL:
            self._ports.dial(number, *marshal.loads(payload))
        elif kind == QUIT:
            self._wire.is_open = False

    def _start(self, number: int, request: dict[str, Any]) -> None:
        running = self._running = _Running(number)
        port = b"%d" % self._ports.open(number, request["forwards"])
        proxy = {name: value.replace(b"{port}", port) for name, value in request["proxy"].items()}
        env = {**request["defaults"], **_image_environment(), **request["env"], **proxy}
        running.receipt = env.pop(RECEIPT_VARIABLE.encode(), b"")
        if request["path"]:
            env[b"PATH"] = b":".join([*request["path"], env.get(b"PATH", os.defpath.encode())])
        stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
        self._wire.deliver_to(number, stdin[1])
        self._wire.send_from(number, stdout[0])
        self._wire.send_from(number + 1, stderr[0])
        fds = [stdin[0], stdout[1], stderr[1]]
        if request["linger"]:
            fds.append(self._status_pipe(running))
        home = env.get(b"HOME", b"/")
        running.placed = {os.path.join(home, name): data for name, data in request["home"].items()}
        try:
            _place_files(running.placed)
            running.pid = _spawn(request["argv"], request["cwd"], env, fds)
        except OSError as error:
            os.write(
                stderr[1], b"cannot start %s: %s\n" % (request["argv"][0], str(error).encode())
            )
            running.code = 127
            self._begin_ending(running)
        for fd in fds:
            os.close(fd)

    def _status_pipe(self, running: _Running) -> int:
        reading, writing = os.pipe()

        def read_status() -> None:
            status = os.read(reading, 64)
            del self._wire.watched[reading]
            os.close(reading)
            if status and running is self._running and not running.kill_at:
                running.code = int(status)
                self._keepers[running.pid] = running.number
                self._report(running, lingers=True)

        self._wire.watched[reading] = read_status
        return writing

    def _reap(self) -> bool:
        codes, any_left = collect_children()
        for pid in codes.keys() & self._keepers.keys():
            self._ports.close(self._keepers.pop(pid))
        if self._running and self._running.pid in codes:
            self._running.code = codes[self._running.pid]
            is_stopped = self._running.kill_at or not self._wire.is_open
            if self._running.receipt and not self._running.code and not is_stopped:
                touch(os.fsdecode(self._running.receipt))
            self._begin_ending(self._running)
        return any_left

    def _begin_ending(self, running: _Running) -> None:
        if not running.kill_at:
            running.kill_at = time.monotonic() + GRACE_SECONDS
            send(descendants(tuple(self._keepers)), signal.SIGTERM)

    def _go_on_ending(self, running: _Running, kill_at: float) -> None:
        left = descendants(tuple(self._keepers))
        if not left:
            self._ports.close(running.number)
            self._report(running, lingers=False)
        elif time.monotonic() > kill_at + _GIVE_UP_SECONDS:
            sys.exit("processes keep appearing faster than they can be killed")
        elif time.monotonic() > kill_at:
            send(left, signal.SIGKILL)

    def _report(self, running: _Running, *, lingers: bool) -> None:
        self._running = None
        for path in running.placed:
            _unlink(path)
        self._hand_back()
        self._wire.finish(running.number)
        self._wire.finish(running.number + 1)
        starved = cgroup.memory_kills(cgroup.OWN) > running.memory_kills
        code = 137 if running.code is None else running.code
        self._wire.send(EXITED, running.number, b"%d %d %d" % (code, starved, lingers))

    def _hand_back(self) -> None:
        for folder, owner in self._owners.items():
            _give_all(folder, (owner.st_uid, owner.st_gid))


def _image_environment() -> dict[bytes, bytes]:
    # Engines copy in the host's proxy settings, credentials included.
    return {k: v for k, v in os.environb.items() if not k.lower().endswith(b"_proxy")}


def _adopt_home(user: str = "") -> None:
    """Take the home folder of an image's `USER`, which holds what that user installed."""
    if user and os.environ.get("HOME") == "/root" and os.path.isfile("/etc/passwd"):
        with open("/etc/passwd", errors="replace") as users:
            for entry in (line.split(":") for line in users):
                if len(entry) > 5 and user in (entry[0], entry[2]) and os.path.isdir(entry[5]):
                    os.environ["HOME"] = entry[5]


def _widen_stdin() -> None:
    """Enlarge the pipe. Podman writes to the system's log each time that it finds it full."""
    try:
        fcntl.fcntl(0, _F_SETPIPE_SZ, LARGEST_PIPE)
    except OSError:
        return


def main() -> None:
    """Serve as process 1. The arguments are the image's user and the folders to hand back."""
    if os.getpid() != 1:
        sys.exit("the sandbox must have a PID namespace of its own, and no init process")
    # Commands run as the same user, and must not reach the pipes to the harness through /proc.
    prctl(_PR_SET_DUMPABLE, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _widen_stdin()
    _adopt_home(*sys.argv[1:2])
    if any(os.stat(folder).st_uid != os.getuid() for folder in sys.argv[2:]):
        _let_git_trust_everyone()
    guest = Guest(sys.argv[2:])
    guest.serve()
    guest.shut_down()
    os._exit(0)


def _spawn(argv: list[bytes], cwd: bytes, env: dict[bytes, bytes], fds: list[int]) -> int:
    """Start a command, with `fds` as its stdin, stdout and stderr, and return its pid.

    A fourth makes the child a keeper: if the command leaves anything running, it stays as the
    parent of that, and writes the exit code there.
    """
    if pid := os.fork():
        return pid
    try:
        signal.set_wakeup_fd(-1)
        for target, fd in enumerate(fds):
            os.dup2(fd, target, inheritable=target != _STATUS_FD)
        for name in os.listdir("/proc/self/fd"):
            os.closerange(max(int(name), len(fds)), int(name) + 1)
        if len(fds) > _STATUS_FD:
            adopt_orphans()
            if command := os.fork():
                _keep(command)
        _become(argv, cwd, env)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        os.write(2, b"cannot start %s: %s\n" % (argv[0], cause.encode()))
    finally:
        os._exit(127)


def _become(argv: list[bytes], cwd: bytes, env: dict[bytes, bytes]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    os.setsid()
    _die_before_the_guest()
    os.chdir(cwd)
    os.execvpe(argv[0], argv, env)


def _die_before_the_guest() -> None:
    try:
        with open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
            file.write(b"1000")
    except OSError:
        return


def _keep(command: int) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.closerange(0, _STATUS_FD)
    pid = status = 0
    while pid != command:
        pid, status = os.wait()
    if collect_children()[1]:
        os.write(_STATUS_FD, b"%d" % shell_code(status))
    try:
        while True:
            os.wait()
    finally:
        os._exit(shell_code(status))


def _place_files(files: dict[bytes, bytes]) -> None:
    """Write files from inside, where a planted link cannot lead to the host."""
    for path, content in files.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        _unlink(path)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)


def _unlink(path: bytes) -> None:
    try:
        os.unlink(path)
    except OSError:
        return


def _let_git_trust_everyone() -> None:
    """Let git work in the host user's checkout. Older gits take this setting from files only."""
    try:
        with open("/etc/gitconfig", "ab") as settings:
            settings.write(b"\n[safe]\n\tdirectory = *\n")
    except OSError:
        return


def _give_all(folder: str, owner: tuple[int, int]) -> None:
    """Give the host's user what a container's root made, or they could not read or delete it."""
    _give(folder, owner)
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            _give(os.path.join(parent, name), owner)


def _give(path: str, owner: tuple[int, int]) -> None:
    try:
        if os.lstat(path).st_uid != owner[0]:
            os.lchown(path, *owner)
    except OSError:
        return
