"""Queries under lost executors, cancellation and little memory, with real processes."""

import gc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from sparkish import SparkSession
from sparkish.errors import JobCancelledError
from tests.integration.executor_processes import kill_random_processes, list_agents, list_workers
from tests.integration.scratch import list_executor_files
from tests.polling import wait_until

ROW_COUNT = 60_000
KILL_COUNT = 3
JOIN_QUERY = f"""
    WITH facts AS (SELECT id, nullif(id % 1000, 7) AS key, id % 13 AS tag FROM range(0, {ROW_COUNT}, 1, 6)),
    totals AS (SELECT key, sum(id) AS total FROM facts GROUP BY key),
    labels AS (SELECT id AS tag, concat('tag', id) AS label FROM range(0, 13, 1, 2))
    SELECT /*+ BROADCAST(labels) */ label, sum(total), count(*)
    FROM (SELECT /*+ REPARTITION(5) */ * FROM facts) JOIN totals USING (key) JOIN labels USING (tag)
    GROUP BY label ORDER BY label
"""
# Every column has nulls, whose slots DuckDB does not clear, and passes through a join and an aggregation.
NULLABLE_QUERY = """
    WITH facts AS (
        SELECT id % 5000 AS key, if(id % 3 = 0, NULL, id) AS n FROM range(0, 40000, 1, 4)
    ), groups AS (
        SELECT key, max(if(key % 2 = 0, n, NULL)) AS n, sum(n / 7) AS d, collect_list(n) AS items
        FROM facts GROUP BY key
    )
    SELECT f.n, g.d, g.n > 9000, string(g.n), decimal(g.n), if(f.n > 0, g.items, NULL),
        date '2020-01-01' + int(g.n), if(g.n > 0, struct(f.n, string(f.n)), NULL),
        if(f.n > 9, map(f.key, g.n), NULL), array(f.n, g.n)
    FROM facts f LEFT JOIN groups g ON f.key = g.key * 2
"""


@pytest.fixture
def make_session(make_context):
    def create_session(master, conf=None):
        return SparkSession(
            make_context(master, {"spark.sparkish.sql.forceExchanges": "true", **(conf or {})})
        )

    return create_session


def compute_expected_rows():
    totals, sums, counts = Counter(), Counter(), Counter()
    numbers = [number for number in range(ROW_COUNT) if number % 1000 != 7]
    for number in numbers:
        totals[number % 1000] += number
    for number in numbers:
        sums[f"tag{number % 13}"] += totals[number % 1000]
        counts[f"tag{number % 13}"] += 1
    return [(label, sums[label], counts[label]) for label in sorted(sums)]


def list_spill_files(spark):
    # The pattern excludes an empty marker file, which DuckDB keeps from its first spill until it exits.
    return list(Path(spark.sparkContext._driver.scratch_dir).glob("executor-*/spill-*/*.tmp"))


def list_shuffle_files(spark):
    return [path for _, path in list_executor_files(spark.sparkContext) if "shuffle-" in path]


@pytest.mark.parametrize(
    "seed", [seed if seed < 2 else pytest.param(seed, marks=pytest.mark.slow) for seed in range(100)]
)
def test_result_is_correct_despite_random_kills(make_session, seed):
    spark, expected_rows = make_session("local-cluster[3,1,512]"), compute_expected_rows()
    # Otherwise most kills would hit workers that are still importing DuckDB.
    assert spark.sql(JOIN_QUERY).collect() == expected_rows
    with kill_random_processes(seed, KILL_COUNT, max_interval_seconds=1) as killed_pids:
        while len(killed_pids) < KILL_COUNT:
            assert spark.sql(JOIN_QUERY).collect() == expected_rows


@pytest.mark.parametrize("partition_count", [1, 3])
def test_recomputed_map_outputs_have_the_same_checksums(make_session, partition_count):
    spark = make_session("local-cluster[2,1,512]")
    rdd = spark.sql(NULLABLE_QUERY).repartition(partition_count).rdd
    shuffles = spark.sparkContext._driver._scheduler.block_manager_master.map_output_tracker.shuffles

    def run_map_stages():
        rdd.first()
        checksums = {shuffle_id: list(shuffle.checksums) for shuffle_id, shuffle in shuffles.items()}
        rdd.cleanShuffleDependencies()
        wait_until(lambda: not list_shuffle_files(spark), "the map outputs to be deleted")
        return checksums

    first_checksums = run_map_stages()
    assert len(first_checksums) >= 3
    assert [run_map_stages(), run_map_stages()] == [first_checksums] * 2


def test_lost_input_of_a_python_function_is_recomputed_even_if_the_function_catches_errors(make_session):
    spark = make_session("local-cluster[2,1,512]")

    def copy_batches(batches):
        try:
            yield from batches
        except Exception:
            return

    rdd = (
        spark.range(0, 2_000_000, 1, 4)
        .repartition(1)
        .mapInArrow(copy_batches, "id long")
        .groupBy()
        .count()
        .rdd
    )
    assert rdd.collect() == [(2_000_000,)]
    # The driver is not told, so that a task fails to fetch a block.
    for path in Path(spark.sparkContext._driver.scratch_dir).glob("executor-*/blocks/shuffle-*/*"):
        path.unlink()
    assert rdd.collect() == [(2_000_000,)]


def test_sort_spills_and_cancelling_it_deletes_its_files(make_session):
    spark = make_session("local[1]", {"spark.python.worker.memory": "64m"})
    sorted_ids = "SELECT id FROM range(0, {}, 1, 1) SORT BY id * 7919 % 1000003, id"
    count_query = f"SELECT count(DISTINCT id) FROM ({sorted_ids.format(6_000_000)})"
    assert spark.sql(count_query).first()[0] == 6_000_000
    assert not list_spill_files(spark)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(spark.sql(sorted_ids.format(10**12)).rdd.first)
        wait_until(lambda: future.done() or list_spill_files(spark), "DuckDB to spill")
        [worker] = [worker for agent in list_agents() for worker in list_workers(agent)]
        assert worker.memory_info().rss < 400 << 20
        spark.sparkContext.cancelAllJobs()
        with pytest.raises(JobCancelledError):
            future.result()
    wait_until(lambda: not list_spill_files(spark), "the spill files to be deleted")
    assert spark.range(3).count() == 3


def test_finished_and_failed_queries_leave_no_files(make_session):
    from pyspark.errors import ArithmeticException, PythonException
    from pyspark.sql import functions as F

    spark = make_session("local-cluster[2,1,512]")
    counts = spark.range(0, 100, 1, 4).groupBy((F.col("id") % 10).alias("key")).count()
    assert len(counts.collect()) == 10
    worker_pids = {worker.pid for agent in list_agents() for worker in list_workers(agent)}
    gc.disable()
    try:
        assert spark.sql(JOIN_QUERY).collect() == compute_expected_rows()
        assert all(map(psutil.pid_exists, worker_pids))
        with pytest.raises(ArithmeticException):
            counts.select(1 / F.col("key")).distinct().collect()
        with pytest.raises(PythonException, match=r'(?s)test_faults.py", line \d+.*ZeroDivisionError'):
            counts.select(F.udf(lambda key: 1 / key)("key")).collect()
        with pytest.raises(ArithmeticException, match="DIVIDE_BY_ZERO"):
            spark.range(2).select(1 / F.col("id")).rdd.count()
        wait_until(lambda: not list_shuffle_files(spark), "the shuffle files to be deleted", timeout=10)
    finally:
        gc.enable()
