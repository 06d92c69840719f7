"""Every retry loop is bounded, and the scheduler's state does not grow with the application's history."""

from sparkish.model.reports import TaskKilled
from sparkish.util.recent_set import DEFAULT_CAPACITY
from tests.simulation.harness import PREEMPTED
from tests.simulation.lineage import FakeRDD
from tests.unit.scheduler.harness import ManualTaskHarness


def count_faults_until_job_ends(job, inject_fault):
    for fault_count in range(1, 1000):
        inject_fault(fault_count)
        if job.end_time is not None:
            return fault_count
    raise AssertionError("the job retries without a bound")


def test_fetch_failures_without_a_server_fail_the_job_at_max_attempts():
    harness = ManualTaskHarness("e1")
    shuffled = FakeRDD(1).shuffle()
    job = harness.submit_job(shuffled)
    harness.finish_active_tasks()

    def fail_fetch(_):
        harness.fail_fetch(harness.get_task(0), shuffled, None)
        harness.advance_by(0.2)

    assert count_faults_until_job_ends(job, fail_fetch) == 100
    assert "spark.stage.maxAttempts" in job.failure.message
    assert "could not fetch shuffle" in job.failure.message


def test_attempts_of_earlier_jobs_do_not_count_toward_max_attempts():
    harness = ManualTaskHarness("e1")
    shuffled = FakeRDD(1).shuffle()
    for _ in range(120):
        harness.finish_job(job := harness.submit_job(shuffled))
        harness.scheduler.clean_shuffle(shuffled.shuffle_id)
    assert job.succeeded


def test_task_that_is_always_killed_fails_the_job():
    harness = ManualTaskHarness("e1")
    job = harness.submit_job(FakeRDD(1))

    def kill_task(_):
        harness.send_report(
            harness.get_task(0), TaskKilled(harness.get_task(0).task_id, "its worker was replaced")
        )

    assert count_faults_until_job_ends(job, kill_task) == 100
    assert "interrupted 100 times" in job.failure.message


def test_task_whose_executor_is_always_preempted_fails_the_job():
    harness = ManualTaskHarness("e0")
    job = harness.submit_job(FakeRDD(1))

    def replace_executor(index):
        harness.lose_executor(f"e{index - 1}", PREEMPTED)
        harness.add_executor(f"e{index}")

    assert count_faults_until_job_ends(job, replace_executor) == 100
    assert PREEMPTED.message in job.failure.message


def test_map_task_whose_output_is_always_lost_fails_the_job():
    harness = ManualTaskHarness("e0", "stable")
    job = harness.submit_job(FakeRDD(2).shuffle())

    def finish_and_lose_output(index):
        harness.finish_task(next(task for task in harness.active_tasks if task.executor_id != "stable"))
        harness.lose_executor(f"e{index - 1}", PREEMPTED)
        harness.add_executor(f"e{index}")

    assert count_faults_until_job_ends(job, finish_and_lose_output) == 100
    assert "its output was lost" in job.failure.message


def test_only_recently_lost_executor_ids_are_retained():
    harness = ManualTaskHarness()
    for index in range(DEFAULT_CAPACITY + 1):
        harness.scheduler.register_executor(str(index), "host", None, 1)
        harness.scheduler.handle_executor_lost(str(index), PREEMPTED)
    assert [harness.scheduler.is_known_executor(executor_id) for executor_id in "01"] == [False, True]


def test_undefined_pool_is_removed_with_its_last_job():
    harness = ManualTaskHarness("e1", conf={"scheduler.mode": "FAIR"})
    for name in ("a", "b", "a"):
        harness.finish_job(harness.submit_job(FakeRDD(1), properties={"spark.scheduler.pool": name}))
    assert list(harness.scheduler.task_scheduler.registry.root_pool.child_pools) == ["default"]
    assert len(harness.warnings) == 2
