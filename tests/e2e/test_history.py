"""Logs and reports come back from S3 after their pods, their node or their app are gone."""

import dataclasses
import json
from urllib.parse import urlsplit

import pytest

from tests.e2e import test_schedules, test_tables
from tests.e2e.support.apps import ONE_EXECUTOR, App, wait_until_children_deleted
from tests.e2e.support.kube import get_name
from tests.e2e.support.nodes import BRIDGE_ADDRESS, enter_cluster_network
from tests.polling import wait_until
from tests.servers.seaweedfs import run_seaweedfs

start_server = test_tables.start_server

FAILING_SOURCE = """
    import os
    from pyspark import SparkContext

    print("sum", SparkContext(appName="nightly-sum").range(100).sum())
    raise KeyError("in " + os.environ["SPARKISH_POD_NAME"])
"""


@pytest.fixture
def s3_server(start_server):
    return start_server(run_seaweedfs)


@pytest.fixture
def kube(new_release, s3_server):
    """The namespace of a release with a history location. It has the Secret for the upload."""
    with enter_cluster_network():
        bucket = s3_server.create_bucket()
    history = {"location": f"s3://{bucket}/spark", "endpoint": s3_server.endpoint, "secretName": "history"}
    defaults = {"env": [{"name": "AWS_EC2_METADATA_DISABLED", "value": "true"}]}
    test_tables.create_secret(new_release.apps, "history", **build_key_variables(s3_server))
    new_release.install_chart({"history": history, "appDefaults": defaults})
    return new_release.apps


@pytest.fixture
def run_as_viewer(kube, s3_server, tmp_path):
    """A function that runs `sparkish` with the role `view` and the bucket's keys, and returns its result."""
    kube.run_kubectl("create", "serviceaccount", "viewer")
    subject = f"--serviceaccount={kube.namespace}:viewer"
    kube.run_kubectl("create", "rolebinding", "viewer", "--clusterrole=view", subject)
    kubeconfig = json.loads(kube.run_kubectl("config", "view", "--raw", "--minify", "-o", "json").stdout)
    kubeconfig["users"][0]["user"] = {"token": kube.run_kubectl("create", "token", "viewer").stdout.strip()}
    # The S3 server is reachable only in the cluster's network, where the API server has this address.
    cluster = kubeconfig["clusters"][0]["cluster"]
    cluster["server"] = f"https://{BRIDGE_ADDRESS}:{urlsplit(cluster['server']).port}"
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    viewer = dataclasses.replace(kube, kubeconfig=str(tmp_path / "kubeconfig"))

    def run_as_viewer(*arguments, **options):
        with enter_cluster_network():
            environment = viewer.environment | build_key_variables(s3_server)
            return viewer.run_sparkish(*arguments, env=environment, **options)

    return run_as_viewer


def build_key_variables(server):
    return {"AWS_ACCESS_KEY_ID": server.access_key, "AWS_SECRET_ACCESS_KEY": server.secret_key}


def delete_apps(kube):
    kube.run_kubectl("delete", "scheduledsparkishapps,sparkishapps", "--all")
    wait_until_children_deleted(kube)


def test_log_and_report_of_a_deleted_app_come_back_from_s3(kube, run_as_viewer, tmp_path):
    # The app is deleted as soon as it has failed, while its driver pod is still uploading.
    App.submit(kube, FAILING_SOURCE, executor=ONE_EXECUTOR, ttlSecondsAfterFinished=0)
    kube.run_kubectl("wait", "--for=delete", "sparkishapp/app", "--timeout=120s")
    wait_until_children_deleted(kube)

    log = run_as_viewer("logs", "app").stdout
    assert "sum 4950\n" in log and "KeyError: 'in app-" in log
    run_as_viewer("report", "app", "-o", tmp_path / "app.html")
    report = (tmp_path / "app.html").read_text()
    assert "nightly-sum" in report and "in app-" in report


@pytest.mark.slow
def test_attempts_last_lines_and_a_reused_name(kube, run_as_viewer):
    app = App.submit(kube, FAILING_SOURCE, executor=ONE_EXECUTOR, backoffLimit=1)
    wait_until(lambda: app.status.get("logTail", {}).get("attempt") == 2, "the last lines of attempt 2", 180)
    assert "The last lines of attempt 2:" in run_as_viewer("status", "app").stdout
    assert "sum 4950" in app.status["logTail"]["text"] and "error" not in app.status["history"]
    first_log = run_as_viewer("logs", "app", "--attempt=1").stdout
    assert "-1-driver-" in first_log
    run_id = app.get_object()["metadata"]["uid"][:8]
    delete_apps(kube)

    App.submit(kube, "pass", executor=ONE_EXECUTOR, deps={"pip": ["/missing.whl"]}).wait_for_failure()
    delete_apps(kube)

    assert "pip failed" in run_as_viewer("logs", "app").stdout
    stored_log = run_as_viewer("logs", "app", f"--run={run_id}", "--attempt=1").stdout
    assert sorted(stored_log.splitlines()) == sorted(first_log.splitlines())
    assert len(run_as_viewer("history", "app").stdout.splitlines()) == 4


@pytest.mark.slow
def test_runs_of_a_deleted_schedule_are_found_by_its_name(kube, run_as_viewer):
    kube.apply_objects(test_schedules.build_schedule("* * * * *"))
    run_name = get_name(wait_until(lambda: test_schedules.list_runs(kube), "a scheduled run", 120)[0])
    kube.run_kubectl("wait", "--for=condition=Finished", f"sparkishapp/{run_name}", "--timeout=120s")
    expected_log = run_as_viewer("logs", run_name).stdout
    delete_apps(kube)

    assert expected_log and run_as_viewer("logs", run_name).stdout == expected_log
    assert run_name in run_as_viewer("history", "job").stdout
    assert "From the history: attempt 1 of job-" in run_as_viewer("logs", "job").stderr


@pytest.mark.slow
def test_log_of_a_driver_that_is_oom_killed(kube, run_as_viewer):
    source = """
        import time
        print("allocating")
        time.sleep(10)
        blocks = [b"x" * 2**24 for _ in range(1000)]
    """
    app = App.submit(kube, source, executor=ONE_EXECUTOR, driver={"memory": "400Mi"})
    assert app.wait_for_failure()["reason"] == "OutOfMemory"
    delete_apps(kube)

    assert run_as_viewer("logs", "app").stdout == "allocating\n"


@pytest.mark.slow
def test_forbidden_location_fails_no_app_and_is_visible(kube):
    test_tables.create_secret(kube, "history", AWS_ACCESS_KEY_ID="wrong", AWS_SECRET_ACCESS_KEY="wrong")
    running_app = App.submit(kube, "import time; time.sleep(600)", "running", executor=ONE_EXECUTOR)
    short_app = App.submit(kube, "print('done')", executor=ONE_EXECUTOR)

    assert "done" in short_app.wait_for_output()
    for app in (running_app, short_app):
        error = wait_until(lambda app=app: app.status["history"].get("error"), "status.history.error")
        assert "S3 denied put_object" in error
    assert running_app.status["state"] == "Running"
    wait_until(lambda: "HistoryUnavailable" in kube.run_kubectl("get", "events").stdout, "the Event")


@pytest.mark.slow
@pytest.mark.node_faults
def test_log_and_report_of_a_driver_whose_node_is_lost(kube, run_as_viewer, nodes, tmp_path):
    source = """
        import time
        from pyspark import SparkContext
        print("sum", SparkContext(appName="lost-sum").range(100).sum())
        time.sleep(600)
    """
    app = App.submit(kube, source, executor=ONE_EXECUTOR)
    wait_until(lambda: "sum" in run_as_viewer("logs", "app", "--run=latest", check=False).stdout, "an upload")
    (driver_pod,) = app.list_pods("driver")

    nodes.kill_node(driver_pod["spec"]["nodeName"])

    result = run_as_viewer("logs", "app")
    assert "sum 4950" in result.stdout and "last lines may be missing" in result.stderr
    run_as_viewer("report", "app", "-o", tmp_path / "app.html")
    assert "lost-sum" in (tmp_path / "app.html").read_text()
