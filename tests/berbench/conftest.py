import pytest

from tests.berbench.support import CLAUDE, BenchProject
from tests.support.clis import model_server, use_cli  # noqa: F401


@pytest.fixture
def empty(project, monkeypatch):
    """A project with an empty `.ber/bench`, and none of a CI system's forge settings."""
    for name in (
        "GITHUB_API_URL",
        "GITHUB_SERVER_URL",
        "GH_ENTERPRISE_TOKEN",
        "GITHUB_ENTERPRISE_TOKEN",
        "GITLAB_ACCESS_TOKEN",
        "CI_API_V4_URL",
        "CI_SERVER_URL",
    ):
        monkeypatch.delenv(name, raising=False)
    return BenchProject(project.path)


@pytest.fixture
def bench(empty):
    """One valid task and one setup, for tests that load and do not run."""
    empty.task()
    empty.evaluation(CLAUDE)
    return empty
