import pytest

from tests.cli.support import yb  # noqa: F401
from tests.support.bench import SMOKE, BenchProject


@pytest.fixture
def evaluation(project):
    """The path of a BERBench evaluation with one valid task, for an agent that does nothing."""
    bench = BenchProject(project.path)
    bench.config()
    bench.cheap_task()
    bench.evaluation({"tool": "noop"})
    return SMOKE
