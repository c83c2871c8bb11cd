"""`yb` works whatever the project's own pytest settings hold."""

import pytest

from tests.cli.support import EXTENSIONS

OURS = "[pytest]\nyoubencha_workspace_dir = kept\n"


@pytest.mark.parametrize(
    ("settings", "conftest"),
    [
        ("addopts = -p not_installed_here --cov -pnor_this\n", ""),
        ("filterwarnings = error\nkey_of_another_plugin = 1\nstrict_config = true\n", ""),
        ("required_plugins = pytest-not-installed\nminversion = 99\n", ""),
        ("filterwarnings = ignore::not_installed_here.Warning\n", ""),
        ("usefixtures = database\n", "import the_project\n"),
        ("", "import os\nos.environ['NO_SUCH_SETTING']\n"),
        ("", "pytest_plugins = ['not_installed_here']\n"),
    ],
)
def test_our_keys_and_extensions_still_apply(project, yb, settings, conftest):
    project.suite(evaluators=[{"name": "shouting"}])
    files = {"pytest.ini": OURS + settings, "conftest.py": conftest}
    project.write({**files, "suites/conftest.py": EXTENSIONS})

    said = yb("run", "suites")

    assert ("capitals" in said.text, len(project.run_folders("kept"))) == (True, 1), said.text
    assert yb("list").code == 0


def test_a_plugin_that_loads_is_kept_and_one_that_does_not_is_named(project, yb):
    settings = "[pytest]\npythonpath = .\naddopts = -p not_installed_here -p loud_checks\n"
    project.write({"pytest.ini": settings, "loud_checks.py": EXTENSIONS})

    said = yb("list")

    assert (said.code, "shouting" in said.text) == (0, True)
    assert "The pytest plugin not_installed_here is not used" in said.text


@pytest.mark.parametrize("fixture", ["workspace", "agent_run"])
def test_a_conftest_that_wraps_our_fixture_is_never_left_out(project, yb, fixture):
    project.suite()
    wrapper = f"@pytest.fixture\ndef {fixture}({fixture}):\n    return {fixture}\n"
    project.write({"conftest.py": f"import pytest, the_project\n{wrapper}"})

    said = yb("run", "suites")

    assert (said.code, project.run_folders()) == (2, []), said.text
