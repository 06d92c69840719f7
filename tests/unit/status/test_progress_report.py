"""The progress counters that a driver reports to its cluster manager."""

from sparkish.model.events import (
    ApplicationStarted,
    ExecutorAdded,
    ExecutorRemoved,
    JobEnded,
    StageEnded,
    StageSubmitted,
    TaskEnded,
)
from sparkish.model.locality import Locality
from sparkish.model.reports import TaskMetrics
from sparkish.model.usage import AppUsage
from sparkish.status.progress import ProgressReporter
from sparkish.status.store import AppStatusStore
from sparkish.wire.manager import Activity, Progress
from tests.unit.status.event_builder import EventBuilder


def build_stage_events(attempt, task_count, succeeded_count, error):
    return [
        StageSubmitted(0, 0, attempt, 0, "stage", task_count, [], "default"),
        *(
            TaskEnded(0, partition, 0, attempt, partition, 0, "1", Locality.ANY, "succeeded", 0.1)
            for partition in range(succeeded_count)
        ),
        StageEnded(0, 0, attempt, error),
    ]


def run_context(reporter, events):
    store = AppStatusStore({})
    reporter.attach_store(store)
    store.on_events(events)
    return store


def count_succeeded_and_total_tasks(events):
    reporter = ProgressReporter()
    run_context(reporter, events)
    progress = reporter.build_progress()
    return progress.tasks_succeeded, progress.tasks_total


def test_total_includes_the_remaining_tasks_of_a_failed_job():
    events = [*build_stage_events(0, 4, 1, "a task failed"), JobEnded(0, 0, "failed")]
    assert count_succeeded_and_total_tasks(events) == (1, 4)


def test_total_counts_the_tasks_of_a_resubmitted_stage_once():
    events = [*build_stage_events(0, 4, 1, "a fetch failed"), *build_stage_events(1, 3, 3, None)]
    assert count_succeeded_and_total_tasks(events) == (4, 4)


def test_executors_count_once_per_zone_across_contexts_and_removed_ones_are_not_retained():
    reporter = ProgressReporter()
    start_events = [ApplicationStarted(0, "app", "name", "master", 0), ExecutorAdded(0, "first", "h", "a", 1)]
    first_store = run_context(reporter, start_events)
    for executor_id in map(str, range(100)):
        first_store.on_events(
            [ExecutorAdded(0, executor_id, "h", "b", 1), ExecutorRemoved(0, executor_id, "", False)]
        )
    second_store = run_context(reporter, start_events)
    progress = reporter.build_progress()
    assert (progress.executors_ready, progress.executors_by_zone) == (1, {"a": 1, "b": 100})
    for store in (first_store, second_store):
        assert all(len(value) < 10 for value in vars(store).values() if isinstance(value, dict | set))


def test_totals_accumulate_over_the_contexts_of_a_driver():
    reporter = ProgressReporter()
    assert reporter.build_progress() == Progress(jobs_active=0, activity=Activity())
    builder = EventBuilder().run_job([1, 1])
    builder.start_job(3)
    builder.run_task(0, 1, locality=Locality.ANY, metrics=TaskMetrics(1, 2, 3))
    builder.run_task(1, 1, "failed")
    builder.end_job(error="a task failed")
    for _ in range(2):
        run_context(reporter, builder.events)
    assert reporter.build_progress() == Progress(
        jobs_active=0,
        activity=Activity(),
        jobs_succeeded=2,
        jobs_failed=2,
        tasks_total=10,
        tasks_succeeded=6,
        tasks_failed=2,
        tasks_by_locality={"NO_PREF": 4, "ANY": 2},
        bytes_within_node=2,
        bytes_within_zone=4,
        bytes_across_zones=6,
        executors_ready=2,
        executors_by_zone={"zone-a": 1, "zone-b": 1},
        usage=AppUsage(),
    )


def test_job_is_active_until_it_ends():
    builder = EventBuilder()
    builder.start_job(3)
    reporter = ProgressReporter()

    run_context(reporter, builder.events)

    assert reporter.build_progress().jobs_active == 1
