"""A StopIteration from user code is an error, in the driver and in tasks. It never ends a loop."""

import inspect
from operator import add, neg

import pytest

from sparkish import RDD, AccumulatorParam, SparkConf, SparkContext, TaskContext
from sparkish.api.row import Row
from sparkish.errors import JobError

# Each case takes an RDD of 12 pairs of (0 or 1, number) in 2 partitions. `wrap` makes a function raise
# StopIteration.
TASK_CASES = {
    "map": lambda rdd, wrap: rdd.map(wrap(str)).count(),
    "flatMap": lambda rdd, wrap: rdd.flatMap(wrap(list)).count(),
    "filter": lambda rdd, wrap: rdd.filter(wrap(bool)).take(9),
    "mapPartitions": lambda rdd, wrap: rdd.mapPartitions(wrap(list)).coalesce(1).count(),
    "mapPartitions:barrier": lambda rdd, wrap: rdd.barrier().mapPartitions(wrap(list)).count(),
    "mapPartitionsWithIndex": lambda rdd, wrap: rdd.mapPartitionsWithIndex(wrap(max)).zip(rdd).count(),
    "mapPartitionsWithSplit": lambda rdd, wrap: rdd.mapPartitionsWithSplit(wrap(max)).cartesian(rdd).count(),
    "keyBy": lambda rdd, wrap: rdd.keyBy(wrap(str)).cache().count(),
    "mapValues": lambda rdd, wrap: rdd.mapValues(wrap(str)).collect(),
    "flatMapValues": lambda rdd, wrap: rdd.flatMapValues(wrap(str)).repartition(2).count(),
    "foreach": lambda rdd, wrap: rdd.foreach(wrap(str)),
    "foreachPartition": lambda rdd, wrap: rdd.foreachPartition(wrap(list)),
    "partitionBy": lambda rdd, wrap: rdd.partitionBy(2, wrap(abs)).count(),
    "combineByKey:create": lambda rdd, wrap: rdd.combineByKey(wrap(abs), add, add).count(),
    "combineByKey:mergeValue": lambda rdd, wrap: rdd.combineByKey(abs, wrap(add), add).count(),
    "combineByKey:mergeCombiners": lambda rdd, wrap: rdd.combineByKey(abs, add, wrap(add)).count(),
    "combineByKey:partitionFunc": lambda rdd, wrap: rdd.combineByKey(abs, add, add, 2, wrap(abs)).count(),
    "reduceByKey": lambda rdd, wrap: rdd.reduceByKey(wrap(add)).count(),
    "aggregateByKey:seqFunc": lambda rdd, wrap: rdd.aggregateByKey(0, wrap(add), add).count(),
    "aggregateByKey:combFunc": lambda rdd, wrap: rdd.aggregateByKey(0, add, wrap(add)).count(),
    "foldByKey": lambda rdd, wrap: rdd.foldByKey(0, wrap(add)).count(),
    "groupByKey": lambda rdd, wrap: rdd.groupByKey(2, wrap(abs)).count(),
    "groupBy": lambda rdd, wrap: rdd.groupBy(wrap(str)).count(),
    "sortByKey": lambda rdd, wrap: rdd.sortByKey(keyfunc=wrap(neg)).count(),
    "sortByKey:one partition": lambda rdd, wrap: rdd.sortByKey(True, 1, wrap(neg)).count(),
    "sortBy": lambda rdd, wrap: rdd.sortBy(wrap(str)).count(),
    "repartitionAndSortWithinPartitions": lambda rdd, wrap: rdd.repartitionAndSortWithinPartitions(
        keyfunc=wrap(neg)
    ).count(),
}
# These call the function in the driver too.
DRIVER_CASES = {
    "reduce": lambda rdd, wrap: rdd.reduce(wrap(add)),
    "treeReduce": lambda rdd, wrap: rdd.treeReduce(wrap(add)),
    "fold": lambda rdd, wrap: rdd.fold((), wrap(add)),
    "aggregate": lambda rdd, wrap: rdd.aggregate((), wrap(add), wrap(add)),
    "treeAggregate": lambda rdd, wrap: rdd.treeAggregate((), wrap(add), wrap(add)),
    "reduceByKeyLocally": lambda rdd, wrap: rdd.reduceByKeyLocally(wrap(add)),
    "top": lambda rdd, wrap: rdd.top(2, wrap(str)),
    "takeOrdered": lambda rdd, wrap: rdd.takeOrdered(2, wrap(str)),
    "min": lambda rdd, wrap: rdd.min(wrap(str)),
    "max": lambda rdd, wrap: rdd.max(wrap(str)),
    "partitionBy:lookup": lambda rdd, wrap: rdd.partitionBy(2, wrap(abs)).lookup(1),
}
# A key is "raising method:process:action". Its value runs the action on an RDD of rows that have that method.
ROW_CASES = {
    "__hash__:task:distinct": lambda rdd: rdd.distinct().count(),
    "__hash__:task:partitionBy": lambda rdd: rdd.keyBy(lambda row: row).partitionBy(2).count(),
    "__hash__:task:countApproxDistinct": lambda rdd: rdd.countApproxDistinct(),
    "__hash__:driver:countByValue": lambda rdd: rdd.countByValue(),
    "__hash__:driver:collectAsMap": lambda rdd: rdd.zipWithUniqueId().collectAsMap(),
    "__eq__:task:intersection": lambda rdd: rdd.intersection(rdd).count(),
    "__lt__:task:sortBy": lambda rdd: rdd.sortBy(lambda row: row).count(),
    "__lt__:driver:sortBy": lambda rdd: rdd.sortBy(lambda row: row).count(),
    "__lt__:driver:min": lambda rdd: rdd.min(),
    "__radd__:driver:sum": lambda rdd: rdd.sum(),
    "__repr__:task:Row": lambda rdd: rdd.map(Row).map(repr).collect(),
    "__repr__:task:pipe": lambda rdd: rdd.pipe("cat").count(),
    "__getstate__:task:collect": lambda rdd: rdd.collect(),
    "__getstate__:task:cache": lambda rdd: rdd.cache().count(),
    "__getstate__:task:repartition": lambda rdd: rdd.repartition(3).count(),
    "__setstate__:task:parallelize": lambda rdd: rdd.context.parallelize(rdd.collect()).count(),
    "__setstate__:task:cache": lambda rdd: rdd.cache().count(),
    "__setstate__:task:repartition": lambda rdd: rdd.repartition(3).count(),
    "__setstate__:driver:collect": lambda rdd: rdd.collect(),
    "__setstate__:driver:toLocalIterator": lambda rdd: list(rdd.toLocalIterator()),
}


@pytest.fixture(scope="module")
def sc():
    with SparkContext("local[2]", conf=SparkConf().set("spark.task.maxFailures", "1")) as context:
        yield context


def make_wrapper(process):
    """Return a decorator whose functions raise StopIteration in a "task" or in the "driver"."""

    def wrap_function(function):
        def call_or_raise(*arguments):
            if (TaskContext.get() is None) == (process == "driver"):
                raise StopIteration
            return function(*arguments)

        return call_or_raise

    return wrap_function


def make_row_class(method, process):
    class Number:
        def __init__(self, value):
            self.value = value

    methods = {
        "__hash__": lambda self: hash(self.value),
        "__eq__": lambda self, other: self.value == other.value,
        "__lt__": lambda self, other: self.value < other.value,
        "__add__": lambda self, other: self,
        "__radd__": lambda self, other: self,
        "__repr__": lambda self: str(self.value),
        "__getstate__": lambda self: [self.value],
        "__setstate__": lambda self, state: setattr(self, "value", state[0]),
    }
    return type("Number", (Number,), {**methods, method: make_wrapper(process)(methods[method])})


def assert_fails_under_map(action, expected_error):
    with pytest.raises(expected_error, match="StopIteration"):
        list(map(lambda _: action(), [0]))  # noqa: C417


def test_every_method_that_takes_a_function_has_a_case():
    def takes_function(method):
        annotations = " ".join(map(str, inspect.get_annotations(method).values()))
        return any(name in annotations for name in ("Callable", "KeyFunction", "PartitionFunc"))

    methods = inspect.getmembers(RDD, inspect.isfunction)
    expected = {name for name, method in methods if not name.startswith("_") and takes_function(method)}
    assert {case.partition(":")[0] for case in TASK_CASES | DRIVER_CASES} == expected


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("case", TASK_CASES | DRIVER_CASES)
def test_a_function_raises_stop_iteration_in_a_task(sc, case):
    pairs = sc.range(12, numSlices=2).keyBy(lambda number: number % 2)
    action = (TASK_CASES | DRIVER_CASES)[case]
    assert_fails_under_map(lambda: action(pairs, make_wrapper("task")), (RuntimeError, JobError))


@pytest.mark.parametrize("case", DRIVER_CASES)
def test_a_function_raises_stop_iteration_in_the_driver(sc, case):
    pairs = sc.range(12, numSlices=2).keyBy(lambda number: number % 2)
    assert_fails_under_map(lambda: DRIVER_CASES[case](pairs, make_wrapper("driver")), RuntimeError)


@pytest.mark.parametrize("case", ROW_CASES)
def test_a_method_of_a_row_raises_stop_iteration(sc, case):
    method, process, _ = case.split(":")
    rows = sc.range(12, numSlices=2).map(make_row_class(method, process))
    assert_fails_under_map(lambda: ROW_CASES[case](rows), (RuntimeError, JobError))


def test_an_accumulator_raises_stop_iteration_in_the_driver(sc):
    methods = {
        "zero": lambda *_: 0,
        "addInPlace": make_wrapper("driver")(lambda _, left, right: left + right),
    }
    total = sc.accumulator(0, type("Param", (AccumulatorParam,), methods)())
    assert_fails_under_map(lambda: sc.range(3, numSlices=1).foreach(total.add), RuntimeError)
