"""An app's output survives cut connections to the API server, and the deletion of its driver pod."""

import subprocess
import sys

import pytest

from tests.e2e.support.api_proxy import serve_api_proxy
from tests.e2e.support.apps import App
from tests.e2e.support.driver_scripts import build_script, resume_script, wait_until_paused
from tests.polling import wait_until

COUNT_UNTIL_STOPPED = """
    import os, time
    count = 0
    while not os.path.exists("/tmp/stop"):
        print(count)
        count += 1
        time.sleep(0.005)
    print("total", count)
"""


def finish_app_and_delete_its_pod(kube, source):
    """Run `source`, and then force-delete the driver pod, as the pod garbage collector does."""
    app = App.submit(kube, source, executor={"instances": 1})
    app.wait_for_condition("Finished")
    wait_until(lambda: kube.list_objects("configmaps", "sparkish.io/app-name=app"), "the archived log")
    kube.run_kubectl("delete", "pod", app.status["driverPod"], "--force", "--grace-period=0")


def test_logs_prints_the_output_and_exit_code_of_a_deleted_pod(kube):
    finish_app_and_delete_its_pod(kube, "print('é')\nprint('no newline', end='')\nraise SystemExit(7)")
    assert kube.run_sparkish("logs", "app").stdout == "é\nno newline"
    result = kube.run_sparkish("logs", "-f", "app", check=False)
    assert (result.stdout, result.returncode) == ("é\nno newline", 7)


@pytest.mark.slow
@pytest.mark.parametrize("cleanup_seconds", [None, 2])
def test_logs_prints_the_last_output_of_an_evicted_driver(kube, cleanup_seconds):
    handler = f"""
        import signal

        def handle_sigterm(*_):
            time.sleep({cleanup_seconds})
            print("cleaned up")
            os._exit(1)

        if {cleanup_seconds}:
            signal.signal(signal.SIGTERM, handle_sigterm)
        pause_at("never")
        """
    app = App.submit(kube, build_script(handler), executor={"instances": 1})
    wait_until_paused(app, "never")

    kube.evict_pod(app.status["driverPod"])

    assert app.wait_for_failure()["reason"] == "DriverLost"
    wait_until(lambda: not app.list_pods("driver"), "the deletion of the driver pod")
    wait_until(lambda: kube.list_objects("configmaps", "sparkish.io/app-name=app"), "the archived log")
    expected = "paused at never\n" + ("cleaned up\n" if cleanup_seconds else "")
    assert kube.run_sparkish("logs", "app").stdout == expected


@pytest.mark.slow
def test_logs_explains_a_log_that_is_empty_after_its_rotation(kube):
    source = build_script("for _ in range(11_000): print('x' * 1000)\ntime.sleep(600)")
    app = App.submit(kube, source, executor={"instances": 1})
    app.wait_for_condition("DriverReady")

    def is_rotation_reported():
        result = kube.run_sparkish("logs", "app")
        return not result.stdout and "has rotated the log" in result.stderr

    wait_until(
        lambda: kube.run_kubectl("logs", "--tail=1", app.status["driverPod"], check=False).stdout, "output"
    )
    wait_until(is_rotation_reported, "the rotation")


@pytest.mark.slow
def test_follow_exits_with_the_scripts_code_although_the_ttl_is_zero(kube):
    source = build_script("pause_at('exit')\nsys.exit(7)")
    app = App.submit(kube, source, executor={"instances": 1}, ttlSecondsAfterFinished=0)
    command = [sys.executable, "-m", "sparkish", "logs", *kube.flags, "-f", "app"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert follower.stdout.readline() == "paused at exit\n"
            resume_script(app, "exit", check=False)
            assert follower.wait(timeout=60) == 7
        finally:
            follower.kill()


@pytest.mark.slow
def test_logs_prints_the_end_of_a_long_log_of_a_deleted_pod(kube):
    finish_app_and_delete_its_pod(kube, "print('x' * 1_000_000)\nfor n in range(50_000): print(n)")
    result = kube.run_sparkish("logs", "app")
    numbers = list(map(int, result.stdout.split()))
    assert len(numbers) > 1000 and numbers == list(range(numbers[0], 50_000))
    assert "its archive has only its end" in result.stderr
    assert "part of its output may be missing" in kube.run_sparkish("logs", "-f", "app").stderr


@pytest.mark.parametrize(
    "cut_modes", [["close", "reset"], pytest.param(["drop"], marks=pytest.mark.slow)], ids="-".join
)
def test_followed_output_is_complete_although_connections_are_cut(kube, tmp_path, cut_modes):
    app = App.submit(kube, COUNT_UNTIL_STOPPED, executor={"instances": 1})
    command = [sys.executable, "-m", "sparkish", "logs", "-f", "app", "-n", kube.namespace]
    output_path = tmp_path / "output"

    def wait_for_new_output():
        expected_size = output_path.stat().st_size + 500
        wait_until(lambda: output_path.stat().st_size > expected_size, "more output")

    with serve_api_proxy(kube, tmp_path / "config") as proxy, output_path.open("wb") as output:
        process = subprocess.Popen([*command, "--kubeconfig", tmp_path / "config"], stdout=output)
        try:
            for mode in cut_modes:
                wait_for_new_output()
                proxy.cut_connections(mode)
            wait_for_new_output()
            # The app finishes while the command is disconnected.
            proxy.cut_connections(cut_modes[-1])
            kube.run_kubectl("exec", app.status["driverPod"], "--", "touch", "/tmp/stop", check=False)
            assert process.wait(timeout=120) == 0
        finally:
            process.kill()
    *lines, last_line = output_path.read_text().splitlines()
    assert (lines, last_line) == (list(map(str, range(len(lines)))), f"total {len(lines)}")
