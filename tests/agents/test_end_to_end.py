"""`pytest suites/` with the real CLIs, as agent and as judge."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict

import pytest

from pytest_youbencha.core.usage import Tokens
from tests.support.clis import AGENTS, BIN, DUMMY_KEY, EXECUTABLES, MODELS
from tests.support.git_server import GitServer
from tests.support.model_server import Edit, Fail, Read, Run, Say, Write
from tests.support.tools import missing

pytestmark = pytest.mark.real_tools

PINNED = json.loads((BIN.parents[1] / "package.json").read_text())["dependencies"]
JUDGE_TOKENS = Tokens(input=1000, cache_read=20, output=5)
# Three replies of 300 fresh, 600 cached and 50 output tokens, at each model's list price.
COSTS = {
    "copilot-cli": ((900 * 2 + 1800 * 0.5 + 150 * 8) / 1e6, "builtin"),
    "claude-code": ((900 * 3 + 1800 * 0.3 + 150 * 15) / 1e6, "tool"),
    "codex": ((900 * 1.25 + 1800 * 0.125 + 150 * 10) / 1e6, "builtin"),
    "opencode": ((900 * 2 + 1800 * 0.5 + 150 * 8) / 1e6, "builtin"),
    "gemini-cli": ((900 * 1 + 1800 * 0.5 + 150 * 10) / 1e6, "user"),
}
PRICING = """
apiVersion: bench.ber.run/v1alpha1
kind: Pricing
models:
  gemini-2.5-pro: {input: 1, cache_read: 0.5, output: 10}
"""


def counts(entry):
    return {name: entry["token_usage"][name] for name in asdict(Tokens())}


@pytest.mark.parametrize("kind", AGENTS)
def test_each_cli_edits_a_cloned_repository_and_judges_the_edit(
    project, model_server, use_cli, monkeypatch, kind
):
    project.write({".user/ber/bench/pricing.yaml": PRICING})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(project.path / ".user"))
    model_server.script(Read("hello.txt"), Edit("hello.txt", "hello", "goodbye"), Say("Changed."))
    verdict = {"metrics": {"polite": 0.9}, "reasons": {"polite": "It says goodbye."}}
    model_server.script(
        Write("hello.txt", "the judge's\n", tokens=JUDGE_TOKENS),
        Run(f"touch {project.path}/marker", tokens=JUDGE_TOKENS),
        Say(f"```json\n{json.dumps(verdict)}\n```", tokens=JUDGE_TOKENS),
        when="You are judging",
    )
    judge = {"model": MODELS[kind], "assertions": {"polite": "The greeting is polite."}}
    evaluators = [
        {"name": "git-diff", "config": {"assertions": {"max_files_changed": 1}}},
        {"name": "agentic-judge", "config": judge},
    ]

    with GitServer(project.repo.path) as remote:
        agent = use_cli(kind, prompt="Say goodbye.")
        project.suite(repo=remote.repo_url, branch="main", agent=agent, evaluators=evaluators)
        run = project.run("-o", "youbencha_allow_repo_hosts=127.0.0.1")

    assert (run.ret, remote.fetches) == (0, 1)
    assert [(row.name, row.outcome) for row in project.rows()] == [
        ("demo", "passed"),
        ("git-diff", "passed"),
        ("agentic-judge", "passed"),
    ]
    assert project.artifact("git-diff.patch").endswith("@@ -1 +1 @@\n-hello\n+goodbye\n")
    assert (project.last / "src-modified/hello.txt").read_text() == "goodbye\n"
    assert not (project.path / "marker").exists()
    assert project.check("agentic-judge")["assertions"] == {"polite": 0.9}

    cost, log = project.results()["cost"], project.log()
    assert counts(cost["agent"]) == asdict(Tokens(900, 1800, 0, 150))
    assert counts(cost["judges"]) == asdict(Tokens(3000, 60, 0, 15))
    usd, source = COSTS[kind]
    assert (cost["agent"]["usd"], cost["agent"]["sources"]) == (pytest.approx(usd), [source])
    assert (log["usage"]["prompt_tokens"], log["usage"]["completion_tokens"]) == (2700, 150)
    assert log["model"]["name"] == MODELS[kind].removeprefix("scripted/")
    package = next(name for name in PINNED if EXECUTABLES[kind] in name)
    assert log["agent"]["version"] == PINNED[package]
    assert [m["content"] for m in (log["messages"][0], log["messages"][-1])] == [
        "Say goodbye.",
        "Changed.",
    ]


def test_an_open_stdin_does_not_hold_codex_up_and_its_key_is_in_no_artifact(
    project, model_server, use_cli
):
    model_server.script(Run("cat; echo $CODEX_API_KEY | tee key.txt"), Say(f"It is {DUMMY_KEY}"))
    project.suite(agent=use_cli("codex"))

    with project.start("suites", "-s", stdin=subprocess.PIPE) as process:
        output = process.stdout.read()

    assert process.returncode == 0, output
    assert "It is [REDACTED]" in output
    assert "+[REDACTED]" in project.artifact("git-diff.patch")
    files = [path for path in (project.last / "artifacts").rglob("*") if path.is_file()]
    assert not [path for path in files if DUMMY_KEY.encode() in path.read_bytes()]


def test_a_rate_limit_is_retried_on_a_clean_checkout_and_then_is_an_error(
    project, model_server, use_cli
):
    model_server.script(Run("echo try >> tries.txt"), Fail(429))
    project.suite(agent=use_cli("claude-code"))

    assert project.run().ret != 0

    results = project.results()
    assert (results["trial"]["outcome"], results["trial"]["failure"]) == ("error", "rate_limit")
    assert (project.last / "src-modified/tries.txt").read_text() == "try\n"
    assert counts(results["cost"]["agent"]) == asdict(Tokens(900, 1800, 0, 150))
    assert "passed" not in {row.outcome for row in project.rows()}


def test_a_missing_cli_is_reported_before_anything_is_cloned(project, monkeypatch):
    folders = os.environ["PATH"].split(os.pathsep)
    without = [folder for folder in folders if not os.path.exists(f"{folder}/gemini")]
    monkeypatch.setenv("PATH", os.pathsep.join(without))

    with GitServer(project.repo.path) as remote:
        agent = {"type": "gemini-cli", "config": {"prompt": "Go."}}
        project.suite(repo=remote.repo_url, agent=agent)
        run = project.run("-o", "youbencha_allow_repo_hosts=127.0.0.1")

    assert (run.ret, remote.requests) == (1, [])
    run.stdout.fnmatch_lines(["*agent missing*npm install -g @google/gemini-cli*"])


def test_each_cli_edits_and_runs_commands_as_an_ordinary_user(project, model_server, use_cli):
    """In a user namespace the run has another id than 0, and none of root's powers."""
    if os.geteuid() != 0:
        pytest.skip("every other test already runs as an ordinary user")
    as_a_user = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
    if not shutil.which("unshare") or subprocess.run([*as_a_user, "true"]).returncode:
        missing("user namespaces are not available")
    model_server.script(Run("id -u > uid.txt"), Say("Done."))
    for kind in AGENTS:
        # Claude Code refuses this mode to root, so only here is it passed on.
        config = {"permission_mode": "bypassPermissions"} if kind == "claude-code" else {}
        project.suite(kind, agent=use_cli(kind, **config))

    run = project.pytester.run(*as_a_user, sys.executable, "-m", "pytest", "suites")

    run.assert_outcomes(passed=len(AGENTS))
    folders = project.run_folders()
    assert [(f / "src-modified/uid.txt").read_text() for f in folders] == ["1000\n"] * len(AGENTS)
    assert "bypassPermissions" in (folders[0] / "artifacts/agent/command.txt").read_text()
