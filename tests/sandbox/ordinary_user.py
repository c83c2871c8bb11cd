"""Lets a test run by root try a back end as an ordinary user, not as root."""

import os
import shutil
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import filelock
import h11
import platformdirs
import pytest
import tree_sitter
import tree_sitter_bash

import pytest_youbencha
from pytest_youbencha.core.folders import cache_folder
from tests.support.sandboxes import BASE_IMAGE

USER = 65534
EXPECTED = ["served", "from the host", "git works", "noted", f"fix.invalid {USER}"]

_TRIAL = """
import sys
from pathlib import Path
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.sandbox.registry import backend_class
from pytest_youbencha.sandbox.base import Access, Command, SandboxPaths
from pytest_youbencha.core.trial import SandboxSpec

root, (backend, host) = Path.cwd(), sys.argv[1:]
tree, output = root / "tree", root / "output"
tree.mkdir()
output.mkdir()
spec = SandboxSpec(backend, dockerfile=root / "Dockerfile")
with backend_class(backend)(spec, SandboxPaths(tree, root / "own", (root,))) as box:
    box.prepare(Deadline(120), lambda chunk: None)
    for script in [
        "umask 77; echo served > made; python3 -m http.server 8124 -b 127.0.0.1 >/dev/null 2>&1 &",
        "id -u; until curl -fs localhost:8124/made; do sleep 0.1; done",
        f"curl -s {host}; echo; curl -s fix.invalid >/dev/null; cat {root}/Dockerfile",
        f"git init -q; umask 77; echo noted > {box.inside(output)}/note",
        "git status >/dev/null && echo git works",
    ]:
        access = Access(hosts=(host,) if host in script else (), writable=(output,))
        say = lambda chunk: print(chunk.decode(), end="")
        command = Command(["sh", "-c", script], stdout=say, access=access, linger=script[-1] == "&")
        box.run(command, Deadline(60))
    print((output / "note").read_text(), end="")
    print(box.describe()["denied_requests"][0]["host"], (tree / "made").stat().st_uid)
"""


def pytest_as_a_user(project, *arguments):
    """Run this Python's pytest on a project, which becomes the user's with the test's cache.

    What the run needs may lie in root's home folder. In a mount namespace of the run's own, such
    a folder gives way to an open one that holds those things alone.
    """
    own = [project.path, cache_folder().parent]
    subprocess.run(["chown", "-hR", f"{USER}:{USER}", *own], check=True)
    node = Path(shutil.which("node")).resolve().parents[1]
    tools = [Path(__file__).parents[2], Path(sys.prefix), Path(sys.base_prefix), node]
    closed = {}
    for path in (*own, *tools):
        for folder in path.resolve().parents:
            if not folder.stat().st_mode & stat.S_IXOTH:
                closed[path.resolve()] = folder
    aside = [f"exec {number}< '{path}'" for number, path in enumerate(closed, 3)]
    covers = [f"mount -t tmpfs -o mode=755 tmpfs '{folder}'" for folder in set(closed.values())]
    back = [
        f"mkdir -p '{path}'; mount --no-canonicalize --bind /proc/self/fd/{number} '{path}'; "
        f"exec {number}<&-"
        for number, path in enumerate(closed, 3)
    ]
    become = f'exec setpriv --reuid {USER} --regid {USER} --clear-groups "$@"'
    script = "\n".join([*aside, *covers, *back, f"cd '{project.path}'", become])
    command = [sys.executable, "-m", "pytest", *arguments]
    return project.pytester.run("unshare", "--mount", "sh", "-ec", script, "sh", *command)


@contextmanager
def users_folder():
    if os.getuid() != 0:
        pytest.skip("every other test already runs as an ordinary user")
    system = subprocess.check_output(["/usr/bin/python3", "--version"], text=True)
    if not system.startswith("Python {}.{}.".format(*sys.version_info)):
        pytest.skip("the system's Python cannot load the compiled packages of this one")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        for package in (
            pytest_youbencha,
            platformdirs,
            filelock,
            h11,
            tree_sitter,
            tree_sitter_bash,
        ):
            shutil.copytree(Path(package.__file__).parent, folder / package.__name__)
        (folder / "Dockerfile").write_text(f"FROM {BASE_IMAGE}\n")
        yield folder


def run_as_a_user(folder, backend, origin, **env):
    """The lines that it prints: the uid inside, and then `EXPECTED`."""
    for path in (folder, *folder.rglob("*")):
        os.lchown(path, USER, USER)
    ran = subprocess.run(
        ["/usr/bin/python3", "-c", _TRIAL, backend, origin.host],
        cwd=folder,
        env={"PATH": "/usr/bin:/bin", "HOME": str(folder), **env},
        user=USER,
        group=USER,
        extra_groups=[],
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    return ran.stdout.splitlines()
