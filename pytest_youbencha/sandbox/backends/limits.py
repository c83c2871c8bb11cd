"""CPU, memory and PID limits for bubblewrap, which has none of its own."""

import os
import secrets
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.guest.cgroup import ROOT
from pytest_youbencha.sandbox.processes.process import capture

CPU_PERIOD = 100_000
SYSTEMD_VARIABLES = ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")
_PREFIX = "youbencha-"


def cpu_quota(cpus: float) -> int:
    return max(1000, round(cpus * CPU_PERIOD))


def groups_of(pid: int | str) -> dict[str, Path]:
    """Return the folder of a process's group for each controller. Version 2's name is empty."""
    entries = (line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())
    return {
        controller: Path(ROOT, controller, path.lstrip("/"))
        for _, controllers, path in entries
        for controller in controllers.split(",")
    }


def systemd_scope(spec: SandboxSpec) -> list[str]:
    """Return a command prefix that limits what follows it, or nothing where systemd cannot."""
    properties = []
    if spec.memory_bytes:
        properties += [f"MemoryMax={spec.memory_bytes}", "MemorySwapMax=0"]
    if spec.pids:
        properties.append(f"TasksMax={spec.pids}")
    if spec.cpus:
        properties.append(f"CPUQuota={cpu_quota(spec.cpus) // 1000}%")
    program = shutil.which("systemd-run")
    if properties and program and (start := _working_start(program)):
        return [*start, *(f"--property={one}" for one in properties), "--"]
    return []


@cache
def _working_start(program: str) -> tuple[str, ...]:
    start = (program, *(["--user"] if os.getuid() else []), "--scope", "--quiet", "--collect")
    # From systemd 253 on, one memory kill would stop the whole scope. Before, this is unknown.
    for tried in ((*start, "--property=OOMPolicy=continue"), start):
        if capture([*tried, "true"], Deadline(10))[0].ok:
            return tried
    return ()


class OwnGroups:
    """Version 1 groups below the harness's own, where it may make them."""

    def __init__(self, spec: SandboxSpec) -> None:
        self._folders: list[Path] = []
        if spec.memory_bytes:
            limit = spec.memory_bytes
            self._make("memory", {"limit_in_bytes": limit, "memsw.limit_in_bytes": limit})
        if spec.pids:
            self._make("pids", {"max": spec.pids})
        if spec.cpus:
            self._make("cpu", {"cfs_period_us": CPU_PERIOD, "cfs_quota_us": cpu_quota(spec.cpus)})

    def admit(self, pid: int) -> None:
        for folder in self._folders:
            with suppress(OSError):
                (folder / "cgroup.procs").write_text(str(pid))

    def remove(self) -> None:
        while self._folders:
            with suppress(OSError):
                self._folders.pop().rmdir()

    def _make(self, controller: str, settings: dict[str, int]) -> None:
        with suppress(OSError, KeyError):
            parent = groups_of("self")[controller]
            _remove_orphans(parent)
            folder = parent / f"{_PREFIX}{os.getpid()}-{secrets.token_hex(4)}"
            folder.mkdir()
            self._folders.append(folder)
            for name, value in settings.items():
                (folder / f"{controller}.{name}").write_text(str(value))


def _remove_orphans(parent: Path) -> None:
    """Remove the empty groups of harnesses that were killed."""
    for folder in parent.glob(f"{_PREFIX}*-*"):
        if not Path("/proc", folder.name.split("-")[1]).exists():
            with suppress(OSError):
                folder.rmdir()
