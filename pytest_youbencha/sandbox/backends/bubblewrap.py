"""The `bubblewrap` back end: the host's toolchains in new namespaces, afresh for each command."""

import fcntl
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from urllib.parse import quote

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.folders import cache_folder, remove
from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.backends import limits
from pytest_youbencha.sandbox.backends.confined import (
    HOST,
    NOT_STARTED,
    OWN,
    SHOWN,
    WORKSPACE,
    ConfinedSandbox,
    ExecRequest,
    prove,
)
from pytest_youbencha.sandbox.backends.guest_process import (
    GUEST_FILES,
    GuestProcess,
    guest_arguments,
)
from pytest_youbencha.sandbox.backends.host_view import (
    HostView,
    Rule,
    View,
    make_home,
    user_name,
    user_variables,
)
from pytest_youbencha.sandbox.base import Exit, Sink
from pytest_youbencha.sandbox.guest import cgroup
from pytest_youbencha.sandbox.network.certificates import named_bundles
from pytest_youbencha.sandbox.processes.process import capture

_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--new-session", "--as-pid-1")
# Root needs no capability to write to /proc/sys, and some settings there run programs on the host.
_DEVICES = ("--dev", "/dev", "--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys")
_TMP = Path("/tmp")
_TMP_IN_MEMORY = OWN / "tmp"
"""Tests that make databases spend most of their time waiting for a disk."""
_HOME = OWN / "home"
_USERS = Path("/etc/passwd")
_NS_GET_USERNS = 0xB701
_INSTALL = "Install it with `sudo apt-get install bubblewrap` or `sudo dnf install bubblewrap`"


class BubblewrapSandbox(ConfinedSandbox):
    _prepared: HostView | None = None

    @classmethod
    def require(cls, spec: SandboxSpec) -> None:
        if sys.platform != "linux":
            raise TrialError(Failure.SANDBOX, "bubblewrap needs Linux. Use `sandbox: auto`")
        _require_namespaces(_bwrap())
        prove(cls, "bubblewrap", _bwrap())

    @property
    def can_overlay(self) -> bool:
        return _has_overlays(_bwrap(), cache_folder())

    def _start_own_state(self) -> None:
        self._lingering: list[tuple[GuestProcess, int]] = []
        """Those in which a hook left something running, each with the host's pid of its guest."""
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

    def _run(self, request: ExecRequest, deadline: Deadline) -> Exit:
        # Files in memory would count against a memory limit.
        in_memory = not (request.command.shares_tmpdir or self.spec.memory_bytes)
        defaults = user_variables(_HOME, _TMP_IN_MEMORY if in_memory else _TMP)
        defaults["PATH"] = self._view.search_path(WORKSPACE, place_of)
        certificates = self._certificate_variables() if named_bundles() else {}
        env = {**defaults, **request.env, **certificates, **request.command.env}
        programs = self.additions.programs
        view = self._view.of_command(request.command, env, programs, self.site, WORKSPACE)
        request = replace(request, command=replace(request.command, env=view.with_stand_ins(env)))
        with ExitStack() as ending:
            guest, info = self._start_guest(view, ending)
            if guest.wait_until_ready(deadline) is None:
                return NOT_STARTED
            pid = json.loads(os.read(info, 4096))["child-pid"]
            groups = self._limit(pid)
            kills = cgroup.memory_kills(groups)
            ended = guest.run(request, self._egress, deadline)
            starved = ended.code != 0 and cgroup.memory_kills(groups) > kills
            if guest.lingers:
                ending.pop_all()
                os.close(info)
                self._lingering.append((guest, pid))
        return replace(ended, out_of_memory=starved)

    def close(self) -> None:
        while self._lingering:
            self._lingering.pop()[0].close()
        if self._groups:
            self._groups.remove()
            self._groups = None

    def _start_guest(self, view: View, ending: ExitStack) -> tuple[GuestProcess, int]:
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
                *self._file_system(view),
                str(place_of(Path(sys.executable).resolve())),
                *guest_arguments(OWN / "code"),
            ]
            needed = ("LD_LIBRARY_PATH", *limits.SYSTEMD_VARIABLES)
            env = {name: os.environ[name] for name in needed if name in os.environ}
            guest = GuestProcess(
                argv, env | {"LANG": "C.UTF-8"}, self._folder("."), (their_info, *fds)
            )
        ending.callback(guest.close)
        return guest, info

    def _start(self, passed: ExitStack) -> tuple[list[str], list[int]]:
        """Return bubblewrap's command and descriptors. It joins the network of hooks' servers."""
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

    def _file_system(self, view: View) -> Iterator[str]:
        tmp = self._folder("tmp")
        for name in (folder.name for folder in _folders_in_tmp(view)):
            if (tmp / name).is_symlink() or (tmp / name).is_dir() != (_TMP / name).is_dir():
                remove(tmp / name)
        yield from ("--bind", str(tmp), str(_TMP), "--bind", str(tmp), "/var/tmp")
        yield from _mounts(view)
        yield from ("--bind", str(self.site.tree.resolve()), str(WORKSPACE))
        for mount in self.additions.mounts:
            if mount.overlay:
                written = self._folder(f"overlays/{quote(mount.target, safe='')}")
                yield from _overlay(mount.source, written, mount.target)
            else:
                option = "--bind" if mount.writable else "--ro-bind"
                yield from (option, str(mount.source), mount.target)
        yield from ("--tmpfs", str(_TMP_IN_MEMORY))
        yield from ("--bind", str(make_home(self.site.scratch / "home")), str(_HOME))
        # Java and ssh take the home folder from the list of users, not from HOME.
        if _USERS.is_file() and not _USERS.is_symlink():
            users = self._folder("shown") / "passwd"
            if not users.exists():
                # The first entry for an id wins.
                own = f"{user_name()}:x:{os.getuid()}:{os.getgid()}::{_HOME}:/bin/sh\n"
                users.write_bytes(own.encode() + _USERS.read_bytes())
            yield from ("--ro-bind", str(users), str(_USERS))
        for file in self._folder("shown").iterdir():
            yield from ("--ro-bind", str(file), str(SHOWN / file.name))
        for file in GUEST_FILES:
            yield from ("--ro-bind", str(file), str(OWN / "code/sandbox" / file.name))
        yield from (*_DEVICES, "--remount-ro", "/", "--chdir", "/")


def place_of(path: Path) -> Path:
    """Return where commands see a host path: under its own name, unless the checkout has that."""
    if path.is_relative_to(WORKSPACE):
        return HOST / path.relative_to("/")
    return path


def _mounts(view: View) -> Iterator[str]:
    """Yield bubblewrap's arguments for showing some of the host's paths and hiding others."""
    for folder in _folders_in_tmp(view) - view.rules.keys() - view.links.keys():
        yield from ("--tmpfs", str(folder))
    shown = [path for path, rule in view.rules.items() if rule.shows]
    covers = []
    for path in sorted({*view.rules, *view.links}):
        place, rule, around = str(place_of(path)), view.rules.get(path), view.rule_above(path)
        if rule is None:
            if not around.shows:
                yield from ("--symlink", str(place_of(Path(view.links[path]))), place)
        elif rule.shows:
            if rule != around:
                yield from ("--bind" if rule == Rule.WRITABLE else "--ro-bind", str(path), place)
        elif not path.is_dir():
            if around.shows:
                yield from ("--ro-bind", os.devnull, place)
        elif around.shows or any(other.is_relative_to(path) for other in shown):
            yield from ("--tmpfs", place)
            covers.append(place)
    for place in covers:
        yield from ("--remount-ro", place)


def _folders_in_tmp(view: View) -> set[Path]:
    """Return those that lead to a mount. They must not be a command's own, which could be links."""
    shown = [path for path, rule in view.rules.items() if rule.shows]
    return {Path(*path.parts[:3]) for path in (*shown, *view.links) if _TMP in path.parents}


def _overlay(source: Path, written: Path, target: str) -> tuple[str, ...]:
    # Each mount needs a work folder of its own, since an earlier one may still be in use.
    work = tempfile.mkdtemp(dir=written.parent)
    return ("--overlay-src", str(source), "--overlay", str(written), work, target)


@cache
def _has_overlays(bwrap: str, folder: Path) -> bool:
    """Try two that write to one place, as a command's and that of a server left running do.

    They need bubblewrap 0.11 and Linux 5.11, and a file system that is not itself an overlay.
    """
    probe = Path(tempfile.mkdtemp(dir=folder)).resolve()
    try:
        for name in ("source/old", "written"):
            (probe / name).mkdir(parents=True)
        argv = [bwrap, *_ISOLATION, "--ro-bind", "/", "/", "--tmpfs", "/dev"]
        for target in ("/dev/a", "/dev/b"):
            argv += _overlay(probe / "source", probe / "written", target)
        replace_it = "rmdir /dev/a/old && mkdir /dev/a/old"
        return capture([*argv, "/bin/sh", "-c", replace_it], Deadline(30))[0].ok
    finally:
        remove(probe)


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
