"""The answer and a comparison in a real browser, at both widths."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from tests.reports.browser import (
    DESKTOP,
    MARKUP,
    PHONE,
    assert_fits,
    assert_nothing_was_injected,
    assert_words_are_whole,
    page_of,
)
from tests.reports.samples import trials

pytestmark = pytest.mark.real_tools

AGENT = "claude-code-claude-sonnet-4-5-20250929-high"
CONTROL, VARIANT = "with-the-documentation", "without-any-instructions"


def records():
    """An edit that leaves passes alone, costs more, and changes two habits and twelve files."""
    tasks = {f"task-{n:02}": "PPPP" if n % 3 else "PFFF" for n in range(12)}

    def side(name, usd, **fields):
        made = trials(f"{AGENT}-{name}", tasks, variant=name, causes={"tests": ["a"]}, **fields)
        return [
            replace(r, cost_usd=usd * (1 + r.attempt / 20), identity={"file A.md": name})
            for r in made
        ]

    return side(CONTROL, 0.5, actions={"tests": 2}, behaviour=[]) + side(
        VARIANT,
        0.75,
        actions={},
        behaviour=[f"read {MARKUP}"],
        control=f"{AGENT}-{CONTROL}",
        changes=[f"docs/rule-{n}.md deleted" for n in range(12)],
    )


@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_three_parts_are_on_the_first_screen_and_long_names_are_whole(tmp_path, visit, screen):
    page = visit(page_of(tmp_path, records()), screen=screen)

    expect(page.locator(".yb-parts dt")).to_have_text(["Passes", "Cost", "Behaviour"])
    passes, cost, behaviour = page.locator(".yb-parts dd").all()
    expect(passes).to_contain_text("ruled out")
    expect(cost).to_contain_text("50% more")
    expect(behaviour).to_contain_text("the tests")
    expect(behaviour).to_contain_text(MARKUP)
    expect(behaviour).to_be_in_viewport(ratio=1)
    assert_nothing_was_injected(page)
    assert_fits(page)
    assert_words_are_whole(page, ":is(.yb-measures, .yb-grid) thead th, .yb-measures td")
    frame = page.locator(".yb-frame:has(.yb-measures)")
    assert frame.evaluate("e => e.scrollWidth <= e.clientWidth")

    last = page.get_by_text("docs/rule-11.md deleted")
    expect(last).to_be_hidden()
    page.locator(".yb-differences").get_by_text("2 more", exact=True).click()
    expect(last).to_be_visible()

    page.locator(".yb-grid a").last.click()
    expect(page.locator(".yb-subtitle")).to_contain_text("attempt 4")
    assert_words_are_whole(page, ".yb-title, .yb-subtitle")
