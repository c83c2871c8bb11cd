"""`results.json` and `youbencha.log.json` have the shapes that youBencha users' scripts read."""

import json
import re
import shutil
import subprocess
from datetime import datetime

import pytest

from tests.support.project import shell
from tests.support.tools import missing
from tests.support.trials import STRICT, counted


def jq(program, *files, slurp=False, stdin=None):
    if not shutil.which("jq"):
        missing("jq is not installed")
    command = ["jq", "-c", *(["-s"] if slurp else []), program, *files]
    done = subprocess.run(command, capture_output=True, text=True, check=True, input=stdin)
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_results_have_the_original_keys(project):
    project.repo.branch("fix", {"app.py": "x = 2\n"})
    project.suite(
        name="Set X",
        description="Sets x.",
        agent=counted(project, "echo 'x = 2' > app.py; echo Done", usd=0.5),
        expected_source="branch",
        expected="fix",
        evaluators=["git-diff", "expected-diff"],
    )
    project.run().assert_outcomes(passed=1)
    results, log = project.results(), project.log()

    assert results["version"] == log["version"] == "1.0.0"
    assert re.fullmatch("[0-9a-f]{16}", results["test_case"].pop("config_hash"))
    assert results["test_case"] == {
        "name": "Set X",
        "description": "Sets x.",
        "config_file": "suites/demo/suite.yaml",
        "repo": str(project.repo.path),
        "branch": "main",
        "commit": project.repo.git("rev-parse", "main"),
        "expected_branch": "fix",
    }
    for execution in (results["execution"], log["execution"]):
        times = [datetime.fromisoformat(execution[key]) for key in ("started_at", "completed_at")]
        assert times[0] <= times[1]
        assert isinstance(execution["duration_ms"], int)
    environment = results["execution"]["environment"]
    assert all(isinstance(environment[key], str) for key in ("os", "node_version", "workspace_dir"))
    assert results["summary"] == {
        "total_evaluators": 2,
        "passed": 2,
        "failed": 0,
        "skipped": 0,
        "overall_status": "passed",
    }
    assert (results["agent"]["type"], results["agent"]["status"]) == ("command", "success")
    named = [results["agent"]["youbencha_log_path"], *results["artifacts"]["evaluator_artifacts"]]
    assert len(named) == 3
    assert all((project.last / path).is_file() for path in named)
    assert [(m["role"], m["content"]) for m in log["messages"]] == [
        ("user", "Do the task."),
        ("assistant", "Done"),
    ]
    counts = ("prompt_tokens", "completion_tokens", "total_tokens", "estimated_cost_usd")
    assert [log["usage"][key] for key in counts] == [10, 5, 15, 0.5]
    assert project.artifact("agent/command.txt").startswith("sh -c ")
    assert not (project.last / "artifacts/report.md").exists()


def test_usage_that_was_not_reported_is_null(project):
    project.suite(agent=shell("echo many words here"))
    project.run().assert_outcomes(passed=1)
    results = project.results()
    assert results["cost"]["usd"] is None
    assert results["execution"]["token_usage"]["total_tokens"] is None
    assert project.log()["usage"]["estimated_cost_usd"] is None
    assert "cost_usd" not in project.rows()[0].properties


@pytest.mark.real_tools
def test_youbenchas_jq_recipes_work(project):
    history = [{"name": "database", "config": {"output_path": "history.jsonl"}}]
    for name, script in (("a", "touch a"), ("b", "touch a b")):
        project.suite(
            name, agent=counted(project, script, usd=1), evaluators=STRICT, post_evaluation=history
        )
    project.run().assert_outcomes(passed=1, failed=1)
    files = [folder / "artifacts/results.json" for folder in project.run_folders()]
    lines = project.path / "history.jsonl"

    assert [each["overall_status"] for each in jq(".summary", *files)] == ["passed", "failed"]
    assert [each["files_changed"] for each in jq(".metrics", *files)] == [1, 2]
    share = 'map(if .summary.overall_status == "passed" then 1 else 0 end) | add / length'
    assert jq(share, *files, slurp=True) == [0.5]
    assert jq(".summary.passed", stdin=lines.read_text().splitlines()[-1]) == [0]
    assert [each["total_tokens"] for each in jq(".execution.token_usage", lines)] == [15, 15]


def test_the_run_folder_tells_a_working_agent_nothing_of_the_source(project):
    fix = project.repo.branch("the-fix", {"app.py": "x = 'answer'\n"})
    clues = f"the-fix|{fix}|answer|\\.source"
    look = f"grep -rlE '{clues}' .. --exclude=command.txt > {project.path}/.found; true"
    project.suite(agent=shell(look), expected_source="branch", expected="the-fix")
    project.run().assert_outcomes(passed=1)
    assert (project.path / ".found").read_text() == ""
    assert (project.last / "src-expected/app.py").read_text() == "x = 'answer'\n"


def test_any_metrics_give_valid_json_and_rows_under_xdist(project):
    project.write(
        {
            "conftest.py": """
import pathlib
from pytest_youbencha import Check, Evaluator

class Odd(Evaluator):
    name = "odd"
    def evaluate(self, subject):
        metrics = {"nan": float("nan"), "path": pathlib.Path("a"), "half": "\\ud800", 1: {2}}
        return Check.of(False, "\\x1b[2Jred \\x00 \\udcff", metrics=metrics)

def pytest_youbencha_evaluators():
    return [Odd]
"""
        }
    )
    project.suite(evaluators=["odd"])
    result = project.run("-n1")
    result.assert_outcomes(failed=1)
    assert "\x1b[2J" not in result.stdout.str()
    assert project.check("odd")["metrics"] == {
        "nan": None,
        "path": "a",
        "half": "\\ud800",
        "1": [2],
    }
    assert [row.outcome for row in project.rows()] == ["failure", "failure"]
