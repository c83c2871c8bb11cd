"""The `seatbelt` back end: macOS's own sandbox, with a profile written for each command."""

import os
import re
import shutil
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.backends.confined import prove
from pytest_youbencha.sandbox.backends.host_view import Rule, View
from pytest_youbencha.sandbox.backends.unmounted import (
    PREFIX,
    TMP,
    Confinement,
    Launch,
    UnmountedSandbox,
)
from pytest_youbencha.sandbox.network.egress import DeniedError, Policy
from pytest_youbencha.sandbox.processes.process import capture

SANDBOX_EXEC = "/usr/bin/sandbox-exec"
_TAG = '(with message "youbencha")'
"""Marks each denial in the system's log."""
_USERS_FILES = (
    "/Users",
    "/Volumes",
    "/System/Volumes/Data",
    "/Library/Keychains",
    "/private/var/folders",
    "/private/var/root",
    "/private/var/tmp",
)

# Of the rules that match, the last wins. Apple Events, Launch Services, launchd and the keychain
# are not allowed, since they act outside on a command's behalf.
_BASE = f"""\
(version 1)
(deny default {_TAG})
(allow process-exec process-fork)
(allow signal process-info* mach-priv-task-port (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs") {_TAG})
(allow sysctl-write (sysctl-name "kern.grade_cputype" "kern.tcsm_enable"))
(allow ipc-posix-sem ipc-posix-shm user-preference-read pseudo-tty)
(allow iokit-get-properties)
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow mach-lookup (global-name
  "com.apple.system.opendirectoryd.libinfo" "com.apple.system.opendirectoryd.membership"
  "com.apple.system.notification_center" "com.apple.system.logger" "com.apple.logd"
  "com.apple.bsd.dirhelper" "com.apple.PowerManagement.control" "com.apple.FSEvents"
  "com.apple.trustd.agent" "com.apple.TrustEvaluationAgent"))
(allow system-socket (socket-domain AF_UNIX) (socket-domain AF_SYSTEM) (socket-domain AF_ROUTE))
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "localhost:*"))
(allow file-read* file-map-executable)
(allow file-write* file-ioctl
  (literal "/dev/null" "/dev/zero" "/dev/tty" "/dev/ptmx" "/dev/dtracehelper")
  (regex #"^/dev/ttys[0-9]+$") (subpath "/dev/fd"))
; These two change a file through a descriptor that is open for reading.
(deny system-fcntl (fcntl-command 80 110) {_TAG})
"""
_END = """\
; Apple's git and compilers keep a cache there, whatever TMPDIR says.
(allow file-read* file-write* (regex #"^/private/var/folders/[^/]+/[^/]+/T/xcrun_db"))
; Programs look at every folder above their own, and fail on any answer but yes or no.
(allow file-read-metadata)
"""


class SeatbeltSandbox(UnmountedSandbox):
    @classmethod
    def require(cls, spec: SandboxSpec) -> None:
        if not os.path.exists(SANDBOX_EXEC):
            raise TrialError(Failure.SANDBOX, f"seatbelt needs macOS and its {SANDBOX_EXEC}")
        try:
            prove(cls, "seatbelt", SANDBOX_EXEC)
        except TrialError as error:
            advice = "If pytest itself runs in a sandbox, as under an agent, start it outside"
            raise TrialError(Failure.SANDBOX, f"{error.message}\n{advice}") from None

    @classmethod
    def gaps(cls) -> list[str]:
        return [
            "trials share /tmp and the ports of localhost with you and with each other",
            "a server on localhost can be reached if it is another user's or starts later",
            "a daemon that leaves its process group outlives the trial, though confined",
            "a command can tell that a hidden file exists",
        ]

    def _open(self, ending: ExitStack) -> None:
        super()._open(ending)
        self._others_servers = _listening()

    def _launch(self, argv: Sequence[str], allowed: Confinement, ending: ExitStack) -> Launch:
        ports = {port for _, port in self._others_servers & _listening()}
        closed = sorted(port for port in ports if not _admits(allowed.policy, port))
        profile, paths = write_profile(allowed.view, closed)
        parameters = [f"-D{name}={path}" for name, path in paths.items()]
        # A shell gives 127 for a program that is missing, where sandbox-exec gives 71.
        start = ["/bin/sh", "-c", 'exec "$@"', "sh"]
        return Launch([SANDBOX_EXEC, "-p", profile, *parameters, *start, *argv])


def write_profile(view: View, closed_ports: Collection[int]) -> tuple[str, dict[str, Path]]:
    """Return a profile and its parameters. Paths are parameters, so that none needs quoting."""
    paths: dict[str, Path] = {}

    def parameter(path: Path) -> str:
        name = f"P{len(paths)}"
        paths[name] = path
        return f'(param "{name}")'

    lines = [_BASE]
    for port in closed_ports:
        lines.append(f'(deny network-outbound (remote ip "localhost:{port}") {_TAG})')
    for folder in map(Path, _USERS_FILES):
        lines.append(f"(deny file-read* (subpath {parameter(folder)}) {_TAG})")
    lines.append(f"(allow file-read* file-write* (subpath {parameter(TMP)}))")
    lines.append(f'(deny file-read* file-write* (regex #"/{PREFIX}[0-9a-f]+(/|$)") {_TAG})')
    for path, rule in sorted(view.rules.items()):
        below = f"(subpath {parameter(path)})"
        if rule == Rule.WRITABLE:
            lines.append(f"(allow file-read* file-write* {below})")
            lines.append(f"(allow network-bind network-inbound (local unix-socket {below}))")
            lines.append(f"(allow network-outbound (remote unix-socket {below}))")
        elif rule == Rule.READABLE:
            lines.append(f"(allow file-read* {below})")
            if not view.rule_above(path).shows:
                lines.append(f"(deny file-write* {below} {_TAG})")
        else:
            lines.append(f"(deny file-read* file-write* {below} {_TAG})")
    # Renaming a folder would move what it holds out from under its rule.
    pinned = {folder for path in view.rules for folder in (path, *path.parents)}
    for folder in sorted(pinned):
        is_writable = view.rules.get(folder) == Rule.WRITABLE
        if (TMP in folder.parents or is_writable) and view.rule_above(folder) != Rule.WRITABLE:
            lines.append(f"(deny file-write-unlink (literal {parameter(folder)}) {_TAG})")
    return "\n".join([*lines, _END]), paths


def _listening() -> set[tuple[int, int]]:
    """Return the process and port of each TCP server that this user runs."""
    lsof = shutil.which("lsof") or "/usr/sbin/lsof"
    ended, listing, problem = capture([lsof, "-nP", "-iTCP", "-sTCP:LISTEN", "-Fn"], Deadline(60))
    # It exits with 1 when it finds nothing.
    if ended.code > 1:
        raise TrialError(Failure.SANDBOX, f"cannot list the servers on localhost: {problem}")
    found, pid = set(), 0
    for line in listing.splitlines():
        if line.startswith("p"):
            pid = int(line[1:])
        elif port := re.fullmatch(r"n.*:(\d+)", line):
            found.add((pid, int(port[1])))
    return found


def _admits(policy: Policy, port: int) -> bool:
    try:
        policy.require("localhost", port)
    except DeniedError:
        return False
    return True
