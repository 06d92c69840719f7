"""Each timeout and backoff requeues the app at its expiry, and an expired one requeues it no more."""

import pytest

from sparkish.controller.state.snapshot import BackoffState
from sparkish.controller.types.status import Cause
from sparkish.wire import manager
from tests.unit.controller.harness import AppHarness, build_terminated_state


def set_up_start_timeout():
    return AppHarness(startTimeoutSeconds=40).create_pods()


def set_up_active_deadline():
    return AppHarness(activeDeadlineSeconds=30).start_app()


def set_up_retry_backoff():
    harness = AppHarness(backoffLimit=1).start_app()
    harness.set_container_state(harness.driver_pod, build_terminated_state(1))
    return harness


def set_up_ttl():
    harness = AppHarness(ttlSecondsAfterFinished=10).start_app()
    harness.set_container_state(harness.driver_pod, build_terminated_state(0))
    return harness


def set_up_driver_exit_timeout():
    harness = AppHarness().start_app()
    harness.driver_session.outcome = manager.Outcome(0, "finished")
    return harness


def set_up_lost_node_of_a_suspended_driver():
    harness = AppHarness().start_app()
    harness.app["spec"]["suspend"] = True
    harness.mark_node_not_ready("n1")
    return harness


def set_up_data_server_timeout():
    return AppHarness(nodeData={"path": "/data"}).create_pods()


def set_up_create_backoff():
    harness = AppHarness().start_app()
    harness.remove_pod(harness.executor_pods[0])
    harness.create_backoff = BackoffState(Cause("QuotaExceeded", ""), harness.now, consecutive_failures=10)
    return harness


def set_up_crash_backoff():
    harness = AppHarness().start_app()
    harness.remove_pod(harness.executor_pods[0])
    harness.crash_backoff = BackoffState(Cause("OutOfMemory", ""), harness.now, consecutive_failures=3)
    return harness


def set_up_crash_expiry():
    harness = AppHarness().start_app()
    for pod in harness.executor_pods:
        harness.remove_pod(pod)
    harness.crash_backoff = BackoffState(Cause("OutOfMemory", ""), harness.now, consecutive_failures=1)
    return harness


def get_reconcile_output(harness):
    return harness.status, harness.plan.job, harness.plan.pods, harness.deletions


@pytest.mark.parametrize(
    ("set_up_harness", "expected_seconds"),
    [
        (set_up_start_timeout, 40),
        (set_up_active_deadline, 30),
        (set_up_retry_backoff, 2),
        (set_up_ttl, 11),
        (set_up_driver_exit_timeout, 60),
        (set_up_lost_node_of_a_suspended_driver, 60),
        (set_up_data_server_timeout, 15),
        (set_up_create_backoff, 20),
        (set_up_crash_backoff, 0.8),
        (set_up_crash_expiry, 120),
    ],
)
def test_app_is_requeued_when_its_status_or_plan_next_changes(set_up_harness, expected_seconds):
    # The second reconcile observes the writes of the first, and the third those of the second.
    harness = set_up_harness().reconcile_app().reconcile_app().reconcile_app()
    idle_output = get_reconcile_output(harness)
    assert harness.requeue_after == pytest.approx(expected_seconds)

    assert get_reconcile_output(harness.reconcile_app(after_seconds=expected_seconds - 0.1)) == idle_output
    assert get_reconcile_output(harness.reconcile_app(after_seconds=0.1)) != idle_output
    assert harness.requeue_after is None or harness.requeue_after >= 1
