"""Spark's Kubernetes keys and `coreRequest`, from the command line to the pods."""

import json

import pytest

from tests.e2e.support.apps import App
from tests.polling import wait_until

SCRIPT = """
import json, os, pathlib
from pyspark import BarrierTaskContext, SparkContext

def read_secret_and_volume(_):
    # A barrier stage starts only if all of its tasks have a slot at once.
    BarrierTaskContext.get().barrier()
    pathlib.Path("/data/marker").touch()
    is_scratch = os.path.exists("/var/sparkish/marker")
    yield [os.environ["TOKEN"], pathlib.Path("/etc/db/token").read_text(), is_scratch]

sc = SparkContext()
rows = sc.parallelize(range(4), 4).barrier().mapPartitions(read_secret_and_volume).collect()
print(json.dumps([os.environ["NOTE"], pathlib.Path("/etc/driver-db/token").read_text(), rows]), flush=True)
print("done", flush=True)
sc.parallelize([600], 1).foreach(__import__("time").sleep)
"""


def test_keys_reach_the_pods_and_core_request_does_not_reduce_the_slots(kube, tmp_path):
    kube.run_kubectl("create", "secret", "generic", "db.main", "--from-literal=token=abc")
    (tmp_path / "job.py").write_text(SCRIPT)
    conf = {
        "executor.instances": "1",
        "executor.cores": "4",
        "executor.memory": "384m",
        "executor.memoryOverhead": "128m",
        "kubernetes.executor.request.cores": "500m",
        "kubernetes.container.image.pullPolicy": "Never",
        "kubernetes.node.selector.kubernetes.io/arch": kube.list_objects("nodes")[0]["status"]["nodeInfo"][
            "architecture"
        ],
        "kubernetes.driverEnv.NOTE": "$(SPARKISH_CORES) $$",
        "kubernetes.driver.secrets.db.main": "/etc/driver-db",
        "kubernetes.executor.secrets.db.main": "/etc/db",
        "kubernetes.executor.secretKeyRef.TOKEN": "db.main:token",
        "kubernetes.executor.label.example.com/team": "a",
        "kubernetes.executor.volumes.emptyDir.spark-local-dir-1.mount.path": "/data",
    }
    options = [f"--conf=spark.{key}={value}" for key, value in conf.items()]
    kube.run_sparkish("submit", "--detach", *options, tmp_path / "job.py")

    app = App(kube, "job")
    app.wait_for_log("done")
    assert json.dumps(["$(SPARKISH_CORES) $$", "abc", [["abc", "abc", True]] * 4]) in app.read_logs()
    (executor,) = app.list_pods("executor")
    container = executor["spec"]["containers"][0]
    assert container["resources"]["requests"] == {"cpu": "500m", "memory": "512Mi"}
    assert container["imagePullPolicy"] == "Never"
    assert "kubernetes.io/arch" in executor["spec"]["nodeSelector"]
    assert executor["metadata"]["labels"]["example.com/team"] == "a"


@pytest.mark.slow
def test_on_demand_claim_is_created_for_its_pod(kube, tmp_path):
    (tmp_path / "job.py").write_text("pass")
    prefix = "--conf=spark.kubernetes.driver.volumes.persistentVolumeClaim.spark-local-dir-1."
    properties = [
        "mount.path=/data",
        "options.claimName=OnDemand",
        "options.sizeLimit=1Gi",
        "options.storageClass=none",
    ]
    kube.run_sparkish("submit", "--detach", *(prefix + item for item in properties), tmp_path / "job.py")

    (claim,) = wait_until(lambda: kube.list_objects("persistentvolumeclaims"), "the driver's claim")
    (driver,) = App(kube, "job").list_pods("driver")
    assert claim["metadata"]["ownerReferences"][0]["uid"] == driver["metadata"]["uid"]
    assert (claim["spec"]["storageClassName"], claim["spec"]["resources"]["requests"]) == (
        "none",
        {"storage": "1Gi"},
    )


@pytest.mark.slow
def test_app_created_with_an_untranslated_key_runs_with_a_warning_and_an_event(kube):
    key = "spark.kubernetes.node.selector.pool"
    app = App.submit(
        kube, "import pyspark\npyspark.SparkContext()", sparkConf={key: "none"}, executor={"instances": 1}
    )

    assert f"{key} has no effect" in app.wait_for_output()
    (event,) = [event for event in kube.list_objects("events") if event["reason"] == "IgnoredSparkConf"]
    assert (event["type"], key in event["message"]) == ("Warning", True)
