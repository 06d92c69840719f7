"""`RDD` and `RDDBarrier`: PySpark's transformations and actions.

A method with more than a few lines of logic calls a function in a sibling module. Modules that few programs
need, such as the storage layer, are imported inside the methods, to keep start-up fast.
"""

from __future__ import annotations

import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from operator import add
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar, TypeVarTuple, cast

from sparkish.api.jobs import run_job
from sparkish.api.rdd import actions, approximate, checkpointing, lineage, sampling, shuffles
from sparkish.api.rdd.approximate import BoundedFloat
from sparkish.api.rdd.planning import (
    build_compute_function,
    build_pipeline_dataset,
    get_call_site,
    validate_partition_count,
)
from sparkish.api.rdd.union import build_union
from sparkish.api.resultiterable import ResultIterable
from sparkish.api.statcounter import StatCounter
from sparkish.api.storagelevel import StorageLevel
from sparkish.compute.operators import actions as task_actions
from sparkish.compute.operators import compute_functions
from sparkish.compute.plan.dataset import PLAN_LOCK, Cache, Dataset
from sparkish.compute.plan.partition_mapping import (
    CartesianMapping,
    CoalesceMapping,
    OneToOneMapping,
    PartitionMapping,
)
from sparkish.compute.plan.pipeline import (
    IndexedPartitionOperation,
    Operation,
    PartitionOperation,
    RowOperation,
    Rows,
    map_partition,
)
from sparkish.compute.shuffle import aggregator, exchange, grouping, sorter
from sparkish.compute.shuffle.hashing import portable_hash
from sparkish.compute.shuffle.partitioner import Partitioner
from sparkish.compute.shuffle.sorter import KeyFunction
from sparkish.errors import ClosureError, SparkishError, UnsupportedError
from sparkish.settings.registry import warn_once
from sparkish.util.stop_iteration import guard_stop_iteration

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")
U = TypeVar("U")
K = TypeVar("K")
V = TypeVar("V")
W = TypeVar("W")
Arguments = TypeVarTuple("Arguments")
PartitionFunction = Callable[[Any], int]

_HADOOP_OUTPUT = "Hadoop output formats"
_HADOOP_ALTERNATIVE = "Use saveAsTextFile, saveAsPickleFile, or write from foreachPartition."


class RDD(Generic[T_co]):
    """An immutable, partitioned collection of rows, which executors compute when an action runs.

    An RDD is a handle on a `Dataset`, a node of the plan. It gets that dataset in one of three ways:

    - at construction (`_from_dataset`), as for `parallelize`, shuffles and unions;
    - by listing input files on first use (`_from_unlisted_input`);
    - by applying `_operation` to `_parent` (`_apply_operation`). Such a chain of operations is pickled only
      when a job, a shuffle or another dataset needs it. PySpark pickles at the same points, so a closure
      captures the same values of the driver's variables.

    Only this class writes the fields. Any thread may call the methods: `_dataset` is set at most once, and
    the cache and checkpoint state changes under `PLAN_LOCK`.
    """

    # The defaults are class attributes, so that a transformation sets only the fields that it needs.
    partitioner: Partitioner | None = None
    _dataset: Dataset | None = None
    _list_input: Callable[[], Dataset] | None = None
    _parent: RDD[Any] | None = None
    _operation: Operation | None = None
    # The user's call that created `_operation`.
    _call_site = ""
    _is_barrier = False
    _name: str | None = None
    _storage_level = StorageLevel.NONE
    _is_locally_checkpointed = False

    def __init__(self, context: SparkContext, num_partitions: int | None) -> None:
        """Not for programs, which get RDDs from `SparkContext` and from transformations."""
        self.context = self.ctx = context
        # None until the input files have been listed.
        self._partition_count = num_partitions

    # Identity and lineage

    def id(self) -> int:
        """Return this RDD's unique id."""
        return self._get_dataset().id

    def name(self) -> str | None:
        """Return the name from `setName`, or the input path of an RDD that reads files."""
        return self._name

    def setName(self, name: str) -> RDD[T_co]:
        """Set the name that `toDebugString` and `repr` show, and return this RDD."""
        self._name = name
        if not self._has_unlisted_input:
            self._get_dataset().name = name
        return self

    def getNumPartitions(self) -> int:
        """Return the number of partitions. For file input, the first call lists the files."""
        if self._partition_count is None:
            self._partition_count = self._find_source()._get_dataset().num_partitions
        return self._partition_count

    def preferredLocations(self, partition: int) -> list[str]:
        """Return the node that caches `partition`, or else the nodes or zones that hold its input."""
        if not 0 <= partition < self.getNumPartitions():
            raise IndexError(f"There is no partition {partition}: the RDD has {self.getNumPartitions()}.")
        return lineage.find_preferred_locations(self.context, self._get_dataset(), partition)

    def toDebugString(self) -> bytes:
        """Return the lineage as text, from this RDD back to its sources, indented at each shuffle."""
        return lineage.format_lineage(self._get_dataset()).encode()

    def __repr__(self) -> str:
        if self._has_unlisted_input:
            return f"RDD {self._name or self._find_source()._name} [not yet listed]"
        return lineage.format_dataset(self._get_dataset())

    def __reduce__(self) -> NoReturn:
        # In lower case, because `track_references` appends it to the name of the offending variable.
        raise ClosureError(
            "an RDD can be used only in the driver, not inside another RDD's function or rows. "
            "Join the two, or collect this one and broadcast the result."
        )

    def toDF(self, schema: Any = None, sampleRatio: float | None = None) -> Any:
        """Return `createDataFrame` of this RDD in the active session, or else in a new one."""
        from sparkish.api.session import SparkSession

        session = SparkSession.getActiveSession() or SparkSession(self.context)
        return session.createDataFrame(self, schema, sampleRatio)

    # Transformations within a partition

    def map(self, f: Callable[[T_co], U], preservesPartitioning: bool = False) -> RDD[U]:
        """Replace each row with `f(row)`."""
        return self._apply_operation(RowOperation("map", f), preservesPartitioning)

    def flatMap(self, f: Callable[[T_co], Iterable[U]], preservesPartitioning: bool = False) -> RDD[U]:
        """Replace each row with the items of `f(row)`."""
        return self._apply_operation(RowOperation("flatMap", f), preservesPartitioning)

    def filter(self, f: Callable[[T_co], object]) -> RDD[T_co]:
        """Keep the rows for which `f(row)` is true."""
        return self._apply_operation(RowOperation("filter", f), preserves_partitioning=True)

    def mapPartitions(
        self, f: Callable[[Iterator[T_co]], Iterable[U]], preservesPartitioning: bool = False
    ) -> RDD[U]:
        """Replace each partition with `f(rows)`, where `rows` is an iterator."""
        return self._apply_operation(PartitionOperation(map_partition, f), preservesPartitioning)

    def mapPartitionsWithIndex(
        self, f: Callable[[int, Iterator[T_co]], Iterable[U]], preservesPartitioning: bool = False
    ) -> RDD[U]:
        """Replace each partition with `f(partition_index, rows)`."""
        return self._apply_operation(IndexedPartitionOperation(f), preservesPartitioning)

    def mapPartitionsWithSplit(
        self, f: Callable[[int, Iterator[T_co]], Iterable[U]], preservesPartitioning: bool = False
    ) -> RDD[U]:
        """Call `mapPartitionsWithIndex`. Deprecated in PySpark."""
        message = "mapPartitionsWithSplit is deprecated. Use mapPartitionsWithIndex."
        warnings.warn(message, FutureWarning, stacklevel=2)
        return self.mapPartitionsWithIndex(f, preservesPartitioning)

    def barrier(self) -> RDDBarrier[T_co]:
        """Make the next `mapPartitions` part of a barrier stage, whose tasks all start together."""
        return RDDBarrier(self)

    def glom(self) -> RDD[list[T_co]]:
        """Replace each partition with one row: the list of its rows."""
        return self._apply_operation(PartitionOperation(task_actions.apply_function, list))

    def keyBy(self, f: Callable[[T_co], K]) -> RDD[tuple[K, T_co]]:
        """Replace each row with `(f(row), row)`."""
        return self._apply_operation(RowOperation("keyBy", f))

    def keys(self: RDD[tuple[K, V]]) -> RDD[K]:
        """Replace each pair with its key."""
        return self._apply_operation(RowOperation("item", 0))

    def values(self: RDD[tuple[K, V]]) -> RDD[V]:
        """Replace each pair with its value."""
        return self._apply_operation(RowOperation("item", 1))

    def mapValues(self: RDD[tuple[K, V]], f: Callable[[V], U]) -> RDD[tuple[K, U]]:
        """Replace each value with `f(value)`, preserving the partitioner."""
        return self._apply_operation(RowOperation("mapValues", f), preserves_partitioning=True)

    def flatMapValues(self: RDD[tuple[K, V]], f: Callable[[V], Iterable[U]]) -> RDD[tuple[K, U]]:
        """Pair each key with each item of `f(value)`, preserving the partitioner."""
        return self._apply_operation(RowOperation("flatMapValues", f), preserves_partitioning=True)

    def zipWithIndex(self) -> RDD[tuple[T_co, int]]:
        """Pair each row with its index. With several partitions, this runs a job to count their rows."""
        row_counts = self._collect_partials(task_actions.count_rows) if self.getNumPartitions() > 1 else []
        first_indexes = (0, *accumulate(row_counts))
        return self._apply_operation(
            IndexedPartitionOperation(task_actions.zip_with_indexes, first_indexes, 1)
        )

    def zipWithUniqueId(self) -> RDD[tuple[T_co, int]]:
        """Pair each row with a unique id, without a job: partition k of n gets k, n + k, 2n + k and so on."""
        stride = self.getNumPartitions()
        operation = IndexedPartitionOperation(task_actions.zip_with_indexes, range(stride), stride)
        return self._apply_operation(operation)

    def pipe(self, command: str, env: Mapping[str, str] | None = None, checkCode: bool = False) -> RDD[str]:
        """Run `command` once per partition, with one row per input line, and return its output lines.

        With `checkCode`, a non-zero exit status fails the task.
        """
        from sparkish.compute.operators.pipe import pipe_rows

        return self._apply_operation(PartitionOperation(pipe_rows, command, dict(env or {}), checkCode))

    # Sampling

    def sample(self, withReplacement: bool, fraction: float, seed: int | None = None) -> RDD[T_co]:
        """Keep each row with probability `fraction` or, with replacement, `fraction` times on average."""
        return sampling.sample_rows(self, withReplacement, fraction, seed)

    def sampleByKey(
        self: RDD[tuple[K, V]], withReplacement: bool, fractions: Mapping[K, float], seed: int | None = None
    ) -> RDD[tuple[K, V]]:
        """Sample like `sample`, with the fraction `fractions[key]` for each pair."""
        return sampling.sample_by_key(self, withReplacement, fractions, seed)

    def randomSplit(self, weights: Sequence[float], seed: int | None = None) -> list[RDD[T_co]]:
        """Assign each row to exactly one of several RDDs, with probabilities proportional to `weights`."""
        return sampling.split_randomly(self, weights, seed)

    def takeSample(self, withReplacement: bool, num: int, seed: int | None = None) -> list[T_co]:
        """Return `num` random rows or, without replacement, all rows if there are fewer."""
        return sampling.take_sample(self, withReplacement, num, seed)

    # Transformations that change the partitions, regardless of keys

    def union(self, other: RDD[U]) -> RDD[T_co | U]:
        """Concatenate the rows of both RDDs, with duplicates. Equal partitioners are preserved."""
        return build_union(self, [self, other])

    __add__ = union

    def repartition(self, numPartitions: int) -> RDD[T_co]:
        """Shuffle the rows round-robin into `numPartitions` partitions."""
        return shuffles.shuffle_round_robin(self, validate_partition_count(numPartitions))

    def coalesce(self, numPartitions: int, shuffle: bool = False) -> RDD[T_co]:
        """Merge adjacent partitions. Without `shuffle`, the number of partitions never grows."""
        if shuffle:
            return self.repartition(numPartitions)
        parent_count = self.getNumPartitions()
        partition_count = min(parent_count, validate_partition_count(numPartitions))
        mapping = CoalesceMapping(parent_count, partition_count)
        return self._combine_partitions(
            [self], partition_count, mapping, compute_functions.concatenate_inputs
        )

    def cartesian(self, other: RDD[U]) -> RDD[tuple[T_co, U]]:
        """Pair each row with each row of `other`."""
        other_count = self._validate_operand(other).getNumPartitions()
        return self._combine_partitions(
            [self, other],
            self.getNumPartitions() * other_count,
            CartesianMapping(other_count),
            compute_functions.compute_cartesian_product,
        )

    def zip(self, other: RDD[U]) -> RDD[tuple[T_co, U]]:
        """Pair rows by index. Both RDDs must have the same number of partitions, and of rows in each."""
        partition_count = self.getNumPartitions()
        other_count = self._validate_operand(other).getNumPartitions()
        if partition_count != other_count:
            raise ValueError(
                f"Cannot zip RDDs with different numbers of partitions: {partition_count} and {other_count}."
            )
        return self._combine_partitions(
            [self, other], partition_count, OneToOneMapping(2), compute_functions.zip_inputs
        )

    # Transformations by key. An input that already has the requested partitioner is not shuffled.

    def partitionBy(
        self: RDD[tuple[K, V]], numPartitions: int | None, partitionFunc: PartitionFunction = portable_hash
    ) -> RDD[tuple[K, V]]:
        """Move each pair to partition `partitionFunc(key) % numPartitions`."""
        partitioner = shuffles.build_partitioner(self, numPartitions, partitionFunc)
        if self.partitioner == partitioner:
            return self
        return shuffles.shuffle_and_reduce(
            self, partitioner, PartitionOperation(exchange.flatten_pair_batches)
        )

    def combineByKey(
        self: RDD[tuple[K, V]],
        createCombiner: Callable[[V], U] | None,
        mergeValue: Callable[[U, V], U],
        mergeCombiners: Callable[[U, U], U],
        numPartitions: int | None = None,
        partitionFunc: PartitionFunction = portable_hash,
    ) -> RDD[tuple[K, U]]:
        """Fold each key's values into one combiner per partition, and merge those with `mergeCombiners`.

        If `createCombiner` is None, a key's first value is its combiner.
        """
        partitioner = shuffles.build_partitioner(self, numPartitions, partitionFunc)
        return shuffles.shuffle_and_reduce(
            self,
            partitioner,
            PartitionOperation(aggregator.merge_combiners, mergeCombiners),
            shuffles.choose_hash_bucketing([self], partitioner),
            PartitionOperation(aggregator.combine_map_side, createCombiner, mergeValue),
        )

    def reduceByKey(
        self: RDD[tuple[K, V]],
        func: Callable[[V, V], V],
        numPartitions: int | None = None,
        partitionFunc: PartitionFunction = portable_hash,
    ) -> RDD[tuple[K, V]]:
        """Merge each key's values with `func`, which must be associative and commutative."""
        return self.combineByKey(None, func, func, numPartitions, partitionFunc)

    def aggregateByKey(
        self: RDD[tuple[K, V]],
        zeroValue: U,
        seqFunc: Callable[[U, V], U],
        combFunc: Callable[[U, U], U],
        numPartitions: int | None = None,
        partitionFunc: PartitionFunction = portable_hash,
    ) -> RDD[tuple[K, U]]:
        """Fold each key's values into copies of `zeroValue` with `seqFunc`, and merge with `combFunc`."""
        create_combiner = aggregator.build_combiner_factory(zeroValue, seqFunc)
        return self.combineByKey(create_combiner, seqFunc, combFunc, numPartitions, partitionFunc)

    def foldByKey(
        self: RDD[tuple[K, V]],
        zeroValue: V,
        func: Callable[[V, V], V],
        numPartitions: int | None = None,
        partitionFunc: PartitionFunction = portable_hash,
    ) -> RDD[tuple[K, V]]:
        """Call `aggregateByKey` with `func` as both `seqFunc` and `combFunc`."""
        return self.aggregateByKey(zeroValue, func, func, numPartitions, partitionFunc)

    def groupByKey(
        self: RDD[tuple[K, V]],
        numPartitions: int | None = None,
        partitionFunc: PartitionFunction = portable_hash,
    ) -> RDD[tuple[K, ResultIterable[V]]]:
        """Pair each key with all its values, which spill to disk if they do not fit in memory."""
        groups = shuffles.group_by_key([self], shuffles.build_partitioner(self, numPartitions, partitionFunc))
        operation = PartitionOperation(grouping.emit_groups, ResultIterable)
        return groups._apply_operation(operation, preserves_partitioning=True)

    def groupBy(
        self: RDD[T],
        f: Callable[[T], K],
        numPartitions: int | None = None,
        partitionFunc: PartitionFunction = portable_hash,
    ) -> RDD[tuple[K, ResultIterable[T]]]:
        """Group the rows by the key `f(row)`."""
        return self.keyBy(f).groupByKey(numPartitions, partitionFunc)

    def distinct(self: RDD[T], numPartitions: int | None = None) -> RDD[T]:
        """Remove duplicate rows."""
        return self._pair_with_none().reduceByKey(aggregator.keep_first, numPartitions).keys()

    # Joins and set operations

    def join(
        self: RDD[tuple[K, V]], other: RDD[tuple[K, W]], numPartitions: int | None = None
    ) -> RDD[tuple[K, tuple[V, W]]]:
        """Emit `(key, (value, other_value))` for each combination of pairs with equal keys."""
        return shuffles.join_by_key(self, other, numPartitions)

    def leftOuterJoin(
        self: RDD[tuple[K, V]], other: RDD[tuple[K, W]], numPartitions: int | None = None
    ) -> RDD[tuple[K, tuple[V, W | None]]]:
        """Join like `join`, and also emit `(key, (value, None))` for this RDD's unmatched pairs."""
        return shuffles.join_by_key(self, other, numPartitions, is_left_outer=True)

    def rightOuterJoin(
        self: RDD[tuple[K, V]], other: RDD[tuple[K, W]], numPartitions: int | None = None
    ) -> RDD[tuple[K, tuple[V | None, W]]]:
        """Join like `join`, and also emit `(key, (None, other_value))` for `other`'s unmatched pairs."""
        return shuffles.join_by_key(self, other, numPartitions, is_right_outer=True)

    def fullOuterJoin(
        self: RDD[tuple[K, V]], other: RDD[tuple[K, W]], numPartitions: int | None = None
    ) -> RDD[tuple[K, tuple[V | None, W | None]]]:
        """Join like `join`, and also emit the unmatched pairs of both RDDs, with None for the other side."""
        return shuffles.join_by_key(self, other, numPartitions, is_left_outer=True, is_right_outer=True)

    def cogroup(
        self: RDD[tuple[K, V]], other: RDD[tuple[K, W]], numPartitions: int | None = None
    ) -> RDD[tuple[K, tuple[ResultIterable[V], ResultIterable[W]]]]:
        """Emit `(key, (values, other_values))` for each key of either RDD."""
        operation = PartitionOperation(grouping.emit_cogroups, ResultIterable)
        return shuffles.cogroup_by_key([self, other], numPartitions, operation)

    def groupWith(
        self: RDD[tuple[K, Any]], other: RDD[tuple[K, Any]], *others: RDD[tuple[K, Any]]
    ) -> RDD[tuple[K, tuple[ResultIterable[Any], ...]]]:
        """Group like `cogroup`, with any number of RDDs."""
        operation = PartitionOperation(grouping.emit_cogroups, ResultIterable)
        return shuffles.cogroup_by_key([self, other, *others], None, operation)

    def subtractByKey(
        self: RDD[tuple[K, V]], other: RDD[tuple[K, Any]], numPartitions: int | None = None
    ) -> RDD[tuple[K, V]]:
        """Keep the pairs whose keys are not in `other`."""
        operation = PartitionOperation(grouping.emit_unmatched_pairs)
        return shuffles.cogroup_by_key([self, other], numPartitions, operation)

    def subtract(self: RDD[T], other: RDD[T], numPartitions: int | None = None) -> RDD[T]:
        """Keep the rows that are not in `other`, with duplicates."""
        other_pairs = self._validate_operand(other)._pair_with_none()
        return self._pair_with_none().subtractByKey(other_pairs, numPartitions).keys()

    def intersection(self: RDD[T], other: RDD[T]) -> RDD[T]:
        """Keep the rows that are also in `other`, without duplicates."""
        inputs = [self._pair_with_none(), self._validate_operand(other)._pair_with_none()]
        operation = PartitionOperation(grouping.emit_common_keys)
        return shuffles.cogroup_by_key(inputs, None, operation, preserves_partitioning=False)

    # Sorting

    @guard_stop_iteration
    def sortByKey(
        self: RDD[tuple[K, V]],
        ascending: bool = True,
        numPartitions: int | None = None,
        keyfunc: KeyFunction = None,
    ) -> RDD[tuple[K, V]]:
        """Sort stably by key, or by `keyfunc(key)`. This runs a job that samples keys for range bounds."""
        return shuffles.sort_by_key(self, ascending, numPartitions, keyfunc)

    def sortBy(
        self: RDD[T], keyfunc: Callable[[T], Any], ascending: bool = True, numPartitions: int | None = None
    ) -> RDD[T]:
        """Sort stably by `keyfunc(row)`."""
        return self.keyBy(keyfunc).sortByKey(ascending, numPartitions).values()

    def repartitionAndSortWithinPartitions(
        self: RDD[tuple[K, V]],
        numPartitions: int | None = None,
        partitionFunc: PartitionFunction = portable_hash,
        ascending: bool = True,
        keyfunc: KeyFunction = None,
    ) -> RDD[tuple[K, V]]:
        """Partition like `partitionBy`, and sort each partition by key, or by `keyfunc(key)`."""
        partitioner = shuffles.build_partitioner(self, numPartitions, partitionFunc)
        operation = PartitionOperation(sorter.sort_pairs, keyfunc, ascending)
        return shuffles.shuffle_and_reduce(self, partitioner, operation)

    # Actions that return rows

    def collect(self) -> list[T_co]:
        """Return all rows, in order."""
        return run_job(self)

    def collectWithJobGroup(
        self, groupId: str, description: str, interruptOnCancel: bool = False
    ) -> list[T_co]:
        """Call `SparkContext.setJobGroup` and then `collect`. Deprecated in PySpark."""
        message = "collectWithJobGroup is deprecated. Use setJobGroup and collect."
        warnings.warn(message, FutureWarning, stacklevel=2)
        self.context.setJobGroup(groupId, description, interruptOnCancel)
        return self.collect()

    @guard_stop_iteration
    def collectAsMap(self: RDD[tuple[K, V]]) -> dict[K, V]:
        """Return the pairs as a dict, with the last value of each key."""
        return dict(self.collect())

    def take(self, num: int) -> list[T_co]:
        """Return the first `num` rows, computing only as many partitions as are estimated to hold them."""
        return actions.take_rows(self, num)

    def first(self) -> T_co:
        """Return the first row. Raise ValueError if there is none."""
        for row in self.take(1):
            return row
        raise ValueError("RDD is empty")

    def isEmpty(self) -> bool:
        """Return whether there are no rows, regardless of the number of partitions."""
        return not self.take(1)

    @guard_stop_iteration
    def lookup(self: RDD[tuple[K, V]], key: K) -> list[V]:
        """Return the values of `key`. With a partitioner, only the key's partition is computed."""
        return actions.lookup_values(self, key)

    def toLocalIterator(self, prefetchPartitions: bool = False) -> Iterator[T_co]:
        """Iterate over all rows, with one partition in the driver's memory, or two with prefetching."""
        return actions.iterate_rows(self, prefetchPartitions)

    @guard_stop_iteration
    def top(self, num: int, key: KeyFunction = None) -> list[T_co]:
        """Return the `num` largest rows, in descending order."""
        return actions.select_top_rows(self, num, key, descending=True)

    @guard_stop_iteration
    def takeOrdered(self, num: int, key: KeyFunction = None) -> list[T_co]:
        """Return the `num` smallest rows, in ascending order."""
        if num < 0:
            raise ValueError(f"num must be at least 0, not {num}.")
        return actions.select_top_rows(self, num, key, descending=False)

    def max(self, key: KeyFunction = None) -> T_co:
        """Return the largest row. Raise ValueError if there is none."""
        for row in self.top(1, key):
            return row
        raise ValueError("An empty RDD has no max.")

    def min(self, key: KeyFunction = None) -> T_co:
        """Return the smallest row. Raise ValueError if there is none."""
        for row in self.takeOrdered(1, key):
            return row
        raise ValueError("An empty RDD has no min.")

    # Actions that aggregate

    def count(self) -> int:
        """Return the number of rows."""
        return sum(self._collect_partials(task_actions.count_rows))

    def reduce(self: RDD[T], f: Callable[[T, T], T]) -> T:
        """Merge all rows with `f`, which must be associative and commutative."""
        partials: RDD[T] = self._apply_operation(PartitionOperation(task_actions.reduce_rows, f))
        return actions.merge_in_driver(partials, f)

    def treeReduce(self: RDD[T], f: Callable[[T, T], T], depth: int = 2) -> T:
        """Reduce like `reduce`, but merge the partial results on executors, in a tree of `depth` levels."""
        partials: RDD[T] = self._apply_operation(PartitionOperation(task_actions.reduce_rows, f))
        return actions.merge_in_driver(actions.merge_in_tree(partials, f, depth), f)

    def fold(self: RDD[T], zeroValue: T, op: Callable[[T, T], T]) -> T:
        """Call `aggregate` with `op` as both `seqOp` and `combOp`."""
        return self.aggregate(zeroValue, op, op)

    @guard_stop_iteration
    def aggregate(self, zeroValue: U, seqOp: Callable[[U, T_co], U], combOp: Callable[[U, U], U]) -> U:
        """Fold each partition into a copy of `zeroValue` with `seqOp`, and the results with `combOp`."""
        partials = self._collect_partials(task_actions.fold_rows, zeroValue, seqOp)
        return functools.reduce(combOp, partials, zeroValue)

    def treeAggregate(
        self, zeroValue: U, seqOp: Callable[[U, T_co], U], combOp: Callable[[U, U], U], depth: int = 2
    ) -> U:
        """Fold like `aggregate`, but merge the partial results on executors, in a tree of `depth` levels."""
        partials: RDD[U] = self._apply_operation(PartitionOperation(task_actions.fold_rows, zeroValue, seqOp))
        partials = actions.merge_in_tree(partials, combOp, depth)
        return actions.merge_in_driver(partials, combOp) if self.getNumPartitions() else zeroValue

    def reduceByKeyLocally(self: RDD[tuple[K, V]], func: Callable[[V, V], V]) -> dict[K, V]:
        """Reduce like `reduceByKey`, but return a dict, which the driver merges without a shuffle."""
        partials = self._apply_operation(PartitionOperation(task_actions.reduce_by_key, func))
        return actions.merge_dicts(partials, func)

    def countByValue(self) -> dict[T_co, int]:
        """Return the number of occurrences of each distinct row."""
        partials = self._apply_operation(PartitionOperation(task_actions.count_by_value))
        return defaultdict(int, actions.merge_dicts(partials, add))

    def countByKey(self: RDD[tuple[K, Any]]) -> dict[K, int]:
        """Return the number of pairs with each key."""
        return self.keys().countByValue()

    # Statistics

    @guard_stop_iteration
    def sum(self) -> Any:
        """Return the sum of the rows."""
        return sum(self._collect_partials(task_actions.apply_function, sum))

    @guard_stop_iteration
    def stats(self) -> StatCounter:
        """Return the count, mean, variance, minimum and maximum, computed in one pass."""
        counters = self._collect_partials(task_actions.apply_function, StatCounter)
        return functools.reduce(StatCounter.mergeStats, counters, StatCounter())

    def mean(self) -> Any:
        """Return the mean of the rows."""
        return self.stats().mean()

    def variance(self) -> Any:
        """Return the population variance of the rows."""
        return self.stats().variance()

    def stdev(self) -> Any:
        """Return the population standard deviation of the rows."""
        return self.stats().stdev()

    def sampleVariance(self) -> Any:
        """Return the sample variance of the rows, which divides by n - 1."""
        return self.stats().sampleVariance()

    def sampleStdev(self) -> Any:
        """Return the square root of `sampleVariance`."""
        return self.stats().sampleStdev()

    @guard_stop_iteration
    def histogram(self, buckets: int | Sequence[Any]) -> tuple[Sequence[Any], list[int]]:
        """Return `(edges, counts)`. `buckets` is the sorted edges, or a number of equal-width buckets.

        A bucket includes its lower edge, and the last one also its upper edge. None and NaN are not counted.
        """
        return actions.compute_histogram(self, buckets)

    def countApprox(self, timeout: int, confidence: float = 0.95) -> int:
        """Return the number of rows, or an estimate if the job exceeds `timeout` milliseconds."""
        row_counts = self._apply_operation(PartitionOperation(task_actions.count_rows))
        return round(row_counts.sumApprox(timeout, confidence))

    def sumApprox(self, timeout: int, confidence: float = 0.95) -> BoundedFloat:
        """Return the sum, or an estimate if the job exceeds `timeout` milliseconds."""
        return approximate.estimate_sum(self, timeout, confidence)

    def meanApprox(self, timeout: int, confidence: float = 0.95) -> BoundedFloat:
        """Return the mean, or an estimate if the job exceeds `timeout` milliseconds."""
        return approximate.estimate_mean(self, timeout, confidence)

    def countApproxDistinct(self, relativeSD: float = 0.05) -> int:
        """Estimate the number of distinct rows, with a relative standard error of at most `relativeSD`."""
        return approximate.estimate_distinct_count(self, relativeSD)

    # Actions with side effects

    def foreach(self, f: Callable[[T_co], object]) -> None:
        """Call `f(row)` for each row, in the tasks."""
        self.map(f)._collect_partials(task_actions.consume_rows)

    def foreachPartition(self, f: Callable[[Iterator[T_co]], object]) -> None:
        """Call `f(rows)` with an iterator over each partition, in the tasks."""
        self._collect_partials(task_actions.run_for_side_effects, f)

    def saveAsTextFile(self, path: str, compressionCodecClass: str | None = None) -> None:
        """Create the directory `path`, with one file per partition and one line per row."""
        from sparkish.api.rdd import files

        files.save_text(self, path, compressionCodecClass)

    def saveAsPickleFile(self, path: str, batchSize: int = 10) -> None:
        """Create the directory `path`, in the format that `SparkContext.pickleFile` reads."""
        from sparkish.api.rdd import files

        files.save_pickles(self, path, batchSize)

    # Caching and checkpointing

    @property
    def is_cached(self) -> bool:
        """Whether this RDD is marked for caching, regardless of whether any block is stored yet."""
        return self._dataset is not None and self._dataset.is_persisted

    @property
    def is_checkpointed(self) -> bool:
        """Whether `checkpoint` has been called. `isCheckpointed` returns whether it has been written."""
        return self._dataset is not None and self._dataset.checkpoint_path is not None

    def cache(self) -> RDD[T_co]:
        """Cache each partition on the executor that computes it, and return this RDD."""
        return self.persist()

    def persist(self, storageLevel: StorageLevel = StorageLevel.MEMORY_ONLY) -> RDD[T_co]:
        """Cache like `cache`. At every `storageLevel` a block is in memory if it fits, and else on disk."""
        if not isinstance(storageLevel, StorageLevel):
            raise TypeError(f"storageLevel must be a StorageLevel, not {storageLevel!r}.")
        if storageLevel == StorageLevel.NONE and not self.is_cached:
            return self
        dataset, driver = self._detach_from_parent(), self.context._driver
        with PLAN_LOCK:
            if not dataset.is_persisted:
                dataset.set_cache(Cache(driver.release_cache))
                self._storage_level = storageLevel
                # One evicted partition of a barrier stage could not be recomputed alone.
                if dataset.follows_barrier:
                    dataset.pin_cache(driver.pin_cache)
            elif storageLevel != self._storage_level and not self._is_locally_checkpointed:
                raise ValueError(
                    f"This RDD is already persisted as {self._storage_level}: unpersist it first."
                )
        if storageLevel.replication > 1:
            warn_once("Replication has no effect: cached blocks have one copy, and a lost one is recomputed.")
        return self

    def unpersist(self, blocking: bool = False) -> RDD[T_co]:
        """Delete the cached blocks after the running jobs that use them. No later job reads them."""
        if self.is_cached:
            dataset = self._get_dataset()
            with PLAN_LOCK:
                dataset.set_cache(None)
                self._storage_level = StorageLevel.NONE
                checkpointing.cancel_local_checkpoint(dataset)
        return self

    def getStorageLevel(self) -> StorageLevel:
        """Return the level that this RDD is persisted at, or `StorageLevel.NONE`."""
        return self._storage_level

    def checkpoint(self) -> None:
        """After the next job on this RDD, save it in the checkpoint directory and truncate its lineage."""
        directory = self.context.getCheckpointDir()
        if directory is None:
            raise SparkishError(
                "The checkpoint directory is not set: call SparkContext.setCheckpointDir first."
            )
        checkpointing.request_reliable_checkpoint(self._detach_from_parent(), directory)

    def localCheckpoint(self) -> None:
        """Checkpoint like `checkpoint`, but in the executors' caches. Losing an executor loses its rows."""
        dataset, driver = self._detach_from_parent(), self.context._driver
        with PLAN_LOCK:
            if dataset.cache is None:
                dataset.set_cache(Cache(driver.release_cache))
                self._storage_level = StorageLevel.MEMORY_AND_DISK
            dataset.pin_cache(driver.pin_cache)
            self._is_locally_checkpointed = True
            checkpointing.request_checkpoint(dataset)

    def isCheckpointed(self) -> bool:
        """Return whether a reliable or local checkpoint has been written."""
        return self._get_dataset().is_checkpointed

    def isLocallyCheckpointed(self) -> bool:
        """Return whether `localCheckpoint` has been called."""
        return self._is_locally_checkpointed

    def getCheckpointFile(self) -> str | None:
        """Return the checkpoint's directory, or None until a reliable checkpoint has been written."""
        dataset = self._get_dataset()
        return dataset.checkpoint_path if dataset.is_checkpointed else None

    def cleanShuffleDependencies(self, blocking: bool = False) -> None:
        """Delete the shuffle files in this RDD's lineage. A job that needs them recomputes them."""
        for dataset in lineage.iterate_lineage(self._get_dataset()):
            for shuffle in dataset.shuffle_dependencies:
                self.context._driver.clean_shuffle(shuffle.shuffle_id)

    # Features that need a JVM

    @property
    def has_resource_profile(self) -> bool:
        return False

    def getResourceProfile(self) -> None:
        """Return None: every task runs with the application's resources."""

    def withResources(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise `UnsupportedError`: there are no resource profiles."""
        alternative = "Set spark.task.cpus and spark.task.resource.NAME.amount for the whole app."
        _raise_unsupported("withResources", "resource profiles", alternative)

    def saveAsHadoopDataset(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise `UnsupportedError`: there are no Hadoop output formats."""
        _raise_unsupported("saveAsHadoopDataset", _HADOOP_OUTPUT, _HADOOP_ALTERNATIVE)

    def saveAsHadoopFile(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise `UnsupportedError`: there are no Hadoop output formats."""
        _raise_unsupported("saveAsHadoopFile", _HADOOP_OUTPUT, _HADOOP_ALTERNATIVE)

    def saveAsNewAPIHadoopDataset(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise `UnsupportedError`: there are no Hadoop output formats."""
        _raise_unsupported("saveAsNewAPIHadoopDataset", _HADOOP_OUTPUT, _HADOOP_ALTERNATIVE)

    def saveAsNewAPIHadoopFile(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise `UnsupportedError`: there are no Hadoop output formats."""
        _raise_unsupported("saveAsNewAPIHadoopFile", _HADOOP_OUTPUT, _HADOOP_ALTERNATIVE)

    def saveAsSequenceFile(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise `UnsupportedError`: there are no Hadoop output formats."""
        _raise_unsupported("saveAsSequenceFile", _HADOOP_OUTPUT, _HADOOP_ALTERNATIVE)

    # The primitives that the methods above and the sibling modules build on

    @classmethod
    def _from_dataset(
        cls, context: SparkContext, dataset: Dataset, partitioner: Partitioner | None = None
    ) -> RDD[Any]:
        """Return an RDD of `dataset`, whose pairs are partitioned by `partitioner` if there is one."""
        rdd = cls(context, dataset.num_partitions)
        rdd._dataset, rdd.partitioner = dataset, partitioner
        return rdd

    @classmethod
    def _from_unlisted_input(
        cls, context: SparkContext, name: str, list_input: Callable[[], Dataset]
    ) -> RDD[Any]:
        """Return an RDD that calls `list_input` when its partitions are first needed."""
        rdd = cls(context, None)
        rdd._name, rdd._list_input = name, list_input
        return rdd

    def _apply_operation(self, operation: Operation, preserves_partitioning: bool = False) -> RDD[Any]:
        """Return a child RDD that applies `operation` to each partition. Nothing is pickled yet."""
        child = type(self)(self.context, self._partition_count)
        child._parent, child._operation, child._call_site = self, operation, get_call_site(2)
        if preserves_partitioning:
            child.partitioner = self.partitioner
        return child

    def _pair_with_none(self) -> RDD[tuple[T_co, None]]:
        """Replace each row with `(row, None)`, so that operations by key can compare whole rows."""
        return self._apply_operation(RowOperation("pairWith", None))

    def _mark_as_barrier(self) -> RDD[T_co]:
        """Make this RDD's operation run in a barrier stage. Call this before the RDD is used."""
        self._is_barrier = True
        return self

    def _combine_partitions(
        self,
        parents: Sequence[RDD[Any]],
        partition_count: int,
        mapping: PartitionMapping,
        function: Callable[..., Rows],
        *,
        partitioner: Partitioner | None = None,
        nesting_depth: int = 1,
    ) -> RDD[Any]:
        """Return an RDD with a narrow dependency on each of `parents`.

        `function` computes a partition from the parent partitions that `mapping` selects.
        """
        datasets = [self._validate_operand(parent)._get_dataset() for parent in parents]
        compute_function = build_compute_function(self.context, function, nesting_depth=nesting_depth)
        call_site = get_call_site()
        dataset = Dataset(
            call_site,
            partition_count,
            compute_function,
            parents=datasets,
            partition_mapping=mapping,
            call_sites=[call_site],
        )
        return self._from_dataset(self.context, dataset, partitioner)

    def _collect_partials(
        self, function: Callable[[Any, *Arguments], Rows], *arguments: *Arguments
    ) -> list[Any]:
        """Run a job, and return the concatenated results of `function(rows, *arguments)` per partition."""
        return run_job(self._apply_operation(PartitionOperation(function, *arguments)))

    def _validate_operand(self, other: RDD[U]) -> RDD[U]:
        """Return `other`, after checking that it is an RDD of the same context."""
        if not isinstance(other, RDD):
            raise TypeError(f"Expected an RDD, not a {type(other).__name__}: see SparkContext.parallelize.")
        if other.context is not self.context:
            raise ValueError("These RDDs belong to different SparkContexts, and cannot be used together.")
        return other

    @property
    def _has_unlisted_input(self) -> bool:
        return self._partition_count is None and self._find_source()._dataset is None

    def _find_source(self) -> RDD[Any]:
        """Return the RDD at the start of this chain of operations."""
        source: RDD[Any] = self
        while (parent := source._parent) is not None:
            source = parent
        return source

    def _get_dataset(self) -> Dataset:
        """Return this RDD's dataset. The first call lists the input files, or pickles the operations."""
        if self._dataset is not None:
            return self._dataset
        dataset = self._build_dataset()
        dataset.name = self._name or dataset.name
        # `setdefault` is atomic: racing threads all get the first dataset, with its partitions and cache.
        return cast(Dataset, vars(self).setdefault("_dataset", dataset))

    def _build_dataset(self) -> Dataset:
        """List the input files, or pickle the chain of operations from the source RDD to this one."""
        if self._list_input is not None:
            return self._list_input()
        operations, call_sites, is_barrier = [], [], False
        rdd: RDD[Any] = self
        # `_parent` is read once per RDD, because another thread's `_detach_from_parent` may clear it.
        while (parent := rdd._parent) is not None:
            assert rdd._operation is not None
            operations.append(rdd._operation)
            call_sites.append(rdd._call_site)
            is_barrier |= rdd._is_barrier
            rdd = parent
        return build_pipeline_dataset(
            self.context, rdd._get_dataset(), operations[::-1], call_sites[::-1], is_barrier
        )

    def _detach_from_parent(self) -> Dataset:
        """Return this RDD's dataset, and make its children read it instead of repeating its operations."""
        dataset = self._get_dataset()
        self._parent = None
        return dataset

    def _write_pending_checkpoints(self) -> None:
        """Write the checkpoints requested in this RDD's lineage. `RunningJob` calls this after each job."""
        checkpointing.write_pending_checkpoints(self)


class RDDBarrier(Generic[T]):
    """The result of `RDD.barrier`. Its functions run in a barrier stage, and can use `BarrierTaskContext`."""

    def __init__(self, rdd: RDD[T]) -> None:
        self.rdd = rdd

    def mapPartitions(
        self, f: Callable[[Iterator[T]], Iterable[U]], preservesPartitioning: bool = False
    ) -> RDD[U]:
        """Apply `RDD.mapPartitions` in a barrier stage."""
        return self.rdd.mapPartitions(f, preservesPartitioning)._mark_as_barrier()

    def mapPartitionsWithIndex(
        self, f: Callable[[int, Iterator[T]], Iterable[U]], preservesPartitioning: bool = False
    ) -> RDD[U]:
        """Apply `RDD.mapPartitionsWithIndex` in a barrier stage."""
        return self.rdd.mapPartitionsWithIndex(f, preservesPartitioning)._mark_as_barrier()


def _raise_unsupported(method_name: str, feature: str, alternative: str) -> NoReturn:
    raise UnsupportedError(
        f"RDD.{method_name} is not supported: Sparkish has no JVM, and so no {feature}. {alternative}"
    )
