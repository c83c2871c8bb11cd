"""Validation means that the task can be done, and that a wrong change cannot pass it."""

import sys

import pytest
import yaml

from tests.sandbox.servers import Origin
from tests.support.bench import BY_GREP, FIX, FIXED, NEW_TEST, BenchProject
from tests.support.sandboxes import require_backend

OTHER = {"other.py": "ONE = 1\n", "tests/test_other.py": "from other import ONE\n\n\n"}
OTHER["tests/test_other.py"] += "def test_one():\n    assert ONE == 1\n"


@pytest.fixture
def bench(project, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PATH", sys.executable.rpartition("/")[0], prepend=":")
    return BenchProject(project.path)


def harvested(bench, before):
    """Create and validate a task, with no edit between."""
    bench.repo.commit(before)
    bench.yb("create", "--commit", bench.repo.commit(FIX), "--id", "t")
    result = bench.yb("validate", "--sandbox", "none")
    assert result.exit_code == 0, result.output
    return bench.folder / "tasks/t/task.yaml", result.output


def command_of(task):
    return yaml.safe_load(task.read_text())["verify"]["command"]


def test_an_agent_that_breaks_a_test_elsewhere_fails(bench, project, monkeypatch):
    harvested(bench, OTHER)
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    bench.evaluation({"tool": "careless"})
    project.write(
        {
            "conftest.py": f"""
from pytest_youbencha import Agent, AgentResult

class Careless(Agent):
    name, paid = "careless", False

    def run(self, job):
        (job.tree / "calc.py").write_text({FIXED!r})
        (job.tree / "other.py").write_text("ONE = 2")
        return AgentResult()

def pytest_youbencha_agents():
    return [Careless]
"""
        }
    )

    result = project.run("--yb-sandbox", "none", path=".ber/bench")

    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*tests/test_other.py::test_one*"])


def test_a_slow_suite_is_left_out_and_that_is_said(bench):
    bench.config(harvest={"max_suite_time": "1s"})
    slow = {"tests/test_slow.py": "import time\n\n\ndef test_slow():\n    time.sleep(600)\n"}

    task, output = harvested(bench, slow)

    assert "only the hidden tests' files are run, since the whole suite takes more than" in output
    assert command_of(task) == "python3 -m pytest -q tests/test_calc.py"
    assert "# Only the hidden tests' files are run, since" in task.read_text()
    assert bench.read_task(task).why_skipped() is None


def test_one_commit_whose_tests_hang_does_not_narrow_the_next_task(bench):
    bench.config(harvest={"max_suite_time": "10s"})
    hangs = "import time\n\n\ndef test_slow():\n    time.sleep(600)\n"
    bench.repo.commit({"tests/test_slow.py": hangs})
    bench.yb("create", "--commit", bench.repo.commit(FIX), "--id", "a")
    bench.repo.commit(OTHER | {"other.py": "ONE = 0\n", "tests/test_slow.py": ""})
    fix = {"other.py": OTHER["other.py"], "tests/test_one.py": OTHER["tests/test_other.py"]}
    bench.yb("create", "--commit", bench.repo.commit(fix), "--id", "b")

    assert bench.yb("validate", "--sandbox", "none").exit_code == 0

    assert [command_of(bench.folder / f"tasks/{name}/task.yaml") for name in "ab"] == [
        "python3 -m pytest -q tests/test_calc.py",
        "python3 -m pytest -q",
    ]


def test_a_suite_that_cannot_serve_does_not_cost_the_task(bench):
    crash = {"tests/test_aaa.py": "import os\n\n\ndef test_crash():\n    os.abort()\n"}

    task, output = harvested(bench, crash)

    assert "only the hidden tests' files are run, since the reference does not pass" in output
    assert command_of(task).endswith(" tests/test_calc.py")


def test_a_test_file_that_the_suite_passes_over_breaks_no_environment(bench):
    bench.repo.commit({"pytest.ini": "[pytest]\nnorecursedirs = typing\n"})
    for_the_type_checker = {"tests/typing/test_types.py": "raise TypeError('never run')\n"}
    bench.yb("create", "--commit", bench.repo.commit(FIX | for_the_type_checker), "--id", "t")

    result = bench.yb("validate", "--sandbox", "none")

    assert (result.exit_code, "an agent cannot run" in result.output) == (0, False)
    assert command_of(bench.folder / "tasks/t/task.yaml") == "python3 -m pytest -q"


def test_tests_that_all_fail_for_one_cause_are_a_broken_environment(bench):
    old = "import pytest\n\n\n@pytest.fixture(autouse=True)\ndef old():\n    pytest.gone_since_4\n"
    bench.real_task(tests={"tests/test_calc.py": NEW_TEST + old})

    result = bench.yb("validate", "--sandbox", "none")

    [line] = [line for line in result.output.splitlines() if line.startswith("one: ")]
    assert line.startswith("one: broken environment: ")
    assert (result.exit_code, "gone_since_4" in line) == (3, True)


def test_a_build_that_fails_is_a_broken_environment(bench):
    bench.config(environment={"setup": ["echo no such package; exit 1"]})
    bench.real_task(command=BY_GREP)

    result = bench.yb("validate", "--sandbox", "none")

    assert (result.exit_code, "one: broken environment: " in result.output) == (3, True)
    assert "no such package" in result.output


def test_tasks_are_checked_side_by_side(bench, tmp_path):
    for name, other in (("a", "b"), ("b", "a")):
        meet = f"touch {tmp_path}/{name}; until test -e {tmp_path}/{other}; do sleep 0.1; done"
        test = {"tests/t.sh": f"{BY_GREP}\n"}
        bench.real_task(name, tests=test, setup=[meet], command="sh tests/t.sh", timeout="1m")

    result = bench.yb("validate", "--sandbox", "none", "-j", 2)

    assert result.output.splitlines()[-1] == "2 valid"


@pytest.mark.real_tools
class TestInASandbox:
    @pytest.fixture
    def download(self, bench, monkeypatch):
        """Makes a task whose tests first need something from a server."""
        require_backend("bubblewrap", monkeypatch)
        with Origin() as server:

            def task(**verify):
                code = f"import urllib.request as r; r.urlopen('{server.url}')"
                setup = [f'python3 -c "{code}"']
                test = {"tests/t.sh": f"{BY_GREP}\n"}
                bench.real_task(tests=test, setup=setup, command="sh tests/t.sh", **verify)
                return bench.yb("validate", "--sandbox", "bubblewrap")

            task.host = server.host
            yield task

    def test_a_refused_host_is_named_with_the_key_that_admits_it(self, download):
        result = download(network=True, allow_hosts=["127.0.0.1:9"])

        assert f"the sandbox refused {download.host}" in result.output
        assert (result.exit_code, "add it to verify.allow_hosts" in result.output) == (3, True)

    def test_what_only_the_tests_get_is_a_warning_for_a_task_with_no_environment(self, download):
        result = download(network=True, allow_hosts=[download.host])

        assert "warning: an agent cannot run the tests in its own sandbox" in result.output
        assert result.exit_code == 0

    def test_what_only_the_tests_get_breaks_a_task_with_an_environment(self, bench, download):
        bench.config(environment={"setup": ["true"]})

        result = download(network=True, allow_hosts=[download.host])

        assert "broken environment: an agent cannot run the tests" in result.output
        assert (result.exit_code, "add it to agent.allow_hosts" in result.output) == (3, True)
