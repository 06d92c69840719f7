"""The order in which waiting apps start, what they report, and which waits the start timeout excludes."""

import itertools
import time
from datetime import datetime

import pytest

from tests.e2e.support.apps import ONE_EXECUTOR, SUM_SCRIPT, App, wait_until_all_finished
from tests.e2e.support.driver_scripts import PAUSING_SCRIPT, resume_script, wait_until_paused
from tests.e2e.support.kube import get_name
from tests.e2e.support.webhooks import INJECTION_LABELS, run_pod_webhook
from tests.polling import wait_until

GATES = [{"name": "example.com/admission"}]


@pytest.mark.parametrize(
    "bottleneck", ["NodeCapacity", pytest.param("ResourceQuota", marks=pytest.mark.slow)]
)
def test_apps_start_in_order_of_priority_and_then_of_age(
    kube, create_resource, create_priority_class, shared_directory, bottleneck
):
    directory, mount_spec = shared_directory
    resource = create_resource(node1=2 if bottleneck == "NodeCapacity" else 100)
    if bottleneck == "ResourceQuota":
        kube.set_quota({"pods": "2"})
    kube.apply_objects(resource.build_app(PAUSING_SCRIPT, "running"))
    wait_until_paused(App(kube, "running"), "running")
    # Otherwise the scheduler would preempt the running app.
    high_priority = {"priorityClassName": create_priority_class(1000, preemptionPolicy="Never")}
    source = "import sys; print(sys.argv[1], file=open('/shared/starts', 'a'))"
    # Neither the order of creation nor that of the names is the expected one.
    for name, pod_spec in (("older", {}), ("newer", {}), ("urgent", high_priority)):
        kube.apply_objects(
            resource.build_app(source, name, pod_spec=pod_spec, arguments=[name], **mount_spec)
        )
        created_at = datetime.fromisoformat(App(kube, name).get_object()["metadata"]["creationTimestamp"])
        wait_until(lambda at=created_at: time.time() > at.timestamp() + 1, "a later creationTimestamp")
    expected_order = ["urgent", "older", "newer"]

    def get_queue_statuses():
        return [App(kube, name).status.get("queue") for name in expected_order]

    expected_statuses = [{"position": position, "waitingFor": bottleneck} for position in (1, 2, 3)]
    wait_until(lambda: get_queue_statuses() == expected_statuses, f"status.queue to be {expected_statuses}")
    message = App(kube, "newer").get_condition("Finished")["message"]
    assert "position 3" in message
    assert {"NodeCapacity": "node capacity", "ResourceQuota": "ResourceQuota"}[bottleneck] in message
    resume_script(App(kube, "running"), "running", check=False)

    assert {app["status"]["state"] for app in wait_until_all_finished(kube, 4)} == {"Complete"}
    assert (directory / "starts").read_text().split() == expected_order
    assert get_queue_statuses() == [None] * 3


def remove_gates(app, role):
    """Wait until a pod of `role` is gated and the app reports that, and then remove the pod's gates."""
    pod = wait_until(lambda: app.list_pods(role), f"the {role} pod of {app.name}")[0]
    assert pod["spec"]["schedulingGates"] == GATES

    def is_gate_reported():
        finished = app.get_condition("Finished")
        return finished.get("reason") == "SchedulingGated" and get_name(pod) in finished["message"]

    wait_until(is_gate_reported, f"{app.name} to report the gate of {get_name(pod)}")
    assert app.status["state"] == "Queued"
    app.kube.patch_object("pod", get_name(pod), {"spec": {"schedulingGates": None}})


@pytest.mark.slow
@pytest.mark.usefixtures("nodes")
def test_gated_app_is_queued_without_a_start_timeout_and_runs_once_ungated(kube, tmp_path):
    templates = {
        "template": {"spec": {"schedulingGates": GATES}},
        "webhook": {"metadata": {"labels": INJECTION_LABELS}},
    }
    with run_pod_webhook(kube, tmp_path, [{"op": "add", "path": "/spec/schedulingGates", "value": GATES}]):
        apps = [
            App.submit(
                kube,
                SUM_SCRIPT,
                name,
                driver={"template": template},
                executor={"template": template, **ONE_EXECUTOR},
                startTimeoutSeconds=8,
            )
            for name, template in templates.items()
        ]
        # This younger app's failure shows that the same timeout would have expired for the gated apps.
        control_app = App.submit(kube, SUM_SCRIPT, "control", driver={"cores": 4000}, startTimeoutSeconds=8)
        assert control_app.wait_for_failure()["reason"] == "StartTimeout"

        for app in apps:
            app.patch_spec(startTimeoutSeconds=100)
            remove_gates(app, "driver")
        for app in apps:
            remove_gates(app, "executor")
        for app in apps:
            assert "4950" in app.wait_for_output()


@pytest.mark.slow
def test_app_that_never_fits_beside_a_daemon_pod_times_out_while_later_apps_run(kube, create_resource):
    resource = create_resource(node2=10)
    kube.apply_objects(resource.build_pod("daemon", 2))
    kube.run_kubectl("wait", "--for=condition=Ready", "pod/daemon", "--timeout=90s")
    large_app = App.submit(
        kube, SUM_SCRIPT, "large", driver=resource.build_role_spec("driver", 9), startTimeoutSeconds=10
    )
    small_app_indexes = itertools.count()

    def submit_small_apps_until_finished():
        statuses = {get_name(app): app.get("status", {}) for app in kube.list_objects("sparkishapps")}
        if "completionTime" in statuses.pop(large_app.name):
            return len(statuses)
        if sum("completionTime" not in status for status in statuses.values()) < 3:
            # The durations differ, so that the apps overlap and the node always has one.
            index = next(small_app_indexes)
            kube.apply_objects(
                resource.build_app(f"import time; time.sleep({6 + index % 3 * 3})", f"small-{index}")
            )
        return 0

    small_app_count = wait_until(submit_small_apps_until_finished, "the large app to finish", 120)

    failure = large_app.wait_for_failure()
    assert failure["reason"] == "StartTimeout"
    assert f"Insufficient {resource.name}" in failure["message"]
    apps = wait_until_all_finished(kube, small_app_count + 1)
    assert {app["status"]["state"] for app in apps if get_name(app) != large_app.name} == {"Complete"}


@pytest.mark.slow
def test_running_app_on_a_node_that_the_affinity_excludes_does_not_pause_the_timeout(kube, create_resource):
    resource = create_resource(node3=2)
    kube.apply_objects(resource.build_app(PAUSING_SCRIPT, "running"))
    wait_until_paused(App(kube, "running"), "running")
    expected_messages = {"absent": "node affinity", "node4": f"Insufficient {resource.name}"}
    for host in expected_messages:
        term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [host]}]}
        affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        kube.apply_objects(
            resource.build_app(SUM_SCRIPT, host, pod_spec={"affinity": {"nodeAffinity": affinity}})
        )

    for name, expected_text in expected_messages.items():
        app = App(kube, name)
        app.wait_for_reason("DriverReady", "Unschedulable")
        app.patch_spec(startTimeoutSeconds=3)
        failure = app.wait_for_failure(60)
        assert failure["reason"] == "StartTimeout"
        assert expected_text in failure["message"]
    assert App(kube, "running").status["state"] == "Running"
