"""Tasks are dropped, restored, listed, selected and added to."""

# ruff: noqa: F811

import json
import shutil

import pytest

from pytest_youbencha.authoring.harvest import since
from tests.authoring.test_harvest_command import bench, fix, harvest, tasks  # noqa: F401
from tests.support.bench import CLAUDE, BenchProject
from tests.support.repos import git, write_files


def commit_tasks(bench):
    bench.repo.git("add", "-A", ".ber")
    bench.repo.git("commit", "-qm", "Tasks")


def rejections(bench):
    changes = json.loads(bench.yb("scan", "--json").output)
    return {change["commit"][:8]: change["rejected"] for change in changes}


def listed(bench, *args):
    return json.loads(bench.yb("list", "--json", *args).output)


@pytest.fixture
def made(bench, fix):
    """The id of a task that was made of the project's one fix."""
    name = fix("a")
    bench.folder.mkdir()
    bench.config()
    assert bench.yb("create", "--commit", name).exit_code == 0
    return name


def test_a_task_that_is_removed_with_git_rm_is_not_harvested_again(bench, fix):
    older, removed = fix("a", "2024-01-01"), fix("b")
    harvest(bench, "--count", 1)
    commit_tasks(bench)
    bench.repo.git("rm", "-rq", f".ber/bench/tasks/{removed}")

    result = harvest(bench, "--count", 2)

    assert tasks(bench) == {older}
    assert "-1  its task was removed (`yb task restore` brings it back)" in result.output


def test_a_drop_is_recorded_with_the_project(bench, made, tmp_path, monkeypatch):
    why = 'asks for "-0"\nand more'
    assert bench.yb("drop", f".ber/bench/tasks/{made}/", "--why", why).exit_code == 0
    commit_tasks(bench)
    git(tmp_path, "clone", "-q", bench.path, "other")
    monkeypatch.chdir(tmp_path / "other")

    assert tasks(bench) == set()
    assert "was removed" in rejections(bench)[made]
    assert [(each["task"], each["why"]) for each in listed(bench)["removed"]] == [(made, why)]
    assert "1 task was removed" in bench.yb("list").output


def test_a_dropped_task_is_restored_with_edits_that_were_never_committed(bench, made):
    (prompt := bench.folder / "tasks" / made / "prompt.md").write_text("Paid for\n")
    bench.yb("drop", made)

    assert bench.yb("restore", made).output == f"restored {made}\n"

    assert (prompt.read_text(), listed(bench)["removed"]) == ("Paid for\n", [])


def test_a_task_that_was_deleted_before_any_commit_stays_away_until_it_is_restored(bench, made):
    shutil.rmtree(bench.folder / "tasks" / made)
    assert "was removed" in rejections(bench)[made]

    assert f"yb task create --commit {made}" in bench.yb("restore", made).output

    assert rejections(bench)[made] is None


@pytest.mark.parametrize("is_committed", [False, True])
def test_git_tells_of_a_task_that_no_ledger_lists(bench, made, is_committed):
    (bench.folder / "ledger.jsonl").unlink()
    folder = bench.folder / "tasks" / made
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    commit_tasks(bench)
    shutil.rmtree(folder)
    if is_committed:
        commit_tasks(bench)
    assert "was removed" in rejections(bench)[made]

    bench.yb("restore", made)

    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    assert bench.repo.git("diff", "--cached") == ""


def test_deleting_the_whole_project_starts_afresh(bench, made):
    commit_tasks(bench)
    shutil.rmtree(bench.path / ".ber")
    commit_tasks(bench)
    bench.config()
    commit_tasks(bench)

    assert rejections(bench)[made] is None


def test_a_renamed_task_is_not_a_removed_one(bench, made):
    commit_tasks(bench)
    (bench.folder / "tasks" / made).rename(bench.folder / "tasks" / "better-name")

    assert listed(bench)["removed"] == []


def test_a_backport_of_a_dropped_fix_stays_away_too(bench, made, fix):
    bench.yb("drop", made)
    bench.repo.git("revert", "--no-edit", made)
    again = fix("a", "2025-06-01")

    assert "was removed" in rejections(bench)[again]


def test_one_unknown_id_drops_nothing_and_a_broken_task_can_be_dropped(bench, made):
    (bench.folder / "tasks" / made / "task.yaml").write_text("source: [")

    result = bench.yb("drop", made, "nope")

    assert (result.exit_code, tasks(bench)) == (2, {made})
    assert "unknown task 'nope'" in result.output
    assert (bench.yb("drop", made).exit_code, tasks(bench)) == (0, set())
    assert "was removed" in rejections(bench)[made]


def test_a_ledger_is_read_as_saved_and_a_conflict_in_it_is_named(bench, made):
    bench.yb("drop", made)
    text = (file := bench.folder / "ledger.jsonl").read_text()
    file.write_bytes((text * 2).replace("\n", "\r\n").encode("utf-8-sig"))
    assert len(listed(bench)["removed"]) == 1

    file.write_text(f"{text}<<<<<<< HEAD\n")

    assert "ledger.jsonl:2: this line names no task" in bench.yb("scan").output


@pytest.mark.parametrize("has_ledger", [True, False])
def test_a_harvest_adds_what_was_merged_since_the_last(bench, fix, monkeypatch, has_ledger):
    monkeypatch.setattr(since, "USUAL_COUNT", 1)
    fix("old", "2023-01-01")
    first = fix("a", "2024-01-01")
    assert (harvest(bench).exit_code, tasks(bench)) == (0, {first})
    if not has_ledger:
        (bench.folder / "ledger.jsonl").unlink()
    # A branch that is merged without a merge commit keeps its dates.
    new = fix("b", "2022-01-01")
    assert (harvest(bench, "--count", 1).exit_code, tasks(bench)) == (0, {first})

    result = harvest(bench)

    assert (result.exit_code, tasks(bench)) == (0, {first, new})
    assert "1 fix was merged since the last harvest" in result.output
    commit_tasks(bench)
    assert (harvest(bench).exit_code, tasks(bench)) == (0, {first, new})
    assert bench.repo.git("status", "--porcelain", ".ber") == ""


AGENT = """
from pytest_youbencha import AgentResult, Launch, OutputParser, ProcessAgent, Tokens, Usage

class Reply(OutputParser):
    def feed(self, chunk):
        pass

    def finish(self, ended, stderr):
        return AgentResult("done", usage=Usage({"ours": Tokens(input=1_000_000, output=0)}))

class Literal(ProcessAgent):
    name = "literal"

    def launch(self, job):
        return Launch(["sed", "-i", "s/-/+/" if "plus" in job.prompt else "s/-/- 2 */", "calc.py"])

    def parser(self, job):
        return Reply()

def pytest_youbencha_agents():
    return [Literal]
"""


def test_the_list_has_what_the_store_knows(project):
    bench = BenchProject(project.path)
    bench.vouch_for(unfair := bench.real_task("unfair"))
    bench.cheap_task("fair", prompt="Use a plus")
    write_files(project.path, {"conftest.py": AGENT})
    bench.write(
        "pricing.yaml", "Pricing", {"models": {"ours": {"input": 1.5, "output": 1}}}, user=True
    )
    bench.overlay("literal", models={"ours": {"id": "ours"}})
    bench.evaluation({"tool": "literal", "model": "ours"}, attempts=2)
    project.run("--yb-sandbox", "none", path=".ber/bench").assert_outcomes(passed=2, failed=2)
    control = (
        "--yb-sandbox",
        "none",
        "--yb-agent",
        "noop",
        "--yb-attempts",
        "1",
        "-k",
        "not unfair",
    )
    project.run(*control, path=".ber/bench").assert_outcomes(failed=1)

    output = bench.yb("list").output

    date = bench.repo.git("log", "-1", "--format=%cd", "--date=format-local:%Y-%m-%d")
    rows = [line.split() for line in output.splitlines()]
    assert rows[0][:7] == ["task", "date", "files", "lines", "findings", "passed", "cost"]
    assert (rows[1][:4], rows[1][5:7]) == (["fair", date, "1", "2"], ["2/2", "(100%)"])
    assert rows[2][5:8] == ["0/2", "(0%)", "$1.50"]
    assert "\nunfair: all 2 attempts fail tests/test_calc.py::test_sum_of_two\n" in output
    assert "\nfair: all" not in output
    unfair.with_name("prompt.md").write_text("Now it says what a sum of two is.\n")
    assert [row["attempts"] for row in listed(bench)["tasks"]] == [2, 0]


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (5917, ["5917"]),
        (["b-*", 5917], ["5917", "b-1", "b-2"]),
        (["!b-1"], ["5917", "b-2"]),
        (["b-*", "!*-2"], ["b-1"]),
    ],
)
def test_an_evaluation_selects_tasks(empty, patterns, expected):
    for name in ("5917", "b-1", "b-2"):
        empty.task(name)
    empty.evaluation(CLAUDE)
    every = {trial.task.name: trial for trial in empty.load().trials}
    empty.evaluation(CLAUDE, tasks=patterns)

    assert list(empty.load().trials) == [every[name] for name in expected]


def test_a_selection_that_cannot_be_meant_is_refused(empty):
    empty.task("login")
    empty.evaluation(CLAUDE, tasks=["login", "logni"])
    assert "smoke.yaml:5: tasks[1]: unknown task 'logni'. Did you mean 'login'?" in empty.error()
    empty.evaluation(CLAUDE, tasks=["!login"])
    assert "this leaves out every task" in empty.error()
    empty.evaluation(CLAUDE, tasks=["!gone"])
    assert [cause for _, cause in empty.load().warnings] == ["'!gone' leaves out no task"]
