import pytest

from tests.agents.bench import Bench
from tests.support.clis import model_server, use_cli  # noqa: F401
from tests.support.provider import provider  # noqa: F401


@pytest.fixture
def bench(tmp_path, use_cli):  # noqa: F811
    return Bench(tmp_path, use_cli)
