"""The HTML report of real runs, from pytest-html and from `yb report`, in a real browser."""

import json

import pytest
from playwright.sync_api import expect

from tests.reports.browser import (
    DESKTOP,
    MARKUP,
    PHONE,
    assert_fits,
    assert_nothing_was_injected,
    own_page,
)
from tests.support.model_server import Edit, Read, Run, Say
from tests.support.project import shell

pytestmark = pytest.mark.real_tools

REPORTS = ("--html=r.html", "--self-contained-html", "--yb-summary=s.json")
SMALL = {"name": "git-diff", "config": {"assertions": {"max_files_changed": 1}}}
EDITOR = """
printf '%s\\n' "by $YB_MODEL $YB_ATTEMPT" "$(cat)" > app.py
echo "{\\"cost_usd\\": ${#YB_MODEL}}" > "$YB_USAGE_FILE"
case $YB_MODEL$YB_ATTEMPT in sloppy1) touch stray.txt ;; sloppy2) echo broke >&2; exit 9 ;; esac
echo "All done."
"""


def both_pages(project):
    return project.path / "r.html", own_page(project.path, "s.json")


def judge(scores, reasons, assertions):
    reply = json.dumps({"metrics": scores, "reasons": reasons})
    echo = {"command": "printf", "args": ["%s", reply]}
    config = {"type": "command", "config": echo, "assertions": assertions}
    return {"name": "agentic-judge", "config": config}


@pytest.mark.parametrize("workers", [(), ("-n2",)], ids=["serial", "xdist"])
def test_the_grid_leads_to_each_trials_prompt_checks_diff_and_message(project, visit, workers):
    project.suite(
        "<i id=injected>",
        name=f"Name {MARKUP}",
        agent=shell(EDITOR, f"Prompt {MARKUP}") | {"model": ["neat", "sloppy"]},
        evaluators=[SMALL, judge({"fine": 1}, {"fine": f"Because {MARKUP}"}, {"fine": "Fine"})],
        attempts=2,
        min_pass_rate=0.5,
    )
    project.write({"suites/broken/suite.yaml": "repo: ["})
    project.run(*REPORTS, *workers)

    for page in map(visit, both_pages(project)):
        expect(page.locator(".yb-answer h2")).to_contain_text("No setup is yet shown to pass")
        expect(page.locator(".yb-gate h3")).to_have_text("The gate did not hold")
        expect(page.locator(".yb-invalid pre")).to_contain_text("suites/broken/suite.yaml:")
        expect(page.locator(".yb-board tbody th")).to_have_text(
            ["1command-neat", "2command-sloppy"]
        )
        dialog = page.get_by_role("dialog")
        page.get_by_role("link", name="command-sloppy, attempt 1: failed").click()
        expect(dialog.locator(".yb-check[data-tone=failed]")).to_contain_text(
            "files_changed 2 > max_files_changed 1"
        )
        expect(dialog.locator(".yb-added")).to_have_text(f"+by sloppy 1\n+Prompt {MARKUP}")
        expect(dialog.locator(".yb-removed")).to_have_text("-x = 1")
        expect(dialog.locator(".yb-score")).to_contain_text(f"Because {MARKUP}")
        expect(dialog).to_contain_text(f"Name {MARKUP}")
        expect(dialog.locator(".yb-quote")).to_have_text([f"Prompt {MARKUP}", "All done."])
        added, removed = (
            dialog.locator(kind).evaluate("e => getComputedStyle(e).backgroundColor")
            for kind in (".yb-added", ".yb-removed")
        )
        assert added != removed

        dialog.get_by_role("button", name="Next failure").click()
        expect(dialog.locator("header .yb-badge")).to_have_text("error (agent crashed)")
        expect(dialog.locator(".yb-fault")).to_contain_text("broke")
        page.reload()
        expect(dialog.locator(".yb-fault")).to_contain_text("broke")
        page.go_back()
        expect(dialog).to_be_hidden()
        assert_nothing_was_injected(page)
        page.go_back()
        assert page.url == "about:blank"

    page = visit(project.path / "r.html")
    expect(page.locator(".yb-rows > p")).to_contain_text("they count rows and not trials")
    expect(page.locator("tbody.failed .col-testId")).to_have_text("youbencha::gate[min-pass-rate]")
    page.locator("input[data-test-result=error]").uncheck()
    page.locator("tbody.xfailed").get_by_role("link", name="Open the attempt").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("+by sloppy 1")


def test_real_clis_actions_are_a_timeline_on_a_desktop_and_a_phone(
    project, visit, model_server, use_cli
):
    model_server.script(
        Run("echo before the fix; exit 3"),
        Read("app.py"),
        Edit("app.py", "x = 1", "x = 2"),
        Run("echo after the fix"),
        Say("It is two now."),
    )
    project.write({"suites/fix.patch": "--- a/app.py\n+++ b/app.py\n@@ -1 +1 @@\n-x = 1\n+x = 3\n"})
    kinds = ("claude-code", "codex", "copilot-cli")
    for kind in kinds:
        agent = use_cli(kind, prompt="Make it two.")
        project.suite(kind, agent=agent, expected_source="patch", expected="../fix.patch")
    project.run(*REPORTS).assert_outcomes(passed=3)
    assert not any("{" in value for row in project.rows() for value in row.properties.values())

    pytest_html, own = both_pages(project)
    for path, screen in ((pytest_html, PHONE), (own, DESKTOP)):
        page = visit(path, screen=screen)
        assert_fits(page)
        dialog = page.get_by_role("dialog")
        page.locator(".yb-grid a").first.click()
        for kind in kinds:
            expect(dialog.locator(".yb-title")).to_have_text(kind)
            expect(dialog.locator(".yb-quote")).to_have_text(["Make it two.", "It is two now."])
            first, *_, last = dialog.locator(".yb-timeline > li").all()
            expect(first.locator("summary")).to_contain_text("echo before the fix; exit 3")
            expect(first.locator(".yb-badge")).to_have_text("exit 3")
            expect(last.locator("pre")).to_be_visible()
            expect(last.locator("pre")).to_contain_text("after the fix")
            expect(dialog.locator(".yb-timeline > li", has_text="Edited")).to_contain_text("app.py")
            assert dialog.locator(".yb-panes").evaluate("e => e.scrollWidth <= e.clientWidth")
            dialog.get_by_role("button", name="Next attempt").click()
        page.get_by_label("Compare with").select_option(label="The reference")
        expect(dialog.locator(".yb-added")).to_have_text(["+x = 2", "+x = 3"])


def test_a_judges_assertions_marks_and_reasons_show_with_no_click(project, visit):
    scores = {"assertion_1": 1, "assertion_2": 0.3}
    reasons = {"assertion_1": "It is.", "assertion_2": "Two faults:\n- one\n- two"}
    project.suite(
        agent=shell("touch a"), evaluators=[judge(scores, reasons, ["It is neat", "It is tested"])]
    )
    project.run(*REPORTS).assert_outcomes(failed=1)

    for page in map(visit, both_pages(project)):
        kept, broken = page.locator(".yb-alone .yb-score").all()
        expect(kept.get_by_role("img")).to_have_accessible_name("passed")
        expect(broken.get_by_role("img")).to_have_accessible_name("failed")
        assert "It is tested 0.3, needs 0.7" in broken.inner_text()
        assert "Two faults:\n- one\n- two" in broken.inner_text()


@pytest.mark.parametrize("workers", [(), ("-n1",)], ids=["serial", "xdist"])
def test_a_python_tests_agent_run_is_shown_like_a_suites(project, visit, workers):
    project.write(
        {
            "test_it.py": f"""
def test_it(run_agent):
    run = run_agent(repo={str(project.repo.path)!r}, agent={shell("echo y > app.py; echo Did")!r})
    assert run.evaluate("git-diff", assertions={{"max_lines_added": 0}})
"""
        }
    )
    project.run(*REPORTS[:2], *workers, path="test_it.py").assert_outcomes(failed=1)

    page = visit(project.path / "r.html")
    page.locator("tbody.failed").get_by_role("link", name="Open the attempt").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.locator(".yb-check")).to_contain_text("lines_added 1 > max_lines_added 0")
    expect(dialog.locator(".yb-added")).to_have_text("+y")
    expect(dialog.locator(".yb-quote")).to_have_text(["Do the task.", "Did"])


def test_a_change_since_the_baseline_is_named_with_its_lines(project, visit):
    def run(prompt, level, *args):
        agent = shell("touch a", prompt, env={"LEVEL": level, "SAME": "kept"})
        project.suite(agent=agent, attempts=4)
        project.run(*args)

    run("Fix it.\nRun the tests.", "low", "--yb-summary=main.json")
    run("Fix it.\nBe quick.", "high", "--yb-baseline=main.json", *REPORTS)

    for page in map(visit, both_pages(project)):
        differences = page.locator(".yb-differences")
        expect(differences).to_contain_text("main.json")
        expect(differences.locator(".yb-removed")).to_have_text(
            ["-Run the tests.", "-config.env.LEVEL: low"]
        )
        expect(differences.locator(".yb-added")).to_have_text(
            ["+Be quick.", "+config.env.LEVEL: high"]
        )
