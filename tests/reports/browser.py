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


CONTRASTS = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const light = (colour) => channels(colour).slice(0, 3)
    .map((c) => (c <= 10 ? c / 3294 : ((c / 255 + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = (e) => {
    const colour = getComputedStyle(e).backgroundColor;
    return channels(colour)[3] === 0 ? behind(e.parentElement) : colour;
  };
  const hasText = (e) => [...e.childNodes].some((n) => n.nodeType === 3 && n.data.trim());
  const shown = [...document.querySelectorAll("body *")].filter((e) => e.checkVisibility());
  const ratios = shown.filter(hasText).map((e) => {
    const pair = [light(getComputedStyle(e).color), light(behind(e))];
    return Math.max(...pair) / Math.min(...pair);
  });
  return [Math.min(...ratios), light(behind(document.body))];
}"""

BROKEN_WORDS = """(selector) => [...document.querySelectorAll(selector)].flatMap((element) => {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const broken = [];
  while (walker.nextNode()) {
    for (const word of walker.currentNode.data.matchAll(/\\w+/g)) {
      const range = new Range();
      range.setStart(walker.currentNode, word.index);
      range.setEnd(walker.currentNode, word.index + word[0].length);
      const boxes = [...range.getClientRects()];
      const edge = Math.min(innerWidth, element.getBoundingClientRect().right) + 1;
      if (boxes.length > 1 || boxes.some((box) => box.right > edge)) broken.push(word[0]);
    }
  }
  return broken;
})"""


def assert_words_are_whole(page, selector):
    """No word in these elements is broken over two lines, cut off, or beyond the screen."""
    assert page.locator(selector).count()
    assert page.evaluate(BROKEN_WORDS, selector) == []
