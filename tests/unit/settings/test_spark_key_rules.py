"""Spark's keys that Sparkish does not support: errors, warnings, and values that are accepted."""

import sys

import pytest

from sparkish.settings.interpreter import check_interpreter
from sparkish.settings.registry import validate_conf
from sparkish.settings.runtime import get_driver_host
from sparkish.settings.scheduler import SchedulerSettings
from sparkish.settings.setting import SettingError
from sparkish.settings.spark_key_rules import classify_key


@pytest.mark.parametrize(
    ("key", "value", "alternative"),
    [
        ("spark.io.encryption.enabled", "true", "encrypted disk"),
        ("spark.ssl.enabled", "true", "mutual TLS"),
        ("spark.ssl.ui.enabled", "true", "loopback"),
        ("spark.acls.enable", "true", "port-forward"),
        ("spark.kerberos.keytab", "/etc/app.keytab", "spec.serviceAccount"),
        ("spark.resources.discoveryPlugin", "com.example.Plugin", "discoveryScript"),
        ("spark.yarn.executor.nodeLabelExpression", "gpu", "spec.nodeSelector"),
        ("spark.sql.files.ignoredPathSegmentRegex", "^tmp", "glob"),
        ("spark.python.profile", "true", "cProfile"),
    ],
)
def test_key_that_changes_results_security_or_placement_is_rejected(key, value, alternative):
    with pytest.raises(SettingError) as error_info:
        validate_conf({key: value})
    assert str(error_info.value).startswith(f"{key} is not supported")
    assert alternative in str(error_info.value)


@pytest.mark.parametrize(
    ("key", "value", "alternative"),
    [
        ("spark.kubernetes.node.selector.pool", "gpu", "spec.nodeSelector"),
        ("spark.kubernetes.executor.node.selector.pool", "gpu", "spec.nodeSelector"),
        ("spark.kubernetes.executor.secretKeyRef.TOKEN", "name:key", "spec.env"),
        ("spark.kubernetes.driver.label.teamTimeout", "a", "spec.driver.template"),
        ("spark.kubernetes.namespace", "prod", "metadata.namespace"),
        ("spark.kubernetes.kerberos.krb5.path", "/etc/krb5.conf", "spec.serviceAccount"),
        ("spark.kubernetes.unknown", "1", "`sparkish submit` rejects it"),
        ("spark.executor.memoryOverhead", "1g", "spec.executor.memory"),
        ("spark.memory.offHeap.size", "1g", "spec.executor.memory"),
    ],
)
def test_pod_key_that_reaches_a_context_causes_a_warning_with_the_alternative(key, value, alternative):
    (warning,) = validate_conf({key: value})
    assert warning.startswith(f"{key} has no effect")
    assert alternative in warning


def test_one_error_names_every_rejected_key_and_no_secret():
    conf = {
        "spark.kerberos.keytab": "hunter2",
        "spark.security.credentials.token": "hunter2",
        "spark.a": "hunter2\udcff",
    }
    with pytest.raises(SettingError) as error_info:
        validate_conf(conf)
    assert all(key in str(error_info.value) for key in conf)
    assert "hunter2" not in str(error_info.value)


def test_value_that_matches_the_fixed_behaviour_is_accepted_without_a_warning():
    conf = {
        "spark.authenticate": "true",
        "spark.network.crypto.enabled": "true",
        "spark.io.encryption.enabled": " False ",
        "spark.ssl.ui.enabled": "false",
        "spark.task.resource.gpu.amount": "0",
        "spark.shuffle.service.enabled": "false",
        "spark.dynamicAllocation.shuffleTracking.enabled": "true",
        "spark.plugins": "",
        "spark.home": "/opt/spark",
    }
    assert validate_conf(conf) == []


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("spark.executor.extraJavaOptions", "it tunes Spark's JVM"),
        ("spark.sql.cbo.enabled", "own optimizer"),
        ("spark.yarn.stagingDir", "cluster manager"),
        ("spark.cleaner.referenceTracking.cleanCheckpoints", "checkpoint files remain"),
        ("spark.executorEnv.LD_LIBRARY_PATH", "spec.env"),
        ("spark.io.encription.enabled", "Did you mean spark.io.encryption.enabled?"),
        ("spark.memory.fracton", "Did you mean spark.memory.fraction?"),
        ("Spark.Default.Parallelism ", "Did you mean spark.default.parallelism?"),
        ("spark.yarn.queue", "cluster manager"),
        ("spark.yarn.appMasterEnv.PYSPARK_PYTHON", "only on YARN"),
        ("spark.yarn.maxAppAttempts", "spec.backoffLimit"),
        ("spark.driver.extraLibraryPath", "library path of Spark's JVM"),
        ("spark.extraListeners", "no JVM"),
        ("spark.driver.port", "chooses the ports"),
        ("spark.scheduler.minRegisteredResourcesRatio", "first executor"),
        ("spark.authenticate.secret", "mutual TLS"),
        ("spark.ssl.historyServer.enabled", "mutual TLS"),
        ("spark.ui.view.acls", "only with"),
        ("spark.kubernetes.executor.podNamePrefix", "the operator"),
        ("spark.myapp.input", "is not a Sparkish setting"),
    ],
)
def test_warning_states_the_reason_for_its_key(key, expected):
    (warning,) = validate_conf({key: "true"})
    assert key in warning and expected in warning
    assert ("JVM" in warning) == ("JVM" in expected)


def test_a_deprecated_alias_applies_unless_the_current_key_is_set():
    conf = {
        "spark.blacklist.enabled": "true",
        "spark.blacklist.killBlacklistedExecutors": "true",
        "spark.blacklist.timeout": "5s",
        "spark.excludeOnFailure.timeout": "7s",
    }
    assert validate_conf(conf) == []
    exclusion = SchedulerSettings.from_conf(conf, is_local=False).exclusion
    assert (exclusion.kill_excluded_executors, exclusion.timeout_seconds) == (True, 7)
    with pytest.raises(SettingError, match=r"spark\.blacklist\.enabled is 'yes'"):
        validate_conf({"spark.blacklist.enabled": "yes"})


def test_stage_and_application_exclusion_are_enabled_separately():
    def get_thresholds(conf):
        exclusion = SchedulerSettings.from_conf(conf, is_local=False).exclusion
        return exclusion.stage_max_failed_tasks_per_executor, exclusion.app_max_failed_tasks_per_executor

    assert get_thresholds({"spark.excludeOnFailure.application.enabled": "true"}) == (2**31 - 1, 2)
    conf = {"spark.excludeOnFailure.enabled": "true", "spark.excludeOnFailure.application.enabled": "false"}
    assert get_thresholds(conf) == (2, 2**31 - 1)


def test_dynamic_allocation_counts_fractional_slots_exactly():
    conf = {"spark.dynamicAllocation.enabled": "true", "spark.executor.cores": "3", "spark.task.cpus": "0.1"}
    assert SchedulerSettings.from_conf(conf, is_local=False).allocation.slots_per_executor == 30


def test_only_the_running_interpreter_is_accepted(tmp_path, monkeypatch, caplog):
    other_environment = tmp_path / "python"
    other_environment.symlink_to(sys.executable)
    monkeypatch.setenv("PYSPARK_PYTHON", str(other_environment))
    check_interpreter({"spark.pyspark.python": sys.executable, "spark.pyspark.driver.python": "python3"})
    assert not caplog.messages
    check_interpreter({})
    assert "PYSPARK_PYTHON has no effect" in caplog.text
    for command in (str(other_environment), "./environment/bin/python"):
        with pytest.raises(SettingError, match=r"spark\.pyspark\.python is .*spec\.image"):
            check_interpreter({"spark.pyspark.python": command})


def test_other_interpreter_in_the_defaults_file_only_warns(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    (tmp_path / "spark-defaults.conf").write_text("spark.pyspark.python /opt/conda/bin/python")
    check_interpreter(
        {"spark.pyspark.python": "/opt/conda/bin/python", "spark.pyspark.driver.python": "jupyter"}
    )
    assert "spark.pyspark.python has no effect" in caplog.text
    assert "spark.pyspark.driver.python has no effect" in caplog.text


def test_bind_address_must_agree_with_the_driver_host():
    assert (
        get_driver_host({"spark.driver.bindAddress": "127.0.0.1", "spark.driver.host": "localhost"})
        == "127.0.0.1"
    )
    assert get_driver_host({"spark.driver.bindAddress": "127.0.0.1"}) == "127.0.0.1"
    assert get_driver_host({"spark.driver.bindAddress": "0.0.0.0", "spark.driver.host": "head"}) == "head"
    with pytest.raises(SettingError, match="Set only one"):
        get_driver_host({"spark.driver.bindAddress": "127.0.0.1", "spark.driver.host": "head"})


@pytest.mark.parametrize(
    "package",
    [
        "org.apache.hadoop:hadoop-aws:3.4.1, software.amazon.awssdk:bundle:2.24.6",
        "org.apache.hadoop:hadoop-azure:3.3.4,com.microsoft.azure:azure-storage:8.6.6",
        "com.google.cloud.bigdataoss:gcs-connector:hadoop3-2.2.22",
        "io.delta:delta-core_2.12:2.4.0,io.delta:delta-spark_2.13:4.0.0,io.delta:delta-spark_4.1_2.13:4.1.0",
        "org.apache.iceberg:iceberg-spark-runtime-3.5_2.12:1.5.2,org.apache.iceberg:iceberg-aws-bundle:1.5.2",
        "org.postgresql:postgresql:42.7.3,com.mysql:mysql-connector-j:8.4.0,org.xerial:sqlite-jdbc:3.46.0.0",
    ],
)
def test_builtin_package_causes_no_warning(package):
    assert classify_key("spark.jars.packages", package, []) is None


@pytest.mark.parametrize(
    ("key", "value", "is_silent"),
    [
        ("spark.jars", "/opt/jars/hadoop-aws-3.3.4.jar,/opt/jars/aws-java-sdk-bundle-1.12.262.jar", True),
        ("spark.jars", "gs://lib/gcs-connector-hadoop3-latest.jar,jars/postgresql.jar", True),
        ("spark.jars", "/opt/jars/ojdbc8.jar", False),
        ("spark.jars.packages", "org.postgresql:postgresql:42.7.3,org.apache.hudi:hudi-spark:1.0", False),
        ("spark.driver.extraClassPath", "/a/postgresql-42.7.3.jar:/a/mariadb-java-client-3.4.0.jar", True),
        ("spark.executor.extraClassPath", "/a/udfs.jar:/a/postgresql-42.7.3.jar", False),
        ("spark.sql.extensions", "", True),
        ("spark.sql.extensions", "io.delta.sql.DeltaSparkSessionExtension", True),
        ("spark.sql.extensions", "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions", True),
        ("spark.sql.extensions", "io.delta.sql.DeltaSparkSessionExtension,com.example.Extension", False),
        ("spark.sql.catalog.spark_catalog", "org.apache.spark.sql.delta.catalog.DeltaCatalog", True),
        ("spark.delta.logStore.class", "org.apache.spark.sql.delta.storage.S3SingleDriverLogStore", True),
        ("spark.delta.logStore.gs.impl", "io.delta.storage.GCSLogStore", True),
        (
            "spark.sql.sources.commitProtocolClass",
            "org.apache.spark.internal.io.cloud.PathOutputCommitProtocol",
            True,
        ),
    ],
)
def test_only_builtin_libraries_and_classes_cause_no_warning(key, value, is_silent):
    assert (classify_key(key, value, []) is None) == is_silent


def test_log_store_with_an_external_lock_is_rejected():
    with pytest.raises(SettingError, match="DynamoDB"):
        classify_key("spark.delta.logStore.s3a.impl", "io.delta.storage.S3DynamoDBLogStore", [])
