"""The conditions and timeouts of an app whose pods install packages or download files."""

import pytest

from sparkish.wire import manager
from tests.unit.controller.harness import AppHarness

DEPENDENCIES = {
    "pip": ["scikit-learn", "tools @ git+https://token@example.com/tools@v1"],
    "files": ["https://user:password@example.com/a.csv?signature=1", "/in/the/image", "local:///too"],
}
PACKAGES = "scikit-learn, tools @ git+https://example.com/tools@v1"


@pytest.mark.parametrize(
    ("step", "reason", "message"),
    [
        ("pip", "InstallingPackages", f"Installing packages in the driver pod: {PACKAGES}."),
        (
            "download",
            "DownloadingDependencies",
            "Downloading dependencies in the driver pod: https://example.com/a.csv.",
        ),
    ],
)
def test_step_of_the_driver_is_reported_and_named_by_the_start_timeout(step, reason, message):
    harness = AppHarness(deps=DEPENDENCIES, startTimeoutSeconds=10).create_pods()
    unschedulable = {"type": "PodScheduled", "status": "False", "message": "Insufficient cpu"}
    harness.executor_pods[1]["status"] = {"conditions": [unschedulable]}
    harness.preparation_steps[harness.driver_pod["metadata"]["name"]] = step

    assert (harness.reconcile_app().get_reason(), harness.get_message()) == (reason, message)
    assert (harness.get_reason("DriverReady"), harness.get_reason("ExecutorsReady")) == (
        reason,
        "Unschedulable",
    )
    assert harness.reconcile_app(after_seconds=10).get_reason() == "StartTimeout"
    assert f"{message} Increase spec.startTimeoutSeconds" in harness.get_message()


def test_copying_local_files_is_not_reported_as_a_download():
    harness = AppHarness(deps={"files": ["/in/the/image"]}).create_pods()
    harness.preparation_steps[harness.driver_pod["metadata"]["name"]] = "download"

    assert harness.reconcile_app().get_reason() == "Starting"


@pytest.mark.parametrize("ready_count", [0, 1])
def test_installation_in_executors_is_the_summary_only_while_none_is_ready(ready_count):
    harness = AppHarness(deps=DEPENDENCIES, startTimeoutSeconds=100).start_app()
    harness.driver_session.progress = manager.Progress(jobs_active=1, executors_ready=ready_count)
    harness.preparation_steps[harness.executor_pods[1]["metadata"]["name"]] = "pip"
    message = f"Installing packages in the executor pods: {PACKAGES}."

    assert harness.reconcile_app().reconcile_app(after_seconds=99).get_message("ExecutorsReady") == message
    assert harness.get_reason() == ("Running" if ready_count else "InstallingPackages")
    assert harness.reconcile_app(after_seconds=1).get_reason() == (
        "Running" if ready_count else "StartTimeout"
    )
    assert (message in harness.get_message()) == (not ready_count)
