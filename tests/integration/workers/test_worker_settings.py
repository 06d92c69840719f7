"""Settings that divide an executor among its workers, or describe a worker's process."""

import os
import sys
import time
from decimal import Decimal

import pytest

from sparkish import BarrierTaskContext, TaskContext
from sparkish.settings.setting import SettingError


def run_in_task(sc, function):
    return sc.parallelize([0], 1).map(lambda _: function()).first()


@pytest.mark.parametrize(
    ("master", "task_cpus", "slot_count", "rounded_cpus"),
    [("local[2]", "0.5", 4, 1), ("local-cluster[2,1,512]", "0.3", 6, 1), ("local[3]", "1.5", 2, 2)],
)
def test_fractional_task_cpus_set_the_slot_count(
    make_context, monkeypatch, master, task_cpus, slot_count, rounded_cpus
):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    sc = make_context(master, {"spark.task.cpus": task_cpus})

    def describe_task(_):
        BarrierTaskContext.get().barrier()
        context = TaskContext.get()
        yield context.cpus(), context.cpuAmount(), os.environ["OMP_NUM_THREADS"]

    tasks = sc.range(slot_count, numSlices=slot_count).barrier().mapPartitions(describe_task).collect()
    assert tasks == [(rounded_cpus, Decimal(task_cpus), str(rounded_cpus))] * slot_count
    assert len(set(sc.range(40, numSlices=40).map(lambda _: os.getpid()).collect())) <= slot_count


@pytest.mark.parametrize("task_cpus", ["2.5", "0.0001", "0", "-1", "nan", "inf", "1e-12"])
def test_task_cpus_without_a_valid_slot_count_are_rejected(make_context, task_cpus):
    with pytest.raises(SettingError, match=r"spark\.task\.cpus is"):
        make_context("local[2]", {"spark.task.cpus": task_cpus})


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_pyspark_memory_limits_a_worker_and_shuffles_spill_within_it(make_context):
    sc = make_context("local-cluster[1,2,4096]", {"spark.executor.pyspark.memory": "192m"})
    with pytest.raises(MemoryError):
        run_in_task(sc, lambda: len(bytes(100 << 20)))
    rows = sc.range(30_000, numSlices=2).map(lambda index: (index % 1000, f"{index:08}" * 512))
    assert rows.groupByKey(1).mapValues(len).values().sum() == 30_000
    assert rows.values().distinct(1).count() == 30_000
    assert rows.sortBy(lambda row: row[1], numPartitions=1).count() == 30_000


def test_pyspark_memory_too_small_for_the_workers_is_rejected(make_context):
    with pytest.raises(SettingError, match=r"spark\.executor\.pyspark\.memory is 100m.*at least 128m"):
        make_context("local-cluster[1,2,512]", {"spark.executor.pyspark.memory": "100m"})


def test_without_worker_reuse_each_task_has_a_new_process(make_context):
    sc = make_context("local[2]", {"spark.python.worker.reuse": "false"})
    assert len(set(sc.range(60, numSlices=60).map(lambda _: os.getpid()).collect())) == 60


def test_the_time_zone_of_executor_env_applies_in_tasks(make_context):
    sc = make_context("local[1]", {"spark.executorEnv.TZ": "XYZ-5"})
    assert run_in_task(sc, lambda: (time.localtime(0).tm_hour, time.tzname[0])) == (5, "XYZ")


def test_scratch_directory_is_created_in_one_of_the_local_directories(make_context, tmp_path, monkeypatch):
    sc = make_context("local[1]", {"spark.local.dir": f"{tmp_path}/a, {tmp_path}/b"})
    assert sc.range(4).repartition(2).sum() == 6
    assert len(list(tmp_path.glob("[ab]/sparkish-*"))) == 1
    sc.stop()
    monkeypatch.setenv("SPARK_LOCAL_DIRS", f"{tmp_path}/c")
    make_context("local[1]", {"spark.local.dir": f"{tmp_path}/a"})
    assert [path.parent.name for path in tmp_path.glob("*/sparkish-*")] == ["c"]
