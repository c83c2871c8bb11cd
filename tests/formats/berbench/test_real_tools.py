"""Real Claude Code and Codex, against the scripted model server."""

import os
from pathlib import Path

import pytest

from pytest_youbencha.core.usage import Tokens
from tests.support.bench import CLAUDE, PLAN_BUILD, SMOKE
from tests.support.clis import DUMMY_KEY
from tests.support.model_server import Fail, Run, Say
from tests.support.sandboxes import require_backend

pytestmark = pytest.mark.real_tools

PROMPT = "Fix add. {handover} and {x} are text."
WRITE_PLAN = """echo 'sed -i "s/a - b/a + b/" calc.py' > "$BERBENCH_HANDOVER/plan.sh" """


@pytest.fixture
def plan_build(empty, model_server, use_cli):
    use_cli("claude-code")
    use_cli("codex")
    empty.cheap_task(prompt=PROMPT)
    prompts = ("PLANNER {a: 1} in {workdir}. {prompt}", "BUILDER {handover}/plan.sh {prompt}")
    empty.workflow(
        [step | {"prompt": text} for step, text in zip(PLAN_BUILD, prompts, strict=True)]
    )
    empty.evaluation({"tool": "plan-build"})
    model_server.tokens = Tokens(input=1000, cache_read=2000, cache_write=0, output=100)
    model_server.script(Run(WRITE_PLAN), Say("Planned."), when="PLANNER")
    model_server.script(Run('sh "$BERBENCH_HANDOVER/plan.sh"'), Say("Built."), when="BUILDER")
    return empty


def test_claude_plans_and_codex_builds_at_an_exact_cost(
    plan_build, project, model_server, monkeypatch
):
    require_backend("bubblewrap", monkeypatch)
    rates = {"input": 2, "cache_read": 0.5, "cache_write": 0, "output": 10}
    plan_build.write("pricing.yaml", "Pricing", {"models": {"gpt-5.6-terra": rates}}, user=True)
    hints = {"credentials": {"codex": {"env": "CODEX_API_KEY"}}}
    plan_build.write("credentials.yaml", "Credentials", hints, user=True)
    assert project.run(path=SMOKE).ret == 0

    results = project.results()
    # Two replies a step. Claude Code prices Opus 5 itself, at $5, $0.50 and $25 a million.
    plan = 2 * (1000 * 5 + 2000 * 0.5 + 100 * 25) / 1e6
    build = 2 * (1000 * 2 + 2000 * 0.5 + 100 * 10) / 1e6
    assert [
        (s["name"], s["model"], s["cost"]["usd"], s["cost"]["sources"]) for s in results["steps"]
    ] == [
        ("plan", "claude-opus-5", pytest.approx(plan), ["tool"]),
        ("build", "gpt-5.6-terra", pytest.approx(build), ["user"]),
    ]
    assert results["cost"]["usd"] == pytest.approx(plan + build)
    assert [s["cost"]["token_usage"]["total_tokens"] for s in results["steps"]] == [6200, 6200]
    assert all(step["duration_ms"] > 0 for step in results["steps"])
    assert results["change"]["files_changed"] == 1
    assert "sed -i" in project.artifact("steps/plan/handover/plan.sh")
    assert f"PLANNER {{a: 1}} in /workspace. {PROMPT}" in model_server.requests[0].text
    kept = [*project.last.rglob("*"), *Path(os.environ["YB_DATA_DIR"]).rglob("*")]
    assert not any(DUMMY_KEY.encode() in path.read_bytes() for path in kept if path.is_file())


def test_a_step_that_fails_is_the_last(plan_build, project, model_server):
    model_server.script(Fail(401), when="PLANNER")
    assert project.run("--yb-sandbox", "none", path=SMOKE).ret == 1
    trial = project.results()["trial"]
    assert (trial["outcome"], "in the step 'plan'" in trial["message"]) == ("error", True)
    assert not any("BUILDER" in request.text for request in model_server.requests)


def test_options_reach_the_cli(empty, project, model_server, use_cli, monkeypatch):
    use_cli("claude-code")
    empty.repo.commit({"CLAUDE.md": "HOUSE RULES"})
    empty.cheap_task()
    coach = {
        "args": ["--append-system-prompt", "COACHED"],
        "pre": ["touch {workdir}/tool.state"],
        "post": ["rm scratch"],
        "env": {"NEW": "a + b"},
        "require_env": {"COACH_HOME": "Install the coach."},
    }
    empty.overlay(options={"coach": {"values": {"on": coach}}})
    options = {"coach": "on", "project_doc": "none", "max_turns": 1}
    empty.evaluation(CLAUDE | {"effort": "high", "options": options})
    model_server.script(
        Run('test -e tool.state && echo "$NEW" | tee scratch calc.py'), Say("Late.")
    )

    project.run("--yb-sandbox", "none", path=SMOKE).stdout.fnmatch_lines(["*Install the coach.*"])
    assert model_server.requests == []
    monkeypatch.setenv("COACH_HOME", "here")
    assert project.run("--yb-sandbox", "none", path=SMOKE).ret == 0
    [request] = model_server.requests
    assert ("COACHED" in request.text, "HOUSE RULES" in request.text) == (True, False)
    results = project.results()
    assert (results["agent"]["limit_reached"], results["change"]["files_changed"]) == ("turns", 1)
