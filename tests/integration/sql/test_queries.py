"""The queries of a real run, in the live view and in the report of its event log."""

import gzip
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

from sparkish.status.store import AppStatusStore
from sparkish.ui.event_log.reader import EventLogReader
from sparkish.ui.web.page import encode_page_data
from sparkish.ui.web.report import render_report
from tests.integration.browser import launch_chromium, open_checked_page
from tests.polling import wait_until

PROGRAM_PATH = Path(__file__).with_name("query_program.py")
PARQUET_ROW_COUNT = 100_000


def find_queries(data, label):
    """Return the queries whose call site is the program's line that ends with the comment `label`."""
    lines = PROGRAM_PATH.read_text().splitlines()
    [line_number] = [number for number, line in enumerate(lines, 1) if line.endswith(f"  # {label}")]
    call_site = f" at {PROGRAM_PATH.name}:{line_number}"
    return [query for query in data["queries"]["records"] if query["name"].endswith(call_site)]


def find_query(run, label):
    [query] = find_queries(run.report_data, label)
    return query


def sum_stages(query, *fields):
    return tuple(sum(stage[field] for stage in query["stages"]) for field in fields)


def sum_file_sizes(directory, pattern):
    return sum(path.stat().st_size for path in directory.glob(pattern))


def is_hanging(data):
    outcomes = [stage["outcome"] for query in find_queries(data, "hang") for stage in query["stages"]]
    return outcomes == ["succeeded", "running"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Run the program until it hangs, and kill it. Return the last data of the live view, and the report."""
    directory = tmp_path_factory.mktemp("queries")
    values = pa.arange(0, PARQUET_ROW_COUNT)
    table = pa.table({"a": values, "b": values})
    pq.write_table(table, directory / "input.parquet", row_group_size=PARQUET_ROW_COUNT // 10)
    result = SimpleNamespace(directory=directory, report_path=directory / "report.html")
    conf = ["spark.ui.enabled=true", "spark.ui.port=0", f"spark.eventLog.dir={directory}/logs"]
    options = ["--master=local[2,2]", *(f"--conf={setting}" for setting in conf)]
    command = [sys.executable, "-m", "sparkish", "run", *options, PROGRAM_PATH, directory]

    def read_live_data():
        assert process.poll() is None
        with urlopen(f"{url}/run.json") as response:
            result.live_data = json.load(response)
        return result.live_data

    def read_logged_data():
        store = AppStatusStore({}, retain_history=True)
        for events in EventLogReader(f"{directory}/logs", {}).read_batches():
            store.on_events(events)
        return json.loads(encode_page_data(store.get_snapshot()))

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            url = process.stdout.readline().strip()
            wait_until(lambda: is_hanging(read_live_data()), timeout=240)
            wait_until(lambda: is_hanging(read_logged_data()))
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    html = render_report(EventLogReader(f"{directory}/logs", {}), {})
    result.report_path.write_bytes(html)
    result.report_data = json.loads(re.search(rb'type="application/json">(.*?)</script>', html)[1])
    return result


def test_the_live_view_and_the_report_have_the_same_queries(run):
    assert run.live_data["queries"] == run.report_data["queries"]


@pytest.mark.parametrize(
    ("label", "method"),
    [
        ("write csv", "csv"),
        ("read csv", "collect"),
        ("read parquet", "toPandas"),
        ("write jdbc", "jdbc"),
        ("driver", "show"),
        ("merge", "sql"),
        ("cache", "count"),
        ("foreach", "foreach"),
        ("iterator", "toLocalIterator"),
        ("skew", "first"),
    ],
)
def test_an_action_is_one_query_whose_jobs_name_its_line(run, label, method):
    query = find_query(run, label)
    assert (query["name"].split()[0], query["outcome"]) == (method, "succeeded")
    jobs = [job for job in run.report_data["jobs"] if job["name"].partition(": ")[0] == query["name"]]
    assert query["job_ids"] == [job["id"] for job in jobs]
    assert bool(jobs) == (label != "driver")


def test_every_job_and_stage_names_a_line_of_the_program(run):
    for record in run.report_data["jobs"] + run.report_data["stages"]:
        assert re.match(rf"\w+ at {PROGRAM_PATH.name}:\d+", record["name"])


def test_text_files_count_their_rows_and_stored_bytes(run):
    size = sum_file_sizes(run.directory, "csv/*/*.csv")
    write_totals = sum_stages(find_query(run, "write csv"), "input_rows", "output_rows", "output_bytes")
    assert write_totals == (1000, 1000, size)
    [stage] = find_query(run, "read csv")["stages"]
    assert (stage["input_rows"], stage["input_bytes"], stage["row_count"]) == (1000, size, 10)


def test_parquet_input_excludes_skipped_columns_and_row_groups(run):
    footer = pq.read_metadata(run.directory / "input.parquet")
    sizes = [[footer.row_group(i).column(j).total_compressed_size for j in (0, 1)] for i in range(10)]
    for label, expected_row_count, column_bytes in [
        ("read parquet", PARQUET_ROW_COUNT, sum(map(sum, sizes))),
        ("prune parquet", PARQUET_ROW_COUNT // 10, sizes[0][0]),
        ("count parquet", PARQUET_ROW_COUNT, 0),
        ("exclude parquet", 0, 0),
    ]:
        row_count, byte_count = sum_stages(find_query(run, label), "input_rows", "input_bytes")
        assert row_count == expected_row_count
        # A worker that has not cached the footer also reads the last 64 KiB of the file.
        assert byte_count - column_bytes in (0, 64 << 10)


def test_table_writes_count_their_data_files(run):
    totals = [
        sum_stages(find_query(run, label), "output_rows", "output_bytes")
        for label in ("write delta", "merge")
    ]
    assert [row_count for row_count, _ in totals] == [1000, 5]
    assert sum(size for _, size in totals) == sum_file_sizes(run.directory, "delta/*.parquet")
    assert "MERGE INTO" in find_query(run, "merge")["sql_text"]


def test_jdbc_bytes_are_labelled_as_estimates(run):
    [write], [read] = (find_query(run, label)["stages"] for label in ("write jdbc", "read jdbc"))
    assert (write["output_rows"], write["estimated_metrics"]) == (1000, ["output_bytes"])
    assert (read["input_rows"], read["estimated_metrics"]) == (1000, ["input_bytes"])
    assert write["output_bytes"] and read["input_bytes"]


def test_retried_tasks_are_counted_once(run):
    [stage] = find_query(run, "retry")["stages"]
    assert stage["failed_task_count"] == stage["succeeded_task_count"] == stage["task_count"]
    assert stage["input_rows"] == stage["output_rows"] == PARQUET_ROW_COUNT
    assert stage["output_bytes"] == sum_file_sizes(run.directory, "retried/*.parquet")


def test_an_iterator_excludes_the_jobs_of_its_loop(run):
    query = find_query(run, "iterator")
    assert query["job_count"] == 3
    assert sum_stages(query, "succeeded_task_count", "row_count") == (3, 3)


def test_concurrent_queries_keep_their_own_jobs(run):
    queries = find_queries(run.report_data, "thread")
    assert sorted(sum_stages(query, "input_rows") for query in queries) == [(10,), (20,)]
    assert [query["job_count"] for query in queries] == [2, 2]


def test_a_small_file_is_read_in_the_driver_unless_that_fails(run):
    [stage] = find_query(run, "small parquet")["stages"]
    assert (stage["destination"], stage["task_count"], stage["row_count"]) == ("Driver", 0, 1)
    query = find_query(run, "small failure")
    assert [stage["task_count"] for stage in query["stages"]] == [0, 1]
    assert (query["outcome"], query["changes"][0][0]) == ("failed", "Driver")


def test_a_failed_query_has_its_error_and_plan(run):
    query = find_query(run, "failure")
    assert query["outcome"] == query["stages"][-1]["outcome"] == "failed"
    assert query["error"].startswith("[DIVIDE_BY_ZERO]")


def test_a_stage_refers_to_the_stages_that_it_reads(run):
    stages = find_query(run, "skew")["stages"]
    assert [stage["row_count"] for stage in stages[:2]] == [600_000, 1_200_000]
    assert {index for _, index in stages[2]["plan"]} == {None, 0, 1}


@pytest.mark.parametrize(
    ("label", "pattern"),
    [
        (
            "broadcast",
            r"Planned as a shuffle join, and ran as a broadcast of the right side\. The right side "
            r"\(id\) was estimated at [\d.]+ [KM]iB, and had \d\.\d KiB\. "
            r"The broadcast threshold is 10\.0 KiB\.",
        ),
        ("skew", r"Split 1 skewed partition of the left side into \d parts\. Partition \d had 1\d\.\d MiB"),
        ("coalescing", r"Coalesced 8 shuffle partitions into 1, because they had \d\.\d KiB"),
    ],
)
def test_adaptive_changes_give_the_sizes_that_decided_them(run, label, pattern):
    query = find_query(run, label)
    assert re.match(pattern, query["changes"][0][1])
    assert "".join(query["estimated_plan"]).count("hashpartitioning") == (2 if label == "broadcast" else 0)


def test_the_event_log_has_no_secret(run):
    assert all(find_query(run, label) for label in ("set", "options", "encryption"))
    text = b"".join(gzip.decompress(path.read_bytes()) for path in run.directory.glob("logs/*/*.gz"))
    assert b"fs.s3a.secret.key" in text and b"hunter2" not in text


def test_the_report_shows_a_killed_query_and_selects_others_by_keyboard(run):
    with launch_chromium() as browser, open_checked_page(browser) as page:
        page.goto(run.report_path.as_uri())
        details = page.locator("#query-details")
        expect(details.locator("h3")).to_contain_text(f"{find_query(run, 'hang')['name']} · unfinished")
        expect(details.locator(".query-stage").first).to_contain_text("10 rows")

        query = find_query(run, "broadcast")
        page.get_by_label(f"Select query {query['id']}", exact=True).press("Enter")
        page.wait_for_url(re.compile(f"query={query['id']}"))
        page.reload()
        expect(details).to_contain_text("ran as a broadcast of the right side")
        first_stage_id = query["stages"][0]["stage_id"]
        expect(details).to_contain_text(f"read by every task ← stage {first_stage_id}")
        details.get_by_role("button", name=f"Stage {first_stage_id}").press("Enter")
        expect(page).to_have_url(re.compile(rf"stage={first_stage_id}\.0"))

        page.set_viewport_size({"width": 400, "height": 800})
        for label, text in [
            ("driver", "SELECT 1 AS `<b>one</b>`"),
            ("failure", "DIVIDE_BY_ZERO"),
            ("read jdbc", "(estimated)"),
            ("merge", "Output5 rows"),
        ]:
            page.goto(f"{run.report_path.as_uri()}#query={find_query(run, label)['id']}")
            expect(details).to_contain_text(text)
            assert page.evaluate("document.documentElement.scrollWidth") <= 400
