import re
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.manual.pages import files
from tests.support.project import shell
from tests.support.repos import Repo, write_files
from tests.support.tools import missing

RECIPES = files("docs/ci.md")
WORKFLOW = ".github/workflows/evals.yml"


def step(job, name):
    steps = yaml.safe_load(RECIPES[WORKFLOW])["jobs"][job]["steps"]
    return next(step["run"] for step in steps if step.get("name") == name)


@pytest.fixture
def job(project, programs, monkeypatch):
    """Runs a step in a project whose agent does well as long as AGENTS.md says so."""
    pays = f"""echo call >>'{project.path}/calls'; echo '{{"cost_usd": 0.01}}' >"$YB_USAGE_FILE" """
    project.suite(
        agent=shell(f"{pays}; cat AGENTS.md", reports_usage=True),
        copy_in=["AGENTS.md"],
        evaluators=[{"name": "response", "config": {"matches": "careful"}}],
    )
    project.write(RECIPES | {"AGENTS.md": "Be careful.\n"})
    # Four workers would take long to start.
    write_files(programs, {"pytest": f'#!/bin/sh\nexec {sys.executable} -m pytest "$@" -n0\n'})

    def run(script, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return subprocess.run(["bash", "-ec", script], text=True, capture_output=True)

    return run


@pytest.mark.real_tools
def test_actionlint_accepts_the_workflow(project):
    if not shutil.which("actionlint"):
        missing("actionlint is not on PATH")
    Repo(project.path, RECIPES)
    linted = subprocess.run(["actionlint", WORKFLOW], text=True, capture_output=True)
    assert (linted.returncode, linted.stdout) == (0, "")


def test_an_unchanged_pull_request_is_free_and_a_regression_is_red_and_told(project, job, programs):
    calls, baseline = project.path / "calls", project.path / ".yb/baseline/summary.json"
    on_main = job(step("evals", "Run the suites"), ROLE="main")
    assert on_main.returncode == 0, on_main.stdout + on_main.stderr
    of_main = baseline.read_text()

    [gitlab] = yaml.safe_load(RECIPES[".gitlab-ci.yml"])["evals"]["script"]
    assert job(gitlab, ROLE="change").returncode == 0
    assert calls.read_text() == "call\n" * 4

    project.write({"AGENTS.md": "Hurry.\n"})
    assert job(step("evals", "Run the suites"), ROLE="change").returncode == 1
    assert baseline.read_text() == of_main
    assert job(step("evals", "Write the report"), GITHUB_STEP_SUMMARY="step.md").returncode == 0
    write_files(programs, {"gh": '#!/bin/sh\necho "$1 $2 $3"; cat "$5"\n'})
    comment = job(step("comment", "Comment"), PULL_REQUEST="7").stdout
    assert comment.startswith("pr comment 7\n")
    assert "regress" in comment.lower()
    assert "AGENTS.md" in comment


def test_with_no_baseline_yet_the_floor_still_holds(project, job):
    project.write({"AGENTS.md": "Hurry.\n"})
    jenkins = re.search(r"sh '(.*ci/evals\.sh.*)'", RECIPES["Jenkinsfile"])[1]
    ended = job(jenkins, ROLE="change")
    assert (ended.returncode, "no baseline" in ended.stderr) == (1, True)
    assert "the gate did not hold" in ended.stdout
