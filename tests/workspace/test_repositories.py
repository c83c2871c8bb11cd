"""Repositories as they are: each works, or is refused with the cause."""

import json
import os
import sys

import pytest

from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.core.trial import Reference
from tests.support.git_server import GitServer
from tests.support.repos import Repo, git, write_files
from tests.workspace.support import Run, changed, contents, counts, sh


def test_links_are_recorded_and_never_followed(run, repo, tmp_path):
    write_files(tmp_path, {"outside/secret": "secret\n"})
    (repo.path / "link").symlink_to("app.py")
    repo.git("add", "link")
    repo.commit({"lib/a.py": "a\n"})
    workspace = run.workspace(repo.path)
    assert os.readlink(workspace.path / "link") == "app.py"
    outside = tmp_path / "outside"
    sh(workspace.path, f"rm -r lib link; ln -s {outside} lib; ln -s link link; ln -s {outside}/* s")
    change = workspace.capture()
    assert change.paths == ["lib", "lib/a.py", "link", "s"]
    assert change.after("s") == os.fsencode(outside / "secret")


@pytest.mark.parametrize(
    "then", ["true", "git add -A; git -c user.name=a -c user.email=b commit -ma"]
)
def test_a_repository_that_the_agent_made_inside_counts_as_its_files(run, repo, then):
    workspace = run.workspace(repo.path)
    sh(workspace.path, f"git init -q inner; cd inner; echo a > a.py; {then}")
    assert counts(workspace.capture()) == {"inner/a.py": ("added", 1, 0)}


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems refuse such names")
def test_names_that_are_not_utf_8_work_in_every_report(project):
    old, new = os.fsdecode(b"caf\xe9.txt"), os.fsdecode(b"\xff\x1b.txt")
    project.make_repo({old: b"caf\xe9\n"})
    project.repo.branch("fix", {old: b"caf\xe8\n", new: "a\n"})
    limit = {"assertions": {"max_files_changed": 1}}
    project.suite(
        expected_source="branch",
        expected="fix",
        agent={"type": "reference"},
        evaluators=[{"name": "git-diff", "config": limit}, {"name": "expected-diff"}],
    )
    project.run("--html=report.html").assert_outcomes(failed=1)
    assert [row.outcome for row in project.rows()].count("failure") == 2
    assert contents(project.last / "src-modified") == contents(project.last / "src-expected")
    assert len(changed(project)) == 2
    for name in ("results.json", "expected-diff.json"):
        # Strict readers refuse a lone surrogate.
        json.dumps(json.loads(project.artifact(name)), ensure_ascii=False).encode()


@pytest.fixture
def shallow(repo, tmp_path):
    """As a CI job checks out: the newest commit alone, and no branch."""
    repo.branch("fix", {"app.py": "x = 2\n"})
    repo.commit({"hello.txt": "again\n"})
    clone = Repo(tmp_path / "shallow")
    clone.git("fetch", "-q", "--depth=1", f"file://{repo.path}", "+main:refs/remotes/origin/main")
    clone.git("checkout", "-q", "--detach", "origin/main")
    return clone


@pytest.mark.parametrize("source", [{}, {"branch": "main"}, {"history": 5}])
def test_a_shallow_ci_checkout_works_as_the_source(run, repo, shallow, source):
    workspace = run.workspace(shallow.path, **source)
    assert contents(workspace.path) == contents(repo.path)
    assert sh(workspace.path, "git fsck; git log --format=%s") == "Change"


def test_a_shallow_remote_works_as_the_source(run, repo, shallow):
    with GitServer(shallow.path) as server:
        assert sh(run.workspace(server.repo_url).path, "git fsck; git log --format=%s") == "Change"


def test_what_a_shallow_checkout_lacks_is_refused_with_the_cause(run, repo, shallow):
    old = repo.git("rev-parse", "HEAD~1")
    for source in ({"commit": old}, {"reference": Reference("branch", "fix")}):
        with pytest.raises(TrialError, match="It is a shallow clone"):
            run.origin(shallow.path, **source)
    shallow.git("fetch", "-q", "--depth=1", f"file://{repo.path}", "fix:fix")
    with pytest.raises(TrialError, match="history that joins the base and the reference is miss"):
        run.origin(shallow.path, Reference("branch", "fix"))


def test_history_grows_once_a_shallow_source_has_been_deepened(run, repo, shallow, tmp_path):
    run.workspace(shallow.path, history=5)
    shallow.git("fetch", "-q", "--unshallow", f"file://{repo.path}", "main")
    path = Run(tmp_path).workspace(shallow.path, history=5).path
    assert sh(path, "git log --format=%s") == "Change\nStart"


def test_a_partial_clone_works_for_the_files_it_has_and_is_refused_for_others(run, repo, tmp_path):
    repo.commit({"app.py": "x = 2\n"})
    repo.git("config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", "--filter=blob:none", f"file://{repo.path}", "partial")
    assert contents(run.workspace("partial").path) == contents(repo.path)
    for source in ({"commit": "HEAD~1"}, {"branch": "main", "history": 1}):
        with pytest.raises(TrialError, match="is a partial clone, and lacks files"):
            run.origin("partial", **source)
