"""The file format of `saveAsPickleFile` and of checkpoints.

A version 2 file consists of:

- a header: the signature and a version byte;
- blocks, each a sequence of pickled lists of rows, called batches;
- an index: the offset of each block and of the end of the last, then the CRC-32 of each block;
- a trailer: the number of offsets, the CRC-32 of the index, and an end marker.

Offsets and their number take 8 bytes and a CRC-32 takes 4, little-endian. A split owns the blocks that start
in it. Version 1 has no CRC-32s, and its end marker is the signature.

A row may contain a list that was spilled to disk, as a large group's values are. Such a list precedes its
batch, as pickled `(index, items)` tuples, and the row refers to it as `load_spilled_list(index)`.
"""

import io
import pickle
import struct
import sys
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, repeat
from operator import length_hint
from typing import Any, BinaryIO, NamedTuple, NoReturn

from cloudpickle.cloudpickle import subimport

from sparkish.compute.runtime import record_input, record_output
from sparkish.compute.serialization.codec import BatchPickler
from sparkish.compute.serialization.pickling import dumps
from sparkish.compute.sizing.batches import split_into_batches, split_into_checked_batches
from sparkish.compute.spill import SpilledRows, SpillFile
from sparkish.errors import CorruptFileError, InputFormatError
from sparkish.settings.storage import MIN_SPLIT_SIZE
from sparkish.storage.formats.pickle_names import PACKAGE_PREFIX, import_stored_module, resolve_stored_name
from sparkish.storage.input_file import InputFile
from sparkish.storage.splits import Partitions, Split, skip_empty_files, split_files

# A block ends at the first batch boundary after this many bytes.
BLOCK_SIZE = 100 << 10
# A larger block is read twice, to verify and to unpickle it, instead of being held in memory.
_MAX_IN_MEMORY_BLOCK_BYTES = 1 << 20
# A block without `sparkish` names, and so without spilled lists, can be read by `pickle.load`, which saves
# 0.3 microseconds per batch. Searching for the names is worth its cost only in a block of this many batches.
_NAME_SEARCH_BATCH_COUNT = 100
_SIGNATURE = b"\x89SPARKISH-PICKLE"
_VERSION = 2
_HEADER_SIZE = len(_SIGNATURE) + 1
# It differs from version 1's, so that a damaged version byte cannot turn the checksums off.
_END_MARKER = b"\x89SPARKISH-END-V2"
_TRAILER = struct.Struct(f"<QI{len(_END_MARKER)}s")
_VERSION_1_TRAILER = struct.Struct(f"<Q{len(_SIGNATURE)}s")


class _BlockIndex(NamedTuple):
    # The start of each block, and the end of the last.
    offsets: Sequence[int]
    # One for each block. None in version 1.
    checksums: Sequence[int] | None


class _BatchReader:
    """Unpickles the batches of one split, and stores their spilled lists in one spill file."""

    def __init__(self) -> None:
        self._spill_file = SpillFile()
        # The spilled lists of the batch that is being read, by index.
        self._spilled_lists: dict[int, SpilledRows] = {}
        self._unpickler_type = _create_unpickler_type(self._spilled_lists)

    def read_batch(self, stream: BinaryIO) -> Any:
        """Return the next list of rows in `stream`, after loading the spilled lists that precede it."""
        batch = self._unpickler_type(stream).load()
        if type(batch) is not tuple:
            return batch
        try:
            while type(batch) is tuple:
                self._spilled_lists.setdefault(batch[0], SpilledRows(self._spill_file)).extend(batch[1])
                batch = self._unpickler_type(stream).load()
        finally:
            self._spilled_lists.clear()
        return batch


def _create_unpickler_type(spilled_lists: Mapping[int, SpilledRows]) -> type[pickle.Unpickler]:
    """Return an unpickler class that resolves stored names, and reads spilled lists from `spilled_lists`.

    Each batch needs a new unpickler. The state is in a closure, since an `__init__` in Python would double
    the cost of a small batch.
    """
    resolved_globals: dict[tuple[str, str], Any] = {}

    def get_spilled_list(index: int) -> SpilledRows | list[Any]:
        return spilled_lists.get(index, [])

    class BatchUnpickler(pickle.Unpickler):
        __slots__ = ()

        def find_class(self, module: str, name: str) -> Any:
            value = resolved_globals.get((module, name))
            if value is None:
                value = super().find_class(*resolve_stored_name(module, name))
                if value is load_spilled_list:
                    value = get_spilled_list
                elif value is subimport:
                    value = import_stored_module
                resolved_globals[module, name] = value
            return value

    return BatchUnpickler


def encode_pickles(rows: Iterable[Any], batch_size: int) -> Iterator[bytes]:
    """Yield the bytes of a pickle file of `rows`.

    A batch is bounded in bytes and, unless `batch_size` is 0, in rows as `_split_by_count` describes.
    """
    block = io.BytesIO()
    spilled_lists: list[SpilledRows] = []

    def reduce_spilled_list(spilled_list: SpilledRows) -> tuple[Any, ...]:
        spilled_lists.append(spilled_list)
        return load_spilled_list, (len(spilled_lists) - 1,)

    pickler = BatchPickler(block.write, {SpilledRows: reduce_spilled_list})
    header = _SIGNATURE + bytes([_VERSION])
    yield header
    offsets = [len(header)]
    checksums: list[int] = []
    file_size = len(header)
    # Each row takes one item of `countdown`, which counts the rows without running Python code.
    countdown = repeat(True, sys.maxsize)
    rows = compress(rows, countdown)
    for row_or_batch in _split_by_count(rows, batch_size) if batch_size else rows:
        start = block.tell()
        if batch_size:
            pickler.dump(row_or_batch)
        else:
            pickler.dump_batch(row_or_batch, rows)
        pickler.clear_memo()
        if spilled_lists or block.tell() >= BLOCK_SIZE:
            pickled, checksum = block.getvalue(), 0
            chunks = (
                chain([pickled[:start]], _encode_spilled_lists(spilled_lists), [pickled[start:]])
                if spilled_lists
                else [pickled]
            )
            for chunk in chunks:
                file_size += len(chunk)
                checksum = zlib.crc32(chunk, checksum)
                yield chunk
            offsets.append(file_size)
            checksums.append(checksum)
            spilled_lists.clear()
            block.seek(0)
            block.truncate()
    if block.tell():
        offsets.append(file_size + block.tell())
        checksums.append(zlib.crc32(block.getvalue()))
        yield block.getvalue()
    record_output(row_count=sys.maxsize - length_hint(countdown))
    index = struct.pack(f"<{len(offsets)}Q{len(checksums)}I", *offsets, *checksums)
    yield index + _TRAILER.pack(len(offsets), zlib.crc32(index), _END_MARKER)


def _split_by_count(rows: Iterable[Any], batch_size: int) -> Iterator[list[Any]]:
    """Yield `rows` in batches of at most `batch_size`.

    The limit bounds how many rows can share a mutable object after unpickling. Plain rows are immutable, so
    their batches have no such limit.
    """
    if batch_size == 1:
        # Each row is pickled before the next is read, so the source may reuse one mutable object.
        yield from ([row] for row in rows)
        return
    for batch, _, is_plain in split_into_checked_batches(rows):
        step = len(batch) if is_plain else batch_size
        for start in range(0, len(batch), step):
            yield batch[start : start + step]


def _encode_spilled_lists(spilled_lists: list[SpilledRows]) -> Iterator[bytes]:
    for index, spilled_list in enumerate(spilled_lists):
        for items, _ in split_into_batches(spilled_list):
            yield dumps((index, items))


def load_spilled_list(index: int) -> NoReturn:
    """Refer to spilled list `index` from a pickled row. The reader's unpickler replaces this function."""
    raise pickle.UnpicklingError(f"Spilled list {index} can be loaded only by the pickle file reader.")


def split_pickle_files(
    files: Sequence[InputFile], min_partitions: int, conf: Mapping[str, str]
) -> Partitions:
    """Return the partitions of `pickleFile`, with one split each."""
    files = list(skip_empty_files(files))
    min_size = max(BLOCK_SIZE, MIN_SPLIT_SIZE.read(conf))
    splits = split_files([file.add_tail_checksum() for file in files if file.size], min_partitions, min_size)
    # An empty file that remains is truncated. Its task reports it, or skips it.
    return [[split] for split in splits] + [[Split(file, 0, 0)] for file in files if not file.size]


def read_pickles(split: Split) -> Iterator[Any]:
    """Yield the rows of the blocks that start in `split`."""
    file, reader = split.file, _BatchReader()
    with file.open() as stream:
        file.require_unchanged(stream, allow_append=False)
        offsets, checksums = _read_index(stream, file)
        for index in range(
            bisect_left(offsets, split.start), min(bisect_left(offsets, split.end), len(offsets) - 1)
        ):
            checksum = None if checksums is None else checksums[index]
            yield from _read_block(stream, file, offsets[index], offsets[index + 1], checksum, reader)


def _read_block(
    stream: BinaryIO, file: InputFile, start: int, end: int, checksum: int | None, reader: _BatchReader
) -> Iterator[Any]:
    """Yield the rows of the block from offset `start` to `end`.

    `checksum` is verified before anything is unpickled, since a damaged pickle can make arbitrary calls.
    """
    chunks: Iterable[bytes] = file.read_range(stream, start, end)
    block_offset = start
    content = None
    if end - start <= _MAX_IN_MEMORY_BLOCK_BYTES:
        content = b"".join(chunks)
        chunks, stream, start, end = [content], io.BytesIO(content), 0, len(content)
    if checksum is not None and _compute_checksum(chunks) != checksum:
        raise CorruptFileError(
            f"{file.url} is damaged: the block at byte {block_offset:,} fails its checksum."
        )
    stream.seek(start)
    read_batch: Callable[[BinaryIO], Any] = reader.read_batch
    batch_count = row_count = 0
    while stream.tell() < end:
        batch_count += 1
        if batch_count == _NAME_SEARCH_BATCH_COUNT and content and PACKAGE_PREFIX.encode() not in content:
            read_batch = pickle.load
        try:
            batch = read_batch(stream)
            if checksum is None and (type(batch) is not list or stream.tell() > end):
                raise pickle.UnpicklingError("expected a list of rows that ends within the block")
        except Exception as error:
            if checksum is not None or isinstance(error, OSError):
                error.add_note(f"While reading {file.url}")
                raise
            # Without a checksum, a missing class cannot be told from a damaged name.
            error_type = (
                InputFormatError if isinstance(error, ImportError | AttributeError) else CorruptFileError
            )
            raise error_type(
                f"Cannot unpickle the block at byte {block_offset:,} of {file.url}: {error!r}"
            ) from error
        row_count += len(batch)
        yield from batch
    record_input(row_count=row_count)


def _compute_checksum(chunks: Iterable[bytes]) -> int:
    checksum = 0
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def _read_version(stream: BinaryIO, file: InputFile) -> int:
    """Return the format version in the header. Raise if `file` is not a pickle file of a known version."""
    header = b"".join(file.read_range(stream, 0, min(_HEADER_SIZE, file.size)))
    if header.startswith(b"SEQ"):
        raise InputFormatError(
            f"{file.url} is a Hadoop SequenceFile, as PySpark's saveAsPickleFile writes, and needs a JVM. "
            "Have PySpark save it as text or Parquet."
        )
    if _SIGNATURE.startswith(header):
        raise CorruptFileError(f"{file.url} is truncated: it has {len(header)} bytes.")
    if header[:-1] != _SIGNATURE or not header[-1]:
        raise CorruptFileError(f"{file.url} was not written by saveAsPickleFile, or its header is damaged.")
    if header[-1] > _VERSION:
        raise InputFormatError(f"{file.url} has format version {header[-1]}, which needs a newer Sparkish.")
    return header[-1]


def _read_index(stream: BinaryIO, file: InputFile) -> _BlockIndex:
    """Return the block index of `file`. Raise `CorruptFileError` if it or the trailer is invalid."""
    has_checksums = _read_version(stream, file) > 1
    trailer, expected_marker = (_TRAILER, _END_MARKER) if has_checksums else (_VERSION_1_TRAILER, _SIGNATURE)
    error = CorruptFileError(f"{file.url} is truncated or damaged: its block index is invalid.")
    index_end = file.size - trailer.size
    if index_end < _HEADER_SIZE:
        raise error
    fields = trailer.unpack(b"".join(file.read_range(stream, index_end, file.size)))
    offset_count, marker = fields[0], fields[-1]
    checksum_count = offset_count - 1 if has_checksums else 0
    index_start = index_end - 8 * offset_count - 4 * checksum_count
    if marker != expected_marker or not offset_count or index_start < _HEADER_SIZE:
        raise error
    index = b"".join(file.read_range(stream, index_start, index_end))
    if has_checksums and zlib.crc32(index) != fields[1]:
        raise error
    values = struct.unpack(f"<{offset_count}Q{checksum_count}I", index)
    offsets = list(values[:offset_count])
    # The blocks must cover every byte between the header and the index.
    if offsets[0] != _HEADER_SIZE or offsets[-1] != index_start or offsets != sorted(offsets):
        raise error
    return _BlockIndex(offsets, values[offset_count:] if has_checksums else None)
