import json
import shutil

import pytest
import yaml

from tests.cli.support import results_in
from tests.support.project import shell
from tests.support.repos import Repo

SUITE = "suites/demo/suite.yaml"


def at_most(files):
    return [{"name": "git-diff", "config": {"assertions": {"max_files_changed": files}}}]


@pytest.fixture
def failed_run(project, yb):
    """Its agent counts its calls."""
    agent = shell(f"echo y = 2 >> app.py; echo call >> '{project.path}/calls'")
    project.suite(agent=agent, evaluators=at_most(0))
    said = yb("run", "-c", SUITE)
    project.suite(agent=agent, evaluators=at_most(1))
    yield said.text.partition("with no agent: yb eval --from ")[2].splitlines()[0]
    assert (project.path / "calls").read_text() == "call\n"


@pytest.fixture
def score(project, yb):
    def run(file="eval.yaml", **keys):
        project.write({file: yaml.safe_dump({"evaluators": ["git-diff"], **keys})})
        return yb("eval", "-c", file)

    return run


def changed(project):
    results = results_in(project.path / ".youbencha-eval")[-1]
    return results["evaluators"][0]["metrics"]["changed_files"]


def test_the_command_that_a_failure_prints_scores_it_with_todays_checks(project, yb, failed_run):
    project.write(
        {"tox.ini": "[pytest]\nyoubencha_summary = run.json\nyoubencha_baseline = main.json\n"}
    )
    assert yb("eval", "--from", failed_run).code == 0
    assert project.results()["trial"]["rescored"]
    assert not (project.path / "run.json").exists()


def test_artifacts_from_ci_are_scored_from_any_folder_of_the_project(
    project, yb, failed_run, tmp_path, monkeypatch
):
    shutil.move(f"{failed_run}/artifacts", tmp_path / "download")
    monkeypatch.chdir("suites")
    assert yb("eval", "--from", tmp_path / "download").code == 0
    assert yb("eval", "--from", tmp_path / "download/results.json").code == 0


def test_a_suite_that_has_moved_is_named_with_c(project, yb, failed_run):
    (project.path / "suites").rename("moved")
    lost = yb("eval", "--from", failed_run)
    assert (lost.code, "name the suite with -c" in lost.text) == (2, True)
    assert yb("eval", "--from", failed_run, "-c", "moved/demo/suite.yaml").code == 0


def test_a_suite_alone_is_refused_because_its_agent_would_run(project, yb):
    project.suite()
    said = yb("eval", "-c", SUITE)
    assert (said.code, "yb run" in said.text, project.run_folders()) == (2, True, [])


@pytest.mark.parametrize("content", [None, "{", "[]", '{"test_case": 1}'])
def test_what_is_no_finished_trial_is_refused(project, yb, content):
    project.write({"run/results.json" if content else "run/other": content or ""})
    said = yb("eval", "--from", "run")
    assert (said.code, "results.json" in said.text) == (2, True)


def test_a_work_tree_is_scored_against_its_head_and_left_as_it_was(project, score):
    repo = Repo(project.path, {"a.py": "a\n", "b.py": "b\n", "tox.ini": "[pytest]\n"})
    repo.commit({".gitignore": "*.log\neval.yaml\n"})
    project.write({"a.py": "changed\n", "b.py": None, "new.py": "new\n", "noise.log": "x"})
    before = repo.git("status", "--porcelain")
    assert score(directory=".", evaluators=at_most(2)).code == 1
    assert changed(project) == ["a.py", "b.py", "new.py"]
    assert score(directory=".", evaluators=at_most(3)).code == 0
    assert repo.git("status", "--porcelain") == before


def test_a_folder_inside_a_repository_is_scored_against_what_head_has_there(project, score):
    repo = Repo("mono", {"lib/a.py": "a\n", "lib/b.py": "b\n", "other.py": "o\n"})
    project.write({"mono/lib/a.py": "changed\n", "mono/other.py": "changed\n"})
    assert score(directory=f"{repo.path}/lib").code == 0
    assert changed(project) == ["a.py"]


def test_base_counts_the_commits_of_a_branch_and_not_those_of_the_base(project, score):
    repo = Repo("work", {"a.py": "a\n"})
    repo.branch("agent", {"feature.py": "f\n"})
    repo.commit({"later.py": "l\n"})
    repo.git("checkout", "-q", "agent")
    assert score(directory="work", base="main").code == 0
    assert changed(project) == ["feature.py"]


def test_a_plain_folder_has_every_file_added_and_says_so(project, score):
    project.write({"out/a.py": "a\n", "out/b.py": "b\n"})
    assert "every file in it counts as added" in score(directory="out").text
    assert changed(project) == ["a.py", "b.py"]


def test_expected_diff_compares_the_change_from_a_base_folder(project, score):
    start = "x = 1\n"
    project.write(
        {"was/a.py": start, "is/a.py": f"{start}y = 2\n", "ideal/a.py": f"{start}y = 2\nz = 3\n"}
    )
    keys = {"directory": "is", "expected_directory": "ideal", "evaluators": ["expected-diff"]}
    assert score(base="was", **keys).code == 1
    [results] = results_in(project.path / ".youbencha-eval")
    assert results["evaluators"][0]["metrics"]["change_similarity"] == pytest.approx(2 / 3, 1e-3)


def test_post_hooks_run_and_output_dir_comes_from_the_file_and_else_from_the_rc(project, score):
    project.write({"evals/out/a.py": "a\n", ".youbencharc": "output_dir: from-rc\n"})
    hooks = [{"name": "database", "config": {"output_path": "history.jsonl"}}]
    assert score("evals/e.yaml", name="Mine", directory="out", post_evaluation=hooks).code == 0
    assert json.loads((project.path / "history.jsonl").read_text())["test_case"]["name"] == "Mine"
    assert score("evals/e.yaml", directory="out", output_dir="from-file").code == 0
    assert [len(project.run_folders(name)) for name in ("from-rc", "from-file")] == [1, 1]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"directory": "gone"}, "eval.yaml:1: directory: there is no folder 'gone'"),
        ({"directory": ".", "base": "gone"}, "eval.yaml:1: base: 'gone' is neither"),
        ({"directory": ".", "evaluators": ["expected-diff"]}, "needs 'expected_directory'"),
    ],
)
def test_a_mistake_in_the_file_is_named(score, keys, words):
    said = score(**keys)
    assert (said.code, words in said.text) == (2, True)
