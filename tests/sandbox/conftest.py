import os
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from pytest_youbencha.sandbox.backends import seatbelt
from tests.sandbox.bench import Bench, executable
from tests.sandbox.servers import Origin
from tests.support.clis import model_server, use_cli  # noqa: F401
from tests.support.sandboxes import ISOLATED, ON_THE_HOST, real, require_backend


@pytest.fixture
def bench_for(tmp_path, tmp_path_factory, monkeypatch):
    with ExitStack() as ending:

        def make(backend):
            if backend == "seatbelt" and sys.platform != "darwin":
                require_backend("bubblewrap", monkeypatch)
                source = Path(__file__).with_name("sandbox_exec.py")
                stand_in = tmp_path_factory.getbasetemp() / "sandbox-exec"
                executable(stand_in, f'#!/bin/sh\nexec {sys.executable} -IS {source} "$@"\n')
                monkeypatch.setattr(seatbelt, "SANDBOX_EXEC", str(stand_in))
                # It cannot cover the folders of other workers' sandboxes, which come and go.
                for module in ("seatbelt", "unmounted"):
                    name = f"pytest_youbencha.sandbox.backends.{module}.PREFIX"
                    monkeypatch.setattr(name, f"yb{os.getpid()}-")
            require_backend(backend, monkeypatch)
            return Bench(backend, tmp_path, ending)

        yield make


@pytest.fixture(params=ISOLATED)
def bench(request, bench_for):
    return bench_for(request.param)


@pytest.fixture(params=ON_THE_HOST)
def on_the_host(request, bench_for):
    return bench_for(request.param)


@pytest.fixture(params=real("landlock", "seatbelt"))
def unmounted(request, bench_for):
    """On Linux, Seatbelt runs through a stand-in for sandbox-exec."""
    if request.param == "landlock" and sys.platform != "linux":
        pytest.skip("Landlock is Linux's")
    return bench_for(request.param)


@pytest.fixture
def bubblewrap(bench_for):
    return bench_for("bubblewrap")


@pytest.fixture
def container(bench_for):
    return bench_for("container")


@pytest.fixture
def origin():
    with Origin() as server:
        yield server
