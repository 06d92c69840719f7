"""Compares shuffles whose map tasks write buckets with plain Python."""

from collections import Counter
from operator import add, itemgetter, neg
from random import Random

import pytest

from sparkish import SparkConf, SparkContext
from sparkish.compute.shuffle.hashing import portable_hash
from tests.grouping import group_values_by_key

# The large map tasks switch to buckets midway, and the small ones between them never do.
PARTITION_ROW_COUNTS = (70_000, 300, 0, 70_000, 5)
KEY_GENERATORS = {
    "numbers": lambda rng: rng.randrange(-5000, 5000),
    "multiples": lambda rng: 1024 * rng.randrange(5000),
    "skewed": lambda rng: rng.choice([(0, "hot"), (rng.randrange(5000), "rare")]),
}


@pytest.fixture(scope="module")
def sc():
    with SparkContext("local[2]", conf=SparkConf().set("spark.executor.memory", "64m")) as context:
        yield context


def make_rows_and_rdd(sc, distribution):
    rng, numbers = Random(distribution), iter(range(sum(PARTITION_ROW_COUNTS)))
    partitions = [
        [(KEY_GENERATORS[distribution](rng), next(numbers)) for _ in range(row_count)]
        for row_count in PARTITION_ROW_COUNTS
    ]
    rows = [row for partition in partitions for row in partition]
    return rows, sc.parallelize(partitions, len(partitions)).flatMap(iter)


def assert_partitioned(partitions, expected):
    assert sum(map(len, partitions)) == len(expected)
    assert {key: value for partition in partitions for key, value in partition} == expected
    assert all(
        portable_hash(key) % len(partitions) == index
        for index, partition in enumerate(partitions)
        for key, _ in partition
    )


@pytest.mark.parametrize("distribution", KEY_GENERATORS)
def test_each_key_has_all_its_values_in_order_in_its_own_partition(sc, distribution):
    rows, rdd = make_rows_and_rdd(sc, distribution)
    assert_partitioned(rdd.groupByKey(3).mapValues(list).glom().collect(), group_values_by_key(rows))


def test_keys_are_in_bucket_order_in_a_large_shuffle_and_input_order_in_a_small_one(sc):
    def collect_group_keys(row_count):
        return (
            sc.range(row_count, numSlices=1)
            .map(lambda number: (number, number))
            .groupByKey()
            .keys()
            .collect()
        )

    assert collect_group_keys(1000) == list(range(1000))
    assert collect_group_keys(50_000) == sorted(range(50_000), key=lambda key: key % 32)


def test_combiners_are_merged_in_order(sc):
    rows = [(number % 40_000, (number,)) for number in range(120_000)]
    expected = {key: sum(values, ()) for key, values in group_values_by_key(rows).items()}
    assert_partitioned(sc.parallelize(rows, 3).reduceByKey(add, 2).glom().collect(), expected)


@pytest.mark.parametrize("is_small_rdd_partitioned", [False, True])
def test_a_small_rdd_joins_with_a_bucketed_one(sc, is_small_rdd_partitioned):
    rows, rdd = make_rows_and_rdd(sc, "numbers")
    names = {key: str(key) for key in range(4900, 5100)}
    small_rdd = sc.parallelize(names.items(), 2)
    small_rdd = small_rdd.partitionBy(3) if is_small_rdd_partitioned else small_rdd
    matches = Counter((key, (value, names[key])) for key, value in rows if key in names)
    assert Counter(rdd.join(small_rdd, 3).collect()) == matches
    assert Counter(small_rdd.join(rdd, 3).mapValues(lambda pair: pair[::-1]).collect()) == matches


@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize(("distribution", "keyfunc"), [("numbers", None), ("numbers", neg), ("skewed", None)])
def test_a_sort_is_stable_and_its_partitioner_finds_each_key(sc, distribution, keyfunc, ascending):
    rows, rdd = make_rows_and_rdd(sc, distribution)
    ordered = rdd.sortByKey(ascending, 3, keyfunc)
    partitions = ordered.glom().collect()
    sort_key = (lambda row: keyfunc(row[0])) if keyfunc else itemgetter(0)
    assert [row for partition in partitions for row in partition] == sorted(
        rows, key=sort_key, reverse=not ascending
    )
    assert all(
        ordered.partitioner(key) == index
        for index, partition in enumerate(partitions)
        for key, _ in partition[::97]
    )
