"""From `repo`, `branch`, `commit` and `expected` to commits, for each kind of source."""

import os

import pytest

from pytest_youbencha.core.errors import ConfigError, Failure, TrialError
from pytest_youbencha.core.trial import Reference
from tests.support.project import shell
from tests.support.repos import Repo, git, write_files
from tests.workspace.support import Run, contents, message, sh, verdict


@pytest.fixture(params=["local", "remote"])
def address(request, repo):
    return repo.path if request.param == "local" else request.getfixturevalue("server").repo_url


def test_branches_tags_and_commits_are_found_as_people_write_them(run, repo, address):
    first = repo.git("rev-parse", "HEAD")
    repo.git("tag", "-a", "-m", "Release", "1.10")
    side = repo.branch("feature/\u00e9t\u00e9", {"side.txt": "a\n"})
    repo.git("update-ref", "refs/pull/7/head", repo.branch("gone", {"pull.txt": "a\n"}))
    pull = repo.git("rev-parse", "gone")
    repo.git("branch", "-D", "gone")
    repo.git("checkout", "-q", "-b", "develop")
    newest = repo.commit({"app.py": "x = 2\n"})
    for source, base, branch in [
        ({}, newest, "develop"),
        ({"branch": "main"}, first, "main"),
        ({"branch": "refs/heads/main"}, first, "main"),
        ({"branch": "origin/main"}, first, "main"),
        ({"branch": "HEAD"}, newest, ""),
        ({"branch": "feature/\u00e9t\u00e9"}, side, "feature/\u00e9t\u00e9"),
        ({"branch": "1.10"}, first, "1.10"),
        ({"branch": "refs/pull/7/head"}, pull, ""),
        ({"commit": side[:7]}, side, ""),
        ({"commit": side.upper()}, side, ""),
        ({"commit": "HEAD"}, newest, ""),
        ({"commit": f"{newest}^"}, first, ""),
        ({"commit": first, "branch": "develop"}, first, "develop"),
    ]:
        origin = run.origin(address, **source)
        assert (origin.base, origin.branch) == (base, branch), source


def test_the_default_branch_is_told_from_others_at_the_same_commit(run, repo, address):
    repo.git("branch", "aaa")
    repo.git("branch", "zzz")
    assert run.origin(address).branch == "main"


def test_a_name_that_is_not_there_is_refused_with_advice(run, address):
    for source, words in [
        ({"branch": "mian"}, "has no branch 'mian'. Did you mean 'main'?"),
        ({"branch": "release"}, "has no branch 'release'. It has: main"),
        ({"commit": "abcdef1"}, "has no commit abcdef1. Check it, and give all 40 digits"),
        ({"commit": "a" * 40}, "not lost to a force push"),
        ({"commit": "--all"}, "has no commit --all"),
    ]:
        with pytest.raises(TrialError) as raised:
            run.origin(address, **source)
        assert raised.value.kind == Failure.CHECKOUT
        assert words in raised.value.message


@pytest.mark.parametrize("name", ["main~1", "my branch", "../../escape", "a.lock", "a/"])
def test_what_cannot_be_a_branch_is_refused(run, repo, name):
    with pytest.raises(ConfigError, match="cannot be a branch"):
        run.origin(repo.path, branch=name, commit="HEAD")


def test_a_branch_is_one_commit_for_the_whole_run(run, repo, address, tmp_path):
    first = run.origin(address, branch="main").base
    repo.git("branch", "fix")
    moved = repo.commit({"app.py": "x = 2\n"})
    assert run.origin(address, branch="main").base == first
    assert run.origin(address, Reference("commit", first), branch="main").base == first
    assert Run(tmp_path).origin(address, branch="main").base == moved


def test_a_reference_branch_brings_its_own_change_from_the_merge_base(run, repo, address):
    repo.branch("fix", {"app.py": "x = 2\n"})
    repo.commit({"later.txt": "main went on\n", "hello.txt": "hello again\n"})
    workspace = run.workspace(address, Reference("branch", "fix"))
    assert workspace.reference.paths == ["app.py"]
    assert not workspace.folder.expected.exists()
    workspace.write_expected()
    assert contents(workspace.folder.expected) == contents(repo.path) | {
        "app.py": (False, b"x = 2\n")
    }


def test_a_reference_with_unrelated_history_is_taken_as_the_wanted_tree(run, repo):
    repo.git("checkout", "-q", "--orphan", "solution")
    repo.commit({"app.py": "x = 2\n"})
    workspace = run.workspace(repo.path, Reference("branch", "solution"), branch="main")
    assert workspace.reference.paths == ["app.py"]


def test_a_local_repository_gives_its_last_commit_and_is_not_written_to(run, repo):
    committed = contents(repo.path)
    write_files(repo.path, {"app.py": "uncommitted\n", ".env": "secret\n"})
    before = contents(repo.path / ".git")
    workspace = run.workspace(repo.path)
    assert contents(workspace.path) == committed
    sh(workspace.path, "echo a > new.txt")
    assert workspace.capture().paths == ["new.txt"]
    assert contents(repo.path / ".git") == before


@pytest.mark.parametrize(
    "make",
    [
        "git clone -q --bare source 'the r\u00e9po'",
        "git clone -q --shared source 'the r\u00e9po'",
        "git -C source worktree add -q --detach '../the r\u00e9po'",
        "git -C source bundle create -q '../the r\u00e9po' main",
        "git -C source bundle create -q '../the r\u00e9po' HEAD",
        pytest.param(
            "cp -R source 'the r\u00e9po'; chown -R 12345 'the r\u00e9po'",
            marks=pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away"),
        ),
    ],
)
def test_every_kind_of_local_repository_works(run, repo, tmp_path, make):
    sh(tmp_path, make)
    assert contents(run.workspace("the r\u00e9po").path) == contents(repo.path)


def test_a_bundle_that_was_replaced_is_read_again(repo, tmp_path):
    for text in ("first\n", "second\n"):
        repo.commit({"app.py": text})
        repo.git("bundle", "create", "-q", tmp_path / "a.bundle", "main")
        assert (Run(tmp_path).workspace("a.bundle").path / "app.py").read_text() == text


@pytest.mark.parametrize(
    ("make", "words"),
    [
        ("true", "there is no repository, bundle or folder at"),
        ("echo text > it", "must be a git bundle"),
        ("git -C source bundle create -q ../it -1 main", "with all of its history"),
        ("git init -q --object-format=sha256 it", "uses sha256 ids"),
    ],
)
def test_what_is_no_usable_source_is_refused_with_the_cause(run, repo, tmp_path, make, words):
    repo.commit({})
    sh(tmp_path, make)
    with pytest.raises(TrialError, match=words):
        run.origin("it")


def test_the_current_folder_is_named_in_full(run, repo, monkeypatch):
    monkeypatch.chdir(repo.path)
    with pytest.raises(TrialError) as raised:
        run.origin(repo.path, commit="1234567")
    assert raised.value.message.startswith(f"{repo.path} has no commit 1234567.")


def test_a_failed_checkout_is_an_error_with_results_and_no_traceback(project):
    project.suite(branch="mian")
    result = project.run()
    assert verdict(project) == ("error", "checkout")
    assert "Did you mean 'main'?" in message(project)
    result.stdout.no_fnmatch_line("*Traceback*")


def test_a_plain_folder_is_the_starting_tree_less_what_it_ignores_and_the_answer(project):
    fix = project.repo.patch({"app.py": "x = 2\n"})
    files = {"app.py": "x = 1\n", ".gitignore": ".env\n", ".env": "", "node_modules/a": ""}
    project.write({f"suites/demo/{name}": text for name, text in files.items()})
    project.write({"suites/demo/fix.patch": fix})
    project.suite(
        repo=".",
        expected_source="patch",
        expected="fix.patch",
        agent=shell("ls -A; git status --short; echo 'x = 2' > app.py"),
        evaluators=[{"name": "expected-diff"}],
    )
    for _ in ("first run", "with the first one's run folder in it"):
        project.run("--yb-workspace-dir", "suites/demo/runs").assert_outcomes(passed=1)
    for folder in project.run_folders("suites/demo/runs"):
        assert sorted(contents(folder / "src-modified")) == [".gitignore", "app.py"]
        assert sh(folder / "src-modified", "git ls-files") == ".gitignore\napp.py"


def test_a_plain_folder_has_the_same_commit_until_it_is_edited(tmp_path):
    write_files(tmp_path, {"plain/a.py": "a\n"})
    first, second = (Run(tmp_path).origin("plain").base for _ in range(2))
    write_files(tmp_path, {"plain/a.py": "b\n"})
    assert first == second != Run(tmp_path).origin("plain").base
    assert not (tmp_path / "plain/.git").exists()


def test_a_folder_inside_a_repository_has_no_branch(run, repo):
    repo.commit({"lib/a.py": ""})
    with pytest.raises(ConfigError, match=r"has no branch or commit\..*write 'repo: source'"):
        run.origin("source/lib", branch="main")


def test_a_local_clone_is_preferred_when_it_has_the_commit(run, repo, server, tmp_path):
    git(tmp_path, "clone", "-q", repo.path, "clone")
    old, new = repo.git("rev-parse", "HEAD"), repo.commit({"app.py": "x = 2\n"})
    run.origin(server.repo_url, commit=old, local_clone=tmp_path / "clone")
    assert server.requests == []
    assert run.origin(server.repo_url, commit=new, local_clone=tmp_path / "clone").base == new


def test_an_empty_repository_is_refused_and_an_empty_commit_works(run, tmp_path):
    empty = Repo(tmp_path / "empty")
    with pytest.raises(TrialError, match="has no commits"):
        run.origin("empty")
    empty.commit({})
    workspace = Run(tmp_path).workspace("empty")
    sh(workspace.path, "echo a > a.py")
    assert workspace.capture().paths == ["a.py"]
