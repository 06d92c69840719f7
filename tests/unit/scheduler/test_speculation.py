"""Speculative execution of slow tasks."""

from tests.simulation.lineage import FakeRDD
from tests.unit.scheduler.harness import ManualOfferHarness, ManualTaskHarness

SPECULATION_CONF = {"speculation": "true"}


def start_job_with_straggler(conf=None):
    """Start a job whose task 0 finishes on e1 after 1 s, while task 1 keeps running on e2."""
    harness = ManualTaskHarness("e1@h1", "e2@h2", conf=SPECULATION_CONF | (conf or {}))
    job = harness.submit_job(FakeRDD(2))
    harness.advance_by(1)
    harness.finish_task(harness.get_task(0))
    return harness, job


def test_task_past_three_times_the_median_gets_one_speculative_attempt_on_another_host():
    harness = ManualOfferHarness("e1@h1", "e2@h2", "e3@h2", conf=SPECULATION_CONF)
    job = harness.submit_job(FakeRDD(4))
    harness.run_partial_round(e1=3)
    harness.run_partial_round(e2=1)
    for partition, seconds in enumerate((1, 2, 4)):
        harness.now = seconds
        harness.finish_task(harness.get_task(partition), seconds=seconds)
    original, manager = harness.get_task(3), harness.scheduler.task_scheduler.registry.managers_by_id[0]
    assert not manager.check_speculatable_tasks(6)
    assert manager.check_speculatable_tasks(6.001)
    assert harness.run_partial_round(e3=1) == []
    assert harness.run_partial_round(e1=2) == ["T3 e1 NO_PREF"]
    assert not manager.check_speculatable_tasks(100)
    speculative = harness.get_task(3)
    assert (speculative.is_speculative, speculative.attempt) == (True, 1)
    harness.finish_task(speculative)
    assert (job.succeeded, harness.killed_task_ids) == (True, [original.task_id])


def test_timer_detects_a_straggler_and_the_slower_attempts_result_is_discarded():
    harness = ManualTaskHarness(
        "e1@h1", "e2@h2", "e3@h3", conf=SPECULATION_CONF | {"speculation.quantile": 0.1}
    )
    job = harness.submit_job(FakeRDD(3))
    harness.finish_task(harness.get_task(0))
    original = harness.get_task(1)
    harness.advance_to(2.95)
    assert len(harness.launched_tasks) == 3
    harness.advance_to(3.15)
    harness.finish_task(harness.get_task(1), b"speculative", accumulator_updates=b"speculative")
    harness.finish_task(original, b"original", accumulator_updates=b"original")
    assert (job.results[1], harness.accumulator_updates) == (b"speculative", [b"speculative"])


def test_task_is_not_retried_while_another_attempt_runs():
    harness, job = start_job_with_straggler()
    original = harness.get_task(1)
    harness.advance_by(3)
    harness.fail_task(harness.get_task(1))
    harness.advance_by(100)
    assert harness.active_tasks == [original]
    harness.finish_task(original)
    assert job.succeeded


def test_single_task_is_speculated_only_past_the_duration_threshold():
    for conf, expected_attempt_count in (
        (SPECULATION_CONF, 1),
        (SPECULATION_CONF | {"speculation.task.duration.threshold": "5s"}, 2),
    ):
        harness = ManualTaskHarness("e1@h1", "e2@h2", conf=conf)
        harness.submit_job(FakeRDD(1))
        harness.advance_by(5.2)
        assert len(harness.active_tasks) == expected_attempt_count


def test_task_that_would_outlive_its_decommissioning_executor_is_speculated_early():
    harness, _ = start_job_with_straggler({"executor.decommission.killInterval": "0s"})
    harness.scheduler.cluster.executors["e2"].running_tasks[1].start_time += 0.5
    harness.scheduler.decommission_executor("e2")
    harness.advance_by(0.2)
    assert harness.get_task(1).executor_id == "e1"
