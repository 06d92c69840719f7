"""Headless Chromium for tests of the web view."""

import os
import shutil
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from sparkish.ui.views import AppViews

expect.set_options(timeout=30_000)

PHONE_OPTIONS = {"viewport": {"width": 400, "height": 800}, "has_touch": True, "is_mobile": True}
_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def launch_chromium():
    path = shutil.which("chromium")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_CHROMIUM_FLAGS)


@contextmanager
def open_checked_page(browser, **options):
    """Yield a new page. Fail if its script throws, or if its Content Security Policy blocks anything."""
    page, errors = browser.new_page(**{"viewport": {"width": 1280, "height": 900}} | options), []
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("console", lambda message: "Security Policy" in message.text and errors.append(message.text))
    yield page
    page.close()
    assert not errors


@contextmanager
def serve_store(store):
    """Serve the live view of `store`, and yield its URL."""
    conf = {"spark.ui.enabled": "true", "spark.ui.port": "0", "spark.ui.showConsoleProgress": "false"}
    with closing(AppViews(conf, store)) as views:
        yield views.web_url


def wait_for_refresh(page):
    """Wait for the live page's next poll. An additional, concurrent poll could reorder the responses."""
    page.evaluate(
        """() => new Promise((resolve) => {
            const originalPollDriver = pollDriver;
            pollDriver = () => (pollDriver = originalPollDriver)().finally(resolve);
            connection.cancelDelay?.();
        })"""
    )


def save_screenshots(page, name):
    """Save a light and a dark screenshot in the directory `SPARKISH_SCREENSHOT_DIR`, if that is set."""
    if directory := os.environ.get("SPARKISH_SCREENSHOT_DIR"):
        # A `full_page` screenshot would end the emulation of touch.
        viewport = page.viewport_size
        page.set_viewport_size(viewport | {"height": page.evaluate("document.documentElement.scrollHeight")})
        for color_scheme in ("dark", "light"):
            page.emulate_media(color_scheme=color_scheme)
            page.screenshot(path=f"{directory}/{name}-{color_scheme}.png")
        page.set_viewport_size(viewport)


def get_table_column(page, table_id, title):
    column_index = page.locator(f"#{table_id} th").all_text_contents().index(title)
    return page.locator(f"#{table_id} td:nth-child({column_index + 1})").all_text_contents()


def get_timeline_point(page, fraction):
    """Return the page coordinates of the point in the first lane at `fraction` of the time axis."""
    box = page.locator("#timeline").bounding_box()
    left, top = page.evaluate(
        "[timelineState.plot.layout.plotLeft, timelineState.plot.layout.rows[0].lanesTop]"
    )
    return box["x"] + left + fraction * (box["width"] - left), box["y"] + top + 6
