"""A sandbox on a small tree, without the pipeline."""

import os
import socket
import time
from dataclasses import dataclass

import pytest

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.base import Command, Exit, SandboxPaths
from pytest_youbencha.sandbox.registry import backend_class
from tests.support.sandboxes import BASE_IMAGE


@dataclass
class Ran:
    exit: Exit
    out: str
    err: str


class Bench:
    """`project` is hidden, and holds the tree as a workspace folder does."""

    def __init__(self, backend, root, ending):
        self.backend, self.root, self._ending = backend, root, ending
        self.project = root / "project"
        self.tree = self.project / "runs" / "tree"
        self.tree.mkdir(parents=True)
        self.dockerfile = self.project / "Dockerfile"
        self.dockerfile.write_text(f"FROM {BASE_IMAGE}\n")
        self.log = bytearray()
        self._sandbox = None

    @property
    def sandbox(self):
        return self._sandbox or self.open()

    def open(self, **spec):
        site = SandboxPaths(self.tree, self.folder("scratch"), (self.project,))
        spec = SandboxSpec(self.backend, dockerfile=self.dockerfile, **spec)
        self._sandbox = self._ending.enter_context(backend_class(self.backend)(spec, site))
        self._sandbox.prepare(Deadline(300), self.log.extend)
        return self._sandbox

    @property
    def workspace(self):
        """The tree as commands see it."""
        return self.sandbox.inside(self.tree)

    def beside(self):
        other = self.sandbox.beside(self.folder("other"), self.folder("scratch"))
        return self._ending.enter_context(other)

    def folder(self, name):
        folder = self.project / f"{name}-{len(list(self.project.iterdir()))}"
        folder.mkdir()
        return folder

    def run(self, script, deadline=None, sandbox=None, **command):
        out, err = bytearray(), bytearray()
        argv = ["sh", "-c", script] if isinstance(script, str) else script
        command = Command(argv, **{"stdout": out.extend, "stderr": err.extend, **command})
        ended = (sandbox or self.sandbox).run(command, deadline or Deadline(120))
        return Ran(ended, out.decode(errors="replace").strip(), err.decode(errors="replace"))

    def output(self, script, **options):
        ran = self.run(script, **options)
        assert ran.exit.ok, ran
        return ran.out


def require_namespaces(bench):
    if not bench.sandbox.has_mounts:
        pytest.skip(f"{bench.backend} has no namespaces and no limits")


def put_on_path(monkeypatch, *folders):
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)), prepend=os.pathsep)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def eventually(condition, seconds=60):
    ends = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < ends, "it never came about"
        time.sleep(0.05)


def running(marker):
    """The processes of this machine whose command line holds `marker`."""
    import psutil

    processes = psutil.process_iter(["cmdline"])
    return [p for p in processes if marker in " ".join(p.info["cmdline"] or ())]
