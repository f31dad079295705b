"""Times a run's page in real Chromium."""

import shutil
import time

from playwright.sync_api import sync_playwright

_PAINTED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def find_chromium() -> str | None:
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


def seconds_until_usable(url: str) -> float:
    """From asking for the page, with nothing cached, until its waterfall is painted and has obeyed a key."""
    executable = find_chromium()
    if executable is None:
        raise RuntimeError("Chromium is not on PATH. Install it to measure the viewer.")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable) as browser:
        page = browser.new_page(viewport={"width": 1360, "height": 820})
        # The browser's own start is not the page's cost.
        page.evaluate(_PAINTED)
        started = time.perf_counter()
        page.goto(url)
        tree = page.locator("#tree[data-ready]")
        tree.press("End")
        tree.locator("[role=treeitem]:last-child[aria-selected=true]").wait_for()
        page.evaluate(_PAINTED)
        return time.perf_counter() - started
