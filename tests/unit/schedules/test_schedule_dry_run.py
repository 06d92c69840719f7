"""The objects that `sparkish schedule --dry-run` prints, and its errors for invalid input."""

import os
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from sparkish.cli.main import main

SCHEDULE_MANIFEST = """
apiVersion: sparkish.io/v1alpha1
kind: ScheduledSparkishApp
metadata: {name: nightly, namespace: team}
spec:
  schedule: "@daily"
  concurrencyPolicy: Forbid
  appTemplate: {spec: {mainApplicationFile: job.py}}
"""
KUBEFLOW_MANIFEST = """
apiVersion: sparkoperator.k8s.io/v1beta2
kind: ScheduledSparkApplication
metadata: {name: nightly}
spec:
  schedule: "@every 5m"
  template: {type: Python, image: "spark:3.5.3", mainApplicationFile: "local:///app/job.py"}
"""
APP_MANIFEST = """
apiVersion: sparkish.io/v1alpha1
kind: SparkishApp
metadata: {name: report, labels: {team: a}}
spec: {source: print(1)}
"""


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    Path("project").mkdir()
    Path("project/job.py").write_text("import helper")
    Path("project/helper.py").write_text("VERSION = 1")
    Path("project/schedule.yaml").write_text(SCHEDULE_MANIFEST)
    Path("kubeflow.yaml").write_text(KUBEFLOW_MANIFEST)
    Path("app.yaml").write_text(APP_MANIFEST)


def invoke_dry_run(*arguments):
    return CliRunner().invoke(main, ["schedule", "--dry-run", *arguments], catch_exceptions=False)


def build_objects(*arguments):
    result = invoke_dry_run(*arguments)
    assert result.exit_code == 0, result.output
    return list(yaml.safe_load_all(result.stdout))


def test_output_changes_only_with_the_files_content():
    options = ["--cron=@daily", "--time-zone=Europe/Berlin", "--failed-runs-history-limit=0"]
    output = invoke_dry_run(*options, "project/job.py").stdout
    os.utime("project/helper.py", (0, 0))
    assert invoke_dry_run(*reversed(options), "project/job.py").stdout == output

    Path("project/helper.py").write_text("VERSION = 2")
    config_map, schedule = build_objects(*options, "project/job.py")

    assert config_map["metadata"]["name"] not in output
    (volume,) = schedule["spec"].pop("appTemplate")["spec"]["volumes"]
    assert volume["configMap"]["name"] == config_map["metadata"]["name"]
    assert schedule["spec"] == {
        "schedule": "@daily",
        "timeZone": "Europe/Berlin",
        "failedRunsHistoryLimit": 0,
    }


def test_options_override_a_schedules_manifest_whose_files_are_uploaded():
    config_map, schedule = build_objects(
        "--cron=@hourly", "--name=b", "--num-executors=7", "project/schedule.yaml", "x"
    )

    spec, app_spec = schedule["spec"], schedule["spec"]["appTemplate"]["spec"]
    assert schedule["metadata"] == {"name": "b", "namespace": "team"}
    assert (spec["schedule"], spec["concurrencyPolicy"]) == ("@hourly", "Forbid")
    assert (app_spec["executor"]["instances"], app_spec["arguments"]) == (7, ["x"])
    assert (config_map["metadata"]["namespace"], len(config_map["binaryData"])) == ("team", 2)


def test_apps_manifest_becomes_the_template():
    (schedule,) = build_objects("--cron=@daily", "app.yaml")

    assert schedule["metadata"] == {"name": "report"}
    assert schedule["spec"]["appTemplate"]["metadata"] == {"labels": {"team": "a"}}


def test_kubeflow_schedule_is_converted():
    (schedule,) = build_objects("--image=sparkish-executor:1", "kubeflow.yaml")

    assert (schedule["kind"], schedule["spec"]["schedule"]) == ("ScheduledSparkishApp", "@every 5m")
    assert schedule["spec"]["appTemplate"]["spec"]["image"] == "sparkish-executor:1"


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ([], "such as --cron"),
        (["--cron=0 24 * * *"], "Bad hour"),
        (["--cron=@daily", "--time-zone=Berlin"], "IANA time zone"),
    ],
)
def test_invalid_option_is_reported(options, expected_message):
    result = invoke_dry_run(*options, "project/job.py")

    assert (result.exit_code, result.stdout) == (1, "")
    assert expected_message in result.stderr
