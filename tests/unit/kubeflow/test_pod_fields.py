"""The conversion of the fields that describe a role's pods."""

import pytest

from tests.unit.kubeflow.manifests import (
    build_application,
    convert_fields,
    get_main_container,
    get_pod_spec,
    list_errors,
    list_warnings,
)

POD_FIELDS = {
    "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
    "tolerations": [{"key": "spot", "operator": "Exists"}],
    "nodeSelector": {"pool": "batch"},
    "schedulerName": "packer",
    "priorityClassName": "low",
    "dnsConfig": {"searches": ["example.com"]},
    "hostAliases": [{"ip": "192.0.2.1", "hostnames": ["db"]}],
    "terminationGracePeriodSeconds": 0,
    "shareProcessNamespace": True,
    "initContainers": [{"name": "setup", "image": "setup:1"}],
}


@pytest.mark.parametrize(("role", "other_role"), [("driver", "executor"), ("executor", "driver")])
def test_role_fields_reach_only_that_roles_template(role, other_role):
    sidecar, lifecycle = {"name": "proxy", "image": "proxy:1"}, {"preStop": {"exec": {"command": ["sync"]}}}
    fields = {
        "annotations": {"team": "data"},
        "hostNetwork": True,
        "sidecars": [sidecar],
        "lifecycle": lifecycle,
        "gpu": {"name": "amd.com/gpu", "quantity": 2},
        "podSecurityContext": {"runAsUser": 185},
        "securityContext": {"fsGroup": 185, "readOnlyRootFilesystem": True},
    }

    spec = convert_fields(**{role: POD_FIELDS | fields})

    main_container = {
        "name": role,
        "lifecycle": lifecycle,
        "resources": {"limits": {"amd.com/gpu": 2}},
        "securityContext": {"readOnlyRootFilesystem": True},
    }
    assert spec[role]["template"] == {
        "metadata": {"annotations": {"team": "data"}},
        "spec": {
            **POD_FIELDS,
            "hostNetwork": True,
            "dnsPolicy": "ClusterFirstWithHostNet",
            "securityContext": {"runAsUser": 185, "fsGroup": 185},
            "containers": [main_container, sidecar],
        },
    }
    assert spec.keys() == {"mainApplicationFile", "driver", "executor"}
    assert "template" not in spec[other_role]


def test_what_both_roles_share_becomes_app_wide_except_variables_with_references():
    constant, reference = {"name": "A", "value": "1"}, {"name": "B", "value": "$(A)"}
    shared = {
        "env": [constant, reference],
        "envFrom": [{"secretRef": {"name": "s"}}],
        "priorityClassName": "low",
    }

    spec = convert_fields(
        driver=shared | {"labels": {"team": "data", "tier": "control"}},
        executor=shared | {"labels": {"team": "data", "tier": "compute"}},
    )

    assert (spec["env"], spec["envFrom"]) == ([constant], shared["envFrom"])
    assert (spec["podLabels"], spec["priorityClassName"]) == ({"team": "data"}, "low")
    assert spec["executor"]["template"] == {
        "metadata": {"labels": {"tier": "compute"}},
        "spec": {"containers": [{"name": "executor", "env": [reference]}]},
    }


def test_env_overrides_the_other_variables_and_can_refer_to_them():
    env = [{"name": "A", "value": "$(B)$(C)"}, {"name": "D", "value": "env"}]
    conf = {f"spark.executorEnv.{name}": "conf" for name in "CDE"}

    spec = convert_fields(sparkConf=conf, executor={"env": env, "envVars": {"A": "old", "B": "b"}})

    expected_variables = [{"name": "C", "value": "conf"}, {"name": "B", "value": "b"}, *env]
    assert get_main_container(spec, "executor")["env"] == expected_variables
    assert spec["sparkConf"] == {"spark.executorEnv.E": "conf"}


def test_role_gets_only_the_volumes_that_its_containers_mount():
    volumes = [
        {"name": name, "persistentVolumeClaim": {"claimName": name}} for name in ("data", "init", "other")
    ]
    mount = {"name": "data", "mountPath": "/data"}
    driver = {
        "volumeMounts": [mount, {"name": "undefined", "mountPath": "/undefined"}],
        "initContainers": [{"name": "setup", "volumeMounts": [{"name": "init", "mountPath": "/init"}]}],
    }

    spec = convert_fields(volumes=volumes, driver=driver)

    assert get_pod_spec(spec, "driver")["volumes"] == volumes[:2]
    assert get_main_container(spec, "driver")["volumeMounts"] == [mount]
    assert "volumes" not in spec
    assert "undefined is dropped" in list_warnings(volumes=volumes, driver=driver)[0]


def test_config_maps_and_secrets_are_mounted_with_valid_volume_names():
    driver = {
        "configMaps": [{"name": "a.b" * 30, "path": "/config"}],
        "secrets": [{"name": "token", "path": "/token/", "secretType": "HadoopDelegationToken"}],
    }

    spec = convert_fields(driver=driver, sparkConfigMap="spark")

    container = get_main_container(spec, "driver")
    volumes = {volume["name"]: volume for volume in get_pod_spec(spec, "driver")["volumes"]}
    sources = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    assert sources["/config"]["configMap"] == {"name": "a.b" * 30}
    assert sources["/token/"]["secret"] == {"secretName": "token"}
    assert all(len(name) <= 63 and "." not in name for name in volumes)
    assert container["env"] == [{"name": "HADOOP_TOKEN_FILE_LOCATION", "value": "/token/hadoop.token"}]
    assert spec["volumes"][0]["configMap"] == {"name": "spark"}
    assert spec["env"] == [{"name": "SPARK_CONF_DIR", "value": spec["volumeMounts"][0]["mountPath"]}]


def test_local_directory_becomes_the_scratch_volume_unless_pods_would_share_it():
    executor = {"volumeMounts": [{"name": "spark-local-dir-1", "mountPath": "/spill"}]}
    volume = {"name": "spark-local-dir-1"}

    spec = convert_fields(volumes=[volume | {"emptyDir": {"medium": "Memory"}}], executor=executor)
    (error,) = list_errors(
        build_application(volumes=[volume | {"hostPath": {"path": "/a"}}], executor=executor)
    )

    assert get_pod_spec(spec, "executor")["volumes"] == [
        {"name": "sparkish-scratch", "emptyDir": {"medium": "Memory"}}
    ]
    assert "spark-local-dir-1 would be shared" in error


def test_fields_override_spark_conf_which_overrides_the_template():
    main_container = {
        "name": "spark-kubernetes-driver",
        "image": "spark:3",
        "resources": {
            "requests": {"cpu": "8", "ephemeral-storage": "5Gi"},
            "limits": {"cpu": "3", "memory": "9Gi"},
        },
    }
    template = {
        "metadata": {"name": "ignored", "labels": dict.fromkeys("abc", "template")},
        "spec": {
            "restartPolicy": "Always",
            "serviceAccountName": "template",
            "securityContext": {"runAsUser": 185, "allowPrivilegeEscalation": False},
            "containers": [{"name": "proxy"}, main_container],
        },
    }

    spec = convert_fields(
        sparkConf={f"spark.kubernetes.driver.label.{name}": "conf" for name in "ab"},
        driver={"template": template, "labels": {"a": "field"}, "serviceAccount": "field"},
    )

    assert spec["serviceAccount"] == "field"
    assert spec["driver"] == {
        "cores": 1,
        "coreLimit": "3",
        "memory": "1433Mi",
        "disk": "5Gi",
        "template": {
            "metadata": {"labels": {"a": "field", "b": "conf", "c": "template"}},
            "spec": {"securityContext": {"runAsUser": 185}, "containers": [{"name": "proxy"}]},
        },
    }


def test_selector_of_a_label_that_only_spark_sets_is_an_error():
    term = {"labelSelector": {"matchLabels": {"spark-role": "driver"}}, "topologyKey": "zone"}
    executor = {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}

    (error,) = list_errors(build_application(executor=executor))

    assert "spark-role" in error
    assert "sparkish.io/role" in error
    assert list_warnings(executor=executor, driver={"labels": {"spark-role": "driver"}}) == []


@pytest.mark.parametrize(
    ("role", "prefix"), [("driver", "spark.kubernetes.driverEnv."), ("executor", "spark.executorEnv.")]
)
def test_variable_in_spark_conf_keeps_its_references_and_follows_their_targets(role, prefix):
    spec = convert_fields(sparkConf={f"{prefix}URL": "$(HOST)/data", f"{prefix}HOST": "db"})

    expected_variables = [{"name": "HOST", "value": "db"}, {"name": "URL", "value": "$(HOST)/data"}]
    assert get_main_container(spec, role)["env"] == expected_variables


def test_init_container_mounts_a_local_directory_of_spark_conf_by_its_new_name():
    mount = {"name": "spark-local-dir-1", "mountPath": "/spill"}

    spec = convert_fields(
        sparkConf={"spark.kubernetes.executor.volumes.emptyDir.spark-local-dir-1.mount.path": "/spill"},
        executor={"initContainers": [{"name": "setup", "volumeMounts": [mount]}]},
    )

    pod_spec = get_pod_spec(spec, "executor")
    assert pod_spec["initContainers"][0]["volumeMounts"] == [mount | {"name": pod_spec["volumes"][0]["name"]}]


def test_keys_that_only_configure_spark_submit_or_its_image_are_dropped_with_a_warning():
    names = ("namespace", "context", "file.upload.path", "submission.waitAppCompletion", "driver.pod.name")
    conf = {f"spark.kubernetes.{name}": "true" for name in (*names, "authenticate.serviceAccountName")}
    conf |= {"spark.local.dir": "/data", "spark.pyspark.python": "/usr/bin/python3"}

    assert convert_fields(sparkConf=conf) == convert_fields()
    assert [warning.partition(":")[0] for warning in list_warnings(sparkConf=conf)] == list(conf)
