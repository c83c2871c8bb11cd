"""Machines that lack a sandbox."""

import os
import shutil
import sys

from tests.support.repos import write_files

# A seccomp filter answers landlock_create_ruleset (444) with ENOSYS, as an older kernel does.
_WITHOUT_LANDLOCK = """
import ctypes, os, struct, sys
rules = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (0x06, 0, 0, 0x50000 | 38), (0x06, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
program = struct.pack("HP", len(rules), ctypes.addressof(code))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0 and prctl(22, 2, program, 0, 0) == 0
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


def without_bubblewrap(monkeypatch, folder):
    """Put each folder of PATH that has `bwrap` aside, for one with links to all else in it."""
    path = []
    for number, entry in enumerate(os.get_exec_path()):
        if shutil.which("bwrap", path=entry):
            links = folder / f"path-{number}" / "bin"
            links.mkdir(parents=True)
            for name in set(os.listdir(entry)) - {"bwrap"}:
                (links / name).symlink_to(os.path.join(entry, name))
            entry = str(links)
        path.append(entry)
    monkeypatch.setenv("PATH", os.pathsep.join(path))


def without_any_sandbox(project, monkeypatch, folder):
    """Return a function that runs `python -m MODULE ARGS` in a container's circumstances.

    There bubblewrap is installed but gets no namespace, and the kernel has no Landlock.
    """
    refusal = "echo 'bwrap: No permissions to create new namespace' >&2; exit 1"
    write_files(folder, {"bin/bwrap": f"#!/bin/sh\n{refusal}\n"})
    (folder / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)

    def run(module, *args):
        return project.pytester.run(sys.executable, "-c", _WITHOUT_LANDLOCK, "-m", module, *args)

    return run
