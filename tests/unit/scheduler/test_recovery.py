"""Fetch failures, stage resubmission, and rollback when a rerun produces different output."""

import pytest

from tests.simulation.harness import PREEMPTED
from tests.simulation.lineage import FakeRDD
from tests.unit.scheduler.harness import ManualTaskHarness


def start_reduce_stage(source=None, conf=None):
    """Start both reducers of a job whose map outputs 0 and 1 are on e1 and e2."""
    harness = ManualTaskHarness("e1", "e2", conf=conf)
    shuffled = (source or FakeRDD(2)).shuffle()
    job = harness.submit_job(shuffled)
    harness.finish_active_tasks()
    return harness, shuffled, job


def test_only_the_lost_map_task_and_the_unfinished_reducer_are_rerun():
    harness, shuffled, job = start_reduce_stage(conf={"task.maxFailures": 1})
    harness.finish_task(harness.get_task(0), b"42")
    harness.fail_fetch(harness.get_task(1), shuffled, "e1")
    harness.advance_by(0.199)
    assert harness.active_tasks == []
    harness.finish_job(job, result=b"43")
    assert [(task.task_set.stage_id, task.partition) for task in harness.launched_tasks[4:]] == [
        (0, 0),
        (1, 1),
    ]
    assert (job.succeeded, job.results) == (True, {0: b"42", 1: b"43"})


def test_fourth_consecutive_fetch_failure_from_a_live_server_fails_the_job():
    harness, shuffled, job = start_reduce_stage()
    for _ in range(3):
        for task in harness.active_tasks:
            harness.fail_fetch(task, shuffled, "e1")
        harness.advance_by(0.2)
        harness.finish_active_tasks()
    assert job.failure is None
    harness.fail_fetch(harness.get_task(0), shuffled, "e1")
    assert "failed 4 consecutive attempts" in job.failure.message
    assert "from executor e1: reset" in job.failure.message


def test_stage_success_resets_its_failed_attempt_count():
    harness = ManualTaskHarness("e1")
    middle_rdd = FakeRDD(1).shuffle()
    final_rdd = middle_rdd.shuffle()
    job = harness.submit_job(final_rdd)

    def fail_fetch(rdd):
        harness.fail_fetch(harness.get_task(0), rdd, "e1")
        harness.advance_by(0.2)
        harness.finish_active_tasks()

    harness.finish_active_tasks()
    for _ in range(3):
        fail_fetch(middle_rdd)
    harness.finish_active_tasks()
    fail_fetch(final_rdd)
    fail_fetch(middle_rdd)
    harness.finish_job(job)
    assert job.succeeded


@pytest.mark.parametrize("loss_report_order", ["before", "after"])
def test_fetch_failures_from_lost_executors_do_not_count_as_failed_attempts(loss_report_order):
    harness = ManualTaskHarness("e0")
    shuffled = FakeRDD(1).shuffle()
    job = harness.submit_job(shuffled)
    for index in range(10):
        server_id = f"e{index}"
        harness.add_executor(f"d{index}")
        harness.finish_active_tasks()
        reducer = harness.get_task(0)
        if loss_report_order == "before":
            harness.lose_executor(server_id, PREEMPTED)
        harness.fail_fetch(reducer, shuffled, server_id)
        harness.lose_executor(server_id, PREEMPTED)
        harness.lose_executor(f"d{index}", PREEMPTED)
        harness.add_executor(f"e{index + 1}")
        harness.advance_by(0.2)
    harness.finish_job(job)
    assert job.succeeded


def test_fetch_failures_from_servers_without_a_later_heartbeat_do_not_count_as_failed_attempts():
    harness = ManualTaskHarness("a", *(f"unresponsive{index}" for index in range(6)))
    harness.run_timers = harness.scheduler.run_due_timers
    shuffled = FakeRDD(7).shuffle(1)
    job = harness.submit_job(shuffled)
    harness.finish_active_tasks()
    for index in range(6):
        harness.fail_fetch(harness.get_task(0), shuffled, f"unresponsive{index}")
        harness.advance_by(0.2)
        harness.finish_active_tasks()
    harness.finish_job(job)
    assert job.succeeded


def test_total_stage_attempts_are_limited_by_max_attempts():
    harness, shuffled, job = start_reduce_stage(conf={"stage.maxAttempts": 5})
    for _ in range(5):
        assert job.failure is None
        for task in harness.active_tasks:
            harness.fail_fetch(task, shuffled, None)
        harness.advance_by(0.2)
    assert "the 5 attempts that spark.stage.maxAttempts allows" in job.failure.message


def test_late_fetch_failure_from_an_older_attempt_is_ignored():
    harness = ManualTaskHarness("e1", cores=4)
    shuffled = FakeRDD(1).shuffle(2)
    harness.submit_job(shuffled)
    harness.finish_active_tasks()
    first_task, late_task = harness.active_tasks
    harness.fail_fetch(first_task, shuffled, "e1")
    harness.advance_by(0.2)
    harness.finish_task(harness.get_task(0, stage_id=0))
    harness.fail_fetch(late_task, shuffled, "e1")
    harness.advance_by(1)
    assert harness.stage_attempts == [(0, 0, 1), (1, 0, 2), (0, 1, 1), (1, 1, 2)]


def test_map_output_from_an_epoch_before_its_executors_fetch_failure_is_discarded():
    harness = ManualTaskHarness("e1", cores=2)
    shuffled = FakeRDD(1).shuffle()
    harness.submit_job(shuffled)
    harness.finish_active_tasks()
    reducer = harness.get_task(0)
    harness.submit_job(FakeRDD(1).shuffle())
    harness.fail_fetch(reducer, shuffled, "e1")
    harness.finish_task(harness.get_task(0, stage_id=2))
    assert harness.stage_attempts[-1] == (2, 1, 1)


def test_shuffle_upstream_of_an_unreadable_cached_block_is_recomputed():
    harness = ManualTaskHarness("e1")
    cached = FakeRDD(1).shuffle(is_persisted=True)
    harness.finish_job(harness.submit_job(cached), cached_blocks=[(cached.id, 0)])
    harness.scheduler.clean_shuffle(cached.shuffle_id)
    harness.submit_job(cached.map())
    harness.fail_fetch(harness.get_task(0), cached, None)
    harness.advance_by(0.2)
    assert harness.get_task(0).task_set.shuffle_id == cached.shuffle_id


def test_all_readers_restart_when_an_indeterminate_map_produces_different_output():
    harness, shuffled, job = start_reduce_stage()
    old_reducer = harness.get_task(0)
    harness.fail_fetch(harness.get_task(1), shuffled, "e1")
    harness.advance_by(0.2)
    harness.finish_task(harness.get_task(0, stage_id=0), checksum=1)
    harness.finish_task(old_reducer, b"from the first run")
    harness.finish_job(job, result=b"new")
    assert (job.results, harness.stage_attempts[2:]) == ({0: b"new", 1: b"new"}, [(0, 1, 1), (1, 1, 2)])


@pytest.mark.parametrize("is_persisted", [False, True])
def test_indeterminate_map_fails_a_job_with_partial_results(is_persisted):
    harness, shuffled, job = start_reduce_stage(FakeRDD(2, is_persisted=is_persisted))
    harness.finish_task(harness.get_task(0))
    harness.fail_fetch(harness.get_task(1), shuffled, "e1")
    harness.finish_job(job, checksum=1)
    assert "produced different output when it was rerun" in job.failure.message
    assert "Make that stage deterministic" in job.failure.message


def test_map_with_an_unchanged_checksum_is_rerun_without_rollback():
    harness, shuffled, job = start_reduce_stage()
    harness.finish_task(harness.get_task(0))
    harness.fail_fetch(harness.get_task(1), shuffled, "e1")
    harness.finish_job(job)
    assert (job.succeeded, harness.stage_attempts[2:]) == (True, [(0, 1, 1), (1, 1, 1)])


@pytest.mark.parametrize(("checksum", "rerun_task_count", "is_cache_deleted"), [(0, 1, False), (1, 2, True)])
def test_derived_data_is_recomputed_only_if_the_shuffle_checksum_differs(
    checksum, rerun_task_count, is_cache_deleted
):
    harness = ManualTaskHarness("e1", "e2")
    middle_rdd = FakeRDD(2).shuffle(is_persisted=True)
    job = harness.submit_job(middle_rdd.shuffle())
    harness.finish_active_tasks()
    harness.finish_task(harness.get_task(1), cached_blocks=[(middle_rdd.id, 1)])
    harness.fail_fetch(harness.get_task(0), middle_rdd, "e1")
    harness.finish_job(job, checksum=checksum)
    assert job.succeeded
    assert harness.stage_attempts[2:] == [(0, 1, 1), (1, 1, rerun_task_count), (2, 0, 2)]
    assert (middle_rdd.id in harness.deleted_cache_ids) == is_cache_deleted


def test_task_that_read_the_old_output_cannot_commit_a_cached_block():
    harness = ManualTaskHarness("e1", cores=4)
    middle_rdd = FakeRDD(1).shuffle(2, is_persisted=True)
    harness.submit_job(middle_rdd)
    harness.finish_active_tasks()
    stale_task = harness.get_task(1)
    harness.fail_fetch(harness.get_task(0), middle_rdd, "e1")
    harness.advance_by(0.2)
    harness.finish_task(harness.get_task(0), checksum=1)
    assert harness.killed_task_ids == [stale_task.task_id]
    assert not harness.scheduler.commit_cached_block(stale_task.task_id, (middle_rdd.id, 1))
    harness.advance_by(0.2)
    assert harness.get_task(1) is not stale_task
    assert harness.scheduler.commit_cached_block(harness.get_task(1).task_id, (middle_rdd.id, 1))


def test_job_reading_a_cache_detects_an_upstream_change_even_after_unpersist():
    harness = ManualTaskHarness("e1", cores=2)
    cached = FakeRDD(1).shuffle(2, is_persisted=True)
    harness.finish_job(harness.submit_job(cached), cached_blocks=[(cached.id, 0), (cached.id, 1)])
    job = harness.submit_job(cached)
    harness.finish_task(harness.get_task(0))
    harness.scheduler.release_storage(("cache", cached.id))
    harness.fail_fetch(harness.get_task(1), cached, "e1")
    harness.finish_job(job, checksum=1)
    assert "different output" in job.failure.message
