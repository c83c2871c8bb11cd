"""What release 1.1.0 stored is reused, or the run stops before it is paid for again.

Release 1.1.0 itself wrote the store and `.ber/bench` in `fixtures/recorded-1.1`, with the real
Claude Code and a scripted model. Never regenerate those files.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.release.calculator import RECORDED, make_project
from tests.support.repos import write_files
from tests.support.sandboxes import require_backend
from tests.support.trials import calls, counted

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
        ("suites/confined", (), 1),
        ("suites/against", ("--yb-against=HEAD~1",), 8),
        ("suites/unconfined", ("--yb-sandbox=none",), 2),
        ("suites/command", ("--yb-sandbox=bubblewrap",), 1),
        (EVALUATION, OWN_INSTRUCTIONS, 1),
    ],
    ids=["variants", "auto", "against", "no sandbox", "named sandbox", "harvested task"],
)
def test_stored_trials_are_reused_with_no_agent_call(upgraded, path, options, trials):
    upgraded.run(*RESUME, *options, path=path).assert_outcomes(passed=trials)

    runs = {results["trial"]["run"] for results in upgraded.all_results()}
    assert len(runs) == trials
    assert runs <= stored_runs()


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (
            "suites/unconfined",
            ["2 stored trials ($0.01*", "*they ran with no sandbox*", "*--yb-sandbox none."],
        ),
        (
            "suites/command",
            ["1 stored trial (cost unknown)*", "*more access*", "*--yb-sandbox bubblewrap."],
        ),
        ("suites/answer-committed", ["1 stored trial*", "*tree without*", "*No setting keeps*"]),
        ("suites/submodule", ["1 stored trial*", "*tree with submodules*", "*update none*"]),
        (EVALUATION, ["1 stored trial ($*", "*today's instruction*", "*instructions = false*"]),
    ],
    ids=["no sandbox", "stricter access", "answer", "submodule", "today's instructions"],
)
def test_a_new_default_stops_the_run_first_and_the_dry_run_says_the_same(upgraded, path, expected):
    lines = [*expected, "*--yb-pay-again*"]
    upgraded.suite("new", agent=counted(upgraded))

    upgraded.run(*RESUME, "--yb-dry-run", path=path).stdout.fnmatch_lines(lines)
    result = upgraded.run(*RESUME, path, path="suites/new")

    result.stdout.fnmatch_lines(lines)
    assert (result.ret, calls(upgraded), upgraded.run_folders()) == (1, [], [])


def test_workers_stop_too_before_any_agent_is_paid(upgraded):
    upgraded.suite("new", agent=counted(upgraded))
    call = f"run_agent(repo='../../.library', agent={counted(upgraded)}, sandbox='none')"
    upgraded.write({"suites/new/test_it.py": f"def test_it(run_agent):\n    {call}\n"})

    result = upgraded.run(*RESUME, "suites/unconfined", "-n2", path="suites/new")

    result.assert_outcomes(errors=1, skipped=1)
    result.stdout.fnmatch_lines(["2 stored trials (*) would be paid for again:"])
    assert (result.ret, calls(upgraded), upgraded.run_folders()) == (1, [], [])


def test_a_default_store_is_found_from_a_clone_at_another_path(upgraded):
    stores = Path(os.environ["YB_DATA_DIR"], "stores")
    shutil.move(upgraded.path / "store", stores / "calculator-c72d16ed")

    upgraded.run("--yb-resume", path="suites/confined").assert_outcomes(passed=1)

    assert upgraded.results()["trial"]["run"] in stored_runs()


def test_a_harvested_task_is_still_valid(upgraded):
    listed = upgraded.yb("task", "list")

    listed.stdout.fnmatch_lines(["843b9958 *  valid"])
