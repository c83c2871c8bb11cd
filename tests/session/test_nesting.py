"""Only the run that the user started pays, and no other plugin cuts a paid agent off."""

import json
import sys

from tests.support.trials import calls, counted, script_hook

PYTEST = f"{sys.executable} -m pytest -p no:hypothesispytest -p no:anyio"


def test_no_pytest_inside_a_trial_starts_a_trial(project):
    inner = {"repo": ".", "agent": counted(project), "evaluators": ["git-diff"], "name": "inner"}
    agent = {"type": "command", "config": inner["agent"]["config"]}
    project.make_repo(
        {
            "pytest.ini": "[pytest]\naddopts = --yb-min-pass-rate=1\n",
            "suites/inner/suite.yaml": json.dumps(inner),
            "suites/broken/suite.yaml": "agent: {",
            "test_it.py": f"def test_plain(): pass\n"
            f"def test_agent(run_agent): run_agent(repo='.', agent={agent})\n",
        }
    )
    project.suite(
        # Without the variable, as under tox, the run folder around it tells.
        agent=counted(project, f"env -u YB_INSIDE_TRIAL {PYTEST} ."),
        evaluators=[{"name": "tests", "config": {"command": f"{PYTEST} ."}}],
        post_evaluation=[script_hook(f"{PYTEST} suites; test $? = 5", required=True)],
    )
    project.run().assert_outcomes(passed=1)
    assert calls(project) == ["demo 1"]
    assert "1 passed, 1 skipped" in project.artifact("agent/stdout.log")


def test_no_yb_command_inside_a_trial_starts_a_trial(project):
    inner = project.suite("inner", agent=counted(project))
    yb = f"env -u YB_INSIDE_TRIAL {sys.executable} -m pytest_youbencha.cli.main"
    project.suite(agent=counted(project, f"{yb} run {inner}; true"))
    project.run(path="suites/demo").assert_outcomes(passed=1)
    assert calls(project) == ["demo 1"]
    assert "only the run that you started" in project.artifact("agent/stdout.log")


def test_a_test_that_goes_into_a_checkout_may_start_another_agent(project):
    call = f"run_agent(repo={str(project.repo.path)!r}, agent={counted(project)}, sandbox='none')"
    test = f"def test_it(run_agent, monkeypatch):\n    monkeypatch.chdir({call}.path)\n    {call}\n"
    project.write({"test_it.py": test})
    project.run(path="test_it.py").assert_outcomes(passed=1)
    assert len(calls(project)) == 2


def test_pytest_timeout_leaves_agents_to_their_own_limit(project):
    agent = counted(project, "sleep 1")
    project.suite(agent=agent, timeout="10m")
    tests = f"""
import time

def test_agent(run_agent):
    run_agent(repo={str(project.repo.path)!r}, agent={agent})

def test_plain():
    time.sleep(30)
"""
    project.write({"pytest.ini": "[pytest]\ntimeout = 0.5\n", "test_it.py": tests})
    result = project.run("test_it.py")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["FAILED test_it.py::test_plain - *Timeout*"])
