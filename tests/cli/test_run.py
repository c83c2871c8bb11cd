import json
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support.bench import BenchProject
from tests.support.project import shell
from tests.support.repos import Repo

SUITE = "suites/demo/suite.yaml"
EDIT = shell("echo y = 2 >> app.py")
NO_CHANGE = [{"name": "git-diff", "config": {"assertions": {"max_files_changed": 0}}}]
FIRST_ATTEMPT_FAILS = shell('[ "$YB_ATTEMPT" = 2 ] || echo y >> app.py')


def script(command):
    return [{"name": "script", "config": {"command": command}}]


def test_a_passing_suite_exits_0_and_tells_each_stage_in_order(project, yb):
    project.suite(agent=EDIT, pre_execution=script("true"), post_evaluation=script("true"))
    said = yb("run", "-c", SUITE)
    assert said.code == 0
    labels = [line[2:13].strip() for line in said.text.splitlines() if line.startswith("  ")]
    assert labels == [
        *("workspace", "checkout", "pre hooks", "agent", "checks", "post hooks", "ok", "passed")
    ]
    assert f"{project.last.name}/artifacts/results.json" in said.text
    assert said.text.endswith("1 trial: 1 passed\n")


@pytest.mark.parametrize(
    ("keys", "code", "words"),
    [
        ({"agent": EDIT, "evaluators": NO_CHANGE}, 1, "files_changed 1 > max_files_changed 0"),
        ({"evaluators": [{"name": "git-dif"}]}, 2, "Did you mean 'git-diff'?"),
        ({"agent": shell("echo out of luck >&2; exit 9")}, 3, "out of luck"),
        ({"pre_execution": script("false")}, 3, "pre-execution hook failed"),
        ({"agent": shell("sleep 60"), "timeout": "1500ms"}, 4, "time ran out"),
        ({"repo": "nowhere"}, 5, "clone failed"),
        ({"post_evaluation": [script("false")[0] | {"required": True}]}, 1, "`false` exited"),
    ],
)
def test_each_kind_of_ending_has_its_exit_code(project, yb, keys, code, words):
    project.suite(**keys)
    said = yb("run", "--config", SUITE)
    assert said.code == code, said.text
    assert said.text.count(words) == 1
    assert "Traceback" not in said.text


def test_an_evaluator_with_no_verdict_exits_1(project, yb):
    judge = {"type": "command", "command": "echo no idea", "assertions": {"good": "It is good."}}
    project.suite(evaluators=[{"name": "agentic-judge", "config": judge}])
    said = yb("run", "-c", SUITE)
    assert (said.code, project.results()["trial"]["failure"]) == (1, "no_verdict")


def test_several_suites_all_run_and_the_highest_code_wins(project, yb):
    project.suite("a", repo="nowhere")
    project.suite("b", agent=EDIT, evaluators=NO_CHANGE)
    project.suite("c")
    said = yb("run", "suites")
    assert said.code == 5
    assert said.text.endswith("3 trials: 1 with no verdict, 1 failed, 1 passed\n")


@pytest.mark.parametrize(("floor", "code"), [(0.5, 0), (0.9, 1)])
def test_under_a_gate_the_gate_decides(project, yb, floor, code):
    project.suite(agent=FIRST_ATTEMPT_FAILS, evaluators=NO_CHANGE, attempts=2, min_pass_rate=floor)
    assert yb("run", "-c", SUITE).code == code


def test_a_failure_that_a_conftest_excuses_is_still_not_0(project, yb):
    project.suite(agent=EDIT, evaluators=NO_CHANGE)
    project.write(
        {"conftest.py": "def pytest_itemcollected(item):\n    item.add_marker('xfail')\n"}
    )
    assert yb("run", "-c", SUITE).code == 1


def test_a_run_in_which_nothing_ran_is_never_0(project, yb):
    project.suite()
    deselected = yb("run", "-c", SUITE, "-k", "other")
    assert (deselected.code, "No trial ran" in deselected.text) == (2, True)
    project.write({"conftest.py": "def pytest_itemcollected(item):\n    item.add_marker('skip')\n"})
    skipped = yb("run", "-c", SUITE)
    assert (skipped.code, "No trial ran" in skipped.text) == (1, True)


def test_a_shard_that_is_dealt_nothing_exits_0(project, yb):
    project.suite()
    assert yb("run", "-c", SUITE, "--yb-shard", "2/2").code == 0
    assert not project.run_folders()


def test_a_fixture_that_fails_before_the_trial_is_shown_as_pytest_reports_it(project, yb):
    project.suite()
    project.write(
        {
            "conftest.py": "import pytest\n@pytest.fixture(autouse=True)\n"
            "def early():\n    raise RuntimeError('in the setup')\n"
        }
    )
    said = yb("run", "-c", SUITE)
    assert (said.code, said.text.count("RuntimeError: in the setup")) == (3, 2)


def test_a_fixture_that_fails_after_the_trial_is_shown_and_is_not_0(project, yb):
    project.suite()
    project.write(
        {
            "conftest.py": "import pytest\n@pytest.fixture(autouse=True)\n"
            "def late():\n    yield\n    raise RuntimeError('in the teardown')\n"
        }
    )
    said = yb("run", "-c", SUITE)
    assert (said.code, "RuntimeError: in the teardown" in said.text) == (1, True)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ((), "Name a file or folder"),
        (("-c", "missing.yaml"), "there is no file or folder 'missing.yaml'"),
        (("-c", SUITE, "-t", "soon"), "soon"),
        (("-c", SUITE, "--no-such-option"), "--no-such-option"),
        (("-c", SUITE, "--yb-baseline", "gone.json"), "gone.json"),
    ],
)
def test_a_wrong_command_line_exits_2_and_runs_nothing(project, yb, args, words):
    project.suite()
    said = yb("run", *args)
    assert (said.code, words in said.text, project.run_folders()) == (2, True, [])


def test_an_unknown_command_gets_a_guess(yb):
    said = yb("valdate")
    assert (said.code, "Did you mean 'validate'?" in said.text) == (2, True)


def test_workspace_options_move_the_run_folder_and_keep_only_its_artifacts(project, yb):
    project.suite(agent=EDIT)
    assert yb("run", "-c", SUITE, "-w", "my work", "-d").code == 0
    [folder] = project.run_folders("my work")
    assert (folder / "artifacts/git-diff.patch").exists()
    assert not (folder / "src-modified").exists()


def test_the_timeout_option_is_in_seconds_and_wins_over_the_suite(project, yb):
    project.suite(timeout=600_000)
    assert "timeout 7 s" in yb("run", "-c", SUITE, "-t", "7", "--dry-run").text


def test_a_dry_run_exits_0_with_no_run_folder_unless_a_file_is_invalid(project, yb):
    project.suite(agent=EDIT)
    assert yb("run", "-c", SUITE, "--dry-run").code == 0
    project.suite("broken", evaluators=[])
    assert yb("run", "-c", "suites", "--dry-run").code == 2
    assert not project.run_folders()


@pytest.mark.parametrize(
    ("level", "args", "stages", "agent_output"),
    [
        ("info", (), True, False),
        ("debug", (), True, True),
        ("warn", (), False, False),
        ("warn", ("-v",), True, True),
    ],
)
def test_log_level_and_verbose_decide_how_much_is_told(
    project, yb, level, args, stages, agent_output
):
    project.suite(agent=shell("echo thinking aloud"))
    project.write({".youbencharc": f"log_level: {level}\n"})
    text = yb("run", "-c", SUITE, *args).text
    assert ("checkout" in text, "thinking aloud" in text) == (stages, agent_output)


def test_an_unknown_key_is_told_once_with_its_line_unless_the_level_is_error(project, yb):
    project.suite(owner="platform team")
    assert yb("run", "-c", SUITE).text.count("unknown key 'owner'") == 1
    project.write({".youbencharc": "log_level: error\n"})
    assert "owner" not in yb("run", "-c", SUITE).text


@pytest.mark.parametrize("name", ["my task.yml", "task.txt", "-task"])
def test_a_suite_may_have_any_file_name(project, yb, name):
    project.suite().rename(name)
    assert yb("run", "-c", name).code == 0


def test_a_named_file_that_is_no_suite_is_an_error_even_in_a_named_folder(project, yb):
    project.suite()
    project.write({"suites/notes.yaml": ""})
    said = yb("run", "-c", "suites", "-c", "suites/notes.yaml", "--dry-run")
    assert (said.code, "notes.yaml" in said.text) == (2, True)


def test_settings_meant_for_unit_tests_do_not_derail_a_run(project, yb):
    project.suite("a", agent=EDIT, evaluators=NO_CHANGE)
    project.suite("b")
    project.write(
        {
            "tox.ini": "[pytest]\naddopts = --cov=app -x tests --yb-workspace-dir kept\n"
            "  -p no:youbencha\n"
            "testpaths = tests\nfilterwarnings = error\n",
            "tests/conftest.py": "import not_installed_here\n",
            "suites/test_python.py": "import not_installed_here\n",
        }
    )
    said = yb("run", "suites")
    assert said.text.endswith("2 trials: 1 failed, 1 passed\n")
    assert len(project.run_folders("kept")) == 2


def test_what_the_project_deselects_stays_out_of_a_folder_but_runs_when_named(project, yb):
    project.suite("cheap")
    project.suite("dear", tags=["dear"])
    project.write({"tox.ini": "[pytest]\naddopts = -m 'not dear'\n"})
    assert "::dear" not in yb("run", "suites", "--dry-run").text
    assert "::dear" in yb("run", "suites/dear/suite.yaml", "--dry-run").text


def test_a_conftest_that_cannot_load_exits_2_with_a_way_round(project, yb):
    project.suite()
    project.write({"conftest.py": "import pytest_youbencha, not_installed_here\n"})
    said = yb("run", "-c", SUITE)
    assert (said.code, "not_installed_here" in said.text) == (2, True)
    assert yb("run", "-c", SUITE, "--noconftest").code == 0
    assert "--noconftest" in said.text


@pytest.mark.parametrize(("more", "code"), [("", 0), ("def pytest_youbencha_agents(): ...\n", 2)])
def test_berbench_tasks_do_without_a_conftest_that_only_the_unit_tests_need(
    project, yb, more, code
):
    bench = BenchProject(project.path)
    bench.cheap_task()
    bench.evaluation({"tool": "reference"})
    project.write({"conftest.py": f"import not_installed_here\n{more}"})
    ran = yb("run", ".ber/bench", "--yb-sandbox=none")
    assert (ran.code, "not_installed_here" in ran.text) == (code, True)
    assert yb("task", "validate", "--all", "--sandbox=none").code == code


def test_other_options_reach_pytest_and_its_workers(project):
    project.suite(agent=EDIT).rename("task.txt")
    ended = project.yb(
        "run", "task.txt", "-n2", "-kattempt", "--yb-attempts", "2", "--junitxml=junit.xml"
    )
    assert ended.ret == 0
    assert [row.outcome for row in project.rows()] == ["passed"] * 4
    assert ended.outlines[-1] == "2 trials: 2 passed"


def test_a_berbench_evaluation_runs_and_its_trial_can_be_scored_again(project, yb, evaluation):
    assert yb("run", "-c", evaluation, "--yb-sandbox", "none").code == 1
    [folder] = project.run_folders()
    said = yb("eval", "--from", folder, "--yb-sandbox", "none")
    assert said.code == 1
    assert project.results()["trial"]["rescored"]


def test_sigterm_ends_a_run_with_3_and_its_results(project):
    project.suite(agent=shell(f"touch '{project.path}/started'; sleep 60"))
    command = [sys.executable, "-m", "pytest_youbencha.cli.main", "run", "-c", SUITE]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while not os.path.exists("started") and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        output, _ = process.communicate(timeout=50)
    assert (process.returncode, "Traceback" in output) == (3, False)
    assert json.loads(project.artifact("results.json"))["trial"]["failure"] == "interrupted"


def test_a_trial_is_finished_though_nobody_reads_the_output_any_more(project):
    project.suite(agent=EDIT)
    command = [sys.executable, "-m", "pytest_youbencha.cli.main", "run", "-c", SUITE]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.close()
    assert project.results()["trial"]["outcome"] == "passed"


def test_a_store_outside_the_project_does_not_move_its_root(project, yb, tmp_path):
    project.suite()
    (project.path / "tox.ini").unlink()
    assert yb("run", "-c", SUITE, "--yb-store", tmp_path).code == 0
    assert project.results()["trial"]["id"] == f"{SUITE}::demo"


def test_a_run_that_is_refused_counts_no_trial(project, yb):
    project.suite(agent=EDIT)
    Repo(project.path, {"AGENTS.md": "Old.\n"})
    project.write({"AGENTS.md": "New.\n"})
    said = yb("run", "-c", SUITE, "--yb-against", "HEAD")
    assert (said.code, "attempts a task (--yb-attempts)" in said.text) == (2, True)
    assert said.text.endswith("No trial ran, and nothing was paid for.\n")
