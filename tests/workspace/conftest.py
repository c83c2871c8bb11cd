import pytest

from tests.support.git_server import GitServer
from tests.support.project import HELLO
from tests.support.repos import Repo
from tests.workspace.support import Run


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path)


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "source", HELLO)


@pytest.fixture
def server(repo):
    with GitServer(repo.path) as server:
        yield server
