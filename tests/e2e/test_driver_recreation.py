"""A driver pod that is lost before its script starts is recreated, and no failure counts against the app."""

import pytest

from tests.e2e.support.apps import SUM_SCRIPT, App
from tests.e2e.support.kube import get_name
from tests.polling import wait_until


def assert_completes_in_first_attempt(app):
    assert app.wait_for_output().split().count("4950") == 1
    status = app.status
    assert (status["attempt"]["number"], status.get("failures", 0)) == (1, 0)


def test_driver_that_the_kubelet_rejects_is_recreated(kube, create_resource):
    resource = create_resource(node2=1)
    kube.apply_objects(resource.build_pod("other"))
    kube.run_kubectl("wait", "--for=condition=Ready", "pod/other", "--timeout=90s")
    # `nodeName` binds the pod to the full node, as the scheduler does when it races with a static pod.
    driver = resource.build_role_spec("driver", nodeName="node2")
    app = App.submit(kube, SUM_SCRIPT, driver=driver, executor={"instances": 1}, backoffLimit=0)

    def is_driver_rejected():
        events = kube.list_objects("events")
        return any(event["reason"] == f"OutOf{resource.name}" for event in events)

    wait_until(is_driver_rejected, "the kubelet to reject the driver")
    kube.run_kubectl("delete", "pod", "other")

    assert_completes_in_first_attempt(app)


@pytest.mark.slow
def test_driver_that_is_preempted_evicted_or_deleted_is_recreated(
    kube, create_resource, create_priority_class
):
    driver_resource, executor_resource = create_resource(node3=1), create_resource(node1=0)
    # The scripts cannot start while their executors are unschedulable.
    spec = {"executor": executor_resource.build_role_spec("executor") | {"instances": 1}, "backoffLimit": 0}
    apps = [
        App.submit(kube, SUM_SCRIPT, "preempted", driver=driver_resource.build_role_spec("driver"), **spec),
        App.submit(kube, SUM_SCRIPT, "evicted", **spec),
        App.submit(kube, SUM_SCRIPT, "deleted", **spec),
    ]

    def wait_for_running_driver(app):
        def list_running_drivers():
            return [pod for pod in app.list_pods("driver") if pod["status"]["phase"] == "Running"]

        return get_name(wait_until(list_running_drivers, f"the driver of {app.name} to run")[0])

    preempted_pod, evicted_pod, deleted_pod = lost_pods = [wait_for_running_driver(app) for app in apps]

    kube.apply_objects(driver_resource.build_pod("urgent", priorityClassName=create_priority_class(1000)))
    kube.evict_pod(evicted_pod)
    kube.run_kubectl("delete", "pod", deleted_pod, "--wait=false")
    kube.run_kubectl("wait", "--for=delete", "pod", *lost_pods, "--timeout=90s")
    wait_until(lambda: "Preempted" in kube.run_kubectl("events", "--for", f"pod/{preempted_pod}").stdout)
    kube.run_kubectl("delete", "pod", "urgent")
    executor_resource.set_capacities(node1=3)

    for app in apps:
        assert_completes_in_first_attempt(app)
