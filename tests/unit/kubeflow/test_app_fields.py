"""The conversion of a SparkApplication's app-wide fields, resources and settings."""

import pytest

from sparkish.manifest.kubeflow.objects import convert_object
from sparkish.manifest.spec_patch import build_patch
from tests.unit.kubeflow.manifests import (
    build_application,
    convert_fields,
    get_main_container,
    list_errors,
    list_warnings,
)


def test_omitted_fields_get_kubeflows_defaults():
    assert convert_fields() == {
        "mainApplicationFile": "local:///app/job.py",
        "driver": {"cores": 1, "memory": "1433Mi"},
        "executor": {"cores": 1, "memory": "1433Mi", "instances": 1},
    }


@pytest.mark.parametrize(
    ("executor", "fields", "expected_memory"),
    [
        ({"memory": "512m"}, {}, "896Mi"),
        ({"memory": "10G"}, {}, "14Gi"),
        ({"memory": "2g", "memoryOverhead": "1024"}, {"memoryOverheadFactor": "2"}, "3Gi"),
        ({"memory": "8g"}, {"memoryOverheadFactor": "0.25"}, "10Gi"),
        ({"memory": "5g"}, {"sparkConf": {"spark.executor.memory": "1g"}}, "7Gi"),
        ({}, {"sparkConf": {"spark.executor.memory": "5g", "spark.executor.pyspark.memory": "1g"}}, "8Gi"),
        ({"memory": "5g", "memoryLimit": "8g"}, {}, "8Gi"),
        ({"memory": "5g", "memoryLimit": "6Gi"}, {}, "7Gi"),
    ],
)
def test_pod_gets_the_memory_that_spark_would_give_it(executor, fields, expected_memory):
    assert convert_fields(executor=executor, **fields)["executor"]["memory"] == expected_memory


@pytest.mark.parametrize(
    ("fields", "expected_fields"),
    [
        ({"suspend": True, "timeToLiveSeconds": 0}, {"suspend": True, "ttlSecondsAfterFinished": 0}),
        ({"imagePullSecrets": ["a", "b"]}, {"imagePullSecrets": [{"name": "a"}, {"name": "b"}]}),
        ({"restartPolicy": {"type": "OnFailure", "onFailureRetries": 3}}, {"backoffLimit": 3}),
        ({"restartPolicy": {"onFailureRetries": 3}, "failureRetries": 3}, {"backoffLimit": None}),
        ({"batchSchedulerOptions": {"priorityClassName": "high"}}, {"priorityClassName": "high"}),
        ({"driver": {"serviceAccount": "jobs"}}, {"serviceAccount": "jobs"}),
        ({"sparkVersion": "3.5.1"}, {"sparkConf": {"spark.sql.ansi.enabled": "false"}}),
        ({"sparkVersion": "4.0.0"}, {"sparkConf": None}),
        (
            {"sparkVersion": "3.5.1", "sparkConf": {"spark.sql.ansi.enabled": "true"}},
            {"sparkConf": {"spark.sql.ansi.enabled": "true"}},
        ),
        (
            {"deps": {"archives": ["a.zip#a,b.zip"]}, "sparkConf": {"spark.archives": "c.zip"}},
            {"deps": {"archives": ["a.zip#a", "b.zip"]}, "sparkConf": None},
        ),
        (
            {"driver": {"javaOptions": "-Xss4m -Duser.timezone=Europe/Oslo"}},
            {"sparkConf": {"spark.sql.session.timeZone": "Europe/Oslo"}},
        ),
        (
            {
                "sparkConf": {
                    "spark.master": "local",
                    "spark.kubernetes.submission.waitAppCompletion": "false",
                }
            },
            {"sparkConf": None},
        ),
        ({"dynamicAllocation": {"enabled": False, "maxExecutors": 5}}, {"dynamicAllocation": None}),
        (
            {
                "dynamicAllocation": {"enabled": True, "initialExecutors": 9, "shuffleTrackingTimeout": 500},
                "executor": {"instances": 120},
            },
            {
                "dynamicAllocation": {"enabled": True, "maxExecutors": 120},
                "sparkConf": {
                    "spark.dynamicAllocation.initialExecutors": "120",
                    "spark.dynamicAllocation.shuffleTracking.timeout": "500",
                },
            },
        ),
    ],
)
def test_field_becomes_its_equivalent(fields, expected_fields):
    spec = convert_fields(**fields)

    assert {name: spec.get(name) for name in expected_fields} == expected_fields


DROPPED_FIELDS = {
    "mode": "client",
    "mainClass": "org.apache.spark.deploy.PythonRunner",
    "deps.jars": ["local:///jars/postgresql-42.7.3.jar"],
    "deps.excludePackages": ["a:b"],
    "deps.repositories": ["https://maven.example.com"],
    "restartPolicy.onFailureRetryInterval": 5,
    "restartPolicy.onSubmissionFailureRetries": 5,
    "restartPolicy.onSubmissionFailureRetryInterval": 5,
    "failureRetries": 1,
    "retryInterval": 1,
    "monitoring": {"exposeDriverMetrics": True},
    "sparkUIOptions": {"servicePort": 80},
    "batchSchedulerOptions.resources": {"cpu": 1},
    "dynamicAllocation.shuffleTrackingEnabled": False,
    "driver.podName": "job",
    "driver.kubernetesMaster": "https://kubernetes.default.svc",
    "driver.serviceLabels": {"a": "b"},
    "driver.serviceAnnotations": {"a": "b"},
    "executor.deleteOnTermination": False,
}


@pytest.mark.parametrize("path", DROPPED_FIELDS)
def test_field_without_effect_is_dropped_by_name(path):
    conversion = convert_object(build_application(**build_patch(path, DROPPED_FIELDS[path])))

    assert [warning.partition(": ")[0] for warning in conversion.warnings] == [f"spec.{path}"]
    assert conversion.manifest["spec"] == convert_fields()


def test_values_that_match_sparkish_cause_no_warning():
    fields = {"mode": "cluster", "pythonVersion": "3", "deps": {}, "executor": {"deleteOnTermination": True}}

    assert list_warnings(**fields) == []


def test_all_fields_that_would_change_behaviour_are_reported_at_once():
    source = build_application(
        type="Scala",
        pythonVersion="2",
        proxyUser="etl",
        hadoopConfigMap="hadoop",
        batchScheduler="volcano",
        batchSchedulerOptions={"queue": "low"},
        driverIngressOptions=[{"servicePort": 80}],
        driverPodDisruptionBudget={"enabled": True},
        restartPolicy={"type": "Always"},
        deps={"packages": ["org.apache.hadoop:hadoop-aws:3.3.4", "org.example:connector:1.0"]},
        sparkConf={"spark.kerberos.principal": "etl", "spark.kubernetes.driver.pod.featureSteps": "a.B"},
        executor={"memory": "lots", "coreRequst": "1", "javaOptions": "-Dhttps.proxyHost=proxy"},
        imagePullSecrets="registry",
        timeToLiveSeconds=-1,
    )

    report = "\n".join(list_errors(source))

    for expected_text in (
        *(f"spec.{name}: " for name in ("type", "pythonVersion", "proxyUser", "hadoopConfigMap")),
        *(
            f"spec.{name}: "
            for name in ("batchScheduler", "batchSchedulerOptions.queue", "restartPolicy.type")
        ),
        *(f"spec.{name}: " for name in ("driverIngressOptions", "driverPodDisruptionBudget")),
        "there is no JVM to load org.example:connector:1.0. Remove",
        "spark.kerberos.principal is not supported",
        "spark.kubernetes.driver.pod.featureSteps is not supported",
        "spark.executor.memory is 'lots'",
        "spec.executor.coreRequst: is not a field of the v1beta2 API. Did you mean coreRequest?",
        "-Dhttps.proxyHost. Set HTTPS_PROXY",
        "spec.imagePullSecrets: Expected `array`",
        "spec.ttlSecondsAfterFinished: -1",
    ):
        assert expected_text in report


def test_unquoted_setting_is_reported_by_key():
    (error,) = list_errors(build_application(sparkConf={"spark.speculation": True}))

    assert error == "spec.sparkConf[spark.speculation]: Expected `str`, got `bool`. Put it in quotes."


@pytest.mark.parametrize(
    "image",
    [
        "spark:3.5.1",
        "apache/spark-py@sha256:0a",
        "mirror:5000/bitnami/spark",
        "gcr.io/spark-operator/spark-py:v3",
    ],
)
def test_public_spark_image_is_rejected_unless_it_is_replaced(image):
    source = build_application(executor={"image": image})

    (error,) = list_errors(source)
    spec = convert_object(source, image="ours:1").manifest["spec"]

    assert f"{image} has Spark's JVM" in error
    assert spec == convert_fields(image="ours:1")
    assert convert_object(source, image="").manifest["spec"] == convert_fields()


def test_role_image_overrides_the_apps():
    spec = convert_fields(image="registry.example.com/spark:1", executor={"image": "gpu:1"})

    assert (spec["image"], get_main_container(spec, "executor")["image"]) == (
        "registry.example.com/spark:1",
        "gpu:1",
    )


def test_driver_image_does_not_reach_the_executors():
    spec = convert_fields(driver={"image": "small:1"})

    assert (spec.get("image"), get_main_container(spec, "driver")["image"]) == (None, "small:1")


def test_arguments_are_expanded_with_the_drivers_constant_variables():
    env = [{"name": "DAY", "value": "01"}, {"name": "DATE", "value": "03-$(DAY)"}]

    spec = convert_fields(arguments=["$(DATE)", "$$(DAY)", "$(UNSET)"], driver={"env": env})

    assert spec["arguments"] == ["03-01", "$(DAY)", "$(UNSET)"]


@pytest.mark.parametrize(
    "driver",
    [
        {"envFrom": [{"secretRef": {"name": "s"}}]},
        {"envSecretKeyRefs": {"A": {"name": "s", "key": "k"}}, "env": [{"name": "TOKEN", "value": "$(A)"}]},
    ],
)
def test_argument_that_needs_the_pods_environment_is_an_error(driver):
    (error,) = list_errors(build_application(arguments=["-t", "$(TOKEN)"], driver=driver))

    assert error.startswith("spec.arguments[1]: $(TOKEN)")
