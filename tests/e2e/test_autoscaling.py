"""Waiting apps show their demand to a node autoscaler, and still finish on a cluster that cannot grow."""

import pytest

from tests.e2e.support.apps import SUM_SCRIPT, App, list_placeholders, wait_until_all_finished
from tests.e2e.support.autoscaler import Autoscaler, is_unschedulable
from tests.e2e.support.driver_scripts import PAUSING_SCRIPT, build_script, resume_script, wait_until_paused
from tests.polling import wait_until

NODE_NAMES = ("node1", "node2", "node3", "node4")
# Thirty apps use most of the nodes' CPU.
APP_COUNTS = [6, pytest.param(30, marks=pytest.mark.exclusive)]
# One file releases any number of apps, which `kubectl exec` would do slowly.
SUM_AFTER_RELEASE = f"""\
import os, time
while not os.path.exists("/shared/released"):
    time.sleep(0.5)
{SUM_SCRIPT}
"""


def list_states(kube):
    return [app.get("status", {}).get("state") for app in kube.list_objects("sparkishapps")]


def count_unschedulable_pods(kube):
    return sum(map(is_unschedulable, kube.list_objects("pods")))


def fill_capacity(kube, resource, source, **spec):
    """Start as many apps as fit in `resource`, and return their number."""
    app_count = resource.total_capacity // 2
    kube.apply_objects(*(resource.build_app(source, f"first-{n}", **spec) for n in range(app_count)))
    wait_until(lambda: list_states(kube) == ["Running"] * app_count, "the first apps to run")
    return app_count


def assert_all_complete_in_first_attempt(kube, app_count):
    statuses = [app["status"] for app in wait_until_all_finished(kube, app_count)]
    assert {(status["state"], status["attempt"]["number"]) for status in statuses} == {("Complete", 1)}
    wait_until(lambda: not list_placeholders(kube), "the placeholders to be deleted")


@pytest.mark.slow
@pytest.mark.parametrize("app_count", APP_COUNTS)
def test_autoscaler_serves_all_pending_apps_in_three_steps(
    kube, create_resource, shared_directory, app_count
):
    directory, mount_spec = shared_directory
    resource = create_resource(node1=2, node2=2)
    total_count = app_count + fill_capacity(kube, resource, SUM_AFTER_RELEASE, **mount_spec)
    autoscaler = Autoscaler(kube, resource, NODE_NAMES)

    kube.apply_objects(
        *(resource.build_app(SUM_AFTER_RELEASE, f"app-{n:02}", **mount_spec) for n in range(app_count))
    )
    autoscaler.run_until(lambda: list_states(kube) == ["Running"] * total_count, "all apps to run")

    print(f"{app_count} pending apps: {len(autoscaler.scale_ups)} steps, which added {autoscaler.scale_ups}")
    assert len(autoscaler.scale_ups) <= 3
    # No pod's demand was shown twice.
    assert resource.total_capacity == 2 * total_count
    (directory / "released").touch()
    assert_all_complete_in_first_attempt(kube, total_count)


@pytest.mark.slow
@pytest.mark.parametrize("app_count", APP_COUNTS)
def test_all_pending_apps_complete_without_an_autoscaler(kube, create_resource, shared_directory, app_count):
    directory, mount_spec = shared_directory
    resource = create_resource(node1=2, node2=2)
    total_count = app_count + fill_capacity(kube, resource, SUM_AFTER_RELEASE, **mount_spec)
    kube.apply_objects(*(resource.build_app(SUM_SCRIPT, f"app-{n:02}") for n in range(app_count)))
    wait_until(lambda: count_unschedulable_pods(kube) == 2 * app_count, "the demand of all pending apps")

    (directory / "released").touch()

    assert_all_complete_in_first_attempt(kube, total_count)


def test_cold_start_needs_one_scale_up(kube, create_resource):
    resource = create_resource()
    autoscaler = Autoscaler(kube, resource, NODE_NAMES)
    source = build_script("wait_for_executors(SparkContext(), 2)")
    kube.apply_objects(resource.build_app(source, "app", executor_count=2))

    autoscaler.run_until(lambda: "completionTime" in App(kube, "app").status, "the app to finish")

    assert autoscaler.scale_ups == [3]
    assert_all_complete_in_first_attempt(kube, 1)


@pytest.mark.slow
@pytest.mark.node_faults
def test_app_runs_on_a_node_that_joins_while_its_pods_are_pending(new_release, nodes):
    kube = new_release.apps
    new_release.install_chart({"nodeSelector": {"kubernetes.io/hostname": "node1"}})
    nodes.delete_node("node4")
    source = build_script(
        "print('host', SparkContext().range(1).map(lambda _: TaskContext.get().host()).first())"
    )
    app = App.submit(kube, source, nodeSelector={"kubernetes.io/hostname": "node4"})
    wait_until(lambda: count_unschedulable_pods(kube) == 3, "the demand of the driver and both executors")
    # An autoscaler chooses the node group by the pods' constraints.
    assert {pod["spec"]["nodeSelector"]["kubernetes.io/hostname"] for pod in app.list_pods()} == {"node4"}

    nodes.start_node("node4")

    assert "host node4" in app.wait_for_output()
    assert_all_complete_in_first_attempt(kube, 1)


@pytest.mark.slow
def test_placeholders_are_deleted_when_their_app_is_suspended_fails_or_starts(kube, create_resource):
    resource = create_resource(node3=2)
    fill_capacity(kube, resource, PAUSING_SCRIPT)
    names = ("a-starts", "b-suspended", "c-fails", "d-deleted")
    kube.apply_objects(*(resource.build_app(PAUSING_SCRIPT, name) for name in names))
    starting_app, suspended_app, failing_app, deleted_app = (App(kube, name) for name in names)

    def list_placeholder_owners():
        placeholders = list_placeholders(kube)
        assert not any("nodeName" in pod["spec"] for pod in placeholders)
        return {pod["metadata"]["labels"]["sparkish.io/app-name"] for pod in placeholders}

    wait_until(lambda: count_unschedulable_pods(kube) == 8, "the demand of all pending apps")
    assert list_placeholder_owners() == set(names)

    suspended_app.patch_spec(suspend=True)
    failing_app.patch_spec(activeDeadlineSeconds=1)
    kube.run_kubectl("delete", "sparkishapp", deleted_app.name)
    wait_until(lambda: list_placeholder_owners() == {starting_app.name}, "three apps' placeholders to vanish")
    resume_script(App(kube, "first-0"), "running", check=False)
    wait_until_paused(starting_app, "running")
    wait_until(lambda: not list_placeholder_owners(), "the started app's placeholders to be deleted")


@pytest.mark.slow
def test_placeholders_keep_no_pod_out_of_a_resource_quota(kube, create_resource):
    # For the running app, the pending driver of the next one, and an app that needs other capacity.
    kube.set_quota({"pods": "5"})
    resource = create_resource(node2=2)
    fill_capacity(kube, resource, PAUSING_SCRIPT)
    kube.apply_objects(*(resource.build_app(SUM_SCRIPT, f"pending-{n}") for n in range(2)))
    App(kube, "pending-1").wait_for_state("Queued")

    assert "4950" in App.submit(kube, SUM_SCRIPT, executor={"instances": 1}).wait_for_output()
    resume_script(App(kube, "first-0"), "running", check=False)
    assert_all_complete_in_first_attempt(kube, 4)


@pytest.mark.slow
def test_placeholders_yield_a_resource_quota_to_other_workloads(kube, create_resource):
    # The running app and the pending driver of the next one leave room for three pods.
    kube.set_quota({"pods": "6"})
    resource = create_resource(node2=2)
    fill_capacity(kube, resource, PAUSING_SCRIPT)
    kube.apply_objects(*(resource.build_app(SUM_SCRIPT, f"pending-{n}") for n in range(2)))
    App(kube, "pending-1").wait_for_state("Queued")
    wait_until(lambda: list_placeholders(kube), "a placeholder")

    def has_free_quota():
        return kube.list_objects("resourcequotas")[0]["status"]["used"]["pods"] != "6"

    for index in range(3):
        wait_until(has_free_quota, f"the quota to have room for pod {index}")
        kube.apply_objects(resource.build_pod(f"other-{index}"))

    assert not list_placeholders(kube)
