"""`yb ablate`: a blind judge, a cut that is confirmed or not written, and nothing paid twice."""

# ruff: noqa: F811

import json
import shutil

import pytest

from pytest_youbencha.cli.experiment import Experiment, options_to_confirm
from pytest_youbencha.workspace import outputs
from pytest_youbencha.workspace.file_patches import patch_of
from tests.manual.pages import ROOT
from tests.reports.browser import DESKTOP, MARKUP, PHONE, assert_fits, assert_nothing_was_injected
from tests.reports.conftest import browser, visit  # noqa: F401
from tests.support.clis import model_server, use_cli  # noqa: F401
from tests.support.model_server import Run, Say
from tests.support.project import shell
from tests.support.repos import Repo

RULES = f"## Reading {MARKUP}\n\nRead everything.\n\n## Releases\n\nTag releases.\n"
QUICK = ("--yes", "-n0", "--yb-attempts=12", "--confirm-attempts=4", "--yb-margin=99")
AGENT = """
question=$(cat)
case "$question" in *"# The rules"*)
  echo judge >> {log}; printf %s "$question" > {log}.$$.question
  echo '{{"cost_usd": 3}}' > $YB_USAGE_FILE
  case "$question" in *"Ran: find"*) echo '{{"followed": [1], "broken": []}}';;
  *) echo '{{"followed": [], "broken": [1]}}';; esac; exit;;
esac
echo agent >> {log}; cost=1
act() {{ echo "$1" >> $YB_ACTIONS_FILE; }}
seen=$(grep -o 'Tag releases' AGENTS.md)
act "{{\\"command\\": \\"cat AGENTS.md && make\\", \\"output\\": \\"$seen\\"}}"
if grep -q Tag AGENTS.md; then
  act '{{"turn": "I was told to tag."}}'
  act '{{"skill": "tag"}}'; act '{{"read": "AGENTS.md"}}'
  echo More. >> AGENTS.md
fi
if grep -q everything AGENTS.md; then act '{{"command": "find ."}}'; cost=2; fi
echo "{{\\"cost_usd\\": $cost}}" > $YB_USAGE_FILE
{verdict}
"""


@pytest.fixture
def ablatable(project):
    """One task, whose agent costs double if it is told to read everything. Gives its calls."""
    log = project.path.parent / f"{project.path.name}.calls"
    log.write_text("")

    def make(verdict="echo done", rules=RULES, **keys):
        Repo(project.path, {"AGENTS.md": rules, ".gitignore": "suites\n"})
        agent = shell(AGENT.format(log=log, verdict=verdict), reports_usage=True)
        checks = [{"name": "response", "config": {"matches": ["done"]}}]
        project.suite(repo=str(project.path), agent=agent, evaluators=checks, **keys)
        return log

    return make


def calls(log):
    made = log.read_text().split()
    return made.count("agent"), made.count("judge")


def test_a_cut_is_judged_blind_confirmed_and_written_in_one_budget_and_nothing_is_paid_twice(
    project, yb, ablatable, visit
):
    saved = b"\xef\xbb\xbf" + RULES.replace("\n", "\r\n").encode()
    log, patch = ablatable(rules=saved), project.path / "cut.patch"
    command = ("ablate", "suites", *QUICK, "--output", patch)

    # The attempts cost $18, and each call of the judge $3.
    cut_short = yb(*command, "--yb-max-cost=22")
    assert (cut_short.code != 0, calls(log)[1], patch.exists()) == (True, 1, False), cut_short.text
    said = yb(*command)

    assert said.code == 0, said.text
    # What the agent read, said or loaded tells nothing: only `find` sets two questions apart.
    assert calls(log) == (12 + 8, 2)
    for question in log.parent.glob(f"{log.name}.*.question"):
        attempt = question.read_text().partition("# The attempt")[2]
        assert "Ran: make" in attempt
        assert "AGENTS" not in attempt
    assert "A model's judgement" in said.text
    assert "it never came up" in said.text
    assert "Confirmed on these tasks: AGENTS.md can do without 1 rule" in said.text
    assert "safe" not in said.text
    assert (project.path / "AGENTS.md").read_bytes() == saved
    # In a plain folder it would otherwise change the source, and every attempt would be paid again.
    assert patch.resolve() in outputs.known()
    for screen in (DESKTOP, PHONE):
        page = visit(project.path / ".youbencha-workspace/ablate.html", screen=screen)
        assert "is ruled out" in page.inner_text(".yb-pruning")
        assert "drop" in page.inner_text(".yb-ablation tbody tr")
        assert "it works" in page.inner_text(".yb-adherence")
        assert_fits(page)
        assert_nothing_was_injected(page)
    Repo(project.path).git("apply", patch)
    assert (project.path / "AGENTS.md").read_text("utf-8-sig") == "## Releases\n\nTag releases.\n"


def test_a_cut_that_does_worse_in_fresh_attempts_is_not_written(project, yb, ablatable):
    log = project.path.parent / f"{project.path.name}.calls"
    # The section is needed only once the judge has spoken.
    ablatable(f"if ! grep -q judge {log} || grep -q everything AGENTS.md; then echo done; fi")

    said = yb("ablate", "suites", *QUICK)

    assert said.code == 0, said.text
    assert "Not confirmed: AGENTS.md without 1 rule" in said.text
    assert not list(project.path.rglob("ablate*.patch"))


def test_it_says_the_cost_of_all_three_steps_and_pays_nothing_unasked(yb, ablatable):
    log = ablatable()

    said = yb("ablate", "suites")

    assert said.code != 0
    for part in ("160 attempts at 1 task", "up to 160 calls of command", "fresh attempts", "--yes"):
        assert part in said.text
    assert calls(log) == (0, 0)


def test_a_shard_is_refused_since_a_part_of_the_run_can_confirm_no_cut(yb, ablatable):
    log = ablatable()

    said = yb("ablate", "suites", *QUICK, "--yb-shard", "1/2")

    assert said.code != 0
    assert "needs the whole run" in said.text
    assert calls(log) == (0, 0)


def test_too_few_attempts_to_confirm_are_refused_before_the_first_round(yb, ablatable):
    log = ablatable()

    said = yb("ablate", "suites", *QUICK, "--confirm-attempts=1")

    assert (said.code, calls(log)) == (2, (0, 0))
    assert "at least 3 attempts a task (--confirm-attempts)" in said.text


def test_a_confirming_run_goes_to_its_end_though_the_project_stops_early(project, yb, ablatable):
    ablatable()
    project.write({"pytest.ini": "[pytest]\nyoubencha_stop_early = true\n"})
    patch = project.path / "cut.patch"
    patch.write_bytes(patch_of({project.path / "AGENTS.md": b"Tag releases.\n"}, project.path))
    experiment = Experiment(["suites"], yes=False)

    plan = experiment.plan(options_to_confirm(patch, 4))

    assert experiment.as_written.options.stop_early
    assert (plan.options.stop_early, len(plan.trials)) == (False, 8)


def test_a_copy_that_no_patch_could_reach_is_refused_before_anything_is_paid(
    yb, ablatable, tmp_path
):
    copy = tmp_path / "CLAUDE.md"
    copy.write_text(RULES)
    log = ablatable(copy_in=[{"from": str(copy), "to": "CLAUDE.md"}])

    said = yb("ablate", "suites", *QUICK, "--file=AGENTS.md")

    assert (said.code, calls(log)) == (2, (0, 0)), said.text
    assert "CLAUDE.md: is outside" in said.text


def test_a_judge_whose_replies_are_unusable_is_asked_twice_and_prunes_nothing(yb, ablatable):
    log = ablatable()
    judge = f"""command:echo judge >> {log}; echo '{{"followed": [9], "broken": []}}'"""

    for _ in range(2):
        said = yb("ablate", "suites", "--yes", "-n0", "--yb-attempts=2", "--judge", judge)
        assert calls(log) == (2, 4)

    assert said.code != 0
    assert "usable reply on only 0 of 2 attempts" in said.text


@pytest.mark.real_tools
def test_claude_code_gets_its_sections_through_a_link_and_judges_with_none(
    project, yb, model_server, use_cli
):
    repo = Repo(project.path, {"AGENTS.md": "## A\nRun alpha.\n## B\nRun beta.\n"})
    (project.path / "CLAUDE.md").symlink_to("AGENTS.md")
    repo.git("add", "CLAUDE.md")
    repo.commit({})
    project.suite(repo=str(project.path), agent=use_cli("claude-code"), sandbox=None)
    model_server.script(Say("OK"))
    model_server.script(
        lambda request: Run("echo alpha" if "Run alpha" in request.text else "true"),
        Say("Done."),
        when="Do the task.",
    )

    def judge(request):
        assert "Bash" not in request.tools
        assert request.text.count("Run alpha") == 1
        lists = ("followed", "broken") if "Ran: echo" in request.text else ("broken", "followed")
        return Say(json.dumps(dict(zip(lists, ([1], []), strict=True))))

    model_server.script(judge, when="# The rules")

    said = yb("ablate", "suites", "--yes", "-n0", "--yb-attempts=2")

    assert said.code == 0, said.text
    pytest.LineMatcher(said.text.splitlines()).fnmatch_lines(["A *100% of 1 *0% of 1 *unclear*"])


def test_the_example_runs_with_no_account(project, yb):
    shutil.copytree(ROOT / "example_suites", project.path / "example_suites")
    small = ("--yb-attempts=4", "--yb-sandbox=none")

    said = yb("ablate", "example_suites/ablate-rules", "--yes", "-n0", *small)

    assert said.code == 0, said.text
    pytest.LineMatcher(said.text.splitlines()).fnmatch_lines(
        ["Documentation *100% of 2 *0% of 2*", "Releases *it never came up*", "Nothing to cut*"]
    )
