"""Under a variant a CLI gets the variant's MCP servers and the checkout's files, and no others."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from pytest_youbencha.core.errors import Failure
from pytest_youbencha.core.trial import CopyIn, McpServer, Variant
from pytest_youbencha.results.transcript import AgentResult
from tests.agents.bench import Bench, adapter, write_home
from tests.support.clis import AGENTS
from tests.support.mcp import STDIO, DocsServer, Search
from tests.support.model_server import Run, Say
from tests.support.repos import write_files
from tests.support.sandboxes import DOCKERFILE, require_backend

pytestmark = pytest.mark.real_tools

TOKEN = "docs-token-0123456789"
LOCAL = McpServer("docs", STDIO["command"], tuple(STDIO["args"]), {"DOCS_TOKEN": "${DOCS}"})
BROKEN = McpServer("broken", "sh", ("-c", "exit 1"))
SKILL_FOLDERS = (".claude", ".agents", ".github", ".copilot", ".codex", ".gemini", ".opencode")


def skills(name, folders=SKILL_FOLDERS):
    text = f"---\nname: {name}\ndescription: Use {name}.\n---\nDo it.\n"
    return {f"{folder}/skills/{name}/SKILL.md": text for folder in folders}


def instructions(text):
    return dict.fromkeys(("AGENTS.md", "CLAUDE.md", "GEMINI.md"), text)


def mcp_files(name, server=STDIO):
    command = [server["command"], *server["args"]]
    table = f"command = {json.dumps(command[0])}\nargs = {json.dumps(command[1:])}\n"
    return {
        ".mcp.json": json.dumps({"mcpServers": {name: server}}),
        ".gemini/settings.json": json.dumps({"mcpServers": {name: server}}),
        ".codex/config.toml": f"[mcp_servers.{name}]\n{table}",
        "opencode.json": json.dumps({"mcp": {name: {"type": "local", "command": command}}}),
    }


def furnish_home():
    """Every place in which one of the CLIs looks for the user's own files."""
    servers = mcp_files("usersown_server")
    notes = (".claude/CLAUDE.md", ".claude/rules/a.md", ".codex/AGENTS.md", ".gemini/GEMINI.md")
    write_home(
        servers
        | skills("usersown-skill")
        | dict.fromkeys((*notes, ".copilot/copilot-instructions.md"), "usersown_notes")
        | dict.fromkeys((".claude.json", ".copilot/mcp-config.json"), servers[".mcp.json"])
        | {".gitconfig": "[user]\nname = The User\n"}
    )
    own = {"AGENTS.md": "usersown_notes", "opencode.json": servers["opencode.json"]}
    write_files(
        Path(os.environ["XDG_CONFIG_HOME"], "opencode"), own | skills("usersown-skill", ["."])
    )


def with_servers(agent, *servers, **more):
    agent.variant = Variant("docs", mcp_servers=servers, **more)
    return agent


@pytest.mark.parametrize("backend", ["none", "bubblewrap", "landlock"])
@pytest.mark.parametrize("kind", AGENTS)
def test_the_variants_servers_and_the_checkouts_files_arrive_and_the_users_own_do_not(
    use_cli, model_server, monkeypatch, kind, backend
):
    # As in the README's layout, the checkout lies in the user's project, which lies in HOME.
    project = Path.home() / "project"
    furnish_home()
    write_files(
        project,
        instructions("usersown_today") | skills("usersown-today") | mcp_files("usersown_too"),
    )
    bench = Bench(project / "workspace", use_cli)
    bench.repo.commit(instructions("checkout_notes") | skills("checkout-skill"))
    monkeypatch.setenv("DOCS", TOKEN)
    model_server.script(Search("a"), Search("b", "web"), Run("git config user.name"), Say("Done."))

    with DocsServer() as docs:
        web = McpServer("web", url=docs.endpoint, headers={"X-Docs-Token": "${DOCS}"})
        result = bench.run(with_servers(bench.agent(kind), LOCAL, web), backend=backend)

    assert (result.fault, result.warnings) == (None, [])
    last = model_server.requests[-1]
    assert f"The docs on a say: use tabs. {TOKEN}" in last.results[0]
    assert f"The docs on b say: use tabs. {TOKEN}" in last.results[1]
    assert "checkout_notes" in last.text
    assert "checkout-skill" in last.text
    assert re.findall(r"usersown[-\w]+", last.text) == []
    if backend == "none" and kind != "gemini-cli":
        assert "The User" in last.results[2]
    files = [path for path in bench.output.rglob("*") if path.is_file()]
    assert not [path for path in files if TOKEN.encode() in path.read_bytes()]
    assert (Path.home() / ".gitconfig").exists()


@pytest.mark.parametrize("kind", ["claude-code", "codex", "copilot-cli"])
def test_without_a_variant_the_users_own_files_count(bench, model_server, kind):
    furnish_home()
    bench.run(kind)
    assert {"usersown_notes", "usersown-skill"} <= set(
        re.findall(r"usersown[-\w]+", model_server.requests[0].text)
    )


@pytest.mark.parametrize("kind", AGENTS)
def test_a_server_that_does_not_start_is_an_error_and_stops_the_agent(bench, model_server, kind):
    model_server.script(Run("sleep 30; touch late"), Say("Done."))

    result = bench.run(with_servers(bench.agent(kind), BROKEN))

    assert result.fault.kind is Failure.MCP_SERVER
    assert result.fault.message.startswith("broken: ")
    assert (len(model_server.requests) <= 1, bench.changed) == (True, [])


def test_a_suites_servers_work_in_a_container(project, use_cli, model_server, monkeypatch):
    require_backend("container", monkeypatch)
    model_server.script(Search("a"), Search("b", "web"), Say("Done."))
    project.write({"suites/demo/Dockerfile": DOCKERFILE})
    shutil.copy(STDIO["args"][0], project.path / "suites/demo/server.py")

    with DocsServer() as docs:
        servers = {
            "docs": {"command": "python3", "args": ["server.py"]},
            "web": {"url": docs.endpoint},
        }
        variants = {"docs": {"mcp_servers": servers}}
        project.suite(agent=use_cli("claude-code"), sandbox="container", variants=variants)
        project.run().assert_outcomes(passed=1)

    assert ["use tabs" in text for text in model_server.requests[-1].results] == [True, True]


@pytest.mark.parametrize("kind", ["claude-code", "codex", "gemini-cli"])
def test_a_server_in_a_file_that_the_variant_brings_must_start_too(bench, kind):
    files = mcp_files("broken", {"command": "false", "args": []})
    bench.repo.commit(files)
    copied = tuple(CopyIn(bench.tree / name, name) for name in files)
    result = bench.run(with_servers(bench.agent(kind), copy_in=copied))
    assert (result.fault.kind, result.fault.message[:7]) == (Failure.MCP_SERVER, "broken:")


def test_a_broken_server_of_the_tested_commit_is_a_warning(bench):
    bench.repo.commit(mcp_files("old", {"command": "false", "args": []}))
    result = bench.run(with_servers(bench.agent("claude-code")))
    assert result.fault is None
    assert [text.partition(":")[0] for text in result.warnings] == [
        "The MCP server old did not start"
    ]


@pytest.mark.parametrize("kind", ["claude-code", "copilot-cli", "opencode"])
def test_a_rule_that_needs_such_a_server_has_no_verdict(project, use_cli, kind):
    project.make_repo(mcp_files("old", {"command": "false", "args": []}))
    checks = [{"name": f"actions:{n}", "config": {"must": {"mcp": n}}} for n in ("old/*", "new")]
    project.suite(agent=use_cli(kind), evaluators=checks)
    project.run()
    assert [check["status"] for check in project.results()["evaluators"]] == ["skipped", "failed"]


def test_codex_says_which_own_files_a_login_in_the_keyring_brings_along(bench, monkeypatch):
    agent = with_servers(bench.agent("codex"))
    monkeypatch.delenv("CODEX_API_KEY")
    config = 'cli_auth_credentials_store = "keyring"'
    write_home({".codex/config.toml": config, ".codex/AGENTS.md": "mine"})

    launch = bench.launch(agent)

    assert launch.env["CODEX_HOME"] == str(Path.home() / ".codex")
    assert "--ignore-user-config" in launch.argv
    [warning] = agent.warnings(AgentResult())
    assert ".codex/AGENTS.md" in warning


def test_a_command_agent_is_told_the_servers(bench, monkeypatch):
    monkeypatch.setenv("DOCS", TOKEN)
    agent = adapter("command", config={"command": 'cp "$YB_MCP_CONFIG" seen.json'})
    bench.run(with_servers(agent, LOCAL))
    seen = json.loads((bench.tree / "seen.json").read_text())
    assert seen == {
        "mcpServers": {"docs": {"type": "stdio", **STDIO, "env": {"DOCS_TOKEN": TOKEN}}}
    }
    assert TOKEN in agent.secrets()
