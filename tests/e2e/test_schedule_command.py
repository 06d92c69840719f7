"""`sparkish schedule` and `sparkish trigger` on the cluster."""

import json
import subprocess
import sys

import pytest

from tests.e2e.support.apps import App
from tests.e2e.support.kube import get_name
from tests.polling import wait_until

SCRIPT = """
import os, sys
from pyspark import SparkContext, SparkFiles
from report import version

with SparkContext() as sc:
    print(os.environ["SPARKISH_SCHEDULED_TIME"], sys.argv[1:], open(SparkFiles.get("job.conf")).read())
    print(sc.range(1).map(lambda _: f"version {version.NUMBER}").first())
"""


@pytest.fixture
def schedule_version(kube, tmp_path):
    """A function that writes a version of a project, schedules it, and returns the command's output."""
    (tmp_path / "report").mkdir()
    (tmp_path / "job.py").write_text(SCRIPT)
    (tmp_path / "job.conf").write_text("configured")

    def schedule_version(number, *options):
        (tmp_path / "report" / "version.py").write_text(f"NUMBER = {number}")
        return kube.run_sparkish(
            *("schedule", "--cron=0 0 29 2 *", "--time-zone=Asia/Tokyo", "--files=job.conf", *options),
            *("--num-executors=1", "--executor-cores=100m", "job.py", "--region", "emea"),
            cwd=tmp_path,
        ).stdout

    return schedule_version


def list_project_config_maps(kube):
    return list(map(get_name, kube.list_objects("configmaps", "sparkish.io/schedule-name")))


@pytest.mark.slow
def test_update_leaves_the_previous_files_to_the_run_that_uses_them(kube, schedule_version):
    assert schedule_version(1, "--concurrency-policy=forbid", "--suspend").endswith("/job created\n")
    # The quota keeps the run from mounting its files until after the update.
    kube.set_quota({"pods": "0"})
    first_run = App(kube, kube.run_sparkish("trigger", "--detach", "job").stdout.split("/")[1].split()[0])
    wait_until(lambda: kube.get_object("sska", "job")["status"]["active"], "the active run")
    assert "Pass --force" in kube.run_sparkish("trigger", "job", check=False).stderr

    for number in (2, 1, 3):
        assert schedule_version(number).endswith("/job configured\n")
    assert schedule_version(3).endswith("/job unchanged\n")
    assert len(list_project_config_maps(kube)) == 2
    assert kube.get_object("sska", "job")["spec"]["suspend"]
    kube.run_kubectl("delete", "quota", "limits")

    assert "version 1" in first_run.wait_for_output()
    output = kube.run_sparkish("trigger", "--scheduled-time=2030-01-31T02:00", "job").stdout
    assert output == "2030-01-31T02:00:00+09:00 ['--region', 'emea'] configured\nversion 3\n"
    kube.run_kubectl("delete", "sparkishapp", first_run.name)
    wait_until(lambda: len(list_project_config_maps(kube)) == 1, "the first version's files to be deleted")
    kube.run_kubectl("delete", "sska", "job")
    wait_until(lambda: not list_project_config_maps(kube) + kube.list_objects("sparkishapps"), "the deletion")


@pytest.mark.slow
def test_dry_run_output_can_be_applied_and_run(kube, schedule_version):
    kube.run_kubectl("apply", "-f", "-", stdin=schedule_version(1, "--dry-run"))

    assert kube.run_sparkish("trigger", "job").stdout.endswith("version 1\n")


@pytest.mark.slow
def test_sigterm_kills_a_triggered_run(kube, schedule_version):
    schedule_version(1)
    kube.set_quota({"pods": "0"})
    command = [sys.executable, "-m", "sparkish", "trigger", *kube.flags, "job"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        (run,) = wait_until(lambda: kube.list_objects("sparkishapps"), "the run")
        process.terminate()

    assert process.returncode == 143
    assert App(kube, get_name(run)).wait_for_failure()["reason"] == "Killed"


@pytest.mark.slow
def test_update_replaces_the_staging_directory(kube, schedule_version, tmp_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("staging")
    (tmp_path / "job.conf").write_text("x" * (1 << 20))

    schedule_version(1, f"--staging-url={directory}")
    (first_directory,) = directory.iterdir()
    schedule_version(2, f"--staging-url={directory}")

    (second_directory,) = directory.iterdir()
    assert second_directory != first_directory
    assert str(second_directory) in str(kube.get_object("sska", "job")["spec"])


@pytest.mark.slow
def test_rejected_update_uploads_nothing(kube, schedule_version, tmp_path):
    schedule_version(1)
    config_maps = list_project_config_maps(kube)
    schedule = kube.get_object("sska", "job")
    # Only the API server limits the size of annotations.
    metadata = {"name": "job", "annotations": {"note": "x" * (256 << 10)}}
    spec = {"schedule": "@daily", "appTemplate": {"spec": {"mainApplicationFile": "job.py"}}}
    manifest = {
        "apiVersion": schedule["apiVersion"],
        "kind": schedule["kind"],
        "metadata": metadata,
        "spec": spec,
    }
    (tmp_path / "schedule.json").write_text(json.dumps(manifest))

    result = kube.run_sparkish("schedule", "schedule.json", cwd=tmp_path, check=False)

    assert "metadata.annotations: Too long" in result.stderr
    assert list_project_config_maps(kube) == config_maps
