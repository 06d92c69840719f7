"""The compute functions of datasets that read the driver's data, or combine whole parent partitions.

Each takes `(task, partition, *input_openers)`, after any arguments that the plan binds with `partial`.
"""

import io
import pickle
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

from sparkish.compute.plan.pipeline import InputOpener, Rows
from sparkish.compute.runtime import TaskRuntime
from sparkish.compute.spill import materialize_rows
from sparkish.errors import MissingCheckpointError
from sparkish.model.reports import TaskMetrics


def read_range(numbers: range, partition_count: int, _: TaskRuntime, partition: int) -> Rows:
    """Return the slice of `numbers` that belongs to `partition`."""
    row_count = len(numbers)
    return numbers[partition * row_count // partition_count : (partition + 1) * row_count // partition_count]


def read_slices(
    data: bytes | str,
    offsets: Sequence[int],
    first_segments: Sequence[int],
    task: TaskRuntime,
    partition: int,
    is_input: bool = True,
) -> Rows:
    """Return a partition of a parallelized collection. `data` is the pickled rows, or their blob's name.

    `data` is read in segments that start at `offsets`. A segment is a sequence of pickled batches that ends
    with a pickled None. `first_segments` has the index of each partition's first segment.
    """

    def read_batches() -> Iterator[Rows]:
        metrics = task.get_metrics() if is_input else TaskMetrics()
        for segment in range(first_segments[partition], first_segments[partition + 1]):
            start, end = offsets[segment], offsets[segment + 1]
            encoded = data[start:end] if isinstance(data, bytes) else task.read_blob(data, start, end - start)
            metrics.input_bytes += end - start
            # The batches of a segment share a memo.
            unpickler = pickle.Unpickler(io.BytesIO(encoded))
            # Not `iter(load, None)`, which would treat a StopIteration from `__setstate__` as the end.
            while (batch := unpickler.load()) is not None:
                metrics.input_rows += len(batch)
                yield batch

    return chain.from_iterable(read_batches())


def raise_missing_checkpoint_block(_: TaskRuntime, partition: int) -> Rows:
    """The compute function of a local checkpoint, which runs only if its cached block is missing."""
    raise MissingCheckpointError(
        f"Partition {partition} of a local checkpoint is missing: its executor was lost, or the RDD was "
        "unpersisted. It cannot be recomputed. Use checkpoint() for rows that must outlive an executor."
    )


def concatenate_inputs(_: TaskRuntime, partition: int, *inputs: InputOpener) -> Rows:
    return inputs[0]() if len(inputs) == 1 else chain.from_iterable(opener() for opener in inputs)


def compute_cartesian_product(
    _: TaskRuntime, partition: int, open_first: InputOpener, open_second: InputOpener
) -> Rows:
    """Pair each row of the first input with each row of the second, which is materialized."""
    second_rows = materialize_rows(open_second())
    return ((first_row, second_row) for first_row in open_first() for second_row in second_rows)


def zip_inputs(_: TaskRuntime, partition: int, open_first: InputOpener, open_second: InputOpener) -> Rows:
    """Pair the rows of two inputs by position. Raise ValueError if their lengths differ."""
    missing = object()
    for pair in zip_longest(open_first(), open_second(), fillvalue=missing):
        if pair[0] is missing or pair[1] is missing:
            raise ValueError(f"Cannot zip RDDs that have different numbers of rows in partition {partition}.")
        yield pair
