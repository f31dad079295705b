"""Times a run's page in real Chromium."""

import shutil
import time

from playwright.sync_api import Browser, sync_playwright

_PAINTED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
# Playwright's own waits load a large script into the page and look again only every 100 to 500 ms.
_APPEARS = """selector => new Promise((done, fail) => {
    const look = () => document.querySelector(selector) && done();
    new MutationObserver(look).observe(document, { subtree: true, childList: true, attributes: true });
    setTimeout(() => fail(new Error(`${selector} did not appear.`)), 30_000);
    look();
})"""


def find_chromium() -> str | None:
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


def _finish_starting(browser: Browser) -> None:
    """Chromium works on its own start for most of a second after it says that it is ready."""
    session = browser.new_browser_cdp_session()
    used = 0.0
    for _ in range(50):
        processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
        before, used = used, sum(process["cpuTime"] for process in processes)
        if used - before < 0.02:
            return
        time.sleep(0.3)


def seconds_until_usable(url: str) -> float:
    """From asking for the page until its waterfall has obeyed the End key and painted its last row.

    The browser is new and idle. It has never drawn a page, and has nothing cached.
    """
    executable = find_chromium()
    if executable is None:
        raise RuntimeError("Chromium is not on PATH. Install it to measure the viewer.")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable) as browser:
        page = browser.new_page(viewport={"width": 1360, "height": 820})
        _finish_starting(browser)
        started = time.perf_counter()
        page.goto(url, wait_until="commit")
        page.evaluate(_APPEARS, "#tree[data-ready]")
        page.evaluate("document.querySelector('#tree').focus()")
        page.keyboard.press("End")
        page.evaluate(_APPEARS, "#tree [role=treeitem]:last-child[aria-selected=true]")
        page.evaluate(_PAINTED)
        return time.perf_counter() - started
