"""`sparkish convert` and `sparkish run` with Kubeflow's manifests."""

import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

from sparkish.cli.main import main
from sparkish.manifest.image_paths import resolve_image_path
from sparkish.manifest.loader import dump_yaml
from tests.unit.kubeflow.manifests import build_application, build_schedule, convert_fields

CONFIG_MAP = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "jobs"}, "data": {"a": "no"}}


def invoke_convert(documents, *options):
    return CliRunner().invoke(main, ["convert", *options, "-"], dump_yaml(documents), catch_exceptions=False)


def test_documents_are_converted_in_order_and_warnings_go_to_stderr():
    documents = [CONFIG_MAP, build_application(image="spark:4", retryInterval=1), build_schedule()]

    result = invoke_convert(documents, "--image=ours:1")

    config_map, app, schedule = yaml.safe_load_all(result.stdout)
    assert config_map == CONFIG_MAP
    assert app["spec"] == schedule["spec"]["appTemplate"]["spec"] == convert_fields(image="ours:1")
    assert "SparkApplication job:\n  spec.retryInterval: dropped" in result.stderr


def test_exported_list_loses_its_server_fields_and_the_runs_of_its_schedules():
    app = build_application() | {"status": {"applicationState": {"state": "COMPLETED"}}}
    app["metadata"] |= {
        "namespace": "etl",
        "generateName": "j",
        "uid": "1",
        "resourceVersion": "2",
        "finalizers": ["a"],
        "labels": {"team": "data", "sparkoperator.k8s.io/submission-id": "3"},
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"},
    }
    scheduled_run = build_application()
    scheduled_run["metadata"]["ownerReferences"] = [{"kind": "ScheduledSparkApplication", "name": "nightly"}]

    result = invoke_convert([{"apiVersion": "v1", "kind": "List", "items": [app, scheduled_run]}])

    assert yaml.safe_load(result.stdout) == {
        "apiVersion": "sparkish.io/v1alpha1",
        "kind": "SparkishApp",
        "metadata": {"name": "job", "namespace": "etl", "labels": {"team": "data"}},
        "spec": convert_fields(),
    }
    assert "Applying the output runs it again" in result.stderr
    assert "is omitted, because it is a schedule's run" in result.stderr


def test_errors_of_all_documents_are_reported_and_nothing_is_printed():
    other_api_app = build_application() | {"apiVersion": "spark.apache.org/v1"}

    result = invoke_convert([build_application(), build_application(type="R"), other_api_app])

    assert (result.exit_code, result.stdout) == (1, "")
    assert 'spec.type: "R" has no equivalent' in result.stderr
    assert "apiVersion spark.apache.org/v1" in result.stderr


def test_local_run_finds_the_program_and_applies_each_roles_variables(tmp_path):
    (tmp_path / "job.py").write_text(
        "import os, pyspark\n"
        "get_url = lambda _: os.environ['URL']\n"
        "print(get_url(0), pyspark.SparkContext().range(1, numSlices=1).map(get_url).first())\n"
    )
    shared = {"volumeMounts": [{"name": "jobs", "mountPath": "/app"}], "envVars": {"HOST": "db"}}
    app = build_application(
        image="spark:4",
        volumes=[{"name": "jobs", "configMap": {"name": "jobs"}}],
        dynamicAllocation={"enabled": True, "initialExecutors": 2000, "maxExecutors": 2000},
        driver=shared | {"env": [{"name": "URL", "value": "$(HOST)/write"}]},
        executor={
            **shared,
            "cores": 2000,
            "env": [{"name": "URL", "value": "$(HOST)/read"}],
            "envSecretKeyRefs": {"JOB_TOKEN": {"name": "s", "key": "k"}},
        },
    )
    (tmp_path / "app.yaml").write_text(dump_yaml([app]))

    command = [sys.executable, "-m", "sparkish", "run", tmp_path / "app.yaml"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)

    assert result.stdout == "db/write db/read\n", result.stderr
    assert f"Using {tmp_path}/job.py for local:///app/job.py" in result.stderr
    assert "export JOB_TOKEN" in result.stderr


def test_image_path_resolves_to_its_longest_local_suffix(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory in ("jobs", "deploy"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "etl.py").touch()

    assert resolve_image_path("local:///image/jobs/etl.py#a", "deploy") == f"{tmp_path}/jobs/etl.py#a"
    with pytest.raises(FileNotFoundError, match=r"is a path in the image.*directory that has other\.py"):
        resolve_image_path("local:///image/jobs/other.py", "deploy")


@pytest.mark.parametrize("command", ["submit", "schedule"])
def test_options_override_the_fields_and_keep_the_other_parts_of_the_memory(tmp_path, command):
    shared = {"memory": "2g", "memoryOverhead": "1g", "serviceAccount": "spark"}
    driver = shared | {"env": [{"name": "STAGE", "value": "production"}]}
    app = build_application(image="spark:4", driver=driver, executor=shared)
    manifest = app if command == "submit" else build_schedule(template=app["spec"])
    (tmp_path / "app.yaml").write_text(dump_yaml([manifest]))
    options = [
        "--executor-memory=4g",
        "--conf=spark.driver.memoryOverhead=3g",
        "--image=",
        "--env=STAGE=test",
    ]

    result = CliRunner().invoke(
        main, [command, "--dry-run", *options, "--service-account=jobs", str(tmp_path / "app.yaml")]
    )

    assert result.exit_code == 0, result.output
    spec = yaml.safe_load(result.stdout)["spec"]
    spec = spec["appTemplate"]["spec"] if command == "schedule" else spec
    assert spec["driver"]["memory"] == spec["executor"]["memory"] == "5Gi"
    assert "image" not in spec
    assert spec["serviceAccount"] == "jobs"
    assert "template" not in spec["executor"]
    assert {"name": "STAGE", "value": "test"} in spec["env"]
    assert "production" not in result.stdout
