"""`SparkContext`'s lifecycle and configuration, `SparkSession` and `TaskContext`."""

import logging
import os
import subprocess
import sys
import threading
from decimal import Decimal

import pytest

from sparkish import BarrierTaskContext, Row, SparkConf, SparkContext, SparkSession, TaskContext
from sparkish.api import sql_extra
from sparkish.errors import ClosureError, UnsupportedError, UsageError
from tests.integration.executor_processes import list_agents, wait_for_executors


def test_only_one_context_is_active_and_another_can_start_after_stop(make_context):
    first_context = make_context("local[1]")
    old_rdd, old_broadcast = first_context.range(3), first_context.broadcast(1)
    scratch_directory = first_context._driver.scratch_dir
    with pytest.raises(ValueError, match="multiple SparkContexts"):
        SparkContext()
    assert SparkContext.getOrCreate() is first_context
    assert old_rdd.sum() == 3

    first_context.stop()
    assert not list_agents() and not os.path.exists(scratch_directory)
    with SparkContext.getOrCreate(SparkConf().setMaster("local[1]")) as second_context:
        first_context.stop()
        assert second_context.range(4).sum() == 6
        with pytest.raises(UsageError, match="stopped"):
            old_rdd.count()
        with pytest.raises(ClosureError, match="stopped"):
            second_context.range(1).map(lambda _: old_broadcast.value).collect()


def test_a_failed_start_leaves_no_active_context_or_agent():
    with pytest.raises(FileNotFoundError, match=r"missing\.py"):
        SparkContext("local[1]", pyFiles=["missing.py"])
    with pytest.raises(ValueError, match=r"spark\.log\.level"):
        SparkContext("local[1]", conf=SparkConf().set("spark.log.level", "invalid"))
    with pytest.raises(TypeError, match="conf="):
        SparkContext(SparkConf())
    assert SparkContext._active_spark_context is None and not list_agents()


def test_concurrent_get_or_create_calls_return_the_same_context():
    contexts = []
    conf = SparkConf().setMaster("local[1]")
    threads = [
        threading.Thread(target=lambda: contexts.append(SparkContext.getOrCreate(conf))) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    contexts[0].stop()
    assert contexts == [contexts[0]] * 4


def test_arguments_override_the_conf_and_reach_tasks():
    conf = SparkConf().setMaster("local[3]").setAppName("conf").set("custom", 1).setExecutorEnv("A", "a")
    with SparkContext("local[1]", conf=conf, environment={"B": 2}) as sc:
        assert (sc.master, sc.appName, sc.defaultParallelism) == ("local[1]", "conf", 1)
        assert sc.environment == {"A": "a", "B": "2"}
        assert sc.range(1).map(lambda _: os.environ["A"] + os.environ["B"]).collect() == ["a2"]
        assert sc.getConf().set("custom", 2).get("spark.app.id") == sc.applicationId
        assert sc.getConf().get("custom") == "1"
    assert conf.get("spark.master") == "local[3]"


def test_set_log_level_sets_the_level_of_the_sparkish_logger(sc):
    logger = logging.getLogger("sparkish")
    try:
        sc.setLogLevel("error")
        assert not logger.isEnabledFor(logging.WARNING) and logger.isEnabledFor(logging.ERROR)
    finally:
        logger.setLevel(logging.NOTSET)


def test_jvm_only_members_raise_an_error_that_names_an_alternative(sc):
    with pytest.raises(UnsupportedError, match="pickleFile"):
        sc.sequenceFile("path")
    with pytest.raises(AttributeError, match=r"no JVM.*logging"):
        sc._jvm.org.apache.log4j  # noqa: B018
    with pytest.raises(AttributeError, match=r"no JVM.*getPersistentRDDs"):
        sc._jsc.getPersistentRDDs()


def test_a_task_cannot_use_or_create_a_context(sc):
    with pytest.raises(ClosureError, match="only the driver"):
        sc.range(1).map(lambda _: sc.range(1).count()).collect()
    with pytest.raises(UsageError, match="not inside a task"):
        sc.range(1).map(lambda _: SparkContext.getOrCreate()).collect()


def test_the_task_context_describes_the_attempt_and_its_executor(make_context):
    sc = make_context("local-cluster[2,1,256]")
    wait_for_executors(sc, 2)
    sc.setLocalProperty("colour", "red")

    def describe_task(_):
        task_context = TaskContext.get()
        if task_context.attemptNumber() == 0:
            raise ValueError("first attempt")
        executor_info = (
            task_context.executorId(),
            task_context.host(),
            task_context.rack(),
            task_context.cpus(),
        )
        assert task_context.cpuAmount() == Decimal(1) and task_context.locality() == "NO_PREF"
        return (
            task_context.partitionId(),
            task_context.attemptNumber(),
            task_context.getLocalProperty("colour"),
            executor_info,
            task_context.taskAttemptId(),
        )

    task_infos = sc.range(3, numSlices=3).map(describe_task).collect()
    assert [row[:3] for row in task_infos] == [(partition, 1, "red") for partition in range(3)]
    assert {row[3] for row in task_infos} <= set(sc._driver.list_executors())
    assert len({row[4] for row in task_infos}) == 3
    get_context = TaskContext.get
    assert get_context() is None
    assert sc.range(1, numSlices=1).map(lambda _: get_context().partitionId()).first() == 0


def test_barrier_tasks_exchange_messages_and_list_their_addresses(make_context):
    sc = make_context("local-cluster[2,1,256]")
    wait_for_executors(sc, 2)

    def gather_hosts(_):
        task_context = BarrierTaskContext.get()
        # As in PySpark, one task may call getTaskInfos without the others.
        addresses = (
            [info.address for info in task_context.getTaskInfos()]
            if task_context.partitionId() == 0
            else None
        )
        task_context.barrier()
        yield addresses, task_context.allGather(task_context.host())

    (addresses, hosts), (_, peer_hosts) = (
        sc.range(2, numSlices=2).barrier().mapPartitions(gather_hosts).collect()
    )
    assert addresses == hosts == peer_hosts and len(set(hosts)) == 2
    with pytest.raises(UsageError, match="not a barrier stage"):
        sc.range(1).map(lambda _: BarrierTaskContext.get()).collect()


@pytest.fixture
def without_sql_extra(monkeypatch):
    monkeypatch.setattr(sql_extra, "find_pyspark_directory", lambda: None)


@pytest.mark.usefixtures("without_sql_extra")
def test_session_reads_text_as_rows(tmp_path, caplog):
    (tmp_path / "a").write_text("x\ny\n")
    with SparkSession.builder.master("local[1]").config("custom", True).getOrCreate() as spark:
        assert SparkSession.builder.getOrCreate() is spark
        assert spark.conf.get("custom") == "true"
        SparkSession.builder.master("local[1]").config(
            map={"spark.task.cpus": 2, "spark.my.a": 1}
        ).getOrCreate()
        spark.conf.set("spark.my.b", 2)
        assert [spark.conf.get(f"spark.my.{key}", None) for key in "abc"] == ["1", "2", None]
        with pytest.raises(KeyError, match="not been set"):
            spark.conf.get("spark.my.c")
        spark.conf.set("spark.sql.files.minPartitionNum", 8)
        assert (
            "have no effect: spark.task.cpus\n" in caplog.text
            and "minPartitionNum has no effect" in caplog.text
        )
        with pytest.raises(UsageError, match="fixed"):
            spark.conf.set("spark.task.cpus", 2)
        rows = spark.read.text(str(tmp_path)).rdd
        assert rows.collect() == [Row(value="x"), Row(value="y")]
        assert rows.map(lambda row: row.value + row[0] + row["value"]).collect() == ["xxx", "yyy"]
        assert spark.read.text([tmp_path], wholetext=True).rdd.first().value == "x\ny\n"
        with pytest.raises(UnsupportedError, match=r"DataFrame.show needs the sql extra"):
            spark.read.text(str(tmp_path)).show()
    assert SparkSession.getActiveSession() is None


@pytest.mark.usefixtures("without_sql_extra")
def test_session_reads_partition_directories_and_honours_storage_settings(sc, tmp_path):
    for name in ("a,b/day=1/part", "deep/sub/part"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(name)
    spark = SparkSession.builder.getOrCreate()
    assert spark.read.text(tmp_path / "a,b").rdd.collect() == [("a,b/day=1/part",)]
    spark.conf.set("spark.hadoop.mapreduce.input.fileinputformat.input.dir.recursive", True)
    assert spark.read.text(tmp_path / "deep").rdd.collect() == [("deep/sub/part",)]


def test_the_status_tracker_evicts_jobs_and_stages_beyond_the_retention_limits(make_context):
    sc = make_context("local[1]", {"spark.ui.retainedJobs": 3, "spark.ui.retainedStages": 2})
    for _ in range(6):
        sc.range(1).count()
    tracker = sc.statusTracker()
    assert tracker.getJobIdsForGroup() == [5, 4, 3]
    stage_ids = [tracker.getJobInfo(job_id).stageIds[0] for job_id in (3, 4, 5)]
    assert [tracker.getStageInfo(stage_id) is None for stage_id in stage_ids] == [True, False, False]


def test_a_job_without_remote_files_imports_no_heavy_library(tmp_path):
    script = f"""
import sys
from sparkish import SparkContext
sc = SparkContext("local[1]")
sc.range(2).saveAsTextFile({str(tmp_path / "out")!r})
list_heavy_modules = lambda _: [name for name in ("fsspec", "numpy", "rich", "yaml") if name in sys.modules]
print(list_heavy_modules(None), sc.textFile({str(tmp_path / "out")!r}).flatMap(list_heavy_modules).collect())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[] []\n"
