"""Measures the web view with 100,000 tasks: the driver's cost per refresh, and the page's response times.

Run `python -m tests.bench.web_view`. It needs `chromium`, and takes about a minute.
"""

import gzip
import json
import statistics
import tempfile
import time
from pathlib import Path
from random import Random
from urllib.request import ProxyHandler, Request, build_opener

from sparkish.model.reports import TaskMetrics
from sparkish.status.store import AppStatusStore
from sparkish.ui.web.page import encode_page_data, render_page
from tests.integration.browser import launch_chromium, open_checked_page, serve_store
from tests.unit.status.event_builder import EventBuilder

TASK_COUNT = 100_000
EXECUTOR_COUNT = 20
SAMPLE_COUNT = 7
NEW_TASKS_PER_REFRESH = 100
# Each is a script whose time is measured up to the next painted frame.
PAGE_ACTIONS = {
    "click on a stage": "document.querySelectorAll('#stages tbody button')[sampleIndex % 2].click()",
    "zoom": "getElement(sampleIndex % 2 ? 'zoom-out' : 'zoom-in').click()",
}
WAIT_FOR_FRAME = "await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"


def build_run(stage_count):
    """Return the builder of a running application with `TASK_COUNT` ended tasks, and one that hangs."""
    rng = Random(0)
    executors = [(str(index), f"node{index % 5}", f"zone{index % 5 % 3}") for index in range(EXECUTOR_COUNT)]
    builder = EventBuilder(executors=executors, start_time=time.monotonic() - 600)
    partition_count = TASK_COUNT // stage_count
    builder.run_job([0.1])
    for stage_index in range(stage_count):
        builder.start_job(partition_count + 1)
        for partition in range(partition_count):
            metrics = TaskMetrics(*(rng.randrange(1 << 20) for _ in range(4)))
            executor_id = rng.choice(executors)[0]
            builder.run_task(partition, rng.uniform(0.001, 0.01), executor_id=executor_id, metrics=metrics)
        if stage_index < stage_count - 1:
            builder.end_job()
    builder.start_task(partition_count)
    return builder


def measure_first_paint_ms(page, url):
    page.goto("about:blank")
    page.goto(url, wait_until="commit")
    page.wait_for_selector("#stages table")
    return page.evaluate(f"async () => {{ {WAIT_FOR_FRAME}; return performance.now() }}")


def measure_action_ms(page, script):
    function = f"""async (sampleIndex) => {{
        const startTime = performance.now();
        {script};
        {WAIT_FOR_FRAME};
        return performance.now() - startTime;
    }}"""
    return statistics.median(page.evaluate(function, index) for index in range(SAMPLE_COUNT))


def measure_response(url, cursor):
    """Return the next cursor, then this process's CPU seconds, the gzipped size and the refresh interval."""
    start_seconds = time.process_time()
    request = Request(f"{url}/run.json?cursor={cursor}", headers={"Accept-Encoding": "gzip"})
    with build_opener(ProxyHandler({})).open(request) as response:
        body = response.read()
    cpu_seconds = time.process_time() - start_seconds
    next_cursor = json.loads(gzip.decompress(body))["timeline"]["cursor"]
    return next_cursor, (cpu_seconds, len(body), float(response.headers["Sparkish-Pause-Seconds"]))


def measure_run(page, builder, report_path):
    """Yield the name and the formatted value of each measurement."""
    store = AppStatusStore({}, retain_history=True)
    store.on_events(builder.pop_events())
    with serve_store(store) as url:
        cursor, (cpu_seconds, byte_count, _) = measure_response(url, "")
        yield "first response", f"{cpu_seconds * 1000:.0f} ms of driver CPU, {byte_count / 1e3:,.0f} kB"
        samples = []
        for _ in range(SAMPLE_COUNT):
            for partition in range(NEW_TASKS_PER_REFRESH):
                builder.run_task(partition, 0.005)
            store.on_events(builder.pop_events())
            cursor, sample = measure_response(url, cursor)
            samples.append(sample)
        cpu_seconds, byte_count, interval = map(statistics.median, zip(*samples, strict=True))
        yield "later response", f"{cpu_seconds * 1000:.0f} ms of driver CPU, {byte_count / 1e3:,.0f} kB"
        yield "refresh interval", f"{interval} s"
        yield "first paint, live", f"{measure_first_paint_ms(page, url):.0f} ms"
        yield "refresh, from request to paint", f"{measure_action_ms(page, 'await pollDriver()'):.0f} ms"
        page.goto("about:blank")
    page_data = encode_page_data(store.get_snapshot())
    yield "report size", f"{report_path.write_bytes(render_page(page_data)) / 1e6:.1f} MB"
    yield "first paint, report", f"{measure_first_paint_ms(page, report_path.as_uri()):.0f} ms"
    for name, script in PAGE_ACTIONS.items():
        yield name, f"{measure_action_ms(page, script):.0f} ms"


def main():
    with launch_chromium() as browser, tempfile.TemporaryDirectory() as directory:
        for stage_count in (1, 500):
            print(f"{TASK_COUNT:,} tasks in {stage_count} stage{'s' if stage_count > 1 else ''}:")
            report_path = Path(directory, "report.html")
            with open_checked_page(browser) as page:
                for name, value in measure_run(page, build_run(stage_count), report_path):
                    print(f"  {name}: {value}")


if __name__ == "__main__":
    main()
