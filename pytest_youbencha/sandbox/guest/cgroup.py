"""Reads what the kernel enforces on a control group, of version 1 or 2."""

from __future__ import annotations

import os

ROOT = "/sys/fs/cgroup"
OWN = (ROOT, f"{ROOT}/memory", f"{ROOT}/pids", f"{ROOT}/cpu")
"""Where a container sees its own group."""


def limits(folders: tuple[str, ...]) -> dict[str, float]:
    found: dict[str, float] = {}
    memory = _words(folders, "memory.max") or _words(folders, "memory.limit_in_bytes")
    for name, words in (("memory_bytes", memory), ("pids", _words(folders, "pids.max"))):
        if words and words[0].isdigit():
            found[name] = int(words[0])
    cpu = _words(folders, "cpu.max") or (
        _words(folders, "cpu.cfs_quota_us") + _words(folders, "cpu.cfs_period_us")
    )
    if len(cpu) == 2 and cpu[0].isdigit():
        found["cpus"] = int(cpu[0]) / int(cpu[1])
    return found


def memory_kills(folders: tuple[str, ...]) -> int:
    words = _words(folders, "memory.events") or _words(folders, "memory.oom_control")
    return int(words[words.index("oom_kill") + 1]) if "oom_kill" in words else 0


def _words(folders: tuple[str, ...], name: str) -> list[str]:
    for folder in folders:
        try:
            with open(os.path.join(folder, name), "rb") as file:
                return file.read().decode().split()
        except OSError:
            continue
    return []
