"""Task retries, zombie task sets, the commit lock and the result size limit."""

import pytest

from sparkish.model.reports import CommitDenied, TaskKilled, TaskSucceeded
from sparkish.scheduler.tasks.task_set_registry import TaskSetConflictError
from tests.simulation.lineage import FakeRDD, make_located_rdd
from tests.unit.scheduler.harness import FIXED_WAIT_CONF, ManualOfferHarness, ManualTaskHarness


def test_new_stage_attempt_makes_the_old_one_a_zombie_whose_success_still_counts():
    harness = ManualOfferHarness("e1@h1")
    old_manager = harness.submit_task_set(3)
    assert harness.run_full_round(e1=1) == ["T0 e1 NO_PREF"]
    harness.submit_task_set(3, attempt=1)
    assert (old_manager.is_zombie, harness.killed_task_ids, harness.closed_task_sets) == (True, [], [])
    harness.scheduler.task_scheduler.handle_task_report(
        harness.scheduler.cluster.executors["e1"], TaskSucceeded(0, 1.0), 0
    )
    assert harness.closed_task_sets == [old_manager.task_set]
    assert harness.run_full_round(e1=3) == ["T1 e1 NO_PREF", "T2 e1 NO_PREF"]
    assert [task.task_set.stage_attempt for task in harness.launched_tasks] == [0, 1, 1]


def test_duplicate_stage_attempt_is_a_conflict():
    harness = ManualOfferHarness()
    harness.submit_task_set(1)
    with pytest.raises(TaskSetConflictError, match="Attempt 0 of stage 0"):
        harness.submit_task_set(1)


def test_retry_launches_first_and_the_fourth_failure_fails_the_job_with_its_cause():
    harness = ManualTaskHarness("e1@h1")
    job = harness.submit_job(FakeRDD(2))
    for _ in range(4):
        assert job.failure is None
        harness.fail_task(harness.get_task(0), exception=b"pickled")
    assert [(task.partition, task.attempt) for task in harness.launched_tasks] == [
        (0, 0),
        (0, 1),
        (0, 2),
        (0, 3),
    ]
    assert job.failure.message == (
        "The task for partition 0 of stage 0 failed 4 times, last on executor e1 (h1): ValueError: bad row"
    )
    assert (job.failure.partition, job.failure.task_report.exception) == (0, b"pickled")


@pytest.mark.parametrize(
    "build_report", [CommitDenied, lambda task_id: TaskKilled(task_id, "its worker was replaced")]
)
def test_kill_or_denied_commit_does_not_count_as_a_failure(build_report):
    harness = ManualTaskHarness("e1@h1")
    job = harness.submit_job(FakeRDD(2))
    for _ in range(3):
        harness.fail_task(harness.get_task(0))
    harness.send_report(harness.get_task(0), build_report(harness.get_task(0).task_id))
    assert (job.failure, harness.get_task(0).attempt) == (None, 4)


def test_non_retryable_failure_fails_the_job_at_once():
    harness = ManualTaskHarness("e1", cores=2)
    job = harness.submit_job(FakeRDD(2))
    harness.fail_task(harness.get_task(0), retryable=False)
    assert "bad row" in job.failure.message
    assert harness.killed_task_ids == [harness.get_task(1).task_id]


def test_retry_goes_to_another_host_despite_its_preferred_location():
    harness = ManualTaskHarness("e1@h1", "e2@h2", conf=FIXED_WAIT_CONF)
    harness.submit_job(make_located_rdd("h1"))
    harness.fail_task(harness.get_task(0))
    assert [task.executor_id for task in harness.launched_tasks] == ["e1", "e2"]


def test_wait_of_a_retry_for_another_host_times_out():
    harness = ManualTaskHarness("e1@h1", "e2@h2")
    harness.submit_job(FakeRDD(2))
    harness.fail_task(harness.get_task(0))
    harness.advance_by(0.9)
    assert len(harness.launched_tasks) == 2
    harness.advance_by(0.1)
    assert harness.get_task(0).executor_id == "e1"


def test_unknown_and_duplicate_reports_are_ignored():
    harness = ManualTaskHarness("e1", "e2")
    job = harness.submit_job(FakeRDD(2))
    first = harness.get_task(0)
    harness.scheduler.handle_task_reports(
        "e2", [TaskSucceeded(first.task_id, 1.0, b"not its task"), TaskSucceeded(99, 1.0)]
    )
    harness.finish_task(first, b"right")
    harness.finish_task(first, b"again")
    harness.fail_task(first)
    assert (job.results, len(harness.launched_tasks)) == ({0: b"right"}, 2)


def test_results_past_the_size_limit_fail_the_job_but_map_stages_are_exempt():
    harness = ManualTaskHarness("e1", cores=3, conf={"driver.maxResultSize": 1000})
    job = harness.submit_job(FakeRDD(3).shuffle())
    for _ in range(2):
        for task, size in zip(harness.active_tasks, (500, 500, 1), strict=True):
            harness.finish_task(task, b"x" * size)
    assert sorted(job.results) == [0, 1]
    assert "1,001 bytes so far, more than spark.driver.maxResultSize" in job.failure.message


def test_partial_results_count_toward_the_size_limit():
    harness = ManualTaskHarness("e1", cores=3, conf={"driver.maxResultSize": 1000})
    job = harness.submit_job(FakeRDD(3))
    first, second, third = harness.active_tasks
    accept_partial_result = harness.scheduler.accept_partial_result
    assert accept_partial_result(first.task_id, 400)
    harness.finish_task(first, b"x" * 400)
    assert accept_partial_result(second.task_id, 200) and accept_partial_result(second.task_id, 400)
    assert not accept_partial_result(third.task_id, 201)
    assert not accept_partial_result(second.task_id, 401)
    assert "1,001 bytes so far, more than spark.driver.maxResultSize" in job.failure.message


def test_commit_lock_is_exclusive_and_survives_a_stage_retry():
    harness = ManualTaskHarness("e1", cores=4)
    shuffled = FakeRDD(1).shuffle(2)
    job = harness.submit_job(shuffled)
    harness.finish_active_tasks()
    can_commit, lock_owner = harness.scheduler.can_commit, harness.get_task(0)
    assert can_commit(lock_owner.task_id)
    assert not can_commit(lock_owner.task_id)
    harness.fail_fetch(harness.get_task(1), shuffled, server_id=None)
    harness.advance_by(0.2)
    second_attempt = harness.get_task(0)
    assert not can_commit(second_attempt.task_id)
    harness.fail_task(lock_owner)
    assert not can_commit(lock_owner.task_id)
    assert can_commit(second_attempt.task_id)
    harness.scheduler.cancel_job(job.id, "test")
    assert not can_commit(harness.get_task(1).task_id)
