"""PATH holds only what a test puts there, so no client or engine of this machine is asked."""

import shutil

import pytest

from tests.support.clis import BIN, DUMMY_KEY, model_server, use_cli  # noqa: F401
from tests.support.model_server import Fail
from tests.support.repos import write_files
from tests.support.tools import missing

CLAUDE = {"type": "claude-code", "config": {"prompt": "Go."}}


@pytest.fixture
def programs(project, tmp_path, monkeypatch):
    assert project.repo
    for name in ("git", "env"):
        (tmp_path / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


def test_a_machine_with_git_alone_is_told_how_to_get_the_rest(yb, programs):
    said = yb("doctor")
    assert said.code == 0
    assert "\nok  git " in said.text
    assert "no  codex         'codex' is not on PATH. Install it: npm install -g" in said.text
    assert "no  container" in said.text


@pytest.mark.real_tools
def test_a_real_cli_is_shown_with_its_version_and_login_but_no_secret(yb, programs, monkeypatch):
    if not (BIN / "claude").exists():
        missing("claude-code is not installed: run `npm ci` in tests/clis")
    (programs / "claude").symlink_to(BIN / "claude")
    assert "none seen. Set ANTHROPIC_" in yb("doctor").text
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key-0123456789")
    text = yb("doctor").text
    assert f" at {programs}/claude\nok    login       $ANTHROPIC_API_KEY\n" in text
    assert "dummy-key" not in text


def test_what_a_suite_needs_and_lacks_exits_3(project, yb, programs):
    judge = {"type": "codex", "assertions": {"good": "It is good."}}
    project.suite(agent=CLAUDE, evaluators=[{"name": "agentic-judge", "config": judge}])
    project.suite("boxed", sandbox="bubblewrap")
    write_files(programs, {"claude": "#!/bin/sh\necho 2.0.1\n"})
    said = yb("doctor", "suites")
    assert (said.code, said.text.splitlines()[-1]) == (3, "Not ready: codex, bubblewrap")
    assert "ok  claude-code   2.0.1" in said.text


def test_an_old_git_exits_3(yb, programs):
    (programs / "git").unlink()
    write_files(programs, {"git": "#!/bin/sh\necho git version 2.25.1\n"})
    said = yb("doctor")
    assert (said.code, "2.25.1. Install 2.32 or newer" in said.text) == (3, True)


@pytest.mark.real_tools
def test_live_calls_each_setup_and_judge_once_in_its_sandbox(project, yb, use_cli, model_server):  # noqa: F811
    judge = {"type": "codex", "model": use_cli("codex")["model"], "assertions": {"a": "Good."}}
    keys = {"agent": use_cli("claude-code"), "sandbox": "bubblewrap", "attempts": 3}
    project.suite("one", evaluators=[{"name": "agentic-judge", "config": judge}], **keys)
    project.suite("two", **keys)
    project.suite("free")

    said = yb("doctor", "--live", "suites")

    assert (said.code, len(model_server.requests)) == (0, 2), said.text
    assert not any("Do the task" in request.text for request in model_server.requests)
    lines = [" ".join(line.split()) for line in said.text.splitlines()]
    start = lines.index("ok claude-code-claude-sonnet-4-5 in the bubblewrap sandbox")
    assert lines[start + 1] == "login $ANTHROPIC_API_KEY"
    assert lines[start + 2].startswith("model claude-sonnet-4-5, answered in ")
    assert lines[start + 3 : start + 5] == ["cost $0.0018 for 950 tokens", "refused no host"]
    assert lines[-1].startswith("ok live 2 of 2 calls answered. Cost: $0.0028 for 1,900 tokens")
    assert project.run_folders() == []


@pytest.mark.real_tools
def test_live_calls_the_agent_that_a_run_would_be_given(project, yb, use_cli, model_server):  # noqa: F811
    project.suite(agent={"type": "noop", "config": use_cli("claude-code")["config"]})

    said = yb("doctor", "suites", "--live", "--yb-agent", "claude-code")

    assert (said.code, "1 of 1 call answered" in said.text) == (0, True), said.text
    assert model_server.requests


@pytest.mark.real_tools
def test_live_exits_3_with_the_cause_and_without_the_key(project, yb, use_cli, model_server):  # noqa: F811
    model_server.script(Fail(401, message=f"{DUMMY_KEY} was revoked"))
    project.suite(agent=use_cli("claude-code"))

    said = yb("doctor", "--live", "suites")

    assert (said.code, "agent not logged in" in said.text) == (3, True)
    assert "was revoked" in said.text
    assert DUMMY_KEY not in said.text
