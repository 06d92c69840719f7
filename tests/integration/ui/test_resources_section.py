"""The web view's Resources section, in a real browser."""

import json
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from sparkish.model.events import DRIVER_ID
from sparkish.ui.web.page import encode_page_data, render_page
from tests.integration.browser import launch_chromium, open_checked_page
from tests.unit.status.event_builder import EventBuilder
from tests.unit.status.test_usage_tracker import MIB, add_usage, create_pod_builder


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def open_section(browser, tmp_path):
    with open_checked_page(browser) as page:

        def open_page(builder, state=None):
            snapshot = builder.build_snapshot()
            snapshot.state = state or snapshot.state
            (tmp_path / "page.html").write_bytes(render_page(encode_page_data(snapshot)))
            page.goto((tmp_path / "page.html").as_uri())
            return page.locator("#resources")

        yield open_page


def read_role_rows(section):
    rows = section.get_by_role("table", name="Resources by role").locator("tr").all()
    return [row.locator("th, td").all_text_contents() for row in rows]


def test_pod_run_shows_its_figures_a_finding_and_the_fields_to_paste(open_section):
    builder = create_pod_builder().run_job([10] * 4)
    add_usage(builder, "1", 18, 40, peak_worker_memory_bytes=50 * MIB)
    add_usage(builder, "2", 12, 40, memory_mib=200, peak_worker_memory_bytes=50 * MIB)
    add_usage(builder, DRIVER_ID, 2, 40, memory_mib=400)

    section = open_section(builder.end_application())

    assert read_role_rows(section)[1:] == [
        ["Driver", "4.0", "2.0", "50%", "400.0 MiB", "1.0 GiB", "1.0 MiB"],
        ["Executors", "40.0", "30.0", "75%", "200.0 MiB", "8.0 GiB", "1.0 MiB"],
    ]
    assert section.locator("pre").inner_text() == "spec:\n  executor:\n    memory: 512Mi"
    expect(section.page.locator("#findings")).to_contain_text("executor.memory: 512Mi")
    section.get_by_text("By executor").click()
    expect(section.get_by_role("table", name="Resources by executor").locator("tbody tr")).to_have_count(2)


def test_lost_driver_has_lower_bounds_and_no_suggestion(open_section):
    builder = create_pod_builder().run_job([10] * 4)
    add_usage(builder, DRIVER_ID, 2, 40)

    section = open_section(builder, "lost")

    assert read_role_rows(section)[1] == [
        "Driver",
        "4.0",
        "≥ 2.0",
        "50%",
        "≥ 100.0 MiB",
        "1.0 GiB",
        "≥ 1.0 MiB",
    ]
    expect(section.locator("pre")).to_have_count(0)


def test_local_run_has_no_limits_and_no_suggestion_and_an_unmeasured_run_has_no_section(open_section):
    builder = EventBuilder().run_job([10] * 4)
    expect(open_section(builder)).to_be_hidden()
    add_usage(builder, "1", 18, 40)
    add_usage(builder, DRIVER_ID, 2, 40)

    section = open_section(builder.end_application())

    assert read_role_rows(section)[1:] == [
        ["Driver", "\N{EN DASH}", "2.0", "\N{EN DASH}", "100.0 MiB", "1.0 MiB"],
        ["Executors", "80.0", "18.0", "23%", "100.0 MiB", "1.0 MiB"],
    ]
    expect(section.locator("pre, p")).to_have_count(0)


def test_report_of_a_local_script_includes_the_memory_that_it_used_after_its_context(tmp_path):
    (tmp_path / "job.py").write_text(
        "from pyspark import SparkContext\n"
        "sc = SparkContext('local[2]')\n"
        "sc.range(1).count()\n"
        "sc.stop()\n"
        "ballast = b'x' * (200 << 20)\n"
    )
    for arguments in ("run --conf spark.eventLog.dir=logs job.py", "report logs -o report.html"):
        subprocess.run([sys.executable, "-m", "sparkish", *arguments.split()], cwd=tmp_path, check=True)

    data = json.loads(re.search(r'/json">(.*?)</script>', (tmp_path / "report.html").read_text())[1])

    driver, executor = data["usage"]["driver"], data["usage"]["executor"]
    assert driver.keys() == {"usedCoreSeconds", "peakMemoryBytes", "peakScratchBytes"}
    assert driver["peakMemoryBytes"] > 200 * MIB > executor["peakMemoryBytes"] > 0
    assert executor["requestedCoreSeconds"] == pytest.approx(2 * data["process_usage"][1]["uptime_seconds"])
    assert data["sizing"] == {"reasons": [], "spec_yaml": "", "fields": []}
