"""The `landlock` back end: Linux's own confinement, which needs no namespace and no privilege."""

import os
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.backends.confined import prove
from pytest_youbencha.sandbox.backends.host_view import Rule, View
from pytest_youbencha.sandbox.backends.landlock import gatekeeper, seccomp
from pytest_youbencha.sandbox.backends.landlock.shared_tmp import SharedTmp
from pytest_youbencha.sandbox.backends.unmounted import TMP, Confinement, Launch, UnmountedSandbox
from pytest_youbencha.sandbox.guest.confine import landlock_abi

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_MAKE_SOCK, _TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 9, 1 << 14, 1 << 15, 1 << 16
_ALL = (1 << 17) - 1
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_SINCE_ABI = {_TRUNCATE: 3, _IOCTL_DEV: 5, _RESOLVE_UNIX: 9}
_SCOPE_SIGNALS, _SCOPES_SINCE_ABI = 1 << 1, 6
_OLDEST_ABI = 2
"""Before it, no file can be renamed into another folder, which git and npm need."""
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")


class LandlockSandbox(UnmountedSandbox):
    @classmethod
    def require(cls, spec: SandboxSpec) -> None:
        if sys.platform != "linux" or not seccomp.IS_SUPPORTED:
            raise TrialError(Failure.SANDBOX, "landlock needs Linux on x86-64 or ARM64")
        needs = (
            "It needs Linux 5.19 or newer with `landlock` in /sys/kernel/security/lsm, and in a "
            "container, a seccomp profile that allows it"
        )
        try:
            abi = landlock_abi()
        except OSError as error:
            cause = f"this kernel offers no {error.strerror}. {needs}"
            raise TrialError(Failure.SANDBOX, cause) from None
        if abi < _OLDEST_ABI:
            raise TrialError(Failure.SANDBOX, f"this kernel's Landlock is too old. {needs}")
        prove(cls, "landlock", abi)

    @classmethod
    def gaps(cls) -> list[str]:
        gaps = [
            "trials share the ports of localhost, names in /tmp, /dev/shm and terminals with you "
            "and with each other",
            "a command can see other processes' command lines, and that a hidden file exists",
            "a program written to outrun the checks can reach the network or change a file's mode",
        ]
        if landlock_abi() < _SCOPES_SINCE_ABI:
            gaps.append("before Linux 6.12, such a program can also signal your processes")
        if landlock_abi() < _SINCE_ABI[_TRUNCATE]:
            gaps.append("before Linux 6.2, such a program can also empty a file of yours")
        return gaps

    def _open(self, ending: ExitStack) -> None:
        super()._open(ending)
        self._sockets: set[int] = set()
        self._tmp = SharedTmp(self._own / "spares")
        ending.callback(self._tmp.remove_all)

    def _launch(self, argv: Sequence[str], allowed: Confinement, ending: ExitStack) -> Launch:
        abi = landlock_abi()
        known = _ALL - sum(right for right, since in _SINCE_ABI.items() if abi < since)
        grants = []
        for path, rights in self._grants(allowed.view):
            if not os.path.isdir(path) or os.path.islink(path):
                rights &= _FOR_FILES
            grants.append((str(path), rights & known))
        scopes, calls = _SCOPE_SIGNALS, gatekeeper.CALLS
        if abi < _SCOPES_SINCE_ABI:
            scopes, calls = 0, [*calls, "kill"]
        ours, theirs = socket.socketpair()
        ending.enter_context(theirs)
        keeper = gatekeeper.Gatekeeper(allowed, self._tmp, self._sockets, self._egress)
        threading.Thread(target=keeper.serve, args=[ours], daemon=True).start()
        settings = {
            "rights": known,
            "scopes": scopes,
            "grants": grants,
            "seccomp": seccomp.NUMBERS["seccomp"],
            "filter": seccomp.program(calls).hex(),
            "channel": theirs.fileno(),
        }
        return Launch(argv, settings, [theirs.fileno()])

    def _grants(self, view: View) -> Iterator[tuple[Path, int]]:
        for path, rule in view.rules.items():
            if rule == Rule.WRITABLE:
                yield path, _ALL
            elif rule == Rule.READABLE and view.rule_above(path) != Rule.READABLE:
                yield from _readable(path, view)
        for path in self._tmp.grants():
            yield path, _ALL
        # The gatekeeper sees to it that only the sandbox's own sockets are used there.
        yield TMP, _MAKE_SOCK | _RESOLVE_UNIX
        yield Path("/proc"), _READ
        for name in _DEVICES:
            yield Path("/dev", name).resolve(), _FOR_FILES | _READ_DIR
        # Semaphores and shared memory have random names there, which cannot be listed.
        memory = Path("/dev/shm").resolve()
        if not any(path.is_relative_to(memory) for path in view.rules):
            yield memory, _ALL - _READ_DIR


def _readable(folder: Path, view: View) -> Iterator[tuple[Path, int]]:
    """Yield grants for reading a folder. Rules only grant, so one that hides grants the rest."""
    hidden = {
        rule
        for path, rule in view.rules.items()
        if not rule.shows and str(path).startswith(f"{folder}/")
    }
    if not hidden:
        yield folder, _READ
        return
    # Python must list a folder to import from it. The right to list holds for all below.
    if Rule.HIDDEN not in hidden:
        yield folder, _READ_DIR
    if os.access(folder, os.R_OK):
        for entry in folder.iterdir():
            if view.rules.get(entry, Rule.READABLE).shows and not entry.is_symlink():
                yield from _readable(entry, view)
