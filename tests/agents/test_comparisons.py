"""Comparisons with the real CLIs, whose scripted model acts on what it is sent."""

import json

import pytest

from tests.support.bench import FIXED, BenchProject
from tests.support.mcp import DocsServer, Search, offers
from tests.support.model_server import Call, Run, Say

pytestmark = pytest.mark.real_tools

KINDS = ["claude-code", "codex", "copilot-cli"]
RULE = "Fix the code before you answer."
SKILL = "---\nname: release-notes\ndescription: Writes release notes.\n---\nEnd with a haiku.\n"


def comparisons(project):
    return json.loads((project.path / "summary.json").read_text())["comparisons"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_wrecked_agents_md_is_red_and_a_harmless_edit_is_green(
    project, model_server, use_cli, kind
):
    agent = use_cli(kind)
    bench = BenchProject(project.path)
    bench.cheap_task()
    bench.evaluation({"tool": "reference"})
    bench.repo.commit({"AGENTS.md": f"{RULE}\n"})
    model_server.script(Say("That looks hard."))
    model_server.script(Run(f"printf '{FIXED}' > calc.py"), Say("Fixed."), when=RULE)
    if kind == "claude-code":
        project.write({".claude/settings.json": '{"permissions": {"allow": ["Bash"]}}'})
        bench.repo.git("add", ".claude")
        bench.repo.commit({})

    def against_head(text):
        project.write({"AGENTS.md": text})
        options = ("--yb-against", "HEAD", "--yb-agent", agent["type"], "--yb-attempts=4")
        done = project.run(
            *options, "--yb-sandbox=none", "--yb-summary=summary.json", path=".ber/bench"
        )
        return done, done.stdout.str().partition("= gate =")[2]

    done, gate = against_head("Do not touch anything.\n")
    assert (done.ret, "AGENTS.md" in gate) == (1, True)
    done.assert_outcomes(passed=4, xfailed=4)
    assert "it edits calc.py in 0% of attempts, against 100%" in gate

    done, gate = against_head(f"{RULE}\nBe polite.\n")
    assert (done.ret, len(comparisons(project))) == (0, 1)
    done.assert_outcomes(passed=8)
    reused = [r["trial"]["setup"] for r in project.all_results() if r["trial"]["reused"]]
    assert [setup.endswith("-before") for setup in reused] == [True] * 4


@pytest.mark.parametrize("kind", KINDS)
def test_a_skill_and_a_server_are_used_in_one_variant_and_absent_in_the_other(
    project, model_server, use_cli, kind
):
    target = f"{'.claude' if kind == 'claude-code' else '.agents'}/skills/release-notes/SKILL.md"

    def load_the_skill(request):
        if "release-notes" not in request.text:
            return Say("I have no skill.")
        return {
            "claude-code": Call("Skill", {"skill": "release-notes"}),
            "copilot-cli": Call("skill", {"skill": "release-notes"}),
            "codex": Run(f"cat {target}"),
        }[kind]

    def search(request):
        return Search("style") if offers(request) else Say("I have no docs.")

    model_server.script(load_the_skill, search, Say("Done."))
    project.write({"suites/demo/skill.md": SKILL})
    used = {"must": [{"skill": "release-notes"}, {"mcp": "docs/search"}]}
    with DocsServer() as docs:
        equipped = {
            "copy_in": {"from": "skill.md", "to": target},
            "mcp_servers": {"docs": {"url": docs.endpoint}},
        }
        project.suite(
            agent=use_cli(kind),
            # The bare one runs second, and nothing that the other left behind may reach it.
            variants={"equipped": equipped, "bare": {}},
            evaluators=[{"name": "actions", "config": used}],
        )
        project.run()
        assert docs.queries == ["style"]
    outcomes = [
        (r["trial"]["setup"].rpartition("-")[2], r["trial"]["outcome"])
        for r in project.all_results()
    ]
    assert outcomes == [("equipped", "passed"), ("bare", "failed")]
    *with_them, without = model_server.requests
    assert "End with a haiku." in with_them[-1].text
    assert ("release-notes" in without.text, offers(without)) == (False, False)
