import json
import os
import shutil
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
import yaml

from tests.support.bench import CHEAP_COMMAND, CHEAP_TESTS, FIX, SMOKE, THEIRS
from tests.support.git_server import GitServer
from tests.support.machines import without_bubblewrap
from tests.support.repos import write_files
from tests.support.sandboxes import DOCKERFILE, ISOLATED, real, require_backend
from tests.support.tools import missing

NO_SANDBOX = ("--yb-sandbox", "none")
EXAMPLE = Path(__file__).parents[3] / "example_suites/berbench"

# An agent that costs nothing here, and notes each call as a paid one would be billed.
BILLED_AGENT = """
from pytest_youbencha.agents.base import Agent
from pytest_youbencha.results.transcript import AgentResult


class Billed(Agent):
    name = "billed"

    def run(self, job):
        with open({bill!r}, "a") as bill:
            bill.write(f"{{job.prompt}}[billed-{{self.spec.model}}-attempt{{job.attempt}}]\\n")
        (job.tree / "calc.py").write_text("a + b")
        return AgentResult("Done.")


def pytest_youbencha_agents():
    return [Billed]
"""


def outcomes(project):
    """Of the trials, without the rows of their check."""
    return {row.name: row.outcome for row in project.rows() if not row.name.startswith("tests[")}


@pytest.fixture
def calls(empty, tmp_path):
    """Makes `billed` a tool with the models a and b, and counts its calls by cell."""
    bill = tmp_path / "bill"
    bill.touch()
    write_files(empty.path, {"conftest.py": BILLED_AGENT.format(bill=str(bill))})
    empty.overlay("billed", models={"a": {"id": "a"}, "b": {"id": "b"}})
    return lambda: Counter(bill.read_text().splitlines())


def test_from_a_commit_to_verdicts(empty, project):
    empty.yb("create", "--commit", empty.repo.commit(FIX, "Add properly (#3)"))
    empty.yb("validate", "--sandbox", "none")
    empty.task("draft", valid=False)
    empty.evaluation({"tool": "reference"}, {"tool": "noop"})
    result = project.run(*NO_SANDBOX, path=".ber/bench")
    assert outcomes(project) == {
        "3[reference-attempt1]": "passed",
        "3[noop-attempt1]": "failure",
        "draft": "skipped",
    }
    result.stdout.fnmatch_lines(["sandbox: none*", "*tests/test_calc.py::test_sum_of_two*"])


@pytest.mark.parametrize(
    ("path", "expected"),
    [(SMOKE, "there is no valid task"), (".ber/bench/tasks/one/task.yaml", "a Task cannot be run")],
)
def test_a_run_with_nothing_to_measure_is_not_green(empty, project, path, expected):
    empty.task(valid=False)
    empty.evaluation({"tool": "reference"})
    assert project.run(path=path).ret == 1
    [row] = project.rows()
    assert (row.outcome, expected in row.message) == ("error", True)


def test_what_another_tool_validated_is_validated_again_first(empty, project):
    good = empty.real_task("good", tests=CHEAP_TESTS, command=CHEAP_COMMAND)
    paths = [good, empty.real_task("bad", command="true")]
    for path in paths:
        path.write_text(path.read_text() + yaml.safe_dump({"validation": THEIRS}))
    before = [path.read_text() for path in paths]
    empty.evaluation({"tool": "reference"})
    project.run(*NO_SANDBOX, "--yb-dry-run", path=SMOKE).stdout.fnmatch_lines(["*a run validates*"])
    assert [path.read_text() for path in paths] == before
    result = project.run(*NO_SANDBOX, path=SMOKE)
    result.stdout.fnmatch_lines(["bad: invalid: the tests pass without the fix", "good: valid*"])
    assert outcomes(project) == {"good[reference-attempt1]": "passed", "bad": "skipped"}
    assert ("yb1:" in paths[0].read_text(), paths[1].read_text()) == (True, before[1])


@pytest.mark.parametrize(
    ("args", "workers"), [((), 3), (("-n", "2"), 2), (("-n0",), 0), (("--collect-only",), 0)]
)
def test_concurrency_sets_the_workers_unless_the_user_does(empty, project, args, workers):
    empty.write("config.yaml", "UserConfig", {"defaults": {"concurrency": 3}}, user=True)

    class Counted:
        @pytest.hookimpl(tryfirst=True)
        def pytest_configure(self, config):
            pytest.exit("counted", returncode=10 + len(config.option.tx))

    assert project.pytester.inline_run(".ber/bench", *args, plugins=[Counted()]).ret == 10 + workers


def test_a_cell_is_paid_for_once_and_the_dry_run_says_so(empty, project, calls, tmp_path):
    empty.cheap_task()
    empty.config(results=str(tmp_path / "store"))
    empty.evaluation({"tool": "billed", "model": "a"})
    assert project.run(*NO_SANDBOX, path=SMOKE).ret == 0
    assert list((tmp_path / "store").rglob("results.json"))
    empty.evaluation({"tool": "billed", "model": ["a", "b"]})
    shutil.copy(empty.path / SMOKE, empty.folder / "evaluations/twin.yaml")
    dry = project.run(*NO_SANDBOX, "--yb-dry-run", path=SMOKE)
    dry.stdout.fnmatch_lines(["*one[[]billed-b-attempt1]*", "*1 *reused*1 *paid*"])
    empty.cheap_task(command=f"{CHEAP_COMMAND} && true")
    assert project.run(*NO_SANDBOX, path=".ber/bench").ret == 0
    assert calls() == {"one[billed-a-attempt1]": 1, "one[billed-b-attempt1]": 1}
    project.run(*NO_SANDBOX, "--yb-fresh", path=SMOKE)
    assert set(calls().values()) == {2}


def test_a_run_that_is_killed_halfway_pays_only_for_what_is_missing(empty, project, calls):
    for number in range(4):
        empty.cheap_task(f"t{number}")
    empty.config(defaults={"concurrency": 2})
    empty.evaluation({"tool": "billed", "model": ["a", "b"]}, attempts=5)
    with project.start(SMOKE, *NO_SANDBOX) as killed:
        while calls().total() < 20 and killed.poll() is None:
            time.sleep(0.02)
        os.killpg(killed.pid, signal.SIGKILL)
    written = empty.path.glob(".youbencha-workspace/*/artifacts/results.json")
    trials = [json.loads(path.read_text())["trial"] for path in written]
    finished = [t["id"].rpartition("::")[2] for t in trials if t["outcome"] == "passed"]
    assert 18 <= len(finished) < 40

    with project.start(SMOKE, *NO_SANDBOX) as again:
        assert "2 workers" in again.communicate()[0]
    assert again.returncode == 0
    assert outcomes(project) == dict.fromkeys(calls(), "passed")
    assert len(calls()) == 40
    assert [calls()[cell] for cell in finished] == [1] * len(finished)
    assert calls().total() <= 42, "only the two calls that were under way may be repeated"


def test_what_an_agent_left_when_its_time_ran_out_is_verified(empty, project):
    slow = BILLED_AGENT.replace('Done.")', 'Late.", timed_out=True)').format(bill=os.devnull)
    write_files(empty.path, {"conftest.py": slow})
    empty.cheap_task()
    empty.overlay("billed", models={"a": {"id": "a"}})
    empty.evaluation({"tool": "billed", "model": "a"})
    assert project.run(*NO_SANDBOX, path=SMOKE).ret == 0
    assert project.results()["agent"]["status"] == "timeout"


@pytest.mark.real_tools
def test_the_example_runs_with_no_account(project, monkeypatch):
    require_backend("bubblewrap", monkeypatch)
    shutil.copytree(EXAMPLE, project.path / "example", ignore=shutil.ignore_patterns(".youb*"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for tool, expected in (((), "passed"), (("--yb-agent", "noop"), "failure")):
        project.run("--yb-attempts", 1, *tool, path="example/.ber/bench")
        assert list(outcomes(project).values()) == [expected] * 2


@pytest.mark.parametrize("backend", ISOLATED)
def test_a_cell_is_isolated_with_no_option_given(empty, project, monkeypatch, tmp_path, backend):
    require_backend(backend, monkeypatch)
    if backend == "container":
        write_files(empty.path, {"Dockerfile.berbench": DOCKERFILE})
    elif backend == "landlock":
        without_bubblewrap(monkeypatch, tmp_path)
    with GitServer(empty.repo.path) as for_agent, GitServer(empty.path) as for_tests:
        agents, tests = (f"git ls-remote {server.repo_url}" for server in (for_agent, for_tests))
        command = f"{tests} && ! {agents} && {CHEAP_COMMAND}"
        empty.cheap_task("online", command=command, network=True, allow_hosts=[for_tests.host])
        empty.cheap_task("offline", command=f"! {tests} && ! {agents} && {CHEAP_COMMAND}")
        empty.config(agent={"allow_hosts": [for_agent.host]})
        probes = [agents, f"! {tests}", f"! cat {empty.folder}/tasks/online/reference.patch"]
        empty.evaluation({"tool": "reference", "pre": probes})
        result = project.run(path=SMOKE)
    assert list(outcomes(project).values()) == ["passed"] * 2
    result.stdout.fnmatch_lines([f"sandbox: {backend} (*"])
    assert project.results()["sandbox"]["backend"] == backend


@pytest.mark.parametrize("backend", real("bubblewrap", "container"))
def test_a_cell_gets_no_more_processes_than_the_project_allows(
    empty, project, monkeypatch, backend
):
    require_backend(backend, monkeypatch)
    write_files(empty.path, {"Dockerfile.berbench": DOCKERFILE})
    empty.cheap_task()
    empty.config(defaults={"resources": {"pids": 30}})
    forks = "sh -c 'for n in $(seq 60); do sleep 1 & echo $n > started; done' > /dev/null 2>&1"
    empty.evaluation({"tool": "reference", "pre": [f"{forks} || true"]})

    project.run("--yb-sandbox", backend, path=SMOKE)

    sandbox = project.results()["sandbox"]
    if sandbox["limits_not_enforced"]:
        missing("this user has no control groups")
    assert sandbox["limits"] == {"pids": 30}
    assert 0 < int((project.last / "src-modified/started").read_text()) < 30
