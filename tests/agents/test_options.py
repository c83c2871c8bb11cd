"""Each setting of a suite reaches the model, or is refused."""

import json
import os
import shutil
from itertools import pairwise

import pytest

from pytest_youbencha.agents.cli import option
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Failure, TrialError
from pytest_youbencha.core.settings import ValidationContext
from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.formats.validation import validate
from pytest_youbencha.registry import Registry
from pytest_youbencha.results.transcript import AgentResult
from tests.agents.bench import adapter, write_home
from tests.support.clis import DUMMY_KEY
from tests.support.mcp import STDIO, Search
from tests.support.model_server import Call, Run, Say, Write

real_tools = pytest.mark.real_tools


@real_tools
@pytest.mark.parametrize(
    ("kind", "model", "on_the_wire"),
    [
        ("copilot-cli", "gpt-5", '"reasoning_effort": "low"'),
        ("claude-code", "claude-opus-4-6", '"effort": "low"'),
        ("codex", "gpt-5", '"effort": "low"'),
    ],
)
def test_model_and_effort_are_sent_and_project_doc_none_leaves_the_instructions_out(
    bench, model_server, kind, model, on_the_wire
):
    bench.repo.commit(dict.fromkeys(("AGENTS.md", "CLAUDE.md"), "Always use tabs."))

    result = bench.run(bench.agent(kind, model=model, effort="low", config={"project_doc": "none"}))

    [request] = model_server.requests
    assert request.model == result.model == model
    assert on_the_wire in request.text
    assert "Always use tabs." not in request.text


@real_tools
@pytest.mark.parametrize(
    ("kind", "file"),
    [
        ("copilot-cli", ".github/agents/tidy.agent.md"),
        ("claude-code", ".claude/agents/tidy.md"),
        ("opencode", ".opencode/agents/tidy.md"),
    ],
)
def test_a_named_agent_is_used_and_an_unknown_one_costs_nothing(bench, model_server, kind, file):
    bench.repo.commit({file: "---\nname: tidy\ndescription: Tidies\n---\nLeave no mess.\n"})

    unknown = bench.run(bench.agent(kind, agent_name="messy"))
    assert (unknown.fault.kind, "messy" in unknown.fault.message) == (Failure.CONFIG, True)
    assert model_server.requests == []

    assert bench.run(bench.agent(kind, agent_name="tidy")).fault is None
    assert "Leave no mess." in model_server.requests[0].text
    assert bench.repo.git("status", "--porcelain") == ""


@real_tools
def test_opencode_takes_effort_as_a_variant_and_its_own_price(bench, model_server, monkeypatch):
    agent = bench.agent("opencode", effort="deep")
    model = (
        '{"cost": {"input": 10, "output": 100}, "variants": {"deep": {"reasoningEffort": "high"}}}'
    )
    config = agent.login.environment["OPENCODE_CONFIG_CONTENT"].replace("{}", model)
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", config)

    spend = bench.run(agent).spend

    assert model_server.requests[0].body["reasoning_effort"] == "high"
    assert (spend.usd, spend.sources) == (pytest.approx(300 * 10e-6 + 50 * 100e-6), ("tool",))
    assert DUMMY_KEY in agent.secrets()


@real_tools
def test_claude_codes_prompts_tools_and_args(bench, model_server):
    config = {
        "system_prompt": "You are terse. " * 12_000,
        "append_system_prompt": "--and kind, in ${UNSET_NAME}",
        "permission_mode": "default",
        "allowed_tools": ["Bash(touch allowed)", "Read"],
        "args": ["--disallowedTools", "Write"],
    }
    model_server.script(Run("touch allowed"), Run("touch refused"), Say("Done."))

    bench.run(bench.agent("claude-code", config=config))

    request = model_server.requests[0]
    assert config["system_prompt"].strip() in request.text
    assert config["append_system_prompt"] in request.text
    assert "Write" not in request.tools
    assert bench.changed == ["allowed"]


@real_tools
def test_args_can_turn_codexs_own_sandbox_on_and_its_settings_stay_as_they_were(
    bench, model_server
):
    model_server.script(Run("touch made"), Say("Done."))
    agent = bench.agent("codex", config={"args": ["--sandbox", "read-only"]})
    assert bench.run(agent).fault is None
    assert bench.changed == []
    assert not (agent.login.home / "config.toml").exists()


@real_tools
@pytest.mark.parametrize(
    ("kind", "spec", "words"),
    [
        ("claude-code", {"effort": "hihg"}, "Did you mean 'high'"),
        ("opencode", {"model": "gpt-5"}, "PROVIDER/gpt-5"),
    ],
)
def test_a_value_that_the_cli_would_not_honour_is_refused(bench, kind, spec, words):
    with pytest.raises(ConfigError, match=words):
        bench.run(bench.agent(kind, **spec))


@pytest.mark.parametrize(
    ("kind", "config", "words"),
    [
        ("copilot-cli", {"max_turns": "5"}, "has no turn limit"),
        ("codex", {"max_turns": "5"}, "has no turn limit"),
        ("opencode", {"max_turns": "5"}, "has no turn limit"),
        ("gemini-cli", {"project_doc": "none"}, "cannot be told to ignore"),
        ("opencode", {"project_doc": "none"}, "cannot be told to ignore"),
        ("claude-code", {"max_turns": "0"}, "max_turns"),
        ("claude-code", {"permission_mode": "yolo"}, "acceptEdits"),
    ],
)
def test_a_setting_that_the_cli_lacks_is_an_error(tmp_path, kind, config, words):
    with pytest.raises(ConfigError, match=words):
        validate(Registry.builtin().agent(kind).Config, config, ValidationContext(tmp_path))


@real_tools
@pytest.mark.parametrize(
    ("usd", "rates", "expected"),
    [
        (2.9, {"copilot-cli": {"credit": 0.01}}, ["290"]),
        (0.05, {"gpt-4.1": {"credit": 0.01}}, ["30"]),
        (2.9, {}, []),
        (None, {"copilot-cli": {"credit": 0.01}}, []),
    ],
)
def test_copilot_is_given_the_budget_in_credits(bench, monkeypatch, usd, rates, expected):
    agent = bench.agent("copilot-cli")
    monkeypatch.delenv("COPILOT_PROVIDER_BASE_URL")
    argv = bench.launch(agent, max_cost_usd=usd, rates=rates).argv
    assert [value for flag, value in pairwise(argv) if flag == "--max-ai-credits"] == expected


def test_an_option_is_two_words_unless_its_value_looks_like_an_option():
    assert option("--agent", "mine") == ["--agent", "mine"]
    assert option("--agent", "--help") == ["--agent=--help"]


@real_tools
def test_claude_code_may_edit_protected_files_and_call_the_checkouts_mcp_tools(bench, model_server):
    """What the user's rules leave to a person stays refused, and is reported."""
    bench.repo.commit({".mcp.json": json.dumps({"mcpServers": {"docs": STDIO}})})
    write_home({".claude/settings.json": json.dumps({"permissions": {"ask": ["Bash(touch *)"]}})})
    files = [".cargo/config.toml", ".npmrc", ".pre-commit-config.yaml", ".vscode/settings.json"]
    model_server.script(Search("a"), Run("touch asked"), *(Write(name, "\n") for name in files))

    result = bench.run("claude-code")

    assert "use tabs" in model_server.requests[-1].results[0]
    assert bench.changed == [".cargo/", ".npmrc", ".pre-commit-config.yaml", ".vscode/"]
    [warning] = result.warnings
    assert "refused Bash touch" in warning


@real_tools
def test_claude_code_bypasses_permissions_for_an_ordinary_user(bench, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert ("--permission-mode", "bypassPermissions") in pairwise(
        bench.launch(bench.agent("claude-code")).argv
    )


@real_tools
@pytest.mark.parametrize(
    ("model", "effort", "sent", "warning"),
    [
        ("claude-opus-4-6", "low", "low", None),
        ("claude-sonnet-4-6", "xhigh", "high", "so 'high' was sent"),
        ("claude-sonnet-4-5", "low", None, "so none was sent"),
    ],
)
def test_the_setups_effort_wins_and_what_did_not_apply_is_a_warning(
    bench, model_server, monkeypatch, model, effort, sent, warning
):
    monkeypatch.setenv("CLAUDE_CODE_EFFORT_LEVEL", "max")
    write_home({".claude/settings.json": '{"env": {"CLAUDE_CODE_EFFORT_LEVEL": "medium"}}'})

    result = bench.run(bench.agent("claude-code", model=model, effort=effort))

    [request] = model_server.requests
    assert request.body.get("output_config", {}).get("effort") == sent
    assert result.model == request.model
    assert [warning in text for text in result.warnings] == ([True] if warning else [])


@real_tools
@pytest.mark.parametrize(
    ("kind", "asked", "served"),
    [
        ("gemini-cli", "gemini-3.5-flash", "gemini-3.8-flash"),
        ("claude-code", "claude-opus-4-1", "claude-opus-5-6"),
    ],
)
def test_another_models_work_is_not_the_setups(bench, kind, asked, served):
    result = bench.run(bench.agent(kind, model=asked))
    assert (result.model, result.fault.kind) == (served, Failure.MODEL)
    assert f"uses {served} in place of {asked}" in result.fault.message


@real_tools
def test_opencode_is_not_paid_for_an_effort_that_it_would_ignore(bench, model_server):
    result = bench.run(bench.agent("opencode", effort="high"))
    assert (result.fault.kind, model_server.requests) == (Failure.MODEL, [])
    assert "no effort 'high' for scripted/gpt-4.1" in result.fault.message


@real_tools
def test_opencode_gets_the_rg_that_it_downloaded_or_is_not_started(
    bench, model_server, monkeypatch, tmp_path
):
    model_server.script(Call("glob", {"pattern": "*"}), Say("Done."))
    agent, real = bench.agent("opencode"), shutil.which("rg")
    folders = [folder for folder in os.get_exec_path() if not shutil.which("rg", path=folder)]
    (tmp_path / "programs").mkdir()
    for program in os.scandir("/usr/bin"):
        if program.name != "rg":
            (tmp_path / "programs" / program.name).symlink_to(program.path)
    monkeypatch.setenv("PATH", os.pathsep.join([*folders, str(tmp_path / "programs")]))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "downloads"))
    with pytest.raises(TrialError, match="Install ripgrep"):
        agent.require_login(SandboxSpec(backend="bubblewrap"), Deadline())

    downloaded = tmp_path / "downloads/opencode/bin/rg"
    downloaded.parent.mkdir(parents=True)
    downloaded.write_text(f'#!/bin/sh\ntouch found-by-the-copy\nexec {real} "$@"\n')
    downloaded.chmod(0o755)
    result = bench.run(agent, backend="bubblewrap")
    assert result.fault is None
    assert "found-by-the-copy" in repr(result.messages)


def test_a_gateways_own_name_for_a_model_is_only_a_warning():
    agent = adapter("copilot-cli", model="gpt-4.1")
    agent.require_asked_model("team-deployment-7")
    assert agent.warnings(AgentResult(model="team-deployment-7")) == [
        "copilot-cli was asked for gpt-4.1, but team-deployment-7 answered."
    ]


@real_tools
@pytest.mark.parametrize(("model", "factor"), [("gpt-5.6-terra", 2), ("gpt-5", 1)])
def test_codex_is_priced_at_the_tier_that_it_sent(bench, model_server, model, factor):
    standard = bench.run(bench.agent("codex", model=model)).spend.usd
    write_home({".codex/config.toml": 'service_tier = "fast"'})

    fast = bench.run(bench.agent("codex", model=model)).spend.usd

    assert ("service_tier" in model_server.requests[1].body) == (factor == 2)
    assert fast == pytest.approx(factor * standard)
