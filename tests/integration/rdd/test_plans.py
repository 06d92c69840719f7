"""The guarantees of a plan beyond its result: isolation, minimal shuffles, unlimited depth, and cleanup."""

import gc
import shutil
import threading
from functools import reduce
from operator import add
from pathlib import Path
from random import Random

import numpy
import pytest

from sparkish.errors import ClosureError, UsageError
from tests.polling import wait_until


def test_each_task_gets_a_fresh_closure(sc):
    markers, call_count = [], 0

    def count_in_list(_):
        markers.append(1)
        return len(markers)

    def count_in_cell(_):
        nonlocal call_count
        call_count += 1
        return call_count

    def count_in_attribute(_):
        count_in_attribute.call_count += 1  # type: ignore
        return count_in_attribute.call_count  # type: ignore

    def count_in_default(_, memo={}):  # noqa: B006
        return len(memo) + 1 + memo.setdefault(len(memo), 0)

    count_in_attribute.call_count = 0  # type: ignore
    namespace = {"call_count": 0}
    exec("def count_in_global(_):\n global call_count\n call_count += 1\n return call_count", namespace)
    count_in_global = namespace["count_in_global"]
    for count_calls in count_in_list, count_in_cell, count_in_attribute, count_in_default, count_in_global:
        assert sc.range(20, numSlices=10).map(count_calls).collect() == [1, 2] * 10


def test_mutating_a_row_affects_neither_the_cache_nor_the_source(sc):
    rows = sc.parallelize([[number] for number in range(10)], 3)
    for rdd in rows, rows.map(list).cache():
        for _ in range(2):
            assert rdd.map(lambda row: row.append(0) or len(row)).collect() == [2] * 10


def test_a_row_keeps_its_shared_and_cyclic_references(sc):
    def make_cycle(_):
        cycle = []
        cycle += [cycle, cycle]
        return cycle

    cycle = sc.range(1).map(make_cycle).repartition(2).first()
    assert cycle[0] is cycle[1] is cycle
    shared = []
    row = sc.parallelize([(0, 0)] * 5 + [(shared, shared)] + [(0, 0)] * 5, 1).cache().collect()[5]
    assert row[0] is row[1]


def test_functions_are_pickled_at_a_shuffle_but_not_before(sc):
    increment = 1
    rdd = (
        sc.parallelize([(0, 0)])
        .mapValues(lambda value: value + increment)
        .reduceByKey(add)
        .mapValues(lambda value: value + increment)
    )
    increment = 10
    assert rdd.values().collect() == [11]


def test_a_cache_is_filled_once_and_unpersist_empties_it(sc):
    computed_count = sc.accumulator(0)
    rdd = sc.range(100, numSlices=4).map(lambda _: computed_count.add(1))
    child = rdd.map(str)
    rdd.cache()
    assert (child.count(), rdd.count(), computed_count.value) == (100, 100, 100)
    assert rdd.preferredLocations(0)
    assert (rdd.unpersist().count(), computed_count.value) == (100, 200)


def count_shuffles(rdd):
    """Count the shuffles in the lineage of `rdd`, which `toDebugString` marks with `+-`."""
    return rdd.toDebugString().count(b"+-")


def test_only_a_side_that_is_not_yet_partitioned_is_shuffled(sc):
    pairs = sc.range(50).keyBy(lambda number: number % 7)
    left, right = pairs.partitionBy(3), pairs.reduceByKey(add, 3)
    assert count_shuffles(left.join(right).reduceByKey(max).groupByKey()) == 2
    assert count_shuffles(left.join(pairs, 3)) == 2
    assert count_shuffles(left.join(right, 4)) == 4


def test_repartition_balances_the_partitions(sc):
    assert set(sc.range(1000, numSlices=2).repartition(100).glom().map(len).collect()) == {10}
    assert set(sc.range(40, numSlices=40).repartition(4).glom().map(len).collect()) == {10}


def test_a_sort_of_periodic_keys_has_balanced_ranges(sc):
    rows = (
        sc.range(40_000, numSlices=3)
        .union(sc.range(10))
        .sortBy(lambda number: (number % 64, number), numPartitions=8)
    )
    assert all(3500 < size < 6500 for size in rows.glom().map(len).collect())


@pytest.mark.parametrize(
    "transform",
    [
        lambda rdd: rdd.map(lambda number: number + 1),
        lambda rdd: rdd.mapPartitions(lambda rows: (number + 1 for number in rows)),
        lambda rdd: rdd.map(lambda number: number + 1).coalesce(1),
    ],
)
def test_a_lineage_of_5000_transformations_runs(sc, transform):
    rdd = sc.range(3, numSlices=2)
    for _ in range(5000):
        rdd = transform(rdd)
    assert rdd.collect() == [5000, 5001, 5002]


def test_a_lineage_of_1000_shuffles_runs(sc):
    rdd = sc.parallelize([(0, 0)], 1)
    for _ in range(1000):
        rdd = rdd.map(lambda pair: (pair[0] + 1, pair[1])).reduceByKey(add)
    assert rdd.collect() == [(1000, 0)]


def test_a_long_chain_of_unions_caches_and_narrow_joins_runs(sc):
    ones = sc.parallelize([(0, 1)]).partitionBy(1)
    total, union = ones, ones.values()
    for index in range(400):
        total = ones.join(total).mapValues(sum)
        total = total.cache() if index % 2 else total
        union += sc.range(1, numSlices=1)
    assert (total.collect(), total.collect(), union.count()) == ([(0, 401)], [(0, 401)], 401)


def test_a_union_of_many_rdds_preserves_order_and_uses_caches(sc):
    computed_count = sc.accumulator(0)
    rdds = [
        sc.range(number, number + 1, numSlices=1 + number % 2) if number % 5 else sc.emptyRDD()
        for number in range(200)
    ]
    cached = sc.union([rdd.map(lambda number: computed_count.add(1) or number) for rdd in rdds]).cache()
    expected = [number for number in range(200) if number % 5]
    assert cached.collect() == expected
    assert reduce(add, rdds, cached).collect() == expected * 2
    assert computed_count.value == len(expected)


def test_only_the_newest_of_many_checkpoints_is_written(sc, tmp_path):
    sc.setCheckpointDir(str(tmp_path))
    rdd = sc.range(1)
    for _ in range(300):
        rdd = rdd.map(lambda number: number + 1)
        rdd.checkpoint()
    assert rdd.collect() == rdd.collect() == [300]
    assert len(list(tmp_path.rglob("rdd-*"))) == 1


def test_a_checkpoint_replaces_the_lineage(sc, tmp_path):
    sc.setCheckpointDir(str(tmp_path / "checkpoints"))
    sc.range(30, numSlices=3).saveAsTextFile(source := str(tmp_path / "source"))
    rdd = sc.textFile(source).map(int).keyBy(lambda number: number % 4).reduceByKey(add, 5)
    child = rdd.union(rdd)
    rdd.checkpoint()
    partitions = child.glom().collect()
    shutil.rmtree(source)
    assert rdd.isCheckpointed() and count_shuffles(child) == 0
    assert child.glom().collect() == partitions
    assert rdd.lookup(1) == [sum(range(1, 30, 4))]


def list_large_files(sc):
    try:
        return [path for path in Path(sc._driver.scratch_dir).rglob("*") if path.stat().st_size > 500_000]
    except FileNotFoundError:  # A file was deleted during the listing.
        return list_large_files(sc)


def test_shuffles_blobs_and_cached_blocks_are_deleted_when_their_rdd_is_collected(sc):
    gc.collect()
    wait_until(lambda: not list_large_files(sc))
    payload = Random(0).randbytes(600_000)
    rdd = (
        sc.parallelize([(0, payload)], 1).mapValues(lambda value: value + payload[:1]).partitionBy(2).cache()
    )
    assert rdd.count() == 1 and len(list_large_files(sc)) >= 4
    del rdd
    wait_until(lambda: not list_large_files(sc), "the deletion of the files")


def test_a_loop_of_local_checkpoints_keeps_only_the_last(sc):
    rdd = sc.parallelize([(0, Random(0).randbytes(600_000))], 1)
    for _ in range(5):
        rdd = rdd.repartition(1)
        rdd.localCheckpoint()
        assert rdd.count() == 1
    gc.collect()
    # The other executor may have taken a copy of the block.
    wait_until(lambda: len(list_large_files(sc)) <= 2, "the deletion of earlier checkpoints")
    assert rdd.values().map(len).collect() == [600_000]
    with pytest.raises(UsageError, match="local checkpoint is missing"):
        rdd.unpersist().count()


def test_rows_that_share_a_large_object_send_it_once(sc):
    for shared in bytes(3_000_000), numpy.zeros((1000, 400), order="F"):
        trials = sc.parallelize([(trial, shared) for trial in range(100)], 2)
        assert trials.values().mapPartitions(lambda rows: [len(set(map(id, list(rows))))]).collect() == [1, 1]


def test_a_plan_keeps_the_broadcasts_that_it_references_alive(sc):
    rdd = sc.range(2)
    for increment in range(3):
        shared = sc.broadcast(increment)
        rdd = rdd.map(lambda number: number + shared.value).repartition(2)  # noqa: B023
    shared = None
    gc.collect()
    assert sorted(rdd.collect()) == [3, 4]


def test_a_closure_error_names_the_unpicklable_object(sc):
    class Client:
        def __init__(self):
            self.lock = threading.Lock()

        def send(self, row):
            return row

    other_rdd = sc.range(3)
    with pytest.raises(
        ClosureError, match=r"`other_rdd` \(RDD\), which <lambda> \(test_plans.py.*only in the driver"
    ):
        sc.range(3).map(lambda _: other_rdd.count()).count()
    with pytest.raises(ClosureError, match=r"`sc` \(SparkContext\)"):
        sc.range(3).map(lambda number: sc.range(number)).count()
    with pytest.raises(ClosureError, match=r"`lock` \(lock\) of a Client"):
        sc.range(3).foreach(Client().send)
    with pytest.raises(ClosureError, match=r"A row of this collection.*lock"):
        sc.parallelize([1, threading.Lock()])


def test_pipe_handles_an_early_exit_of_either_side_and_an_upstream_error(sc):
    assert sc.range(10**9, numSlices=1).pipe("cat").take(2) == ["0", "1"]
    assert sc.range(10**6, numSlices=1).pipe("head -1").collect() == ["0"]
    with pytest.raises(ZeroDivisionError):
        sc.range(-5, 5).map(lambda number: 1 / number).pipe("cat").collect()
