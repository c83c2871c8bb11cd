import shutil

import pytest

from tests.reports.browser import DESKTOP
from tests.support.clis import model_server, use_cli  # noqa: F401
from tests.support.tools import missing


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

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
    contexts, faults = [], []

    def open_file(path, address="", screen=DESKTOP, **more):
        contexts.append(browser.new_context(offline=True, **screen, **more))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url.startswith(path.as_uri()) or faults.append(r.url))
        page.goto(path.as_uri() + address)
        return page

    yield open_file
    for context in contexts:
        context.close()
    assert not faults
