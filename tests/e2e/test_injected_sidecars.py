"""A plain sidecar that a webhook injects, as Linkerd does, never exits and so keeps its pod running."""

import pytest

from tests.e2e.support.apps import ONE_EXECUTOR, SUM_SCRIPT, App
from tests.e2e.support.releases import EXECUTOR_IMAGE
from tests.e2e.support.webhooks import INJECTION_LABELS, run_pod_webhook
from tests.polling import wait_until

PROXY = {
    "name": "proxy",
    "image": EXECUTOR_IMAGE,
    "command": ["sh", "-c", "trap exit TERM; sleep inf & wait"],
}
INJECTED_ROLE = {"template": {"metadata": {"labels": INJECTION_LABELS}}}


@pytest.mark.slow
@pytest.mark.usefixtures("nodes")
def test_finished_driver_with_an_injected_sidecar_releases_its_quota_and_keeps_its_log(kube, tmp_path):
    kube.set_quota({"pods": "6"})
    # Linkerd inserts its proxy as the first container.
    with run_pod_webhook(kube, tmp_path, [{"op": "add", "path": "/spec/containers/0", "value": PROXY}]):
        plain_app = App.submit(kube, SUM_SCRIPT, "plain", executor=ONE_EXECUTOR)
        injected_spec = {"driver": INJECTED_ROLE, "executor": INJECTED_ROLE | ONE_EXECUTOR}
        succeeding_app = App.submit(kube, SUM_SCRIPT, "succeeding", **injected_spec)
        failing_app = App.submit(kube, f"{SUM_SCRIPT}\nraise SystemExit(3)", "failing", **injected_spec)
        driver_pod = wait_until(lambda: succeeding_app.list_pods("driver"), "the driver pod")[0]
        assert [container["name"] for container in driver_pod["spec"]["containers"]] == ["proxy", "driver"]

        assert "4950" in plain_app.wait_for_output()
        succeeding_app.wait_for_state("Complete")
        assert "code 3" in failing_app.wait_for_failure()["message"]

    def list_app_names():
        children = kube.list_objects("jobs,pods")
        return [child["metadata"]["labels"]["sparkish.io/app-name"] for child in children]

    # The timeout is below the 60 s after which any ended attempt's driver is deleted.
    wait_until(lambda: list_app_names() == ["plain", "plain"], "only the plain Job and pod to remain", 45)
    wait_until(lambda: kube.get_object("quota", "limits")["status"]["used"] == {"pods": "0"}, "a free quota")
    for app in (plain_app, succeeding_app, failing_app):
        assert "4950" in kube.run_sparkish("logs", app.name).stdout
    assert (succeeding_app.status["state"], failing_app.status["state"]) == ("Complete", "Failed")
