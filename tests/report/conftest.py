import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from capmill.api import open_store

OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright runs, this thread has an event loop, which would mislead Prefect."""
    if not (chromium := shutil.which("chromium")):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("There is no chromium on the PATH: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page, or a store's report. It must ask for nothing else, and give the browser nothing to complain of."""
    tab, troubles = browser.new_page(), []
    tab.set_default_timeout(20_000)
    tab.on(
        "request",
        lambda asked: asked.url.startswith(("data:", "about:", tmp_path.parent.as_uri())) or troubles.append(asked),
    )
    for event in ("console", "pageerror", "dialog"):
        tab.on(event, lambda trouble: troubles.append(str(trouble)))

    def go(path):
        if path.is_dir():
            open_store(path).report(path := tmp_path / "report.html")
        tab.goto(path.as_uri())
        return tab

    yield go
    tab.close()
    assert not troubles
