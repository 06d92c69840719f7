"""The CRD's validation by the API server, without an operator."""

import json

import pytest

from sparkish.manifest.loader import read_app
from sparkish.manifest.validation import validate_app
from tests.e2e.support.apps import App
from tests.e2e.support.kube import make_unique_name
from tests.unit.manifest.cases import INVALID, VALID

IMMUTABLE_FIELDS = {
    "source": {"source": "print(2)"},
    "arguments": {"arguments": ["a"]},
    "image": {"image": "other"},
    "imagePullPolicy": {"imagePullPolicy": "Always"},
    "deps": {"deps": {"pip": ["a"]}},
    "env": {"env": None},
    "sparkConf": {"sparkConf": {"a": "b"}},
    "volumes": {"volumes": [{"name": "a", "hostPath": {"path": "/b"}}]},
    "driver": {"driver": {"cores": 0.5}},
    "executor.cores": {"executor": {"cores": 0.5}},
    "executor.coreRequest": {"executor": {"coreRequest": "250m"}},
    "executor.coreLimit": {"executor": {"coreLimit": 1}},
    "executor.memory": {"executor": {"memory": "2Gi"}},
    "executor.template": {"executor": {"template": {"spec": {"hostname": "a"}}}},
    "dynamicAllocation.enabled": {"dynamicAllocation": {"enabled": True}},
}


@pytest.fixture
def unwatched_namespace(cluster):
    kube = cluster.with_namespace(make_unique_name("e2e"))
    kube.create_namespaces(kube.namespace)
    yield kube
    kube.delete_namespaces(kube.namespace)


@pytest.fixture
def app(unwatched_namespace):
    volumes = [{"name": "a", "hostPath": {"path": "/a"}}]
    return App.submit(unwatched_namespace, "print(1)", env=[{"name": "A"}], volumes=volumes)


def test_valid_manifest_gets_the_same_defaults_from_the_api_server_and_sparkish_run(
    unwatched_namespace, tmp_path
):
    path = tmp_path / "app.yaml"
    for text in VALID:
        path.write_text(text)
        stored_app = json.loads(
            unwatched_namespace.run_kubectl("apply", "--dry-run=server", "-o=json", "-f", path).stdout
        )
        assert stored_app["spec"] == validate_app(read_app(str(path))[0])["spec"]


def test_invalid_manifest_is_rejected_by_the_api_server_for_the_same_field(unwatched_namespace):
    for text, field in INVALID:
        result = unwatched_namespace.run_kubectl(
            "apply", "--dry-run=server", "-f", "-", stdin=text, check=False
        )
        assert result.returncode == 1, text
        assert field in result.stderr, text


def test_immutable_fields_are_editable_only_while_suspended(app):
    for field, patch in IMMUTABLE_FIELDS.items():
        assert f"spec.{field}: Forbidden" in app.patch_spec(check=False, **patch).stderr
    app.patch_spec(suspend=True)
    for patch in IMMUTABLE_FIELDS.values():
        app.patch_spec(**patch)


def test_finished_app_cannot_be_suspended(app):
    status_patch = json.dumps({"status": {"completionTime": "2030-01-01T00:00:00Z"}})
    app.kube.run_kubectl(
        "patch", "sparkishapp/app", "--subresource=status", "--type=merge", "-p", status_patch
    )
    assert "spec.suspend: Forbidden" in app.patch_spec(check=False, suspend=True).stderr
    app.patch_spec(ttlSecondsAfterFinished=5)


def test_counts_and_timeouts_are_editable_while_running(app):
    app.patch_spec(backoffLimit=2, activeDeadlineSeconds=9, ttlSecondsAfterFinished=0, startTimeoutSeconds=5)
    app.patch_spec(dynamicAllocation={"minExecutors": 1, "maxExecutors": 4})
    app.kube.run_kubectl("scale", "sparkishapp/app", "--replicas=7")
    assert app.get_object()["spec"]["executor"]["instances"] == 7
    assert app.kube.run_kubectl("scale", "sparkishapp/app", "--replicas=10001", check=False).returncode == 1
