"""A cache that is damaged, old, or shared between runs."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.trial import Reference
from pytest_youbencha.workspace.mirror import Mirror
from tests.support.git_server import GitServer
from tests.support.repos import git, write_files
from tests.workspace.support import ALLOW_LOOPBACK, Run, cache, contents, message, sh, verdict


def garble(pattern, at=0):
    files = [path for path in cache().glob(pattern) if path.is_file()]
    assert files
    for path in files:
        content = path.read_bytes()
        path.unlink()
        path.write_bytes(content[:at] + b"[junk" + content[at + 5 :])


def delete(pattern):
    files = list(cache().glob(pattern))
    assert files
    for path in files:
        path.unlink()


def garble_object(revision):
    [index] = cache().glob("repos/*/objects/pack/*.idx")
    name = git(index.parent, "rev-parse", revision).strip()
    listing = git(index.parent, "show-index", stdin=index.read_bytes()).splitlines()
    garble("repos/*/objects/pack/*.pack", next(int(x.split()[0]) for x in listing if name in x) + 4)


DAMAGE = {
    "the base commit": lambda: garble_object("main"),
    "a file of the base": lambda: garble_object("main:hello.txt"),
    "a file of the reference": lambda: garble_object("fix:app.py"),
    "no objects": lambda: delete("repos/*/objects/pack/*"),
    "the configuration": lambda: garble("repos/*/config"),
    "a branch": lambda: garble("repos/*/refs/heads/main"),
    "a killed fetch": lambda: write_files(
        next(cache().glob("repos/*.git")), {"packed-refs.lock": "", "refs/heads/main.lock": ""}
    ),
}
CASES = [(name, False) for name in DAMAGE] + [(name, True) for name in list(DAMAGE)[:4]]


@pytest.mark.parametrize(("damage", "pinned"), CASES)
def test_a_damaged_cache_is_mended_before_the_agent_runs(project, damage, pinned):
    repo = project.repo
    base, fix = repo.git("rev-parse", "HEAD"), repo.branch("fix", {"app.py": "x = 2\n"})
    with GitServer(repo.path) as server:
        Run(project.path).workspace(server.repo_url)
        DAMAGE[damage]()
        if damage == "a killed fetch":
            repo.commit({})
        project.suite(
            repo=server.repo_url,
            commit=base[:9] if pinned else None,
            expected_source="commit",
            expected=fix[:9],
            agent={"type": "reference"},
            evaluators=[{"name": "expected-diff"}],
        )
        project.run(*ALLOW_LOOPBACK)
    assert verdict(project) == ("passed", None), message(project)
    assert sh(project.last / "src-modified", "git fsck; git status --short") == "M app.py"


def test_a_damaged_copy_of_a_plain_folder_is_made_again(project):
    project.write({"plain/a.py": "a\n"})
    project.suite(repo="../../plain")
    project.run()
    garble("repos/*/objects/??/*")
    project.run()
    assert verdict(project) == ("passed", None), message(project)
    assert (project.last / "src-modified/a.py").read_text() == "a\n"


def test_the_change_is_taken_even_if_the_source_goes_while_the_agent_works(run, server):
    workspace = run.workspace(server.repo_url)
    shutil.rmtree(cache() / "repos")
    sh(workspace.path, "echo 'y = 2' >> app.py")
    assert b" x = 1\n+y = 2\n" in workspace.capture().patch


def test_runs_that_share_a_cold_cache_all_get_their_checkout(repo, server, tmp_path):
    repo.branch("fix", {"app.py": "x = 2\n"})

    def one_run(_):
        return Run(tmp_path).workspace(server.repo_url, Reference("branch", "fix"))

    with ThreadPoolExecutor(4) as pool:
        workspaces = list(pool.map(one_run, range(4)))
    for workspace in workspaces:
        assert contents(workspace.path) == contents(repo.path)
        assert workspace.reference.paths == ["app.py"]
    assert server.fetches == 1


def test_waiting_for_another_runs_fetch_ends_with_the_time_limit(run, server):
    with Mirror(server.repo_url, Deadline()).locked(), pytest.raises(TrialError) as raised:
        run.origin(server.repo_url, deadline=Deadline(0.1))
    assert raised.value.kind == Failure.TIMEOUT
    assert "waiting for another worker's fetch" in raised.value.message


def test_a_cache_that_cannot_be_written_is_refused_with_advice(project, monkeypatch):
    project.write({"file": ""})
    monkeypatch.setenv("YB_CACHE_DIR", str(project.path / "file/cache"))
    project.suite()
    result = project.run()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*file/cache: the cache cannot be kept here. Set YB_CACHE_DIR*"])


def test_scratch_folders_that_were_not_used_for_weeks_are_removed(run, repo):
    killed, running = (run.workspace(repo.path).folder.scratch for _ in range(2))
    os.utime(killed, (0, 0))
    workspace = run.workspace(repo.path, commit=repo.commit({"app.py": "x = 2\n"}))
    workspace.folder.remove_scratch()
    assert list((cache() / "scratch").iterdir()) == [running]
