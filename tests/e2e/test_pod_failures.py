"""Pods that are killed, evicted or delayed by sidecars: the result is correct, or the cause is reported."""

import json

import pytest

from tests.e2e.support.apps import ONE_EXECUTOR, App
from tests.e2e.support.driver_scripts import (
    TWO_JOBS,
    TWO_JOBS_OUTPUT,
    build_script,
    resume_script,
    wait_until_paused,
)
from tests.e2e.support.kube import get_name
from tests.e2e.support.releases import EXECUTOR_IMAGE
from tests.polling import wait_until

SMALL_EXECUTOR = {"instances": 1, "memory": "256Mi"}


def assert_message_contains(failure, *fragments):
    assert [fragment for fragment in fragments if fragment not in failure["message"]] == [], failure


def test_running_out_of_memory_names_the_pod_the_limit_and_the_field(kube):
    task_source = "SparkContext().range(2, numSlices=2).foreach(lambda n: b'x' * (n << 30))"
    task_oom_app = App.submit(kube, build_script(task_source), "task", executor=SMALL_EXECUTOR)
    driver_oom_app = App.submit(
        kube, "data = b'x' * (1 << 30)", "driver", driver={"memory": "256Mi"}, executor=ONE_EXECUTOR
    )

    assert_message_contains(
        task_oom_app.wait_for_failure(), "OOM", "-exec-", "256Mi", "partition 1", "spec.executor.memory"
    )
    failure = driver_oom_app.wait_for_failure()
    assert failure["reason"] == "OutOfMemory"
    assert_message_contains(failure, "OOM", driver_oom_app.status["driverPod"], "256Mi", "spec.driver.memory")


def test_driver_log_has_the_last_lines_of_a_crash_looping_executor(kube):
    crash_source = (
        "import os, sys\nif 'SPARKISH_EXECUTOR_ID' in os.environ: print('libfoo is missing'); os._exit(7)"
    )
    kube.run_kubectl("create", "configmap", "crash", f"--from-literal=sitecustomize.py={crash_source}")
    app = App.submit(
        kube,
        build_script("SparkContext().range(10).sum()"),
        executor=ONE_EXECUTOR,
        env=[{"name": "PYTHONPATH", "value": "/crash"}],
        volumes=[{"name": "crash", "configMap": {"name": "crash"}}],
        volumeMounts=[{"name": "crash", "mountPath": "/crash"}],
    )

    assert_message_contains(app.wait_for_failure(), "exited with code 7")
    assert "libfoo is missing" in app.read_logs()


def test_executor_eviction_after_the_map_stage_fails_no_task(kube):
    app = App.submit(kube, build_script(TWO_JOBS))
    wait_until_paused(app, "mapped")
    evicted_pod = get_name(app.list_pods("executor")[0])

    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": evicted_pod}}
    path = f"/api/v1/namespaces/{kube.namespace}/pods/{evicted_pod}/eviction"
    kube.run_kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))
    wait_until(lambda: kube.get_object("pod", evicted_pod) is None, "the evicted pod to be deleted")
    resume_script(app, "mapped")

    assert TWO_JOBS_OUTPUT in app.wait_for_output()
    assert app.status["tasks"]["failed"] == 0


def test_a_cache_larger_than_the_disk_limit_is_evicted_and_recomputed(kube):
    source = """
        import subprocess
        sc = SparkContext()
        rows = sc.range(400, numSlices=20).map(lambda n: os.urandom(1 << 18)).cache()
        counts = [rows.count() for _ in range(2)]
        usage = sc.range(1, numSlices=1).map(lambda _: subprocess.getoutput("du -sm /var/sparkish")).first()
        print("counts", counts, "within the limit:", 30 < int(usage.split()[0]) < 64)
        """
    executor = {"instances": 1, "disk": "8Mi", "diskLimit": "64Mi"}
    app = App.submit(kube, build_script(source), executor=executor, sparkConf={"spark.task.maxFailures": "1"})

    assert "counts [400, 400] within the limit: True" in app.wait_for_output()


@pytest.mark.slow
def test_shuffle_over_the_disk_limit_fails_with_the_limit_and_the_field(kube):
    source = """
        rows = SparkContext().range(64, numSlices=4).map(lambda n: (n, os.urandom(1 << 20)))
        rows.partitionBy(1).foreachPartition(lambda rows: time.sleep(600))
        """
    executor = {"instances": 1, "disk": "8Mi", "diskLimit": "16Mi"}
    app = App.submit(kube, build_script(source), executor=executor, sparkConf={"spark.task.maxFailures": "1"})
    resources = wait_until(lambda: app.list_pods("executor"))[0]["spec"]["containers"][0]["resources"]
    assert (resources["requests"]["ephemeral-storage"], resources["limits"]["ephemeral-storage"]) == (
        "8Mi",
        "16Mi",
    )

    assert_message_contains(app.wait_for_failure(280), "out of disk", "16Mi", "spec.executor.diskLimit")


def test_deleted_driver_fails_the_app_or_starts_one_new_attempt(kube):
    source = """
        def block_first_attempt(n):
            if "-1-exec-" in socket.gethostname():
                print("paused at stage")
                time.sleep(600)
            return socket.gethostname()
        print("ran on", SparkContext().range(1, numSlices=1).map(block_first_attempt).first())
        """
    without_retry = App.submit(kube, build_script(source), "without-retry", executor=ONE_EXECUTOR)
    with_retry = App.submit(kube, build_script(source), "with-retry", executor=ONE_EXECUTOR, backoffLimit=1)
    for app in (without_retry, with_retry):
        wait_until_paused(app, "stage")
        kube.run_kubectl("delete", "pod", app.status["driverPod"], "--wait=false")

    failure = without_retry.wait_for_failure()
    assert failure["reason"] == "DriverLost"
    assert "deleted" in failure["message"]
    assert "-2-exec-1" in with_retry.wait_for_output()
    assert (with_retry.status["attempt"]["number"], with_retry.status["failures"]) == (2, 1)
    wait_until(
        lambda: not kube.list_objects("pods", "sparkish.io/role=executor"), "all executors to be deleted"
    )


@pytest.mark.slow
@pytest.mark.parametrize("sidecar", ["sleep 600", "true"])
def test_outcome_depends_on_the_main_container_and_not_on_a_sidecar(kube, sidecar):
    container = {"name": "helper", "image": EXECUTOR_IMAGE, "command": sidecar.split()}
    role_spec = {"template": {"spec": {"terminationGracePeriodSeconds": 1, "containers": [container]}}}
    source = build_script("print('sum', SparkContext().range(100).sum()); sys.exit(int(sys.argv[1]))")
    succeeding_app, failing_app = (
        App.submit(
            kube,
            source,
            f"exit-{code}",
            arguments=[code],
            driver=role_spec,
            executor=role_spec | ONE_EXECUTOR,
        )
        for code in "03"
    )

    assert "sum 4950" in succeeding_app.wait_for_output()
    assert_message_contains(failing_app.wait_for_failure(), "code 3")
    for app, phase in ((succeeding_app, "Succeeded"), (failing_app, "Failed")):
        wait_until(
            lambda app=app, phase=phase: [pod["status"]["phase"] for pod in app.list_pods()] == [phase]
        )
        assert "sum 4950" in app.read_logs()
