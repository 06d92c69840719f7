"""One case for each RDD operation. A case returns an RDD, which the suite then runs, or an action's result.

If the engines' results may differ, as random samples do, the case returns a property that both must have.
"""

import glob
from operator import add, itemgetter
from pathlib import Path

from inputs import PARTITION_COUNT


def is_near(value, expected):
    """Return whether `value` is within 35% of `expected`."""
    return abs(value - expected) < 0.35 * expected


def add_pairs(left, right):
    return left[0] + right[0], left[1] + right[1]


def add_to_pair(pair, value):
    """Add `value` to a pair of `(sum, count)`."""
    return pair[0] + value, pair[1] + 1


def sum_groups(groups):
    return tuple(sum(group) for group in groups)


def read_twice(rows):
    """Run one job that stores the persisted or checkpointed `rows`, and one that reads them back."""
    rows.count()
    total = rows.values().sum()
    rows.unpersist()
    return total


def checkpoint_and_read(rows, *, is_local):
    rows.localCheckpoint() if is_local else rows.checkpoint()
    return read_twice(rows)


def save_text(inputs):
    path = inputs.create_output_path()
    inputs.pairs.saveAsTextFile(path)
    return sum(Path(part).stat().st_size for part in glob.glob(f"{path}/part-*"))


def save_and_read_pickles(inputs):
    path = inputs.create_output_path()
    inputs.pairs.saveAsPickleFile(path)
    return inputs.context.pickleFile(path)


def read_broadcast(inputs, value, get_item):
    variable = inputs.context.broadcast(value)
    total = inputs.context.range(8, numSlices=8).map(lambda index: get_item(variable.value, index)).sum()
    variable.destroy()
    return total


def read_broadcast_array(inputs):
    import numpy

    return read_broadcast(inputs, numpy.arange(10 * inputs.row_count), lambda array, index: int(array[index]))


def sum_with_accumulator(inputs, *, by_partition):
    total = inputs.context.accumulator(0)
    if by_partition:
        inputs.numbers.foreachPartition(lambda numbers: total.add(sum(numbers)))
    else:
        inputs.numbers.foreach(lambda number: total.add(number))
    return total.value


# Each of these runs with integer, string, tuple and skewed keys.
KEYED_CASES = {
    "reduceByKey": lambda inputs: inputs.pairs.reduceByKey(add),
    "groupByKey": lambda inputs: inputs.pairs.groupByKey().mapValues(sum),
    "sortByKey": lambda inputs: inputs.pairs.sortByKey(),
    "join": lambda inputs: inputs.pairs.join(inputs.table, PARTITION_COUNT),
    "distinct": lambda inputs: inputs.pairs.keys().distinct(),
    "partitionBy": lambda inputs: inputs.pairs.partitionBy(PARTITION_COUNT),
}

NARROW_CASES = {
    "map": lambda inputs: inputs.numbers.map(lambda x: x + 1),
    "filter": lambda inputs: inputs.numbers.filter(lambda x: x % 3),
    "flatMap": lambda inputs: inputs.numbers.flatMap(lambda x: (x, -x)),
    "map+filter+map": lambda inputs: inputs.numbers.map(lambda x: x * 3).filter(lambda x: x % 2).map(str),
    "mapPartitions": lambda inputs: inputs.numbers.mapPartitions(lambda rows: (x + 1 for x in rows)),
    "mapPartitionsWithIndex": lambda inputs: inputs.numbers.mapPartitionsWithIndex(
        lambda index, rows: (x + index for x in rows)
    ),
    "mapValues": lambda inputs: inputs.pairs.mapValues(abs),
    "flatMapValues": lambda inputs: inputs.pairs.flatMapValues(lambda x: (x, -x)),
    "keyBy": lambda inputs: inputs.numbers.keyBy(lambda x: x % 10),
    "keys": lambda inputs: inputs.pairs.keys(),
    "values": lambda inputs: inputs.pairs.values(),
    "glom": lambda inputs: inputs.numbers.glom().map(sum),
    "union": lambda inputs: inputs.pairs.union(inputs.table),
    "zip": lambda inputs: inputs.numbers.zip(inputs.numbers.map(lambda x: -x)),
    "zipWithIndex": lambda inputs: inputs.numbers.zipWithIndex(),
    "zipWithUniqueId": lambda inputs: inputs.numbers.zipWithUniqueId(),
    "cartesian": lambda inputs: inputs.context.range(inputs.row_count // 100).cartesian(
        inputs.context.range(100)
    ),
    "coalesce": lambda inputs: inputs.pairs.coalesce(2),
    "pipe": lambda inputs: inputs.numbers.pipe("cat"),
    "sample": lambda inputs: is_near(inputs.numbers.sample(False, 0.3, 1).count(), 0.3 * inputs.row_count),
    "sample-with-replacement": lambda inputs: is_near(
        inputs.numbers.sample(True, 0.3, 1).count(), 0.3 * inputs.row_count
    ),
    "sampleByKey": lambda inputs: is_near(
        inputs.numbers.keyBy(lambda x: x % 2).sampleByKey(False, {0: 0.2, 1: 0.6}, 1).count(),
        0.4 * inputs.row_count,
    ),
    "randomSplit": lambda inputs: sum(part.count() for part in inputs.numbers.randomSplit([1, 2], 1)),
    "barrier": lambda inputs: (
        inputs.context.range(inputs.row_count, numSlices=2).barrier().mapPartitions(lambda rows: [sum(rows)])
    ),
}

SHUFFLE_CASES = {
    "foldByKey": lambda inputs: inputs.pairs.foldByKey(0, add),
    "aggregateByKey": lambda inputs: inputs.pairs.aggregateByKey((0, 0), add_to_pair, add_pairs),
    "combineByKey": lambda inputs: inputs.pairs.combineByKey(lambda x: (x, 1), add_to_pair, add_pairs),
    "groupBy": lambda inputs: inputs.numbers.groupBy(lambda x: x % 1000).mapValues(sum),
    "cogroup": lambda inputs: inputs.pairs.cogroup(inputs.table, PARTITION_COUNT).mapValues(sum_groups),
    "groupWith": lambda inputs: inputs.pairs.groupWith(inputs.table, inputs.table).mapValues(sum_groups),
    "leftOuterJoin": lambda inputs: inputs.pairs.leftOuterJoin(inputs.table, PARTITION_COUNT),
    "rightOuterJoin": lambda inputs: inputs.pairs.rightOuterJoin(inputs.table, PARTITION_COUNT),
    "fullOuterJoin": lambda inputs: inputs.pairs.fullOuterJoin(inputs.table, PARTITION_COUNT),
    "intersection": lambda inputs: inputs.pairs.keys().intersection(inputs.table.keys()),
    "subtract": lambda inputs: inputs.pairs.keys().subtract(inputs.table.keys(), PARTITION_COUNT),
    "subtractByKey": lambda inputs: inputs.pairs.subtractByKey(inputs.table, PARTITION_COUNT),
    "sortBy": lambda inputs: inputs.pairs.sortBy(lambda row: -row[0]),
    "repartition": lambda inputs: inputs.pairs.repartition(6),
    "repartitionAndSortWithinPartitions": lambda inputs: inputs.pairs.repartitionAndSortWithinPartitions(
        PARTITION_COUNT
    ),
}

ACTION_CASES = {
    "count": lambda inputs: inputs.numbers.count(),
    "collect": lambda inputs: inputs.pairs.collect(),
    "collectAsMap": lambda inputs: inputs.pairs.collectAsMap(),
    "toLocalIterator": lambda inputs: list(inputs.pairs.toLocalIterator()),
    "first": lambda inputs: inputs.pairs.first(),
    "isEmpty": lambda inputs: not inputs.pairs.isEmpty(),
    "take": lambda inputs: inputs.pairs.take(inputs.row_count // 3),
    "takeOrdered": lambda inputs: inputs.pairs.takeOrdered(100),
    "takeSample": lambda inputs: len(inputs.pairs.takeSample(False, 100, 1)),
    "top": lambda inputs: inputs.pairs.top(100),
    "lookup": lambda inputs: inputs.pairs.lookup(7),
    "reduce": lambda inputs: inputs.numbers.reduce(add),
    "treeReduce": lambda inputs: inputs.numbers.treeReduce(add),
    "fold": lambda inputs: inputs.numbers.fold(0, add),
    "aggregate": lambda inputs: inputs.numbers.aggregate((0, 0), add_to_pair, add_pairs),
    "treeAggregate": lambda inputs: inputs.numbers.treeAggregate((0, 0), add_to_pair, add_pairs),
    "sum": lambda inputs: inputs.numbers.sum(),
    "min": lambda inputs: inputs.pairs.min(),
    "max": lambda inputs: inputs.pairs.max(key=itemgetter(1)),
    "mean": lambda inputs: round(inputs.numbers.mean(), 2),
    "stats": lambda inputs: round(float(inputs.numbers.stats().sampleStdev()), 2),
    "stdev": lambda inputs: round(float(inputs.numbers.stdev()), 2),
    "sampleStdev": lambda inputs: round(float(inputs.numbers.sampleStdev()), 2),
    "variance": lambda inputs: f"{inputs.numbers.variance():.6g}",
    "sampleVariance": lambda inputs: f"{inputs.numbers.sampleVariance():.6g}",
    "histogram": lambda inputs: tuple(inputs.numbers.histogram(10)[1]),
    "countByKey": lambda inputs: inputs.pairs.countByKey(),
    "countByValue": lambda inputs: inputs.pairs.keys().countByValue(),
    "countApprox": lambda inputs: inputs.numbers.countApprox(60_000),
    "sumApprox": lambda inputs: float(inputs.numbers.sumApprox(60_000)),
    "meanApprox": lambda inputs: round(float(inputs.numbers.meanApprox(60_000)), 2),
    "countApproxDistinct": lambda inputs: is_near(
        inputs.pairs.keys().countApproxDistinct(), inputs.key_count
    ),
    "reduceByKeyLocally": lambda inputs: inputs.pairs.reduceByKeyLocally(add),
    "foreach": lambda inputs: sum_with_accumulator(inputs, by_partition=False),
    "foreachPartition": lambda inputs: sum_with_accumulator(inputs, by_partition=True),
}

STORAGE_CASES = {
    "parallelize": lambda inputs: inputs.context.parallelize(
        list(enumerate(range(inputs.row_count))), PARTITION_COUNT
    ),
    "textFile": lambda inputs: inputs.context.textFile(inputs.text_path, PARTITION_COUNT),
    "wholeTextFiles": lambda inputs: inputs.context.wholeTextFiles(inputs.text_path).values().map(len),
    "binaryFiles": lambda inputs: inputs.context.binaryFiles(inputs.text_path).values().map(len),
    "binaryRecords": lambda inputs: inputs.context.binaryRecords(inputs.records_path, 40),
    "saveAsTextFile": save_text,
    "saveAsPickleFile+pickleFile": save_and_read_pickles,
    "cache": lambda inputs: read_twice(inputs.pairs.cache()),
    "persist:disk": lambda inputs: read_twice(inputs.pairs.persist(inputs.package.StorageLevel.DISK_ONLY)),
    "checkpoint": lambda inputs: checkpoint_and_read(inputs.pairs, is_local=False),
    "localCheckpoint": lambda inputs: checkpoint_and_read(inputs.pairs, is_local=True),
    "broadcast": lambda inputs: read_broadcast(
        inputs, {number: number * number for number in range(inputs.row_count)}, lambda table, key: table[key]
    ),
}

LARGE_ROW_CASES = {
    "collect:large-rows": lambda inputs: sum(len(value) for _, value in inputs.large_rows.collect()),
    "repartition:large-rows": lambda inputs: inputs.large_rows.repartition(6).mapValues(len),
    "groupByKey:large-rows": lambda inputs: inputs.large_rows.groupByKey().mapValues(
        lambda rows: sum(map(len, rows))
    ),
    "sortByKey:large-rows": lambda inputs: inputs.large_rows.sortByKey().mapValues(len),
    "collect:arrays": lambda inputs: sum(int(array[1]) for _, array in inputs.arrays.collect()),
    "reduceByKey:arrays": lambda inputs: inputs.arrays.reduceByKey(add).mapValues(
        lambda array: int(array.sum())
    ),
    "repartition:arrays": lambda inputs: inputs.arrays.repartition(6).mapValues(lambda array: int(array[1])),
    "cache:arrays": lambda inputs: int(read_twice(inputs.arrays.cache()).sum()),
    "broadcast:arrays": read_broadcast_array,
}
