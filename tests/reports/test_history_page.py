"""The page of `yb history` in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.reports.browser import (
    CONTRASTS,
    DESKTOP,
    MARKUP,
    PHONE,
    assert_fits,
    assert_nothing_was_injected,
    assert_words_are_whole,
)
from tests.reports.histories import Nights, each

pytestmark = pytest.mark.real_tools


def page_of(nights, folder):
    nights.yb("--output", folder / "history.html")
    return folder / "history.html"


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.parametrize(
    ("screen", "scheme"), [(DESKTOP, "light"), (PHONE, "dark")], ids=["desktop", "phone"]
)
def test_the_chart_marks_the_drop_and_leads_to_its_run(tmp_path, visit, screen, scheme):
    nights = Nights(tmp_path / "store").add(each("PPPP"), times=5)
    nights.add(each("PFFF", model="m2", cost_usd=0.51), times=20).add(each("PF"), planned=20)
    page = visit(page_of(nights, tmp_path), screen=screen, color_scheme=scheme)

    expect(page.locator(".yb-answer")).to_contain_text("What differed: the model (m1 to m2).")
    assert_fits(page)
    assert_words_are_whole(page, ".yb-runs tbody :is(th, td)")
    assert page.evaluate(CONTRASTS.replace("body *", "body :not(svg *)"))[0] >= 4.5
    rates, costs = page.locator(".yb-over-time").all()
    dots = rates.locator(".yb-dot > circle")
    expect(dots).to_have_count(26)
    expect(rates.locator(".yb-partial")).to_have_count(1)
    for dot, chart, tick in (
        (dots.nth(0), rates, "100%"),
        (dots.nth(5), rates, "25%"),
        (dots.nth(25), rates, "50%"),
    ):
        assert centre(dot)[1] == pytest.approx(
            centre(chart.get_by_text(tick, exact=True))[1], abs=2
        )
    expect(costs.locator(".yb-flag")).to_have_count(0)
    assert centre(rates.locator(".yb-flag circle")) == pytest.approx(centre(dots.nth(5)), abs=1)

    rates.locator(".yb-flag").click()

    run = page.locator("tbody:target")
    expect(run.get_by_text("Worse: it passes 25% against 100%")).to_be_in_viewport()
    expect(run.get_by_text(f"yb history {nights.ids[5]} -o run.html")).to_be_visible()
    expect(run).to_contain_text("a 1/4, b 1/4")


def test_names_stay_text(tmp_path, visit):
    named = {"setup": MARKUP, "tasks": [f"{MARKUP} {n}" for n in range(3)]}
    nights = Nights(tmp_path / "store").add(each("PPPP", **named), times=2)
    nights.add(each("FFFF", **named, model=MARKUP))
    page = visit(page_of(nights, tmp_path), screen=PHONE)
    expect(page.locator(".yb-answer h2")).to_contain_text(f"{MARKUP} has got worse")
    expect(page.locator(".yb-change-shown")).to_contain_text(f"m1 to {MARKUP}")
    assert_nothing_was_injected(page)
    assert_fits(page)


def test_a_project_with_no_run_has_a_page(tmp_path, visit):
    page = visit(page_of(Nights(tmp_path / "store"), tmp_path))
    expect(page.locator(".yb-answer")).to_have_text("No run has been recorded yet.")
