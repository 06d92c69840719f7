"""Spills rows to disk when they do not fit in a task's memory, and encodes rows as the chunks of a block.

`SpilledRows` can be part of another row, as the values of a large group are. `encode_batch` and
`decode_batches` then copy them from disk to disk, as attachments that precede the chunk with that row.
"""

import io
import pickle
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, Self

from sparkish.compute.runtime import get_current_task, get_memory_limit
from sparkish.compute.serialization.codec import (
    BatchPickler,
    compress_chunk,
    decompress_chunk,
    encode_plain_rows,
    iterate_batch,
)
from sparkish.compute.serialization.pickling import dumps
from sparkish.compute.sizing.batches import split_into_batches, split_into_checked_batches
from sparkish.util.gc_pause import pause_gc

# The offset and length of a chunk in a spill file.
Extent = tuple[int, int]

# The first byte of a chunk that starts an attachment, and of one that continues it. No pickle and no LZ4
# frame starts with either.
_ATTACHMENT_START, _ATTACHMENT_DATA = b"N", b"A"
# For a pickle of at least this length, pausing the garbage collector saves more time than it costs.
_MIN_GC_PAUSE_BYTES = 1024


class SpillFile:
    """An append-only scratch file of chunks, which are read by extent. It is created by the first write."""

    _file: BinaryIO | None = None
    _end_offset = 0

    def write(self, chunk: bytes) -> Extent:
        if self._file is None:
            self._file = get_current_task().create_spill_file()
        self._file.seek(self._end_offset)
        self._file.write(chunk)
        self._end_offset += len(chunk)
        return self._end_offset - len(chunk), len(chunk)

    def read(self, extents: Iterable[Extent]) -> Iterator[bytes]:
        for offset, length in extents:
            assert self._file is not None
            self._file.seek(offset)
            yield _check_length(self._file.read(length), offset, length)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    __del__ = close


def _check_length(chunk: bytes, offset: int, length: int) -> bytes:
    if len(chunk) != length:
        raise OSError(f"A spill file is truncated: read {len(chunk)} of {length} bytes at offset {offset}.")
    return chunk


class SpilledRows:
    """An append-only sequence of rows in a spill file, which can be iterated any number of times."""

    def __init__(self, file: SpillFile, rows: Iterable[Any] = ()) -> None:
        self._file = file
        self._extents: list[Extent] = []
        self._row_count = 0
        # The estimated memory that the rows would use.
        self.size_bytes = 0
        # The estimated size of the largest batch, which is what a reader has in memory at a time.
        self.max_batch_bytes = 0
        self.extend(rows)

    @classmethod
    def from_extents(cls, file: SpillFile, extents: list[Extent], row_count: int, size_bytes: int) -> Self:
        """Return a sequence of rows whose chunks are already in `file`."""
        spilled_rows = cls(file)
        spilled_rows._extents = extents
        spilled_rows._row_count, spilled_rows.size_bytes = row_count, size_bytes
        return spilled_rows

    def extend(self, rows: Iterable[Any]) -> None:
        for batch, size_bytes, is_plain in split_into_checked_batches(rows):
            self._extents += map(self._file.write, encode_batch(batch, is_plain))
            self.max_batch_bytes = max(self.max_batch_bytes, size_bytes)
            self._row_count += len(batch)
            self.size_bytes += size_bytes

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.read_batches())

    def read_batches(self) -> Iterator[list[Any]]:
        return (rows for rows, _ in decode_batches(self.read_chunks()))

    def read_chunks(self) -> Iterator[bytes]:
        return self._file.read(self._extents)

    def __len__(self) -> int:
        return self._row_count

    def __sizeof__(self) -> int:
        return 200 + 120 * len(self._extents)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the rows as a list, as a task's result needs: the file is closed when the task ends."""
        return list, (), None, iter(self)


def materialize_rows(rows: Iterable[Any]) -> list[Any] | SpilledRows:
    """Return `rows` in a form that can be iterated repeatedly: a list if they fit in memory."""
    rows = iter(rows)
    buffered_rows: list[Any] = []
    capacity_bytes = get_memory_limit() // 2
    for batch, size_bytes in split_into_batches(rows):
        buffered_rows += batch
        capacity_bytes -= size_bytes
        if capacity_bytes < 0:
            return SpilledRows(SpillFile(), chain(buffered_rows, rows))
    return buffered_rows


class _Attachments(list[SpilledRows]):
    """Collects the `SpilledRows` that the rows of one chunk refer to, while those rows are pickled."""

    def reduce_rows(self, spilled_rows: SpilledRows) -> tuple[Any, ...]:
        """Return a pickle reduction that refers to `spilled_rows` by its index in this list."""
        self.append(spilled_rows)
        return _restore_attachment, (len(self) - 1, len(spilled_rows), spilled_rows.size_bytes)

    def build_chunks(self, encoded: bytes) -> Iterator[bytes]:
        """Yield the chunks of each attachment, and then the chunk for the pickle `encoded`."""
        for spilled_rows in self:
            yield _ATTACHMENT_START
            yield from map(_ATTACHMENT_DATA.__add__, spilled_rows.read_chunks())
        yield compress_chunk(encoded)


def _restore_attachment(
    index: int, row_count: int, size_bytes: int, *, file: SpillFile, extents: Sequence[list[Extent]]
) -> SpilledRows:
    """Return attachment `index`. `_AttachmentUnpickler` supplies the keyword arguments."""
    return SpilledRows.from_extents(file, extents[index], row_count, size_bytes)


class _AttachmentUnpickler(pickle.Unpickler):
    """Unpickles rows whose attachments were copied to `file`. `extents` has one list for each attachment.

    It overrides `find_class`, because `persistent_id` would cost the pickler a Python call for every object.
    """

    def __init__(self, encoded: bytes, file: SpillFile, extents: Sequence[list[Extent]]) -> None:
        super().__init__(io.BytesIO(encoded))
        self._restore_attachment = partial(_restore_attachment, file=file, extents=extents)

    def find_class(self, module: str, name: str) -> Any:
        definition = super().find_class(module, name)
        return self._restore_attachment if definition is _restore_attachment else definition


def encode_batch(rows: list[Any], is_plain: bool = False) -> Iterable[bytes]:
    """Return the chunks of one batch: a single chunk, unless a row contains `SpilledRows`."""
    if encoded := encode_plain_rows(rows, is_plain):
        return [compress_chunk(encoded)]
    attachments = _Attachments()
    return attachments.build_chunks(dumps(rows, {SpilledRows: attachments.reduce_rows}))


def encode_stream(rows: Iterable[Any]) -> Iterator[bytes]:
    """Yield the chunks of any number of rows. Their bytes may depend on which values are the same object."""
    attachments, buffer = _Attachments(), io.BytesIO()
    pickler = BatchPickler(buffer.write, {SpilledRows: attachments.reduce_rows})
    rows = iter(rows)
    for first_row in rows:
        pickler.dump_batch_for_rereading(first_row, rows, allows_columns=True)
        pickler.clear_memo()
        yield from attachments.build_chunks(buffer.getvalue())
        attachments.clear()
        buffer.seek(0)
        buffer.truncate()


def decode_batches(chunks: Iterable[bytes]) -> Iterator[tuple[list[Any], int]]:
    """Yield `(rows, pickle_length)` for each batch in `chunks`. Attachments are copied to a spill file."""
    file = SpillFile()
    # The extents in `file` of each attachment of the next batch.
    extents: list[list[Extent]] = []
    for chunk in chunks:
        if chunk == _ATTACHMENT_START:
            extents.append([])
        elif chunk.startswith(_ATTACHMENT_DATA):
            extents[-1].append(file.write(chunk[1:]))
        else:
            encoded = decompress_chunk(chunk)
            if extents:
                with pause_gc():
                    rows = _AttachmentUnpickler(encoded, file, extents).load()
                extents = []
            elif len(encoded) < _MIN_GC_PAUSE_BYTES:
                rows = pickle.loads(encoded)
            else:
                with pause_gc():
                    rows = pickle.loads(encoded)
            pickle_length = len(encoded)
            del chunk, encoded  # Free both while the generator is suspended: they are as large as the rows.
            yield rows, pickle_length
    if extents:
        raise OSError(f"A block is truncated: it ends with {len(extents)} attachments and no rows.")


def decode_stream(chunks: Iterable[bytes]) -> Iterator[Any]:
    """Return the rows of `chunks`, which come from `encode_stream` or `encode_batch`."""
    return chain.from_iterable(iterate_batch(batch) for batch, _ in decode_batches(chunks))
