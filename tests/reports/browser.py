"""Helpers for the tests that open the HTML report in Chromium."""

from tests.reports.samples import write_summary, yb_report

DESKTOP = {"viewport": {"width": 1280, "height": 900}}
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
MARKUP = '</script></template></pre><!--<img id=injected src=x onerror="window.injected=1"> &amp;'


def own_page(folder, *args):
    yb_report("--from", *args, "--output", folder / "own.html")
    return folder / "own.html"


def page_of(folder, records, **more):
    return own_page(folder, write_summary(folder / "s.json", records, **more))


def assert_nothing_was_injected(page):
    assert page.evaluate("window.injected") is None
    assert page.locator("#injected").count() == 0


def assert_fits(page):
    """The page is drawn at full size, and does not scroll sideways."""
    widths = page.evaluate("[innerWidth, document.documentElement.scrollWidth]")
    assert max(widths) <= page.viewport_size["width"]
