"""Real Chromium. Every test fails on a console error, or on a request to another host."""

import os

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from benchmarks.browser import find_chromium

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    """Not kept for the whole session, since Playwright holds an event loop that other tests would trip on."""
    executable = find_chromium()
    if executable is None:
        stop = pytest.fail if os.environ.get("SPANREEL_TEST_BROWSER") == "required" else pytest.skip
        stop("The browser tests need Chromium on PATH. On Debian: apt-get install chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable) as launched:
        yield launched


@pytest.fixture
def page(browser, site):
    """A test that causes an error on purpose takes it out of `page.problems`."""
    with browser.new_context(base_url=site.url, viewport={"width": 1360, "height": 820}) as context:
        page = context.new_page()
        page.problems = problems = []
        context.on("console", lambda message: message.type == "error" and problems.append(message.text))
        context.on("weberror", lambda error: problems.append(str(error.error)))
        context.on("request", lambda r: r.url.startswith(f"{site.url}/") or problems.append(r.url))
        yield page
        assert problems == []


@pytest.fixture
def audit(page):
    """Checks the page as it stands: in dark at phone width, then in light at laptop width."""

    def check():
        for scheme, width in (("dark", 390), ("light", 1360)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 820})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url
            serious = [
                (violation["id"], node["html"], node["failureSummary"])
                for violation in Axe().run(page).response["violations"]
                for node in violation["nodes"]
                if violation["impact"] in ("serious", "critical")
            ]
            assert serious == [], page.url

    return check
