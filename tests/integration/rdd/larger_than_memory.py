"""Jobs whose data is far larger than an executor's memory. Each asserts its own result.

As a script it takes a job's name and a scale. At scale 1 there are 2 GB of rows, and a quarter of them have
one hot key.
"""

import sys
from itertools import pairwise
from operator import add
from random import Random
from tempfile import TemporaryDirectory

from sparkish import SparkContext

PARTITION_COUNT = 8
ROW_BYTES = 1000
HOT_KEY = 7


def compute_key(number, row_count):
    return HOT_KEY if number % 4 == 0 else number * 2654435761 % (row_count // 4)


def make_skewed_rows(sc, row_count):
    """Return an RDD of `(key, (serial number, incompressible bytes))`."""

    def generate_rows(index, numbers):
        rng = Random(index)
        return ((compute_key(number, row_count), (number, rng.randbytes(ROW_BYTES))) for number in numbers)

    return sc.range(row_count, numSlices=PARTITION_COUNT).mapPartitionsWithIndex(generate_rows)


def compute_weighted_sum(row_count):
    """Return the expected sum of `key * serial number` over the rows of `make_skewed_rows`."""
    return sum(compute_key(number, row_count) * number for number in range(row_count))


def sum_weighted_groups(groups):
    return groups.map(lambda group: group[0] * sum(number for number, _ in group[1])).sum()


def run_sort(sc, scale):
    def summarize_partition(rows):
        first = last = None
        total = 0
        for key, (number, payload) in rows:
            assert len(payload) == ROW_BYTES and (last is None or last < (key, number))
            first, last, total = first or (key, number), (key, number), total + key * number
        return [(first, last, total)] if first else []

    row_count = int(2_000_000 * scale)
    summaries = (
        make_skewed_rows(sc, row_count)
        .sortByKey(numPartitions=PARTITION_COUNT)
        .mapPartitions(summarize_partition)
        .collect()
    )
    assert all(previous[1] < current[0] for previous, current in pairwise(summaries))
    assert sum(total for _, _, total in summaries) == compute_weighted_sum(row_count)


def run_group(sc, scale):
    def summarize_group(group):
        key, values = group
        assert sum(len(payload) for _, payload in values) == ROW_BYTES * len(values)
        return 1, len(values) * (key == HOT_KEY), key * sum(number for number, _ in values)

    row_count = int(2_000_000 * scale)
    groups = make_skewed_rows(sc, row_count).groupByKey(PARTITION_COUNT).map(summarize_group)
    key_count, hot_value_count, total = groups.reduce(lambda left, right: tuple(map(add, left, right)))
    key_flags = bytearray(row_count // 4)
    for number in range(row_count):
        key_flags[compute_key(number, row_count)] = 1
    assert (key_count, total) == (sum(key_flags), compute_weighted_sum(row_count))
    assert hot_value_count >= row_count // 4


def run_join(sc, scale):
    row_count = int(2_000_000 * scale)
    rows = make_skewed_rows(sc, row_count)
    names = sc.range(row_count // 4, numSlices=PARTITION_COUNT).map(lambda key: (key, str(key)))
    expected = compute_weighted_sum(row_count)
    large_left = rows.join(names, PARTITION_COUNT).values()
    assert large_left.map(lambda values: values[0][0] * int(values[1])).sum() == expected
    large_right = names.join(rows, PARTITION_COUNT).values()
    assert large_right.map(lambda values: values[1][0] * int(values[0])).sum() == expected


def run_reduce(sc, scale):
    key_count = int(20_000_000 * scale)
    pairs = sc.range(key_count + key_count // 4, numSlices=PARTITION_COUNT).map(
        lambda number: (f"key-{number % key_count}", number)
    )
    sums = pairs.reduceByKey(add, PARTITION_COUNT)

    def has_expected_sum(pair):
        number = int(pair[0][4:])
        return pair[1] == (2 * number + key_count if number < key_count // 4 else number)

    assert sums.map(has_expected_sum).countByValue() == {True: key_count}


def run_cache(sc, scale):
    row_count = int(2_000_000 * scale)
    computed_count = sc.accumulator(0)
    rows = (
        make_skewed_rows(sc, row_count)
        .repartition(PARTITION_COUNT)
        .map(lambda row: computed_count.add(1) or row)
        .cache()
    )
    assert rows.count() == row_count
    assert rows.map(lambda row: row[0] * row[1][0]).sum() == compute_weighted_sum(row_count)
    assert computed_count.value == row_count


def run_regroup(sc, scale):
    """The hot key's group passes, as one row, through a cache and a second shuffle."""
    row_count = int(2_000_000 * scale)
    groups = make_skewed_rows(sc, row_count).groupByKey(PARTITION_COUNT).cache().sortByKey()
    assert sum_weighted_groups(groups) == compute_weighted_sum(row_count)


def run_checkpoint(sc, scale):
    """The hot key's group passes, as one row, through a checkpoint file. This needs a shared file system."""
    row_count = int(2_000_000 * scale)
    with TemporaryDirectory() as directory:
        sc.setCheckpointDir(directory)
        groups = make_skewed_rows(sc, row_count).groupByKey(PARTITION_COUNT)
        groups.checkpoint()
        groups.count()
        assert groups.isCheckpointed()
        assert sum_weighted_groups(groups) == compute_weighted_sum(row_count)


def run_uneven(sc, scale):
    """The hot key's rows are consecutive, and a thousand times as large as the others."""

    def generate_rows(numbers):
        rng = Random(0)
        for number in numbers:
            is_hot = 0 <= number - row_count // 3 < 2000
            yield (
                (HOT_KEY, rng.randbytes(int(250_000 * scale)))
                if is_hot
                else (number % 50_000, bytes(number % 250))
            )

    row_count = int(2_000_000 * scale)
    rows = sc.range(row_count, numSlices=PARTITION_COUNT).mapPartitions(generate_rows)
    total = rows.values().map(len).sum()
    assert rows.sortByKey().values().map(len).sum() == total
    assert rows.groupByKey().flatMapValues(iter).repartition(2).values().map(len).sum() == total


def make_rare_huge_rows(sc, row_count):
    """Return distinct byte strings in two partitions. A random 1% have 1 MiB of incompressible data."""

    def make_rows(index, numbers):
        rng = Random(index)
        payload = rng.randbytes(1 << 20)
        return (number.to_bytes(8) + (payload if rng.random() < 0.01 else b"") for number in numbers)

    return sc.range(row_count, numSlices=2).mapPartitionsWithIndex(make_rows)


def shuffle_huge_rows(sc, scale):
    row_count = int(200_000 * scale)
    rows = make_rare_huge_rows(sc, row_count)
    assert rows.distinct().count() == row_count
    pairs = rows.keyBy(lambda row: int.from_bytes(row[:8]) % 1000).cache()
    assert pairs.groupByKey().values().map(len).sum() == row_count
    assert pairs.sortByKey().repartition(3).count() == row_count


JOBS = {
    "sort": run_sort,
    "group": run_group,
    "join": run_join,
    "reduce": run_reduce,
    "cache": run_cache,
    "regroup": run_regroup,
    "uneven": run_uneven,
}

if __name__ == "__main__":
    with SparkContext() as context:
        JOBS[sys.argv[1]](context, float(sys.argv[2]))
    print("result verified")
