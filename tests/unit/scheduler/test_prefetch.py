"""Prefetching: short tasks are queued on their executor, and revoked when that would delay other work."""

import pytest

from sparkish.model.events import TaskStarted
from sparkish.model.reports import TaskRevoked, TaskSucceeded
from tests.simulation.harness import CRASHED, OUT_OF_MEMORY
from tests.simulation.lineage import FakeRDD, make_located_rdd
from tests.unit.scheduler.harness import FIXED_WAIT_CONF, ManualTaskHarness

SHORT_TASK_SECONDS = 0.001


def start_job_with_queued_tasks(rdd=None, conf=None):
    """Start a job with one task running on e1, and ten queued behind it."""
    harness = ManualTaskHarness("e1@h1", conf=conf)
    job = harness.submit_job(rdd or FakeRDD(100))
    harness.finish_task(harness.get_task(0), seconds=SHORT_TASK_SECONDS)
    return harness, job


def report_revoked_tasks(harness):
    reports = [TaskRevoked(task_id) for task_id in harness.revoked_task_ids]
    harness.mark_ended(harness.revoked_task_ids)
    harness.scheduler.handle_task_reports("e1", reports)
    harness.flush_offers()


@pytest.mark.parametrize(
    ("seconds", "expected_queue_length"), [(1, 0), (0.011, 0), (SHORT_TASK_SECONDS, 10), (1e-6, 128)]
)
def test_queue_holds_ten_milliseconds_of_measured_work(seconds, expected_queue_length):
    harness = ManualTaskHarness("e1")
    harness.submit_job(FakeRDD(1000))
    assert len(harness.active_tasks) == 1
    harness.finish_task(harness.get_task(0), seconds=seconds)
    assert len(harness.active_tasks) == 1 + expected_queue_length
    assert len(harness.get_events(TaskStarted)) == 2


def test_only_the_task_that_still_runs_after_a_batch_of_reports_gets_a_start_event():
    harness, _ = start_job_with_queued_tasks()
    task_ids = [task.task_id for task in harness.active_tasks]
    reports = [TaskSucceeded(task_id, SHORT_TASK_SECONDS, b"") for task_id in task_ids[:3]]
    harness.mark_ended(task_ids[:3])
    harness.scheduler.handle_task_reports("e1", reports)
    assert [event.task_id for event in harness.get_events(TaskStarted)[1:]] == [task_ids[0], task_ids[3]]


def test_queue_is_refilled_in_batches():
    harness, _ = start_job_with_queued_tasks()
    queue_lengths = []
    for _ in range(6):
        harness.finish_task(harness.active_tasks[0], seconds=SHORT_TASK_SECONDS)
        queue_lengths.append(len(harness.active_tasks) - 1)
    assert queue_lengths == [9, 8, 7, 6, 10, 9]


def test_queued_tasks_move_to_a_free_slot_and_remain_first_attempts():
    harness, _ = start_job_with_queued_tasks(FakeRDD(12))
    harness.add_executor("e2")
    assert len(harness.revoked_task_ids) == 10
    report_revoked_tasks(harness)
    assert {(task.executor_id, task.attempt) for task in harness.active_tasks[1:]} >= {("e2", 0)}


def test_later_fifo_job_does_not_revoke_queued_tasks():
    harness, _ = start_job_with_queued_tasks()
    harness.submit_job(FakeRDD(1))
    assert harness.revoked_task_ids == []


def test_next_stage_of_an_earlier_job_revokes_queued_tasks():
    harness = ManualTaskHarness("e1", "e2")
    harness.submit_job(FakeRDD(1).shuffle(5))
    harness.submit_job(FakeRDD(100))
    harness.finish_task(harness.get_task(0, stage_id=2), seconds=SHORT_TASK_SECONDS)
    harness.finish_task(harness.get_task(0, stage_id=0))
    assert len(harness.revoked_task_ids) == 10


def test_nothing_is_prefetched_while_fair_jobs_compete():
    harness, _ = start_job_with_queued_tasks(conf={"scheduler.mode": "FAIR"})
    harness.submit_job(FakeRDD(100))
    report_revoked_tasks(harness)
    for _ in range(5):
        assert len(harness.active_tasks) == 1
        harness.finish_task(harness.active_tasks[0], seconds=SHORT_TASK_SECONDS)


def test_task_is_not_prefetched_on_a_non_local_executor():
    harness = ManualTaskHarness("e1@h1", "e2@h2", conf=FIXED_WAIT_CONF)
    harness.submit_job(make_located_rdd(*["h1"] * 4, *["h2"] * 50))
    harness.finish_task(harness.get_task(0), seconds=SHORT_TASK_SECONDS)
    assert [task.partition for task in harness.active_tasks if task.executor_id == "e1"] == [1, 2, 3]


def test_retry_is_never_prefetched():
    harness, _ = start_job_with_queued_tasks()
    harness.fail_task(harness.get_task(1))
    while harness.active_tasks[0].partition != 1:
        harness.finish_task(harness.active_tasks[0], seconds=SHORT_TASK_SECONDS)
    assert harness.active_tasks[0].start_time is not None
    assert [task.partition for task in harness.launched_tasks][:13] == [*range(12), 1]


def test_crash_counts_as_a_failure_only_for_the_running_task():
    harness, _ = start_job_with_queued_tasks()
    harness.lose_executor("e1", CRASHED)
    assert harness.scheduler.task_scheduler.registry.managers_by_id[0].failure_counts == {1: 1}


def test_oom_does_not_count_for_the_running_task_if_a_queued_one_may_have_started():
    harness, _ = start_job_with_queued_tasks()
    harness.lose_executor("e1", OUT_OF_MEMORY)
    manager = harness.scheduler.task_scheduler.registry.managers_by_id[0]
    assert (manager.failure_counts, manager.oom_counts) == ({}, {1: 1})


def test_tasks_queued_at_a_crash_are_not_prefetched_again():
    harness, _ = start_job_with_queued_tasks()
    harness.lose_executor("e1", OUT_OF_MEMORY)
    harness.add_executor("e2")
    for _ in range(10):
        harness.finish_task(harness.active_tasks[0], seconds=SHORT_TASK_SECONDS)
        assert len(harness.active_tasks) == 1 or harness.active_tasks[0].partition == 11


def test_cancellation_kills_the_queued_tasks_before_the_running_one():
    harness, job = start_job_with_queued_tasks()
    harness.scheduler.cancel_job(job.id, "test")
    assert harness.killed_task_ids == list(range(11, 0, -1))
