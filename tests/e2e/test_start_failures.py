"""An app that cannot start reports the reason, starts once the cause is removed, and otherwise times out."""

import pytest

from tests.e2e.support.apps import ONE_EXECUTOR, SUM_SCRIPT, App, build_manifest, wait_until_all_finished
from tests.e2e.support.releases import REGISTRY
from tests.polling import wait_until

MISSING_IMAGE = f"{REGISTRY}/sparkish-executor:no-such-tag"


def build_mount_spec(**source):
    return {
        "volumes": [{"name": "input", **source}],
        "volumeMounts": [{"name": "input", "mountPath": "/input"}],
    }


def test_missing_image_or_claim_is_reported_until_the_start_timeout_stops_the_pods(kube):
    template = {"spec": {"containers": [{"name": "executor", "image": MISSING_IMAGE}]}}
    cases = {
        "driver-image": ({"image": MISSING_IMAGE}, "DriverReady", "ImagePullFailed", "no-such-tag"),
        "executor-image": (
            {"executor": {"instances": 1, "template": template}},
            "ExecutorsReady",
            "ImagePullFailed",
            "no-such-tag",
        ),
        "claim": (
            build_mount_spec(persistentVolumeClaim={"claimName": "absent"}),
            "DriverReady",
            "VolumeUnavailable",
            '"absent" not found',
        ),
        "size": ({"driver": {"cores": 4000}}, "DriverReady", "Unschedulable", "spec.driver.cores"),
    }
    kube.apply_objects(*(build_manifest(SUM_SCRIPT, name, **case[0]) for name, case in cases.items()))

    for name, (_, condition_type, reason, expected_text) in cases.items():
        app = App(kube, name)
        message = app.wait_for_reason(condition_type, reason)["message"]
        assert expected_text in message
        assert f"{name}-{app.get_object()['metadata']['uid'][:8]}" in message
        app.patch_spec(startTimeoutSeconds=1)
        failure = app.wait_for_failure()
        assert failure["reason"] == "StartTimeout"
        assert reason in failure["message"]

    def are_all_pods_terminated():
        return all(pod["status"]["phase"] == "Failed" for pod in kube.list_objects("pods"))

    wait_until(are_all_pods_terminated, "the pods to terminate")


@pytest.mark.slow
def test_missing_secret_is_reported_and_the_app_runs_once_it_exists(kube):
    env_from_spec = {"envFrom": [{"secretRef": {"name": "late"}}]}
    volume_app = App.submit(
        kube, SUM_SCRIPT, "mounted", executor=ONE_EXECUTOR, **build_mount_spec(secret={"secretName": "late"})
    )
    env_app = App.submit(kube, SUM_SCRIPT, "in-env", executor=ONE_EXECUTOR, **env_from_spec)

    assert '"late" not found' in volume_app.wait_for_reason("DriverReady", "VolumeUnavailable")["message"]
    assert '"late" not found' in env_app.wait_for_reason("DriverReady", "ContainerConfigError")["message"]
    kube.run_kubectl("create", "secret", "generic", "late", "--from-literal=KEY=value")

    assert "4950" in volume_app.wait_for_output()
    assert "4950" in env_app.wait_for_output()


def test_quota_rejection_is_reported_and_the_app_runs_once_the_quota_allows(kube):
    kube.set_quota({"limits.cpu": "10"})
    no_limit_app = App.submit(kube, SUM_SCRIPT, "no-limit", driver={"coreLimit": 1})
    assert (
        "spec.executor.coreLimit"
        in no_limit_app.wait_for_reason("ExecutorsReady", "QuotaNeedsLimits")["message"]
    )
    kube.run_kubectl("delete", "sparkishapp", no_limit_app.name, "--cascade=foreground")

    kube.run_kubectl("delete", "quota", "limits")
    kube.set_quota({"pods": "1"})
    app = App.submit(kube, SUM_SCRIPT, executor=ONE_EXECUTOR)
    assert "exceeded quota: limits" in app.wait_for_reason("ExecutorsReady", "QuotaExceeded")["message"]
    wait_until(lambda: "exceeded quota" in kube.run_kubectl("events", "--for", "sparkishapp/app").stdout)
    assert app.status["state"] == "Starting"
    kube.set_quota({"pods": "2"})

    assert "4950" in app.wait_for_output()


@pytest.mark.slow
def test_limit_range_default_below_the_request_is_reported_until_it_is_removed(kube):
    limits = [{"type": "Container", "default": {"cpu": "20m"}}]
    kube.apply_objects(
        {
            "apiVersion": "v1",
            "kind": "LimitRange",
            "metadata": {"name": "small-cpu"},
            "spec": {"limits": limits},
        }
    )
    core_limit = {"coreLimit": 1}
    limited_app = App.submit(
        kube, SUM_SCRIPT, "limited", driver=core_limit, executor=ONE_EXECUTOR | core_limit
    )
    assert "4950" in limited_app.wait_for_output()

    executor_app = App.submit(kube, SUM_SCRIPT, "executor", driver=core_limit, executor=ONE_EXECUTOR)
    driver_app = App.submit(kube, SUM_SCRIPT, "driver", executor=ONE_EXECUTOR | core_limit)
    for app, condition_type in ((driver_app, "DriverReady"), (executor_app, "ExecutorsReady")):
        message = app.wait_for_reason(condition_type, "LimitRangeConflict")["message"]
        assert f"spec.{app.name}.coreLimit" in message
        assert "LimitRange" in message
    kube.run_kubectl("delete", "limitrange", "small-cpu")

    assert "4950" in driver_app.wait_for_output()
    assert "4950" in executor_app.wait_for_output()


@pytest.mark.parametrize("app_count", [5, pytest.param(10, marks=pytest.mark.slow)])
def test_apps_that_compete_for_four_pods_are_queued_and_all_complete(kube, app_count):
    kube.set_quota({"pods": "4"})

    kube.apply_objects(*(build_manifest(SUM_SCRIPT, f"app-{n}") for n in range(app_count)))

    last_app = App(kube, f"app-{app_count - 1}")
    assert "in the queue" in last_app.wait_for_reason("Finished", "WaitingForTurn")["message"]
    statuses = [app["status"] for app in wait_until_all_finished(kube, app_count)]
    assert {(status["state"], status["attempt"]["number"]) for status in statuses} == {("Complete", 1)}


def test_invalid_template_or_missing_service_account_is_reported(kube):
    invalid_template_app = App.submit(
        kube, SUM_SCRIPT, "misspelt", driver={"template": {"spec": {"hostnmae": "x"}}}
    )
    missing_account_app = App.submit(kube, SUM_SCRIPT, "account", serviceAccount="nobody")

    failure = invalid_template_app.wait_for_failure()
    assert failure["reason"] == "InvalidSpec"
    assert "hostnmae" in failure["message"]
    assert (
        "spec.serviceAccount" in missing_account_app.wait_for_reason("DriverReady", "PodRefused")["message"]
    )


def test_image_with_a_newer_protocol_fails_the_app_with_its_version(kube):
    override_source = "import sparkish.wire.manager as manager; manager.PROTOCOL_VERSION = 99"
    kube.run_kubectl("create", "configmap", "newer", f"--from-literal=sitecustomize.py={override_source}")
    app = App.submit(
        kube,
        "print('ran')",
        env=[{"name": "PYTHONPATH", "value": "/input"}],
        executor=ONE_EXECUTOR,
        **build_mount_spec(configMap={"name": "newer"}),
    )

    failure = app.wait_for_failure()

    assert failure["reason"] == "UnsupportedImage"
    assert "protocol 99" in failure["message"]
    assert "ran" not in app.read_logs().splitlines()
