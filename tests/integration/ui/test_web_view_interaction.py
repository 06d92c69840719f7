"""The web view's controls in a real browser: live refreshes, the URL, the keyboard, and touch."""

import re
import time

import pytest
from playwright.sync_api import expect

from sparkish.model.events import ApplicationEnded, JobStarted, StageEnded, StageSubmitted
from sparkish.status.store import AppStatusStore
from tests.integration.browser import (
    PHONE_OPTIONS,
    get_table_column,
    get_timeline_point,
    save_screenshots,
    serve_store,
    wait_for_refresh,
)
from tests.polling import wait_until
from tests.unit.status.event_builder import EventBuilder

LONG_MESSAGE = f"ValueError: cannot parse {'x' * 1000} END"


def build_run(start_time=100.0):
    """Return a run of 20 s. Job 0 takes 4 s. Job 1 has the stages 1, 2 and 3, of which 2 is the slowest."""
    builder = EventBuilder("orders", start_time=start_time).run_job([1, 1, 1, 1])
    builder.job_id = next(builder.job_ids)
    stage_ids = [next(builder.stage_ids) for _ in range(3)]
    builder.add_event(JobStarted, builder.job_id, "count at job.py:9", stage_ids, "default")
    for stage_id, task_seconds in zip(stage_ids, (1, 5, 2), strict=True):
        builder.stage_id = stage_id
        parent_ids = [stage_id - 1] if stage_id > 1 else []
        builder.add_event(
            StageSubmitted, stage_id, 0, 1, f"map at job.py:{stage_id}", 2, parent_ids, "default"
        )
        builder.run_task(0, task_seconds, executor_id="1")
        builder.run_task(1, task_seconds, executor_id="2")
        if stage_id != stage_ids[-1]:
            builder.add_event(StageEnded, stage_id, 0, None)
    builder.end_job()
    return builder


def fail_job(builder, message, **job_fields):
    builder.start_job(1, **job_fields)
    traceback = "\n".join([*(f"frame {index}" for index in range(50)), message])
    builder.run_task(0, 0.1, "failed", error=message, traceback=traceback)
    builder.end_job(error=message)
    return builder


def get_visible_range(page):
    return page.evaluate("[timelineState.plot.startTime, timelineState.plot.endTime]")


def assert_visible_range(page, start_time, end_time):
    assert get_visible_range(page) == pytest.approx([start_time, end_time], abs=0.2)


@pytest.fixture
def live_run(page):
    """Open the live view of a run. Yield its builder, and a function that shows the new events."""
    builder = fail_job(build_run(time.monotonic() - 100), "ValueError: bad row")
    store = AppStatusStore({}, retain_history=True)

    def refresh_page():
        store.on_events(builder.pop_events())
        wait_for_refresh(page)

    store.on_events(builder.pop_events())
    with serve_store(store) as url:
        page.goto(url)
        expect(page.locator("#jobs tbody tr")).to_have_count(3)
        yield builder, refresh_page
        page.goto("about:blank")


def test_refresh_preserves_focus_selected_text_scroll_offsets_and_details(page, live_run):
    builder, refresh_page = live_run
    traceback = page.locator("#failures pre").last
    traceback.evaluate("element => element.scrollTop = 120")
    focused_button = page.get_by_role("button", name="Select job 0")
    focused_button.focus()
    page.locator("#stages").get_by_text("map at job.py:1").evaluate(
        "element => document.getSelection().selectAllChildren(element)"
    )

    # These push the focused row and the selected text out of the collapsed tables.
    for _ in range(13):
        builder.run_job([0.1])
    fail_job(builder, "KeyError: 'price'")
    refresh_page()
    expect(page.locator("#jobs")).to_contain_text("Show all 17")
    assert page.evaluate("app.timeline.stage.length") == 25
    expect(focused_button).to_be_focused()
    assert page.evaluate("document.getSelection().toString()").strip() == "map at job.py:1"
    expect(page.locator("#failures details[open] summary b")).to_have_text(["ValueError: bad row"])
    assert traceback.evaluate("element => element.scrollTop") == 120

    page.locator("#failures summary", has_text="bad row").click()
    refresh_page()
    expect(page.locator("#failures details[open]")).to_have_count(0)


def test_click_is_not_lost_if_a_refresh_adds_rows_while_the_button_is_pressed(page, live_run):
    builder, refresh_page = live_run
    page.locator("#jobs").get_by_text("count at job.py:9").hover()
    page.mouse.down()
    builder.run_job([0.1])
    refresh_page()
    page.mouse.up()
    expect(page.locator("#graph-job")).to_have_text("Job 1: count at job.py:9")
    expect(page.locator("#jobs tbody tr")).to_have_count(4)
    expect(page).to_have_url(re.compile("job=1"))


def test_header_warns_while_polls_fail_and_then_recovers(page, live_run):
    _, refresh_page = live_run
    wait_until(lambda: page.evaluate("connection.endEvents.readyState === EventSource.OPEN"))
    page.route("**/run.json*", lambda route: route.abort())
    refresh_page()
    expect(page.locator("#outcome")).to_contain_text("The driver is not responding")
    page.unroute_all(behavior="wait")
    refresh_page()
    expect(page.locator("#outcome")).to_be_hidden()


def test_back_forward_and_reload_restore_the_job_stage_zoom_and_sort_of_a_report(page, open_events):
    def read_view():
        selected_stage = page.locator("#stage h3").inner_text().partition(":")[0]
        return selected_stage, get_visible_range(page), get_table_column(page, "stages", "Stage")

    open_events(build_run().end_application())
    views = [read_view()]
    for control in (
        page.locator("#jobs").get_by_text("count at job.py:9"),
        page.locator("#stages").get_by_role("button", name="Duration"),
        page.locator(".stage-node", has_text="Stage 1"),
        page.get_by_role("button", name="Zoom in"),
    ):
        control.click()
        assert read_view() not in views
        views.append(read_view())
    assert views[1][0] == "Stage 2", "a job selects its slowest stage"
    assert (views[-1][0], views[-1][2][0]) == ("Stage 1", "2")

    page.wait_for_url(page.evaluate("location.href"))
    page.reload()
    assert read_view() == views[-1]
    for view in reversed(views[:-1]):
        page.go_back()
        wait_until(lambda view=view: read_view() == view)
    page.go_forward()
    wait_until(lambda: read_view() == views[1])


def test_invalid_url_parameters_are_ignored(page, open_events):
    open_events(build_run().end_application(), "#job=99&stage=<b>&zoom=9,x&stages.sort=-%&jobs.rows=")
    assert_visible_range(page, 0, 20)
    assert get_table_column(page, "stages", "Stage") == ["3", "2", "1", "0"]
    expect(page.locator("#stage h3")).to_be_visible()


def press_tab_until_focused(page, locator):
    for _ in range(100):
        page.keyboard.press("Tab")
        if locator.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"Tab does not reach {locator}")


def test_keyboard_reaches_tables_tasks_and_zoom(page, open_events):
    open_events(build_run().end_application())
    assert not re.search(r"- button(?! \")", page.locator("body").aria_snapshot()), "a button has no label"

    press_tab_until_focused(page, page.locator("#timeline"))
    for key, expected_text in (
        ("ArrowRight", "Stage 0, partition 0"),
        ("ArrowRight", "Stage 0, partition 2"),
        ("ArrowDown", "Stage 0, partition 3"),
        ("ArrowRight", "Stage 1, partition 1"),
    ):
        page.keyboard.press(key)
        expect(page.locator("#timeline-task[aria-live]")).to_contain_text(expected_text)
    page.keyboard.press("Enter")
    expect(page.locator("#stage h3")).to_contain_text("Stage 1")
    save_screenshots(page, "keyboard")
    page.keyboard.press("+")
    assert_visible_range(page, 0.5, 10.5)
    page.keyboard.press("Shift+ArrowRight")
    assert_visible_range(page, 5.5, 15.5)
    page.keyboard.press("Escape")
    assert_visible_range(page, 0, 20)

    press_tab_until_focused(page, page.locator("#stages").get_by_role("button", name="Duration"))
    for sort_order, first_stage in (("descending", "2"), ("ascending", "1")):
        page.keyboard.press("Space")
        expect(page.locator(f"#stages th[aria-sort={sort_order}]")).to_have_text("Duration")
        assert get_table_column(page, "stages", "Stage")[0] == first_stage

    press_tab_until_focused(page, page.get_by_role("button", name="Select job 0"))
    page.keyboard.press("Enter")
    expect(page.locator("#stage h3")).to_contain_text("Stage 0")
    expect(page.get_by_role("region", name="Timeline")).to_be_focused()


def swipe_fingers(page, *paths):
    """Move one finger per path. A path is its start and end as fractions of the timeline's width."""
    session = page.context.new_cdp_session(page)
    box = page.locator("#timeline").bounding_box()
    step_count = 5
    for step in range(step_count + 1):
        fractions = [start + (end - start) * step / step_count for start, end in paths]
        points = [
            {"id": index, "x": box["x"] + fraction * box["width"], "y": box["y"] + box["height"] / 2}
            for index, fraction in enumerate(fractions)
        ]
        session.send(
            "Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": points}
        )
    previous_url = page.evaluate("location.href")
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    expect(page).not_to_have_url(previous_url)


@pytest.mark.parametrize("page_options", [PHONE_OPTIONS], ids=["phone"])
def test_touch_zooms_pans_and_selects_at_400_pixels(page, open_events):
    open_events(build_run().end_application())
    page.locator("#timeline").scroll_into_view_if_needed()
    assert page.evaluate("timelineState.plot.width - timelineState.plot.layout.plotLeft") >= 340

    page.touchscreen.tap(*get_timeline_point(page, 0.4))
    expect(page.locator("#timeline-task")).to_contain_text("Stage 2, partition 0")
    page.get_by_role("button", name="Select job 0").tap()
    expect(page.locator("#stage h3")).to_contain_text("Stage 0")
    page.get_by_role("button", name="Reset zoom").tap()
    expect(page).to_have_url(re.compile("#$"))

    # No tap may follow a swipe: Chromium discards a tap that interrupts a fling.
    swipe_fingers(page, (0.25, 0.5))
    assert_visible_range(page, 5, 10)
    swipe_fingers(page, (0.7, 0.3))
    assert_visible_range(page, 7, 12)
    swipe_fingers(page, (0.4, 0.1), (0.6, 0.9))
    assert_visible_range(page, 8.9, 10.1)
    save_screenshots(page, "touch")


@pytest.mark.parametrize("page_options", [{}, PHONE_OPTIONS], ids=["desktop", "phone"])
def test_long_messages_are_readable_and_do_not_widen_the_page(page, open_events):
    long_name = "n" * 300
    builder = EventBuilder(long_name, executors=[("1", long_name, long_name)])
    fail_job(builder, LONG_MESSAGE, name=long_name, description=f"{long_name} END", pool=long_name)
    builder.add_event(ApplicationEnded, "failed", 1, LONG_MESSAGE)
    open_events(builder)
    for selector in ("#outcome", "#stage"):
        page.locator(f"{selector} summary").press("Enter")
    for selector in ("#outcome", "#failures", "#stage"):
        expect(page.locator(f"{selector} summary b")).to_have_text(re.compile("^ValueError: .*x…$"))
        message = page.locator(f"{selector} pre")
        expect(message).to_contain_text(LONG_MESSAGE)
        assert message.evaluate(
            "element => 0 < element.scrollWidth && element.scrollWidth <= element.clientWidth"
        )
    expect(page.locator("#jobs")).to_contain_text(f"{long_name} END")
    save_screenshots(page, f"long-messages-{page.viewport_size['width']}")
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def test_each_failure_from_one_line_has_its_own_entry(page, open_events):
    builder = EventBuilder()
    builder.start_job(3)
    messages = [
        f"ValueError: {reason} (job.py, line 7)" for reason in ("no price", "bad date", "unknown currency")
    ]
    for partition, message in enumerate(messages):
        builder.run_task(partition, 1, "failed", error=message, traceback=f"Traceback\n{message}")
    open_events(builder)
    expect(page.locator("#failures summary b")).to_have_text(messages[::-1])
