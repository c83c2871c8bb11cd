"""A task's own files, and another variant's, are nowhere that the agent can look."""

import subprocess

import pytest
import yaml

from pytest_youbencha.core.trial import CopyIn, Variant
from pytest_youbencha.workspace.start import Start
from tests.environments.support import use_backend
from tests.support.git_server import GitServer
from tests.support.project import shell
from tests.support.repos import Repo, write_files
from tests.support.sandboxes import ISOLATED
from tests.workspace.support import ALLOW_LOOPBACK, changed, contents, said, sh

SOURCE = {"app.py": "x = 1\n", "tests/test_app.py": "def test_app(): pass\n"}
FIX = {"app.py": "x = 'the answer'\n"}
OLD_RULES = "".join(f"An old secret rule, number {number}.\n" for number in range(9))


def within_reach(checkout):
    """The bytes of every file, and of every object that git has there, reachable or not."""
    every_object = ["git", "cat-file", "--batch-all-objects", "--batch"]
    objects = subprocess.run(every_object, cwd=checkout, capture_output=True, check=True).stdout
    files = [file.read_bytes() for file in checkout.rglob("*") if file.is_file()]
    return b"\n".join([objects, *files])


def checkout_of(project):
    path = project.last / "src-modified"
    assert sh(path, "git fsck --strict --unreachable --no-progress") == ""
    return path


def facets(project):
    return [name for name in project.results()["trial"]["identity"] if name.startswith("tree ")]


def suite_text(**keys):
    defaults = {"sandbox": "none", "agent": shell("git status --short"), "evaluators": ["git-diff"]}
    return yaml.safe_dump(defaults | {"expected_source": "patch", "expected": "fix.patch"} | keys)


@pytest.fixture
def own(project):
    """The project itself is the repository under test."""
    return Repo(project.path, SOURCE)


@pytest.mark.parametrize("folder", ["suites/demo/", ""])
def test_a_committed_suite_and_its_patch_go_and_the_source_beside_them_stays(project, own, folder):
    repo = "../.." if folder else "."
    files = {f"{folder}a.suite.yaml": suite_text(repo=repo), f"{folder}fix.patch": own.patch(FIX)}
    own.commit(files, "Add a task whose fix is the answer")
    project.run(path=f"{folder}a.suite.yaml").assert_outcomes(passed=1)
    assert (said(project), changed(project)) == ("", [])
    assert contents(checkout_of(project)).keys() == SOURCE.keys()
    assert b"the answer" not in within_reach(checkout_of(project))
    assert facets(project) == ["tree without answers"]


def test_copies_earlier_versions_and_other_tasks_go_from_the_tree_and_history(project, own):
    patch = own.patch(FIX)
    own.commit({"drafts/first.txt": own.patch({"app.py": "x = 'the answer, nearly'\n"})}, "Draft")
    own.git("mv", "drafts/first.txt", "fix.patch")
    own.commit({}, "Move the answer")
    own.commit({"app.py": "x = 0\n"}, "Break")
    own.commit({"app.py": "x = 1\n"}, "Mend")
    hidden = {"command": "sh $SUITE_DIR/check.sh", "tests_patch": "hidden.patch"}
    kept = {"patches/dep.patch": own.patch({"dep.py": "y = 2\n"}), "ci.yaml": "evaluators: 1\n"}
    own.commit(
        {
            **kept,
            "fix.patch": patch,
            "a.suite.yaml": suite_text(repo=".", history=9),
            "notes/backup.txt": patch,
            "notes/mailed.diff": f"From: me\n\n{patch}".replace("\n", "\r\n"),
            "evals/b.yaml": suite_text(evaluators=[{"name": "tests", "config": hidden}]),
            "evals/fix.patch": own.patch({"b.py": "the answer of another task\n"}),
            "evals/hidden.patch": own.patch({"test_b.py": "the answer of another task\n"}),
            "evals/check.sh": "grep 'the answer' b.py\n",
            ".ber/bench/tasks/1/prompt.md": "the answer\n",
            "results/run-1/.youbencha.lock": "{}\n",
            "results/run-1/src-modified/app.py": FIX["app.py"],
            "paid/yb-store.json": "{}\n",
            "paid/trials/1/git-diff.patch.masked": "the answer\n",
        },
        "Add much",
    )
    project.run(path="a.suite.yaml").assert_outcomes(passed=1)
    checkout = checkout_of(project)
    assert contents(checkout).keys() == {*SOURCE, *kept}
    assert b"the answer" not in within_reach(checkout)
    subjects = ["Add much", "Mend", "Break", "Update", "Update", "Start"]
    assert sh(checkout, "git log --format=%s").splitlines() == subjects
    assert sh(checkout, "git show @~2:app.py; git log -1 --format=%an @~2") == "x = 0\ntest"


def test_a_script_that_checks_the_answer_goes_and_the_tests_still_have_it(project, own):
    tests = {"name": "tests", "config": {"command": "sh $SUITE_DIR/check.sh"}}
    agent = shell("ls suites/demo; echo \"x = 'the ans''wer'\" | sed \"s/''//\" > app.py")
    project.suite(repo="../..", agent=agent, evaluators=[tests])
    own.commit({"suites/demo/check.sh": "grep -q 'the answer' app.py\n", "suites/demo/README": ""})
    project.run().assert_outcomes(passed=1)
    assert (said(project), facets(project)) == ("README", ["tree without answers"])


def test_the_project_is_known_by_its_commits_when_the_repository_is_a_url(project, own):
    own.commit({"suites/demo/suite.yaml": "an earlier version with the answer: [\n"})
    with GitServer(own.path) as server:
        project.suite(repo=server.repo_url)
        project.run(*ALLOW_LOOPBACK).assert_outcomes(passed=1)
    assert contents(checkout_of(project)).keys() == SOURCE.keys()
    assert facets(project) == []


def test_another_repository_keeps_its_commit_and_its_files_of_the_same_name(project, own):
    repo = project.make_repo({**SOURCE, "suites/demo/suite.yaml": "its: own\n"})
    project.write({"suites/demo/fix.patch": repo.patch(FIX)})
    project.suite(expected_source="patch", expected="fix.patch")
    project.run().assert_outcomes(passed=1)
    assert sh(checkout_of(project), "git rev-parse HEAD") == repo.git("rev-parse", "HEAD")
    assert facets(project) == []


def test_a_patch_with_the_lines_of_a_reference_branch_goes(project):
    repo = project.make_repo(SOURCE)
    repo.commit({"proposal.patch": repo.patch(FIX)})
    repo.branch("fix", FIX)
    project.suite(expected_source="branch", expected="fix")
    project.run().assert_outcomes(passed=1)
    assert b"the answer" not in within_reach(checkout_of(project))


@pytest.mark.parametrize("how", ["copy_in", "against"])
def test_a_suite_among_the_skills_is_not_copied_in(project, own, how):
    skill, base = ".claude/skills/areas", own.git("rev-parse", "HEAD")
    keys = {"copy_in": [".claude/skills"]} if how == "copy_in" else {"attempts": 3}
    own.commit(
        {
            f"{skill}/SKILL.md": "Be brief.\n",
            f"{skill}/evals/a.yaml": suite_text(repo="../../../..", commit=base, **keys),
            f"{skill}/evals/fix.patch": own.patch({"app.py": "x = 'the answer, at first'\n"}),
        }
    )
    project.write({f"{skill}/SKILL.md": "Be bold.\n", f"{skill}/evals/fix.patch": own.patch(FIX)})
    project.run(*["--yb-against", "HEAD"] * (how == "against"), path=f"{skill}/evals/a.yaml")
    assert len(project.run_folders()) >= 1 + (how == "against")
    for folder in project.run_folders():
        assert contents(folder / "src-modified").keys() == {*SOURCE, f"{skill}/SKILL.md"}
        assert b"the answer" not in within_reach(folder / "src-modified")
    assert facets(project) == ["tree without answers"]


def test_a_start_patch_that_the_reference_undoes_leaves_no_commit_before_it(project):
    repo = project.make_repo(SOURCE | FIX)
    bug = repo.patch(SOURCE)
    project.write({"suites/demo/bug.patch": bug})
    project.write({"suites/demo/fix.patch": Repo(project.path / ".other", SOURCE).patch(FIX)})
    project.suite(start_patch="bug.patch", expected_source="patch", expected="fix.patch")
    project.run().assert_outcomes(passed=1)
    assert b"the answer" not in within_reach(checkout_of(project))
    assert facets(project) == ["tree without answers"]


@pytest.mark.parametrize("backend", ISOLATED)
def test_a_sandbox_and_its_image_get_no_answer(project, own, backend, monkeypatch):
    sandbox = use_backend(backend, project, monkeypatch)
    look = "grep -rl 'the ans[w]er' /workspace; git log -p | grep 'the ans[w]er'; cat app.py"
    text = suite_text(repo="../..", sandbox=sandbox, agent=shell(look))
    own.commit({"suites/demo/suite.yaml": text, "suites/demo/fix.patch": own.patch(FIX)})
    project.run().assert_outcomes(passed=1)
    assert said(project) == "x = 1"


@pytest.mark.parametrize("history", [0, 9])
@pytest.mark.parametrize("kind", ["removes", "replaces"])
def test_a_variant_leaves_no_trace_of_the_files_that_it_replaces(run, tmp_path, kind, history):
    repo = Repo(tmp_path / "source", {"app.py": "x = 1\n", "RULES.txt": OLD_RULES})
    repo.git("mv", "RULES.txt", "AGENTS.md")
    repo.commit({"AGENTS.md": f"{OLD_RULES}One more.\n", "app.py": "x = 2\n"}, "Rename")
    repo.branch("side", {"pkg/AGENTS.md": "A nested secret rule.\n", "side.py": ""}, "Side")
    repo.commit({"app.py": "x = 3\n"}, "Main")
    repo.git("merge", "-q", "-m", "Merge", "side")
    repo.commit({"AGENTS.md": "Today's secret rule.\n"}, "Add a secret rule")
    write_files(tmp_path, {"mine.md": "Mine.\n", "start.patch": repo.patch({"new.py": "y = 1\n"})})
    copies = (CopyIn(tmp_path / "mine.md", "AGENTS.md"),) * (kind == "replaces")
    variant = Variant("mine", remove=("AGENTS.md",), copy_in=copies)
    start = Start(variant=variant, start_patch=tmp_path / "start.patch")

    path = run.workspace(repo.path, start=start, history=history).path

    assert b"secret rule" not in within_reach(path)
    assert sh(path, "git status --short; git fsck --strict --unreachable; git reflog --all") == ""
    assert sh(path, "git show --format= --name-only") == "new.py"
    assert sh(path, "git rev-list --count HEAD") == ("7" if history else "2")
    assert sh(path, "git rev-list --count --merges HEAD") == ("1" if history else "0")
    assert sh(path, "cat AGENTS.md || true") == ("Mine." if copies else "")


@pytest.mark.parametrize(
    "setup", ["mkdir data; cat AGENTS.md > data/rules || true", "echo A secret rule > CLAUDE.md"]
)
def test_an_environment_does_not_carry_a_variants_files_to_another(project, setup):
    project.make_repo({**SOURCE, "AGENTS.md": OLD_RULES, "deps.lock": ""})
    project.suite(
        environment={"setup": setup, "inputs": ["deps.lock"]},
        variants={"full": {}, "bare": {"remove": ["AGENTS.md", "CLAUDE.md"]}},
        agent=shell("grep -rl 'secret rul[e]' . --exclude-dir=.git | grep -v '^./AGENTS' | wc -l"),
    )
    for name, found in (("full", "1"), ("bare", "0")):
        project.run("-k", name).assert_outcomes(passed=1)
        assert said(project) == found
