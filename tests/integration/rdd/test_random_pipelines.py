"""Compares random chains of RDD operations on pairs with the equivalent operations on a list."""

from collections import Counter
from operator import add, itemgetter
from random import Random

import pytest

from tests.grouping import group_values_by_key

KEYS = [None, "a", "é", (1, None), frozenset([2]), *range(-3, 12)]
MAX_ROWS = 3000


def sum_by_key(rows):
    return [(key, sum(values)) for key, values in group_values_by_key(rows).items()]


def join_rows(left, right, keep_left=False, keep_right=False):
    left_groups, right_groups = group_values_by_key(left), group_values_by_key(right)
    return [
        (key, encode_joined_values((left_value, right_value)))
        for key in left_groups | right_groups
        for left_value in left_groups.get(key, [None] * keep_right)
        for right_value in right_groups.get(key, [None] * keep_left)
    ]


def encode_joined_values(pair):
    return (-1 if pair[0] is None else pair[0]) * 3 + (-2 if pair[1] is None else pair[1])


def replace_key(row):
    return KEYS[row[1] % len(KEYS)], row[1] // 2


def list_transformations(partition_count, other_rdd, other_rows):
    """Return pairs of equivalent functions: one of an RDD, and one of a list of its rows."""
    other_groups = group_values_by_key(other_rows)
    return [
        (lambda rdd: rdd.map(replace_key), lambda rows: [replace_key(row) for row in rows]),
        (lambda rdd: rdd.filter(lambda row: row[1] % 3), lambda rows: [row for row in rows if row[1] % 3]),
        (
            lambda rdd: rdd.flatMap(lambda row: [row] * (row[1] % 3)),
            lambda rows: [row for row in rows for _ in range(row[1] % 3)],
        ),
        (
            lambda rdd: rdd.mapValues(lambda value: value + partition_count),
            lambda rows: [(key, value + partition_count) for key, value in rows],
        ),
        (
            lambda rdd: rdd.flatMapValues(lambda value: range(value % 3)),
            lambda rows: [(key, index) for key, value in rows for index in range(value % 3)],
        ),
        (
            lambda rdd: rdd.values().keyBy(lambda value: value % 5),
            lambda rows: [(value % 5, value) for _, value in rows],
        ),
        (lambda rdd: rdd.glom().flatMap(reversed), list),
        (lambda rdd: rdd.cache(), list),
        (lambda rdd: rdd.repartition(partition_count), list),
        (lambda rdd: rdd.coalesce(partition_count), list),
        (lambda rdd: rdd.partitionBy(partition_count), list),
        (lambda rdd: rdd.partitionBy(partition_count, lambda key: len(str(type(key)))), list),
        (lambda rdd: rdd.sortBy(itemgetter(1), partition_count % 2, partition_count), list),
        (lambda rdd: rdd.sortByKey(True, partition_count, lambda key: len(str(type(key)))), list),
        (lambda rdd: rdd.zipWithIndex().keys(), list),
        (lambda rdd: rdd.zip(rdd).values(), list),
        (lambda rdd: rdd.distinct(partition_count), lambda rows: list(set(rows))),
        (lambda rdd: rdd.reduceByKey(add, partition_count), sum_by_key),
        (lambda rdd: rdd.foldByKey(0, add), sum_by_key),
        (lambda rdd: rdd.groupByKey(partition_count).mapValues(sum), sum_by_key),
        (
            lambda rdd: rdd.aggregateByKey(
                [], lambda combiner, value: combiner.append(value) or combiner, add, partition_count
            ).mapValues(sum),
            sum_by_key,
        ),
        (lambda rdd: rdd + other_rdd, lambda rows: rows + other_rows),
        (
            lambda rdd: rdd.join(other_rdd, partition_count).mapValues(encode_joined_values),
            lambda rows: join_rows(rows, other_rows),
        ),
        (
            lambda rdd: rdd.leftOuterJoin(other_rdd).mapValues(encode_joined_values),
            lambda rows: join_rows(rows, other_rows, True),
        ),
        (
            lambda rdd: rdd.rightOuterJoin(other_rdd, partition_count).mapValues(encode_joined_values),
            lambda rows: join_rows(rows, other_rows, False, True),
        ),
        (
            lambda rdd: rdd.fullOuterJoin(other_rdd, partition_count).mapValues(encode_joined_values),
            lambda rows: join_rows(rows, other_rows, True, True),
        ),
        (
            lambda rdd: rdd.cogroup(other_rdd, partition_count).mapValues(
                lambda groups: sum(groups[0]) + sum(groups[1])
            ),
            lambda rows: sum_by_key(rows + other_rows),
        ),
        (
            lambda rdd: rdd.subtractByKey(other_rdd, partition_count),
            lambda rows: [row for row in rows if row[0] not in other_groups],
        ),
        (
            lambda rdd: rdd.subtract(other_rdd, partition_count),
            lambda rows: [row for row in rows if row not in other_rows],
        ),
        (lambda rdd: rdd.intersection(other_rdd), lambda rows: list(set(rows) & set(other_rows))),
        (
            lambda rdd: rdd.cartesian(rdd.context.range(2)).map(
                lambda pair: (pair[0][0], pair[0][1] + pair[1])
            ),
            lambda rows: [(key, value + index) for key, value in rows for index in (0, 1)],
        ),
    ]


def build_random_pipeline(sc, rng):
    """Return `(rdd, expected_rows)`. Any earlier RDD may be a second input, so lineages fork and merge."""
    history = []
    for _ in range(2):
        rows = [(rng.choice(KEYS), rng.randrange(50)) for _ in range(rng.choice([0, 1, 9, 60]))]
        history.append((sc.parallelize(rows, rng.randint(1, 4)), rows))
    while len(history) < 8:
        rdd, rows = history[-1]
        transform_rdd, transform_list = rng.choice(
            list_transformations(rng.randint(1, 3), *rng.choice(history))
        )
        if len(expected := transform_list(rows)) <= MAX_ROWS:
            result = transform_rdd(rdd)
            history.append((result if result.getNumPartitions() < 20 else result.coalesce(5), expected))
    return history[-1]


@pytest.mark.parametrize("seed", range(120))
def test_a_random_pipeline_agrees_with_plain_python(sc, seed, monkeypatch):
    if seed % 3 == 0:  # Materializes a short lineage like a very long one.
        monkeypatch.setattr("sparkish.compute.plan.dataset._MAX_NESTING_DEPTH", 1 + seed % 4)
    rng = Random(seed)
    rdd, expected = build_random_pipeline(sc, rng)
    partitions = rdd.glom().collect()
    rows = [row for partition in partitions for row in partition]
    assert Counter(rows) == Counter(expected)
    if rdd.partitioner:
        assert all(
            rdd.partitioner(key) == index
            for index, partition in enumerate(partitions)
            for key, _ in partition
        )
    key, row_count = rng.choice(KEYS), rng.randrange(12)
    assert rdd.take(row_count) == rows[:row_count]
    assert rdd.lookup(key) == group_values_by_key(rows)[key]
    assert rdd.values().top(row_count) == sorted((value for _, value in rows), reverse=True)[:row_count]
    assert rdd.values().treeAggregate(0, add, add) == sum(value for _, value in rows)
