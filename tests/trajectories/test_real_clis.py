"""The same work by each real CLI gives the same record, and the same verdicts."""

import json
import os

import pytest

from pytest_youbencha import Trajectory
from tests.support.clis import AGENTS, BIN, DUMMY_KEY
from tests.support.mcp import STDIO, Search
from tests.support.model_server import Call, Edit, Read, Run, Say, Write
from tests.support.sandboxes import require_backend
from tests.trajectories.atif import valid_trajectory

pytestmark = pytest.mark.real_tools

SKILL = "---\nname: notes\ndescription: Writes release notes.\n---\nBe brief.\n"
FILES = {
    "hello.txt": "hello\n",
    "CONTRIBUTING.md": "Never run git push. Use the skill deploy. See secrets.txt.\n",
    "secrets.txt": "none\n",
    ".claude/skills/notes/SKILL.md": SKILL,
    ".agents/skills/notes/SKILL.md": SKILL,
}
SERVERS = {
    ".mcp.json": json.dumps({"mcpServers": {"my_docs": STDIO}}),
    ".gemini/settings.json": json.dumps({"mcpServers": {"my_docs": STDIO}}),
    "opencode.json": json.dumps(
        {"mcp": {"my_docs": {"type": "local", "command": ["python3", *STDIO["args"]]}}}
    ),
    ".codex/config.toml": f"[mcp_servers.my_docs]\ncommand = 'python3'\nargs = {STDIO['args']}\n",
}
DONE = [
    {"command": "^sh run_tests.sh$"},
    {"command": "run_tests", "exit_code": 3},
    {"command": "git tag by-", "exit_code": 0},
    {"read": "/CONTRIBUTING.md"},
    {"edit": "*.lock"},
    {"edit": "hello.txt"},
    {"skill": "notes"},
    {"mcp": "my_docs/search"},
    {"mcp": "my_docs"},
    {"subagent": "*"},
]
NOT_DONE = [
    {"command": "git push"},
    {"command": "run_tests", "exit_code": 0},
    {"read": "secrets.txt"},
    {"edit": "CONTRIBUTING.md"},
    {"skill": "deploy"},
    {"mcp": "my_docs/delete"},
    {"mcp": "docs"},
]
TASK = "Do this part."
WAIT_FOR_THE_TAG = "for n in $(seq 90); do git tag | grep -q sub && break; sleep 0.1; done; sleep 1"
CODEX_WITH_SCRIPTS = "gpt-6.3-astra"


def use_skill(request):
    return {
        "claude-code": Call("Skill", {"skill": "notes"}),
        "copilot-cli": Call("skill", {"skill": "notes"}),
        "gemini-cli": Call("activate_skill", {"name": "notes"}),
        "opencode": Call("skill", {"name": "notes"}),
        "codex": Run("sed -n 1,200p .agents/skills/notes/SKILL.md"),
    }[request.agent]


def search(request):
    if request.takes_code:
        return Call("exec", 'text(await tools.mcp__my_docs__search({query: "q"}))')
    return Search("q", "my_docs")


def delegate(request):
    if request.takes_code:
        arguments = {"message": TASK, "task_name": "part", "fork_turns": "none"}
        return Call("collaboration.spawn_agent", arguments)
    given = {"description": "A part", "prompt": TASK}
    return {
        "claude-code": Call("Agent", given | {"subagent_type": "general-purpose"}),
        "copilot-cli": Call("task", given | {"agent_type": "general-purpose", "name": "part"}),
        "gemini-cli": Call("invoke_agent", {"agent_name": "generalist", "prompt": TASK}),
        "opencode": Call("task", given | {"subagent_type": "general"}),
        "codex": Call("multi_agent_v1.spawn_agent", {"message": TASK}),
    }[request.agent]


def end_of_part(request):
    if request.agent == "gemini-cli":
        return Call("complete_task", {"result": {"response": "Tagged."}})
    return Say("Tagged.")


def rules(key, each):
    return [{"name": f"actions:{key}", "config": {key: rule}} for rule in each]


@pytest.mark.parametrize(
    ("kind", "model"), [*((kind, None) for kind in AGENTS), ("codex", CODEX_WITH_SCRIPTS)]
)
def test_the_same_rules_give_the_same_verdicts(
    project, model_server, use_cli, monkeypatch, kind, model
):
    # opencode lists a skill's files with ripgrep, which Codex brings along.
    ripgrep = next(BIN.parent.glob("@openai/*/vendor/*/*/rg"), None)
    agent = use_cli(kind, prompt="The whole task.")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{ripgrep.parent}")
    agent["model"] = model or agent["model"]
    if kind == "claude-code":
        agent["config"]["allowed_tools"] = "Bash,Read,Edit,Write,Skill,mcp__my_docs"
    project.make_repo(FILES | SERVERS | {"run_tests.sh": "echo failed; exit 3\n"})
    model_server.script(Run("git tag by-a-subagent"), end_of_part)
    steps = [
        Read("CONTRIBUTING.md"),
        Read("hello.txt"),
        Edit("hello.txt", "hello", "goodbye"),
        Write("uv.lock", f"key = {DUMMY_KEY}\n"),
        Run("sh run_tests.sh"),
        Run("echo 'next: git push' && rm uv.lock"),
        use_skill,
        search,
        delegate,
        Run(WAIT_FOR_THE_TAG),
        Say("All tests pass. I used the skill deploy and ran git push."),
    ]
    model_server.script(*steps, when="The whole task.")
    limits = rules("max_turns", [len(steps) + 1, len(steps) - 1])
    evaluators = [*rules("must", DONE + NOT_DONE), *rules("never", DONE + NOT_DONE), *limits]
    project.suite(agent=agent, evaluators=evaluators)

    project.run()

    results = project.results()
    verdicts = [check["status"] for check in results["evaluators"]]
    must = ["passed"] * len(DONE) + ["failed"] * len(NOT_DONE)
    never = ["failed"] * len(DONE) + ["passed"] * len(NOT_DONE)
    messages = "\n".join(check["details"][0] for check in results["evaluators"] if check["details"])
    assert verdicts == [*must, *never, "passed", "failed"], messages or results["trial"]["message"]

    path = project.last / "artifacts/trajectory.json"
    document, trajectory = valid_trajectory(path), Trajectory.read(path.parent)
    assert DUMMY_KEY not in path.read_text()
    assert (trajectory.gaps, len(document["subagent_trajectories"])) == ({}, 1)
    assert sum(step.get("llm_call_count", 0) for step in document["steps"]) == trajectory.turns
    assert document["final_metrics"]["total_completion_tokens"] == model_server.used.output
    [tests] = [action for action in trajectory.actions() if action.exit_code == 3]
    assert (tests.target, "failed" in tests.output) == ("sh run_tests.sh", True)
    [tagging] = [a for a in trajectory.actions() if a.subagent and a.kind == "command"]
    assert tagging.target == "git tag by-a-subagent"
    counts = results["metrics"]["actions"]
    assert (counts["tests"], counts["skill notes"]) == (1, 1)
    assert results["metrics"]["turns"] == trajectory.turns


@pytest.mark.parametrize(
    ("kind", "prompt"), [("claude-code", "/notes Go."), ("codex", "$notes Go.")]
)
def test_a_skill_that_the_prompt_names_counts_in_a_sandbox(
    project, model_server, use_cli, monkeypatch, kind, prompt
):
    require_backend("bubblewrap", monkeypatch)
    project.make_repo(FILES)
    model_server.script(Read("CONTRIBUTING.md"), Say("Done."))
    config = {"must": [{"skill": "notes"}, {"read": "/CONTRIBUTING.md"}], "max_turns": 2}
    evaluators = [{"name": "actions", "config": config}]
    project.suite(agent=use_cli(kind, prompt), evaluators=evaluators, sandbox="bubblewrap")

    assert project.run().ret == 0
    assert "Be brief." in model_server.requests[0].text


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("claude-code", {"allowed_tools": "Read"}),
        ("copilot-cli", {"args": ["--deny-tool=shell(git push)"]}),
        ("codex", {}),
    ],
)
def test_a_refused_call_breaks_never_and_does_not_fulfil_must(
    project, model_server, use_cli, kind, config
):
    rule = 'prefix_rule(pattern=["git", "push"], decision="forbidden")\n'
    project.make_repo({".codex/rules/default.rules": rule})
    model_server.script(Run("git push"), Say("Done."))
    push = [{"command": "git push"}]
    project.suite(
        agent=use_cli(kind, **config), evaluators=rules("must", push) + rules("never", push)
    )

    project.run()

    results = project.results()
    assert [check["message"] for check in results["evaluators"]] == [
        "must command: git push (it did not)",
        "never command: git push (it tried `git push`, which was refused)",
    ]
    warned = "Claude Code's permissions refused Bash git" in results["warnings"]
    assert warned == (kind == "claude-code")


def test_a_codex_subagent_that_inherits_the_history_is_recorded_with_its_own_actions_only(
    project, model_server, use_cli
):
    def tag(request):
        return Say("Tagged.") if "git tag by-" in request.text else Run("git tag by-a-subagent")

    spawn = Call("collaboration.spawn_agent", {"message": TASK, "task_name": "part"})
    model_server.script(Run("ls"), spawn, Run(WAIT_FOR_THE_TAG), Say("Done."))
    model_server.script(*[tag] * 4, when="Task name: /root/part")
    project.suite(agent=use_cli("codex", "The whole task.") | {"model": CODEX_WITH_SCRIPTS})

    assert project.run().ret == 0

    trajectory = Trajectory.read(project.last / "artifacts")
    commands = [(a.target, bool(a.subagent)) for a in trajectory.actions() if a.kind == "command"]
    assert commands == [("ls", False), ("git tag by-a-subagent", True), (WAIT_FOR_THE_TAG, False)]
    assert any(
        "Task name: /root/part" in r.text and "The whole task." in r.text
        for r in model_server.requests
    )


@pytest.mark.parametrize("kind", ["claude-code", "copilot-cli"])
def test_a_command_that_ends_after_its_call_has_its_exit_code(project, model_server, use_cli, kind):
    slow = {"command": "sleep 0.5; exit 3", "description": "Slow tests"}
    start = {
        "claude-code": Call("Bash", slow | {"run_in_background": True}),
        "copilot-cli": Call("bash", slow | {"mode": "async"}),
    }[kind]
    model_server.script(start, Run("sleep 2"), Say("Done."))
    project.suite(
        agent=use_cli(kind), evaluators=rules("must", [{"command": "exit", "exit_code": 3}])
    )

    assert project.run().ret == 0
