"""Arrow batches through the shuffle: the driver's handle on a map stage's output, and both sides in tasks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from sparkish.compute.runtime import ShuffleWriter, TaskRuntime, get_current_task
from sparkish.model.lineage import ReadRange, is_broadcast
from sparkish.sql.execution.chunks import ChunkEncoder, decode_chunk
from sparkish.sql.execution.partitions import Partition, StreamPartition, TablePartition, conform_batches
from sparkish.sql.types.containers import view_values

if TYPE_CHECKING:
    from sparkish.compute.plan.dataset import ShuffleEdge
    from sparkish.scheduler.interfaces import MapStatistics
    from sparkish.sql.execution.stage import TaskSession

# Rows are buffered until the mean chunk has this size, within the limits below.
_TARGET_CHUNK_BYTES = 256 << 10
_MIN_BUFFER_BYTES, _MAX_BUFFER_BYTES = 2 << 20, 16 << 20
# The fractions of a task's memory budget for buffered rows, of which there are briefly two copies, and for
# an input that is held in memory.
_BUFFER_FRACTION = 1 / 16
_TABLE_FRACTION = 1 / 8
# A larger input is streamed, unless the stage's other tasks read it too.
_MAX_TABLE_BYTES = 8 << 20


class MapOutput:
    """A finished map stage. Its files are deleted once nothing refers to this object or to a plan of it."""

    def __init__(self, edge: ShuffleEdge, schema: pa.Schema, statistics: Sequence[MapStatistics]) -> None:
        self.edge = edge
        self.schema = schema
        self.map_count = len(statistics)
        self.reducer_count = edge.num_reducers
        self.row_count = sum(output.row_count for output in statistics)
        # The uncompressed size of each block, by map partition and then by reducer.
        self.block_bytes = [_estimate_block_bytes(output, edge.num_reducers) for output in statistics]

    def sum_bytes(self, read_range: ReadRange) -> int:
        reducers, maps = read_range
        return sum(sum(self.block_bytes[index][reducers.start : reducers.stop]) for index in maps)


def _estimate_block_bytes(output: MapStatistics, reducer_count: int) -> list[int]:
    """Return the sizes of the blocks before compression, assuming that they compress equally well."""
    sizes = output.list_block_sizes(reducer_count)
    stored_bytes = sum(sizes) or 1
    return [size * output.uncompressed_bytes // stored_bytes for size in sizes]


def write_shuffle(
    shuffle_id: int, reducer_count: int, schema: pa.Schema, compresses: bool, session: TaskSession, sql: str
) -> Iterable[object]:
    """Write the rows of `sql`, which have `schema`. With several reducers, the last column is the index."""
    task = get_current_task()
    writer, encoder = task.create_shuffle_writer(shuffle_id), ChunkEncoder(compresses)
    buffer_bytes = min(reducer_count * _TARGET_CHUNK_BYTES, task.memory_budget * _BUFFER_FRACTION)
    buffer_bytes = max(_MIN_BUFFER_BYTES, min(buffer_bytes, _MAX_BUFFER_BYTES))
    for batch in _merge_batches(conform_batches(session.read_batches(sql), schema), buffer_bytes):
        _write_partitioned(batch, reducer_count, encoder, writer)
        del batch
    writer.commit(encoder.row_count, encoder.uncompressed_bytes)
    return ()


def _merge_batches(batches: Iterable[pa.RecordBatch], min_bytes: float) -> Iterator[pa.RecordBatch]:
    """Concatenate consecutive `batches` until they have `min_bytes`."""
    pending: list[pa.RecordBatch] = []
    pending_bytes = 0

    def take_pending() -> pa.RecordBatch:
        merged = pending[0] if len(pending) == 1 else pa.concat_batches(pending)
        pending.clear()
        return merged

    for batch in filter(len, batches):
        pending.append(batch)
        pending_bytes += batch.get_total_buffer_size()
        if pending_bytes >= min_bytes:
            pending_bytes = 0
            yield take_pending()
    if pending:
        yield take_pending()


def _write_partitioned(
    batch: pa.RecordBatch, reducer_count: int, encoder: ChunkEncoder, writer: ShuffleWriter
) -> None:
    """Write one chunk for each reducer that has rows in `batch`. Rows keep their order."""
    if reducer_count == 1:
        row_indexes, row_counts = np.arange(batch.num_rows), [batch.num_rows]
    else:
        column, batch = batch.column(batch.num_columns - 1), batch.remove_column(batch.num_columns - 1)
        reducers = view_values(column, "int32")
        if column.null_count or reducers.min() < 0 or reducers.max() >= reducer_count:
            raise ValueError(f"A row's reducer index is null or outside the range 0 to {reducer_count - 1}.")
        # NumPy sorts integers of up to 16 bits in linear time.
        row_indexes = reducers.astype(np.min_scalar_type(reducer_count - 1)).argsort(kind="stable")
        row_counts = np.bincount(reducers).tolist()
    # Also for one reducer: DuckDB leaves stale bytes in null slots, which would change a retry's checksum.
    rows = batch.take(pa.Array.from_buffers(pa.int64(), len(row_indexes), [None, pa.py_buffer(row_indexes)]))
    offset = 0
    for reducer, row_count in enumerate(row_counts):
        if row_count:
            writer.write(reducer, encoder.encode_batch(rows.slice(offset, row_count)))
            offset += row_count


class ShuffleRangeReader:
    """The compute function of a `ShuffleInput`. A worker keeps one instance for its tasks of a stage attempt.

    The rows of a broadcast are therefore fetched once per worker.
    """

    def __init__(self, map_output: MapOutput, ranges: Sequence[ReadRange]) -> None:
        self._shuffle_id = map_output.edge.shuffle_id
        self._schema = map_output.schema
        self._ranges = ranges
        self._bytes_by_range = {read_range: map_output.sum_bytes(read_range) for read_range in set(ranges)}
        self._broadcast_table: pa.Table | None = None

    def __call__(self, task: TaskRuntime, index: int) -> list[Partition]:
        read_range = self._ranges[index]
        is_shared = is_broadcast(self._ranges) and read_range == self._ranges[0]
        if is_shared and self._broadcast_table is not None:
            return [TablePartition(self._broadcast_table)]
        chunks = task.read_shuffle_range(self._shuffle_id, *read_range)
        batches = (decode_chunk(chunk, self._schema) for chunk in chunks)
        byte_count = self._bytes_by_range[read_range]
        if byte_count > task.memory_budget * _TABLE_FRACTION or (
            byte_count > _MAX_TABLE_BYTES and not is_shared
        ):
            return [StreamPartition(batches, self._schema)]
        table = pa.Table.from_batches(list(batches), self._schema)
        if is_shared:
            self._broadcast_table = table
        return [TablePartition(table)]
