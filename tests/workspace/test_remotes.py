"""Fetching, against a git server on loopback."""

import os
import socket
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pytest

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Failure, TrialError
from pytest_youbencha.core.trial import Reference
from pytest_youbencha.workspace import url_guard
from tests.support.git_server import GitServer
from tests.support.project import shell
from tests.support.repos import Repo, write_files
from tests.support.sandboxes import real, require_backend
from tests.workspace.support import ALLOW_LOOPBACK, Run, cache, contents, message, verdict

TOKEN = "tok-4f9a1c77e2"


def advertisements(server):
    return sum("/info/refs" in path for path in server.requests)


def test_a_remote_is_fetched_once_for_all_trials_and_workers(project):
    project.repo.branch("fix", {"app.py": "x = 2\n"})
    with GitServer(project.repo.path) as server:
        push = (
            f"git -C {project.repo.path} -c user.name=a -c user.email=a@b commit --allow-empty -mx"
        )
        project.suite("a", repo=server.repo_url, attempts=3, agent=shell(f"{push}; true"))
        project.suite("b", repo=server.repo_url, branch="fix", attempts=2)
        project.suite("c", repo=server.repo_url, expected_source="branch", expected="fix")
        base = project.repo.git("rev-parse", "main")
        assert project.run("-n2", *ALLOW_LOOPBACK).ret == 0
    assert (advertisements(server), server.fetches) == (1, 1)
    assert project.repo.git("rev-parse", "main") != base
    cases = [results["test_case"] for results in project.all_results()]
    assert [case["commit"] for case in cases if case["branch"] == "main"] == [base] * 4


def test_commits_that_are_in_the_cache_need_no_network(run, repo, server, tmp_path):
    base, fix = repo.git("rev-parse", "HEAD"), repo.branch("fix", {"app.py": "x = 2\n"})
    run.origin(server.repo_url, Reference("commit", fix), commit=base)
    server.requests.clear()
    again = Run(tmp_path).workspace(server.repo_url, Reference("commit", fix[:8]), commit=base[:8])
    assert (again.reference.paths, server.requests) == (["app.py"], [])


def test_a_commit_on_no_branch_is_fetched_by_its_id(run, repo, server):
    commit = repo.branch("gone", {"app.py": "x = 2\n"})
    repo.git("update-ref", "refs/pull/1/head", commit)
    repo.git("branch", "-D", "gone")
    assert (run.workspace(server.repo_url, commit=commit).path / "app.py").read_text() == "x = 2\n"


def test_a_force_pushed_branch_is_followed_by_the_next_run_and_not_by_this(
    run, repo, server, tmp_path
):
    old = repo.commit({"app.py": "old\n"})
    repo.git("branch", "topic")
    run.origin(server.repo_url)
    repo.git("reset", "-q", "--hard", "HEAD~1")
    repo.commit({"app.py": "new\n"})
    repo.git("branch", "-D", "topic")
    repo.git("branch", "topic/part")
    later = Run(tmp_path)
    assert (later.workspace(server.repo_url).path / "app.py").read_text() == "new\n"
    assert (run.workspace(server.repo_url).path / "app.py").read_text() == "old\n"
    assert later.origin(server.repo_url, commit=old[:7]).base == old
    with pytest.raises(TrialError, match="has no branch 'topic'"):
        later.origin(server.repo_url, branch="topic")


def test_a_worker_with_a_cache_of_its_own_gets_the_commit_that_the_run_chose(
    run, repo, server, tmp_path, monkeypatch
):
    run.origin(server.repo_url)
    repo.commit({"app.py": "x = 2\n"})
    monkeypatch.setenv("YB_CACHE_DIR", str(tmp_path / "other-machine"))
    assert (run.workspace(server.repo_url).path / "app.py").read_text() == "x = 1\n"


def test_a_remote_that_is_down_is_an_error_and_not_an_old_commit(run, repo, server, tmp_path):
    base = run.origin(server.repo_url).base
    server.close()
    with pytest.raises(TrialError, match=r"cannot fetch http://127\.0\.0\.1:\d+/project\.git\."):
        Run(tmp_path).origin(server.repo_url)
    assert Run(tmp_path).origin(server.repo_url, commit=base).base == base


def test_an_empty_remote_is_refused_with_the_cause(run, tmp_path):
    with GitServer(Repo(tmp_path / "empty").path) as server, pytest.raises(TrialError) as raised:
        run.origin(server.repo_url)
    assert "has no commits" in raised.value.message


def test_a_remote_whose_head_points_nowhere_needs_a_branch_only_if_it_has_several(
    run, repo, server, tmp_path
):
    repo.git("symbolic-ref", "HEAD", "refs/heads/never-pushed")
    assert run.origin(server.repo_url).branch == "main"
    repo.git("branch", "other", "main")
    with pytest.raises(TrialError, match="Set 'branch' to one of: main, other"):
        Run(tmp_path).origin(server.repo_url)


def test_a_server_that_never_answers_costs_no_more_than_the_time_limit(run):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(TrialError) as raised:
        run.origin(f"http://127.0.0.1:{silent.getsockname()[1]}/a.git", deadline=Deadline(0.4))
    assert raised.value.kind == Failure.TIMEOUT


def test_a_dry_run_fetches_nothing(project):
    with GitServer(project.repo.path) as server:
        project.suite(repo=server.repo_url)
        assert project.run("--yb-dry-run", *ALLOW_LOOPBACK).ret == 0
    assert server.requests == []


@pytest.mark.parametrize("through_a_variable", [False, True])
def test_a_loopback_remote_is_not_contacted_unless_allowed(
    project, monkeypatch, through_a_variable
):
    with GitServer(project.repo.path) as server:
        monkeypatch.setenv("THE_REPO", server.repo_url)
        project.suite(repo="${THE_REPO}" if through_a_variable else server.repo_url)
        result = project.run()
    assert (result.ret, server.requests) == (1, [])
    result.stdout.fnmatch_lines(["*repo: 127.0.0.1 is a loopback*youbencha_allow_repo_hosts*"])


def test_a_name_is_resolved_before_it_is_fetched_from(run, server, monkeypatch):
    rewrite(server, "https://git.example/")
    monkeypatch.setattr(url_guard, "system_resolver", lambda host: ["10.0.0.1"])
    with pytest.raises(ConfigError, match=r"git\.example is a loopback, private or link-local"):
        run.origin("https://git.example/project.git")
    assert server.requests == []


def rewrite(server, prefix, more=""):
    settings = f'[url "{server.url}/"]\ninsteadOf = {prefix}\n{more}'
    write_files(os.environ["HOME"], {".gitconfig": settings})


def test_the_users_url_rewriting_and_credential_helper_are_used(run, repo, monkeypatch):
    monkeypatch.setattr(url_guard, "system_resolver", url_guard.no_resolver)
    helper = f'[credential]\nhelper = "!f() {{ echo username=me; echo password={TOKEN}; }}; f"\n'
    with GitServer(repo.path, login=("me", TOKEN)) as server:
        rewrite(server, "https://git.example/", helper)
        workspace = run.workspace("https://git.example/project.git")
    assert contents(workspace.path) == contents(repo.path)


def test_a_private_remote_never_asks_for_a_password(run, repo, tmp_path, monkeypatch):
    write_files(tmp_path, {"dialog": f"#!/bin/sh\ntouch {tmp_path}/asked\n"})
    monkeypatch.delenv("GIT_ASKPASS", raising=False)
    monkeypatch.setenv("SSH_ASKPASS", str(tmp_path / "dialog"))
    monkeypatch.setenv("GIT_TERMINAL_PROMPT", "1")
    with GitServer(repo.path, login=("me", TOKEN)) as server, pytest.raises(TrialError) as raised:
        run.origin(server.repo_url)
    assert "It needs a login" in raised.value.message
    assert "terminal prompts disabled" in raised.value.message
    assert not (tmp_path / "asked").exists()


@pytest.mark.parametrize("accepted", [True, False])
def test_a_token_in_the_url_appears_in_no_output_and_no_file(project, monkeypatch, accepted):
    monkeypatch.setenv("FORGE_LOGIN", TOKEN)
    with GitServer(project.repo.path, login=("me", TOKEN if accepted else "other")) as server:
        project.suite(repo=server.repo_url.replace("//", "//me:${FORGE_LOGIN}@"))
        result = project.run("-s", "-vv", "--log-cli-level=DEBUG", *ALLOW_LOOPBACK)
    assert verdict(project) == (("passed", None) if accepted else ("error", "checkout"))
    assert accepted or "It needs a login" in message(project)
    assert TOKEN not in result.stdout.str() + result.stderr.str()
    written = [*project.last.rglob("*"), *cache().parent.rglob("*"), project.path / "junit.xml"]
    assert [f for f in written if f.is_file() and TOKEN.encode() in f.read_bytes()] == []


def command_lines_with(text):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [line] if text.encode() in (line := file.read_bytes()) else []
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("as_password", [True, False])
def test_a_token_is_neither_in_the_process_list_nor_saved_by_a_helper(run, repo, as_password):
    token = f"tok/{uuid.uuid4().hex}"
    login = ("me", token) if as_password else (token, "")
    write_files(os.environ["HOME"], {".gitconfig": "[credential]\nhelper = store\n"})
    seen = []

    class Watching(list):
        def append(self, path):
            seen.extend(command_lines_with(server.url.removeprefix("http://")))

    with GitServer(repo.path, login=login) as server:
        server.requests = Watching()
        written = ":".join(quote(part, safe="") for part in login if part)
        workspace = run.workspace(server.repo_url.replace("//", f"//{written}@"))
    assert contents(workspace.path) == contents(repo.path)
    assert any(b"remote-http" in line for line in seen)
    assert not any(token[4:].encode() in line for line in seen)
    files = [file for file in cache().parent.rglob("*") if file.is_file()]
    assert [file for file in files if token[4:].encode() in file.read_bytes()] == []


def test_a_users_name_in_the_url_still_gets_its_password_from_their_helper(run, repo):
    helper = f'[credential]\nhelper = "!f() {{ echo password={TOKEN}; }}; f"\n'
    write_files(os.environ["HOME"], {".gitconfig": helper})
    with GitServer(repo.path, login=("me", TOKEN)) as server:
        workspace = run.workspace(server.repo_url.replace("//", "//me@"))
    assert contents(workspace.path) == contents(repo.path)


@pytest.mark.parametrize("sandbox", ["none", *real("auto")])
def test_a_token_in_an_indexs_url_is_redacted_when_the_agent_prints_it(
    project, monkeypatch, sandbox
):
    if sandbox == "auto":
        require_backend("bubblewrap", monkeypatch)
    monkeypatch.setenv("EXTRA_INDEX", f"https://{TOKEN}@index.example/simple")
    project.suite(agent=shell("env | grep EXTRA_INDEX | tee found.txt"), sandbox=sandbox)
    project.run()
    assert "=https://[REDACTED]@index.example/simple" in project.artifact("agent/stdout.log")
    written = [*(project.last / "artifacts").rglob("*"), *cache().parent.rglob("*")]
    assert [f for f in written if f.is_file() and TOKEN.encode() in f.read_bytes()] == []
