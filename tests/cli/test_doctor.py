"""PATH holds only what a test puts there, so no client or engine of this machine is asked."""

import shutil

import pytest

from tests.support.clis import BIN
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
