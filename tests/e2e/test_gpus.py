"""Executors with an extended resource that the nodes advertise in place of a device plugin."""

import json

import pytest

from tests.e2e.support.apps import App
from tests.e2e.support.kube import make_unique_name

SCRIPT = """
import json, os
from pyspark import BarrierTaskContext, SparkConf, SparkContext, TaskContext

def describe_slot(_):
    context = BarrierTaskContext.get()
    context.barrier()
    yield context.executorId(), context.resources()["gpu"].addresses, os.environ["CUDA_VISIBLE_DEVICES"]

def use_gpu(_):
    import tempfile, time
    [address] = TaskContext.get().resources()["gpu"].addresses
    # Each pod has its own temporary directory. This fails if a concurrent task has the same address.
    lock_path = f"{tempfile.gettempdir()}/gpu-{address}"
    os.mkdir(lock_path)
    time.sleep(0.005)
    os.rmdir(lock_path)
    return TaskContext.get().executorId(), os.getpid()

sc = SparkContext(conf=SparkConf().set("spark.task.resource.gpu.amount", 1).set("spark.task.maxFailures", 1))
print("result:", json.dumps({
    "slots": sorted(sc.range(4, numSlices=4).barrier().mapPartitions(describe_slot).collect()),
    "worker_count": len(set(sc.range(200, numSlices=200).map(use_gpu).collect())),
    "driver_addresses": {name: resource.addresses for name, resource in sc.resources.items()},
}))
"""


@pytest.fixture
def gpu(create_resource):
    """The resource `VENDOR/gpu`, with a vendor of its own."""
    resource = create_resource()
    resource.name = f"{make_unique_name('vendor')}.example.com/gpu"
    resource.set_capacities(node1=2, node2=2, node3=1)
    return resource


def build_gpu_conf(gpu, amount):
    return {
        "spark.executor.resource.gpu.amount": str(amount),
        "spark.executor.resource.gpu.vendor": gpu.name.partition("/")[0],
    }


def test_concurrent_tasks_never_share_a_device_and_devices_limit_the_slots(kube, gpu):
    # An executor's core allows four tasks. The driver's template requests the one device that is left.
    conf = build_gpu_conf(gpu, 2) | {"spark.task.cpus": "0.25"}
    driver = gpu.build_role_spec("driver", nodeSelector={"kubernetes.io/hostname": "node3"})
    app = App.submit(kube, SCRIPT, sparkConf=conf, driver=driver)

    result = json.loads(app.wait_for_output().partition("result:")[2].splitlines()[0])

    assert [slot[1:] for slot in result["slots"]] == [[["0"], "0"], [["1"], "1"]] * 2
    assert result["worker_count"] <= 4
    assert result["driver_addresses"] == {"gpu": ["0"]}


@pytest.mark.slow
def test_limit_in_the_template_needs_no_other_executor_setting(kube, gpu):
    app = App.submit(
        kube, SCRIPT, sparkConf={"spark.task.cpus": "0.25"}, executor=gpu.build_role_spec("executor", 2)
    )

    result = json.loads(app.wait_for_output().partition("result:")[2].splitlines()[0])

    assert [slot[2] for slot in result["slots"]] == ["0", "1"] * 2
    assert result["driver_addresses"] == {}


@pytest.mark.slow
def test_failing_discovery_script_fails_the_app(kube, gpu):
    conf = build_gpu_conf(gpu, 1) | {"spark.executor.resource.gpu.discoveryScript": "/bin/false"}
    app = App.submit(kube, SCRIPT, sparkConf=conf)

    assert "discoveryScript (/bin/false) failed: it exited with code 1" in app.wait_for_failure()["message"]


@pytest.mark.slow
def test_executor_amount_that_only_the_script_sets_fails_the_app(kube):
    source = """
        from pyspark import SparkConf, SparkContext
        SparkContext(conf=SparkConf().set("spark.executor.resource.gpu.amount", 1))
    """
    assert "Set it in spec.sparkConf" in App.submit(kube, source).wait_for_failure()["message"]


@pytest.mark.slow
def test_advice_for_an_unavailable_device_names_its_request(kube):
    vendor = f"{make_unique_name('vendor')}.example.com"
    conf = {"spark.executor.resource.gpu.amount": "1", "spark.executor.resource.gpu.vendor": vendor}

    message = App.submit(kube, "pass", sparkConf=conf).wait_for_reason("Finished", "Unschedulable")["message"]

    assert f"free {vendor}/gpu, or request fewer in spark.executor.resource" in message
