"""A trial of release 1.0.0 runs again only if a fault of its adapter touched it, and says why."""

import json

import pytest

from pytest_youbencha.agents.claude import ClaudeCode
from pytest_youbencha.core.trial import AgentSpec, SandboxSpec
from tests.agents.bench import write_home
from tests.support.model_server import Say, Write

HOST, BUBBLEWRAP = SandboxSpec("none"), SandboxSpec("bubblewrap")


@pytest.mark.real_tools
def test_a_trial_in_which_claude_code_was_refused_runs_again_once(
    project,
    use_cli,
    model_server,
    monkeypatch,
):
    model_server.script(Write("a.txt", "a\n"), Say("Done."), when="A plain file.")
    model_server.script(Write(".npmrc", "a\n"), Say("Done."), when="A protected file.")
    project.suite("plain", agent=use_cli("claude-code", "A plain file."))
    project.suite("protected", agent=use_cli("claude-code", "A protected file."))
    with monkeypatch.context() as as_in_the_release:
        # It ran in `acceptEdits`, and kept no settings among the artifacts.
        as_in_the_release.setattr(ClaudeCode, "_may_do_anything", False)
        as_in_the_release.setattr("pytest_youbencha.agents.claude.agent._SETTINGS_FILE", "none")
        project.run().assert_outcomes(passed=2)
    paid = len(model_server.requests)

    project.run("--yb-resume", "--yb-dry-run").stdout.fnmatch_lines(
        [
            "  reuse *plain*",
            "  run   *protected*",
            "*because in the stored trial Claude Code was refused Write, which it may use now",
        ]
    )
    for _ in range(2):
        project.run("--yb-resume").assert_outcomes(passed=2)
        assert len(model_server.requests) == paid + 2
    assert ".npmrc" in project.artifact("git-diff.patch")


def test_an_effort_that_a_variable_overrode_is_outdated(tmp_path, monkeypatch):
    agent = ClaudeCode(AgentSpec("claude-code", effort="low"))
    assert agent.why_outdated(tmp_path, HOST) is None
    monkeypatch.setenv("CLAUDE_CODE_EFFORT_LEVEL", "max")
    assert "overrode the setup's effort" in agent.why_outdated(tmp_path, HOST)
    assert agent.why_outdated(tmp_path, BUBBLEWRAP) is None


def test_a_model_from_the_settings_that_no_sandbox_got_is_outdated(tmp_path):
    write_home({".claude/settings.json": json.dumps({"env": {"ANTHROPIC_MODEL": "in-house"}})})
    agent = ClaudeCode(AgentSpec("claude-code"))
    assert "ANTHROPIC_MODEL" in agent.why_outdated(tmp_path, BUBBLEWRAP)
    assert agent.why_outdated(tmp_path, HOST) is None
    named = ClaudeCode(AgentSpec("claude-code", model="claude-opus-5"))
    assert named.why_outdated(tmp_path, BUBBLEWRAP) is None
