from contextlib import ExitStack

import pytest

from tests.sandbox.bench import Bench
from tests.sandbox.servers import Origin
from tests.support.clis import model_server, use_cli  # noqa: F401
from tests.support.sandboxes import ISOLATED, require_backend


@pytest.fixture
def bench_for(tmp_path, monkeypatch):
    with ExitStack() as ending:

        def make(backend):
            require_backend(backend, monkeypatch)
            return Bench(backend, tmp_path, ending)

        yield make


@pytest.fixture(params=ISOLATED)
def bench(request, bench_for):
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
