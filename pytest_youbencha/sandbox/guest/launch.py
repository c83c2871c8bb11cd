"""Starts a command as a child of the guest."""

from __future__ import annotations

import os
import signal
import warnings  # noqa: F401 - os.execvpe imports it late, and a container gets what is loaded

from ..supervisor import adopt_orphans, collect_children, shell_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_STATUS_FD = 3


def start(argv: list[bytes], cwd: bytes, env: dict[bytes, bytes], fds: list[int]) -> int:
    """`fds` become stdin, stdout and stderr.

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
