"""Opens pages in headless Chromium, as a reader would."""

import shutil
from contextlib import contextmanager

import pytest

PHONE_WIDTH = 360
PAPER_WIDTH = 720  # of A4 between its margins, in CSS pixels


@contextmanager
def chromium():
    """A headless browser. Without one, the test is skipped."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("needs chromium on the path")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def read_pages(*files, first_screen=768):
    """Each page's text. A page must load nothing, run nothing, and fit the screen, a phone and the paper."""
    with chromium() as browser:
        return [_read(browser.new_page(viewport={"width": 1366, "height": 768}), file, first_screen) for file in files]


def _read(page, file, first_screen):
    faults = []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on(
        "request",
        lambda request: request.url == file.as_uri() or request.url.startswith("data:") or faults.append(request.url),
    )
    page.goto(file.as_uri())
    assert page.locator("script, iframe, object").count() == 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt)")
    assert page.evaluate("document.querySelector('.findings').getBoundingClientRect().bottom") <= first_screen
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    page.set_viewport_size({"width": PHONE_WIDTH, "height": 740})
    page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), "cut off on a phone"
    page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = false)")

    page.emulate_media(media="print")
    page.set_viewport_size({"width": PAPER_WIDTH, "height": 1000})
    assert page.evaluate("[...document.querySelectorAll('details img')].every(image => image.checkVisibility())")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), "cut off in print"
    assert page.pdf(format="A4").startswith(b"%PDF")
    assert faults == []
    return page.evaluate("document.body.textContent")
