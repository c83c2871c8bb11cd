"""A run loads and keeps only what it uses."""

import pytest

WATCHER = """
import os, pathlib, sys

def pytest_unconfigure():
    heavy = {"pydantic", "yaml", "git", "rapidfuzz"} & sys.modules.keys()
    assert "pytest_youbencha.plugin.entry" in sys.modules
    pathlib.Path(f"imported-{os.getpid()}").write_text(" ".join(sorted(heavy)))
"""


@pytest.mark.parametrize(("workers", "processes"), [([], 1), (["-n", "2"], 3)])
def test_a_run_with_no_suite_imports_no_heavy_library(pytester, workers, processes):
    pytester.makeini("[pytest]\nyoubencha_timeout = 10m\naddopts = --yb-timeout=5m\n")
    pytester.makeconftest(WATCHER)
    pytester.makepyfile(test_plain="def test_plain(): pass")
    pytester.mkdir("suites")
    for name in ("compose.yaml", "package.json", "suites/data.yaml", "testcases.json"):
        (pytester.path / name).write_text('{"services": {"agent": {"repo": "a"}}}')
    others = ("-p", "no:hypothesispytest", "-p", "no:anyio")
    pytester.runpytest_subprocess(*others, *workers).assert_outcomes(passed=1)
    assert [path.read_text() for path in pytester.path.glob("imported-*")] == [""] * processes


LISTER = """
import pathlib, sys

def pytest_unconfigure():
    pathlib.Path("loaded").write_text(" ".join(sys.modules))
"""
UNUSED_BY_A_PLAIN_TRIAL = {
    "genai_prices",
}


@pytest.mark.parametrize("options", [[], ["--collect-only"]], ids=["run", "collect"])
def test_a_plain_suite_loads_no_part_that_it_does_not_use(project, options):
    project.suite()
    (project.path / "conftest.py").write_text(LISTER)
    result = project.pytester.runpytest_subprocess("-p", "no:html", *options)
    loaded = set((project.path / "loaded").read_text().split())
    assert result.ret == 0
    assert loaded & UNUSED_BY_A_PLAIN_TRIAL == set()
