"""Groups a task's rows by their partition values, in bounded memory.

A sort would do the same, and take several times as long as encoding the rows. Here each chunk of the input is
grouped on its own and spilled, and a partition's rows are then read back from all chunks in order.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from sparkish.compute.runtime import get_current_task
from sparkish.sql.execution.connection import BATCH_ROWS

PartitionValues = tuple[str | None, ...]
_Group = tuple[PartitionValues, pa.RecordBatch]

_CHUNK_BYTES = 16 << 20


def group_by_partition(batches: Iterator[pa.RecordBatch], key_count: int) -> Iterator[_Group]:
    """Yield the strings in the first `key_count` columns, with batches of the other columns.

    The batches of a partition are consecutive, and keep the order of its rows.
    """
    if not key_count:
        yield from (((), batch) for batch in batches)
        return
    for values, batch in _group_chunks(_read_chunks(batches), key_count):
        yield from ((values, batch.slice(start, BATCH_ROWS)) for start in range(0, len(batch), BATCH_ROWS))


def _read_chunks(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, bool]]:
    """Yield concatenations of `batches`, each with whether it is known to be the last."""
    pending: list[pa.RecordBatch] = []
    byte_count = 0
    for batch in filter(len, batches):
        pending.append(batch)
        byte_count += batch.nbytes
        if byte_count >= _CHUNK_BYTES:
            chunk, pending, byte_count = pa.concat_batches(pending), [], 0
            yield chunk, False
    if pending:
        yield pa.concat_batches(pending), True


def _group_chunks(chunks: Iterator[tuple[pa.RecordBatch, bool]], key_count: int) -> Iterator[_Group]:
    # The offsets and sizes in `spill_file`.
    blocks: dict[PartitionValues, list[tuple[int, int]]] = defaultdict(list)
    last_groups: dict[PartitionValues, pa.RecordBatch] = {}
    spill_file: BinaryIO | None = None
    try:
        for chunk, is_last in chunks:
            if is_last:
                last_groups = dict(_split_chunk(chunk, key_count))
                continue
            spill_file = spill_file or get_current_task().create_spill_file()
            for values, batch in _split_chunk(chunk, key_count):
                schema, offset = batch.schema, spill_file.tell()
                blocks[values].append((offset, spill_file.write(batch.serialize())))
        for values in dict.fromkeys([*blocks, *last_groups]):
            for offset, size in blocks[values]:
                assert spill_file
                spill_file.seek(offset)
                yield values, pa.ipc.read_record_batch(pa.py_buffer(spill_file.read(size)), schema)
            if values in last_groups:
                yield values, last_groups[values]
    finally:
        if spill_file:
            spill_file.close()


def _split_chunk(chunk: pa.RecordBatch, key_count: int) -> Iterator[_Group]:
    """Yield one batch for each partition of `chunk`."""
    group_ids = _encode_values(chunk.column(0))
    for column in chunk.columns[1:key_count]:
        value_ids = _encode_values(column)
        # This multiplies by the number of values without a Python scalar, which would import pandas.
        first_ids = pc.add(pc.multiply(group_ids, pc.max(value_ids)), group_ids)
        group_ids = _encode_values(pc.add(first_ids, value_ids))
    row_counts = pc.value_counts(group_ids).field("counts").to_pylist()
    if len(pc.run_end_encode(group_ids).run_ends) > len(row_counts):
        chunk = chunk.take(pc.sort_indices(group_ids))
    keys, rows = chunk.columns[:key_count], chunk.select(range(key_count, chunk.num_columns))
    for start, end in itertools.pairwise(itertools.accumulate(row_counts, initial=0)):
        yield tuple(key[start].as_py() for key in keys), rows.slice(start, end - start)


def _encode_values(values: pa.Array) -> pa.Array:
    """Number the distinct values, including null, in the order in which they first occur."""
    return values.dictionary_encode(null_encoding="encode").indices.cast(pa.int64())
