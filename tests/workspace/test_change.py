"""What the change holds, whatever the agent and the user did to git."""

import os
import shutil

import pytest

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.trial import Reference
from pytest_youbencha.workspace.scan import CACHE_FOLDERS
from tests.support.project import shell
from tests.support.repos import git, write_files
from tests.workspace.support import changed, contents, counts, hook, sh, verdict

WORK = "echo 'y = 2' >> app.py; echo new > new.txt; rm hello.txt"
WORK_COUNTS = {
    "app.py": ("modified", 1, 0),
    "hello.txt": ("deleted", 0, 1),
    "new.txt": ("added", 1, 0),
}


def test_committed_staged_and_untracked_work_all_count(project):
    script = (
        "git checkout -qb work; echo a > a.py; git add a.py; git commit -qm a; "
        "echo b > b.py; git add b.py; echo c > c.py"
    )
    project.suite(agent=shell(script))
    project.run()
    assert verdict(project) == ("passed", None)
    assert changed(project) == ["a.py", "b.py", "c.py"]
    assert sh(project.last / "src-modified", "git status --short") == "A  b.py\n?? c.py"


@pytest.mark.parametrize(
    "then",
    [
        "git add -A; git commit -qm done",
        "git checkout -q --orphan other; git add -A; git commit -qm done; git branch -qD main",
        "rm -rf .git",
        "rm -rf .git; git init -q",
        "rm -rf .git; echo 'gitdir: /nowhere' > .git",
        "echo junk > .git/index; rm -rf .git/objects/pack",
        "git update-index --assume-unchanged app.py; git update-index --skip-worktree hello.txt",
        "echo '*' > .git/info/exclude; echo '* binary' > .git/info/attributes",
        "git config core.worktree /nowhere",
        "git config core.fsmonitor 'touch ran'; git config diff.external 'touch ran'",
    ],
)
def test_the_change_is_the_same_whatever_the_agent_did_to_its_repository(run, repo, then):
    workspace = run.workspace(repo.path)
    sh(workspace.path, f"{WORK}; {then}")
    change = workspace.capture()
    assert counts(change) == WORK_COUNTS
    assert b"+y = 2\n" in change.patch
    assert not (workspace.path / "ran").exists()


def test_the_change_is_the_same_whatever_the_users_git_configuration_says(
    run, repo, tmp_path, monkeypatch
):
    def patch():
        workspace = run.workspace(repo.path)
        assert (workspace.path / "app.py").read_bytes() == b"x = 1\n"
        sh(workspace.path, f"{WORK}; printf 'a \\r\\n' > crlf.txt; chmod +x app.py")
        return workspace.capture().patch

    plain = patch()
    settings = (
        "[core]\nautocrlf = true\nfilemode = false\nabbrev = 5\nbigFileThreshold = 1\n"
        "[diff]\nnoprefix = true\ncontext = 0\nexternal = false\n[color]\nui = always\n"
    )
    files = {"config": settings, "ignore": "*.txt\n", "attributes": "* -diff\n"}
    write_files(os.path.join(os.environ["XDG_CONFIG_HOME"], "git"), files)
    write_files(os.environ["HOME"], {".gitconfig": settings})
    write_files(tmp_path, {"system": settings})
    for name, value in {
        "GIT_CONFIG_SYSTEM": tmp_path / "system",
        "GIT_CONFIG_PARAMETERS": "'core.bigfilethreshold'='1'",
        "GIT_DIFF_OPTS": "--unified=0",
        "GIT_INDEX_FILE": tmp_path / "outer-index",
        "GIT_OBJECT_DIRECTORY": tmp_path / "outer-objects",
        "GIT_ICASE_PATHSPECS": 1,
    }.items():
        monkeypatch.setenv(name, str(value))
    assert patch() == plain
    assert not list(tmp_path.glob("outer-*"))


def test_an_edit_that_keeps_the_size_and_the_time_is_noticed(run, repo):
    workspace = run.workspace(repo.path)
    file = workspace.path / "app.py"
    before = file.stat()
    with file.open("r+b") as open_file:
        open_file.write(b"y")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert workspace.capture().paths == ["app.py"]


def test_files_that_were_only_rewritten_are_no_change(run, repo):
    workspace = run.workspace(repo.path)
    sh(workspace.path, "cp app.py copy; mv copy app.py; touch hello.txt; mkdir empty; mkfifo pipe")
    change = workspace.capture()
    assert (change.files, change.patch) == ((), b"")


def test_a_hook_that_changes_nothing_leaves_the_starting_tree_its_id(run, repo):
    assert run.workspace(repo.path, before="touch app.py").start == run.workspace(repo.path).start


def test_the_agent_cannot_hide_work_with_ignore_rules_or_attributes(run, repo):
    repo.commit({".gitignore": "*.log\n"})
    workspace = run.workspace(repo.path)
    sh(
        workspace.path,
        "echo '*' > .gitignore; echo '* binary' > .gitattributes; mkdir d; echo '*' > d/.gitignore;"
        "echo a > d/work.py; echo b >> app.py; echo c > run.log",
    )
    change = workspace.capture()
    assert counts(change) == {
        ".gitattributes": ("added", 1, 0),
        ".gitignore": ("modified", 1, 1),
        "app.py": ("modified", 1, 0),
        "d/.gitignore": ("added", 1, 0),
        "d/work.py": ("added", 1, 0),
    }
    assert change.left_out == ("run.log",)


def test_the_starting_trees_rules_apply_as_in_git(run, repo):
    repo.commit(
        {
            ".gitignore": "\ufeff*.log\r\n!keep.log\r\nbuild/\r\n",
            "sub/.gitignore": "/local\n",
            ".gitattributes": "*.svg -diff\n",
            "tracked.log": "a\n",
        }
    )
    workspace = run.workspace(repo.path, before="echo /coverage >> .gitignore")
    names = "tracked.log keep.log x.log build/a/b sub/local local a.svg coverage :(x).log *.log"
    write_files(workspace.path, dict.fromkeys(names.split(), "b\n"))
    change = workspace.capture()
    assert change.paths == ["a.svg", "keep.log", "local", "tracked.log"]
    assert [file.binary for file in change.files] == [True, False, False, False]
    assert change.left_out == ("*.log", ":(x).log", "build", "coverage", "sub/local", "x.log")


def test_a_new_folder_is_passed_over_only_if_nothing_in_it_can_count(run, repo):
    repo.commit({".gitignore": "out/\n!out/keep\nlogs/*\n!logs/keep\n"})
    workspace = run.workspace(repo.path)
    write_files(workspace.path, dict.fromkeys(["out/keep", "logs/keep", "logs/a", "new/out/a"], ""))
    change = workspace.capture()
    assert (change.paths, change.left_out) == (["logs/keep"], ("logs/a", "new", "out"))
    sh(workspace.path, "rm -r out; echo a file > out")
    assert workspace.capture().paths == ["logs/keep", "out"]


def test_new_cache_and_dependency_folders_are_left_out(run, repo):
    repo.commit({"lib/a.py": ""})
    workspace = run.workspace(repo.path)
    folders = sorted([*CACHE_FOLDERS, "lib/__pycache__", "app.egg-info"])
    write_files(workspace.path, {f"{folder}/x": "x" for folder in folders})
    change = workspace.capture()
    assert (change.files, list(change.left_out)) == ((), folders)


def test_the_manual_lists_every_cache_folder(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/workspace.md").read_text()
    assert [name for name in CACHE_FOLDERS if f"`{name}`" not in manual] == []


def test_a_dependency_folder_that_the_repository_tracks_counts(run, repo):
    repo.commit({"node_modules/a/index.js": "a\n"})
    workspace = run.workspace(repo.path)
    write_files(workspace.path, {"node_modules/a/index.js": "b\n", "node_modules/b.js": "c\n"})
    assert workspace.capture().paths == ["node_modules/a/index.js", "node_modules/b.js"]


def test_an_ignored_file_that_the_reference_adds_counts_and_its_neighbours_do_not(run, repo):
    repo.commit({".gitignore": "*.snap\n"})
    added = {"a.snap": "a\n", "node_modules/fixture.js": "b\n"}
    repo.branch("fix", added)
    workspace = run.workspace(repo.path, Reference("branch", "fix"))
    write_files(workspace.path, added | {"b.snap": "", "node_modules/installed/index.js": ""})
    assert workspace.capture().paths == list(added)
    assert workspace.capture().paths == list(added)


def test_an_ignored_file_from_a_hook_is_not_the_agents_even_if_the_reference_adds_it(run, repo):
    repo.commit({".gitignore": "*.snap\n"})
    repo.branch("fix", {"a.snap": "a\n"})
    workspace = run.workspace(repo.path, Reference("branch", "fix"), before="echo a > a.snap")
    workspace.keep_dependencies(Deadline())
    assert workspace.capture().paths == []
    workspace.start_over(Deadline(), lambda: None)
    assert workspace.start == workspace.reference.start
    assert workspace.capture().paths == []
    sh(workspace.path, "echo more >> a.snap")
    assert workspace.capture().paths == ["a.snap"]


def test_a_tracked_file_that_one_step_deletes_and_the_next_restores_is_no_change(run, repo):
    repo.commit({".gitignore": "*.log\n", "a.log": "a\n", "node_modules/b.js": "b\n"})
    workspace = run.workspace(repo.path)
    sh(workspace.path, "rm -r a.log node_modules")
    assert workspace.capture().paths == ["a.log", "node_modules/b.js"]
    sh(workspace.path, "git checkout -q .")
    assert workspace.capture().paths == []


def test_the_change_is_frozen(run, repo):
    workspace = run.workspace(repo.path)
    sh(workspace.path, WORK)
    change = workspace.capture()
    patch = change.patch
    shutil.rmtree(workspace.path)
    assert change.patch == patch
    assert (change.before("app.py"), change.after("app.py")) == (b"x = 1\n", b"x = 1\ny = 2\n")
    assert (change.before("new.txt"), change.after("hello.txt")) == (None, None)


@pytest.mark.parametrize("script", ["rm -r src-modified", "rm -r src-*; ln -s / src-modified"])
def test_a_checkout_that_is_gone_is_a_change_that_deletes_everything(run, repo, script):
    workspace = run.workspace(repo.path)
    sh(workspace.folder.path, script)
    assert [file.status for file in workspace.capture().files] == ["deleted", "deleted"]


def test_files_that_the_agent_made_unreadable_still_count(run, repo):
    workspace = run.workspace(repo.path)
    sh(workspace.path, "mkdir d; echo a > d/a; chmod 0 d/a d")
    assert counts(workspace.capture()) == {"d/a": ("added", 1, 0)}


def test_a_binary_file_counts_as_one_file_and_no_lines_and_the_patch_replays(project, tmp_path):
    project.suite(agent=shell("echo 'x = 2' > app.py; printf '\\0\\377\\0' > data.bin"))
    project.run()
    metrics, first = project.check("git-diff")["metrics"], project.last
    assert (metrics["files_changed"], metrics["total_changes"]) == (2, 2)
    left = contents(first / "src-modified")
    assert left["data.bin"] == (False, b"\x00\xff\x00")

    patch = first / "artifacts/git-diff.patch"
    git(tmp_path, "clone", "-q", project.repo.path, "clone")
    git(tmp_path / "clone", "apply", patch)
    assert contents(tmp_path / "clone") == left

    project.suite(agent={"type": "replay", "config": {"patch": str(patch)}})
    project.run()
    assert contents(project.last / "src-modified") == left
    assert (project.last / "artifacts/git-diff.patch").read_bytes() == patch.read_bytes()


def test_a_hooks_edit_is_not_charged_and_an_ignored_lock_file_is_listed_apart(project):
    project.make_repo({"app.py": "x = 1\n", "tox.ini": "[tox]\n", "uv.lock": "old\n"})
    limits = {"max_files_changed": 1, "max_total_changes": 2}
    project.suite(
        pre_execution=hook("echo 'skipsdist = true' >> tox.ini; echo made > made.txt"),
        agent=shell("echo 'x = 2' > app.py; seq 5000 > uv.lock"),
        evaluators=[{"name": "git-diff", "config": {"ignore": "*.lock", "assertions": limits}}],
    )
    project.run()
    assert verdict(project) == ("passed", None)
    assert changed(project) == ["app.py"]
    assert project.check("git-diff")["metrics"]["ignored_files"] == ["uv.lock"]
    assert "tox.ini" not in project.artifact("git-diff.patch")
