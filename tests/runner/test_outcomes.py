"""Green means that every check ran and passed. Each other ending has its own name."""

import os
import subprocess

import pytest

from tests.support.project import shell
from tests.support.trials import STRICT, calls, counted, is_alive, pid_in, script_hook

UNSURE = """
from pytest_youbencha import Check, Evaluator

class Unsure(Evaluator):
    name = "unsure"
    def evaluate(self, subject):
        {body}

def pytest_youbencha_evaluators():
    return [Unsure]
"""


def test_a_failure_reads_like_an_assertion(project):
    project.suite(agent=shell("echo 1 > a.txt; echo 2 > b.txt"), evaluators=STRICT)
    result = project.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        [
            "git-diff: files_changed 2 > max_files_changed 1",
            "*+1 -0  a.txt",
            "*+1 -0  b.txt",
            f"artifacts: .youbencha-workspace/{project.last.name}/artifacts",
            f"*yb eval --from .youbencha-workspace/{project.last.name}",
        ]
    )
    result.stdout.no_fnmatch_line("*Traceback*")
    assert project.results()["summary"]["overall_status"] == "failed"


@pytest.mark.parametrize(
    ("keys", "failure", "words"),
    [
        ({"agent": shell("echo boom >&2; exit 9")}, "crash", "*exited with 9*"),
        (
            {"agent": {"type": "command", "config": {"command": "no-such", "args": []}}},
            "agent_missing",
            "*no-such*",
        ),
        ({"pre_execution": [script_hook("echo broken; exit 3")]}, "pre_hook", "*exited with 3*"),
        ({"pre_execution": [script_hook("sleep 30", timeout_ms=50)]}, "timeout", "*timeout_ms*"),
        ({"pre_execution": [script_hook("sleep 30")], "timeout": "1s"}, "timeout", "time ran out*"),
        ({"branch": "mian"}, "checkout", "*no branch 'mian'. Did you mean 'main'?"),
        ({"branch": "${NO_SUCH_BRANCH}"}, "config", "*suite.yaml:*NO_SUCH_BRANCH is not set*"),
    ],
)
def test_trouble_that_is_not_the_agents_work_is_an_error(project, keys, failure, words):
    project.suite(**keys)
    result = project.run()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines([words])
    result.stdout.no_fnmatch_line("*Traceback*")
    results = project.results()
    assert (results["trial"]["outcome"], results["trial"]["failure"]) == ("error", failure)
    assert results["summary"]["overall_status"] == "partial"
    assert [row.outcome for row in project.rows()] == ["error", "skipped"]


def test_a_missing_cli_is_reported_before_anything_is_cloned(project, monkeypatch, tmp_path):
    project.suite(repo="nowhere", agent={"type": "claude-code", "config": {"prompt": "Fix it."}})
    monkeypatch.setenv("PATH", str(tmp_path))
    project.run().stdout.fnmatch_lines(["agent missing: *npm install*"])
    assert not (project.last / "src-modified").exists()


@pytest.mark.parametrize(
    "body",
    [
        "return Check('error', 'cannot tell')",
        "raise ValueError('bug')",
        "return True",
        "raise SystemExit(0)",
        "return Check('fine', 'not a status')",
    ],
)
def test_an_evaluator_with_no_verdict_is_never_green(project, body):
    project.write({"conftest.py": UNSURE.format(body=body)})
    project.suite(evaluators=["git-diff", "unsure"])
    project.run().assert_outcomes(errors=1)
    assert [row.outcome for row in project.rows()] == ["error", "passed", "error"]
    assert project.check("unsure")["status"] == "skipped"
    assert project.check("unsure")["error"]["message"]
    assert project.results()["summary"]["overall_status"] == "partial"


def test_a_failed_check_outweighs_one_with_no_verdict(project):
    project.write({"conftest.py": UNSURE.format(body="raise ValueError('bug')")})
    project.suite(agent=shell("touch a b"), evaluators=[*STRICT, "unsure"])
    project.run().assert_outcomes(failed=1)
    assert [row.outcome for row in project.rows()] == ["failure", "failure", "error"]


def test_evaluators_run_at_the_same_time(project):
    meet = "import threading; globals().setdefault('both', threading.Barrier(2)).wait(30)"
    project.write({"conftest.py": UNSURE.format(body=f"{meet}; return Check.of(True, 'met')")})
    project.suite(evaluators=["unsure:a", "unsure:b"])
    project.run().assert_outcomes(passed=1)


def test_a_timeout_fails_the_suite_ends_the_children_and_keeps_the_work(project):
    child = f"setsid sh -c 'echo $$ > {project.path}/.pid; sleep 30; touch late.txt' &"
    project.suite(
        agent=counted(project, f"echo early > early.txt; {child} sleep 30", usd=0.25), timeout="3s"
    )
    result = project.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["time ran out while the agent worked (timeout 3 s)"])
    assert not is_alive(pid_in(project.path / ".pid"))
    results = project.results()
    assert results["agent"]["status"] == "timeout"
    assert results["summary"]["overall_status"] == "failed"
    assert project.check("git-diff")["metrics"]["changed_files"] == ["early.txt"]
    assert results["execution"]["token_usage"]["total_tokens"] == 15
    assert (results["cost"]["usd"], results["cost"]["agent"]["at_least_usd"]) == (None, 0.25)


def test_a_daemon_left_by_an_agent_is_dead_before_grading(project):
    pid = project.path / ".pid"
    daemon = f"setsid sh -c 'echo $$ > {pid}; sleep 30' >/dev/null 2>&1 &"
    project.suite(agent=shell(f"{daemon} while [ ! -s {pid} ]; do sleep 0.01; done"))
    project.run().assert_outcomes(passed=1)
    assert not is_alive(pid_in(pid))


def test_a_crashed_agents_partial_change_is_kept(project):
    project.suite(agent=shell("echo half > half.txt; exit 1"))
    project.run().assert_outcomes(errors=1)
    assert "+half" in project.artifact("git-diff.patch")


def test_a_huge_prompt_that_starts_with_dashes_arrives_intact(project):
    prompt = "--" + "é{prompt} ${HOME} line\n" * 14_000
    project.write({"suites/demo/task.md": prompt})
    project.suite(agent=shell("cat > got.md", prompt=None, prompt_file="task.md"))
    project.run().assert_outcomes(passed=1)
    assert (project.last / "src-modified/got.md").read_text() == prompt
    assert project.artifact("agent/prompt.md") == prompt


def test_an_agent_sees_the_end_of_input_though_pytests_stdin_stays_open(project):
    project.suite(agent=shell("cat > /dev/null; cat < /dev/stdin > /dev/null; touch done"))
    reading, writing = os.pipe()
    with project.start("suites", "-s", stdin=reading) as process:
        output = process.communicate(timeout=100)[0]
    os.close(reading)
    os.close(writing)
    assert process.returncode == 0, output


def test_output_is_live_with_s(project):
    go = project.path / ".go"
    project.suite(agent=shell(f"echo working; while [ ! -e {go} ]; do sleep 0.02; done"))
    with project.start("suites", "-s") as process:
        assert any("working" in line for line in process.stdout)
        go.touch()
        process.communicate()
    assert process.returncode == 0
    assert project.artifact("agent/stdout.log") == "working\n"


def test_the_outer_run_does_not_leak_into_the_checkout(project, monkeypatch):
    subprocess.run(["git", "init", "-q"], cwd=project.path, check=True)
    project.suite(
        agent=shell("env > env.txt; rm -rf .git; git rev-parse --git-dir > git.txt 2>&1; true")
    )
    monkeypatch.setenv("GIT_INDEX_FILE", "/elsewhere")
    project.run().assert_outcomes(passed=1)
    seen = (project.last / "src-modified/env.txt").read_text()
    assert not [line for line in seen.splitlines() if line.startswith(("PYTEST_", "GIT_INDEX"))]
    assert "not a git repository" in (project.last / "src-modified/git.txt").read_text()


@pytest.mark.parametrize(
    "option", ["--collect-only", "--setup-only", "--setup-plan", "--yb-dry-run"]
)
def test_a_preview_starts_nothing(project, option):
    project.suite(
        agent=counted(project), pre_execution=[script_hook(f"touch {project.path}/.hook")]
    )
    assert project.run(option).ret == 0
    assert not calls(project)
    assert not (project.path / ".hook").exists()
    assert not (project.path / ".youbencha-workspace").exists()


@pytest.mark.parametrize("script", ["touch a b", "exit 1"])
def test_a_rerun_plugin_does_not_pay_twice(project, script):
    project.suite(agent=counted(project, script), evaluators=STRICT)
    assert project.run("--reruns", "2", "--yb-summary", "summary.json").ret == 1
    assert calls(project) == ["demo 1"]
    assert (project.path / "junit.xml").read_text().count('name="git-diff"') == 1


def test_a_rerun_plugin_may_retry_what_failed_before_the_agent(project):
    flaky = f"test -e {project.path}/.second || {{ touch {project.path}/.second; exit 1; }}"
    project.suite(agent=counted(project), pre_execution=[script_hook(flaky)])
    assert project.run("--reruns", "1").ret == 0
    assert calls(project) == ["demo 1"]


def test_deleting_the_workspace_keeps_the_artifacts(project):
    project.repo.branch("fix", {"app.py": "x = 2\n"})
    project.suite(agent={"type": "reference"}, expected_source="branch", expected="fix")
    project.run("--yb-delete-workspace").assert_outcomes(passed=1)
    assert sorted(path.name for path in project.last.iterdir()) == [".youbencha.lock", "artifacts"]
    assert "+x = 2" in project.artifact("git-diff.patch")


@pytest.mark.parametrize("workers", [(), ("-n1",)], ids=["serial", "xdist"])
def test_a_gate_over_no_trial_is_not_green(project, workers):
    project.write({"unit/test_it.py": "def test_it(): pass"})
    result = project.run("--yb-min-pass-rate=0.5", *workers, path="unit")
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["*this run holds no trial"])


def test_a_run_of_other_tests_leaves_the_summary_alone(project):
    project.suite()
    project.write({"suites/test_it.py": "def test_it(): pass", "summary.json": "earlier"})
    ini = ("-o", "youbencha_summary=summary.json", "-o", "youbencha_min_pass_rate=1")
    project.run("-m", "not youbencha", *ini).assert_outcomes(passed=1, deselected=1)
    assert (project.path / "summary.json").read_text() == "earlier"


def test_work_that_another_plugins_timeout_cut_off_is_never_reused(project):
    alarm = (
        "import os, signal, pytest\n"
        "os.environ['PYTHON_PID'] = str(os.getpid())\n"
        "signal.signal(signal.SIGUSR1, lambda *_: pytest.fail('Timeout'))\n"
    )
    project.write({"conftest.py": alarm})
    once = f"test -e {project.path}/.again || {{ kill -USR1 $PYTHON_PID; sleep 60; }}"
    project.suite(agent=counted(project, f"touch a; {once}"))
    project.pytester.runpytest_subprocess("suites").assert_outcomes(errors=1)
    project.write({".again": "", "conftest.py": None})
    project.run("--yb-resume").assert_outcomes(passed=1)
    assert len(calls(project)) == 2
