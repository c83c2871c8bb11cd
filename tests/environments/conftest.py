from pathlib import Path

import pytest

from tests.cli.support import yb  # noqa: F401
from tests.environments.registries import NodeRegistry, PythonIndex
from tests.support.clis import model_server, use_cli  # noqa: F401


@pytest.fixture
def pypi(monkeypatch):
    """Named as a user names it to pip. It has `dep` of 2020 and of 2024, and a stand-in pytest."""
    with PythonIndex() as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.simple)
        index.publish("dep", "1.0", "2020-01-01")
        index.publish("dep", "2.0", "2024-01-01")
        for name in ("pytest", "setuptools"):
            index.publish(name, "0.1")
        yield index


@pytest.fixture
def npm():
    """Named in ~/.npmrc. It has `dep` of 2020 and of 2024."""
    with NodeRegistry() as registry:
        (Path.home() / ".npmrc").write_text(f"registry={registry.url}/\nfetch-retries=0\n")
        registry.publish("dep", "1.0.0", "2020-01-01")
        registry.publish("dep", "1.1.0", "2024-01-01")
        yield registry
