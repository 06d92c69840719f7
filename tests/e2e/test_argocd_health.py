"""The Argo CD health checks, evaluated by `argocd` on objects that the operator has written."""

import json

import pytest

from tests.checkout import ROOT
from tests.e2e.support.apps import build_manifest
from tests.e2e.support.kube import find_condition, run_command
from tests.e2e.support.tools import install_argo
from tests.polling import wait_until

pytestmark = pytest.mark.slow

HEALTH_CHECKS_PATH = ROOT / "examples" / "orchestration" / "argocd-health.yaml"
UNOBSERVED = ("Progressing", "Waiting for the operator to observe the spec")
GATED_DRIVER = {"template": {"spec": {"schedulingGates": [{"name": "example.com/gate"}]}}}
# The script and the spec that lead to a state, and the expected health and start of the message.
APP_CASES = {
    "Retrying": ("raise SystemExit(3)", {"backoffLimit": 100}, "Progressing", "Retrying: Attempt"),
    "Queued": ("pass", {"driver": GATED_DRIVER}, "Progressing", "SchedulingGated: "),
    "Starting": ("pass", {"driver": {"cores": 4000}}, "Progressing", ""),
    "Running": ("import signal; signal.pause()", {}, "Progressing", "Running: "),
    "Suspended": ("pass", {"suspend": True}, "Suspended", "Suspended: "),
    "Complete": ("pass", {}, "Healthy", "Succeeded: "),
    "Failed": ("raise ValueError('bad row')", {}, "Degraded", "UncaughtException: "),
}


@pytest.fixture
def assess_health(kube, tmp_path):
    """A function that returns the health status and the message of an object."""

    def assess_health(kubernetes_object):
        path = tmp_path / "object.json"
        path.write_text(json.dumps(kubernetes_object))
        command = (
            "admin",
            "settings",
            "resource-overrides",
            "health",
            "--argocd-cm-path",
            HEALTH_CHECKS_PATH,
        )
        output = run_command(install_argo() / "argocd", *command, path, env=kube.environment).stdout
        status, message = output.partition("STATUS: ")[2].split("\nMESSAGE: ")
        return status, message.strip()

    return assess_health


def create_object(kube, manifest):
    return json.loads(kube.run_kubectl("create", "-f", "-", "-o", "json", stdin=json.dumps(manifest)).stdout)


def patch_spec(kube, kind, name, **spec):
    """Return the patched object, whose status is still that of the previous generation."""
    arguments = ("patch", kind, name, "--type=merge", "-p", json.dumps({"spec": spec}), "-o", "json")
    return json.loads(kube.run_kubectl(*arguments).stdout)


def wait_for_object(kube, kind, name, condition=bool):
    """Return the object once its status is current and satisfies `condition`."""

    def get_matching_object():
        item = kube.get_object(kind, name)
        status = item.get("status", {})
        return status.get("observedGeneration") == item["metadata"]["generation"] and condition(item) and item

    return wait_until(get_matching_object, f"the status of {name}")


def test_health_of_an_app_in_every_state(kube, assess_health):
    for state, (script, spec, _, _) in APP_CASES.items():
        app = create_object(kube, build_manifest(script, state.lower(), executor={"instances": 0}, **spec))
    assert assess_health(app) == UNOBSERVED

    for state, (_, _, expected_status, expected_prefix) in APP_CASES.items():
        app = wait_for_object(
            kube, "ska", state.lower(), lambda app, state=state: app["status"]["state"] == state
        )
        status, message = assess_health(app)
        assert status == expected_status, state
        assert message.startswith(expected_prefix)
        assert message.endswith(find_condition(app, "Finished")["message"])

    assert assess_health(patch_spec(kube, "ska", "suspended", suspend=False)) == UNOBSERVED
    # An edit of a finished app must not leave it Progressing.
    assert assess_health(patch_spec(kube, "ska", "complete", ttlSecondsAfterFinished=3600)) == UNOBSERVED
    assert assess_health(wait_for_object(kube, "ska", "complete"))[0] == "Healthy"


def test_health_of_a_schedule_in_every_state(kube, assess_health):
    app = build_manifest("raise SystemExit(3)", executor={"instances": 0})
    spec = {"schedule": "@every 2s", "concurrencyPolicy": "Forbid", "appTemplate": {"spec": app["spec"]}}
    assert (
        assess_health(create_object(kube, {**app, "kind": "ScheduledSparkishApp", "spec": spec}))
        == UNOBSERVED
    )

    failed_schedule = wait_for_object(kube, "sska", "app", lambda item: "lastFailedTime" in item["status"])
    assert assess_health(failed_schedule)[0] == "Healthy"

    for patch, expected_status in (
        ({"suspend": True}, "Suspended"),
        ({"suspend": False, "schedule": "99 2 * * *"}, "Degraded"),
        ({"schedule": "@yearly"}, "Healthy"),
    ):
        assert assess_health(patch_spec(kube, "sska", "app", **patch)) == UNOBSERVED
        schedule = wait_for_object(kube, "sska", "app")
        status, message = assess_health(schedule)
        assert status == expected_status
        assert message.startswith(find_condition(schedule, "Ready")["reason"])
