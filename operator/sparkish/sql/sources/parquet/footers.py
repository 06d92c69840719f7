"""Reads the footers of Parquet files, and caches them in the driver and in each worker."""

import functools
import os
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from sparkish.errors import CorruptFileError
from sparkish.storage.filesystem import LocalFileSystem
from sparkish.storage.input_file import InputFile

_MAX_CACHED_FOOTERS = 128
_MAGIC = b"PAR1"
_TRAILER_BYTES = 8
# Most footers fit in one read of this size.
_TAIL_BYTES = 64 << 10


class _FileVersion:
    """A file that equals another listing of the same content."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        timestamps: object = file.modification_time
        if isinstance(file.filesystem, LocalFileSystem):
            # DuckDB opens a local file by its path, so it reads the current content.
            with file.open() as stream:
                file.require_unchanged(stream, allow_append=False)
                status = os.fstat(stream.fileno())
            # A copy can restore the modification time, but not the change time.
            timestamps = status.st_mtime_ns, status.st_ctime_ns
        version = file.etag, file.tail_checksum, timestamps
        self._key = (file.url, file.size, version) if any(version) else object()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _FileVersion) and self._key == other._key


def read_footer(file: InputFile) -> pq.FileMetaData:
    """Return the metadata of `file`. Raise `CorruptFileError` if it is not a Parquet file."""
    return _read_version(_FileVersion(file))


def list_row_group_offsets(footer: pq.FileMetaData) -> Sequence[int]:
    """Return the offset in the file at which each row group starts."""
    if not footer.num_columns:
        return [0] * footer.num_row_groups
    chunks = (footer.row_group(index).column(0) for index in range(footer.num_row_groups))
    return [chunk.data_page_offset for chunk in chunks]


@functools.lru_cache(_MAX_CACHED_FOOTERS)
def _read_version(version: _FileVersion) -> pq.FileMetaData:
    file = version.file
    with file.open() as stream:
        file.require_unchanged(stream, allow_append=False)
        tail = b"".join(file.read_range(stream, max(0, file.size - _TAIL_BYTES), file.size))
        footer_bytes = int.from_bytes(tail[-_TRAILER_BYTES : -len(_MAGIC)], "little") + _TRAILER_BYTES
        if not tail.endswith(_MAGIC) or footer_bytes > file.size:
            raise CorruptFileError(f"{file.url} is not a Parquet file, or is truncated or encrypted.")
        if footer_bytes > len(tail):
            tail = b"".join(file.read_range(stream, file.size - footer_bytes, file.size))
    try:
        return pq.read_metadata(pa.BufferReader(tail))
    except (pa.ArrowException, OSError) as error:
        raise CorruptFileError(f"The Parquet footer of {file.url} is corrupt: {error}") from None
