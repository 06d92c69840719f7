"""Barrier stages, whose tasks launch, synchronize and retry together."""

import pytest

from sparkish.model.reports import TaskKilled
from tests.simulation.harness import PREEMPTED
from tests.simulation.lineage import FakeRDD
from tests.unit.scheduler.harness import ManualOfferHarness, ManualTaskHarness


def test_barrier_task_set_launches_atomically_and_one_failure_reruns_all_tasks():
    harness = ManualOfferHarness("e1@h1", "e2@h2", "e3@h3", conf={"task.cpus": 2})
    harness.submit_job(FakeRDD(3, is_barrier=True).shuffle())
    assert harness.run_full_round(e1=1, e2=1) == []
    assert harness.run_full_round(e1=1, e2=1, e3=1) == ["T0 e1 NO_PREF", "T1 e2 NO_PREF", "T2 e3 NO_PREF"]
    harness.finish_task(harness.get_task(0))
    harness.fail_task(harness.get_task(1))
    assert harness.killed_task_ids == [harness.get_task(2).task_id]
    harness.advance_by(0.2)
    assert harness.stage_attempts == [(0, 0, 3), (0, 1, 3)]


def test_barrier_task_set_launches_once_enough_slots_are_free():
    harness = ManualTaskHarness("e1", "e2")
    harness.submit_job(FakeRDD(1))
    harness.submit_job(FakeRDD(2, is_barrier=True))
    harness.finish_active_tasks()
    assert len(harness.active_tasks) == 2


def test_barrier_releases_all_tasks_with_messages_in_partition_order():
    harness = ManualTaskHarness("e1", cores=2)
    harness.submit_job(FakeRDD(2, is_barrier=True))
    for barrier_name in ("first", "second"):
        harness.barrier_releases.clear()
        harness.scheduler.handle_barrier_request(1, f"{barrier_name} of 1")
        assert harness.barrier_releases == []
        harness.scheduler.handle_barrier_request(0, f"{barrier_name} of 0")
        assert harness.barrier_releases == [
            (task_id, [f"{barrier_name} of 0", f"{barrier_name} of 1"]) for task_id in (0, 1)
        ]


@pytest.mark.parametrize("finishes_first", [True, False])
def test_task_that_skips_a_barrier_fails_the_job_instead_of_deadlocking(finishes_first):
    harness = ManualTaskHarness("e1", cores=2)
    job = harness.submit_job(FakeRDD(2, is_barrier=True))
    steps = [
        lambda: harness.scheduler.handle_barrier_request(0, ""),
        lambda: harness.finish_task(harness.get_task(1)),
    ]
    for step in reversed(steps) if finishes_first else steps:
        step()
    assert "the same number of times" in job.failure.message


def test_barrier_result_stage_is_retried_after_preemption_but_not_after_failure():
    harness = ManualTaskHarness("e1", "e2", "e3")
    job = harness.submit_job(FakeRDD(2, is_barrier=True))
    harness.lose_executor("e1", PREEMPTED)
    harness.send_report(harness.get_task(1), TaskKilled(1, "killed"))
    harness.advance_by(0.2)
    assert (job.failure, len(harness.active_tasks)) == (None, 2)
    harness.fail_task(harness.get_task(0))
    assert "bad row" in job.failure.message


def test_too_few_slots_fail_the_job_once_no_more_are_expected():
    cluster_harness, local_harness = ManualTaskHarness("e1"), ManualTaskHarness("e1", is_local=True)
    jobs = [harness.submit_job(FakeRDD(2, is_barrier=True)) for harness in (cluster_harness, local_harness)]
    cluster_harness.advance_by(599)
    assert [job.failure is not None for job in jobs] == [False, True]
    cluster_harness.advance_by(1)
    assert all("each of its 2 tasks at once, and the app has 1" in job.failure.message for job in jobs)


@pytest.mark.parametrize(
    ("rdd", "partitions", "conf", "cause"),
    [
        (FakeRDD(2, is_barrier=True), [0], {}, "not take() or first()"),
        (FakeRDD(2, is_barrier=True).coalesce(1), None, {}, "changes the partition count"),
        (
            FakeRDD(2, is_barrier=True),
            None,
            {"dynamicAllocation.enabled": "true"},
            "fixed number of executors",
        ),
    ],
)
def test_invalid_barrier_stage_is_rejected(rdd, partitions, conf, cause):
    assert cause in ManualTaskHarness("e1", cores=2, conf=conf).submit_job(rdd, partitions).failure.message
