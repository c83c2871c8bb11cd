"""A full disk is our error and never the agent's failure, and a run can leave less on it."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.tools import missing
from tests.support.trials import STRICT, calls, counted

_PRIVATE = ["unshare", "--map-root-user", "--mount"]


@pytest.fixture
def disk(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*_PRIVATE, "true"]).returncode:
        missing("a mount namespace is needed for a small disk")
    (tmp_path / "disk").mkdir()
    return tmp_path / "disk"


def run_on(disk, project, *args, before="true", **env):
    """Run pytest with a disk of 4 MiB at `disk`, and return what it printed."""
    mounted = f'mount -t tmpfs -o size=4m tmpfs {disk} && {{ {before}; exec "$@"; }}'
    command = [*_PRIVATE, "sh", "-c", mounted, "sh", sys.executable, "-m", "pytest", "suites"]
    done = subprocess.run(
        [*command, *args], cwd=project.path, env=os.environ | env, capture_output=True, text=True
    )
    assert "Traceback" not in done.stdout + done.stderr
    return done.stdout


def fill(disk):
    return f"cat /dev/zero > {disk}/filler 2>/dev/null; true"


@pytest.mark.real_tools
def test_a_full_cache_is_named_before_anything_is_paid_for(project, disk):
    project.suite(agent=counted(project))
    output = run_on(disk, project, before=fill(disk), YB_CACHE_DIR=str(disk))
    assert f"disk full: {disk} has no room" in output
    assert "YB_CACHE_DIR" in output
    assert calls(project) == []


@pytest.mark.real_tools
def test_work_that_a_full_cache_kept_out_of_the_store_is_not_paid_for_again(project, disk):
    project.suite(agent=counted(project, f"echo new > new.txt; {fill(disk)}"))
    assert "disk full" in run_on(disk, project, "--yb-delete-workspace", YB_CACHE_DIR=str(disk))
    project.run("--yb-resume").assert_outcomes(passed=1)
    assert len(calls(project)) == 1
    assert "+new" in project.artifact("git-diff.patch")


@pytest.mark.real_tools
def test_a_check_that_fails_on_a_full_disk_gives_no_verdict(project, disk):
    evaluator = f"""
import os
from pytest_youbencha import Check, Evaluator

class Filling(Evaluator):
    name = "filling"
    def evaluate(self, subject):
        if "FILL" in os.environ:
            os.system({fill(disk)!r})
        return Check.of("FILL" not in os.environ, "it needs room")

def pytest_youbencha_evaluators():
    return [Filling]
"""
    project.write({"conftest.py": evaluator})
    project.suite(agent=counted(project), evaluators=["filling"])
    output = run_on(disk, project, FILL="1", TMPDIR=str(disk))
    assert f"disk full: {disk} has no room" in output
    project.run("--yb-resume").assert_outcomes(passed=1)
    assert len(calls(project)) == 1


@pytest.mark.real_tools
def test_a_run_says_that_it_is_about_to_fill_the_disk(project, disk):
    project.make_repo({"large.txt": "x" * 1_000_000})
    project.suite(attempts=6)
    output = run_on(disk, project, f"--yb-workspace-dir={disk}", "-x")
    assert output.count("this run is about to fill the disk") == 1
    assert "5 more trials would leave" in output
    output = run_on(disk, project, f"--yb-workspace-dir={disk}", "--yb-delete-passed")
    assert "6 passed" in output
    assert "about to fill" not in output


def test_source_trees_can_be_kept_only_for_trials_that_did_not_pass(project):
    script = "case $YB_ATTEMPT in 2) touch a b;; 3) exit 1;; esac"
    project.suite(agent=counted(project, script), evaluators=STRICT, attempts=3)
    project.run("-o", "youbencha_delete_passed=true").assert_outcomes(passed=1, failed=1, errors=1)
    kept = [(folder / "src-modified").exists() for folder in project.run_folders()]
    assert kept == [False, True, True]
