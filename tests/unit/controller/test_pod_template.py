"""The merging and the validation of pod templates, and the manifests that result."""

import copy
import re

import msgspec
import pytest
from msgspec.structs import replace

from sparkish.controller.types.spec import CommonPodFields
from tests.unit.controller.harness import AppHarness


def get_main_container(pod):
    return pod["spec"]["containers"][0]


def build_executor_spec(**fields):
    """Return a `spec.executor` whose template sets `fields` on the main container."""
    return {"template": {"spec": {"containers": [{"name": "spark-kubernetes-executor", **fields}]}}}


def test_template_overrides_the_spec_which_overrides_the_chart_defaults():
    def build_env(value, *names):
        return [{"name": name, "value": value} for name in names]

    harness = AppHarness(
        env=build_env("spec", "B", "C"), executor=build_executor_spec(env=build_env("template", "C"))
    )
    defaults = {"env": build_env("chart", "A", "B", "C"), "serviceAccount": "team"}
    harness.config = replace(harness.config, pod_defaults=msgspec.convert(defaults, CommonPodFields))
    original_app = copy.deepcopy(harness.app)

    pod = harness.create_pods().executor_pods[0]

    assert [env_var["value"] for env_var in get_main_container(pod)["env"][:3]] == [
        "chart",
        "spec",
        "template",
    ]
    assert (pod["spec"]["serviceAccountName"], pod["spec"]["automountServiceAccountToken"]) == ("team", False)
    assert harness.app == original_app


def test_each_role_mounts_only_its_own_private_key():
    harness = AppHarness().create_pods()

    for pod, role in ((harness.driver_pod, "driver"), (harness.executor_pods[0], "executor")):
        keys = [item["key"] for item in pod["spec"]["volumes"][-1]["secret"]["items"]]
        assert [key for key in keys if key.endswith(".key")] == [f"{role}.tls.key"]


def test_template_cannot_override_the_app_or_role_label():
    labels = {"sparkish.io/app-uid": "other", "sparkish.io/role": "driver", "team": "x"}
    pod = AppHarness(executor={"template": {"metadata": {"labels": labels}}}).create_pods().executor_pods[0]

    assert [pod["metadata"]["labels"][key] for key in labels] == ["0123456789abcdef", "executor", "x"]


def test_driver_pod_is_annotated_against_autoscaler_eviction():
    annotations = AppHarness().create_pods().driver_pod["metadata"]["annotations"]

    assert annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"


def test_template_may_run_as_root():
    pod = (
        AppHarness(executor=build_executor_spec(securityContext={"runAsUser": 0}))
        .create_pods()
        .executor_pods[0]
    )

    assert "runAsNonRoot" not in get_main_container(pod)["securityContext"]


@pytest.mark.parametrize("name", ["a" * 253, "7-up", "a.b", "a" * 31 + ".b", "a" * 62 + "-b"])
def test_any_app_name_yields_valid_child_names_and_labels(name):
    harness = AppHarness(name=name).create_pods()

    for child in (*harness.jobs.values(), *harness.executor_pods):
        for text in (child["metadata"]["name"], *child["metadata"]["labels"].values()):
            assert re.fullmatch(r"[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?", text)


DRIVER_WITH_IMAGE_OVERRIDE = {
    "template": {"spec": {"containers": [{"name": "driver", "image": "image:other"}]}}
}


@pytest.mark.parametrize(
    ("driver", "image_id", "image"),
    [
        ({}, "", "image:1"),
        ({}, "docker.io/library/image@sha256:abc", "docker.io/library/image@sha256:abc"),
        ({}, "docker.io/library/import-2030@sha256:abc", "image:1"),
        (DRIVER_WITH_IMAGE_OVERRIDE, "docker.io/library/image@sha256:abc", "image:1"),
    ],
)
def test_later_executors_use_the_attempt_image_by_digest_if_it_is_known(driver, image_id, image):
    harness = AppHarness(driver=driver).start_app()
    harness.config = replace(harness.config, executor_image="image:2")
    harness.driver_pod["status"]["containerStatuses"][0]["imageID"] = image_id
    harness.remove_pod(harness.executor_pods[0])

    assert get_main_container(harness.reconcile_app().executor_pods[-1])["image"] == image


@pytest.mark.parametrize(
    ("executor", "expected_text"),
    [
        ({"cores": 2, "coreLimit": "500m"}, "spec.executor.coreLimit"),
        ({"template": {"spec": {"containers": "main"}}}, "containers"),
        ({"template": {"spec": {"affinity": {"nodeAffinity": []}}}}, "nodeAffinity"),
        ({"template": {"spec": {"restartPolicy": "Always"}}}, "spec.backoffLimit"),
        (build_executor_spec(args=["x"]), "spec.arguments"),
        (build_executor_spec(resources={"limits": {"memory": "8Gi"}}), "spec.executor.cores, memory"),
    ],
)
def test_invalid_spec_fails_the_app_before_any_pod_is_created(executor, expected_text):
    harness = AppHarness(executor=executor, backoffLimit=3).reconcile_app()

    assert (harness.get_reason("Failed"), harness.pods) == ("InvalidSpec", {})
    assert expected_text in harness.get_message("Failed")


@pytest.mark.parametrize(
    ("disk_limit", "scratch_volume", "expected"),
    [
        ("64Mi", None, {"value": str(64 << 20)}),
        ("64Mi", {"emptyDir": {"sizeLimit": "1M"}}, {"value": "1000000"}),
        (None, None, {"valueFrom": {"resourceFieldRef": {"resource": "limits.ephemeral-storage"}}}),
        ("64Mi", {"hostPath": {"path": "/mnt/ssd"}}, None),
    ],
)
def test_executor_is_passed_the_scratch_usage_at_which_its_pod_is_evicted(
    disk_limit, scratch_volume, expected
):
    volumes = [{"name": "sparkish-scratch", **scratch_volume}] if scratch_volume else []
    harness = AppHarness(volumes=volumes, executor={"diskLimit": disk_limit} if disk_limit else {})
    variables = {
        variable.pop("name"): variable
        for variable in get_main_container(harness.create_pods().executor_pods[0])["env"]
    }
    assert variables.get("SPARKISH_DISK_LIMIT") == expected
