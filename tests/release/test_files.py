"""What users stored with an earlier release still opens, and is not paid for again.

The folders under `fixtures/` were written by those releases. Never regenerate them.
"""

import json
import shutil
from pathlib import Path

import pytest

import pytest_youbencha
from tests.support.sandboxes import require_backend

RELEASES = sorted((Path(__file__).parents[1] / "fixtures").glob("release-*"))
# These trials had no sandbox. `release/test_upgrade.py` has what the default makes of that.
STORED = ("--yb-store", "store", "--yb-sandbox", "none")


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def released(request, project):
    shutil.copytree(request.param, project.path, dirs_exist_ok=True)
    # The rules of the `tests` check changed with 2.0.0, so earlier work is scored again, once.
    project.has_older_checks = request.param.name < "release-2.0"
    return project


def agent_calls(project):
    calls = project.path / "suites/greet/calls"
    return calls.read_text().split() if calls.exists() else []


def report(project, source):
    done = project.yb("report", "--from", source, "--format", "json")
    assert done.ret == 0, done.stderr.str()
    return json.loads(done.stdout.str())


def test_every_release_is_among_them():
    today = "release-{}.{}".format(*pytest_youbencha.__version__.split("."))
    assert {"release-1.0", "release-1.1", "release-2.0", today} <= {
        release.name for release in RELEASES
    }


def test_stored_trials_are_reused_with_no_agent_call(released):
    released.run("--yb-resume", *STORED).assert_outcomes(passed=3)

    assert agent_calls(released) == []
    trials = [results["trial"] for results in released.all_results()]
    assert [(t["reused"], t["rescored"]) for t in trials] == [(True, released.has_older_checks)] * 3
    released.run("--yb-resume", *STORED).assert_outcomes(passed=3)
    assert (released.results()["trial"]["rescored"], agent_calls(released)) == (False, [])


@pytest.mark.real_tools
def test_the_default_sandbox_pays_for_no_stored_trial_again(released, monkeypatch):
    require_backend("bubblewrap", monkeypatch)

    result = released.run("--yb-resume", "--yb-store=store")

    result.stdout.fnmatch_lines(["3 stored trials ($0.75) would be paid*", "*--yb-sandbox none."])
    assert (result.ret, released.run_folders()) == (1, [])


def test_only_an_added_attempt_is_paid_for(released):
    released.run("--yb-resume", "--yb-attempts", 4, *STORED).assert_outcomes(passed=4)

    assert agent_calls(released) == ["4"]


def test_stored_work_is_scored_by_new_checks(released):
    suite = released.path / "suites/greet/suite.yaml"
    suite.write_text(suite.read_text().replace("max_files_changed: 1", "max_total_changes: 1"))

    released.run("--yb-resume", *STORED).assert_outcomes(failed=3)

    assert agent_calls(released) == []


def test_the_stored_history_prices_a_dry_run(released):
    released.run("--yb-dry-run", *STORED).stdout.fnmatch_lines(["*$0.75*"])


def test_a_validated_task_is_still_valid_and_its_cells_are_reused(released):
    task = released.path / ".ber/bench/tasks/greet/task.yaml"
    validated = task.read_bytes()
    stored = released.path.glob("store/trials/*/*/artifacts/results.json")
    began = {json.loads(file.read_text())["steps"][0]["started_at"] for file in stored}

    result = released.run(*STORED, path=".ber/bench")

    result.assert_outcomes(passed=1, failed=1)
    assert task.read_bytes() == validated
    trials = [results["trial"] for results in released.all_results()]
    assert {t["setup"]: (t["outcome"], t["reused"], t["rescored"]) for t in trials} == {
        "reference": ("passed", True, released.has_older_checks),
        "noop": ("failed", True, released.has_older_checks),
    }
    assert {results["steps"][0]["started_at"] for results in released.all_results()} <= began


@pytest.mark.parametrize("source", ["runs", "store", "summary.json"])
def test_a_report_has_the_figures_of_the_run(released, source):
    setups = {setup["id"]: setup for setup in report(released, source)["setups"]}

    figures = {key: setups["command-scripted"][key] for key in ("passed", "cost_usd", "tokens")}
    assert figures == {"passed": 3, "cost_usd": 0.75, "tokens": 3600}


def test_a_results_file_opens_whole(released):
    path = min(released.path.glob("runs/*/artifacts/results.json"))
    stored, opened = json.loads(path.read_text()), report(released, path)

    assert {key: opened[key] for key in stored} == stored


def test_a_run_folder_is_scored_again(released):
    done = released.yb("eval", "--from", min(released.path.glob("runs/run-*")))

    assert done.ret == 0, done.stdout.str()
    assert agent_calls(released) == []
    assert released.check("expected-diff")["status"] == "passed"


def test_a_summary_is_a_baseline_that_names_only_what_changed(released):
    released.write({"suites/greet/AGENTS.md": "Greet: nobody\n"})

    result = released.run("--yb-baseline=summary.json", "--yb-summary=today.json", *STORED)

    assert result.ret == 1
    [comparison] = json.loads((released.path / "today.json").read_text())["comparisons"]
    assert comparison["verdict"] == "regressed"
    differences = [change["what"] for change in comparison["differences"]]
    assert differences == ["checks"] * released.has_older_checks + ["file AGENTS.md"]


def test_the_history_has_the_stored_run(released):
    done = released.yb("history", "--store", "store", "--format", "json")

    setups = [setup for run in json.loads(done.stdout.str())["runs"] for setup in run["setups"]]
    assert (1, 0.25) in [(setup["pass_rate"], setup["mean_cost_usd"]) for setup in setups]
