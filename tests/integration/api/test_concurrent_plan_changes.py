"""`persist`, `unpersist` and `checkpoint` are safe from any thread, while jobs on the same RDDs run."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from operator import add
from random import Random

import pytest

from tests.integration.scratch import list_executor_files, wait_for_registered_files
from tests.polling import wait_until


class TaskLatch:
    """Blocks tasks in `block_until_released`, until `run_during_job` has applied a plan change."""

    def __init__(self, directory):
        self._blocked_path, self._released_path = directory / "blocked", directory / "released"

    def block_until_released(self, row):
        self._blocked_path.touch()
        wait_until(self._released_path.exists)
        return row

    def run_during_job(self, action, change_plan):
        """Start `action`, call `change_plan` while a task is blocked, and return the action's result."""
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(action)
            try:
                wait_until(self._blocked_path.exists)
                change_plan()
            finally:
                self._released_path.touch()
            return job.result(timeout=60)


@pytest.fixture
def latch(tmp_path):
    return TaskLatch(tmp_path)


@pytest.mark.parametrize("method", ["checkpoint", "localCheckpoint"])
def test_a_job_finishes_when_another_thread_checkpoints_its_input(sc, latch, tmp_path, method):
    sc.setCheckpointDir(str(tmp_path / "checkpoints"))
    shuffled_rdd = sc.range(100, numSlices=2).keyBy(lambda n: n % 10).reduceByKey(add, 4)
    expected = sorted(shuffled_rdd.collect())
    blocking_rdd = (
        sc.parallelize([(0, 0)], 1).map(latch.block_until_released).partitionBy(1).filter(lambda _: False)
    )

    def write_checkpoint():
        getattr(shuffled_rdd, method)()
        assert shuffled_rdd.count() == 10
        assert shuffled_rdd.isCheckpointed()
        gc.collect()

    assert (
        sorted(latch.run_during_job(blocking_rdd.union(shuffled_rdd).collect, write_checkpoint)) == expected
    )
    assert sorted(shuffled_rdd.collect()) == expected
    wait_for_registered_files(sc)


def test_a_job_finishes_when_its_cache_is_unpersisted_while_blocks_are_written(sc, latch):
    rdd = (
        sc.range(5000, numSlices=2)
        .map(lambda n: latch.block_until_released(n) if n % 2500 == 2400 else n)
        .cache()
    )
    assert latch.run_during_job(rdd.sum, rdd.unpersist) == sum(range(5000))
    wait_until(lambda: not list_executor_files(sc), "the blocks to be deleted after the job")


def test_a_waiting_stage_still_reads_a_local_checkpoint_that_was_unpersisted(sc, latch):
    rdd = sc.range(10, numSlices=2)
    rdd.localCheckpoint()
    rdd.count()
    blocking_rdd = sc.parallelize([0], 1).map(latch.block_until_released).repartition(1)
    assert latch.run_during_job(blocking_rdd.union(rdd).sum, rdd.unpersist) == 45


def test_unpersist_cancels_a_local_checkpoint_that_is_not_yet_written(sc):
    rdd = sc.range(10, numSlices=2)
    rdd.localCheckpoint()
    rdd.unpersist()
    assert (rdd.sum(), rdd.sum(), rdd.isCheckpointed()) == (45, 45, False)


def test_an_unrelated_job_does_not_wait_for_a_checkpoint(sc, latch, tmp_path):
    sc.setCheckpointDir(str(tmp_path / "checkpoints"))
    # `first` does not reach the second row, and the checkpoint job does.
    rdd = sc.range(2, numSlices=2).map(lambda n: n and latch.block_until_released(n))
    rdd.checkpoint()
    sums = []
    assert latch.run_during_job(rdd.first, lambda: sums.append(sc.range(10).sum())) == 0
    assert (sums, rdd.isCheckpointed()) == ([45], True)


def test_threads_that_first_use_an_rdd_at_once_share_its_cache(sc):
    for _ in range(20):
        rdd, barrier = sc.range(4, numSlices=2).map(str), threading.Barrier(4)

        def persist_and_get_id(rdd=rdd, barrier=barrier):
            barrier.wait()
            return rdd.cache().id()

        with ThreadPoolExecutor(4) as pool:
            ids = {job.result() for job in [pool.submit(persist_and_get_id) for _ in range(4)]}
        assert (ids, rdd.is_cached) == ({rdd.id()}, True)


@pytest.mark.parametrize("seed", range(3))
def test_random_plan_changes_under_running_jobs_do_not_change_results(make_context, tmp_path, seed):
    conf = {"spark.task.maxFailures": "1", "spark.sparkish.executor.diskLimit": "100k"}
    sc = make_context("local-cluster[2,1,512]", conf)
    sc.setCheckpointDir(str(tmp_path))
    rdds = [sc.range(600, numSlices=3).map(lambda n: (n % 50, n))]
    for index in range(8):
        parent = rdds[-1]
        rdds.append(
            parent.map(lambda row: (row[1] % 50, row[1])).partitionBy(3)
            if index % 2
            else parent.mapValues(abs)
        )
    # Unpersisting a finished local checkpoint loses its rows, as in Spark.
    local_checkpoint_rdds = rdds[2::3]

    def run_random_operations(rng):
        for _ in range(40):
            rdd = rng.choice(rdds)
            assert rng.choice(rdds).values().sum() == sum(range(600))
            if rdd in local_checkpoint_rdds:
                rng.choice([rdd.localCheckpoint, rdd.cleanShuffleDependencies])()
            else:
                rng.choices(
                    [rdd.cache, rdd.unpersist, rdd.cleanShuffleDependencies, rdd.checkpoint], [5, 4, 2, 1]
                )[0]()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_random_operations, [Random(4 * seed + index) for index in range(4)]))
    wait_for_registered_files(sc)
    rdds.clear()
    local_checkpoint_rdds.clear()
    del parent
    wait_until(lambda: not list_executor_files(sc), "all blocks to be deleted")


@pytest.mark.parametrize("method", ["checkpoint", "localCheckpoint"])
def test_only_the_job_that_writes_a_checkpoint_has_a_checkpoint_node(sc, tmp_path, monkeypatch, method):
    sc.setCheckpointDir(str(tmp_path))
    submit_job, checkpoint_node_ids = sc._driver.job_submitter.submit_job, []

    def record_and_submit_job(request):
        checkpoint_node_ids.append(request.checkpoint_node and request.checkpoint_node.id)
        return submit_job(request)

    monkeypatch.setattr(sc._driver.job_submitter, "submit_job", record_and_submit_job)
    rdd = sc.range(4, numSlices=2).map(str)
    getattr(rdd, method)()
    assert rdd.count() == rdd.count() == 4
    assert checkpoint_node_ids == [None, rdd.id(), None]
