"""The HTML report, in a real browser."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from pytest_youbencha.reports import trial_page
from tests.reports.samples import of, original_results, trials, write_summary, yb_report
from tests.support.project import shell
from tests.support.tools import missing

pytestmark = pytest.mark.real_tools

MARKUP = '</script></template></pre><img id=injected src=x onerror="window.injected=1"> &amp;'
SMALL = {"name": "git-diff", "config": {"assertions": {"max_files_changed": 1}}}
EDITOR = """
printf '%s\\n' "by $YB_MODEL $YB_ATTEMPT" "$(cat)" > app.py
echo "{\\"cost_usd\\": ${#YB_MODEL}}" > "$YB_USAGE_FILE"
case $YB_MODEL$YB_ATTEMPT in sloppy1) touch stray.txt ;; sloppy2) echo broke >&2; exit 9 ;; esac
echo "All done."
"""


@pytest.fixture(scope="module")
def browser():
    found = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if found is None:
        missing("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, timeout=120_000)


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails if a script breaks, or the page asks for anything else."""
    context = browser.new_context(offline=True, viewport={"width": 1280, "height": 900})
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)

    def open_file(path):
        page.on(
            "request", lambda request: request.url == path.as_uri() or faults.append(request.url)
        )
        page.goto(path.as_uri())
        return page

    yield open_file
    context.close()
    assert not faults


def own_page(folder, *args):
    yb_report("--from", *args, "--output", folder / "own.html")
    return folder / "own.html"


def assert_nothing_was_injected(page):
    assert page.evaluate("window.injected") is None
    assert page.locator("#injected").count() == 0


@pytest.mark.parametrize("writer", ["pytest-html", "pytest-html with workers", "yb report"])
def test_the_grid_leads_to_each_trials_checks_diff_and_transcript(project, visit, writer):
    reply = {"metrics": {"fine": 1}, "reasons": {"fine": f"Because {MARKUP}"}}
    echo = {"command": "printf", "args": ["%s", json.dumps(reply)]}
    judge = {"type": "command", "config": echo, "assertions": {"fine": "It is fine"}}
    project.suite(
        "<i id=injected>",
        name=f"Name {MARKUP}",
        agent=shell(EDITOR, f"Prompt {MARKUP}") | {"model": ["neat", "sloppy"]},
        evaluators=[SMALL, {"name": "agentic-judge", "config": judge}],
        attempts=2,
        min_pass_rate=0.5,
    )
    workers = ["-n", "2"] if "workers" in writer else []
    project.run("--html=r.html", "--self-contained-html", "--yb-summary=s.json", *workers)
    page = visit(
        own_page(project.path, "s.json") if writer == "yb report" else project.path / "r.html"
    )

    expect(page.locator(".yb-gate h2")).to_have_text("The gate did not hold")
    expect(page.locator(".yb-board tbody th")).to_have_text(["1command-neat", "2command-sloppy"])
    if writer != "yb report":
        expect(page.locator("tbody.failed .col-testId")).to_have_text(
            "youbencha::gate[min-pass-rate]"
        )
        page.locator("input[data-test-result=xfailed]").uncheck()

    dialog = page.locator("dialog")
    page.locator("button.yb-failed").click()
    expect(dialog.locator("header h2")).to_contain_text("[command-sloppy-attempt1]")
    expect(dialog.locator(".yb-check.yb-failed")).to_contain_text(
        "files_changed 2 > max_files_changed 1"
    )
    expect(dialog.locator(".yb-added")).to_have_text(f"+by sloppy 1\n+Prompt {MARKUP}")
    expect(dialog.locator(".yb-removed")).to_have_text("-x = 1")
    expect(dialog.locator(".yb-scores")).to_contain_text(f"Because {MARKUP}")
    expect(dialog).to_contain_text(f"Name {MARKUP}")
    dialog.locator("summary", has_text="Transcript").click()
    expect(dialog.locator(".yb-message pre")).to_have_text([f"Prompt {MARKUP}", "All done."])
    added, removed = (
        dialog.locator(kind).evaluate("e => getComputedStyle(e).backgroundColor")
        for kind in (".yb-added", ".yb-removed")
    )
    assert added != removed

    dialog.get_by_role("button", name="Next").click()
    expect(dialog.locator("header .yb-badge")).to_have_text("error (agent crashed)")
    expect(dialog.locator(".yb-fault")).to_contain_text("broke")
    page.keyboard.press("Escape")
    expect(dialog).to_be_hidden()
    assert_nothing_was_injected(page)


def test_bars_and_points_are_drawn_where_their_numbers_say(tmp_path, visit):
    records = trials("dear", {"x": of(15, 20)}, cost_usd=4.0) + trials(
        "cheap", {"x": of(5, 20)}, cost_usd=1.0
    )
    summary = write_summary(tmp_path / "s.json", records + trials("unpriced", {"x": of(0, 20)}))
    page = visit(own_page(tmp_path, summary))

    track, bar = (page.locator(part).first.bounding_box() for part in (".yb-track", ".yb-range"))
    ends = [(x - track["x"]) / track["width"] for x in (bar["x"], bar["x"] + bar["width"])]
    assert ends == pytest.approx(json.loads(summary.read_text())["setups"][0]["interval"], abs=0.01)

    def centre(locator):
        box = locator.bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    for setup, cost, rate in (("dear", "$4.00", "75%"), ("cheap", "$1.00", "25%")):
        point = centre(page.locator(".yb-point", has_text=setup).locator("circle"))
        x, y = (
            centre(page.locator("svg").get_by_text(label, exact=True)) for label in (cost, rate)
        )
        assert point == pytest.approx((x[0], y[1]), abs=2)
    expect(page.locator(".yb-chart")).to_contain_text("the cost is unknown: unpriced")


def test_a_thousand_trials_fit_the_window_and_can_be_filtered(tmp_path, visit):
    tasks = {f"task-{n:02}": of(n % 5, 4) for n in range(50)}
    setups = [f"claude-code-a-model-with-a-long-name-{n}" for n in range(5)]
    records = [
        r
        for n, setup in enumerate(setups)
        for r in trials(setup, tasks, cost_usd=10.0**-n, message=MARKUP)
    ]
    page = visit(own_page(tmp_path, write_summary(tmp_path / "s.json", records)))

    assert page.locator("button.yb-mark").count() == 1000
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
    assert page.evaluate("document.documentElement.scrollHeight") < 2 * 900
    page.get_by_label("Filter tasks").fill("TASK-47")
    expect(page.locator(".yb-grid tbody tr:visible th")).to_have_text(["task-47"])
    page.locator("button.yb-mark:visible").last.click()
    page.get_by_role("button", name="Next").click()
    expect(page.locator("dialog header h2")).to_contain_text("task-47")
    expect(page.locator(".yb-panel")).to_contain_text(MARKUP)
    assert_nothing_was_injected(page)


def test_one_result_of_the_original_tool_has_a_page(tmp_path, visit):
    results = original_results(tmp_path / "run", name=MARKUP, message=MARKUP)
    patch = "diff --git a/q.sql b/q.sql\n--- a/q.sql\n+++ b/q.sql\n@@ -1 +1 @@\n--- old\n+++ new\n"
    (results.parent / "git-diff.patch").write_text(patch)
    page = visit(own_page(tmp_path, results))
    expect(page.locator(".yb-scores tr")).to_have_text(["is_friendly0.9", "is_short1"])
    expect(page.locator(".yb-removed, .yb-added")).to_have_text(["--- old", "+++ new"])
    assert page.locator(".yb-board").count() == 0
    assert_nothing_was_injected(page)


def test_a_trials_panel_is_bounded_and_keeps_both_ends_of_the_transcript(tmp_path):
    path = original_results(tmp_path, evaluator="tests", details=["x " * 5000] * 5000)
    said = [{"role": "assistant", "content": f"step {n} " + "word " * 900} for n in range(500)]
    (path.parent / "youbencha.log.json").write_text(json.dumps({"messages": said}))
    (path.parent / "git-diff.patch").write_text("@@\n" + "+a line of code\n" * 100_000)
    html = trial_page.trial_html(
        json.loads(path.read_text()), path.parent, trial_page.room_for(1000)
    )
    assert len(html) < 25_000
    for part in ("step 0 ", "step 499 ", "messages left out", "Cut short"):
        assert part in html


def test_a_link_among_downloaded_artifacts_is_not_followed(tmp_path):
    path = original_results(tmp_path / "run")
    (tmp_path / "private").write_text("not for the report")
    (path.parent / "git-diff.patch").symlink_to(tmp_path / "private")
    assert "not for the report" not in own_page(tmp_path, path).read_text()
