"""Defaults and rejected keys, through a context and through the command line."""

import subprocess
import sys

import pytest
import yaml

from sparkish import SparkConf, SparkContext, SparkSession
from sparkish.settings.setting import SettingError

MANIFEST = """
apiVersion: sparkish.io/v1alpha1
kind: SparkishApp
metadata: {name: app}
spec:
  source: print("started")
  executor: {memory: 3Gi}
  sparkConf: {%s}
"""


@pytest.fixture
def defaults_file(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "spark-defaults.conf"


def run_command(*arguments):
    return subprocess.run([sys.executable, "-m", "sparkish", *arguments], capture_output=True, text=True)


def test_context_loads_the_defaults_file(defaults_file, make_context):
    defaults_file.write_text(
        "spark.default.parallelism 7\nspark.master yarn\nspark.kubernetes.namespace prod\n"
    )
    assert make_context("local[2]").parallelize(range(20)).getNumPartitions() == 7


def test_an_error_names_the_file_that_set_its_key(defaults_file, make_context):
    defaults_file.write_text("spark.io.encryption.enabled true")
    with pytest.raises(SettingError, match=f"spark.io.encryption.enabled comes from {defaults_file}"):
        make_context()
    assert make_context(conf={"spark.io.encryption.enabled": "false"}).range(3).sum() == 3


def test_a_running_context_rejects_the_same_keys(sc):
    key = "spark.io.encryption.enabled"
    with pytest.raises(SettingError, match=key):
        SparkContext.getOrCreate(SparkConf().set(key, "true"))
    with pytest.raises(SettingError, match=key):
        SparkSession.builder.config(key, True).getOrCreate()


def test_run_options_override_the_defaults_file(defaults_file, tmp_path):
    defaults_file.write_text("spark.app.name named\nspark.master local[3]\nspark.default.parallelism 7\n")
    (tmp_path / "job.py").write_text(
        "import pyspark\nsc = pyspark.SparkContext()\nprint(sc.appName, sc.master, sc.defaultParallelism)"
    )
    assert run_command("run", "-c", "spark.default.parallelism=5", "job.py").stdout == "named local[3] 5\n"


def test_submitted_manifest_overrides_the_defaults_file(defaults_file, tmp_path):
    defaults_file.write_text(
        "spark.master local\nspark.executor.memory 2g\nspark.executor.cores 4\nspark.speculation true\n"
        "spark.task.cpus 1\nspark.kubernetes.container.image registry.example/app:1\n"
    )
    (tmp_path / "app.yaml").write_text(MANIFEST % 'spark.task.cpus: "2"')
    spec = yaml.safe_load(run_command("submit", "--dry-run", "app.yaml").stdout)["spec"]
    assert spec["executor"] == {"memory": "3Gi", "cores": 4}
    assert spec["image"] == "registry.example/app:1"
    assert spec["sparkConf"] == {"spark.task.cpus": "2", "spark.speculation": "true"}


def test_submit_translates_pod_keys_from_every_source(defaults_file, tmp_path):
    defaults_file.write_text("spark.kubernetes.node.selector.a defaults\n")
    (tmp_path / "app.yaml").write_text(MANIFEST % "spark.kubernetes.node.selector.b: manifest")
    result = run_command("submit", "--dry-run", "-c", "spark.executor.memoryOverhead=1g", "app.yaml")
    spec = yaml.safe_load(result.stdout)["spec"]
    assert (spec["nodeSelector"], spec["executor"]["memory"]) == ({"a": "defaults", "b": "manifest"}, "4Gi")
    assert "sparkConf" not in spec


def test_pod_keys_do_not_stop_a_local_run(defaults_file, tmp_path):
    keys = ["spark.kubernetes.driver.secrets.db", "spark.kubernetes.driver.pod.featureSteps"]
    (tmp_path / "job.py").write_text(
        f"import pyspark\nprint(pyspark.SparkContext(conf=pyspark.SparkConf().set({keys[0]!r}, 'a')).master)"
    )
    result = run_command("run", "--master=local", "-c", f"{keys[1]}=a", "job.py")
    assert (result.returncode, result.stdout) == (0, "local\n")
    assert all(f"{key} has no effect" in result.stderr for key in keys)


@pytest.mark.parametrize("command", [("run",), ("submit", "--dry-run")])
def test_a_manifest_with_a_rejected_key_fails_before_it_starts(defaults_file, tmp_path, command):
    (tmp_path / "app.yaml").write_text(MANIFEST % "spark.yarn.executor.nodeLabelExpression: gpu")
    result = run_command(*command, "app.yaml")
    assert (result.returncode, result.stdout) == (1, "")
    assert "spark.yarn.executor.nodeLabelExpression is not supported. There is no YARN" in result.stderr
    assert "Traceback" not in result.stderr
