"""Accumulators and broadcast variables."""

import gc
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from operator import add

import pytest

from sparkish import AccumulatorParam, TaskContext
from sparkish.errors import ClosureError, UsageError
from tests.integration.executor_processes import list_agents
from tests.polling import wait_until


def test_a_retried_task_updates_an_accumulator_once(make_context):
    sc = make_context("local[2,2]")
    total = sc.accumulator(100)

    def add_and_fail_once(n):
        total.add(n)
        if n % 10 == 9 and TaskContext.get().attemptNumber() == 0:
            raise ValueError("first attempt")

    sc.range(40, numSlices=4).foreach(add_and_fail_once)
    total += 1
    sc.range(4).foreach(total.add)
    assert total.value == 100 + sum(range(40)) + 1 + 6


def test_a_recomputed_map_stage_updates_an_accumulator_once(make_context):
    sc = make_context("local-cluster[1,1,256]")
    row_count = sc.accumulator(0)
    sums = sc.range(10, numSlices=2).map(lambda n: row_count.add(1) or (n % 2, n)).reduceByKey(add)
    assert sums.collectAsMap() == {0: 20, 1: 25}
    list_agents()[0].kill()
    assert sums.collectAsMap() == {0: 20, 1: 25}
    assert row_count.value == 10


def test_custom_accumulators_start_each_task_from_zero(sc):
    class ListParam(AccumulatorParam):
        def zero(self, value):
            return []

        def addInPlace(self, left, right):
            left += right
            return left

    values = sc.accumulator([-1], ListParam())
    # A broadcast's value outlives the task, and so does the accumulator in it.
    broadcast_accumulator = sc.broadcast(values)
    sc.range(8, numSlices=8).map(lambda n: values.add([n]) or n).foreach(
        lambda n: broadcast_accumulator.value.add([n])
    )
    assert sorted(values.value) == [-1, *sorted([*range(8)] * 2)]
    with pytest.raises(TypeError, match="AccumulatorParam"):
        sc.accumulator([])


def test_each_thread_sees_its_own_updates_when_its_action_returns(sc):
    def accumulate_in_job(_):
        total = sc.accumulator(0.0)
        sc.range(6, numSlices=3).foreach(lambda _: total.add(0.5))
        return total.value

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(accumulate_in_job, range(40))) == [3.0] * 40


def test_tasks_cannot_read_an_accumulator(sc):
    total = sc.accumulator(0)
    with pytest.raises(UsageError, match="only in the driver"):
        sc.range(1).map(lambda _: total.value).collect()


def test_a_broadcast_is_a_snapshot_that_each_worker_loads_once(make_context):
    sc = make_context("local[1]")
    table = {"a": 1}
    broadcast = sc.broadcast(table)
    table["b"] = 2
    results = sc.range(4, numSlices=4).map(lambda _: (id(broadcast.value), broadcast.value)).collect()
    assert results == [(results[0][0], {"a": 1})] * 4
    assert broadcast.value == {"a": 1}


def test_a_broadcast_is_usable_after_unpersist_but_not_after_destroy(make_context):
    sc = make_context("local-cluster[1,1,256]")
    broadcast = sc.broadcast(b"x" * 3_000_000)
    sizes = sc.range(1).map(lambda _: len(broadcast.value))
    assert sizes.collect() == [3_000_000]
    broadcast.unpersist()
    assert sizes.collect() == [3_000_000]
    broadcast.destroy()
    with pytest.raises(ClosureError, match="destroyed"):
        sc.range(1).map(lambda _: broadcast.value).collect()
    with pytest.raises(UsageError, match="destroyed"):
        sizes.collect()


def test_a_broadcast_lives_as_long_as_an_rdd_or_broadcast_refers_to_it(sc):
    def build_rdd():
        inner = sc.broadcast(5)
        outer = sc.broadcast([inner])
        blob_paths = [inner._blob_path, outer._blob_path]
        return sc.range(2).map(lambda n: n + outer.value[0].value).cache(), blob_paths

    rdd, paths = build_rdd()
    gc.collect()
    assert rdd.collect() == [5, 6]
    del rdd
    wait_until(
        lambda: gc.collect() >= 0 and not any(map(os.path.exists, paths)), "the broadcast files to be deleted"
    )


def test_workers_free_the_values_of_destroyed_broadcasts(make_context):
    sc = make_context("local[1]")

    def count_live_values(value):
        live_values = vars(os).setdefault("live_broadcast_values", weakref.WeakValueDictionary())
        live_values[min(value)] = value
        return len(live_values)

    live_value_counts = []
    for n in range(20):
        broadcast = sc.broadcast({n})
        live_value_counts += (
            sc.range(1).map(lambda _, broadcast=broadcast: count_live_values(broadcast.value)).collect()
        )
        broadcast.destroy()
    assert max(live_value_counts) <= 3


def test_broadcasting_an_unpicklable_value_raises(sc):
    with pytest.raises(ClosureError, match="lock"):
        sc.broadcast(threading.Lock())
