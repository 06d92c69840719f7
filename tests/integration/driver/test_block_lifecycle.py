"""Cached blocks have one value and fit the scratch disk. Blocks are deleted once nothing needs them."""

import gc
import os
import random
import resource
import shutil
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sparkish import BarrierTaskContext
from sparkish.errors import JobCancelledError, UsageError
from tests.integration.executor_processes import is_alive, list_agents, list_workers, wait_for_executors
from tests.integration.scratch import (
    count_executor_bytes,
    list_executor_files,
    list_registered_blocks,
    wait_for_registered_files,
)
from tests.polling import wait_until

MIB = 1 << 20
TWO_EXECUTORS = "local-cluster[2,1,512]"


@pytest.fixture
def two_executors(make_context):
    sc = make_context(TWO_EXECUTORS, {"spark.task.maxFailures": "1"})
    wait_for_executors(sc, 2)
    return sc


@pytest.fixture
def gc_disabled():
    gc.disable()
    yield
    gc.enable()


def generate_random_rows(sc, mebibytes, partition_count):
    return sc.range(4 * mebibytes, numSlices=partition_count).map(lambda _: os.urandom(MIB // 4))


def get_prefixes(rdd):
    return rdd.map(lambda row: row[:8]).collect()


def list_cached_blocks(sc):
    return {path for _, path in list_registered_blocks(sc) if "/cache-" in path}


@pytest.mark.parametrize("method", ["cache", "localCheckpoint"])
def test_rows_that_a_failed_job_cached_keep_their_values(two_executors, method, tmp_path):
    def record_and_fail(index, rows):
        (tmp_path / str(index)).write_text(repr(list(rows)))
        raise ValueError("after caching")

    for _ in range(5):
        rdd = two_executors.range(4, numSlices=4).map(lambda _: random.random())
        getattr(rdd, method)()
        with pytest.raises(ValueError, match="after caching"):
            two_executors.runJob(rdd.mapPartitionsWithIndex(record_and_fail), list, [3])
        values = rdd.collect()
        assert repr(values[3:]) == (tmp_path / "3").read_text()
        # Each of these moves the partitions to other executors.
        for partition_count in (1, 2, 3):
            assert rdd.coalesce(partition_count).collect() == values


def test_tasks_that_compute_a_partition_at_once_agree_on_its_rows(two_executors, tmp_path):
    def draw_after_both_started(_):
        (tmp_path / str(os.getpid())).touch()
        wait_until(lambda: len(os.listdir(tmp_path)) >= 2, "both tasks to start")
        return random.random()

    rdd = two_executors.range(1, numSlices=1).map(draw_after_both_started).cache()
    first, second = rdd.union(rdd).collect()
    assert [first] == [second] == rdd.collect()
    wait_for_registered_files(two_executors)


def test_a_cache_over_the_disk_limit_keeps_what_fits_and_recomputes_the_rest(make_context):
    sc = make_context(conf={"spark.sparkish.executor.diskLimit": "16m"})
    computed_count = sc.accumulator(0)
    rdd = generate_random_rows(sc, 40, 20).map(lambda row: computed_count.add(1) or row).cache()
    assert rdd.map(len).sum() == 40 * MIB
    assert computed_count.value == 160
    assert 6 * MIB < count_executor_bytes(sc) < 16 * MIB
    assert rdd.map(len).sum() == 40 * MIB
    assert 160 < computed_count.value <= 320 - 24
    wait_for_registered_files(sc)


def test_a_partition_larger_than_the_disk_limit_is_computed_once_per_task(make_context):
    sc = make_context(conf={"spark.sparkish.executor.diskLimit": "4m"})
    computed_count = sc.accumulator(0)
    rows = sc.range(40, numSlices=1).map(
        lambda number: computed_count.add(1) or (number, os.urandom(MIB // 4))
    )
    assert rows.cache().keys().collect() == list(range(40))
    assert (computed_count.value, list_executor_files(sc)) == (40, {})


def test_many_small_blocks_stay_within_the_disk_limit(make_context):
    sc = make_context(conf={"spark.sparkish.executor.diskLimit": "4m"})
    # The reference keeps the blocks: those of an unreachable RDD are moved and deleted during the listing.
    rdd = sc.range(200, numSlices=200).map(lambda _: os.urandom(50_000)).cache()
    assert rdd.count() == 200
    assert 2 * MIB < count_executor_bytes(sc) < 4 * MIB


def test_the_least_recently_used_cache_is_evicted_and_a_local_checkpoint_never(make_context):
    sc = make_context("local[1]", {"spark.sparkish.executor.diskLimit": "20m"})
    checkpointed, recent, stale = (generate_random_rows(sc, 4, 4).cache() for _ in range(3))
    checkpointed_prefixes = get_prefixes(checkpointed)
    checkpointed.localCheckpoint()
    assert get_prefixes(checkpointed) == checkpointed_prefixes
    recent_prefixes, stale_prefixes = get_prefixes(recent), get_prefixes(stale)
    recent.count()

    newest = generate_random_rows(sc, 5, 5).cache()
    assert get_prefixes(newest) == get_prefixes(newest)
    assert get_prefixes(recent) == recent_prefixes
    assert get_prefixes(stale) != stale_prefixes

    shuffled = generate_random_rows(sc, 24, 4).repartition(2)
    assert shuffled.count() == 96
    wait_until(lambda: len(list_cached_blocks(sc)) == 4, "the shuffle to evict all but the checkpoint")
    assert get_prefixes(checkpointed) == checkpointed_prefixes
    wait_for_registered_files(sc)


def run_on_small_disk(directory, master, program):
    """Return what `program` prints, with `sc` as a context whose scratch is a file system of 64 MiB."""
    script = textwrap.dedent(f"""
        import os
        from sparkish import SparkConf, SparkContext
        conf = SparkConf().set("spark.local.dir", os.getcwd()).set("spark.task.maxFailures", "1")
        sc = SparkContext({master!r}, conf=conf)
        def generate_rows(mebibytes, partition_count):
            numbers = sc.range(4 * mebibytes, numSlices=partition_count)
            return numbers.map(lambda number: (number % 10, os.urandom(1 << 18)))
        """)
    mount_and_run = 'mount -t tmpfs -o size=64m none "$0" && cd "$0" && exec "$1" -c "$2"'
    command = ["unshare", "-rm", "sh", "-c", mount_and_run, directory, sys.executable]
    if not os.environ.get("CI") and (
        sys.platform != "linux" or subprocess.run([*command[:2], "true"]).returncode
    ):
        pytest.skip("needs a mount namespace")
    result = subprocess.run([*command, script + textwrap.dedent(program)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.mark.parametrize("master", ["local[2]", TWO_EXECUTORS])
def test_a_cache_larger_than_the_file_system_is_evicted_for_shuffles_and_broadcasts(tmp_path, master):
    program = """
        rdd = generate_rows(100, 20).cache()
        print(rdd.count(), rdd.count(), rdd.filter(lambda row: row[0] < 3).repartition(3).count())
        print(rdd.count(), len(sc.broadcast(os.urandom(20 << 20)).value) >> 20)
        """
    assert run_on_small_disk(tmp_path, master, program) == "400 400 120\n400 20"


def test_partitions_that_are_too_large_to_cache_leave_space_for_the_tasks_output(tmp_path):
    program = """
        filtered = generate_rows(160, 2).cache().filter(lambda row: row[0] < 2)
        filtered.localCheckpoint()
        print(filtered.count(), filtered.isCheckpointed())
        """
    assert run_on_small_disk(tmp_path, "local[2]", program) == "128 True"


def test_a_local_checkpoint_of_a_cached_rdd_keeps_its_blocks_without_a_copy(tmp_path):
    program = """
        rdd = generate_rows(40, 2).cache()
        prefixes = rdd.mapValues(lambda value: value[:8])
        expected = prefixes.collect()
        rdd.localCheckpoint()
        print(rdd.count(), rdd.isCheckpointed(), prefixes.collect() == expected)
        """
    assert run_on_small_disk(tmp_path, "local[2]", program) == "160 True True"


def test_an_empty_rdd_can_be_checkpointed_locally(sc):
    rdd = sc.emptyRDD()
    rdd.localCheckpoint()
    assert (rdd.count(), rdd.isCheckpointed()) == (0, True)


def test_the_cache_of_a_barrier_stage_is_not_evicted(make_context):
    def generate_after_barrier(_):
        BarrierTaskContext.get().barrier()
        return [os.urandom(MIB) for _ in range(4)]

    sc = make_context(conf={"spark.sparkish.executor.diskLimit": "16m"})
    rdd = sc.range(2, numSlices=2).barrier().mapPartitions(generate_after_barrier).cache()
    prefixes = get_prefixes(rdd)
    generate_random_rows(sc, 10, 10).cache().count()
    assert get_prefixes(rdd) == prefixes


def test_a_task_reads_more_cached_blocks_than_it_may_open_files(make_context):
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard_limit))
    try:
        sc = make_context()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
    rdd = sc.range(400, numSlices=400).cache()
    rdd.count()
    for _ in range(120):
        rdd = rdd.mapPartitions(lambda rows: (row + 1 for row in rows))
    assert rdd.coalesce(1).collect() == list(range(120, 520))
    assert rdd.cache().coalesce(1).sum() == sum(range(120, 520))


def test_a_deep_lineage_is_recomputed_when_its_cached_blocks_do_not_fit(make_context):
    sc = make_context(conf={"spark.sparkish.executor.diskLimit": "2m"})
    rdd = sc.range(2, numSlices=2).map(lambda number: (number, os.urandom(100_000)))
    for _ in range(300):
        rdd = rdd.map(lambda row: (row[0] + 1, row[1])).cache()
    assert rdd.keys().collect() == rdd.keys().collect() == [300, 301]


def test_reading_a_remote_block_leaves_no_copy(two_executors):
    rdd = generate_random_rows(two_executors, 12, 6).cache()
    rdd.count()
    assert rdd.cartesian(rdd).map(lambda _: 1).sum() == 48 * 48
    assert count_executor_bytes(two_executors) < 12.5 * MIB
    wait_for_registered_files(two_executors)


def test_cancelled_jobs_leave_no_temporary_files(sc, tmp_path):
    def write_then_hang(_):
        yield from (os.urandom(MIB) for _ in range(4))
        (tmp_path / "started").touch()
        time.sleep(600)

    rdd = sc.range(2, numSlices=2).mapPartitions(write_then_hang).cache()
    with ThreadPoolExecutor(1) as pool:
        for _ in range(5):
            job = pool.submit(rdd.count)
            wait_until((tmp_path / "started").exists)
            assert count_executor_bytes(sc) > MIB
            sc.cancelAllJobs()
            with pytest.raises(JobCancelledError):
                job.result()
            wait_until(lambda: not list_executor_files(sc), "the temporary files to be deleted")
            (tmp_path / "started").unlink()


def test_failed_jobs_free_their_shuffles_without_a_garbage_collection(sc, gc_disabled):
    def run_failing_job():
        try:
            generate_random_rows(sc, 10, 2).repartition(2).map(lambda _: 1 / 0).count()
        except ZeroDivisionError:
            return True

    assert all(run_failing_job() for _ in range(3))
    wait_until(lambda: not list_executor_files(sc), "the shuffle files to be deleted")


def test_a_map_task_that_fails_after_writing_its_output_leaves_no_file(sc):
    class Unpicklable(int):
        def __reduce__(self):
            raise ValueError("cannot be sent")

        def __radd__(self, _):
            return self

    counter = sc.accumulator(0)
    rdd = sc.range(1, numSlices=1).map(lambda number: counter.add(Unpicklable()) or number).repartition(2)
    with pytest.raises(Exception, match="cannot be sent"):
        rdd.count()
    assert list_executor_files(sc) == {}


@pytest.mark.parametrize("master", ["local[2]", TWO_EXECUTORS])
@pytest.mark.parametrize("method", ["destroy", "unpersist"])
def test_idle_workers_free_a_deleted_broadcast(make_context, master, method):
    def measure_worker_memory():
        return max(worker.memory_info().rss for agent in list_agents() for worker in list_workers(agent))

    sc = make_context(master)
    broadcast = sc.broadcast(os.urandom(80 * MIB))
    sizes = sc.range(8, numSlices=8).map(lambda _: len(broadcast.value))
    assert sizes.collect() == [80 * MIB] * 8
    loaded_bytes = measure_worker_memory()
    getattr(broadcast, method)()
    wait_until(lambda: measure_worker_memory() < loaded_bytes - 70 * MIB, "the workers to free the value")
    wait_until(lambda: not list_executor_files(sc), "the executors to delete their copies")
    if method == "unpersist":
        assert sizes.collect() == [80 * MIB] * 8
    else:
        with pytest.raises(UsageError, match="destroyed"):
            sizes.collect()


def test_a_decommissioned_executor_migrates_its_local_checkpoint_and_the_cached_blocks_that_fit(make_context):
    two_executors = make_context(TWO_EXECUTORS, {"spark.sparkish.executor.diskLimit": "12m"})
    wait_for_executors(two_executors, 2)
    cached = generate_random_rows(two_executors, 16, 16).cache()
    cached.count()
    rdd = generate_random_rows(two_executors, 4, 4).repartition(4)
    rdd.localCheckpoint()
    prefixes = get_prefixes(rdd)
    decommissioned_id = min(
        executor_id for executor_id, path in list_registered_blocks(two_executors) if "cache" in path
    )
    agent = next(
        agent for agent in list_agents() if f'"executor_id":"{decommissioned_id}"' in agent.cmdline()[-1]
    )
    agent.terminate()
    wait_until(lambda: not Path(two_executors._driver.scratch_dir, f"executor-{decommissioned_id}").exists())
    assert get_prefixes(rdd) == prefixes
    wait_for_registered_files(two_executors)
    assert count_executor_bytes(two_executors) < 12 * MIB


def test_a_cached_block_whose_file_was_removed_is_replaced(sc):
    rdd = sc.range(1, numSlices=1).map(lambda _: random.random()).cache()
    rdd.count()
    (path,) = Path(sc._driver.scratch_dir).glob("executor-*/blocks/cache-*/*")
    path.unlink()
    assert rdd.collect() == rdd.collect()
    wait_for_registered_files(sc)


def test_an_executor_whose_scratch_directory_was_removed_is_replaced(make_context, capfd):
    sc = make_context("local[2,2]")
    rdd = sc.range(4, numSlices=2).cache()
    rdd.count()
    (agent,) = list_agents()
    shutil.rmtree(Path(sc._driver.scratch_dir, "executor-1"))
    wait_until(lambda: not is_alive(agent.pid), "the agent to exit")
    assert "executor 1 is exiting: its agent failed with FileNotFoundError" in capfd.readouterr().err
    assert rdd.sum() == 6
