"""Real sandboxes for tests.

    @pytest.mark.parametrize("backend", BACKENDS)
    def test_something(backend, monkeypatch, project):
        require_backend(backend, monkeypatch)
        project.write({"Dockerfile": DOCKERFILE})  # for `sandbox: container`

`.ci/sandboxes` installs the back ends and builds the base image, which has python3 (also as
`python`), pytest, git, curl, node and npm.
Containers live in a storage of their own, not the contributor's.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.registry import why_unavailable
from tests.support.tools import missing

BASE_IMAGE = "localhost/yb-test-base"
BARE_IMAGE = "localhost/yb-test-bare"
"""A shell, git and the C library: no Python and no node."""
DOCKERFILE = f"FROM {BASE_IMAGE}\nCOPY . /workspace\n"


def real(*names):
    return [pytest.param(name, marks=pytest.mark.real_tools) for name in names]


ON_THE_HOST = real("seatbelt") if sys.platform == "darwin" else real("bubblewrap", "landlock")
"""The back ends that confine, and take their tools from the host."""
ISOLATED = ON_THE_HOST if sys.platform == "darwin" else [*ON_THE_HOST, *real("container")]
BACKENDS = ["none", *ISOLATED]

ENGINE_FOLDER = Path(os.environ.get("YB_TEST_ENGINE_DIR", "/tmp/yb-test-engine"))
ENGINE = ENGINE_FOLDER / "podman"


def require_backend(name, monkeypatch):
    """Point the environment at the test engine, and skip if the back end cannot work here."""
    if name == "container":
        if not (ENGINE_FOLDER / "ready").exists():
            missing("the base image is not built: run .ci/sandboxes")
        monkeypatch.setenv("YB_CONTAINER_ENGINE", str(ENGINE))
    if reason := why_unavailable(SandboxSpec(name)):
        missing(reason)


def containers(folder):
    """The ids of the test engine's containers, running or not, with a mount from `folder`."""

    def ask(*arguments):
        return subprocess.run([ENGINE, *arguments], capture_output=True, text=True).stdout

    listed = ask("ps", "--all", "--quiet").split()
    return [one for one in listed if f'"{folder}' in ask("container", "inspect", one)]
