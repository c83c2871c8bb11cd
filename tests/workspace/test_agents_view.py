"""What the agent is handed, and what it must not find."""

import fcntl
import json
import re
import sys

import pytest

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.trial import CopyIn, Reference
from pytest_youbencha.workspace.run_folder import RunFolder
from pytest_youbencha.workspace.start import Start
from tests.support.git_server import GitServer
from tests.support.project import shell
from tests.support.repos import Repo, git, write_files
from tests.workspace.support import (
    ALLOW_LOOPBACK,
    cache,
    changed,
    contents,
    hook,
    message,
    said,
    sh,
    verdict,
)

BOTH = [{"name": "git-diff"}, {"name": "expected-diff"}]
ALL_OBJECTS = "git cat-file --batch-all-objects --batch-check='%(objectname)'"


@pytest.mark.parametrize("source", ["remote", "local", "bundle"])
def test_the_agent_finds_the_fix_neither_in_git_nor_in_the_run_folder(project, tmp_path, source):
    repo, seen = project.repo, tmp_path / "seen"
    base = repo.commit({"app.py": "x = 2\n"}, "Second")
    fix = repo.branch("the-fix", {"app.py": "x = 'the answer'\n"})
    repo.git("tag", "-a", "-m", "Release", "v2", fix)
    repo.git("update-ref", "refs/pull/1/head", fix)
    repo.git("bundle", "create", "-q", tmp_path / "all.bundle", "--all")
    look = "git log --all --format=%H; git reflog --all; git remote; git tag; git fsck --lost-found"
    links = "find .git -type f -links +1 -o -type l -o -name alternates"
    with GitServer(repo.path) as server:
        url = {"remote": server.repo_url, "local": repo.path, "bundle": tmp_path / "all.bundle"}
        project.suite(
            repo=str(url[source]),
            expected_source="branch",
            expected="the-fix",
            agent=shell(f"{look}; {links}; cp -R .. {seen}"),
            evaluators=BOTH,
        )
        project.run(*ALLOW_LOOPBACK)
    assert said(project) == base
    own = repo.git("rev-list", "--objects", "--no-object-names", "-n1", base)
    assert sorted(sh(seen / "src-modified", ALL_OBJECTS).split()) == sorted(own.split())
    everything = b"".join(file.read_bytes() for file in seen.rglob("*") if file.is_file())
    for clue in ("the answer", "the-fix", fix[:12], url[source], cache()):
        assert str(clue).encode() not in everything
    assert (project.last / "src-expected/app.py").read_text() == "x = 'the answer'\n"


def test_the_agents_repository_is_clean_and_can_be_committed_to(run, repo):
    repo.commit({".gitattributes": "* text eol=crlf\n", "run.sh": "#!/bin/sh\n"})
    repo.git("branch", "-m", "release/1.0")
    path = run.workspace(repo.path).path
    assert sh(path, "git status --short --branch") == "## release/1.0"
    assert sh(path, "echo a >> app.py; git commit -qam a; git gc -q; git rev-list --count @") == "2"


@pytest.mark.parametrize(("history", "subjects"), [(0, "c"), (1, "c b"), (99, "c b a Start")])
def test_history_adds_that_many_ancestors_and_no_descendant(run, repo, history, subjects):
    base = [repo.commit({"app.py": f"{name}\n"}, name) for name in "abcd"][2]
    for _ in ("cold cache", "warm cache"):
        path = run.workspace(repo.path, commit=base, history=history).path
        assert sh(path, "git log --format=%s; git fsck --unreachable").split() == subjects.split()


def test_history_follows_both_parents_of_a_merge(run, repo):
    repo.branch("side", {"side.txt": "a\n"}, "side")
    repo.commit({"main.txt": "b\n"}, "main")
    repo.git("merge", "-q", "-m", "merge", "side")
    path = run.workspace(repo.path, history=1).path
    assert sorted(sh(path, "git fsck; git log --format=%s").split()) == ["main", "merge", "side"]


def test_writing_to_the_agents_repository_harms_no_later_trial(run, repo):
    first = run.workspace(repo.path)
    sh(first.path, "for f in .git/objects/pack/*; do chmod u+w $f; echo junk > $f; done")
    assert first.capture().files == ()
    assert sh(run.workspace(repo.path).path, "git fsck; git show HEAD:app.py") == "x = 1"


def test_a_start_patch_is_one_neutral_commit_and_no_part_of_the_change(project):
    project.repo.commit({"app.py": "x = 2\n"})
    project.write({"suites/demo/bug.patch": project.repo.patch({"app.py": "x = 1\n"})})
    look = "git fsck; git status --short; git log -1 --format='%s by %an' -p | sed -n '1p;$p'"
    project.suite(start_patch="bug.patch", agent=shell(f"{look}; git rev-list --count HEAD"))
    project.run()
    assert said(project) == "Update by developer\n+x = 1\n2"
    assert changed(project) == []


def test_copy_in_replaces_files_and_whole_folders_and_is_no_part_of_the_change(project):
    old = {"AGENTS.md": "old\n", ".claude/skills/old.md": "old\n", ".gitignore": ".claude\n"}
    project.make_repo(old)
    project.repo.branch("fix", {"AGENTS.md": "the reference's\n", "app.py": "x = 1\n"})
    project.write({"AGENTS.md": "today\n", ".claude/skills/new.md": "new\n"})
    project.suite(
        copy_in=["AGENTS.md", ".claude/skills"],
        expected_source="branch",
        expected="fix",
        agent=shell("cat AGENTS.md .claude/skills/*; echo 'x = 1' > app.py"),
        evaluators=BOTH,
    )
    project.run()
    assert said(project) == "today\nnew"
    assert changed(project) == ["app.py"]
    assert project.check("expected-diff")["metrics"]["change_similarity"] == 1


def test_copy_in_follows_the_projects_links_and_never_the_checkouts(run, repo, tmp_path):
    write_files(tmp_path, {"today/a.md": "a\n", "today/.git/HEAD": "", "outside/keep": ""})
    for name, target in {"b.md": "a.md", "dangling": "nowhere", "loop": "."}.items():
        (tmp_path / "today" / name).symlink_to(target)
    start = Start(copies=[CopyIn(tmp_path / "today", "docs/keep")])
    workspace = run.workspace(repo.path, before=f"ln -s {tmp_path}/outside docs", start=start)
    workspace.copy_in()
    assert contents(workspace.path / "docs/keep") == dict.fromkeys(
        ["a.md", "b.md"], (False, b"a\n")
    )
    assert list(contents(tmp_path / "outside")) == ["keep"]


def test_the_reference_lies_on_top_of_what_hooks_did(run, repo):
    repo.commit({"app.py": "".join(f"{number}\n" for number in range(5))})
    repo.branch("fix", {"app.py": "0\n1\n2\n3\nfixed\n"})
    before = "printf '0\\nhook\\n2\\n3\\n4\\n' > app.py; echo a > made.txt"
    workspace = run.workspace(repo.path, Reference("branch", "fix"), before=before)
    assert workspace.reference.paths == ["app.py"]
    assert workspace.reference.after("app.py") == b"0\nhook\n2\n3\nfixed\n"


def test_a_hook_that_collides_with_the_reference_stops_the_trial_before_the_agent(project):
    project.repo.branch("fix", {"app.py": "x = 2\n"})
    project.suite(
        expected_source="branch",
        expected="fix",
        pre_execution=hook("echo 'x = 3' > app.py"),
        agent=shell("touch ran"),
    )
    project.run()
    assert verdict(project) == ("error", "config")
    assert "check that no hook edits the same lines" in message(project)
    assert not (project.last / "src-modified/ran").exists()


def test_starting_over_gives_the_starting_tree_and_its_dependencies_again(run, repo):
    before = "echo a > made.txt; rm hello.txt; mkdir node_modules; echo b > node_modules/b.js"
    workspace = run.workspace(repo.path, before=before)
    workspace.keep_dependencies(Deadline())
    start, files = workspace.start, contents(workspace.path)
    sh(workspace.path, "rm made.txt; echo c | tee app.py node_modules/b.js new; git commit -qam c")
    workspace.start_over(Deadline(), lambda: None)
    assert (workspace.start, contents(workspace.path)) == (start, files)
    assert sh(workspace.path, "git log --format=%s") == "Start"
    assert workspace.capture().files == ()


def test_dependencies_are_never_restored_through_a_link(run, repo, tmp_path):
    repo.commit({".gitignore": "out/\n", "lib/a.py": ""})
    before = "mkdir -p lib/out build/out; echo a > lib/out/a; echo b > build/out/b"
    workspace = run.workspace(repo.path, before=before)
    workspace.keep_dependencies(Deadline())
    outside, tree = tmp_path / "outside", tmp_path / "tree"
    outside.mkdir()
    sh(workspace.path, f"rm -r lib build/out; ln -s {outside} lib; ln -s {outside} build/out")
    workspace.lay_tree(workspace.capture().end, tree)
    workspace.restore_dependencies(tree, Deadline())
    assert (tree / "build/out/b").read_text() == "b\n"
    assert not list(outside.iterdir())


def test_evaluators_run_at_once_and_each_gets_a_tree_of_its_own(project):
    project.write({"suites/demo/start.patch": project.repo.patch({"start.txt": "a\n"})})
    project.pytester.makeconftest(
        """
        import threading
        from pytest_youbencha.evaluators.base import Evaluator
        from pytest_youbencha.results.check import Check

        together = threading.Barrier(3, timeout=60)

        class Scribble(Evaluator):
            name = "scribble"

            def evaluate(self, subject):
                together.wait()
                with subject.own_tree() as sandbox:
                    file = sandbox.site.tree / "app.py"
                    file.write_text(file.read_text() + subject.name)
                    together.wait()
                    return Check.of(file.read_text() == "new\\n" + subject.name, "")

        def pytest_youbencha_evaluators():
            return [Scribble]
        """
    )
    evaluators = [{"name": f"scribble:{name}"} for name in "abc"]
    project.suite(
        start_patch="start.patch", agent=shell("echo new > app.py"), evaluators=evaluators
    )
    project.run()
    assert verdict(project) == ("passed", None), message(project)
    assert (project.last / "src-modified/app.py").read_text() == "new\n"


@pytest.mark.parametrize("workspace_dir", [".youbencha-workspace", "suites"])
def test_the_outer_run_and_project_do_not_leak_in(project, monkeypatch, workspace_dir):
    project.make_repo({"test_inner.py": "def test_inner(): pass\n"})
    Repo(project.path)
    project.write(
        {
            "tox.ini": "[pytest]\naddopts = --strict-markers -m outer\n",
            "conftest.py": "import os\nassert 'src-modified' not in os.getcwd()\n",
        }
    )
    monkeypatch.setenv("GIT_DIR", str(project.path / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(project.path / ".git/index"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "")
    inner = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q | tail -n1"
    look = "env | grep -E '^(PYTEST_|GIT_(DIR|INDEX))'; rm -rf .git; git rev-parse --git-dir"
    project.suite(agent=shell(f"{look}; {inner}"))
    project.run("-o", "addopts=", "--yb-workspace-dir", workspace_dir)
    [folder] = project.run_folders(workspace_dir)
    log = json.loads((folder / "artifacts/youbencha.log.json").read_text())
    assert re.fullmatch(r"1 passed in \S+", log["final_message"].strip())
    assert not (project.path / ".git/index").exists()
    untracked = git(project.path, "status", "--short", "--untracked-files")
    assert "suites/demo/suite.yaml" in untracked
    assert folder.name not in untracked


@pytest.mark.parametrize("delete", [False, True])
def test_the_run_folder_has_the_documented_layout_and_keeps_its_artifacts(project, delete):
    project.repo.branch("fix", {"app.py": "x = 2\n"})
    project.suite(
        expected_source="branch", expected="fix", agent={"type": "reference"}, evaluators=BOTH
    )
    project.run(*["--yb-delete-workspace"] * delete)
    assert re.fullmatch(r"run-\d{4}-\d\d-\d\d-\d{6}-[0-9a-f]{8}", project.last.name)
    sources = set() if delete else {"src-modified", "src-expected"}
    assert {p.name for p in project.last.iterdir()} == {".youbencha.lock", "artifacts", *sources}
    artifacts = {"results.json", "youbencha.log.json", "git-diff.patch", "expected-diff.json"}
    assert {p.name for p in (project.last / "artifacts").iterdir()} >= artifacts
    assert json.loads((project.last / ".youbencha.lock").read_text())["trial"] == "demo"
    assert not RunFolder(project.last).in_use()
    assert not list((cache() / "scratch").iterdir())


def test_a_run_folder_is_in_use_while_its_lock_is_held(tmp_path):
    folder = RunFolder.create(tmp_path / "runs")
    with open(folder.hold("demo"), "wb") as lock:
        assert folder.in_use()
        fcntl.flock(lock, fcntl.LOCK_UN)
        assert not folder.in_use()
