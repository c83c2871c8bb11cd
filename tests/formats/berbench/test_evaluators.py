"""Further checks beside a task's hidden tests, variants, and `--yb-agent` with no model."""

from pytest_youbencha.formats.berbench.evaluation import TaskFormat
from pytest_youbencha.planning.planner import Planner
from tests.support.bench import BY_GREP, CLAUDE

JUDGE = {"name": "agentic-judge", "config": {"assertions": {"tidy": "The change is tidy."}}}


def limit(files):
    return {"name": "git-diff", "config": {"assertions": {"max_files_changed": files}}}


def test_the_project_the_evaluation_and_the_task_each_add_checks(bench):
    bench.config(evaluators=[limit(9)])
    bench.evaluation(CLAUDE | {"effort": ["low", "high"]}, evaluators=[JUDGE])
    bench.task("one", evaluators=[limit(1), "expected-diff"])
    bench.task("two")
    checks = {trial.task.name: trial.task.checks for trial in bench.load().trials}
    names = ["tests", "git-diff", "agentic-judge", "git-diff-2", "expected-diff"]
    assert [check.name for check in checks["one"]] == names
    assert [check.name for check in checks["two"]] == names[:3]
    assert checks["one"][2].config["type"] == "claude-code"
    assert checks["one"][3].config == limit(1)["config"]


def test_a_new_check_keeps_a_task_valid_and_is_no_part_of_validation(bench):
    path = bench.task()
    path.write_text(path.read_text() + "evaluators: [git-diff]\n")
    bench.config(evaluators=[JUDGE])
    task, options = bench.read_task(path), bench.options()
    assert task.why_skipped() is None
    trial = Planner(options).trial(TaskFormat(task, options, "reference"))
    assert [check.name for check in trial.task.checks] == ["tests"]


def test_a_mistake_is_reported_in_the_document_that_holds_it(bench):
    bench.task()
    bench.evaluation(CLAUDE, {"tool": "codex", "model": "gpt-5.6-sol"})
    config = bench.config(evaluators=["git-dif"])
    for message in (bench.error(), bench.error(config)):
        assert "config.yaml:4: evaluators[0].name: unknown evaluator 'git-dif'" in message
    bench.config(evaluators=[JUDGE])
    assert "the judge needs a 'type' of its own" in bench.error()
    assert bench.check(config).warnings == []


def test_an_evaluators_file_is_found_beside_its_document(bench):
    bench.evaluation(CLAUDE)
    files = {"small.yaml": "name: git-diff\nconfig: {assertions: {max_files_changed: 1}}\n"}
    bench.task(files=files, evaluators=[{"file": "small.yaml"}])
    assert bench.load().trials[0].task.checks[1].config == limit(1)["config"]


def test_a_further_check_decides_and_stored_work_is_scored_by_it(project, bench):
    bench.cheap_task(tests={"tests/check.sh": f"{BY_GREP}\n"}, command="sh tests/check.sh")
    bench.evaluation({"tool": "reference"})
    run = ("--yb-sandbox", "none")
    project.run(*run, path=".ber/bench").assert_outcomes(passed=1)
    bench.config(evaluators=[limit(0)])
    project.run(*run, path=".ber/bench").assert_outcomes(failed=1)
    assert [project.check(name)["status"] for name in ("tests", "git-diff")] == ["passed", "failed"]
    assert project.results()["trial"]["rescored"]


def test_two_evaluations_that_check_one_cell_differently_are_refused(project, bench):
    bench.cheap_task()
    bench.evaluation({"tool": "reference"})
    strict = {"tools": [{"tool": "reference"}], "evaluators": [limit(0)]}
    bench.write("evaluations/strict.yaml", "Evaluation", strict)
    done = project.run("--yb-sandbox", "none", path=".ber/bench")
    assert (done.ret, project.run_folders()) == (1, [])
    done.stdout.fnmatch_lines(["*strict.yaml*other checks or files than*smoke.yaml*"])


def test_an_evaluation_takes_variants(bench):
    bench.task()
    (bench.path / "AGENTS.md").write_text("Rules.")
    bench.evaluation(CLAUDE, variants={"bare": {}, "ruled": {"copy_in": "AGENTS.md"}})
    ruled = bench.setups()["claude-code-sonnet-5-ruled"].variant
    assert (ruled.control, ruled.copy_in[0].target) == ("claude-code-sonnet-5-bare", "AGENTS.md")


def test_an_agent_on_the_command_line_needs_no_edit_to_find_a_model(bench):
    bench.task()
    bench.evaluation({"tool": "reference"})
    assert list(bench.setups(agent="claude-code")) == ["claude-code-sonnet-5"]
    assert any("runs with sonnet-5" in note for note in bench.load(agent="claude-code").notes)
    usual = {"model": "claude-opus-5"}
    assert list(bench.setups(agent="claude-code", defaults=usual)) == ["claude-code-opus-5"]
    assert list(bench.setups(agent="codex", defaults=usual)) == ["codex-gpt-5.6-sol"]
    assert list(bench.setups(agent="opencode", model="a/b")) == ["opencode-a--b"]
    # The same cells as the other evaluation's are paid for once.
    bench.write("evaluations/real.yaml", "Evaluation", {"tools": [CLAUDE | {"effort": "low"}]})
    assert list(bench.setups(agent="claude-code")) == ["claude-code-sonnet-5-low"]
