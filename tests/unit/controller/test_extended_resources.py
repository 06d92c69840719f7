"""Resource keys and templates: the pods' limits, the pods' conf, and a local run of the same manifest."""

import msgspec
import pytest

from sparkish.controller.resources.builders import build_pod_config
from sparkish.controller.resources.pod_template import compute_resource_requests
from sparkish.controller.state.snapshot import build_attempt_resources
from sparkish.controller.types import labels
from sparkish.controller.types.spec import AppSpec
from sparkish.manifest.local_run import plan_local_run
from tests.unit.controller.harness import CONFIG, AppHarness, build_app

PREFIX = "spark.executor.resource"


def build_executor_spec(limits):
    container = {"name": "executor", "resources": {"limits": limits}}
    return {"template": {"spec": {"containers": [container]}}}


def get_extended_limits(pod):
    limits = pod["spec"]["containers"][0]["resources"]["limits"]
    return {name: quantity for name, quantity in limits.items() if "/" in name}


def test_each_role_gets_only_its_own_devices():
    conf = {
        f"{PREFIX}.gpu.amount": "2",
        "spark.driver.resource.fpga.amount": "1",
        "spark.driver.resource.fpga.vendor": "example.com",
    }
    harness = AppHarness(sparkConf=conf, nodeData={"path": "/data"}).create_pods()
    for pod in harness.list_pods(labels.NODE_DATA_SERVER):
        harness.schedule_pod(pod)
        harness.connect_agent(pod)
    harness.reconcile_app()

    assert get_extended_limits(harness.executor_pods[0]) == {"nvidia.com/gpu": "2"}
    assert get_extended_limits(harness.driver_pod) == {"example.com/fpga": "1"}
    assert get_extended_limits(harness.list_pods(labels.NODE_DATA_SERVER)[0]) == {}
    assert harness.executor_pods[0]["spec"]["tolerations"] == [
        {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
    ]
    assert "nvidia.com/gpu" not in str(harness.list_pods(labels.NODE_DATA_SERVER)[0]["spec"])
    spec = msgspec.convert(harness.app["spec"], AppSpec)
    assert compute_resource_requests(CONFIG, spec, "executor")["nvidia.com/gpu"] == 2


@pytest.mark.parametrize("limit_name", ["nvidia.com/gpu", "amd.com/gpu", "nvidia.com/mig-1g.5gb"])
@pytest.mark.parametrize("conf", [{}, {f"{PREFIX}.gpu.amount": "2"}])
def test_limit_in_the_template_is_the_executors_amount(limit_name, conf):
    limits = {limit_name: 2, "example.com/memory": "8Gi"}
    harness = AppHarness(executor=build_executor_spec(limits), sparkConf=conf).create_pods()

    pod_config = build_pod_config(build_attempt_resources(harness.build_snapshot(), harness.status))
    assert get_extended_limits(harness.executor_pods[0]) == limits
    assert pod_config.resource_conf == {
        f"{PREFIX}.gpu.amount": "2",
        f"{PREFIX}.gpu.vendor": limit_name.partition("/")[0],
    }
    # The drivers of older images reject these keys.
    assert not any(key.startswith(PREFIX) for key in pod_config.resources)


@pytest.mark.parametrize(
    ("conf", "limits", "expected_text"),
    [
        ({"spark.task.resource.gpu.amount": "1"}, {}, "but an executor has 0"),
        ({"spark.task.resource.gpu.amount": "2"}, {"nvidia.com/gpu": "1"}, "but an executor has 1"),
        ({f"{PREFIX}.gpu.amount": "2"}, {"nvidia.com/gpu": 1}, "has the limit nvidia.com/gpu: 1"),
        ({f"{PREFIX}.gpu.amount": "many"}, {}, "expected an integer"),
        ({f"{PREFIX}.gpu-.amount": "1"}, {}, "ends with a letter or digit"),
        ({f"{PREFIX}.fpga.amount": "1"}, {}, "fpga.vendor is unset"),
        ({f"{PREFIX}.gpu.amount": "1", f"{PREFIX}.gpu.vendor": "NVIDIA"}, {}, "lower-case DNS name"),
        ({f"{PREFIX}.gpu.amount": "1", f"{PREFIX}.gpu.vendor": "kubernetes.io"}, {}, "outside kubernetes.io"),
    ],
)
def test_invalid_resources_fail_the_app_before_any_pod_is_created(conf, limits, expected_text):
    harness = AppHarness(executor=build_executor_spec(limits), sparkConf=conf).reconcile_app()

    assert (harness.get_reason("Failed"), harness.pods) == ("InvalidSpec", {})
    assert expected_text in harness.get_message("Failed")
    # Admission reads the requests of other apps, whether or not they are valid.
    assert "cpu" in compute_resource_requests(
        CONFIG, msgspec.convert(harness.app["spec"], AppSpec), "executor"
    )


def test_local_run_has_the_templates_devices_and_skips_the_images_discovery_script():
    app = build_app(
        executor=build_executor_spec({"nvidia.com/gpu": 2}),
        sparkConf={f"{PREFIX}.gpu.discoveryScript": "/missing/discover"},
    )
    plan = plan_local_run(app | {"spec": app["spec"] | {"suspend": False}}, {}, {}, core_count=8)

    assert plan.conf[f"{PREFIX}.gpu.amount"] == "2"
    assert f"{PREFIX}.gpu.discoveryScript" not in plan.conf
    assert "/missing/discover does not exist" in plan.warnings[0]
