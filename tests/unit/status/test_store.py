"""`AppStatusStore`: task counts by outcome, and the retention of jobs and stages."""

import io
import sys
import threading

import pytest

from sparkish.api.status import StatusTracker
from sparkish.model import events
from sparkish.status.progress import ProgressReporter
from sparkish.status.store import AppStatusStore
from sparkish.ui.console.progress import render_active_jobs
from sparkish.ui.console.renderers import LineRenderer
from sparkish.ui.web.summary import build_summary
from tests.unit.status.event_builder import EventBuilder


@pytest.mark.parametrize(
    ("outcome", "failed_count", "killed_count"),
    [
        ("succeeded", 0, 0),
        ("failed", 1, 0),
        ("fetch-failed", 1, 0),
        ("executor-lost", 1, 0),
        ("killed", 0, 1),
        ("commit-denied", 0, 1),
    ],
)
def test_every_reader_classifies_a_task_outcome_as_spark_does(outcome, failed_count, killed_count):
    store, reporter, console_output = (
        AppStatusStore({}, retain_history=True),
        ProgressReporter(),
        io.StringIO(),
    )
    reporter.attach_store(store)
    builder = EventBuilder()
    builder.start_job(2)
    builder.run_task(0, 5, outcome)
    store.on_events(builder.events)

    assert StatusTracker({}, store).getStageInfo(0).numFailedTasks == failed_count
    assert reporter.build_progress().tasks_failed == failed_count
    render_active_jobs(store, LineRenderer(console_output), builder.now)
    assert console_output.getvalue().count("1 failed") == failed_count
    totals = build_summary(store.get_snapshot()).totals
    assert (totals.failed_count, totals.killed_count) == (failed_count, killed_count)


def test_task_of_an_earlier_attempt_does_not_count_toward_the_latest_attempt():
    store, builder = AppStatusStore({}), EventBuilder()
    store.enable_totals()
    builder.start_job(2)
    task_fields = builder.start_task(0)
    builder.add_event(events.StageEnded, 0, 0, "a fetch failed")
    builder.add_event(events.StageSubmitted, 0, 1, 0, "stage", 2, [], "default")
    store.on_events(builder.pop_events())
    assert StatusTracker({}, store).getStageInfo(0).numActiveTasks == 0
    builder.add_event(events.TaskEnded, *task_fields, "succeeded", 1)
    store.on_events(builder.pop_events())
    assert (store.get_stage(0).attempt, store.get_stage(0).succeeded_task_count) == (1, 0)
    assert sum(store.get_totals().succeeded_task_counts) == 1


def test_store_retains_active_jobs_and_the_most_recently_ended():
    store = AppStatusStore({"spark.ui.retainedJobs": "3", "spark.ui.retainedStages": "2"})
    store.enable_totals()
    builder = EventBuilder()
    builder.start_job(1)
    for _ in range(100):
        builder.run_job([0.1, 0.1])
    store.on_events(builder.events)
    assert [job.id for job in store.get_jobs()] == [0, 98, 99, 100]
    assert [job.id for job in store.get_active_jobs()] == [0]
    assert [stage.id for stage in store.get_stages()] == [0, 99, 100]
    assert store.get_running_tasks() == []
    assert store.get_totals().succeeded_job_count == 100


def test_reader_sees_consistent_totals_while_another_thread_writes():
    store = AppStatusStore({"spark.ui.retainedStages": "5"}, retain_history=True)
    store.enable_totals()
    builder = EventBuilder()
    for _ in range(2000):
        builder.run_job([0.1] * 4)

    def post_events():
        for event in builder.events:
            store.on_events([event])

    writer = threading.Thread(target=post_events)
    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        writer.start()
        while writer.is_alive():
            totals = store.get_totals()
            assert (sum(totals.succeeded_task_counts) + totals.remaining_task_count) % 4 == 0
            for stage in store.get_snapshot().stages:
                assert len(stage.tasks) == stage.record.succeeded_task_count
    finally:
        writer.join()
        sys.setswitchinterval(switch_interval)
    assert sum(store.get_totals().succeeded_task_counts) == 8000
