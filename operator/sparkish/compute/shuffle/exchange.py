"""Writes and reads shuffles: pairs are partitioned by key, and arbitrary rows round-robin.

The `write_` functions are the last operation of a map stage. The `read_` functions, with `shuffle_id` bound,
are the compute functions of shuffled datasets.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from sparkish.compute.plan.pipeline import Rows
from sparkish.compute.runtime import TaskRuntime, get_current_task
from sparkish.compute.shuffle.bucketing import Bucketing
from sparkish.compute.shuffle.partition_buffer import PartitionBuffer, decode_pair_batches, scatter_pairs
from sparkish.compute.shuffle.partitioner import build_assigner
from sparkish.compute.sizing.batches import PairBatch, split_into_checked_batches
from sparkish.compute.spill import decode_stream


def write_pair_batches(
    batches: Iterable[PairBatch],
    shuffle_id: int,
    reducer_count: int,
    partition_function: Callable[[Any], int],
    bucketing: Bucketing | None = None,
) -> Rows:
    """Write each pair to reducer `partition_function(key) % reducer_count`, and commit the map output."""
    writer = get_current_task().create_shuffle_writer(shuffle_id)
    batches = iter(batches)
    unsplit_batches = bucketing.take_unsplit_batches(batches) if bucketing else batches
    scatter_pairs(
        unsplit_batches,
        build_assigner(reducer_count, partition_function),
        PartitionBuffer(reducer_count, writer.write),
    )
    if bucketing:
        bucketing.write_buckets(batches, writer.write)
    writer.commit()
    return ()


def read_pair_batches(shuffle_id: int, task: TaskRuntime, partition: int) -> Iterator[PairBatch]:
    return decode_pair_batches(task.read_shuffle(shuffle_id, partition))


def flatten_pair_batches(batches: Iterable[PairBatch]) -> Iterator[tuple[Any, Any]]:
    return chain.from_iterable(zip(batch.keys, batch.values, strict=True) for batch in batches)


def write_round_robin(
    partition: int, rows: Rows, shuffle_id: int, reducer_count: int, map_count: int
) -> Rows:
    """Write `rows` to the reducers in rotation, and commit the map output.

    The `map_count` map tasks start at evenly spaced reducers, so that short partitions are balanced too.
    """
    writer = get_current_task().create_shuffle_writer(shuffle_id)
    buffer = PartitionBuffer(reducer_count, writer.write)
    next_reducer = partition * reducer_count // map_count if map_count < reducer_count else partition
    for batch, size_bytes, is_plain in split_into_checked_batches(rows):
        for offset in range(min(reducer_count, len(batch))):
            buffer.items_by_destination.setdefault((next_reducer + offset) % reducer_count, []).extend(
                batch[offset::reducer_count]
            )
        next_reducer += len(batch)
        buffer.record_added_rows(len(batch), size_bytes, is_plain)
    buffer.flush()
    writer.commit()
    return ()


def read_chunks(shuffle_id: int, task: TaskRuntime, partition: int) -> Iterator[bytes]:
    """Return the partition's chunks without decoding them, for `Bucketing.read_buckets`."""
    return task.read_shuffle(shuffle_id, partition)


def read_rows(shuffle_id: int, task: TaskRuntime, partition: int) -> Rows:
    """Return the partition's rows from a shuffle that `write_round_robin` wrote."""
    return decode_stream(task.read_shuffle(shuffle_id, partition))
