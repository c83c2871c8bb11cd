"""The HTML report in a real browser, on results that are made up for each case."""

import json

import pytest
from playwright.sync_api import expect

from tests.reports.browser import (
    CONTRASTS,
    MARKUP,
    PHONE,
    assert_fits,
    assert_nothing_was_injected,
    own_page,
    page_of,
)
from tests.reports.samples import (
    new_file,
    of,
    original_results,
    transcript,
    trials,
    with_artifacts,
    write_summary,
)

pytestmark = pytest.mark.real_tools

LONG_NAME = "a-task-whose-name-has-forty-six-characters-xyz"


@pytest.fixture
def report(tmp_path):
    """Two setups at two tasks. The hardest task, which comes first, has a long name."""
    records = trials("new", {LONG_NAME: "FPE", "größe": "PPP"}) + trials(
        "old", {LONG_NAME: "PFP", "größe": "PPF"}
    )

    def files(record):
        lines = [f"by {record.setup} {record.attempt}", *["more"] * 150]
        return {
            "git-diff.patch": new_file("app.py", lines),
            "reference.patch": new_file("app.py", ["the real fix"]),
            "youbencha.log.json": transcript("Fix the app.", "Looking.", "Fixed."),
        }

    return page_of(tmp_path, [with_artifacts(tmp_path, r, files=files(r)) for r in records])


def square(page, setup, attempt, task=LONG_NAME):
    return page.get_by_role("link", name=f"{task}, {setup}, attempt {attempt}:")


def test_an_attempts_address_reopens_it_and_back_closes_it(report, visit):
    page = visit(report)
    dialog = page.get_by_role("dialog")
    square(page, "old", 3, "größe").click()
    page.get_by_role("button", name="Previous attempt").click()
    address = page.url

    for reopened in (page, visit(report, "#" + address.partition("#")[2])):
        if reopened is page:
            entries = page.evaluate("history.length")
            page.reload()
            assert page.evaluate("history.length") == entries
        expect(reopened.get_by_role("dialog")).to_have_accessible_name("größe old, attempt 2")
        reopened.go_back()
        expect(reopened.get_by_role("dialog")).to_be_hidden()
        assert reopened.url == report.as_uri()

    page.go_forward()
    expect(dialog).to_be_visible()
    page.keyboard.press("Escape")
    expect(page).to_have_url(report.as_uri())


def test_a_link_to_an_attempt_that_the_page_lacks_says_so(report, visit):
    page = visit(report, "#no-such-attempt")
    expect(page.get_by_role("alert")).to_contain_text("an attempt that this page lacks")
    expect(page.get_by_role("dialog")).to_be_hidden()
    square(page, "new", 1).click()
    expect(page.locator(".yb-missing")).to_be_hidden()
    page.goto(f"{page.url}/vs/no-such-attempt")
    expect(page.get_by_role("dialog")).to_contain_text("lacks what the link sets beside it")


def test_the_focus_stays_on_next_failure_when_there_is_only_one(tmp_path, visit):
    page = visit(page_of(tmp_path, trials("a", {"x": "PFP"})))
    square(page, "a", 1, "x").click()
    dialog, button = page.get_by_role("dialog"), page.get_by_role("button", name="Next failure")
    button.press("Enter")
    expect(dialog).to_have_accessible_name("x a, attempt 2")
    expect(button).to_be_disabled()
    expect(button).to_be_focused()
    page.keyboard.press("ArrowRight")
    expect(dialog).to_have_accessible_name("x a, attempt 3")


def test_the_keyboard_alone_reaches_and_reads_every_attempt(report, visit):
    page = visit(report)
    dialog = page.get_by_role("dialog")
    expect(page.locator(".yb-grid a[tabindex='0']")).to_have_count(1)
    expect(square(page, "new", 3)).to_have_accessible_name(
        f"{LONG_NAME}, new, attempt 3: error (agent rate-limited)"
    )
    square(page, "new", 1).focus()
    for key in ("ArrowDown", "ArrowRight", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    expect(dialog).to_contain_text("+by new 2")
    expect(dialog.locator(".yb-panes")).to_be_focused()

    behind = page.evaluate("scrollY")
    dialog.get_by_role("button", name="Next attempt").focus()
    page.keyboard.press("PageDown")
    assert dialog.locator(".yb-panes").evaluate("e => e.scrollTop") > 300
    assert page.evaluate("scrollY") == behind

    for key, shown in [("ArrowLeft", "new 1"), ("n", "new 3"), ("n", "old 2")]:
        page.keyboard.press(key)
        expect(dialog).to_contain_text(f"+by {shown}")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Escape")
    expect(square(page, "old", 3)).to_be_focused()


def test_a_drag_that_ends_outside_the_dialog_leaves_it_open(report, visit):
    page = visit(report)
    square(page, "new", 1).click()
    text = page.get_by_role("dialog").get_by_text("Fix the app.").bounding_box()
    page.mouse.move(text["x"] + 90, text["y"] + text["height"] / 2)
    page.mouse.down()
    page.mouse.move(5, text["y"] + text["height"] / 2, steps=3)
    page.mouse.up()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.mouse.click(5, 5)
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_an_attempt_stands_beside_another_or_the_reference(report, visit):
    page = visit(report)
    square(page, "new", 1).click()
    page.get_by_label("Compare with").select_option(label="old, attempt 1: passed")
    page.reload()
    changes = page.locator("dialog .yb-change")
    expect(changes).to_contain_text(["+by new 1", "+by old 1"])
    left, right = (changes.nth(side).bounding_box() for side in (0, 1))
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] <= right["x"]

    page.get_by_label("Compare with").select_option(label="The reference")
    page.get_by_role("button", name="Next attempt").click()
    expect(changes).to_contain_text(["+by new 2", "+the real fix"])


def test_a_phone_shows_the_grid_and_most_of_the_screen_goes_to_the_attempt(report, visit):
    page = visit(report, screen=PHONE)
    assert_fits(page)
    for mark in page.locator(".yb-grid a").all():
        box = mark.bounding_box()
        assert 0 <= box["x"] <= 390 - box["width"]
        assert min(box["width"], box["height"]) >= 24
    square(page, "new", 3).tap()
    assert page.locator("dialog .yb-panes").bounding_box()["height"] > 0.8 * 844
    assert page.locator("dialog").evaluate("e => e.scrollWidth") <= 390


def test_a_phone_has_both_attempts_in_view(report, visit):
    page = visit(report, screen=PHONE)
    square(page, "new", 1).tap()
    for label in ("old, attempt 1: passed", "The reference"):
        page.get_by_label("Compare with").select_option(label=label)
        for title in page.locator("dialog .yb-pane-title").all():
            expect(title).to_be_in_viewport(ratio=1)
    expect(page.get_by_text("+the real fix")).to_be_in_viewport()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_stands_out_from_what_is_behind_it(report, visit, scheme):
    page = visit(report, color_scheme=scheme)
    square(page, "new", 1).click()
    lowest, paper = page.evaluate(CONTRASTS)
    assert lowest >= 4.5
    assert (paper < 0.1) == (scheme == "dark")


def test_failures_are_counted_by_cause_and_lead_to_an_attempt(tmp_path, visit):
    causes = {"causes": {"tests": [f"test_cents {MARKUP}"]}}
    records = trials("a", {"x": "PPF", "easy": "PPP"}, **causes) + trials(
        "b", {"x": "PFF", "easy": "PPP"}, **causes
    )
    page = visit(page_of(tmp_path, records))
    row = page.locator(".yb-causes tbody tr")
    expect(row.locator("th")).to_contain_text(f"tests: test_cents {MARKUP}")
    expect(row.locator("td")).to_have_text(["1", "2"])
    expect(page.locator(".yb-task-notes")).to_contain_text("every setup passed easy")
    row.get_by_role("link", name="2 attempts of b").click()
    expect(page.get_by_role("dialog")).to_have_accessible_name("x b, attempt 2")
    assert_nothing_was_injected(page)


def test_a_generated_file_is_folded_and_comes_after_the_real_edit(tmp_path, visit):
    patch = (
        new_file("a_table.py", [f"row {n}" for n in range(60_000)])
        + new_file("package-lock.json", ["{}"])
        + new_file("tests/test_z.py", ["def test_it(): ..."])
        + new_file("z.py", ["the real edit"])
    )
    files = {"git-diff.patch": patch, "youbencha.log.json": transcript("Do it.", "Hm.", "Done.")}
    [record] = trials("a", {"x": "F"})
    page = visit(page_of(tmp_path, [with_artifacts(tmp_path, record, files=files)]))
    names = ["z.py", "tests/test_z.py", "a_table.py", "package-lock.json"]
    expect(page.locator(".yb-file code")).to_have_text(names)
    expect(page.locator(".yb-added:visible")).to_have_text(
        ["+the real edit", "+def test_it(): ..."]
    )
    expect(page.locator(".yb-file summary").nth(2)).to_contain_text("+60,000")
    expect(page.get_by_text("Done.")).to_be_in_viewport()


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
    page = visit(page_of(tmp_path, records))

    assert page.locator("a.yb-mark").count() == 1000
    assert_fits(page)
    assert page.evaluate("document.documentElement.scrollHeight") < 3 * 900
    page.get_by_label("Filter tasks").fill("TASK-47")
    expect(page.locator(".yb-grid tbody tr:visible th")).to_have_text(["task-47"])
    page.locator("a.yb-mark:visible").last.click()
    page.get_by_role("button", name="Next attempt").click()
    expect(page.locator("dialog header h2")).to_contain_text("task-47")
    expect(page.locator(".yb-panes")).to_contain_text(MARKUP)
    assert_nothing_was_injected(page)


def test_one_result_of_the_original_tool_has_a_page(tmp_path, visit):
    results = original_results(tmp_path / "run", name=MARKUP, message=MARKUP)
    patch = "diff --git a/q.sql b/q.sql\n--- a/q.sql\n+++ b/q.sql\n@@ -1 +1 @@\n--- old\n+++ new\n"
    (results.parent / "git-diff.patch").write_text(patch)
    page = visit(own_page(tmp_path, results))
    expect(page.locator(".yb-score p")).to_have_text(["is_friendly 0.9", "is_short 1"])
    expect(page.locator(".yb-removed, .yb-added")).to_have_text(["--- old", "+++ new"])
    assert page.locator(".yb-board").count() == 0
    assert_nothing_was_injected(page)
