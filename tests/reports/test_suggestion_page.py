"""The section of `yb suggest` in a real browser."""

import pytest
from playwright.sync_api import expect

from pytest_youbencha.analysis.report import Report
from pytest_youbencha.analysis.run import Rules, Run
from pytest_youbencha.reports.diffs import FileDiff
from pytest_youbencha.reports.html.page import page as page_of
from pytest_youbencha.reports.suggestion import EditView, SuggestionView
from pytest_youbencha.results.record import TrialRecord
from tests.reports.browser import MARKUP, PHONE, assert_fits, assert_nothing_was_injected

pytestmark = pytest.mark.real_tools


def test_a_writers_words_stay_text_and_a_mistake_leads_to_its_attempts(tmp_path, visit):
    records = [TrialRecord(task, task, "agent", 1, "failed") for task in ("one", "two")]
    edit = EditView("rejected", [FileDiff("AGENTS.md", 1, 0, f"+{MARKUP}")], MARKUP)
    view = SuggestionView("codex", ["one", "two"], ["three"], True, 2, [(MARKUP, records)])
    view.reply, view.edits = MARKUP, [edit]
    path = tmp_path / "suggest.html"
    path.write_text(page_of(Report.of(Run(records), Rules()), suggestion=view))

    page = visit(path, screen=PHONE)

    expect(page.locator(".yb-suggestion")).to_contain_text("every edit of the writer was rejected")
    assert_nothing_was_injected(page)
    assert_fits(page)
    page.get_by_role("link", name="two, attempt 1", exact=True).click()
    expect(page.locator(".yb-dialog .yb-title")).to_have_text("two")
