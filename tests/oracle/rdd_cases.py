# ruff: noqa: E501
"""Programs whose last expression must have the same value, types and order on both engines.

Each line is one case, and runs after `PRELUDE`. The programs in `ERROR_CASES` must raise on both engines.
"""

PRELUDE = """
import collections, dataclasses, datetime, decimal, enum, fractions, math, operator, os, uuid
from operator import add
def collect_partitions(rdd):
    return rdd.glom().collect()
def describe_rdd(rdd):
    "Return the rows by partition, and the partitioner's partition count."
    return collect_partitions(rdd), rdd.partitioner and rdd.partitioner.numPartitions
numbers = sc.parallelize([(n * 37) % 101 for n in range(60)], 3)
words = sc.parallelize("the quick brown fox jumps over the lazy dog and the naïve 犬 😀".split(), 3)
pairs = sc.parallelize([("abcdefg"[n * n % 7], n) for n in range(20)], 3)
other_pairs = sc.parallelize([("a", "x"), ("c", "y"), ("z", "w"), ("a", "v"), (None, "u")], 2)
empty_partitions = sc.parallelize([], 3)
no_partitions = sc.emptyRDD()
"""

CREATION = """
[collect_partitions(sc.parallelize(list(range(n)), k)) for n, k in [(0, 2), (1, 3), (7, 3), (10, 4), (11, 4), (3, 5)]]
[len(partition) for partition in collect_partitions(sc.parallelize(list(range(10_000)), 3))]
collect_partitions(sc.parallelize(iter("abcdefg"), 3)), collect_partitions(sc.parallelize({"a": 1, "b": 2})), collect_partitions(sc.parallelize("xyz"))
collect_partitions(sc.parallelize(range(3, 40, 4), 4)), collect_partitions(sc.parallelize(range(0), 2))
collect_partitions(sc.range(10)), collect_partitions(sc.range(10, 0, -3, 3)), collect_partitions(sc.range(2, 5, numSlices=5))
describe_rdd(no_partitions), no_partitions.getNumPartitions(), no_partitions.count(), no_partitions.isEmpty(), no_partitions.sum(), no_partitions.take(1)
describe_rdd(sc.union([numbers, no_partitions, words, empty_partitions]))
sc.runJob(numbers, lambda rows: [sum(rows)]), sc.runJob(numbers, lambda rows: list(rows)[:2], [2, 0])
"""

MAPPING = """
describe_rdd(numbers.map(str).filter(lambda s: "1" in s).flatMap(list).keyBy(int).mapValues(len))
describe_rdd(pairs.partitionBy(2).flatMapValues(range).filter(lambda kv: kv[1] % 5 == 0))
describe_rdd(pairs.partitionBy(2).map(lambda kv: kv)), describe_rdd(pairs.partitionBy(2).map(lambda kv: kv, True))
describe_rdd(pairs.partitionBy(2).flatMap(lambda kv: [kv], True)), describe_rdd(pairs.partitionBy(2).keys())
describe_rdd(numbers.mapPartitions(lambda rows: [next(rows)])), describe_rdd(pairs.partitionBy(2).glom())
describe_rdd(numbers.mapPartitionsWithIndex(lambda index, rows: [(index, sum(rows))]).union(numbers).coalesce(2))
describe_rdd(numbers.mapPartitionsWithSplit(lambda index, rows: [index]))
describe_rdd(pairs.values()), describe_rdd(sc.parallelize([[1, 2], (3, 4, 5)]).mapValues(str))
describe_rdd(words.zipWithIndex()), describe_rdd(words.zipWithUniqueId()), describe_rdd(empty_partitions.zipWithIndex())
describe_rdd(words.pipe("cat")), describe_rdd(numbers.pipe("wc -l")), describe_rdd(words.pipe("grep nowhere"))
describe_rdd(numbers.coalesce(1).pipe("sh -c 'cat >/dev/null; echo $GREETING'", {"GREETING": "hi"}))
describe_rdd(sc.parallelize([1, 2], 2).barrier().mapPartitions(lambda rows: [sum(rows)]))
describe_rdd(sc.parallelize([1, 2], 2).barrier().mapPartitionsWithIndex(lambda index, rows: [index]))
"""

REPARTITIONING = """
describe_rdd(numbers.union(words)), describe_rdd(numbers + numbers)
describe_rdd(pairs.partitionBy(2).union(other_pairs.partitionBy(2))), describe_rdd(pairs.partitionBy(2) + other_pairs.partitionBy(3))
[describe_rdd(sc.range(20, numSlices=n).coalesce(k)) for n, k in [(7, 3), (10, 4), (3, 5), (4, 1)]]
[(rdd.getNumPartitions(), sorted(rdd.collect())) for rdd in (numbers.repartition(5), numbers.coalesce(4, True))]
describe_rdd(sc.parallelize([1, 2, 3, 4], 2).cartesian(sc.parallelize("abcdef", 3))), describe_rdd(numbers.cartesian(no_partitions))
describe_rdd(numbers.zip(numbers.map(str)))
"""

BY_KEY = """
describe_rdd(pairs.partitionBy(4)), describe_rdd(pairs.partitionBy(3, ord)), describe_rdd(pairs.partitionBy(None))
describe_rdd(sc.parallelize([[1, 2], [3, 4]]).partitionBy(2)), describe_rdd(sc.parallelize(["1 2", "1 3"]).map(lambda s: map(int, s.split())).reduceByKey(add))
pairs.groupByKey().mapValues(lambda group: (group.index, group.maxindex, group.data)).collect()
describe_rdd(pairs.reduceByKey(add)), describe_rdd(pairs.reduceByKey(max, 2)), describe_rdd(pairs.reduceByKey(add, 5, ord))
describe_rdd(words.map(lambda w: (w, 1)).reduceByKey(add, 7))
describe_rdd(pairs.combineByKey(lambda v: [v], lambda c, v: c + [v], lambda a, b: a + ["|"] + b))
describe_rdd(pairs.aggregateByKey([], lambda c, v: c.append(v) or c, add, 2)), describe_rdd(pairs.foldByKey(100, add))
describe_rdd(pairs.groupByKey()), describe_rdd(pairs.groupByKey(2, ord).mapValues(len)), describe_rdd(numbers.groupBy(lambda n: n % 4))
describe_rdd(words.distinct()), describe_rdd(words.distinct(2)), describe_rdd(empty_partitions.distinct()), describe_rdd(no_partitions.distinct())
describe_rdd(no_partitions.reduceByKey(add)), describe_rdd(no_partitions.groupByKey(2)), describe_rdd(no_partitions.join(no_partitions))
describe_rdd(pairs.reduceByKey(add).groupByKey().mapValues(sum).reduceByKey(add))
pairs.reduceByKeyLocally(add), pairs.countByKey(), words.countByValue(), pairs.collectAsMap()
pairs.lookup("b"), pairs.sortByKey().lookup("b"), other_pairs.partitionBy(3, lambda key: key is None).lookup(None), pairs.lookup("q")
"""

KEYS = """
describe_rdd(sc.parallelize([(k, 0) for k in (None, -1, 2**70, 1.5, True, b"x", "", ("a", None), (), ((1, 2), 3))]).partitionBy(7))
describe_rdd(sc.parallelize([(k, 1) for k in (1, 1.0, True, decimal.Decimal(1), fractions.Fraction(1), 1 + 0j)]).reduceByKey(add, 7))
describe_rdd(sc.parallelize([(datetime.date(2020, 1, n), n) for n in range(1, 9)]).partitionBy(7))
describe_rdd(sc.parallelize([(datetime.datetime(2020, 1, 1, n), n) for n in range(9)]).partitionBy(7))
describe_rdd(sc.parallelize([(frozenset([n, "a", (n, 2)]), n) for n in range(9)]).partitionBy(7).values())
describe_rdd(sc.parallelize([(uuid.UUID(int=n << 100), n) for n in range(9)]).partitionBy(7))
Point = collections.namedtuple("Point", "x y"); describe_rdd(numbers.map(lambda n: (Point(n % 3, "y"), n)).reduceByKey(add, 5))
Point = dataclasses.make_dataclass("Point", ["x", "y"], frozen=True); describe_rdd(numbers.map(lambda n: (Point(n, "y"), n)).partitionBy(5).values())
"""

JOINS = """
describe_rdd(pairs.join(other_pairs)), describe_rdd(pairs.join(other_pairs, 2))
describe_rdd(pairs.leftOuterJoin(other_pairs)), describe_rdd(pairs.fullOuterJoin(other_pairs, 2)), describe_rdd(pairs.rightOuterJoin(other_pairs, 1))
describe_rdd(pairs.partitionBy(2).join(other_pairs.partitionBy(2))), describe_rdd(pairs.partitionBy(2).join(other_pairs))
describe_rdd(pairs.partitionBy(2, ord).join(pairs.partitionBy(2, ord)).keys().distinct())
triples = sc.parallelize([["c", 1, 2], ["a", 3, 4]], 1); describe_rdd(triples.join(other_pairs)), describe_rdd(triples.cogroup(other_pairs)), triples.lookup("a"), describe_rdd(triples.sortByKey())
describe_rdd(pairs.cogroup(other_pairs)), describe_rdd(pairs.cogroup(other_pairs, 1)), describe_rdd(pairs.groupWith(other_pairs, pairs))
describe_rdd(pairs.subtractByKey(other_pairs)), describe_rdd(words.subtract(sc.parallelize(["fox", "cat"]), 2))
describe_rdd(words.intersection(sc.parallelize(["the", "dog", "cat", "the"])))
"""

SORTING = """
[(rdd.collect(), rdd.getNumPartitions()) for rdd in (pairs.sortByKey(), pairs.sortByKey(False, 2), pairs.sortByKey(True, 1))]
words.keyBy(str.title).sortByKey(keyfunc=str.lower).collect(), words.sortBy(len, False, 4).collect()
describe_rdd(empty_partitions.sortByKey()), describe_rdd(no_partitions.sortBy(str)), describe_rdd(sc.parallelize([(1, 1)]).sortByKey(True, 1))
describe_rdd(pairs.repartitionAndSortWithinPartitions()), describe_rdd(pairs.repartitionAndSortWithinPartitions(2, ord, False))
numbers.top(3), words.top(4, len), numbers.takeOrdered(3), words.takeOrdered(4, len), empty_partitions.top(2), numbers.top(0)
numbers.max(), numbers.min(), words.max(len), words.min(len), no_partitions.takeOrdered(1)
"""

SAMPLING = """
describe_rdd(numbers.sample(False, 0.3, 7)), describe_rdd(numbers.sample(True, 1.5, 7)), numbers.sample(True, 25, 1).countByValue()
describe_rdd(pairs.partitionBy(2).sample(False, 0.5, 1))
[describe_rdd(pairs.sampleByKey(with_replacement, {"a": 0.5, "b": 1, "c": 0, "e": 0.7}, 3)) for with_replacement in (False, True)]
[describe_rdd(split) for split in pairs.partitionBy(2).randomSplit([1, 2, 1], 17)]
numbers.takeSample(False, 5, 1), numbers.takeSample(True, 70, 2), words.takeSample(False, 99, 3), empty_partitions.takeSample(True, 3)
"""

ACTIONS = """
numbers.take(0), numbers.take(25), numbers.take(999), numbers.first(), empty_partitions.isEmpty(), numbers.isEmpty()
list(numbers.toLocalIterator()), list(words.toLocalIterator(True)), numbers.collectWithJobGroup("g", "d")
numbers.reduce(add), words.reduce(add), numbers.fold(1, add), no_partitions.fold(1, add), numbers.count(), numbers.sum()
numbers.aggregate([], lambda rows, n: rows + [n], lambda a, b: a + [b])
sc.range(100, numSlices=17).treeReduce(add, 3), sc.range(100, numSlices=17).treeAggregate(1, add, add), no_partitions.treeAggregate(5, add, add)
total = sc.accumulator(0); numbers.foreach(total.add), numbers.foreachPartition(lambda rows: total.add(1)), total.value
total = sc.accumulator(0); numbers.foreachPartition(lambda rows: (total.add(n) for n in rows)); total.value
numbers.saveAsTextFile(directory + "/t"); sorted(sc.textFile(directory + "/t").collect()), sorted(n for n in os.listdir(directory + "/t") if n[0] != ".")
pairs.saveAsPickleFile(directory + "/p", 3); sorted(sc.pickleFile(directory + "/p").collect())
"""

STATISTICS = """
numbers.mean(), numbers.variance(), numbers.stdev(), numbers.sampleVariance(), numbers.sampleStdev()
numbers.stats().asDict(), numbers.stats().asDict(True), empty_partitions.stats().asDict(), empty_partitions.mean()
repr(sc.parallelize([1, 2, 3, 4]).stats()), sc.parallelize([1.0, math.nan, 2.0]).stats().asDict()
import numpy; sc.parallelize([numpy.array([n, -n * n]) for n in range(9)]).stats().asDict()
counter = type(empty_partitions.stats())([1, 5]).merge(9); counter.copy().mergeStats(counter).asDict(), counter.count(), counter.sum(), counter.min(), counter.max()
numbers.histogram(4), numbers.histogram(7), numbers.histogram(1), numbers.histogram([0, 10, 50, 100]), numbers.histogram((5, 10))
words.histogram(["a", "g", "z"]), empty_partitions.histogram([0, 1]), sc.parallelize([2, 2]).histogram(3)
sc.parallelize([None, math.nan, 1.0, 2.5, 4.0]).histogram(2), numbers.histogram([-math.inf, 50, math.inf])
numbers.countApprox(60_000), [(float(b), b.low, b.high, b.confidence) for b in (numbers.sumApprox(60_000), numbers.meanApprox(60_000))]
words.countApproxDistinct(), 19_000 < sc.range(20_000).countApproxDistinct(0.02) < 21_000, empty_partitions.countApproxDistinct()
"""

PERSISTENCE = """
[(repr(level), str(level)) for name, level in sorted(vars(library.StorageLevel).items()) if name.isupper()]
rdd = numbers.map(str); [(repr(result.getStorageLevel()), result.is_cached) for method in (rdd.id, rdd.cache, rdd.unpersist) for result in [method() and rdd]]
repr(numbers.persist(library.StorageLevel.DISK_ONLY).getStorageLevel()), numbers.unpersist(True).count()
call_count = sc.accumulator(0); rdd = numbers.map(call_count.add).cache(); rdd.first(), call_count.value, rdd.count(), rdd.count(), call_count.value
rdd = sc.parallelize([[1], [2]]).cache(); rdd.foreach(lambda row: row.append(0)); rdd.collect()
rdd = numbers.map(str); rdd.checkpoint(); rdd.isCheckpointed(), rdd.getCheckpointFile(), rdd.count(), rdd.isCheckpointed(), bool(rdd.getCheckpointFile()), describe_rdd(rdd)
rdd = numbers.map(str); rdd.localCheckpoint(); rdd.isLocallyCheckpointed(), rdd.isCheckpointed(), rdd.collect(), rdd.isCheckpointed(), rdd.getCheckpointFile()
rdd = numbers.map(str); rdd.localCheckpoint(); rdd.cache().first(), describe_rdd(rdd)
call_count = sc.accumulator(0); inner = numbers.map(call_count.add) + words; outer = inner + words; inner.cache(); outer.count(), outer.count(), call_count.value
rdd = pairs.reduceByKey(add); rdd.count(), rdd.cleanShuffleDependencies(True), rdd.collect()
numbers.name(), numbers.setName("n").name(), type(numbers.toDebugString()), type(numbers.id()), numbers.context is sc, numbers.getResourceProfile()
"""

# A closure captures the values that the driver's variables have when it is pickled.
CLOSURE_CAPTURE = """
k = 1; rdd = numbers.map(lambda n: n + k); k = 2; a = rdd.collect(); k = 3; a, rdd.collect(), rdd.sum(), rdd.take(1)
k = 1; rdd = numbers.map(lambda n: n + k).cache(); k = 2; rdd.sum(), rdd.map(lambda n: n * k).sum()
k = 1; rdd = numbers.map(lambda n: n + k).union(words); k = 2; rdd.collect()
k = 1; rdd = numbers.map(lambda n: n + k); z = rdd.zip(numbers); c = rdd.coalesce(1); k = 2; z.collect(), c.collect()
k = 1; rdd = pairs.mapValues(lambda v: v + k).reduceByKey(lambda a, b: a + b * k); k = 100; rdd.collect()
k = 1; rdd = pairs.mapValues(lambda v: v + k).join(other_pairs).mapValues(lambda v: (v, k)); k = 2; rdd.collect()
k = 1; rdd = pairs.mapValues(lambda v: v + k).groupByKey().mapValues(sum); k = 2; rdd.collect()
k = 1; rdd = numbers.map(lambda n: n + k); rdd.getNumPartitions(); k = 2; rdd.collect()
k = 1; rdd = numbers.map(lambda n: n + k).repartition(1).sortBy(lambda n: n * k); k = -1; rdd.collect()
visited = []; collect_partitions(sc.range(12, numSlices=6).map(lambda n: visited.append(n)).map(lambda _: len(visited)))
rows = [1, 2]; rdd = sc.parallelize(rows); rows.append(3); rdd.collect()
"""

RESULT_CASES = [
    case
    for group in (
        CREATION,
        MAPPING,
        REPARTITIONING,
        BY_KEY,
        KEYS,
        JOINS,
        SORTING,
        SAMPLING,
        ACTIONS,
        STATISTICS,
        PERSISTENCE,
        CLOSURE_CAPTURE,
    )
    for case in group.strip().splitlines()
]

# Maps each program to the built-in base class of both engines' exceptions.
ERROR_CASES = {
    "empty_partitions.first()": ValueError,
    "empty_partitions.reduce(add)": ValueError,
    "empty_partitions.treeReduce(add)": ValueError,
    "empty_partitions.max()": ValueError,
    "empty_partitions.min()": ValueError,
    "empty_partitions.histogram(2)": ValueError,
    "numbers.histogram(0)": ValueError,
    "numbers.histogram([1])": ValueError,
    "numbers.histogram([2, 1])": ValueError,
    "numbers.histogram([1, 1, 2])": ValueError,
    "numbers.histogram([1, math.nan])": ValueError,
    "numbers.histogram(2.5)": TypeError,
    "words.histogram(2)": TypeError,
    "sc.parallelize([1, math.inf]).histogram(2)": ValueError,
    "numbers.sample(False, -1)": ValueError,
    "numbers.randomSplit([1, -1])": ValueError,
    "numbers.takeSample(False, -1)": ValueError,
    "numbers.takeOrdered(-1)": ValueError,
    "numbers.treeAggregate(0, add, add, 0)": ValueError,
    "numbers.countApproxDistinct(1e-9)": ValueError,
    "numbers.coalesce(0)": ValueError,
    "numbers.zip(other_pairs)": ValueError,
    "numbers + [1]": TypeError,
    "numbers.zip(words).collect()": Exception,
    "numbers.reduceByKey(add).collect()": Exception,
    "numbers.map(lambda n: ([n], n)).groupByKey().collect()": Exception,
    "numbers.map(lambda n: next(iter(()))).collect()": Exception,
    "numbers.filter(lambda n: next(iter(()))).count()": Exception,
    "numbers.mapPartitions(lambda rows: None).collect()": Exception,
    "numbers.map(lambda n: words.count()).collect()": Exception,
    "numbers.pipe('false', checkCode=True).collect()": Exception,
    "numbers.cache().persist(library.StorageLevel.DISK_ONLY)": Exception,
}
