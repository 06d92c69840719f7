"""A browser watches the live page while a real program ends, and then opens the report of the same run."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from playwright.sync_api import expect

from sparkish.ui.event_log.reader import EventLogReader
from tests.integration.browser import get_table_column, save_screenshots
from tests.polling import wait_until

# Partitions 2 and 3 hang until the file `release` exists. Partition 3 then fails if the file has any content.
PROGRAM = """
import pathlib, time
from pyspark import SparkContext

def process_partition(index):
    while index >= 2 and not pathlib.Path("release").exists():
        time.sleep(0.01)
    if index == 3 and pathlib.Path("release").read_text():
        raise ValueError("order 17 has no price")

sc = SparkContext("local[2]", "orders")
print(sc.uiWebUrl, flush=True)
try:
    sc.parallelize(range(4), 4).foreach(process_partition)
finally:
    {cleanup}
"""
MIN_HANG_SECONDS = 1.5
# The header rounds its duration to 0.1 s.
ROUNDING_SECONDS = 0.05


class WatchedProgram:
    """A driver process whose live view is open in `page`. The test process brackets its duration."""

    def __init__(self, page, directory, cleanup):
        self.page, self.directory = page, directory
        (directory / "orders.py").write_text(PROGRAM.format(cleanup=cleanup))
        settings = ["spark.ui.enabled=true", "spark.ui.port=0", "spark.eventLog.dir=logs"]
        command = [sys.executable, "-m", "sparkish", "run", *(f"--conf={setting}" for setting in settings)]
        self._launch_time = time.monotonic()
        self.process = subprocess.Popen(
            [*command, "orders.py"],
            cwd=directory,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A shell ignores SIGINT in a background command, and its children inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def watch_hang(self):
        url = self.process.stdout.readline().strip()
        self._context_time = time.monotonic()
        self.page.goto(url)
        expect(self.page.locator("#stage")).to_contain_text(re.compile(r"\(partition [23], running\)"))
        expect(self.page.locator("h1 .badge")).to_have_text("running")
        wait_until(lambda: self.page.evaluate("connection.endEvents.readyState === EventSource.OPEN"))
        wait_until(lambda: self.page.evaluate("app.stages[0].running") == 2)

    def end_program(self, action):
        """Call `action`, and wait for the driver to exit."""
        self._min_seconds = time.monotonic() - self._context_time
        action()
        self.process.wait(timeout=90)

    def release_tasks(self, content):
        (self.directory / "release.tmp").write_text(content)
        (self.directory / "release.tmp").rename(self.directory / "release")

    def assert_outcome(self, state, min_seconds=None):
        is_disconnected = state == "lost" and self.page.url.startswith("http")
        expect(self.page.locator("h1 .badge")).to_have_text("connection lost" if is_disconnected else state)
        assert state in self.page.title()
        text = self.page.locator("#totals dd").first.inner_text()
        prefix, minutes, seconds = re.fullmatch(r"(at least )?(?:(\d+) min )?([\d.]+) m?s", text).groups()
        assert bool(prefix) == (state == "lost")
        duration = 60 * int(minutes or 0) + float(seconds) / (1000 if text.endswith("ms") else 1)
        tolerance = 0.5 if minutes else ROUNDING_SECONDS
        max_seconds = time.monotonic() - self._launch_time
        assert (min_seconds or self._min_seconds) - tolerance <= duration <= max_seconds + tolerance


@pytest.fixture
def start_program(page, tmp_path):
    programs = []

    def start_watched_program(cleanup="pass"):
        programs.append(program := WatchedProgram(page, tmp_path, cleanup))
        program.watch_hang()
        return program

    yield start_watched_program
    for program in programs:
        with program.process, suppress(ProcessLookupError):
            os.killpg(program.process.pid, signal.SIGKILL)


def show_live_page_and_report(program, open_report, name):
    """Yield once with the live page open, and once with the report."""
    yield
    save_screenshots(program.page, f"{name}-live")
    open_report(program.directory / "logs")
    yield
    save_screenshots(program.page, f"{name}-report")


def test_normal_exit_is_shown_as_succeeded(start_program, page, open_report):
    program = start_program()
    save_screenshots(page, "running")
    program.end_program(lambda: program.release_tasks(""))
    for _ in show_live_page_and_report(program, open_report, "succeeded"):
        program.assert_outcome("succeeded")
        assert get_table_column(page, "jobs", "Status") == ["succeeded"]
        expect(page.locator("#outcome")).to_be_hidden()


@pytest.mark.parametrize("cleanup", [pytest.param("pass", marks=pytest.mark.slow), "sc.stop()"])
def test_uncaught_exception_is_shown_as_failed(start_program, page, open_report, cleanup):
    program = start_program(cleanup)
    program.end_program(lambda: program.release_tasks("fail"))
    for _ in show_live_page_and_report(program, open_report, "failed"):
        program.assert_outcome("failed")
        assert get_table_column(page, "jobs", "Status") == ["failed"]
        expect(page.locator("#app-title")).to_contain_text("Exit code 1")
        expect(page.locator("#outcome summary")).to_contain_text("order 17 has no price")
        page.locator("#outcome summary").click()
        expect(page.locator("#outcome pre")).to_contain_text('orders.py", line 14')


def test_ctrl_c_is_shown_as_interrupted(start_program, page, open_report):
    program = start_program()
    program.end_program(lambda: os.killpg(program.process.pid, signal.SIGINT))
    for _ in show_live_page_and_report(program, open_report, "interrupted"):
        program.assert_outcome("interrupted")
        expect(page.locator("#outcome")).to_contain_text("KeyboardInterrupt")
        assert get_table_column(page, "jobs", "Status") == ["cancelled"]
        assert get_table_column(page, "stages", "Status") == ["cancelled"]


def test_driver_killed_during_a_hang_is_shown_as_lost(start_program, page, open_report, tmp_path):
    program = start_program()
    last_event_seconds = page.evaluate(
        "Math.max(...app.timeline.stage.map((_, i) => getTaskStart(app.timeline, i)))"
    )
    min_seconds = last_event_seconds + MIN_HANG_SECONDS
    wait_until(lambda: read_logged_seconds(tmp_path / "logs") >= min_seconds)
    wait_until(lambda: page.evaluate("app.seconds") >= min_seconds)
    program.end_program(program.process.kill)
    for _ in show_live_page_and_report(program, open_report, "lost"):
        program.assert_outcome("lost", min_seconds)
        assert get_table_column(page, "jobs", "Status") == ["unfinished"]
        assert get_table_column(page, "stages", "Unfinished") == ["2"]
        assert int(get_table_column(page, "executors", "Utilization")[0].rstrip("%")) > 0
        expect(page.locator("#legend")).to_contain_text("Unfinished")
        expect(page.locator("#stage")).to_contain_text(re.compile(r"\(partition [23], unfinished\)"))


def read_logged_seconds(log_directory):
    """Return the time from the first to the last event of the log, which is empty until its first flush."""
    events = [event for batch in EventLogReader(str(log_directory), {}).read_batches() for event in batch]
    return events[-1].time - events[0].time if events else 0
