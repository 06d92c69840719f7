import os
import sys

from pyspark import BarrierTaskContext, SparkContext


def read_pod_facts():
    assert os.environ["POD_NODE"] in ("node2", "node4"), os.environ["POD_NODE"]
    return [os.environ[f"POD_{name}"] for name in ("CPU_REQUEST", "CPU_LIMIT", "MEMORY", "ACCOUNT", "TIER")]


def describe_slot(_):
    context = BarrierTaskContext.get()
    context.barrier()
    yield context.executorId(), read_pod_facts()


assert sys.argv[1:] == ["--date", "2026-03-01", "two words"], sys.argv
assert read_pod_facts() == ["50", "1200", "640", "job-driver", "control"], read_pod_facts()
# A barrier stage runs only if all of its tasks have a slot at once.
slots = SparkContext().range(6, numSlices=6).barrier().mapPartitions(describe_slot).collect()
assert len({executor_id for executor_id, _ in slots}) == 2, slots
assert all(facts == ["100", "2000", "1280", "job-executor", "compute"] for _, facts in slots), slots
print("verified")
