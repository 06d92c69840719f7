"""Encodes batches of rows as bytes, for shuffle blocks, cached blocks, spill files and task results.

A row is *plain* if it consists only of scalars and tuples. Plain rows are pickled without a memo.
"""

import io
import pickle
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NoReturn

import lz4.frame

from sparkish.compute.serialization.pickling import Pickler, Reducers, dumps
from sparkish.compute.sizing.batches import TARGET_BATCH_BYTES, TARGET_BATCH_ROWS, compile_row_reader
from sparkish.compute.sizing.shapes import SCALAR_TYPES, Shape, infer_shape, is_plain_shape
from sparkish.util.gc_pause import pause_gc
from sparkish.util.stop_iteration import guard_stop_iteration

_PLAIN_TYPES = SCALAR_TYPES | {tuple}
_MIN_COMPRESSED_BYTES = 16 * 1024
# Without a memo, rows that share one large object would each contain a copy of it.
_MAX_PLAIN_BYTES = 8 * 1024 * 1024
_MAX_PLAIN_DEPTH, _MAX_PLAIN_ITEMS = 8, 1_000_000
# `dump_batch_for_rereading` omits the memo only if the mean size of a row is below this.
_MAX_SMALL_ROW_BYTES = 1024
# `encode_rows` pickles fewer rows than this directly, without a `_LazyBatch`.
_MIN_LAZY_ROWS = 3


class _NotPlainError(Exception):
    """The rows need the memo: their pickle is too large without it, or they contain a class instance."""


class _PlainPickler(pickle.Pickler):
    """Raises `_NotPlainError` for any object that is not of a built-in type."""

    def reducer_override(self, _: Any) -> NoReturn:
        raise _NotPlainError


class _BoundedSink(list[bytes]):
    """A file that collects writes, and raises `_NotPlainError` above `_MAX_PLAIN_BYTES`."""

    size_bytes = 0

    def write(self, data: bytes) -> None:
        self.size_bytes += len(data)
        if self.size_bytes > _MAX_PLAIN_BYTES:
            raise _NotPlainError
        self.append(data)


def _are_plain(values: Sequence[Any]) -> bool:
    """Return whether all `values` are plain. Return False if they exceed the depth or item limit."""
    for _ in range(_MAX_PLAIN_DEPTH):
        value_types = set(map(type, values))
        if tuple not in value_types or not value_types <= _PLAIN_TYPES:
            return value_types <= _PLAIN_TYPES
        tuples = values if len(value_types) == 1 else [value for value in values if type(value) is tuple]
        values = list(islice(chain.from_iterable(tuples), _MAX_PLAIN_ITEMS))
        if len(values) == _MAX_PLAIN_ITEMS:
            break
    return False


def encode_plain_rows(rows: Sequence[Any], is_plain: bool = False) -> bytes | None:
    """Return the pickle of `rows` without a memo, or None if they are not plain.

    Such a pickle loads faster, and its bytes do not depend on which values are the same object. `is_plain`
    means that the caller has already checked the types.
    """
    if not (is_plain or _are_plain(rows)):
        return None
    sink = _BoundedSink()
    pickler = _PlainPickler(sink, pickle.HIGHEST_PROTOCOL)
    pickler.fast = True
    try:
        pickler.dump(rows)
    except _NotPlainError:
        return None
    return b"".join(sink)


def _transpose_rows(rows: list[Any], shape: Shape) -> tuple[Any, ...]:
    """Return the columns of `rows`, which are tuples of `shape`. A column of floats is packed into bytes."""
    return tuple(
        array("d", column).tobytes() if field_shape is float else column
        for field_shape, column in zip(shape[1:], zip(*rows, strict=True), strict=True)
    )


def iterate_batch(batch: list[Any] | tuple[Any, ...]) -> Iterable[Any]:
    """Return the rows of an unpickled `batch`, which is a list of rows or a tuple of columns.

    A row of columns is allocated only when it is read, so it reuses the memory of the previous one, and the
    garbage collector never traverses it.
    """
    if type(batch) is list:
        return batch
    return zip(*[array("d", column) if type(column) is bytes else column for column in batch], strict=True)


def compress_chunk(encoded: bytes) -> bytes:
    """Return `encoded` as an LZ4 frame, or unchanged if it is short or incompressible."""
    if len(encoded) < _MIN_COMPRESSED_BYTES:
        return encoded
    return min(encoded, lz4.frame.compress(encoded), key=len)


def decompress_chunk(chunk: bytes) -> bytes:
    """Reverse `compress_chunk`. The first byte distinguishes a pickle from an LZ4 frame."""
    return chunk if chunk[0] == pickle.PROTO[0] else lz4.frame.decompress(chunk)


class _LazyBatch:
    """Pickles as a list of the next rows, which the pickler reads one at a time until `end` is called."""

    def __init__(self, first_row: Any, rows: Iterator[Any]) -> None:
        self._first_row = first_row
        # One reference to the iterator for each further row. Clearing the list ends the batch.
        self._sources = [rows] * (TARGET_BATCH_ROWS - 1)
        self.end = self._sources.clear

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ([self._first_row],), None, map(next, self._sources)


class _BatchSink:
    """A file that forwards writes, and ends `batch` once `capacity_bytes` have been written.

    `BatchPickler` sets both fields for each batch.
    """

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self.batch: _LazyBatch | None = None
        self.capacity_bytes = 0

    def write(self, data: bytes) -> None:
        self._write(data)
        self.capacity_bytes -= memoryview(data).nbytes
        if self.batch and self.capacity_bytes <= 0:
            self.batch.end()


class BatchPickler:
    """Pickles a stream of rows as lists that are bounded by their encoded length, so no row is measured.

    The lists share a memo, which keeps their rows alive until `clear_memo` is called.
    """

    def __init__(self, write: Callable[[bytes], object], reducers: Reducers | None = None) -> None:
        self._sink = _BatchSink(write)
        self._pickler = Pickler(self._sink, reducers)
        self.dump, self.clear_memo = self._pickler.dump, self._pickler.clear_memo

    def dump_batch(self, first_row: Any, rows: Iterator[Any]) -> None:
        """Write one list that contains `first_row` and as many of `rows` as fit in a batch."""
        self._sink.batch, self._sink.capacity_bytes = _LazyBatch(first_row, rows), TARGET_BATCH_BYTES
        # cloudpickle's `dump` would turn a RecursionError from the code that yields `rows` into a
        # PicklingError.
        pickle.Pickler.dump(self._pickler, self._sink.batch)
        self._sink.batch = None

    def dump_batch_for_rereading(
        self, first_row: Any, rows: Iterator[Any], allows_columns: bool = False
    ) -> None:
        """Like `dump_batch`, but spend time to detect small plain rows, whose pickle loads faster.

        With `allows_columns`, tuples of one shape are written as columns, which `iterate_batch` reads.
        """
        shape = infer_shape(first_row)
        if not is_plain_shape(shape):
            self.dump_batch(first_row, rows)
            return
        batch, size_bytes, is_plain, has_shape = compile_row_reader(shape, True)(first_row, rows)
        if size_bytes < _MAX_SMALL_ROW_BYTES * len(batch):
            is_columnar = allows_columns and has_shape and type(shape) is tuple
            if encoded := encode_plain_rows(
                _transpose_rows(batch, shape) if is_columnar else batch, is_plain
            ):
                self._sink.write(encoded)
                return
        self.dump(batch)


def encode_rows(rows: Iterable[Any]) -> bytes:
    """Return any number of rows as concatenated pickles of lists, or empty bytes if there are no rows."""
    iterator = iter(rows)
    # A lazy batch has a fixed cost, which is significant for a task that returns one or two rows.
    is_short_list = type(rows) is list and len(rows) <= TARGET_BATCH_ROWS
    first_rows = list(iterator if is_short_list else islice(iterator, _MIN_LAZY_ROWS))
    if is_short_list or len(first_rows) < _MIN_LAZY_ROWS:
        return dumps(first_rows) if first_rows else b""
    buffer = io.BytesIO()
    pickler = BatchPickler(buffer.write)
    iterator = chain(first_rows, iterator)
    # Most small results are plain, and those avoid the lazy batch too.
    pickler.dump_batch_for_rereading(next(iterator), iterator)
    for first_row in iterator:
        pickler.clear_memo()
        pickler.dump_batch(first_row, iterator)
    return buffer.getvalue()


@guard_stop_iteration
def decode_rows(encoded: bytes) -> list[Any]:
    """Return the rows that `encode_rows` encoded."""
    rows: list[Any] = []
    stream = io.BytesIO(encoded)
    with pause_gc():
        while stream.tell() < len(encoded):
            rows += pickle.load(stream)
    return rows
