"""The page's section of running tasks and stacks, in a real browser."""

import time

from playwright.sync_api import expect

from sparkish.ui.web.page import encode_page_data, render_page
from tests.integration.browser import launch_chromium, open_checked_page
from tests.integration.workers.test_task_stacks import WEB_VIEW_CONF, run_in_background, wait_for_sources


def test_the_page_lists_hung_tasks_and_shows_their_stacks_on_request(make_context, tmp_path):
    sc = make_context("local[2]", WEB_VIEW_CONF)

    def hang(_):
        time.sleep(600)  # <b>text</b>

    with launch_chromium() as browser, open_checked_page(browser) as page:
        page.set_viewport_size({"width": 400, "height": 900})
        page.goto(sc.uiWebUrl)
        section, button = page.locator("#running-tasks"), page.get_by_role("button", name="Show stacks")
        expect(section).to_contain_text("No task is running.")
        with run_in_background(sc, lambda: sc.range(2, numSlices=2).foreach(hang)):
            wait_for_sources(sc, dict.fromkeys(range(2), "time.sleep(600)  # <b>text</b>"))
            expect(section.locator("tbody tr")).to_have_count(2)
            expect(section.locator("tbody tr").first).to_contain_text("foreach at test_running_tasks.py:")
            button.press("Enter")
            task_stack = section.locator("details", has_text="partition 1, attempt 1")
            expect(task_stack.locator("strong")).to_contain_text("time.sleep(600)  # <b>text</b>")
            expect(section.locator("details").last).to_contain_text("Thread submitter_0")
            expect(button).to_be_focused()
            assert page.evaluate("document.documentElement.scrollWidth") <= 400
            report_data = encode_page_data(sc._driver.status_store.get_snapshot())

        # The stacks outlast their tasks, so that they can be read.
        expect(section).to_contain_text("No task is running.")
        expect(task_stack).to_be_visible()
        page.route("**/stacks.json", lambda route: route.abort())
        button.click()
        expect(section).to_contain_text("The driver sent no stacks")
        expect(task_stack).to_have_count(0)

        (tmp_path / "report.html").write_bytes(render_page(report_data))
        page.goto((tmp_path / "report.html").as_uri())
        expect(section.locator("tbody tr")).to_have_count(2)
        expect(button).to_have_count(0)
