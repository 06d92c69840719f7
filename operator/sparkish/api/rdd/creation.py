"""Creates source RDDs from ranges and from collections in the driver."""

from __future__ import annotations

import io
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

from sparkish.api.rdd.planning import (
    MAX_INLINE_BYTES,
    Blob,
    build_compute_function,
    get_call_site,
    validate_partition_count,
)
from sparkish.api.rdd.rdd import RDD
from sparkish.compute.operators import compute_functions
from sparkish.compute.plan.dataset import Dataset
from sparkish.compute.runtime import TaskRuntime
from sparkish.compute.serialization.closures import track_references
from sparkish.compute.serialization.codec import BatchPickler
from sparkish.util.scratch_file import create_scratch_file

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext

T = TypeVar("T")
# For each partition, the names of its preferred nodes or zones.
PreferredLocations = Sequence[Sequence[str]]

# A task fetches its rows one chunk at a time.
_CHUNK_BYTES = 2 * 1024 * 1024
_MAX_SLICING_BATCH_ROWS = 1024


def create_empty_rdd(context: SparkContext) -> RDD[Any]:
    """Return an RDD with no partitions."""
    return _create_source_rdd(context, partial(compute_functions.read_range, range(0), 1), 0)


def parallelize_collection(context: SparkContext, collection: Iterable[T], slice_count: int | None) -> RDD[T]:
    """Split `collection` into `slice_count` contiguous partitions. A `range` is not materialized."""
    partition_count = validate_partition_count(
        context.defaultParallelism if slice_count is None else int(slice_count)
    )
    if isinstance(collection, range):
        read_partition = partial(compute_functions.read_range, collection, partition_count)
        return _create_source_rdd(context, read_partition, partition_count)
    rows = collection if type(collection) is list else list(collection)
    # PySpark assigns whole batches of rows to partitions, and programs can observe the boundaries.
    batch_size = max(1, min(len(rows) // partition_count, _MAX_SLICING_BATCH_ROWS))
    batch_count = -(-len(rows) // batch_size)
    starts = [index * batch_count // partition_count * batch_size for index in range(partition_count + 1)]
    slices = (rows[starts[index] : starts[index + 1]] for index in range(partition_count))
    return create_rdd_from_slices(context, slices)


def parallelize_with_locations(context: SparkContext, items: Iterable[tuple[T, Iterable[str]]]) -> RDD[T]:
    """Return one partition per `(row, locations)` item, which prefers those nodes or zones."""
    slices, preferred_locations = [], []
    for row, locations in items:
        slices.append([row])
        preferred_locations.append([locations] if isinstance(locations, str) else list(locations))
        if not all(isinstance(location, str) for location in preferred_locations[-1]):
            raise TypeError(
                f"An item's preferred locations must be names of nodes or zones, not {locations!r}."
            )
    return create_rdd_from_slices(context, slices, preferred_locations)


def _create_source_rdd(
    context: SparkContext,
    read_partition: Callable[[TaskRuntime, int], Iterable[T]],
    partition_count: int,
    preferred_locations: PreferredLocations | None = None,
    references: Sequence[object] = (),
    is_user_call: bool = True,
) -> RDD[T]:
    """Return an RDD without parents that keeps `references` alive.

    A worker unpickles `read_partition` once, and its tasks share that object. Stages list the call
    site only if `is_user_call`.
    """
    function = build_compute_function(context, read_partition, references=references)
    call_site = get_call_site()
    dataset = Dataset(
        call_site,
        partition_count,
        function,
        preferred_locations=preferred_locations,
        call_sites=[call_site] if is_user_call else (),
    )
    return RDD._from_dataset(context, dataset)


def create_rdd_from_slices(
    context: SparkContext,
    slices: Iterable[list[T]],
    preferred_locations: PreferredLocations | None = None,
    is_input: bool = True,
) -> RDD[T]:
    """Return one partition per slice. The rows are pickled at once, so later mutations have no effect.

    Without `is_input`, the rows only describe what a task reads, and its input counters exclude them.
    """
    buffer = _SpooledBlob(context)
    # The byte offset of each chunk, and the index of each partition's first chunk. Both have an end marker.
    chunk_offsets, first_chunk_indexes = array("q", [0]), array("q", [0])
    with closing(buffer), track_references(lambda: "A row of this collection") as references:
        for rows in slices:
            remaining_rows = iter(rows)
            for first_row in remaining_rows:
                _write_chunk(buffer, first_row, remaining_rows)
                chunk_offsets.append(buffer.size_bytes)
            first_chunk_indexes.append(len(chunk_offsets) - 1)
        data_or_blob_name = buffer.blob.name if buffer.blob else buffer.memory.getvalue()
    read_partition = partial(
        compute_functions.read_slices,
        data_or_blob_name,
        chunk_offsets,
        first_chunk_indexes,
        is_input=is_input,
    )
    partition_count = len(first_chunk_indexes) - 1
    return _create_source_rdd(
        context, read_partition, partition_count, preferred_locations, [buffer.blob, *references], is_input
    )


def _write_chunk(buffer: _SpooledBlob, first_row: Any, rows: Iterator[Any]) -> None:
    """Pickle `first_row`, and then `rows` until about `_CHUNK_BYTES` more have been written.

    One pickler writes the chunk, so a large object that rows share, such as the data of a parameter sweep, is
    written once per chunk.
    """
    pickler = BatchPickler(buffer.write)
    pickler.dump_batch_for_rereading(first_row, rows)
    max_size_bytes = buffer.size_bytes + _CHUNK_BYTES
    for row in rows:
        pickler.dump_batch_for_rereading(row, rows)
        if buffer.size_bytes >= max_size_bytes:
            break
    pickler.dump(None)


class _SpooledBlob:
    """A write buffer whose data is in `memory` while it is small enough to inline, and then in `blob`."""

    def __init__(self, context: SparkContext) -> None:
        self._context = context
        self.memory = io.BytesIO()
        self._file: BinaryIO = self.memory
        self.blob: Blob | None = None
        self.size_bytes = 0

    def write(self, data: bytes) -> None:
        self.size_bytes += memoryview(data).nbytes
        if self.blob is None and self.size_bytes > MAX_INLINE_BYTES // 2:
            self.blob = Blob(self._context)
            self._file = create_scratch_file(self.blob.path)
            self._file.write(self.memory.getvalue())
        self._file.write(data)

    def close(self) -> None:
        self._file.close()
