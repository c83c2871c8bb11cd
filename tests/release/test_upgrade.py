"""What release 1.1.0 stored is reused, or the run stops before it is paid for again.

Release 1.1.0 itself wrote the store and `.ber/bench` in `fixtures/recorded-1.1`, with the real
Claude Code and a scripted model. Never regenerate those files.
"""

import json
import os
import shutil

import pytest

from tests.release.calculator import RECORDED, make_project
from tests.support.repos import write_files
from tests.support.sandboxes import require_backend

pytestmark = pytest.mark.real_tools

EVALUATION = ".ber/bench/evaluations/claude.yaml"
OWN_INSTRUCTIONS = ("-o", "youbencha_instructions=false")
RESUME = ("--yb-resume", "--yb-store=store")
# It has the version that was recorded, and fails if it is asked to work.
CLAUDE = '#!/bin/sh\n[ "$1" = --version ] && echo "2.1.358 (Claude Code)"\n'


@pytest.fixture
def upgraded(project, tmp_path, monkeypatch):
    require_backend("bubblewrap", monkeypatch)
    make_project(project.path)
    shutil.copytree(RECORDED / "store", project.path / "store")
    write_files(tmp_path, {"bin/claude": CLAUDE})
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key-0123456789")
    return project


def stored_runs():
    files = RECORDED.glob("store/trials/*/*/entry.json")
    return {json.loads(file.read_text())["record"]["run"] for file in files}


@pytest.mark.parametrize(
    ("path", "options", "trials"),
    [
        ("suites/variants", (), 2),
        ("suites/against", ("--yb-against=HEAD~1",), 8),
        ("suites/unconfined", ("--yb-sandbox=none",), 2),
        ("suites/command", ("--yb-sandbox=bubblewrap",), 1),
        (EVALUATION, OWN_INSTRUCTIONS, 1),
    ],
    ids=["variants", "against", "no sandbox", "named sandbox", "harvested task"],
)
def test_stored_trials_are_reused_with_no_agent_call(upgraded, path, options, trials):
    upgraded.run(*RESUME, *options, path=path).assert_outcomes(passed=trials)

    runs = {results["trial"]["run"] for results in upgraded.all_results()}
    assert len(runs) == trials
    assert runs <= stored_runs()


def test_a_harvested_task_is_still_valid(upgraded):
    listed = upgraded.yb("task", "list")

    listed.stdout.fnmatch_lines(["eaa92545 *  valid"])
