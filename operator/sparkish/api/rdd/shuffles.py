"""Plans the operations that need a shuffle: repartitioning, aggregation by key, joins and sorting.

Between the map side and the reduce side, pairs are sent in batches: a key column and a value column.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from sparkish.api.rdd.planning import (
    build_compute_function,
    get_call_site,
    register_finalizer,
    validate_partition_count,
)
from sparkish.compute.plan.dataset import Dataset, ShuffleEdge, allocate_shuffle_id
from sparkish.compute.plan.partition_mapping import OneToOneMapping
from sparkish.compute.plan.pipeline import (
    IndexedPartitionOperation,
    Operation,
    PartitionOperation,
    RowOperation,
    Rows,
)
from sparkish.compute.shuffle import exchange, grouping, sorter
from sparkish.compute.shuffle.bucketing import Bucketing, count_sort_buckets, reduce_buckets
from sparkish.compute.shuffle.hashing import portable_hash
from sparkish.compute.shuffle.partitioner import Partitioner, RangePartitionFunction
from sparkish.compute.shuffle.sorter import KeyFunction
from sparkish.compute.sizing.batches import batch_first_two_fields, batch_pairs

if TYPE_CHECKING:
    from sparkish.api.rdd.rdd import RDD

_BATCH_PAIRS = PartitionOperation(batch_pairs)
# The number of keys that a sort samples to choose its range bounds.
_SAMPLES_PER_REDUCER = 200
_MAX_TOTAL_SAMPLES = 200_000


def build_partitioner(
    rdd: RDD[Any], requested_count: int | None, partition_function: Callable[[Any], int]
) -> Partitioner:
    """Return the partitioner for a shuffle of `rdd`, given a method's `numPartitions` and `partitionFunc`."""
    return Partitioner(_choose_reducer_count(rdd, requested_count), partition_function)


def choose_hash_bucketing(rdds: Sequence[RDD[Any]], partitioner: Partitioner) -> Bucketing | None:
    """Return a bucketing if all `rdds` are shuffled by hash, and otherwise None.

    Splitting into buckets is cheap only where the pairs are hashed and pickled anyway.
    """
    reducer_count, partition_function = partitioner
    are_shuffled = all(rdd.partitioner != partitioner for rdd in rdds)
    if are_shuffled and partition_function is portable_hash:
        return Bucketing.create_hashed(reducer_count)
    return None


def shuffle_round_robin(rdd: RDD[Any], reducer_count: int) -> RDD[Any]:
    """Distribute the rows of `rdd` evenly over `reducer_count` partitions."""
    map_count, shuffle_id = rdd.getNumPartitions(), allocate_shuffle_id()
    write = IndexedPartitionOperation(exchange.write_round_robin, shuffle_id, reducer_count, map_count)
    return _build_shuffled_rdd(rdd._apply_operation(write), shuffle_id, reducer_count, exchange.read_rows)


def shuffle_and_reduce(
    rdd: RDD[Any],
    partitioner: Partitioner,
    reduce_side: PartitionOperation,
    bucketing: Bucketing | None = None,
    map_side: Operation = _BATCH_PAIRS,
) -> RDD[Any]:
    """Partition the pairs of `rdd` by `partitioner`, and apply `reduce_side` to each partition.

    `map_side` turns rows into batches, and `reduce_side` turns batches into rows. With `bucketing`,
    `reduce_side` is applied to one bucket at a time.
    """
    if bucketing:
        reduce_side = PartitionOperation(
            reduce_buckets, bucketing, reduce_side.function, reduce_side.arguments
        )
    batches = _partition_batches(rdd, partitioner, map_side, bucketing)
    return batches._apply_operation(reduce_side, preserves_partitioning=True)


def group_by_key(
    rdds: Sequence[RDD[Any]], partitioner: Partitioner, map_side: Operation = _BATCH_PAIRS
) -> RDD[grouping.Groups]:
    """Co-partition `rdds`, and return an RDD of tables that hold each key's values in each input."""
    bucketing = choose_hash_bucketing(rdds, partitioner)
    inputs = [_partition_batches(rdd, partitioner, map_side, bucketing) for rdd in rdds]
    function = partial(grouping.group_buckets, bucketing) if bucketing else grouping.group_inputs
    # Each table is emptied when the next is requested, so this dataset must never be materialized. A nesting
    # depth of 0 guarantees that.
    return rdds[0]._combine_partitions(
        inputs,
        partitioner.numPartitions,
        OneToOneMapping(len(rdds)),
        function,
        partitioner=partitioner,
        nesting_depth=0,
    )


def cogroup_by_key(
    rdds: Sequence[RDD[Any]],
    requested_count: int | None,
    emit_rows: Operation,
    preserves_partitioning: bool = True,
) -> RDD[Any]:
    """Group `rdds` by the hash of their keys, and turn the tables of groups into rows with `emit_rows`.

    By default the result has as many partitions as the union of `rdds`.
    """
    first_rdd = rdds[0]
    partition_counts = [first_rdd._validate_operand(rdd).getNumPartitions() for rdd in rdds]
    is_copartitioned = first_rdd.partitioner and all(rdd.partitioner == first_rdd.partitioner for rdd in rdds)
    default_count = partition_counts[0] if is_copartitioned else sum(partition_counts)
    partitioner = Partitioner(_choose_reducer_count(first_rdd, requested_count, default_count), portable_hash)
    groups = group_by_key(rdds, partitioner, PartitionOperation(batch_first_two_fields))
    return groups._apply_operation(emit_rows, preserves_partitioning)


def join_by_key(
    left: RDD[Any],
    right: RDD[Any],
    requested_count: int | None,
    *,
    is_left_outer: bool = False,
    is_right_outer: bool = False,
) -> RDD[Any]:
    """Join two RDDs of pairs. An outer side also emits its unmatched pairs."""
    emit_rows = PartitionOperation(grouping.emit_joined_rows, is_left_outer, is_right_outer)
    return cogroup_by_key([left, right], requested_count, emit_rows)


def sort_by_key(
    rdd: RDD[Any], ascending: bool, requested_count: int | None, key_function: KeyFunction
) -> RDD[Any]:
    """Range-partition the pairs of `rdd` by bounds from a sample of its keys, and sort each partition."""
    reducer_count = _choose_reducer_count(rdd, requested_count)
    sort_pairs = PartitionOperation(sorter.sort_pairs, key_function, ascending)
    if reducer_count <= 1:
        return _sort_in_one_partition(rdd, sort_pairs)
    total_sample_count = min(_MAX_TOTAL_SAMPLES, _SAMPLES_PER_REDUCER * reducer_count)
    samples_per_partition = total_sample_count // (rdd.getNumPartitions() or 1) + 10
    sample_keys = IndexedPartitionOperation(sorter.sample_keys, samples_per_partition, key_function)
    weighted_keys = rdd._apply_operation(sample_keys).collect()
    if not weighted_keys:
        return rdd
    buckets_per_reducer = count_sort_buckets(reducer_count, sum(weight for _, weight in weighted_keys))
    bucket_bounds = sorter.compute_range_bounds(weighted_keys, reducer_count * buckets_per_reducer)
    reducer_bounds = bucket_bounds[buckets_per_reducer - 1 :: buckets_per_reducer]
    partitioner = Partitioner(reducer_count, RangePartitionFunction(reducer_bounds, key_function, ascending))
    bucketing = None
    if buckets_per_reducer > 1:
        bucket_function = RangePartitionFunction(bucket_bounds, key_function, ascending)
        bucketing = Bucketing(reducer_count, buckets_per_reducer, bucket_function)
    return shuffle_and_reduce(rdd, partitioner, sort_pairs, bucketing)


def _sort_in_one_partition(rdd: RDD[Any], sort_pairs: Operation) -> RDD[Any]:
    """Sort without a shuffle. As in PySpark, the rows are returned unchanged even if they are not pairs."""
    if rdd.getNumPartitions() > 1:
        rdd = rdd.coalesce(1)
    for operation in (
        RowOperation("keyBy", itemgetter(0)),
        _BATCH_PAIRS,
        sort_pairs,
        RowOperation("item", 1),
    ):
        rdd = rdd._apply_operation(operation, preserves_partitioning=True)
    return rdd


def _choose_reducer_count(
    rdd: RDD[Any], requested_count: int | None, default_count: int | None = None
) -> int:
    """Return the number of reduce partitions for a shuffle of `rdd`.

    In decreasing precedence: `requested_count`, `spark.default.parallelism`, `default_count`, and the number
    of partitions of `rdd`.
    """
    if requested_count is not None:
        return validate_partition_count(requested_count)
    if "spark.default.parallelism" in rdd.context._driver.conf:
        return int(rdd.context.defaultParallelism)
    return rdd.getNumPartitions() if default_count is None else default_count


def _partition_batches(
    rdd: RDD[Any], partitioner: Partitioner, map_side: Operation, bucketing: Bucketing | None
) -> RDD[Any]:
    """Batch the pairs of `rdd` with `map_side`, and shuffle them unless `rdd` already has `partitioner`.

    The result's rows are batches or, with `bucketing`, serialized chunks that the bucketing reads.
    """
    if rdd.partitioner == partitioner:
        return rdd._apply_operation(map_side, preserves_partitioning=True)
    reducer_count, partition_function = partitioner
    shuffle_id = allocate_shuffle_id()
    write = PartitionOperation(
        exchange.write_pair_batches, shuffle_id, reducer_count, partition_function, bucketing
    )
    read = exchange.read_chunks if bucketing else exchange.read_pair_batches
    writer = rdd._apply_operation(map_side)._apply_operation(write)
    return _build_shuffled_rdd(writer, shuffle_id, reducer_count, read, partitioner)


def create_shuffle_edge(writer: RDD[Any], shuffle_id: int, reducer_count: int, name: str) -> ShuffleEdge:
    """Return the shuffle that `writer` writes. Its files are deleted when no plan refers to the result."""
    shuffle = ShuffleEdge(shuffle_id, writer._get_dataset(), reducer_count, name)
    register_finalizer(shuffle, writer.context._driver.release_shuffle, shuffle_id)
    return shuffle


def _build_shuffled_rdd(
    writer: RDD[Any],
    shuffle_id: int,
    reducer_count: int,
    read: Callable[..., Rows],
    partitioner: Partitioner | None = None,
) -> RDD[Any]:
    """Return the reduce side of the shuffle that the last operation of `writer` writes.

    `read` is a compute function that takes `shuffle_id` first.
    """
    context, call_site = writer.context, get_call_site()
    shuffle = create_shuffle_edge(writer, shuffle_id, reducer_count, call_site)
    compute_function = build_compute_function(context, partial(read, shuffle_id))
    dataset = Dataset(call_site, reducer_count, compute_function, shuffle=shuffle, call_sites=[call_site])
    return writer._from_dataset(context, dataset, partitioner)
