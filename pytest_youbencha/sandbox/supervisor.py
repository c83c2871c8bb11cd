"""Runs one command and sees to it that nothing it started lives on.

A new Python, with no site packages, runs it with the arguments LIFELINE_FD STATUS_FD KIND COMMAND.

The command's exit code goes to STATUS_FD, followed by `!` if it had been told to stop. When
LIFELINE_FD closes, which it also does when the harness is killed, every descendant gets SIGTERM
and, after the grace, SIGKILL.
KIND is `command`, or `build` for an image's.
"""

import ctypes
import os
import select
import signal
import sys
import time

GRACE_SECONDS = 2.0
"""Between SIGTERM and SIGKILL: long enough for a CLI to write its usage."""

RECEIPT_VARIABLE = "YB_EXIT_RECEIPT"
"""Names a file that is made if the command exits with 0 by itself, even after the harness."""

_BUILDER_TIDIES_SECONDS = 10.0
_PR_SET_CHILD_SUBREAPER = 36


def prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def adopt_orphans() -> None:
    """On Linux, become the parent of every orphan below, daemons included."""
    if sys.platform == "linux":
        prctl(_PR_SET_CHILD_SUBREAPER, 1)


def shell_code(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def parents() -> dict[int, int]:
    if sys.platform != "linux":
        with os.popen("exec /bin/ps -axo pid=,ppid=") as listing:
            return {int(pid): int(parent) for pid, parent in map(str.split, listing)}
    found = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                found[int(name)] = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
    return found


def descendants(spared: tuple[int, ...] = ()) -> list[int]:
    """Return all below this process, less the children in `spared` and theirs."""
    children: dict[int, list[int]] = {}
    for pid, parent in parents().items():
        children.setdefault(parent, []).append(pid)
    found = [pid for pid in children.get(os.getpid(), ()) if pid not in spared]
    for pid in found:
        found.extend(children.get(pid, ()))
    return found


def pid_namespaces(pid: int) -> int:
    """Return how many PID namespaces deep a process lies, or 0 if that is unknown."""
    try:
        with open(f"/proc/{pid}/status", "rb") as file:
            return sum(len(line.split()) - 1 for line in file if line.startswith(b"NSpid:"))
    except OSError:
        return 0


def group_of(pid: int) -> int:
    try:
        return os.getpgid(pid)
    except OSError:
        return 0


def send(targets: list[int], number: int) -> None:
    for target in targets:
        try:
            os.kill(target, number)
        except OSError:
            continue


def collect_children() -> tuple[dict[int, int], bool]:
    """Return the exit codes of the children that have ended, and whether any is left."""
    codes: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return codes, False
        if pid == 0:
            return codes, True
        codes[pid] = shell_code(status)


class Supervisor:
    def __init__(self, command: int, status_fd: int, receipt: "str | None") -> None:
        self.command = command
        self.status_fd = status_fd
        self.receipt = receipt
        self.stopping = False

    def reap(self) -> bool:
        codes, any_left = collect_children()
        if self.command in codes:
            if self.receipt and not self.stopping and codes[self.command] == 0:
                touch(self.receipt)
            report(self.status_fd, codes[self.command], stopped=self.stopping)
        return any_left

    def has_orphans(self) -> bool:
        """Say whether the command's group lives on, where no subreaper can adopt it."""
        if sys.platform == "linux":
            return False
        try:
            os.killpg(self.command, 0)
        except OSError:
            return False
        return True

    def fail_the_build(self) -> None:
        """Kill a build's step. Podman then removes its working container, unlike on a signal."""
        own, began, patience = pid_namespaces(os.getpid()), time.monotonic(), GRACE_SECONDS
        while self.reap() and time.monotonic() < began + patience:
            if step := [pid for pid in descendants() if pid_namespaces(pid) > own]:
                self.stopping = True
                send(step, signal.SIGKILL)
                patience = _BUILDER_TIDIES_SECONDS
            time.sleep(0.02)

    def end_everything(self) -> None:
        group = [] if sys.platform == "linux" else [-self.command]
        if self.reap() or self.has_orphans():
            targets = descendants()
            if self.has_orphans():
                targets = [*group, *(pid for pid in targets if group_of(pid) != self.command)]
            # Listing them takes a moment, in which the command may have finished.
            self.reap()
            self.stopping = True
            send(targets, signal.SIGTERM)
        patience = time.monotonic() + GRACE_SECONDS
        while (self.reap() or self.has_orphans()) and time.monotonic() < patience:
            time.sleep(0.01)
        send(group, signal.SIGKILL)
        while self.reap() and time.monotonic() < patience + 10:
            send(descendants(), signal.SIGKILL)
            time.sleep(0.005)


def touch(path: str) -> None:
    """Make a new file. A link that a confined command has put there is not followed."""
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644))
    except OSError:
        return


def report(status_fd: int, code: int, stopped: bool = False) -> None:
    try:
        os.write(status_fd, b"%d%s" % (code, b"!" if stopped else b""))
    except OSError:
        return


def main(lifeline: int, status_fd: int, kind: str, argv: list[str]) -> None:
    os.set_inheritable(lifeline, False)
    # `select` takes no number above 1023, and the harness may have that many files open.
    lifeline = os.dup(lifeline)
    os.set_inheritable(status_fd, False)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    adopt_orphans()
    receipt = os.environ.pop(RECEIPT_VARIABLE, None)
    try:
        command = os.posix_spawnp(
            argv[0], argv, os.environ, setpgroup=0, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)
        )
    except OSError as error:
        print(f"cannot start {argv[0]}: {error.strerror}", file=sys.stderr, flush=True)
        report(status_fd, 127)
        return
    os.close(0)
    supervisor = Supervisor(command, status_fd, receipt)
    while supervisor.reap() or supervisor.has_orphans():
        if lifeline in select.select([lifeline, woken], [], [])[0]:
            break
        if set(os.read(woken, 512)) - {signal.SIGCHLD}:
            break
    if kind == "build":
        supervisor.fail_the_build()
    supervisor.end_everything()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4:])
