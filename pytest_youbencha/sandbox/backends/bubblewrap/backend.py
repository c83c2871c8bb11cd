"""The `bubblewrap` back end: the host's toolchains in new namespaces, afresh for each command."""

import fcntl
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.folders import remove
from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.backends import limits
from pytest_youbencha.sandbox.backends.box import (
    GUEST_FILES,
    OWN,
    WORKSPACE,
    Box,
    Order,
    guest_arguments,
)
from pytest_youbencha.sandbox.backends.bubblewrap import fresh_home
from pytest_youbencha.sandbox.backends.bubblewrap.host_view import HostView
from pytest_youbencha.sandbox.backends.bubblewrap.mounts import TMP, place_of
from pytest_youbencha.sandbox.backends.isolated import NOT_STARTED, SHOWN, IsolatedSandbox
from pytest_youbencha.sandbox.base import Exit, Sink
from pytest_youbencha.sandbox.guest import cgroup
from pytest_youbencha.sandbox.network.certificates import named_bundles
from pytest_youbencha.sandbox.processes.process import capture

_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--new-session", "--as-pid-1")
# Root needs no capability to write to /proc/sys, and some settings there run programs on the host.
_DEVICES = ("--dev", "/dev", "--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys")
_NS_GET_USERNS = 0xB701
_INSTALL = "Install it with `sudo apt-get install bubblewrap` or `sudo dnf install bubblewrap`"


class BubblewrapSandbox(IsolatedSandbox):
    _prepared: HostView | None = None

    @classmethod
    def require(cls, spec: SandboxSpec) -> None:
        if sys.platform != "linux":
            raise TrialError(Failure.SANDBOX, "bubblewrap needs Linux. Use `sandbox: container`")
        _require_namespaces(_bwrap())

    def _forget_processes(self) -> None:
        self._lingering: list[tuple[Box, int]] = []
        """Boxes in which a hook left something running, each with the host's pid of its guest."""
        self._groups: limits.OwnGroups | None = None

    def prepare(self, deadline: Deadline, log: Sink) -> None:
        """Decide what is visible now, before the agent can sway it."""
        self._prepared = HostView(self.site)

    @property
    def _view(self) -> HostView:
        self._prepared = self._prepared or HostView(self.site)
        return self._prepared

    def _outside_the_tree(self, path: Path) -> Path:
        return place_of(path)

    def _run(self, order: Order, deadline: Deadline) -> Exit:
        defaults = fresh_home.variables() | {"PATH": self._view.search_path}
        certificates = self._certificate_variables() if named_bundles() else {}
        order = replace(order, env={**defaults, **order.env, **certificates})
        with ExitStack() as ending:
            box, info = self._open_box(order, ending)
            if box.wait_until_ready(deadline) is None:
                return NOT_STARTED
            pid = json.loads(os.read(info, 4096))["child-pid"]
            groups = self._limit(pid)
            kills = cgroup.memory_kills(groups)
            ended = box.run(order, self._egress, deadline)
            starved = ended.code != 0 and cgroup.memory_kills(groups) > kills
            if box.lingers:
                ending.pop_all()
                os.close(info)
                self._lingering.append((box, pid))
        return replace(ended, out_of_memory=starved)

    def close(self) -> None:
        while self._lingering:
            self._lingering.pop()[0].close()
        if self._groups:
            self._groups.remove()
            self._groups = None

    def _open_box(self, order: Order, ending: ExitStack) -> tuple[Box, int]:
        info, their_info = os.pipe()
        ending.callback(os.close, info)
        with ExitStack() as passed:
            passed.callback(os.close, their_info)
            start, fds = self._start(passed)
            argv = [
                *limits.systemd_scope(self.spec),
                *start,
                *("--info-fd", str(their_info)),
                *(word for name in limits.SYSTEMD_VARIABLES for word in ("--unsetenv", name)),
                *self._file_system(order),
                str(place_of(Path(sys.executable).resolve())),
                *guest_arguments(OWN / "code"),
            ]
            needed = ("LD_LIBRARY_PATH", *limits.SYSTEMD_VARIABLES)
            env = {name: os.environ[name] for name in needed if name in os.environ}
            box = Box(argv, env | {"LANG": "C.UTF-8"}, self._folder("."), (their_info, *fds))
        ending.callback(box.close)
        return box, info

    def _start(self, passed: ExitStack) -> tuple[list[str], list[int]]:
        """A command shares the loopback interface of the servers that hooks left running."""
        if not self._lingering:
            return [_bwrap(), *_ISOLATION], []
        nsenter = shutil.which("nsenter")
        if not nsenter:
            raise TrialError(
                Failure.SANDBOX,
                "a hook left a process running, and joining its network needs nsenter. "
                "Install util-linux",
            )
        network = os.open(f"/proc/{self._lingering[0][1]}/ns/net", os.O_RDONLY)
        passed.callback(os.close, network)
        owner = fcntl.ioctl(network, _NS_GET_USERNS)
        passed.callback(os.close, owner)
        enter = [nsenter, f"--net=/proc/self/fd/{network}"]
        start = [_bwrap(), *_ISOLATION, "--share-net"]
        if os.fstat(owner).st_ino != os.stat("/proc/self/ns/user").st_ino:
            enter += [f"--user=/proc/self/fd/{owner}", "--preserve-credentials"]
            start += ["--unshare-user", "--uid", str(os.getuid()), "--gid", str(os.getgid())]
        return [*enter, *start], [network, owner]

    def _limit(self, pid: int) -> tuple[str, ...]:
        """Put a guest under the limits, and return the folders of its control groups."""
        if not self._limits_asked_for():
            return ()
        if not limits.systemd_scope(self.spec):
            self._groups = self._groups or limits.OwnGroups(self.spec)
            self._groups.admit(pid)
        shared = limits.groups_of("self").values()
        groups = tuple(str(one) for one in limits.groups_of(pid).values() if one not in shared)
        self._note_limits(cgroup.limits(groups))
        return groups

    def _file_system(self, order: Order) -> Iterator[str]:
        mounts = self._view.mounts_for(order, self._is_in_the_tree)
        mounts.show(self._view.installations(self.additions.programs))
        tmp = self._folder("tmp")
        for name in (folder.name for folder in mounts.folders_in_tmp()):
            if (tmp / name).is_symlink() or (tmp / name).is_dir() != (TMP / name).is_dir():
                remove(tmp / name)
        yield from ("--bind", str(tmp), str(TMP), "--bind", str(tmp), "/var/tmp")
        yield from mounts.arguments()
        yield from ("--bind", str(self.site.tree.resolve()), str(WORKSPACE))
        for mount in self.additions.mounts:
            yield from (
                "--bind" if mount.writable else "--ro-bind",
                str(mount.source),
                mount.target,
            )
        yield from fresh_home.arguments(self._folder("home"), self._folder("shown"))
        for file in self._folder("shown").iterdir():
            yield from ("--ro-bind", str(file), str(SHOWN / file.name))
        for file in GUEST_FILES:
            yield from ("--ro-bind", str(file), str(OWN / "code/sandbox" / file.name))
        yield from (*_DEVICES, "--remount-ro", "/", "--chdir", "/")


def _bwrap() -> str:
    if program := shutil.which("bwrap"):
        return program
    raise TrialError(Failure.SANDBOX, f"bubblewrap (bwrap) is not on PATH. {_INSTALL}")


@cache
def _require_namespaces(bwrap: str) -> None:
    argv = [bwrap, *_ISOLATION, "--ro-bind", "/", "/", *_DEVICES, "/bin/sh", "-c", ":"]
    ended, _, problem = capture(argv, Deadline(30))
    if not ended.ok:
        raise TrialError(
            Failure.SANDBOX,
            f"bubblewrap cannot make a sandbox here: {problem.strip()}\n"
            f"It needs user namespaces. On Ubuntu 24.04, allow them with `sudo sysctl "
            f"kernel.apparmor_restrict_unprivileged_userns=0`. In a Docker job, it needs "
            f"--privileged",
        )
