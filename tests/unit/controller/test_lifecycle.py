"""The app's state machine: start-up, outcomes, retries, suspension, timeouts and conditions."""

import msgspec
import pytest

from sparkish.controller.admission.queue import AdmissionDecision
from sparkish.controller.state.snapshot import BackoffState
from sparkish.controller.types.status import AppStatus, Cause
from sparkish.wire import manager
from tests.unit.controller.harness import START_TIME, AppHarness, build_terminated_state


def test_script_starts_only_after_an_executor_is_scheduled():
    harness = AppHarness().create_pods()
    harness.connect_driver()
    assert (harness.reconcile_app().status.state, harness.driver_responses) == ("Starting", [])

    harness.schedule_pod(harness.executor_pods[0], "n2")
    harness.connect_agent(harness.executor_pods[0])
    harness.reconcile_app()

    assert harness.status.attempt.driver_address == "10.0.0.1:1"
    assert harness.driver_responses[0].topology == {
        "host-n1": "a",
        "host-n2": "b",
        "host-n3": "a",
        "host-n4": "b",
    }
    assert harness.agent_responses == {"1": manager.ExecutorAssignment("10.0.0.1:1", "host-n2", "b")}


def test_start_message_is_resent_to_the_same_process_and_any_other_is_rejected():
    harness = AppHarness().start_app()

    harness.connect_driver()
    assert isinstance(harness.reconcile_app().driver_responses[0], manager.StartApplication)
    harness.connect_driver(address="10.0.0.2:1")
    assert isinstance(harness.reconcile_app().driver_responses[0], manager.Rejection)


def test_driver_outcome_finishes_the_app_before_the_pod_status_changes():
    harness = AppHarness().start_app()
    harness.driver_session.outcome = manager.Outcome(0, "finished")

    harness.reconcile_app(after_seconds=5)

    assert harness.driver_responses == [manager.OutcomeRecorded()]
    assert [condition.type for condition in harness.status.conditions if condition.status == "True"] == [
        "Finished",
        "Complete",
    ]
    assert (len(harness.jobs), harness.executor_pods) == (1, [])


def test_finished_app_is_unchanged_when_its_children_are_deleted():
    harness = AppHarness(backoffLimit=3).start_app()
    harness.set_container_state(harness.driver_pod, build_terminated_state(0))
    finished_status = harness.reconcile_app().status
    harness.jobs, harness.pods, harness.driver_sessions = {}, {}, {}

    assert harness.reconcile_app(after_seconds=1000).status == finished_status
    assert (harness.plan.job, harness.requeue_after) == (None, None)


@pytest.mark.parametrize(("job_condition", "reason"), [("Complete", "Succeeded"), ("Failed", "DriverLost")])
def test_job_status_provides_the_outcome_of_a_deleted_driver_pod(job_condition, reason):
    harness = AppHarness().start_app()
    harness.driver_sessions.clear()
    harness.remove_pod(harness.driver_pod)
    assert harness.reconcile_app().status.state == "Running"

    next(iter(harness.jobs.values()))["status"] = {"conditions": [{"type": job_condition, "status": "True"}]}

    assert harness.reconcile_app().get_reason() == reason


@pytest.mark.parametrize(
    ("container_state", "pod_status", "reason", "expected_text"),
    [
        (build_terminated_state(137, "OOMKilled"), {}, "OutOfMemory", "512Mi. Increase spec.driver.memory"),
        (build_terminated_state(139, message="log tail"), {}, "NonZeroExit", "code 139.\nlog tail"),
        (build_terminated_state(128, "StartError"), {}, "UnsupportedImage", "spec.image"),
        (build_terminated_state(255, "Unknown"), {}, "DriverLost", "restarted"),
        (
            build_terminated_state(137),
            {"reason": "Evicted", "message": "x exceeds the limit."},
            "OutOfDisk",
            "diskLimit",
        ),
        (
            build_terminated_state(137),
            {"reason": "Evicted", "message": "low on memory"},
            "DriverLost",
            "low on memory",
        ),
        (
            build_terminated_state(
                1, message=msgspec.json.encode(manager.Outcome(1, "exception", "KeyError")).decode()
            ),
            {},
            "UncaughtException",
            "KeyError",
        ),
    ],
)
def test_failure_reason_is_derived_from_the_driver_pod_status(
    container_state, pod_status, reason, expected_text
):
    harness = AppHarness().start_app()
    harness.set_container_state(harness.driver_pod, container_state, **pod_status)

    assert harness.reconcile_app().get_reason("Failed") == reason
    assert expected_text in harness.get_message("Failed")


def test_retry_waits_for_the_old_driver_to_terminate_and_counts_towards_the_backoff_limit():
    harness = AppHarness(backoffLimit=1).start_app()
    harness.driver_session.outcome = manager.Outcome(1, "exception", "boom")
    assert harness.reconcile_app().status.state == "Retrying"
    assert "boom" in harness.get_message()
    harness.driver_sessions.clear()
    assert harness.reconcile_app(after_seconds=30).status.attempt.number == 1

    harness.set_container_state(harness.driver_pod, build_terminated_state(1))
    assert harness.reconcile_app().status.attempt.number == 2
    harness.set_container_state(harness.driver_pod, build_terminated_state(1))

    assert (harness.reconcile_app().status.state, harness.status.failures) == ("Failed", 2)


def test_disconnected_driver_is_lost_only_after_its_node_is_not_ready_for_60_seconds():
    harness = AppHarness(backoffLimit=1).start_app()
    harness.driver_sessions.clear()
    assert harness.reconcile_app(after_seconds=3000).status.state == "Running"

    harness.mark_node_not_ready("n1")
    assert harness.reconcile_app(after_seconds=59).status.state == "Running"
    assert harness.requeue_after == 1
    assert harness.reconcile_app(after_seconds=1).status.state == "Retrying"
    old_driver_name = harness.driver_pod["metadata"]["name"]

    assert harness.reconcile_app(after_seconds=2).status.attempt.number == 2
    assert harness.deletions[old_driver_name] == 0


def test_connected_driver_keeps_running_on_a_not_ready_node():
    harness = AppHarness().start_app()
    harness.mark_node_not_ready("n1")

    assert harness.reconcile_app(after_seconds=1000).status.state == "Running"


def test_suspension_is_not_a_failure_and_resets_the_active_deadline():
    harness = AppHarness(activeDeadlineSeconds=100).start_app()
    harness.app["spec"]["suspend"] = True
    assert (harness.reconcile_app(after_seconds=90).status.state, harness.executor_pods) == ("Suspended", [])
    harness.driver_sessions.clear()

    harness.app["spec"]["suspend"] = False
    assert harness.reconcile_app(after_seconds=500).plan.job is None
    assert harness.get_message().endswith("Attempt 1 ended when the app was suspended.")
    harness.remove_pod(harness.driver_pod)

    assert (harness.reconcile_app(after_seconds=99).status.attempt.number, harness.status.failures) == (2, 0)
    assert harness.reconcile_app(after_seconds=1).get_reason() == "DeadlineExceeded"


def test_driver_that_does_not_exit_after_the_active_deadline_is_deleted():
    harness = AppHarness(activeDeadlineSeconds=10, backoffLimit=5).start_app()

    assert isinstance(harness.reconcile_app(after_seconds=10).driver_responses[0], manager.Rejection)
    assert harness.jobs
    assert not harness.reconcile_app(after_seconds=60).jobs


def test_queueing_deletes_the_pods_and_pauses_the_start_timeout():
    harness = AppHarness(startTimeoutSeconds=10).create_pods()
    harness.admission_decision = AdmissionDecision(is_admitted=False)
    assert (harness.reconcile_app(after_seconds=4).status.state, harness.jobs, harness.executor_pods) == (
        "Queued",
        {},
        [],
    )
    harness.connect_driver()
    assert isinstance(harness.reconcile_app().driver_responses[0], manager.Rejection)
    harness.set_container_state(harness.driver_pod, build_terminated_state(143))
    assert harness.reconcile_app(after_seconds=1000).get_reason() == "WaitingForTurn"

    harness.admission_decision = AdmissionDecision(is_capacity_expected=True)
    assert harness.reconcile_app().plan.job
    assert harness.reconcile_app(after_seconds=1000).status.state == "Starting"
    harness.admission_decision = AdmissionDecision()

    assert (harness.reconcile_app().reconcile_app(after_seconds=5).status.state, harness.status.failures) == (
        "Starting",
        0,
    )
    assert harness.reconcile_app(after_seconds=1).get_reason() == "StartTimeout"


def test_start_timeout_covers_executors_and_reports_their_error():
    harness = AppHarness().create_pods()
    harness.connect_driver()
    harness.schedule_pod(harness.executor_pods[0])
    harness.set_container_state(
        harness.executor_pods[0], {"waiting": {"reason": "ErrImagePull", "message": "no such tag"}}
    )

    assert harness.reconcile_app().get_reason("ExecutorsReady") == "ImagePullFailed"
    assert harness.reconcile_app(after_seconds=600).get_reason() == "StartTimeout"
    assert "no such tag" in harness.get_message()


def test_app_is_not_deleted_before_its_ttl():
    harness = (
        AppHarness(ttlSecondsAfterFinished=10, startTimeoutSeconds=1)
        .reconcile_app()
        .reconcile_app(after_seconds=1.9)
    )

    assert "app" not in harness.reconcile_app(after_seconds=9.9).deletions
    assert "app" in harness.reconcile_app(after_seconds=1).deletions


def test_maximum_timeouts_in_the_spec_do_not_overflow_the_requeue_delay():
    harness = AppHarness(activeDeadlineSeconds=2**63 - 1, startTimeoutSeconds=2**63 - 1).create_pods()

    assert harness.requeue_after == 24 * 3600


def test_rejected_creates_are_retried_with_exponential_backoff():
    harness = AppHarness().create_pods()
    harness.remove_pod(harness.executor_pods[0])
    harness.create_backoff = BackoffState(Cause("QuotaExceeded", "full"), harness.now, consecutive_failures=6)

    assert (harness.reconcile_app(after_seconds=6).plan.pods, harness.get_reason("ExecutorsReady")) == (
        [],
        "QuotaExceeded",
    )
    assert len(harness.reconcile_app(after_seconds=1).plan.pods) == 1


def test_last_transition_time_changes_only_with_the_condition_status():
    harness = AppHarness().create_pods()
    harness.set_container_state(harness.driver_pod, {"waiting": {"reason": "ErrImagePull"}})
    harness.app["metadata"]["generation"] = 2

    condition = harness.reconcile_app(after_seconds=7).status.get_condition("DriverReady")

    assert (condition.reason, condition.observed_generation) == ("ImagePullFailed", 2)
    assert condition.last_transition_time == START_TIME


def test_status_size_is_bounded_for_any_driver_report():
    harness = AppHarness().start_app()
    oversized_counts = {f"{index}{'x' * 500}": 2**64 - 1 for index in range(1000)}
    harness.driver_session.progress = manager.Progress(
        tasks_total=-5, tasks_by_locality=oversized_counts, executors_by_zone=oversized_counts
    )
    harness.driver_session.outcome = manager.Outcome(1, "exception", "x" * 1_000_000)

    status = harness.reconcile_app().status

    assert len(msgspec.json.encode(status)) < 12_000
    assert (status.tasks.total, max(status.executors.by_zone.values())) == (0, 2**63 - 1)


def test_status_from_the_first_release_is_decoded():
    stored_json = """{"state": "Running", "driverPod": "d", "unknown": 1, "attempt":
        {"number": 2, "image": "i", "createdAt": "2027-01-02T16:07:44.7Z", "driverAddress": "10.0.0.1:1"}}"""

    assert msgspec.json.decode(stored_json, type=AppStatus).active_attempt.is_script_started


def test_short_lived_sidecar_becomes_a_plain_container():
    harness = AppHarness(driver={"template": {"spec": {"containers": [{"name": "once"}]}}}).create_pods()
    (sidecar,) = harness.driver_pod["spec"]["initContainers"]
    assert (sidecar["name"], sidecar["restartPolicy"]) == ("once", "Always")
    harness.driver_pod["status"] = {
        "initContainerStatuses": [{"name": "once", "state": build_terminated_state(0)}]
    }

    harness.reconcile_app().reconcile_app()

    assert [container["name"] for container in harness.driver_pod["spec"]["containers"]] == ["driver", "once"]
    assert (harness.reconcile_app().status.state, harness.status.attempt.number) == ("Starting", 1)


@pytest.mark.parametrize(
    ("spec_patch", "attempt_number"), [({"source": "print('new')"}, 2), ({"backoffLimit": 7}, 1)]
)
def test_immutable_field_edited_in_an_unobserved_suspension_starts_a_new_attempt(spec_patch, attempt_number):
    harness = AppHarness().start_app()
    harness.app["spec"] |= spec_patch
    harness.app["metadata"]["generation"] += 2

    if harness.reconcile_app().status.active_attempt is None:
        harness.remove_pod(harness.driver_pod)

    assert (harness.reconcile_app().status.attempt.number, harness.status.failures) == (attempt_number, 0)


def test_lowering_the_backoff_limit_cancels_a_pending_retry():
    harness = AppHarness(backoffLimit=1).start_app()
    harness.set_container_state(harness.driver_pod, build_terminated_state(3))
    assert harness.reconcile_app().status.state == "Retrying"

    harness.app["spec"]["backoffLimit"] = 0

    assert (harness.reconcile_app(after_seconds=5).status.state, harness.get_reason()) == (
        "Failed",
        "NonZeroExit",
    )
