"""A finished trial is reused while nothing that could affect it has changed."""

import json
import os
import shutil
from pathlib import Path

import pytest

from pytest_youbencha.store.entries import StoreFolder
from tests.support.trials import STRICT, calls, counted, script_hook, summary

STORE = ("--yb-store", "store")
RESUME = ("--yb-resume", *STORE)


def limit(files):
    return [{"name": "git-diff", "config": {"assertions": {"max_files_changed": files}}}]


def entries(project):
    return sorted((project.path / "store/trials").glob("*/[0-9]*"))


@pytest.fixture
def write_suite(project):
    project.write(
        {
            "suites/demo/task.md": "Do it.",
            "suites/demo/setup.sh": "true\n",
            "suites/demo/start.patch": project.repo.patch({"started.txt": "1\n"}),
            "AGENTS.md": "Be brief.",
        }
    )

    def write(**keys):
        usual = {
            "agent": counted(project, "touch a b", usd=0.5, prompt=None, prompt_file="task.md"),
            "copy_in": ["AGENTS.md"],
            "start_patch": "start.patch",
            "pre_execution": [
                script_hook("./setup.sh", env={"LEVEL": "${LEVEL:-1}", "API_KEY": "${API_KEY:-}"})
            ],
            "evaluators": limit(2),
        }
        project.suite(**usual | keys)

    write()
    project.run(*STORE).assert_outcomes(passed=1)
    return write


def test_with_nothing_changed_the_trial_is_reused_whole(project, write_suite):
    first = project.results()
    result = project.run(*RESUME, "--yb-summary", "summary.json")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*1 of 1 trials reused*"])
    again = project.results()
    assert len(calls(project)) == len(entries(project)) == 1
    assert (again["trial"]["reused"], again["trial"]["rescored"]) == (True, False)
    assert all(
        again[key] == first[key] for key in ("evaluators", "cost", "steps", "change", "hooks")
    )
    assert summary(project)["setups"][0]["cost_usd"] == 0.5
    assert not (project.last / "src-modified").exists()
    assert project.log()["messages"][0]["content"] == "Do it."


@pytest.mark.parametrize(
    "change",
    [
        lambda project, write, env: project.write({"suites/demo/task.md": "Do it well."}),
        lambda project, write, env: project.write({"AGENTS.md": "Be thorough."}),
        lambda project, write, env: project.write({"suites/demo/setup.sh": "true # new\n"}),
        lambda project, write, env: project.write(
            {"suites/demo/start.patch": project.repo.patch({"s": "2\n"})}
        ),
        lambda project, write, env: project.repo.commit({"later.txt": "1\n"}),
        lambda project, write, env: write(history=1),
        lambda project, write, env: write(agent=counted(project, "touch a", prompt="Do it.")),
        lambda project, write, env: env.setenv("LEVEL", "2"),
    ],
    ids=[
        "prompt",
        "copied file",
        "hook script",
        "start patch",
        "commit",
        "history",
        "agent",
        "variable",
    ],
)
def test_a_change_that_could_affect_the_agent_runs_it_again(
    project, write_suite, monkeypatch, change
):
    change(project, write_suite, monkeypatch)
    project.run(*RESUME, "--yb-dry-run").stdout.fnmatch_lines(
        ["1 trial: 0 reused, 1 to run, 1 paid for"]
    )
    project.run(*RESUME).assert_outcomes(passed=1)
    assert len(calls(project)) == 2


def test_a_changed_check_scores_the_stored_change_with_no_agent_call(project, write_suite):
    write_suite(evaluators=limit(1))
    result = project.run(*RESUME)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["git-diff: files_changed 2 > max_files_changed 1"])
    assert len(calls(project)) == 1
    assert project.results()["trial"]["rescored"]
    assert project.results()["cost"]["usd"] == 0.5
    [record] = StoreFolder(project.path / "store").records()
    assert record.outcome == "failed"


def test_the_closing_line_tells_what_was_scored_again(project, write_suite):
    project.run(*RESUME).stdout.no_fnmatch_line("*scored again*")
    write_suite(evaluators=limit(3))
    project.run(*RESUME).stdout.fnmatch_lines(["*1 of 1 trials reused, *, 1 of them scored again*"])


def test_what_cannot_affect_the_trial_costs_nothing(project, write_suite, monkeypatch):
    monkeypatch.setenv("API_KEY", "first-secret-value")
    project.run(*RESUME)
    paid = len(calls(project))
    monkeypatch.setenv("API_KEY", "rotated-secret-value")
    write_suite(description="Reworded.", tags=["smoke"], timeout="10m")
    shutil.move(project.path / "store", project.path / "moved")
    moved = ("--yb-resume", "--yb-store", "moved", "--yb-workspace-dir", "elsewhere")
    project.run(*moved, "--yb-dry-run").stdout.fnmatch_lines(
        ["1 trial: 1 reused, 0 to run, 0 paid for"]
    )
    project.run(*moved).assert_outcomes(passed=1)
    assert len(calls(project)) == paid


def test_suites_reuse_only_on_request_and_fresh_overrides_the_ini_key(project, write_suite):
    project.run(*STORE)
    project.run(*STORE, "-o", "youbencha_resume=true", "--yb-fresh")
    assert len(calls(project)) == len(entries(project)) == 3


def test_with_no_ini_file_a_summary_elsewhere_does_not_move_the_store(project, tmp_path):
    (project.path / "tox.ini").unlink()
    project.suite(agent=counted(project))
    for _ in range(2):
        project.run("--yb-resume", "--yb-summary", tmp_path / "s.json").assert_outcomes(passed=1)
    assert len(calls(project)) == 1


def test_a_rate_that_is_added_later_prices_the_stored_trial(project):
    usage = json.dumps({"input": 2_000_000, "output": 0, "model": "in-house"})
    project.suite(agent=counted(project, f"echo '{usage}' > \"$YB_USAGE_FILE\""))
    project.run(*STORE)
    assert project.results()["cost"]["usd"] is None
    pricing = Path(os.environ["XDG_CONFIG_HOME"], "ber/bench/pricing.yaml")
    pricing.parent.mkdir(parents=True)
    header = "apiVersion: bench.ber.run/v1alpha1\nkind: Pricing\n"
    pricing.write_text(header + "models: {in-house: {input: 3}}")
    project.run(*RESUME, "--yb-summary", "summary.json")
    assert (project.results()["cost"]["usd"], summary(project)["setups"][0]["cost_usd"]) == (6, 6)
    assert len(calls(project)) == 1


def test_more_attempts_pay_only_for_the_new_ones(project, write_suite):
    project.run(*RESUME, "--yb-attempts", "3").assert_outcomes(passed=3)
    assert calls(project) == ["demo 1", "demo 2", "demo 3"]


def test_an_error_is_counted_in_the_store_but_never_reused(project):
    project.suite(agent=counted(project, f"test -e {project.path}/.mended"))
    project.run(*RESUME).assert_outcomes(errors=1)
    assert [record.outcome for record in StoreFolder(project.path / "store").records()] == ["error"]
    (project.path / ".mended").touch()
    project.run(*RESUME).assert_outcomes(passed=1)
    assert len(calls(project)) == 2

    (project.path / ".mended").unlink()
    project.run(*STORE).assert_outcomes(errors=1)
    assert [record.outcome for record in StoreFolder(project.path / "store").records()] == [
        "passed"
    ]


def test_a_timed_out_trial_is_reused_only_under_the_same_timeout(project):
    project.suite(agent=counted(project, f"test -e {project.path}/.quick || sleep 30"))
    for _ in range(2):
        project.run(*RESUME, "--yb-timeout", "2").assert_outcomes(failed=1)
    (project.path / ".quick").touch()
    project.run(*RESUME, "--yb-timeout", "60").assert_outcomes(passed=1)
    assert len(calls(project)) == 2


def test_an_edited_evaluator_of_the_project_scores_again(project):
    code = (
        "from pytest_youbencha import Check, Evaluator\n"
        "class Mine(Evaluator):\n    name = 'mine'\n"
        "    def evaluate(self, subject): return Check.of(VERDICT, 'so')\n"
        "def pytest_youbencha_evaluators(): return [Mine]\nVERDICT = "
    )
    project.suite(agent=counted(project), evaluators=["mine"])
    project.write({"conftest.py": code + "True"})
    project.run(*RESUME).assert_outcomes(passed=1)
    project.write({"conftest.py": code + "False  "})
    project.run(*RESUME).assert_outcomes(failed=1)
    assert len(calls(project)) == 1


@pytest.mark.parametrize(
    "damaged", ["entry.json", "artifacts/results.json", "artifacts/git-diff.patch"]
)
def test_a_damaged_entry_is_passed_over_and_never_turns_green(project, damaged):
    project.suite(agent=counted(project, "echo 1 > a; echo 2 > b"), evaluators=STRICT)
    project.run(*STORE).assert_outcomes(failed=1)
    path = entries(project)[0] / damaged
    path.write_text(path.read_text().replace("failed", "passed")[:-20])
    result = project.run(*RESUME)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*is damaged and was passed over"])
    assert len(calls(project)) == 2


def test_a_store_of_a_later_release_is_refused_before_anything_is_paid_for(project):
    project.write({"store/yb-store.json": json.dumps({"version": 99})})
    project.suite(agent=counted(project))
    result = project.run(*RESUME)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*format version 99*Upgrade*"])
    assert not calls(project)


def test_a_store_that_cannot_be_written_costs_a_warning_and_not_the_verdict(project):
    project.write({"store": "a file"})
    project.suite(agent=counted(project))
    result = project.run(*STORE)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*this trial is not in the store*"])


def test_a_reused_trial_does_not_repeat_its_post_hooks(project):
    history = [{"name": "database", "config": {"output_path": "history.jsonl"}}]
    project.suite(agent=counted(project), post_evaluation=history)
    for _ in range(2):
        project.run(*RESUME).assert_outcomes(passed=1)
    assert len((project.path / "history.jsonl").read_text().splitlines()) == 1


def test_a_failed_required_hook_is_tried_again_without_paying_again(project):
    hook = script_hook("test -e .mended") | {"required": True}
    project.suite(agent=counted(project), post_evaluation=[hook])
    project.run(*RESUME).assert_outcomes(errors=1)
    (project.path / ".mended").touch()
    project.run(*RESUME).assert_outcomes(passed=1)
    assert len(calls(project)) == 1


def test_an_earlier_run_is_scored_again_on_its_own_commit(project, tmp_path):
    project.suite(
        agent=counted(project, "echo 'x = 2' > app.py; touch b", usd=0.5), evaluators=STRICT
    )
    project.run().assert_outcomes(failed=1)
    downloaded = shutil.copytree(project.last / "artifacts", tmp_path / "downloaded")
    base = project.results()["test_case"]["commit"]
    project.repo.commit({"app.py": "moved on\n"})
    project.suite(
        agent={"type": "claude-code", "config": {"prompt": "Other."}}, evaluators=limit(2)
    )

    project.run("--yb-rescore", downloaded).assert_outcomes(passed=1)

    results = project.results()
    assert (results["test_case"]["commit"], results["trial"]["setup"]) == (base, "command")
    assert len(calls(project)) == 1


def test_a_secret_in_the_message_cannot_be_scored_away_once_it_is_redacted(project, monkeypatch):
    monkeypatch.setenv("API_KEY", "sk-0123456789")
    evaluators = [{"name": "response", "config": {"not_matches": r"sk-\d+"}}]
    project.suite(agent=counted(project, "echo $API_KEY"), evaluators=evaluators)
    project.run().assert_outcomes(failed=1)
    result = project.run("--yb-rescore", project.last)
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*a part of the message that was not kept*"])


def test_a_timeout_that_was_the_apis_fault_cannot_be_scored_as_the_agents(project):
    conftest = """
from pytest_youbencha import Agent, AgentResult
from pytest_youbencha.agents.faults import api_fault

class Starved(Agent):
    name = "starved"
    def run(self, job):
        return AgentResult(timed_out=True, fault=api_fault("overloaded"))

def pytest_youbencha_agents():
    return [Starved]
"""
    project.write({"conftest.py": conftest})
    project.suite(agent={"type": "starved", "config": {"prompt": "Go."}})
    project.run().assert_outcomes(errors=1)
    project.run("--yb-rescore", project.last).stdout.fnmatch_lines(["*its agent did not finish*"])


def test_a_crashed_run_cannot_be_scored_into_a_pass(project):
    project.suite(agent=counted(project, "exit 1"))
    project.run()
    result = project.run("--yb-rescore", project.last)
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*its agent did not finish*"])


def test_a_calls_warnings_stay_with_its_stored_work(project):
    adapter = """
from pytest_youbencha import Agent, AgentResult

class House(Agent):
    name = "house"

    def run(self, job):
        return AgentResult(warnings=["another model answered"])

def pytest_youbencha_agents():
    return [House]
"""
    project.write({"conftest.py": adapter})
    agent = {"type": "house", "config": {"prompt": "Go."}}
    for evaluators in (["git-diff"], STRICT, STRICT):
        project.suite(agent=agent, evaluators=evaluators)
        project.run("--yb-resume").stdout.fnmatch_lines(["*another model answered"])
    assert [results["trial"]["reused"] for results in project.all_results()] == [False, True, True]


def judged_by(project, name, assertion="It is fine."):
    """A judge that notes each of its calls in `.judged`, and costs $2."""
    reply = json.dumps({"status": "passed", "metrics": {"fine": 1}, "reasons": {"fine": "It is."}})
    note = f"echo {name} >> {project.path}/.judged; "
    script = f"""{note}echo '{{"cost_usd": 2}}' > "$YB_USAGE_FILE"; echo '{reply}'"""
    judge = {"command": "sh", "args": ["-c", script], "reports_usage": True}
    config = {"type": "command", "config": judge, "assertions": {"fine": assertion}}
    return {"name": f"agentic-judge:{name}", "config": config}


def test_scoring_again_asks_only_the_judges_whose_own_inputs_have_changed(project):
    agent, judged = counted(project, usd=1), project.path / ".judged"
    project.suite(agent=agent, evaluators=[judged_by(project, "a"), judged_by(project, "b")])
    project.run(*RESUME).assert_outcomes(passed=1)
    first = project.check("agentic-judge:a")
    edited = [judged_by(project, "a"), judged_by(project, "b", "It is good."), *limit(0)]
    project.suite(agent=agent, evaluators=edited)

    result = project.run(*RESUME)

    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*spent $2.00;*"])
    assert sorted(judged.read_text().split()) == ["a", "b", "b"]
    assert project.check("agentic-judge:a") == first
    assert first["artifacts"]
    assert all((project.last / artifact["path"]).exists() for artifact in first["artifacts"])


def test_a_judge_is_not_asked_again_because_another_gave_no_verdict(project):
    broken = judged_by(project, "broken")
    arguments = broken["config"]["config"]["args"]
    arguments[1] = f"test -e {project.path}/.mended || exit 1; {arguments[1]}"
    project.suite(agent=counted(project), evaluators=[judged_by(project, "sound"), broken])
    project.run(*RESUME).assert_outcomes(errors=1)
    (project.path / ".mended").touch()

    project.run(*RESUME).assert_outcomes(passed=1)

    assert (project.path / ".judged").read_text().split() == ["sound", "broken"]
    assert len(calls(project)) == 1
