"""What the conditions and `submit` say while pods install packages or download files."""

import subprocess
import sys

import pytest

from tests.e2e.support.apps import ONE_EXECUTOR, SUM_SCRIPT, App
from tests.e2e.support.releases import EXECUTOR_IMAGE
from tests.e2e.support.wheels import write_wheel

# pip imports this module at start-up, and waits until the test has created the file for its pod's role.
BLOCK_PIP = """
import os, sys, time

role = "executor" if "SPARKISH_EXECUTOR_ID" in os.environ else "driver"
while "pip" in sys.orig_argv and not os.path.exists(f"/shared/{role}"):
    time.sleep(0.1)
"""
PIP_ENVIRONMENT = {"PYTHONPATH": "/shared", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/shared"}

pytestmark = pytest.mark.slow


def submit_with_blocked_pip(kube, shared_directory):
    directory, volume_spec = shared_directory
    write_wheel(directory)
    (directory / "sitecustomize.py").write_text(BLOCK_PIP)
    env = [{"name": name, "value": value} for name, value in PIP_ENVIRONMENT.items()]
    return App.submit(
        kube, SUM_SCRIPT, executor=ONE_EXECUTOR, deps={"pip": ["greeting"]}, env=env, **volume_spec
    )


def test_installation_is_reported_for_the_driver_and_then_for_the_executors(kube, shared_directory):
    app = submit_with_blocked_pip(kube, shared_directory)
    command = [sys.executable, "-m", "sparkish", "logs", *kube.flags, "-f", "app"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as follower:
        try:
            for role, subject in (("driver", "driver pod"), ("executor", "executor pods")):
                expected = f"InstallingPackages: Installing packages in the {subject}: greeting.\n"
                assert expected in iter(follower.stderr.readline, "")
                (shared_directory[0] / role).touch()
            assert "4950" in app.wait_for_output()
        finally:
            follower.kill()


def test_timeout_during_a_download_names_it(kube):
    # The sidecar accepts the driver's connection, and never responds.
    listen = "import socket, time; server = socket.create_server(('127.0.0.1', 8000)); time.sleep(600)"
    sidecar = {"name": "server", "image": EXECUTOR_IMAGE, "command": ["python", "-c", listen]}
    sidecar["startupProbe"] = {
        "exec": {"command": ["python", "-c", "import socket; socket.create_connection(('127.0.0.1', 8000))"]},
        "periodSeconds": 1,
        "timeoutSeconds": 10,
        "failureThreshold": 60,
    }
    template = {"spec": {"containers": [sidecar], "terminationGracePeriodSeconds": 1}}
    url = "http://127.0.0.1:8000/table.csv"
    app = App.submit(
        kube,
        "pass",
        driver={"template": template},
        executor=ONE_EXECUTOR,
        deps={"files": [f"{url}?key=secret"]},
    )
    app.wait_for_reason("Finished", "DownloadingDependencies")

    app.patch_spec(startTimeoutSeconds=1)

    finished = app.wait_for_failure()
    assert finished["reason"] == "StartTimeout"
    assert f"Downloading dependencies in the driver pod: {url}. Increase" in finished["message"]
