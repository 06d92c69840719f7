"""`sparkish kill`, `kill_app` and the kill annotation, with a real operator and kubelet."""

import json
import subprocess
import sys

import pytest

from sparkish.cli.kube.client import ClusterClient
from sparkish.cli.kube.kill import kill_app
from tests.e2e.support.apps import ONE_EXECUTOR, App, build_manifest, wait_until_children_deleted
from tests.e2e.support.driver_scripts import PAUSING_SCRIPT, build_script, wait_until_paused
from tests.e2e.test_released_images import RELEASE_TAG, released_checkout  # noqa: F401
from tests.polling import wait_until

SAVE_WITH_A_BLOCKED_TASK = """
    import signal

    def handle_sigterm(*_):
        print("cleaning up")
        os._exit(0)

    def block_last_partition(row):
        if row == 3:
            pause_at("last-task")
        return row

    signal.signal(signal.SIGTERM, handle_sigterm)
    SparkContext().range(4, numSlices=4).map(block_last_partition).saveAsTextFile("/shared/output")
    """


def test_killed_app_keeps_its_status_and_log_and_commits_no_output(kube, shared_directory):
    directory, volume_spec = shared_directory
    source = build_script(SAVE_WITH_A_BLOCKED_TASK)
    app = App.submit(kube, source, executor=ONE_EXECUTOR, backoffLimit=3, **volume_spec)
    App.submit(kube, "pass", "suspended", suspend=True)
    command = [sys.executable, "-m", "sparkish", "logs", *kube.flags, "-f", "app"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as follower:
        try:
            wait_until_paused(app, "last-task")
            result = kube.run_sparkish("kill", "app", "missing", "suspended", check=False)
            assert [pod["status"]["phase"] for pod in app.list_pods()] in (["Failed"], ["Succeeded"])
            stdout, stderr = follower.communicate(timeout=60)
        finally:
            follower.kill()

    assert (result.stdout, result.returncode) == ("app was killed.\nsuspended was killed.\n", 1)
    assert "There is no SparkishApp missing" in result.stderr
    assert (follower.returncode, "cleaning up" in stdout) == (1, True)
    assert "app failed. Killed: The app was killed by sparkish kill (" in stderr
    assert (app.status["state"], app.status["attempt"]["number"]) == ("Failed", 1)
    (staged_name, *other_names) = (path.name for path in (directory / "output").iterdir())
    assert all(name.startswith("_temporary") for name in (staged_name, *other_names))
    wait_until(lambda: kube.list_objects("configmaps", "sparkish.io/app-name=app"), "the archived log")
    kube.run_kubectl("delete", "pod", app.status["driverPod"])
    assert "cleaning up" in kube.run_sparkish("logs", "app").stdout
    rows = [line.split()[:3] for line in kube.run_sparkish("list", "--state=failed").stdout.splitlines()]
    assert rows[1:] == [["app", "Failed", "Killed"], ["suspended", "Failed", "Killed"]]


@pytest.mark.slow
def test_kill_ends_apps_that_are_retrying_unschedulable_or_queued(kube):
    retrying = App.submit(kube, "print('ran'); 1 / 0", "retrying", executor=ONE_EXECUTOR, backoffLimit=20)
    unschedulable = App.submit(kube, "pass", "unschedulable", nodeSelector={"missing": "label"})
    unschedulable.wait_for_reason("Finished", "Unschedulable")
    # The backoff after a third failure is 8 s.
    wait_until(lambda: retrying.status.get("failures", 0) >= 3, "the third failure")
    kube.run_sparkish("kill", "retrying", "unschedulable")
    assert "ran" in kube.run_sparkish("logs", "retrying").stdout
    assert unschedulable.list_pods() == []

    kube.run_kubectl("create", "quota", "pods", "--hard=pods=2")
    running = App.submit(kube, PAUSING_SCRIPT, "running", executor=ONE_EXECUTOR)
    wait_until_paused(running, "running")
    blocked, queued, last = (App.submit(kube, "pass", name, executor=ONE_EXECUTOR) for name in "abc")
    last.wait_for_state("Queued")
    kube.run_sparkish("kill", blocked.name, queued.name, running.name)

    # The killed apps release their positions in the queue, and the stopped driver releases its quota.
    last.wait_for_output()
    for app in (retrying, unschedulable, running, blocked, queued):
        assert app.wait_for_failure()["reason"] == "Killed"


@pytest.mark.slow
def test_kubectl_can_kill_an_app_and_a_copy_of_its_manifest_runs(kube):
    app = App.submit(kube, "print('ran')", executor=ONE_EXECUTOR, suspend=True)
    killed_app = app.get_object()
    kube.run_kubectl("annotate", "sparkishapp/app", f"sparkish.io/kill={killed_app['metadata']['uid']}")
    assert app.wait_for_failure()["message"] == "The app was killed by the annotation sparkish.io/kill."

    manifest = build_manifest("print('ran')", executor=ONE_EXECUTOR)
    manifest["metadata"]["annotations"] = app.get_object()["metadata"]["annotations"]
    kube.run_kubectl("replace", "--force", "-f", "-", stdin=json.dumps(manifest))
    # A late request for the deleted app must not reach its replacement.
    kill_app(ClusterClient(kube.kubeconfig, None, kube.namespace), killed_app)

    assert app.get_object()["metadata"]["annotations"]["sparkish.io/kill"] == killed_app["metadata"]["uid"]
    assert "ran" in app.wait_for_output()
    assert kube.run_sparkish("kill", "app").stdout == "app had already finished, with the reason Succeeded.\n"


@pytest.mark.slow
def test_caller_without_patch_deletes_the_app_unless_it_ran_sparkish_kill(kube, tmp_path):
    app = App.submit(kube, PAUSING_SCRIPT, executor=ONE_EXECUTOR)
    kube.run_kubectl("create", "serviceaccount", "caller")
    kube.run_kubectl("create", "role", "caller", "--verb=create,get,watch,delete", "--resource=sparkishapps")
    kube.run_kubectl(
        "create", "rolebinding", "caller", "--role=caller", f"--serviceaccount={kube.namespace}:caller"
    )
    config = json.loads(kube.run_kubectl("config", "view", "--flatten", "--minify", "-o", "json").stdout)
    config["users"][0]["user"] = {"token": kube.run_kubectl("create", "token", "caller").stdout.strip()}
    config_path = tmp_path / "config"
    config_path.write_text(json.dumps(config))
    wait_until_paused(app, "running")

    result = kube.run_sparkish("kill", "--kubeconfig", config_path, "app", check=False)
    assert (result.returncode, "cannot patch" in result.stderr, app.status["state"]) == (1, True, "Running")
    kill_app(ClusterClient(str(config_path), None, kube.namespace), app.get_object())

    assert app.get_object() is None
    wait_until_children_deleted(kube)


@pytest.mark.slow
def test_request_is_carried_out_when_the_operator_returns(release):
    app = App.submit(release.apps, PAUSING_SCRIPT, executor=ONE_EXECUTOR)
    wait_until_paused(app, "running")
    release.scale_operator(0)

    result = release.apps.run_sparkish("kill", "--timeout=1", "app", check=False)
    assert (result.returncode, "kubectl delete sparkishapp app" in result.stderr) == (1, True)
    assert "Requested by sparkish kill" in release.apps.run_sparkish("status", "app").stdout
    release.scale_operator(1)

    assert app.wait_for_failure()["reason"] == "Killed"
    assert "paused at running" in release.apps.run_sparkish("logs", "app").stdout


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_released_operator_stops_the_pods_by_suspending_the_app(new_release, released_checkout):  # noqa: F811
    released_tags = {"image.tag": RELEASE_TAG, "executorImage.tag": RELEASE_TAG}
    new_release.install_chart(released_tags, chart=released_checkout / "charts" / "sparkish")
    app = App.submit(new_release.apps, PAUSING_SCRIPT, executor=ONE_EXECUTOR)
    wait_until_paused(app, "running")

    assert new_release.apps.run_sparkish("kill", "app").stdout == "app is suspended.\n"

    assert all(pod["status"]["phase"] in ("Failed", "Succeeded") for pod in app.list_pods())
    follower = new_release.apps.run_sparkish("logs", "-f", "app", check=False)
    assert (follower.returncode, "app was killed by sparkish kill" in follower.stderr) == (1, True)
