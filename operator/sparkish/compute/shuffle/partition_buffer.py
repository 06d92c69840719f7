"""Distributes pairs over destinations as encoded chunks, and decodes such chunks.

A destination is a reduce partition or a bucket. A chunk of pairs is a flat list of alternating keys and
values.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sparkish.compute.runtime import get_memory_limit
from sparkish.compute.shuffle.partitioner import Assigner
from sparkish.compute.sizing.batches import PairBatch
from sparkish.compute.sizing.estimator import estimate_total_size, extrapolate_size
from sparkish.compute.spill import decode_batches, encode_batch

# With fewer rows, the overhead of a chunk exceeds the cost of pickling it. More would not fit the CPU cache.
_ROWS_PER_CHUNK = 128
_MIN_ROWS_PER_FLUSH = 4096
# `decode_pair_batches` joins chunks until their pickles have this length.
_MIN_BATCH_PICKLE_BYTES = 32 << 10
# A sampled estimate is accepted if its ratio to the pickle's length is in this range, as for small values. A
# large row lengthens the pickle if it is not in the sample, and inflates the estimate if it is.
_MIN_EXPANSION, _MAX_EXPANSION = 4, 32
# A batch is sampled only if the mean pickle length of its items is below this.
_MAX_SAMPLED_ITEM_BYTES = 256


class PartitionBuffer:
    """Buffers items for each destination, and writes them as chunks at a row or memory limit.

    For speed, the caller appends to `items_by_destination` directly, and then calls `record_added_rows`.
    """

    def __init__(self, destination_count: int, write_chunk: Callable[[int, bytes], None]) -> None:
        self.destination_count = destination_count
        self.items_by_destination: dict[int, list[Any]] = {}
        self._write_chunk = write_chunk
        self._max_row_count = max(_MIN_ROWS_PER_FLUSH, _ROWS_PER_CHUNK * destination_count)
        self._max_bytes = get_memory_limit() // 8
        self._row_count = self._size_bytes = 0
        self._is_plain = True

    def record_added_rows(self, row_count: int, size_bytes: int, is_plain: bool) -> None:
        """Account for rows that were appended, and flush the buffer if it has reached a limit."""
        self._is_plain &= is_plain
        self._row_count += row_count
        self._size_bytes += size_bytes
        if self._row_count >= self._max_row_count or self._size_bytes >= self._max_bytes:
            self.flush()

    def flush(self) -> None:
        for destination, items in self.items_by_destination.items():
            for chunk in encode_batch(items, self._is_plain):
                self._write_chunk(destination, chunk)
        self.items_by_destination.clear()
        self._is_plain = True
        self._row_count = self._size_bytes = 0


def scatter_pairs(batches: Iterable[PairBatch], assign: Assigner, buffer: PartitionBuffer) -> None:
    """Write each pair of `batches` through `buffer` to the destination that `assign` selects."""
    items_by_destination, destination_count = buffer.items_by_destination, buffer.destination_count
    # The same lists as in `items_by_destination`, since indexing a list is faster than a dict lookup.
    item_lists: list[list[Any] | None] = [None] * destination_count
    for keys, values, size_bytes, is_plain in batches:
        for number, key, value in zip(assign(keys), keys, values, strict=True):
            items = item_lists[number % destination_count]
            if items is None:
                destination = number % destination_count
                items = item_lists[destination] = items_by_destination[destination] = []
            items.append(key)
            items.append(value)
        buffer.record_added_rows(len(keys), size_bytes, is_plain)
        if not items_by_destination:  # The buffer was flushed.
            item_lists = [None] * destination_count
    buffer.flush()


def decode_pair_batches(chunks: Iterable[bytes]) -> Iterator[PairBatch]:
    """Yield the pairs of `chunks`. Small chunks are joined, since measuring a batch has a fixed cost."""
    items: list[Any] = []
    pickle_length = 0
    for chunk_items, chunk_length in decode_batches(chunks):
        items += chunk_items
        pickle_length += chunk_length
        if pickle_length >= _MIN_BATCH_PICKLE_BYTES:
            yield _build_pair_batch(items, pickle_length)
            items, pickle_length = [], 0
    if items:
        yield _build_pair_batch(items, pickle_length)


def _build_pair_batch(items: list[Any], pickle_length: int) -> PairBatch:
    """Return a batch of the alternating keys and values in `items`, with an estimate of its size."""
    keys, values = items[::2], items[1::2]
    may_be_small = pickle_length < _MAX_SAMPLED_ITEM_BYTES * len(items)
    size_bytes = extrapolate_size(keys) + extrapolate_size(values) if may_be_small else 0
    if not _MIN_EXPANSION * pickle_length <= size_bytes <= _MAX_EXPANSION * pickle_length:
        size_bytes = estimate_total_size(keys) + estimate_total_size(values)
    return PairBatch(keys, values, max(size_bytes, pickle_length))
