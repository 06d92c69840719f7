"""The web view in a real browser, on real runs and on synthetic events."""

import re
import threading
import time

import pytest
from playwright.sync_api import expect

from sparkish import TaskContext
from sparkish.model.events import ExecutorRemoved, SchedulerWarning
from sparkish.model.locality import Locality
from sparkish.model.reports import TaskMetrics
from tests.checkout import ROOT
from tests.integration.browser import get_table_column, get_timeline_point
from tests.unit.status.event_builder import EventBuilder

MALICIOUS_HTML = (
    """</script><img src=x onerror="window.isInjected=1"><b class='injected'>{{script}}&amp;<!--"""
)
NODE_LOCAL_BLUE, OTHER_ZONE_PURPLE = [59, 130, 224], [192, 96, 208]


def get_table_cells(page, table_id):
    return [row.split() for row in page.locator(f"#{table_id} tbody tr").all_inner_texts()]


def get_timeline_color(page, fraction):
    x, y = get_timeline_point(page, fraction)
    return page.locator("#timeline canvas").evaluate(
        """(canvas, [x, y]) => {
            const box = canvas.getBoundingClientRect();
            return [...canvas.getContext("2d").getImageData(x - box.x, y - box.y, 1, 1).data.slice(0, 3)];
        }""",
        [x, y],
    )


def assert_html_is_escaped(page):
    expect(page.locator("#findings")).to_contain_text(f"Job 0 failed: {MALICIOUS_HTML}")
    expect(page.locator("#failures pre")).to_contain_text("in raise_error")
    for selector in ("#failures pre", "#failures summary", "#jobs", "#graph-job", "#pools"):
        expect(page.locator(selector)).to_contain_text(MALICIOUS_HTML)
    assert page.locator("img, .injected").count() == 0
    assert page.evaluate("window.isInjected") is None


def test_html_in_a_job_name_and_an_exception_is_escaped(make_context, page, open_report, tmp_path):
    def raise_error(_):
        raise ValueError(MALICIOUS_HTML)

    conf = {"spark.ui.enabled": "true", "spark.ui.port": "0", "spark.scheduler.mode": "FAIR"}
    sc = make_context("local[1]", conf | {"spark.eventLog.dir": str(tmp_path / "logs")})
    sc.setJobDescription(MALICIOUS_HTML)
    sc.setLocalProperty("spark.scheduler.pool", MALICIOUS_HTML)
    with pytest.raises(Exception, match="injected"):
        sc.range(1).foreach(raise_error)
    page.goto(sc.uiWebUrl)
    assert_html_is_escaped(page)

    sc.stop()
    requested_urls = []
    page.goto("about:blank")
    page.on("request", lambda request: requested_urls.append(request.url))
    open_report(tmp_path / "logs")
    assert_html_is_escaped(page)
    assert requested_urls == [page.url]


def test_html_in_all_other_names_is_escaped(page, open_events):
    builder = EventBuilder(
        MALICIOUS_HTML,
        executors=[(MALICIOUS_HTML, MALICIOUS_HTML, MALICIOUS_HTML), ("__proto__", "node", None)],
    )
    builder.add_event(SchedulerWarning, MALICIOUS_HTML)
    builder.start_job(1, name=MALICIOUS_HTML, pool="__proto__", group=MALICIOUS_HTML)
    builder.run_task(0, 1, executor_id=MALICIOUS_HTML, metrics=TaskMetrics(5))
    builder.add_event(ExecutorRemoved, MALICIOUS_HTML, MALICIOUS_HTML, True)
    builder.end_job(error=MALICIOUS_HTML)
    open_events(builder)
    page.mouse.move(*get_timeline_point(page, 0.5))
    page.mouse.move(*get_timeline_point(page, 0.6))
    for selector in ("h1", "#findings", "#failures", "#graph", "#stage", "#stages", "#executors", "#traffic"):
        expect(page.locator(selector)).to_contain_text(MALICIOUS_HTML)
    assert page.locator("img, .injected").count() == 0


def test_live_view_updates_during_a_job_and_detects_that_the_driver_stopped(make_context, page, tmp_path):
    release_file = tmp_path / "release"

    def block_last_partition(_):
        while TaskContext.get().partitionId() == 3 and not release_file.exists():
            time.sleep(0.01)

    sc = make_context(conf={"spark.ui.enabled": "true", "spark.ui.port": "0"})
    page.goto(sc.uiWebUrl)
    expect(page.locator("#findings")).to_have_text("No stage has run yet")
    job_thread = threading.Thread(target=sc.range(4, numSlices=4).foreach, args=(block_last_partition,))
    job_thread.start()
    try:
        expect(page.locator("#graph")).to_contain_text("3 of 4 tasks")
        expect(page.locator("#findings")).to_contain_text("Partition 3 of stage 0 is still running")
    finally:
        release_file.touch()
        job_thread.join()
    expect(page.locator("#jobs")).to_contain_text("succeeded")
    sc.stop()
    expect(page.locator("h1 .badge")).not_to_have_text("running")
    expect(page.locator("#jobs")).to_contain_text("succeeded")


def test_report_of_a_version_1_log_shows_its_graph_retries_and_failure(page, open_report):
    open_report(ROOT / "tests/fixtures/event_logs/event-log-v1")
    assert page.locator(".finding h3").all_inner_texts()[1:3] == [
        "Job 3 failed: Sums by remainder",
        "1 executor lost",
    ]
    expect(page.locator("#failures details[open] pre")).to_contain_text("ZeroDivisionError")
    expect(page.locator("#legend")).to_contain_text("FailedRetry")
    expect(page.locator(".stage-node")).to_have_text(
        [re.compile("Output reused"), re.compile("Stage 4failed")]
    )
    page.locator("#jobs tbody tr", has_text="job.py:17").click()
    expect(page.locator(".stage-node .title span")).to_have_text(["Stage 0 (retry 1)", "Stage 3"])


def test_timeline_colors_tasks_by_locality_and_zooms(page, open_events):
    builder = EventBuilder()
    for locality, metrics in ((Locality.NODE_LOCAL, (1024, 2048)), (Locality.ANY, (0, 0, 4096))):
        builder.start_job(1, pool=locality.name)
        builder.run_task(
            0, 5, locality=locality, metrics=TaskMetrics(*metrics), speculative=locality == Locality.ANY
        )
        builder.end_job()
    open_events(builder)
    assert [get_timeline_color(page, fraction) for fraction in (0.4, 0.9)] == [
        NODE_LOCAL_BLUE,
        OTHER_ZONE_PURPLE,
    ]
    assert get_table_cells(page, "traffic") == [["zone-a", "1.0", "KiB", "2.0", "KiB", "4.0", "KiB"]]
    assert get_table_cells(page, "pools") == [
        [name, "1", "5.0", "s", "50%"] for name in ("NODE_LOCAL", "ANY")
    ]

    page.mouse.move(*get_timeline_point(page, 0.6))
    expect(page.locator("#tooltip")).to_contain_text("Stage 1, partition 0, speculative copy")
    page.mouse.down()
    page.mouse.move(*get_timeline_point(page, 0.8))
    page.mouse.up()
    assert get_timeline_color(page, 0.4) == OTHER_ZONE_PURPLE
    page.mouse.click(*get_timeline_point(page, 0.4))
    expect(page.locator("#stage h3")).to_contain_text("Stage 1")
    page.get_by_text("Reset zoom").click()
    assert get_timeline_color(page, 0.4) == NODE_LOCAL_BLUE


def test_timeline_has_one_lane_per_task_slot(make_context, page):
    sc = make_context("local[2]", {"spark.ui.enabled": "true", "spark.ui.port": "0", "spark.task.cpus": "2"})
    sc.range(1).count()
    page.goto(sc.uiWebUrl)
    expect(page.locator("#jobs")).to_contain_text("succeeded")
    assert [get_table_column(page, "executors", title) for title in ("Cores", "Task slots")] == [["2"], ["1"]]
    assert page.evaluate("timelineState.plot.layout.rows[0].lanes.length") == 1


def test_page_with_100_000_tasks_has_few_elements_and_reports_the_slow_task(page, open_events):
    builder = EventBuilder()
    for job_index in range(30):
        builder.run_job([0.5] * (job_index + 1))
    builder.run_job([30 if partition == 77_777 else 0.001 for partition in range(100_000)])
    open_events(builder)
    expect(page.locator("#findings")).to_contain_text("Partition 77777 of stage 30 took 30,000 times")
    assert page.evaluate("app.timeline.stage.length") == 100_465
    assert page.locator("*").count() < 1500
    page.locator("#stages").get_by_role("button", name="Tasks").click()
    assert [row[0] for row in get_table_cells(page, "stages")[:3]] == ["30", "29", "28"]
    page.locator("#stages").get_by_text("Show all 31").click()
    assert len(get_table_cells(page, "stages")) == 31
