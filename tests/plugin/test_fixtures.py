"""The fixtures and hooks, as a conftest and a Python test use them."""

import json

import pytest

from tests.support.project import shell
from tests.support.trials import calls, counted

WRAPPERS = """
import os
import pytest

@pytest.fixture
def workspace(workspace):
    (workspace.path / "NOTES.md").write_text(os.environ.get("NOTE", "from the wrapper"))
    return workspace

@pytest.fixture
def agent_run(agent_run):
    print("SAW", agent_run.change.paths, agent_run.log["final_message"], agent_run.path.is_dir())
    return agent_run
"""


def test_what_a_wrapper_adds_is_part_of_the_starting_tree(project):
    project.write({"suites/conftest.py": WRAPPERS})
    project.suite(agent=shell("cat NOTES.md; touch new.txt"))
    result = project.run("-s")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*SAW ?'new.txt'? from the wrapper True"])
    assert project.check("git-diff")["metrics"]["changed_files"] == ["new.txt"]


def test_what_a_wrapper_adds_is_part_of_the_identity(project, monkeypatch):
    project.write({"suites/conftest.py": WRAPPERS})
    project.suite(agent=counted(project))
    project.run().assert_outcomes(passed=1)
    project.run("--yb-resume", "-s").stdout.fnmatch_lines(["*SAW ?'new.txt'?*"])
    assert len(calls(project)) == 1
    monkeypatch.setenv("NOTE", "another")
    project.run("--yb-resume").assert_outcomes(passed=1)
    assert len(calls(project)) == 2


def test_wrappers_survive_setup_only(project):
    project.write({"suites/conftest.py": WRAPPERS})
    project.suite(agent=counted(project))
    assert project.run("--setup-only").ret == 0
    assert not calls(project)


def test_a_wrapper_that_raises_is_an_error_and_the_work_is_kept(project):
    project.write(
        {"conftest.py": "import pytest\n@pytest.fixture\ndef agent_run(agent_run): 1 / 0"}
    )
    project.suite(agent=counted(project))
    project.run().assert_outcomes(errors=1)
    assert "ZeroDivisionError" in project.results()["trial"]["message"]
    project.write({"conftest.py": None})
    project.run("--yb-resume").assert_outcomes(passed=1)
    assert len(calls(project)) == 1


def test_a_projects_own_fixture_called_workspace_does_no_harm(project):
    project.write({"conftest.py": "import pytest\n@pytest.fixture\ndef workspace(): return 'mine'"})
    project.suite(agent=counted(project))
    project.run().assert_outcomes(passed=1)


def test_run_agent_serves_plain_tests(project):
    project.repo.branch("fix", {"app.py": "x = 2\n"})
    project.write(
        {
            "checks/test_mine.py": """
import pytest

@pytest.fixture
def run(run_agent, request):
    return run_agent(
        repo=request.config.rootpath / ".source",
        agent="command",
        config={"command": "cat > prompt.txt; echo 'x = 2' > app.py; echo Done"},
        prompt="Set x.",
        expected_source="branch",
        expected="fix",
    )

def test_good(run):
    assert (run.path / "prompt.txt").read_text() == "Set x."
    assert run.change.after("app.py") == b"x = 2\\n"
    assert run.log["final_message"] == "Done"
    assert run.evaluate("git-diff").metrics["files_changed"] == 2
    assert run.evaluate("expected-diff", ignore="prompt.txt", threshold=1)

def test_bad(run):
    assert run.evaluate("git-diff", assertions={"max_files_changed": 1})

def test_misspelt(run):
    run.evaluate("git-diff", assertions={"max_file_changed": 1})

def test_crash(run_agent):
    run_agent(repo="../.source", agent={"type": "command", "config": {"command": "exit 5"}})

def test_wrong_fixture(agent_run):
    pass
"""
        }
    )
    result = project.run(path="checks")
    result.assert_outcomes(passed=1, failed=3, errors=1)
    for words in (
        "*<git-diff failed: files_changed 2 > max_files_changed 1>*",
        "*Did you mean 'max_files_changed'?*",
        "agent crashed: the command exited with 5",
        "*In a Python test, use 'run_agent'",
    ):
        result.stdout.fnmatch_lines([words])
    statuses = [results["summary"]["overall_status"] for results in project.all_results()]
    assert statuses == ["passed", "failed", "failed", "partial"]


def test_a_python_test_is_not_green_over_a_forgotten_assert_or_a_failed_required_hook(project):
    test = f"""
REPO, NEVER = {str(project.repo.path)!r}, dict(assertions=dict(min_change_entropy=1))

def test_forgotten(run_agent):
    run_agent(repo=REPO, agent="noop").evaluate("git-diff", **NEVER)

def test_expected_to_fail(run_agent):
    assert not run_agent(repo=REPO, agent="noop").evaluate("git-diff", **NEVER)

def test_hook(run_agent):
    hook = dict(name="script", required=True, config=dict(command="exit 4"))
    assert run_agent(repo=REPO, agent="noop", post_evaluation=[hook]).evaluate("git-diff")
"""
    project.write({"checks/test_mine.py": test})
    project.run(path="checks")
    # Before 9.1, pytest counts any test that passes and then fails in teardown as two.
    forgotten, expected, hook = project.rows(counted_twice=int(pytest.version_tuple < (9, 1)))
    assert (forgotten.outcome, expected.outcome, hook.outcome) == ("failure", "passed", "error")
    assert "min_change_entropy 1>\nThe test never looked at it" in forgotten.message
    assert "the script hook failed: `exit 4` exited with 4" in hook.message


def test_a_key_that_a_fixture_sets_is_redacted(project):
    conftest = """
import pytest

@pytest.fixture
def workspace(workspace, monkeypatch):
    monkeypatch.setenv("VAULT_TOKEN", "fetched-just-in-time")
    return workspace
"""
    project.write({"conftest.py": conftest})
    project.suite(agent=shell("echo $VAULT_TOKEN | tee token.txt"))
    project.run().assert_outcomes(passed=1)
    assert project.artifact("agent/stdout.log") == "[REDACTED]\n"
    assert project.artifact("git-diff.patch").endswith("+[REDACTED]\n")


def test_a_bare_pytest_skips_a_python_test_of_a_paid_agent(project):
    test = "def test_it(run_agent): run_agent(repo='.', agent='claude-code', prompt='Fix it.')"
    project.write({"test_paid.py": test})
    result = project.run("-rs", path=None)
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["*spends no money*"])


@pytest.mark.parametrize("workers", [(), ("-n1",)], ids=["serial", "xdist"])
def test_a_conftest_adds_an_agent_and_an_evaluator_and_hears_of_each_trial(project, workers):
    project.write(
        {
            "conftest.py": """
import json, os
from pytest_youbencha import Agent, AgentResult, Check, Evaluator, Settings

class Shouter(Agent):
    name = "shouter"
    paid = False
    def run(self, job):
        (job.tree / "said.txt").write_text(job.prompt.upper())
        return AgentResult("ok")

class Contains(Evaluator):
    name = "contains"
    class Config(Settings):
        text: str
    def evaluate(self, subject):
        return Check.of(self.config.text.encode() in subject.change.patch, "looked")

def pytest_youbencha_agents():
    return [Shouter]

def pytest_youbencha_evaluators():
    return [Contains]

def pytest_youbencha_trial_finished(config, record, results, folder):
    on_worker = hasattr(config, "workerinput")
    about = [record.task, record.outcome, bool(results), bool(folder), on_worker]
    with open(config.rootpath / "heard.jsonl", "a") as file:
        print(json.dumps(about), file=file)
"""
        }
    )
    project.suite(
        agent={"type": "shouter", "config": {"prompt": "hello"}},
        evaluators=[{"name": "contains", "config": {"text": "HELLO"}}],
    )
    project.write({"suites/broken/suite.yaml": "repo: ["})
    project.run(*workers).assert_outcomes(passed=1, errors=1)
    heard = sorted(map(json.loads, (project.path / "heard.jsonl").read_text().splitlines()))
    assert heard == [
        ["broken", "error", False, False, False],
        ["demo", "passed", True, True, False],
    ]


def test_an_agent_run_has_the_outcome_of_its_python_test(project):
    test = f"""
import pytest

@pytest.fixture
def run(run_agent):
    return run_agent(repo={str(project.repo.path)!r}, agent="noop")

def test_plain_asserts(run):
    assert run.change.paths == []

def test_a_later_assert_fails(run):
    assert run.evaluate("git-diff")
    assert run.change.paths == ["app.py"]

def test_a_check_is_meant_to_fail(run):
    assert not run.evaluate("git-diff", assertions=dict(min_change_entropy=1))

def test_skipped(run):
    assert run.evaluate("git-diff")
    pytest.skip()
"""
    project.write({"checks/test_mine.py": test})
    project.run("--html=r.html", path="checks").assert_outcomes(passed=2, failed=1, skipped=1)

    trials = [results["trial"] for results in project.all_results()]
    assert [trial["outcome"] for trial in trials] == ["passed", "failed", "passed", "error"]
    page = (project.path / "r.html").read_text()
    assert "the test failed: AssertionError: assert [] == [&#39;app.py&#39;]" in page


@pytest.mark.skipif(not hasattr(pytest, "Subtests"), reason="pytest has subtests from 9.0 on")
def test_an_agent_run_fails_with_a_subtest(project):
    test = f"""
def test_parts(run_agent, subtests):
    run = run_agent(repo={str(project.repo.path)!r}, agent="noop")
    for paths in (["app.py"], []):
        with subtests.test():
            assert run.change.paths == paths
"""
    project.write({"checks/test_mine.py": test})

    assert project.run(path="checks").ret == 1
    assert [results["trial"]["outcome"] for results in project.all_results()] == ["failed"]


def test_an_agent_run_has_no_verdict_if_its_test_ends_in_anothers_error(project):
    test = f"""
def test_two(run_agent):
    run_agent(repo={str(project.repo.path)!r}, agent="noop")
    run_agent(repo={str(project.repo.path)!r}, agent="command", config=dict(command="exit 5"))
"""
    project.write({"checks/test_mine.py": test})

    project.run(path="checks").assert_outcomes(failed=1)
    assert [results["trial"]["outcome"] for results in project.all_results()] == ["error"] * 2


def test_an_agent_run_fails_with_a_soft_assertion(project):
    conftest = """
import pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    if call.when == "call":
        report.outcome, report.longrepr = "failed", "1 soft assertion"
    return report
"""
    test = f"""
def test_softly(run_agent):
    run_agent(repo={str(project.repo.path)!r}, agent="noop")
"""
    project.write({"checks/conftest.py": conftest, "checks/test_mine.py": test})

    project.run(path="checks").assert_outcomes(failed=1)
    [results] = project.all_results()
    assert results["trial"]["message"] == "the test failed: 1 soft assertion"


def test_a_python_test_finds_the_packages_after_an_agent_that_runs_no_program(project):
    test = f"""
def test_packages(run_agent):
    environment = dict(setup="mkdir node_modules && touch node_modules/dep.js")
    run = run_agent(repo={str(project.repo.path)!r}, agent="noop", environment=environment)
    assert (run.path / "node_modules/dep.js").exists()
"""
    project.write({"checks/test_mine.py": test})

    project.run("--yb-sandbox=auto", path="checks").assert_outcomes(passed=1)
