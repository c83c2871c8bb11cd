"""Signals, kills, a full disk and two runs at once: nothing is lost, and nothing turns green."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support.tools import missing
from tests.support.trials import calls, counted, is_alive, pid_in, script_hook, summary, wait_for

HISTORY = {"name": "database", "config": {"output_path": "history.jsonl"}}
PAUSING_EVALUATOR = """
import os, time
from pytest_youbencha import Check, Evaluator

class Pausing(Evaluator):
    name = "pausing"
    def evaluate(self, subject):
        if os.environ.get("PAUSE_IN") == "check":
            open(os.environ["PID_FILE"], "w").write(str(os.getpid()))
            while not subject.deadline.expired:
                time.sleep(0.01)
            return Check("error", "stopped")
        return Check.of(True, "fine")

def pytest_youbencha_evaluators():
    return [Pausing]
"""


def pause(stage):
    return f'if [ "$PAUSE_IN" = {stage} ]; then sleep 300 & echo $! > "$PID_FILE"; wait; fi'


@pytest.fixture
def paused(project):
    """Starts a run that stops in one stage, and returns it with the process that waits there."""
    project.write({"conftest.py": PAUSING_EVALUATOR})
    project.suite(
        pre_execution=[script_hook(pause("pre"), timeout_ms="5m")],
        agent=counted(project, f"echo early > early.txt; {pause('agent')}", usd=0.25),
        evaluators=["git-diff", "pausing"],
        post_evaluation=[script_hook(pause("post"), timeout_ms="5m"), HISTORY],
    )
    started = []

    def start(stage, *args):
        env = os.environ | {"PAUSE_IN": stage, "PID_FILE": str(project.path / ".pid")}
        started.append(project.start("suites", "--yb-summary=summary.json", *args, env=env))
        return started[-1], pid_in(project.path / ".pid")

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(
    ("number", "to_group", "workers"),
    [
        (signal.SIGINT, True, ()),
        (signal.SIGTERM, False, ()),
        (signal.SIGINT, True, ("-n1",)),
        (signal.SIGTERM, False, ("-n1",)),
    ],
    ids=["ctrl-c", "sigterm", "ctrl-c xdist", "sigterm xdist"],
)
def test_an_interrupt_ends_the_agent_and_writes_what_there_is(
    project, paused, number, to_group, workers
):
    process, sleeper = paused("agent", *workers)
    (os.killpg if to_group else os.kill)(process.pid, number)
    output = process.communicate(timeout=100)[0]

    assert process.returncode == 2, output
    assert not is_alive(sleeper)
    results = project.results()
    assert (results["trial"]["failure"], results["summary"]["overall_status"]) == (
        "interrupted",
        "partial",
    )
    assert results["execution"]["token_usage"]["total_tokens"] == 15
    assert "+early" in project.artifact("git-diff.patch")
    assert [trial["outcome"] for trial in summary(project)["trials"]] == ["error"]
    assert (project.path / "junit.xml").exists()
    assert not (project.path / "history.jsonl").exists()


@pytest.mark.parametrize(
    ("stage", "number", "agent_calls"),
    [
        ("pre", signal.SIGKILL, 1),
        ("agent", signal.SIGKILL, 2),
        ("check", signal.SIGKILL, 1),
        ("post", signal.SIGKILL, 1),
        ("check", signal.SIGINT, 1),
    ],
)
def test_after_a_kill_the_next_run_pays_only_for_what_was_cut_off(
    project, paused, stage, number, agent_calls
):
    process, waiting = paused(stage)
    process.send_signal(number)
    process.communicate(timeout=100)
    wait_for(lambda: not is_alive(waiting))
    assert project.results()["summary"]["overall_status"] == (
        "passed" if stage == "post" else "partial"
    )

    project.run("--yb-resume").assert_outcomes(passed=1)

    assert len(calls(project)) == agent_calls
    assert len((project.path / "history.jsonl").read_text().splitlines()) == 1


def test_a_kill_during_a_fetch_does_not_block_the_next_run(project, tmp_path):
    bundle = tmp_path / "source.bundle"
    project.repo.git("bundle", "create", bundle, "--all")
    project.suite(repo=str(bundle))
    slow = f'case "$*" in *fetch*) echo $$ > {project.path}/.pid; exec sleep 300;; esac'
    project.write({"bin/git": f'#!/bin/sh\n{slow}\nexec {shutil.which("git")} "$@"\n'})
    env = os.environ | {"PATH": f"{project.path}/bin:{os.environ['PATH']}"}
    with project.start("suites", env=env) as process:
        fetch = pid_in(project.path / ".pid")
        process.kill()
        os.kill(fetch, signal.SIGKILL)
    assert project.results()["summary"]["overall_status"] == "partial"
    project.run().assert_outcomes(passed=1)


@pytest.mark.parametrize("dist", ["load", "loadfile"])
def test_a_worker_that_dies_costs_its_one_trial(project, dist):
    project.write({"conftest.py": "import os\nos.environ['PYTHON_PID'] = str(os.getpid())"})
    dying = f"echo $$ > {project.path}/.pid; kill -9 $PYTHON_PID; sleep 300"
    project.suite(agent=counted(project, f"if [ $YB_ATTEMPT = 2 ]; then {dying}; fi"), attempts=4)

    result = project.run("-n1", "--dist", dist, "--yb-summary=summary.json", "--html=report.html")

    assert result.ret == 1
    assert sorted(calls(project)) == ["demo 1", "demo 2", "demo 3", "demo 4"]
    outcomes = {trial["attempt"]: trial["outcome"] for trial in summary(project)["trials"]}
    assert outcomes == {1: "passed", 2: "error", 3: "passed", 4: "passed"}
    assert {row.outcome for row in project.rows() if row.name == "demo[command-attempt2]"} == {
        "error"
    }
    assert "demo[command-attempt2]" in (project.path / "report.html").read_text()
    wait_for(lambda: not is_alive(pid_in(project.path / ".pid")))


def test_two_runs_share_a_workspace_cache_store_and_history(project, tmp_path):
    bundle = tmp_path / "source.bundle"
    project.repo.git("bundle", "create", bundle, "--all")
    project.suite(repo=str(bundle), agent=counted(project), attempts=4, post_evaluation=[HISTORY])
    runs = [project.start("suites") for _ in range(2)]
    outputs = [run.communicate(timeout=200)[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], outputs
    lines = map(json.loads, (project.path / "history.jsonl").read_text().splitlines())
    assert len({line["trial"]["run"] for line in lines}) == len(project.run_folders()) == 8
    project.run("--yb-resume").assert_outcomes(passed=4)
    assert len(calls(project)) == 8


@pytest.mark.real_tools
@pytest.mark.parametrize("full", ["workspace", "store"])
def test_a_full_disk_gives_a_clear_error_or_warning_and_the_next_run_works(project, tmp_path, full):
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        missing("a mount namespace is needed for a small disk")
    disk = tmp_path / "disk"
    disk.mkdir()
    fill = f"cat /dev/zero > {disk}/filler 2>/dev/null; true"
    project.suite(agent=counted(project, f'echo new > new.txt; [ -z "$FILL" ] || {{ {fill}; }}'))
    option = "--yb-store" if full == "store" else "--yb-workspace-dir"
    mounted = f'mount -t tmpfs -o size=2m tmpfs {disk} && exec "$@"'
    command = [
        *private,
        "sh",
        "-c",
        mounted,
        "sh",
        sys.executable,
        "-m",
        "pytest",
        "suites",
        option,
        disk,
    ]
    done = subprocess.run(
        command, cwd=project.path, env=os.environ | {"FILL": "1"}, capture_output=True, text=True
    )

    assert done.returncode == (0 if full == "store" else 1), done.stdout
    assert "No space left on device" in done.stdout
    assert "Traceback" not in done.stdout + done.stderr
    project.run().assert_outcomes(passed=1)


def test_output_over_the_limit_stops_the_agent(project, monkeypatch):
    monkeypatch.setattr("pytest_youbencha.sandbox.processes.output.MAX_OUTPUT_BYTES", 1 << 20)
    project.suite(agent=counted(project, "touch a; yes"))
    result = project.run()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["over a limit: a process wrote more than 1 MiB*"])
    assert project.results()["cost"]["usd"] is None
