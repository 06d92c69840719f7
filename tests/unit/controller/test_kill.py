"""The kill annotation in every state, and how a driver is stopped so that its log remains."""

import pytest

from sparkish.controller.admission.queue import AdmissionDecision
from sparkish.wire import manager
from tests.unit.controller.harness import APP_UID, AppHarness, build_terminated_state


def request_kill(harness, value=f"{APP_UID} the nightly pipeline"):
    harness.app["metadata"]["annotations"] = {"sparkish.io/kill": value}
    return harness.reconcile_app()


def build_harness(state):
    """Return an app in `state` that has retries left."""
    harness = AppHarness(backoffLimit=5, suspend=state == "Suspended")
    if state == "Queued":
        harness.admission_decision = AdmissionDecision(is_admitted=False)
    elif state == "Starting":
        harness.create_pods()
    elif state in ("Running", "Retrying"):
        harness.start_app()
    if state == "Retrying":
        harness.set_container_state(harness.driver_pod, build_terminated_state(3))
    if state:
        assert harness.reconcile_app().status.state == state
    return harness


@pytest.mark.parametrize("state", ["", "Queued", "Starting", "Running", "Retrying", "Suspended"])
def test_killed_app_fails_without_a_retry(state):
    harness = request_kill(build_harness(state))

    assert (harness.status.state, harness.get_reason("Failed")) == ("Failed", "Killed")
    assert harness.get_message().startswith("The app was killed by the nightly pipeline.")
    assert ("had failed with NonZeroExit" in harness.get_message()) == (state == "Retrying")
    assert harness.status.failures == (state == "Retrying")
    # Only a driver that has a log is kept.
    assert (bool(harness.jobs), harness.executor_pods) == (state in ("Running", "Retrying"), [])
    assert (harness.reconcile_app(after_seconds=1000).plan.job, harness.status.attempt.number) == (None, 1)


@pytest.mark.parametrize("value", ["another-uid someone", "true", "", f"{APP_UID}0"])
def test_annotation_without_the_uid_of_the_app_is_ignored(value):
    assert request_kill(AppHarness().start_app(), value).status.state == "Running"


@pytest.mark.parametrize("is_outcome_recorded", [True, False])
def test_app_whose_script_has_ended_keeps_its_outcome(is_outcome_recorded):
    harness = AppHarness().start_app()
    harness.set_container_state(harness.driver_pod, build_terminated_state(0))
    if is_outcome_recorded:
        harness.reconcile_app()

    assert request_kill(harness).status.state == "Complete"


@pytest.mark.parametrize("reason", ["Killed", "Suspended", "DeadlineExceeded"])
def test_running_driver_is_stopped_once_and_kept_for_its_log(reason):
    harness = AppHarness(activeDeadlineSeconds=10).start_app()
    pod_name = harness.status.driver_pod
    harness.app["spec"]["suspend"] = reason != "DeadlineExceeded"
    if reason == "Killed":
        request_kill(harness, APP_UID)
    else:
        harness.reconcile_app(after_seconds=10)

    assert (harness.get_reason(), [pod.name for pod in harness.plan.pods_to_stop]) == (reason, [pod_name])
    assert harness.reconcile_app().plan.pods_to_stop == []
    harness.set_container_state(harness.driver_pod, build_terminated_state(143), phase="Failed")
    assert [pod.name for pod in harness.reconcile_app().plan.pods_to_archive] == [pod_name]
    assert harness.reconcile_app(after_seconds=1000).jobs


def test_driver_that_the_kubelet_does_not_stop_is_deleted_after_its_grace_period():
    harness = AppHarness(driver={"template": {"spec": {"terminationGracePeriodSeconds": 300}}}).start_app()

    assert request_kill(harness).reconcile_app(after_seconds=329).jobs
    assert not harness.reconcile_app(after_seconds=1).jobs


@pytest.mark.parametrize("source", ["outcome", "pod"])
def test_exit_code_is_recorded_before_a_zero_ttl_deletes_the_app(source):
    harness = AppHarness(ttlSecondsAfterFinished=0).start_app()
    if source == "outcome":
        harness.driver_session.outcome = manager.Outcome(7, "exit-code")
    else:
        harness.set_container_state(harness.driver_pod, build_terminated_state(7))

    assert (harness.reconcile_app().status.attempt.exit_code, "app" in harness.deletions) == (7, True)


def test_log_of_a_driver_that_is_deleted_while_it_runs_is_streamed():
    harness = AppHarness().start_app()
    assert harness.reconcile_app().plan.deleted_driver_pod is None

    harness.driver_pod["metadata"]["deletionTimestamp"] = harness.now

    assert harness.reconcile_app().plan.deleted_driver_pod.name == harness.status.driver_pod
