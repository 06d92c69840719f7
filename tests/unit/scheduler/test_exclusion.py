"""Exclusion of the executors and nodes on which tasks fail."""

import pytest

from sparkish.settings.setting import SettingError
from tests.simulation.lineage import FakeRDD
from tests.unit.scheduler.harness import ManualOfferHarness, ManualTaskHarness

EXCLUSION_CONF = {"excludeOnFailure.enabled": "true"}


def fail_once_on_e1(harness, end_retry=None):
    """Run a job whose only task fails on e1. After 0.5 s its retry on e2 succeeds, or gets `end_retry`."""
    job = harness.submit_job(FakeRDD(1))
    harness.fail_task(harness.get_task(0))
    harness.advance_by(0.5)
    (end_retry or harness.finish_task)(harness.get_task(0))
    return job


def test_task_is_permanently_excluded_from_an_executor_and_then_from_its_node():
    harness = ManualOfferHarness(
        "e1@h1", "e2@h1", "e3@h1", "e4@h2", conf=EXCLUSION_CONF | {"locality.wait": 0}
    )
    harness.submit_located_job(None)
    harness.run_partial_round(e1=1)
    harness.fail_task(harness.get_task(0))
    assert harness.run_partial_round(e1=1) == []
    assert harness.run_partial_round(e2=1) == ["T0 e2 NO_PREF"]
    harness.fail_task(harness.get_task(0))
    assert harness.run_partial_round(e3=1) == []
    harness.now = 7200
    assert harness.run_partial_round(e1=1) == []
    assert harness.run_partial_round(e4=1) == ["T0 e4 NO_PREF"]


def test_two_failed_tasks_exclude_an_executor_from_the_task_set_and_two_executors_their_node():
    harness = ManualOfferHarness("e1@h1", "e2@h1", "e3@h1", "e4@h2", conf=EXCLUSION_CONF)
    harness.submit_located_job(*[None] * 6)
    harness.run_partial_round(e1=2)
    harness.run_partial_round(e2=2)
    for task in harness.active_tasks[:2]:
        harness.fail_task(task)
    assert harness.run_partial_round(e1=1) == []
    for task in harness.active_tasks:
        harness.fail_task(task)
    assert harness.run_partial_round(e3=1) == []
    assert len(harness.run_partial_round(e4=6)) == 6


def test_failures_in_successful_task_sets_exclude_an_executor_for_an_hour():
    harness = ManualTaskHarness("e1@h1", "e2@h2", conf=EXCLUSION_CONF)
    fail_once_on_e1(harness)
    harness.advance_to(1.5)
    fail_once_on_e1(harness)
    assert harness.warnings == ["Executor e1 on h1 is excluded: 2 tasks failed on it"]
    harness.submit_job(FakeRDD(2))
    harness.advance_to(3602)
    assert [task.executor_id for task in harness.active_tasks] == ["e2"]
    harness.advance_to(3602.001)
    assert [task.executor_id for task in harness.active_tasks] == ["e2", "e1"]


def test_failures_in_an_aborted_task_set_exclude_no_executor():
    harness = ManualTaskHarness("e1@h1", "e2@h2", conf=EXCLUSION_CONF)
    fail_once_on_e1(harness)
    assert fail_once_on_e1(harness, end_retry=lambda task: harness.fail_task(task, retryable=False)).failure
    assert harness.scheduler.total_slots == 2


def test_node_with_two_excluded_executors_is_excluded_and_reported_in_the_demand():
    options = {"application.fetchFailure.enabled": "true", "killExcludedExecutors": "true"}
    harness = ManualTaskHarness(
        "e1@h1",
        "e2@h1",
        conf=EXCLUSION_CONF | {f"excludeOnFailure.{key}": value for key, value in options.items()},
    )
    shuffled = FakeRDD(2).shuffle()
    harness.submit_job(shuffled)
    harness.finish_active_tasks()
    harness.fail_fetch(harness.get_task(0), shuffled, "e1")
    harness.fail_fetch(harness.get_task(1), shuffled, "e2")
    harness.add_executor("e3@h1")
    harness.advance_by(0.1)
    assert harness.removed_executor_ids == ["e1", "e2", "e3"]
    assert harness.demands[-1].excluded_nodes == ["h1"]


def test_unschedulable_task_replaces_an_idle_executor_and_aborts_after_the_timeout():
    harness = ManualTaskHarness("e1@h1", conf=EXCLUSION_CONF)
    job = harness.submit_job(FakeRDD(1))
    harness.fail_task(harness.get_task(0))
    harness.advance_to(119.9)
    assert (harness.removed_executor_ids, job.failure) == (["e1"], None)
    harness.advance_to(120)
    assert "excluded on every executor" in job.failure.message
    assert "ValueError: bad row" in job.failure.message


def test_new_executor_runs_an_unschedulable_task():
    harness = ManualTaskHarness("e1@h1", conf=EXCLUSION_CONF)
    job = harness.submit_job(FakeRDD(1))
    harness.fail_task(harness.get_task(0))
    harness.advance_to(60)
    harness.add_executor("e2@h1")
    harness.advance_by(600)
    assert (harness.get_task(0).executor_id, job.failure) == ("e2", None)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_unschedulable_task_without_an_idle_executor_aborts_unless_allocation_is_dynamic(is_dynamic):
    harness = ManualTaskHarness(
        "e1@h1", cores=2, conf=EXCLUSION_CONF | {"dynamicAllocation.enabled": is_dynamic}
    )
    job = harness.submit_job(FakeRDD(2))
    harness.fail_task(harness.get_task(0))
    harness.advance_by(2)
    assert (job.failure is None) == is_dynamic
    assert [demand.total for demand in harness.demands[-1:]] == [2] * is_dynamic


def test_limits_that_let_one_node_fail_a_job_are_rejected():
    with pytest.raises(SettingError, match=r"must be below spark\.task\.maxFailures"):
        ManualTaskHarness(conf=EXCLUSION_CONF | {"task.maxFailures": 2})
