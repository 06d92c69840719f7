"""The translation of Spark's Kubernetes and memory overhead keys into a spec."""

import copy
import re

import pytest

from sparkish.manifest.kubernetes_keys import KEY_MAPPINGS
from sparkish.manifest.loader import API_VERSION, KIND
from sparkish.manifest.spark_conf import apply_conf
from sparkish.manifest.validation import validate_app
from sparkish.settings.registry import validate_conf
from sparkish.settings.setting import SettingError
from tests.checkout import ROOT
from tests.unit.controller.harness import AppHarness

TEMPLATE_FILE = """
apiVersion: v1
Kind: Pod
metadata: {name: ignored, labels: {team: file, tier: file}}
spec:
  restartPolicy: OnFailure
  serviceAccountName: file
  nodeSelector: {pool: file, disk: ssd}
  volumes: [{name: spark-local-dir-1, emptyDir: {sizeLimit: 9Gi}}]
  containers:
    - {name: proxy, image: proxy}
    - name: spark
      image: apache/spark
      imagePullPolicy: Never
      volumeMounts: [{name: spark-local-dir-1, mountPath: /data}]
      resources:
        requests: {cpu: 3, memory: 9Gi, ephemeral-storage: 5Gi}
        limits: {cpu: 4, memory: 9Gi, nvidia.com/gpu: 1}
"""


def add_prefix(conf, prefix="spark.kubernetes."):
    return {prefix + key: value for key, value in conf.items()}


def build_spec(conf, spec=None, **options):
    spec = copy.deepcopy(spec or {})
    apply_conf(spec, conf, **options)
    return spec


def build_pods(conf, spec=None):
    """Return the driver pod and an executor pod that the operator creates for the keys in `conf`."""
    spec = build_spec(add_prefix(conf), spec)
    assert "sparkConf" not in spec
    validate_app(
        {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "a"}, "spec": spec | {"source": "1"}}
    )
    harness = AppHarness(**spec).create_pods()
    return harness.driver_pod, harness.executor_pods[0]


def get_container(pod):
    return pod["spec"]["containers"][0]


def get_variables(pod):
    return {item["name"]: item.get("value", item.get("valueFrom")) for item in get_container(pod)["env"]}


def find_mounted_volume(pod, path):
    """Return the volume that the main container mounts at `path`, or None."""
    names = [mount["name"] for mount in get_container(pod)["volumeMounts"] if mount["mountPath"] == path]
    return next((volume for volume in pod["spec"]["volumes"] if volume["name"] in names), None)


def test_role_key_overrides_the_shared_key_for_that_role_only():
    driver, executor = build_pods(
        {
            "executor.container.image": "executor:1",
            "container.image": "shared:1",
            "executor.scheduler.name": "yunikorn",
            "scheduler.name": "volcano",
            "executor.node.selector.example.com/pool": "spot",
            "node.selector.example.com/pool": "regular",
            "authenticate.executor.serviceAccountName": "reader",
            "authenticate.driver.serviceAccountName": "writer",
            "executor.securityContext.allowPrivilegeEscalation": "false",
            "securityContext.allowPrivilegeEscalation": "true",
        }
    )

    def summarize_pod(pod):
        spec, container = pod["spec"], get_container(pod)
        return [
            *(container["image"], spec["schedulerName"], spec["nodeSelector"]["example.com/pool"]),
            *(spec["serviceAccountName"], container["securityContext"]["allowPrivilegeEscalation"]),
        ]

    assert summarize_pod(driver) == ["shared:1", "volcano", "regular", "writer", True]
    assert summarize_pod(executor) == ["executor:1", "yunikorn", "spot", "reader", False]


def test_cpu_pull_and_grace_period_keys_reach_the_pods():
    driver, executor = build_pods(
        {
            "executor.request.cores": "500m",
            "executor.limit.cores": "2",
            "executor.terminationGracePeriodSeconds": "90s",
            "container.image.pullPolicy": "Always",
            "container.image.pullSecrets": "a, b",
        },
        {"executor": {"cores": 4}, "imagePullSecrets": [{"name": "a"}]},
    )

    resources = get_container(executor)["resources"]
    assert (resources["requests"]["cpu"], resources["limits"]["cpu"]) == ("500m", "2")
    assert get_variables(executor)["SPARKISH_CORES"] == "4"
    assert executor["spec"]["terminationGracePeriodSeconds"] == 90
    assert get_container(driver)["imagePullPolicy"] == "Always"
    assert driver["spec"]["imagePullSecrets"] == [{"name": "a"}, {"name": "b"}]


def test_names_and_values_stay_text():
    driver, executor = build_pods(
        {
            "driverEnv.ROLE.NAME": " $(HOME) $$ ",
            "driver.annotation.example.com/note": "{a: [b]}",
            "driver.label.app.kubernetes.io/version": "1.10",
        }
    )

    assert get_variables(driver)["ROLE.NAME"] == " $$(HOME) $$$$ "
    assert driver["metadata"]["annotations"]["example.com/note"] == "{a: [b]}"
    assert driver["metadata"]["labels"]["app.kubernetes.io/version"] == "1.10"
    assert "ROLE.NAME" not in get_variables(executor)


@pytest.mark.parametrize("secret_name", ["db", "db.example.com", "a" * 100])
def test_secret_is_mounted_and_referenced_in_its_role_only(secret_name):
    driver, executor = build_pods(
        {f"executor.secrets.{secret_name}": "/etc/db", "executor.secretKeyRef.TOKEN": f"{secret_name}:token"}
    )

    volume = find_mounted_volume(executor, "/etc/db")
    assert volume["secret"] == {"secretName": secret_name}
    assert re.fullmatch("[-a-z0-9]{1,63}", volume["name"])
    assert get_variables(executor)["TOKEN"] == {"secretKeyRef": {"name": secret_name, "key": "token"}}
    assert find_mounted_volume(driver, "/etc/db") is None


def test_only_loader_variables_move_from_the_conf_to_the_executor_container():
    spec = build_spec({"spark.executorEnv.LD_LIBRARY_PATH": "/lib", "spark.executorEnv.A": "1"})

    assert spec["sparkConf"] == {"spark.executorEnv.A": "1"}
    assert get_container(spec["executor"]["template"])["env"] == [
        {"name": "LD_LIBRARY_PATH", "value": "/lib"}
    ]


@pytest.mark.parametrize(
    ("volume_type", "options"),
    [
        ("emptyDir", {}),
        ("emptyDir", {"medium": "Memory", "sizeLimit": "1Gi"}),
        ("hostPath", {"path": "/mnt", "type": "Directory"}),
        ("nfs", {"server": "files", "path": "/export"}),
        ("persistentVolumeClaim", {"claimName": "inputs"}),
    ],
)
def test_volume_keys_mount_a_volume(volume_type, options):
    properties = {"mount.path": "/in", "mount.readOnly": "True", "mount.subPath": "day"}
    driver, _ = build_pods(
        add_prefix(properties | add_prefix(options, "options."), f"driver.volumes.{volume_type}.in.")
    )

    assert find_mounted_volume(driver, "/in") == {"name": "in", volume_type: options}
    expected_mount = {"name": "in", "mountPath": "/in", "readOnly": True, "subPath": "day"}
    assert expected_mount in get_container(driver)["volumeMounts"]


def test_on_demand_local_directory_becomes_an_ephemeral_scratch_volume():
    properties = {
        "mount.path": "/data",
        "options.claimName": "OnDemand",
        "options.storageClass": "gp3",
        "options.sizeLimit": "500Gi",
        "label.example.com/team": "a",
    }
    driver, executor = build_pods(
        {"local.dirs.tmpfs": "true"}
        | add_prefix(properties, "executor.volumes.persistentVolumeClaim.spark-local-dir-1.")
    )

    volume = find_mounted_volume(executor, "/var/sparkish")
    assert volume == find_mounted_volume(executor, "/data")
    assert volume["ephemeral"]["volumeClaimTemplate"] == {
        "metadata": {"labels": {"example.com/team": "a"}},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": "gp3",
            "resources": {"requests": {"storage": "500Gi"}},
        },
    }
    assert find_mounted_volume(driver, "/var/sparkish")["emptyDir"] == {"medium": "Memory"}


def test_template_file_has_the_lowest_precedence(tmp_path):
    (tmp_path / "pod.yaml").write_text(TEMPLATE_FILE)
    _, executor = build_pods(
        {
            "executor.podTemplateFile": f"file://{tmp_path}/pod.yaml",
            "executor.podTemplateContainerName": "spark",
            "executor.label.team": "key",
            "executor.secretKeyRef.TOKEN": "db:token",
            "node.selector.pool": "key",
            "container.image": "key",
            "container.image.pullPolicy": "Always",
            "authenticate.driver.serviceAccountName": "key",
        }
    )

    spec, container = executor["spec"], get_container(executor)
    assert executor["metadata"]["labels"].items() >= {"team": "key", "tier": "file"}.items()
    assert spec["nodeSelector"].items() >= {"pool": "key", "disk": "ssd"}.items()
    assert (spec["serviceAccountName"], container["image"], container["imagePullPolicy"]) == (
        "key",
        "key",
        "Always",
    )
    assert container["resources"] == {
        "requests": {"cpu": "1", "memory": "1Gi", "ephemeral-storage": "5Gi"},
        "limits": {"cpu": "4", "memory": "1Gi", "nvidia.com/gpu": 1},
    }
    assert "TOKEN" in get_variables(executor)
    assert [sidecar["name"] for sidecar in spec["initContainers"]] == ["proxy"]
    assert find_mounted_volume(executor, "/var/sparkish")["emptyDir"] == {"sizeLimit": "9Gi"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (None, "No such file"),
        ("", "0 YAML documents"),
        ("a: [", "not valid YAML"),
        ("- a", "not a valid Pod"),
        ("containers: []", "unknown field `containers`"),
        ("spec: {containers: [a]}", r"spec.containers\[0\]"),
        ("kind: Deployment", "not Deployment"),
        ("spec: {containers: [{name: other}]}", "no container named spark"),
    ],
)
def test_invalid_template_file_is_reported_with_its_key(tmp_path, text, expected):
    if text is not None:
        (tmp_path / "pod.yaml").write_text(text)
    conf = {"podTemplateFile": f"{tmp_path}/pod.yaml", "podTemplateContainerName": "spark"}
    with pytest.raises(
        SettingError, match=rf"(?s)^spark\.kubernetes\.driver\.podTemplateFile is .*{expected}"
    ):
        build_spec(add_prefix(conf, "spark.kubernetes.driver."))


def test_conf_overrides_fields_which_override_spark_conf_which_overrides_defaults():
    def build_variables(source, names):
        return {f"spark.kubernetes.driverEnv.{name}": source for name in names}

    container = {
        "name": "spark-kubernetes-driver",
        "env": [{"name": name, "value": "field"} for name in "AB"],
    }
    spec = build_spec(
        build_variables("conf", "A"),
        {
            "driver": {"template": {"spec": {"containers": [container]}}},
            "sparkConf": build_variables("sparkConf", "ABC"),
        },
        defaults=build_variables("defaults", "ABCD"),
    )

    (container,) = spec["driver"]["template"]["spec"]["containers"]
    assert [variable["value"] for variable in container["env"]] == ["conf", "field", "sparkConf", "defaults"]
    assert "sparkConf" not in spec


@pytest.mark.parametrize(
    ("conf", "expected"),
    [
        ({}, ("2Gi", "4Gi")),
        ({"executor.memoryOverhead": "512", "executor.memoryOverheadFactor": "0.5"}, ("2Gi", "4608Mi")),
        ({"kubernetes.memoryOverheadFactor": "0.1"}, ("2432Mi", "4505Mi")),
        ({"kubernetes.memoryOverheadFactor": "0.5", "driver.memoryOverheadFactor": "1"}, ("4Gi", "6Gi")),
        ({"driver.minMemoryOverhead": "1g"}, ("3Gi", "4Gi")),
        ({"executor.pyspark.memory": "1g", "executor.memoryOverhead": "1g"}, ("2Gi", "6Gi")),
        ({"memory.offHeap.size": "1g", "memory.offHeap.enabled": "true"}, ("2Gi", "5Gi")),
        ({"memory.offHeap.size": "1g"}, ("2Gi", "4Gi")),
    ],
)
def test_overhead_is_added_to_the_memory(conf, expected):
    spec = build_spec(add_prefix(conf | {"driver.memory": "2g", "executor.memory": "4g"}, "spark."))

    assert (spec["driver"]["memory"], spec["executor"]["memory"]) == expected
    assert spec.get("sparkConf", {}).keys() <= {"spark.executor.pyspark.memory"}


def test_overhead_from_defaults_is_added_once():
    defaults = {"spark.executor.memoryOverhead": "1g", "spark.executor.pyspark.memory": "2g"}
    spec = build_spec({"spark.executor.memory": "4g"}, defaults=defaults)

    assert spec == {"executor": {"memory": "7Gi"}, "sparkConf": {"spark.executor.pyspark.memory": "2g"}}
    assert build_spec({}, spec, defaults=defaults) == spec
    assert build_spec({"spark.executor.memory": "1g"}, spec, defaults=defaults)["executor"]["memory"] == "4Gi"


CLAIM = "driver.volumes.persistentVolumeClaim.a."
INVALID_CONFS = [
    ({"driver.pod.featureSteps": "com.example.Step"}, "spec.driver.template"),
    ({"executor.rollInterval": "1h"}, "not restarted"),
    ({"authenticate.submission.oauthToken": "hunter2"}, "kubeconfig"),
    ({"driver.lable.team": "a"}, "spelling"),
    ({"driver.volumes.emptyDir": "a"}, "spelling"),
    ({"container.image.pullPolicy": "Sometimes"}, "Always, IfNotPresent, Never"),
    ({"driver.secretKeyRef.TOKEN": "hunter2"}, "SECRET_NAME:KEY"),
    ({"driver.secrets.db": ""}, "path at which"),
    ({"executor.annotation.id": "{{APP_ID}}"}, "sparkish.io/app-uid"),
    ({"driver.podTemplateFile": "s3a://bucket/pod.yaml"}, "Download it"),
    ({"driver.volumes.configMap.a.mount.path": "/a"}, "spec.volumes"),
    ({"driver.volumes.emptyDir.A_B.mount.path": "/a"}, "lower-case"),
    ({"driver.volumes.emptyDir.a.mount.readonly": "true"}, "mount.readonly is not one of"),
    ({"driver.volumes.emptyDir.a.options.sizeLimit": "1g"}, "not a Kubernetes quantity"),
    ({"driver.volumes.nfs.a.options.path": "/a"}, "mount.path and options.server must be set"),
    (add_prefix({"mount.path": "/a", "options.claimName": "OnDemand"}, CLAIM), "sizeLimit must be set"),
    (add_prefix({"mount.path": "/a", "options.claimName": "a", "label.a": "b"}, CLAIM), "is not created"),
    (
        add_prefix({"mount.path": "/a", "options.path": "/a"}, "driver.volumes.hostPath.spark-local-dir-1."),
        "shared by pods",
    ),
    ({f"driver.volumes.emptyDir.spark-local-dir-{name}.mount.path": f"/{name}" for name in "ab"}, "Keep one"),
]


@pytest.mark.parametrize(("conf", "expected"), INVALID_CONFS)
def test_untranslatable_key_fails_a_submission_but_not_a_local_run(conf, expected):
    conf = add_prefix(conf)
    with pytest.raises(SettingError, match=rf"^spark\.kubernetes\..*{expected}") as error_info:
        build_spec(conf)
    assert "hunter2" not in str(error_info.value)

    local_spec = build_spec(conf, strict=False)
    assert local_spec == {"sparkConf": conf}
    assert len(validate_conf(conf)) == len(conf)


def test_one_error_has_a_line_for_each_invalid_key():
    conf = {
        "spark.executor.instances": "x",
        "spark.driver.memoryOverheadFactor": "nan",
        "spark.kubernetes.a": "b",
    }
    with pytest.raises(SettingError) as error_info:
        build_spec(conf)
    assert [line.split()[0] for line in str(error_info.value).splitlines()] == list(conf)


def test_allocator_key_is_kept_for_a_warning():
    conf = {"spark.kubernetes.allocation.batch.size": "10"}
    assert build_spec(conf) == {"sparkConf": conf}
    assert "pod allocator" in validate_conf(conf)[0]


@pytest.mark.parametrize(
    "pattern", [item.pattern for item in KEY_MAPPINGS if item.pattern.startswith("kubernetes.")]
)
def test_translated_key_is_documented_and_named_as_such_in_warnings(pattern):
    assert f"`{pattern.removeprefix('kubernetes.')}`" in (ROOT / "docs/spark-on-kubernetes.md").read_text()
    (warning,) = validate_conf({f"spark.{pattern}".replace("ROLE", "driver"): "true"})
    assert "only `sparkish submit` applies it" in warning
