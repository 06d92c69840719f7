"""Constructors, attributes and module-level names that PySpark programs use beside the documented methods."""

import subprocess
import sys

import pytest

from sparkish import AccumulatorParam, BarrierTaskContext, TaskContext
from sparkish.errors import SparkishError, UsageError
from tests.polling import wait_until

MODULE_NAMES_SCRIPT = """
from pyspark import SparkContext, is_remote_only, keyword_only, since
from pyspark.accumulators import COMPLEX_ACCUMULATOR_PARAM, FLOAT_ACCUMULATOR_PARAM, INT_ACCUMULATOR_PARAM
from pyspark.serializers import AutoBatchedSerializer, PickleSerializer
from pyspark.util import VersionUtils

class Model:
    @since("1.2")
    @keyword_only
    def __init__(self, depth=1, width=2): ...

sc = SparkContext("local[2]", serializer=AutoBatchedSerializer(PickleSerializer()))
params = [INT_ACCUMULATOR_PARAM, FLOAT_ACCUMULATOR_PARAM, COMPLEX_ACCUMULATOR_PARAM]
totals = [sc.accumulator(1, param) for param in params]
sc.range(4).foreach(lambda number: [total.add(number) for total in totals])
print([total.value for total in totals], Model(depth=3)._input_kwargs, Model.__init__.__doc__.split()[-1])
print(is_remote_only(), VersionUtils.majorMinorVersion(sc.version), sc.profiler_collector)
"""


def test_module_level_helpers_and_constants_work_through_the_pyspark_alias(tmp_path):
    (tmp_path / "job.py").write_text(MODULE_NAMES_SCRIPT)
    output = subprocess.check_output(
        [sys.executable, "-m", "sparkish", "run", tmp_path / "job.py"], text=True
    )
    assert output.splitlines() == ["[7, 7.0, (7+0j)] {'depth': 3} 1.2", "False (4, 3) None"]


def test_a_constructed_task_context_describes_the_running_task(sc):
    driver_task_context = TaskContext()
    assert (driver_task_context.partitionId(), TaskContext.get()) == (None, None)
    with pytest.raises(UsageError, match="inside a task"):
        driver_task_context.cpus()
    rdd = sc.range(3, numSlices=3)
    assert rdd.map(lambda _: TaskContext().partitionId()).collect() == [0, 1, 2]
    assert rdd.map(lambda _: driver_task_context.partitionId()).collect() == [0, 1, 2]


def test_the_task_context_has_barrier_methods_only_in_a_barrier_stage(sc):
    rdd = sc.range(2, numSlices=2)
    messages = rdd.barrier().mapPartitions(lambda rows: [TaskContext.get().allGather(str(*rows))])
    assert messages.collect() == [["0", "1"]] * 2
    assert rdd.map(lambda _: isinstance(TaskContext.get(), BarrierTaskContext)).collect() == [False] * 2


def test_is_checkpointed_is_true_from_the_call_to_checkpoint(sc, tmp_path):
    sc.setCheckpointDir(str(tmp_path))
    rdd = sc.range(4).map(str)
    assert rdd.is_checkpointed is False
    rdd.checkpoint()
    assert (rdd.is_checkpointed, rdd.isCheckpointed(), rdd.map(str).is_checkpointed) == (True, False, False)


def test_executor_infos_list_the_driver_from_the_start(make_context):
    sc = make_context("local[2]")
    assert [(info.host, info.numRunningTasks) for info in sc.statusTracker().getExecutorInfos()] == [
        ("localhost", 0)
    ]
    sc.stop()
    tracker = make_context("local-cluster[2,1,256]", {"spark.driver.host": "head"}).statusTracker()
    assert tracker.getExecutorInfos()[0].host == "head"
    wait_until(
        lambda: sorted(info.host for info in tracker.getExecutorInfos()) == ["head", "host-1", "host-2"]
    )


def test_the_environment_of_a_running_context_cannot_be_changed(make_context):
    environment = make_context(conf={"spark.executorEnv.A": "1"}).environment
    with pytest.raises(UsageError, match=r"spark\.executorEnv\.NAME"):
        environment["B"] = "2"
    assert environment == {"A": "1"}


def test_an_update_that_cannot_be_merged_invalidates_only_its_accumulator(sc):
    class DriverFailingParam(AccumulatorParam):
        def zero(self, value):
            return 0

        def addInPlace(self, total, term):
            return total + term if TaskContext.get() else 1 / 0

    failing_accumulator, row_count = sc.accumulator(0, DriverFailingParam()), sc.accumulator(0)
    with pytest.raises(ZeroDivisionError):
        sc.range(4, numSlices=4).foreach(lambda _: (failing_accumulator.add(1), row_count.add(1)))
    assert row_count.value == 4
    with pytest.raises(SparkishError, match=r"no valid value.*ZeroDivisionError"):
        print(failing_accumulator.value)
    assert sc.range(3).sum() == 3
    failing_accumulator.value = 5
    assert failing_accumulator.value == 5
