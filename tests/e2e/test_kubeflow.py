"""Kubeflow's SparkApplications on the cluster, with only their image changed.

The program of each manifest in `kubeflow/` asserts that the fields took effect in its own pods.
"""

import sys
from pathlib import Path

import pytest
import yaml

from sparkish.manifest.loader import dump_yaml
from tests.e2e.support.apps import App
from tests.e2e.support.kube import run_command
from tests.e2e.support.releases import EXECUTOR_IMAGE
from tests.polling import wait_until

MANIFEST_DIRECTORY = Path(__file__).parent / "kubeflow"


@pytest.fixture(autouse=True)
def create_job_objects(kube):
    """Create the programs and the other objects that the manifests refer to."""
    paths = [*MANIFEST_DIRECTORY.glob("*.py"), MANIFEST_DIRECTORY / "orders.txt"]
    objects = [
        ("ConfigMap", "jobs", {"data": {path.name: path.read_text() for path in paths}}),
        ("ConfigMap", "settings", {"data": {"STAGE": "production"}}),
        ("Secret", "database", {"stringData": {"reader": "read-only", "writer": "read-write"}}),
        ("Secret", "cloud.key", {"stringData": {"key.json": "{}"}}),
        ("ServiceAccount", "job-driver", {}),
        ("ServiceAccount", "job-executor", {}),
    ]
    kube.apply_objects(
        *(
            {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}
            for kind, name, fields in objects
        )
    )


def submit_manifest(kube, name, *options, image=EXECUTOR_IMAGE, **run_options):
    path = MANIFEST_DIRECTORY / f"{name}.yaml"
    return kube.run_sparkish("submit", f"--image={image}", *options, path, **run_options)


def get_main_container(app, role):
    return wait_until(lambda: app.list_pods(role), f"a pod of the {role}")[0]["spec"]["containers"][0]


def test_resources_identity_and_placement(kube, nodes):
    assert submit_manifest(kube, "resources").stdout == "verified\n"
    assert get_main_container(App(kube, "resources"), "driver")["imagePullPolicy"] == "Always"


@pytest.mark.slow
def test_variables_secrets_and_security_contexts(kube):
    assert submit_manifest(kube, "credentials").stdout == "verified\n"


@pytest.mark.slow
def test_dependencies_hadoop_settings_and_java_options(kube):
    result = submit_manifest(kube, "etl")

    assert result.stdout == "verified\n"
    assert "executor.javaOptions" in result.stderr


@pytest.mark.slow
def test_dynamic_allocation_ports_and_kubernetes_keys(kube, nodes):
    result = submit_manifest(kube, "elastic", "--detach")
    app = App(kube, "elastic")

    assert "spec.monitoring: dropped" in result.stderr
    for role, name, port in (("executor", "profiler", 8091), ("driver", "progress", 8090)):
        expected_ports = [{"name": name, "containerPort": port, "protocol": "TCP"}]
        assert get_main_container(app, role)["ports"] == expected_ports
    assert "verified" in app.wait_for_output().splitlines()


@pytest.mark.slow
def test_converted_app_is_retried_and_then_deleted(kube):
    command = (sys.executable, "-m", "sparkish", "convert", f"--image={EXECUTOR_IMAGE}")
    kube.run_kubectl(
        "apply", "-f", "-", stdin=run_command(*command, MANIFEST_DIRECTORY / "retry.yaml").stdout
    )

    # Prints the object as it was when the condition held, which is before its deletion.
    output = "jsonpath={.status.state} {.status.failures}"
    result = kube.run_kubectl("wait", "--for=condition=Finished", "--timeout=120s", "ska/retry", "-o", output)

    assert result.stdout == "Complete 1"
    wait_until(lambda: App(kube, "retry").get_object() is None, "the deletion of the app")


@pytest.mark.slow
@pytest.mark.parametrize(
    "missing_path",
    ["$(command -v python)", "$(python -c 'import sparkish; print(*sparkish.__path__)')"],
    ids=["python", "sparkish"],
)
def test_image_without_sparkish_fails_with_that_cause(kube, nodes, tmp_path, missing_path):
    image = f"{EXECUTOR_IMAGE}-incomplete"
    dockerfile = f"FROM {EXECUTOR_IMAGE}\nUSER 0\nRUN rm -r {missing_path}\nUSER 185\n"
    (tmp_path / "Dockerfile").write_text(dockerfile)
    nodes.build_image(image, tmp_path)

    result = submit_manifest(kube, "resources", image=image, check=False)

    assert result.returncode != 0
    assert "Sparkish installed" in result.stderr
    assert App(kube, "resources").wait_for_failure()["reason"] == "UnsupportedImage"


@pytest.mark.slow
@pytest.mark.parametrize("command", ["convert", "schedule"])
def test_scheduled_application_fires_and_its_run_completes(kube, tmp_path, command):
    app = yaml.safe_load((MANIFEST_DIRECTORY / "etl.yaml").read_text())
    spec = {"schedule": "@every 5s", "concurrencyPolicy": "Forbid", "template": app["spec"]}
    path = tmp_path / "schedule.yaml"
    path.write_text(dump_yaml([app | {"kind": "ScheduledSparkApplication", "spec": spec}]))

    if command == "convert":
        result = run_command(sys.executable, "-m", "sparkish", "convert", f"--image={EXECUTOR_IMAGE}", path)
        kube.run_kubectl("apply", "-f", "-", stdin=result.stdout)
    else:
        kube.run_sparkish("schedule", f"--image={EXECUTOR_IMAGE}", path)
    run, *_ = wait_until(lambda: kube.list_objects("sparkishapps"), "the first run")
    # A later run would delete this one, whose history limit is 1.
    kube.run_kubectl("patch", "sska/etl", "--type=merge", "-p", '{"spec": {"suspend": true}}')

    assert "verified" in App(kube, run["metadata"]["name"]).wait_for_output().splitlines()
