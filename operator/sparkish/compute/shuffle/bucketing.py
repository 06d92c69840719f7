"""Splits the pairs of one reduce partition by key into buckets, which are processed one at a time.

In a large shuffle the map tasks do the split, which costs them little (`Bucketing`). A reducer stores the
chunks as bytes, and groups, merges or sorts one bucket at a time, so that its rows fit in the CPU cache and
usually in memory. An operator that still exceeds its memory limit splits its input again on disk
(`spill_by_key`).
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any, NamedTuple, Self

from sparkish.compute.plan.pipeline import Rows
from sparkish.compute.runtime import get_current_task, get_memory_limit
from sparkish.compute.shuffle.hashing import portable_hash
from sparkish.compute.shuffle.partition_buffer import PartitionBuffer, decode_pair_batches, scatter_pairs
from sparkish.compute.shuffle.partitioner import (
    Assigner,
    KeyHashCache,
    RangePartitionFunction,
    build_assigner,
)
from sparkish.compute.sizing.batches import PairBatch
from sparkish.compute.spill import Extent, SpillFile

SPILL_BUCKET_COUNT = 64
# Keys that are still in one bucket after this many splits have equal hashes.
MAX_SPILL_LEVEL = 4
# Up to this estimated input, a reducer returns keys in order of first occurrence, as local PySpark does.
_UNSPLIT_BYTES = 96 << 20
_MAX_HASH_BUCKETS_PER_REDUCER = 32
_SORT_ROWS_PER_BUCKET = 24_000
# For all reducers together, since a map task buffers a chunk for each bucket.
_MAX_TOTAL_BUCKETS = 256
# The first byte of a chunk that belongs to one bucket, and of no other chunk. The second is the bucket.
_BUCKET_PREFIX = b"B"


class Buckets:
    """Stores pairs as encoded chunks, by bucket. Each bucket is read once, after all pairs are added."""

    def __init__(self, bucket_count: int, assign: Assigner, capacity_bytes: int = 0) -> None:
        """The first `capacity_bytes` stay in memory, and the rest is written to a spill file."""
        self._bucket_count = bucket_count
        self._assign = assign
        self._capacity_bytes = capacity_bytes
        self._file = SpillFile()
        self._memory_chunks: defaultdict[int, list[bytes]] = defaultdict(list)
        self._extents: defaultdict[int, list[Extent]] = defaultdict(list)

    def add_pairs(self, batches: Iterable[PairBatch]) -> None:
        scatter_pairs(batches, self._assign, PartitionBuffer(self._bucket_count, self.add_chunk))

    def add_chunk(self, bucket: int, chunk: bytes) -> None:
        self._capacity_bytes -= len(chunk)
        if self._capacity_bytes >= 0:
            self._memory_chunks[bucket].append(chunk)
        else:
            self._extents[bucket].append(self._file.write(chunk))

    def drain_bucket(self, bucket: int) -> Iterator[PairBatch]:
        """Return the pairs of `bucket` in insertion order, and remove them from this object."""
        return decode_pair_batches(
            chain(self._memory_chunks.pop(bucket, ()), self._file.read(self._extents.pop(bucket, ())))
        )

    def close(self) -> None:
        self._file.close()


def spill_by_key(batches: Iterable[PairBatch], level: int) -> Buckets:
    """Write `batches` to disk in `SPILL_BUCKET_COUNT` buckets, by the hash of each key.

    Each `level` uses different hash bits, so a bucket that is still too large can be split again.
    """
    hash_cache = KeyHashCache()

    def assign_buckets(keys: list[Any]) -> list[int]:
        # The low bits of these hashes selected the partition, and so hardly vary within it.
        return [
            (hash((key_hash, level)) >> 24 + 6 * level) % SPILL_BUCKET_COUNT
            for key_hash in hash_cache.hash_keys(keys)
        ]

    buckets = Buckets(SPILL_BUCKET_COUNT, assign_buckets)
    buckets.add_pairs(batches)
    hash_cache.clear()
    return buckets


def count_sort_buckets(reducer_count: int, row_count: int) -> int:
    """Return the number of buckets per reducer for a sort of `row_count` rows."""
    return max(1, min(row_count // _SORT_ROWS_PER_BUCKET, _MAX_TOTAL_BUCKETS) // reducer_count)


class Bucketing(NamedTuple):
    """How the map tasks of one shuffle split each reducer's pairs into buckets.

    A global bucket, from 0 to `reducer_count * buckets_per_reducer`, identifies a reducer and one of its
    buckets.
    """

    reducer_count: int
    buckets_per_reducer: int
    # Its result for a key, modulo the number of global buckets, is the key's global bucket.
    partition_function: Callable[[Any], int]

    @classmethod
    def create_hashed(cls, reducer_count: int) -> Self | None:
        """Return a bucketing by `portable_hash`, or None if a reducer would have only one bucket."""
        buckets_per_reducer = min(_MAX_HASH_BUCKETS_PER_REDUCER, _MAX_TOTAL_BUCKETS // max(reducer_count, 1))
        return cls(reducer_count, buckets_per_reducer, portable_hash) if buckets_per_reducer > 1 else None

    def take_unsplit_batches(self, batches: Iterator[PairBatch]) -> Iterator[PairBatch]:
        """Yield the leading batches that a map task writes without buckets. A sort has none.

        Stop when the estimated input per reducer exceeds `_UNSPLIT_BYTES` or the memory limit, assuming equal
        map outputs.
        """
        if self._is_sort:
            return
        capacity_bytes = (
            min(_UNSPLIT_BYTES, get_memory_limit()) * self.reducer_count // get_current_task().num_partitions
        )
        for batch in batches:
            yield batch
            capacity_bytes -= batch.size_bytes
            if capacity_bytes < 0:
                return

    def write_buckets(self, batches: Iterator[PairBatch], write_chunk: Callable[[int, bytes], None]) -> None:
        """Pass `batches` to `write_chunk(reducer, chunk)`, in chunks that are prefixed with a bucket."""

        def write_prefixed_chunk(global_bucket: int, chunk: bytes) -> None:
            reducer, bucket = self._locate_bucket(global_bucket)
            write_chunk(reducer, _BUCKET_PREFIX + bytes([bucket]) + chunk)

        total_bucket_count = self.reducer_count * self.buckets_per_reducer
        scatter_pairs(
            batches,
            build_assigner(total_bucket_count, self.partition_function),
            PartitionBuffer(total_bucket_count, write_prefixed_chunk),
        )

    def read_buckets(self, inputs: Sequence[Iterable[bytes]]) -> Iterator[Sequence[Iterable[PairBatch]]]:
        """For each bucket in order, yield the pairs of every input. Small inputs form one bucket."""
        capacity_bytes = get_memory_limit() // 4 // len(inputs)
        streams = [(list[bytes](), iter(chunks)) for chunks in inputs]
        if all(
            _buffer_if_small(unread_chunks, buffered_chunks, capacity_bytes)
            for buffered_chunks, unread_chunks in streams
        ):
            yield [decode_pair_batches(_drain_chunks(buffered_chunks)) for buffered_chunks, _ in streams]
            return
        input_buckets = [
            self._fill_buckets(chain(_drain_chunks(buffered_chunks), unread_chunks), capacity_bytes)
            for buffered_chunks, unread_chunks in streams
        ]
        for bucket in range(self.buckets_per_reducer):
            yield [buckets.drain_bucket(bucket) for buckets in input_buckets]
        for buckets in input_buckets:
            buckets.close()

    @property
    def _is_sort(self) -> bool:
        return isinstance(self.partition_function, RangePartitionFunction)

    def _locate_bucket(self, global_bucket: int) -> tuple[int, int]:
        """Return `(reducer, bucket)`, where `reducer` is the one that the shuffle's partitioner selects."""
        if self._is_sort:
            return divmod(global_bucket, self.buckets_per_reducer)
        bucket, reducer = divmod(global_bucket, self.reducer_count)
        return reducer, bucket

    def _fill_buckets(self, chunks: Iterable[bytes], capacity_bytes: int) -> Buckets:
        """Store `chunks` by bucket. Only those that a map task wrote unsplit need to be decoded."""
        total_bucket_count = self.reducer_count * self.buckets_per_reducer
        local_buckets = [self._locate_bucket(global_bucket)[1] for global_bucket in range(total_bucket_count)]
        assign = build_assigner(total_bucket_count, self.partition_function)
        buckets = Buckets(
            self.buckets_per_reducer,
            lambda keys: [
                local_buckets[global_bucket % total_bucket_count] for global_bucket in assign(keys)
            ],
            capacity_bytes,
        )
        for is_bucketed, consecutive_chunks in groupby(chunks, _is_bucket_chunk):
            if is_bucketed:
                for chunk in consecutive_chunks:
                    buckets.add_chunk(chunk[1], chunk[2:])
            else:
                buckets.add_pairs(decode_pair_batches(consecutive_chunks))
        return buckets


def reduce_buckets(
    chunks: Iterable[bytes], bucketing: Bucketing, reduce: Callable[..., Rows], arguments: Sequence[Any]
) -> Rows:
    """Return the concatenated rows of `reduce(batches, *arguments)` for each bucket of `chunks`."""
    return chain.from_iterable(reduce(batches, *arguments) for (batches,) in bucketing.read_buckets([chunks]))


def _buffer_if_small(chunks: Iterator[bytes], buffered_chunks: list[bytes], capacity_bytes: int) -> bool:
    """Move `chunks` to `buffered_chunks`. Return False at a bucket's chunk, or above `capacity_bytes`."""
    for chunk in chunks:
        buffered_chunks.append(chunk)
        capacity_bytes -= len(chunk)
        if capacity_bytes < 0 or _is_bucket_chunk(chunk):
            return False
    return True


def _drain_chunks(chunks: list[bytes]) -> Iterator[bytes]:
    """Yield `chunks` in order and remove each from the list, so that its memory is freed after use."""
    chunks.reverse()
    while chunks:
        yield chunks.pop()


def _is_bucket_chunk(chunk: bytes) -> bool:
    return chunk.startswith(_BUCKET_PREFIX)
