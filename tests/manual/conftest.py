import os
import sys

import pytest

from tests.cli.support import yb  # noqa: F401
from tests.support.clis import model_server, use_cli  # noqa: F401


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """A folder for stand-ins, first on PATH. Next comes this environment, as if activated."""
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return tmp_path
