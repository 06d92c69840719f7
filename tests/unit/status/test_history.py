"""The web view's history of jobs, stages and tasks, and its retention limits."""

import itertools
import pickle
import random
from collections.abc import Sized

import pytest

from sparkish.model import events
from sparkish.model.locality import Locality
from sparkish.model.reports import TaskMetrics
from sparkish.status.store import AppStatusStore
from sparkish.ui.web.summary import build_summary
from tests.unit.status.event_builder import EventBuilder

LOW_LIMITS = {"spark.ui.retainedJobs": "20", "spark.ui.retainedStages": "20", "spark.ui.retainedTasks": "50"}


def summarize_events(builder, conf):
    store = AppStatusStore(conf, retain_history=True)
    for event in builder.events:
        store.on_events([event])
    return build_summary(store.get_snapshot())


@pytest.mark.parametrize("seed", range(5))
def test_totals_do_not_depend_on_the_retention_limits(seed):
    rng, builder = random.Random(seed), EventBuilder()
    for _ in range(60):
        builder.start_job(task_count := rng.choice([1, 5, 120]), pool=rng.choice("ab"))
        for partition in range(task_count):
            builder.run_task(
                partition,
                rng.randint(1, 8) / 4,
                rng.choice(["succeeded", "succeeded", "failed", "killed"]),
                rng.choice("12"),
                locality=rng.choice(list(Locality)),
                speculative=rng.random() < 0.1,
                metrics=TaskMetrics(*rng.choices(range(100), k=5)),
            )
        builder.end_job()
    complete, limited = summarize_events(builder, {}), summarize_events(builder, LOW_LIMITS)

    limited_count, complete_count = (
        sum(len(block.columns.partitions) for block in summary.timeline.blocks)
        for summary in (limited, complete)
    )
    assert limited_count <= 50 < complete_count
    assert complete.totals.succeeded_count == sum(
        isinstance(event, events.TaskEnded) and event.outcome == "succeeded" for event in builder.events
    )
    assert limited.totals == complete.totals
    assert limited.totals_by_executor == complete.totals_by_executor
    assert limited.totals_by_pool == complete.totals_by_pool
    assert limited.job_count_by_outcome == complete.job_count_by_outcome
    for stage in limited.stages:
        complete_stage = complete.stages[stage.id]
        assert stage.totals == complete_stage.totals
        if stage.skew:
            expected_seconds = complete_stage.skew.slowest_tasks[0].duration_seconds
            assert stage.skew.slowest_tasks[0].duration_seconds == expected_seconds


def test_eviction_retains_slow_failed_and_recent_jobs_and_stages():
    builder = EventBuilder().run_job([50])
    builder.start_job(1)
    builder.end_job(error="error")
    for _ in range(200):
        builder.run_job([0.01])
    summary = summarize_events(builder, LOW_LIMITS)
    for records in (summary.jobs, summary.stages):
        assert len(records) <= 20
        assert {0, 1, *range(195, 202)} <= {record.id for record in records}


def test_memory_is_bounded_for_every_event_type():
    builder, store = EventBuilder(), AppStatusStore(LOW_LIMITS, retain_history=True)
    snapshot_sizes = []
    for first_number in (10_000, 12_500):
        for number in range(first_number, first_number + 2500):
            builder.add_event(events.ExecutorAdded, str(number), "node", None, 1)
            builder.start_job(1, name=f"call {number}")
            builder.run_task(0, 1, "failed", str(number), error=f"E{number}: error", traceback="traceback")
            builder.end_job(error="error")
            builder.add_event(events.SchedulerWarning, f"warning {number}")
            builder.add_event(events.ExecutorRemoved, str(number), "removed", False)
            store.on_events(builder.pop_events())
        snapshot_sizes.append(len(pickle.dumps(store.get_snapshot())))
    assert snapshot_sizes[1] < 1.02 * snapshot_sizes[0]
    assert max(len(field) for field in vars(store).values() if isinstance(field, Sized)) <= 20
    assert build_summary(store.get_snapshot()).totals.failed_count == 5000


def test_job_whose_start_event_was_dropped_counts_toward_its_outcome():
    builder = EventBuilder().run_job([1])
    builder.add_event(events.JobEnded, 7, "failed", "error")
    summary = summarize_events(builder, {})
    assert summary.job_count_by_outcome == {"succeeded": 1, "failed": 1}
    assert [job.id for job in summary.jobs] == [0]


def summarize_failures(errors, traceback="traceback"):
    """Fail one task of one stage with each of `errors`, and return the groups, oldest first."""
    builder = EventBuilder()
    builder.start_job(len(errors))
    for partition, error in enumerate(errors):
        builder.run_task(partition, 1, "failed", error=error, traceback=traceback)
    return summarize_events(builder, {}).failures[::-1]


def test_each_message_from_one_line_has_its_own_failure_group():
    errors = [f"ValueError: {message} (a.py, line 2)" for message in ("bad date", "no user", "bad date")]
    single_failure, repeated_failure = summarize_failures(errors, "start" + "x" * 10**6 + "cause")
    assert (single_failure.error, single_failure.attempt_count) == (errors[1], 1)
    assert (repeated_failure.error, repeated_failure.attempt_count) == (errors[0], 2)
    assert (repeated_failure.id, repeated_failure.partition) == (0, 2)
    assert not repeated_failure.has_other_messages
    assert repeated_failure.traceback.startswith("start") and repeated_failure.traceback.endswith("cause")
    assert len(repeated_failure.traceback) < 30_000


def test_messages_that_name_their_row_do_not_hide_a_different_one():
    errors = [f"ValueError: bad row {index} (a.py, line 2)" for index in range(1000)]
    errors[500] = "ValueError: connection closed (a.py, line 2)"
    *_, rare_failure, common_failure = summarize_failures(errors)
    assert (rare_failure.error, rare_failure.attempt_count) == (errors[500], 1)
    assert (common_failure.attempt_count, common_failure.has_other_messages) == (991, True)


@pytest.mark.parametrize("template", ["ValueError: {} (a.py, line 2)", "EvaluationError: cannot cast ({})"])
def test_failure_groups_are_bounded_and_count_every_attempt_when_every_message_differs(template):
    words = ["".join(letters) for letters in itertools.product("abcdefghij", repeat=3)]
    first_error = "KeyError: 1 (a.py, line 1)"
    failures = summarize_failures([first_error, *map(template.format, words)])
    assert len(failures) == 18 and failures[0].error == first_error
    assert sum(failure.attempt_count for failure in failures) == 1001


def test_snapshot_does_not_change_with_later_events():
    builder, store = EventBuilder().run_job([1] * 60), AppStatusStore(LOW_LIMITS, retain_history=True)
    builder.start_job(100)
    store.on_events(builder.pop_events())
    snapshot = store.get_snapshot()
    expected_summary = pickle.loads(pickle.dumps(build_summary(snapshot)))
    for partition in range(100):
        builder.run_task(partition, 1)
    builder.end_job()
    store.on_events(builder.pop_events())
    assert build_summary(snapshot) == expected_summary
