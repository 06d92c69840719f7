"""Every view of a simulated run reports the same task counts, and so does the replay of its event log."""

import io
import re
from collections import Counter

import pytest

from sparkish.api.status import StatusTracker
from sparkish.model.events import (
    ApplicationEnded,
    ApplicationStarted,
    StageResized,
    TaskEnded,
    TaskStartRetracted,
)
from sparkish.model.reports import TaskRevoked
from sparkish.status.progress import ProgressReporter
from sparkish.status.store import AppStatusStore
from sparkish.ui.console.renderers import LineRenderer
from sparkish.ui.event_log.reader import EventLogReader
from sparkish.ui.event_log.writer import EventLogWriter
from sparkish.ui.web.report import load_snapshot
from sparkish.ui.web.summary import build_summary
from tests.simulation.executor import SimulatedExecutor
from tests.simulation.simulator import Simulator

CONSOLE_LINE_PATTERN = re.compile(r"\[Stage (\d+)\] running: (\d+)/(\d+) tasks(?:, (\d+) failed)?")
EVENTS_PER_BATCH = 23


@pytest.fixture(autouse=True)
def delayed_task_starts(monkeypatch):
    """Let a revocation overtake the start of a task whose slot is free, as it can with real workers."""
    fill_slots = SimulatedExecutor._fill_slots

    def fill_slots_later(executor):
        executor._loop.call_later(0.002, lambda: executor.is_alive and fill_slots(executor))

    monkeypatch.setattr(SimulatedExecutor, "_fill_slots", fill_slots_later)


@pytest.fixture
def revoked_task_ids(monkeypatch):
    """The tasks that executors have returned without running them."""
    task_ids, queue_report = set(), SimulatedExecutor._queue_report

    def record_report(executor, report):
        if isinstance(report, TaskRevoked):
            task_ids.add(report.task_id)
        queue_report(executor, report)

    monkeypatch.setattr(SimulatedExecutor, "_queue_report", record_report)
    return task_ids


def read_console_counts(store):
    """Return `(completed, total, failed)` by stage ID, from the console's lines."""
    stream = io.StringIO()
    LineRenderer(stream).render_frame(store.get_stages(), now=1e6)
    lines = CONSOLE_LINE_PATTERN.findall(stream.getvalue())
    return {int(stage_id): tuple(int(text or 0) for text in counts) for stage_id, *counts in lines}


def check_views_agree(store, reporter, summary):
    """Compare the app's status, the status tracker and the console with the web view's `summary`."""
    progress, job_counts = reporter.build_progress(), Counter(summary.job_count_by_outcome)
    assert progress.tasks_succeeded == summary.totals.succeeded_count
    assert progress.tasks_failed == summary.totals.failed_count
    assert progress.jobs_succeeded == job_counts["succeeded"]
    assert progress.jobs_failed == job_counts["failed"] + job_counts["cancelled"]
    assert progress.jobs_active == sum(job.end_time is None for job in summary.jobs)
    if not progress.jobs_active and not progress.jobs_failed:
        assert progress.tasks_total == progress.tasks_succeeded

    for stage in summary.stages:
        assert stage.succeeded_task_count == stage.totals.succeeded_count
        assert stage.failed_task_count == stage.totals.failed_count
        if stage.end_time is not None and stage.error is None:
            assert stage.totals.succeeded_count == stage.task_count
    tracker, console_counts = StatusTracker({}, store), read_console_counts(store)
    for stage in {stage.id: stage for stage in summary.stages}.values():
        info, totals = tracker.getStageInfo(stage.id), stage.totals
        assert (info.numTasks, info.numActiveTasks) == (stage.task_count, stage.running_count)
        assert (info.numCompletedTasks, info.numFailedTasks) == (totals.succeeded_count, totals.failed_count)
        if stage.end_time is None:
            assert console_counts.pop(stage.id) == (
                totals.succeeded_count,
                stage.task_count,
                totals.failed_count,
            )
    assert not console_counts


def check_run(seed, log_directory):
    """Compare the views after each batch of the run's events, and then with the log. Return the events."""
    simulator = Simulator(seed)
    simulator.run()
    events = [ApplicationStarted(0, "app-1", "test", "k8s", 0), *simulator.events]
    events.append(ApplicationEnded(simulator.now, "succeeded", 0))
    store, reporter = AppStatusStore({}, retain_history=True), ProgressReporter()
    reporter.attach_store(store)
    writer = EventLogWriter({"spark.eventLog.dir": str(log_directory), "spark.app.id": "app-1"})
    for index in range(0, len(events), EVENTS_PER_BATCH):
        for listener in (store, writer):
            listener.on_events(events[index : index + EVENTS_PER_BATCH])
        check_views_agree(store, reporter, build_summary(store.get_snapshot()))
    writer.close()

    # With low limits, the replay evicts records that the live store has retained.
    for conf in ({}, {"spark.ui.retainedTasks": "5", "spark.ui.retainedStages": "2"}):
        totals = build_summary(load_snapshot(EventLogReader(str(log_directory), {}), conf)).totals
        outcome_counts = Counter(event.outcome for event in events if isinstance(event, TaskEnded))
        assert (totals.succeeded_count, totals.failed_count, totals.killed_count) == (
            outcome_counts["succeeded"],
            outcome_counts["failed"] + outcome_counts["fetch-failed"] + outcome_counts["executor-lost"],
            outcome_counts["killed"] + outcome_counts["commit-denied"],
        )
    check_views_agree(
        store, reporter, build_summary(load_snapshot(EventLogReader(str(log_directory), {}), {}))
    )
    return events


@pytest.mark.parametrize("seed_count", [60, pytest.param(400, marks=pytest.mark.slow)])
def test_views_and_the_replayed_log_agree(tmp_path, revoked_task_ids, seed_count):
    coverage = set()
    for seed in range(seed_count):
        revoked_task_ids.clear()
        try:
            events = check_run(seed, tmp_path / str(seed))
            killed_ids = {event.task_id for event in events if getattr(event, "outcome", "") == "killed"}
            assert not killed_ids & revoked_task_ids
        except AssertionError as error:
            error.add_note(f"The seed is {seed}")
            raise
        coverage |= {getattr(event, "outcome", type(event)) for event in events}
        coverage |= {"speculative" for event in events if getattr(event, "speculative", False)}
    assert coverage >= {"failed", "fetch-failed", "executor-lost", "killed", "cancelled", "speculative"}
    assert coverage >= {TaskStartRetracted, StageResized}
