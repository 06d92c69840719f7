"""The Airflow and Argo Workflows recipes in examples/orchestration, with the permissions that they grant."""

import json
import shutil
import uuid

import pytest
import yaml

from tests.checkout import ROOT
from tests.e2e.support.airflow import LOGICAL_DATE, run_airflow
from tests.e2e.support.apps import App, build_manifest
from tests.e2e.support.kube import get_name, run_command
from tests.e2e.support.releases import OPERATOR_IMAGE
from tests.e2e.support.tools import install_argo
from tests.polling import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

RECIPES = ROOT / "examples" / "orchestration"
WORKFLOW_PATH = RECIPES / "argo-workflow.yaml"
FAILING_SCRIPT = "print('input', 'is missing')\nraise SystemExit(3)"
BLOCKING_SCRIPT = "import signal\nprint('script', 'is blocked')\nsignal.pause()"
SPARK_APPLICATION = """
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata: {name: "failing-{{ ds_nodash }}"}
spec:
  type: Python
  mode: cluster
  mainApplicationFile: local:///job/main.py
  volumes: [{name: job, configMap: {name: job}}]
  driver: {coreRequest: 50m, volumeMounts: [{name: job, mountPath: /job}]}
  executor: {instances: 1, coreRequest: 100m, memory: 512m}
"""
FAULTS_DAG = """
import signal
import threading
import time
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG
from sparkish_operators import SparkishManifestOperator


def expire_timeout_on_request(context):
    # `execution_timeout` is an interval timer. The test expires it once the app is running.
    def expire_timeout():
        while not Path(__file__).with_name("expire").exists():
            time.sleep(0.2)
        signal.setitimer(signal.ITIMER_REAL, 0.01)

    threading.Thread(target=expire_timeout, daemon=True).start()


with DAG("faults", default_args={"retry_delay": timedelta(0), "execution_timeout": timedelta(hours=1)}):
    SparkishManifestOperator(task_id="fail", application_file="failing.yaml", retries=1)
    SparkishManifestOperator(task_id="clear", application_file="blocking.yaml")
    SparkishManifestOperator(
        task_id="timeout", application_file="blocking.yaml", on_execute_callback=expire_timeout_on_request
    )
"""


def build_driver_only_manifest(script):
    return json.dumps(build_manifest(script, executor={"instances": 0}))


def find_app(kube, name_prefix):
    (name,) = (name for name in map(get_name, kube.list_objects("ska")) if name.startswith(name_prefix))
    return App(kube, name)


def assert_killed(app):
    assert app.wait_for_failure()["reason"] == "Killed"
    wait_until(
        lambda: all(pod["status"]["phase"] in ("Succeeded", "Failed") for pod in app.list_pods()),
        f"the pods of {app.name} to terminate",
    )


@pytest.fixture
def submitter(kube):
    """`kube`, with the recipes' service account and Role in its namespace."""
    kube.run_kubectl("apply", "-f", RECIPES / "submitter-rbac.yaml")
    return kube


def write_submitter_kubeconfig(kube, path):
    config = yaml.safe_load(kube.run_kubectl("config", "view", "--minify", "--flatten").stdout)
    config["users"][0]["user"] = {"token": kube.run_kubectl("create", "token", "sparkish-submitter").stdout}
    config["contexts"][0]["context"]["namespace"] = kube.namespace
    path.touch(0o600)
    path.write_text(json.dumps(config))
    return path


def test_airflow_task_succeeds_fails_retries_and_stops_with_its_app(submitter, tmp_path):
    dags = shutil.copytree(RECIPES / "airflow", tmp_path / "dags")
    (dags / "faults.py").write_text(FAULTS_DAG)
    (dags / "failing.yaml").write_text(SPARK_APPLICATION)
    submitter.run_kubectl("create", "configmap", "job", f"--from-literal=main.py={FAILING_SCRIPT}")
    (dags / "blocking.yaml").write_text(build_driver_only_manifest(BLOCKING_SCRIPT))

    with run_airflow(tmp_path, write_submitter_kubeconfig(submitter, tmp_path / "kubeconfig")) as airflow:
        airflow.trigger_dag("daily_report")
        airflow.trigger_dag("faults")

        # The output arrives while the script is running.
        airflow.wait_for_log("faults", "timeout", "script is blocked")
        (dags / "expire").touch()
        assert airflow.wait_for_outcome("faults", "timeout") == ("failed", 1)
        assert "AirflowTaskTimeout" in airflow.read_log("faults", "timeout")
        assert_killed(find_app(submitter, "faults-timeout-"))

        airflow.wait_for_log("faults", "clear", "script is blocked")
        cleared_app = find_app(submitter, "faults-clear-")
        first_uid = cleared_app.get_object()["metadata"]["uid"]
        airflow.clear_task("faults", "clear")
        airflow.wait_for_log("faults", "clear", "script is blocked", try_number=2)
        assert submitter.list_objects("pods", f"sparkish.io/app-uid={first_uid}") == []
        assert find_app(submitter, "faults-clear-") == cleared_app
        airflow.fail_task("faults", "clear")
        assert_killed(cleared_app)

        assert airflow.wait_for_outcome("faults", "fail") == ("failed", 2)
        for try_number in (1, 2):
            airflow.wait_for_log("faults", "fail", "input is missing", try_number)
            airflow.wait_for_log("faults", "fail", "exited with code 3", try_number)

        assert airflow.wait_for_outcome("daily_report", "count") == ("success", 1)
        assert f"{LOGICAL_DATE} total: 499500" in airflow.read_log("daily_report", "total")
        assert f"{LOGICAL_DATE} count: 1000" in airflow.read_log("daily_report", "count")
    assert find_app(submitter, "daily-report-total-").get_object()["spec"]["ttlSecondsAfterFinished"] == 86400


def test_argo_lint_accepts_the_workflow():
    run_command(install_argo() / "argo", "lint", "--offline", "--strict", WORKFLOW_PATH)


def start_step_pod(kube, pod_name, workflow_uid, manifest=None):
    """Run the step's container as Argo's controller would, with `manifest` or the example's as its input."""
    spec = yaml.safe_load(WORKFLOW_PATH.read_text())["spec"]
    main_template, template = spec["templates"]
    arguments = main_template["steps"][0][0]["arguments"]
    # The longest name that the recipe allows.
    container = json.loads(
        json.dumps(template["container"])
        .replace("{{inputs.parameters.name}}", "step".ljust(26, "x"))
        .replace("{{workflow.uid}}", str(workflow_uid))
    )
    mount = {"name": "input", "mountPath": template["inputs"]["artifacts"][0]["path"], "subPath": "manifest"}
    header = {"apiVersion": "v1", "metadata": {"name": pod_name}}
    data = {"manifest": manifest or arguments["artifacts"][0]["raw"]["data"]}
    pod_spec = {
        "serviceAccountName": spec["serviceAccountName"],
        "restartPolicy": "Never",
        "containers": [{**container, "name": "main", "image": OPERATOR_IMAGE, "volumeMounts": [mount]}],
        "volumes": [{"name": "input", "configMap": {"name": pod_name}}],
    }
    kube.apply_objects(
        {**header, "kind": "ConfigMap", "data": data}, {**header, "kind": "Pod", "spec": pod_spec}
    )


def wait_for_exit_code(kube, pod_name):
    def get_termination():
        statuses = kube.get_object("pod", pod_name)["status"].get("containerStatuses")
        return statuses and statuses[0]["state"].get("terminated")

    return wait_until(get_termination, f"the exit of {pod_name}", timeout=180)["exitCode"]


def test_argo_step_fails_with_its_app_and_a_retry_replaces_the_app(submitter):
    workflow_uid = uuid.uuid4()

    start_step_pod(submitter, "try-1", workflow_uid, build_driver_only_manifest(FAILING_SCRIPT))
    assert wait_for_exit_code(submitter, "try-1") == 3
    assert "input is missing" in submitter.run_kubectl("logs", "try-1").stdout

    start_step_pod(submitter, "try-2", workflow_uid)
    assert wait_for_exit_code(submitter, "try-2") == 0
    assert "total: 499500" in submitter.run_kubectl("logs", "try-2").stdout
    assert find_app(submitter, "step").status["state"] == "Complete"


def test_argo_step_stops_its_app_on_sigterm(submitter):
    start_step_pod(submitter, "step", uuid.uuid4(), build_driver_only_manifest(BLOCKING_SCRIPT))
    wait_until(lambda: "script is blocked" in submitter.run_kubectl("logs", "step", check=False).stdout)

    submitter.run_kubectl("delete", "pod", "step")

    assert_killed(find_app(submitter, "step"))
