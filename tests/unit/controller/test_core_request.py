"""`coreRequest` is what Kubernetes and the admission queue count, and `cores` gives the task slots."""

from tests.unit.controller.harness import AppHarness
from tests.unit.controller.test_admission import observe_workload
from tests.unit.controller.test_placeholders import list_requested_cores, queue_app

ROLES = {"driver": {"cores": 2, "coreRequest": "200m"}, "executor": {"cores": 4, "coreRequest": 0.5}}


def test_pods_request_core_request_and_get_the_thread_and_slot_count_from_cores():
    harness = AppHarness(**ROLES).create_pods()

    for pod, expected in ((harness.driver_pod, ("200m", "2")), (harness.executor_pods[0], ("0.5", "4"))):
        container = pod["spec"]["containers"][0]
        variables = {variable["name"]: variable.get("value") for variable in container["env"]}
        assert (container["resources"]["requests"]["cpu"], variables["SPARKISH_CORES"]) == expected


def test_placeholders_request_core_request():
    assert list_requested_cores(queue_app(**ROLES)) == ["200m", "0.5", "0.5"]


def test_quota_usage_counts_core_request():
    harness = AppHarness(**ROLES).reconcile_app()
    harness.driver_pod["status"] = {"conditions": [{"type": "PodScheduled", "status": "False"}]}

    assert observe_workload(harness)[0].pod_usage["requests.cpu"] == 0.5


def test_core_limit_may_be_less_than_cores_but_not_than_core_request():
    assert AppHarness(executor={"cores": 4, "coreRequest": 1, "coreLimit": 1}).create_pods().executor_pods

    harness = AppHarness(executor={"cores": 1, "coreRequest": 2, "coreLimit": 1}).reconcile_app()
    assert harness.get_reason("Failed") == "InvalidSpec"
    assert "spec.executor.coreRequest (2)" in harness.get_message("Failed")
