"""Reads position delete files and deletion vectors."""

import zlib
from collections.abc import Sequence

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparkish.errors import CorruptFileError
from sparkish.storage.input_file import InputFile

_VECTOR_MAGIC = b"\xd1\xd3\x39\x64"


class PositionDeleteReader(msgspec.Struct, frozen=True):
    """A `DeletedRowReader`. The `delete_files` may also have rows of other data files."""

    data_location: str
    delete_files: Sequence[InputFile]

    def __call__(self) -> pa.Array:
        positions = [pa.array([], pa.int64())]
        for file in self.delete_files:
            with file.open() as stream:
                parquet_file = pq.ParquetFile(stream)
                groups = self._select_row_groups(parquet_file.metadata)
                for batch in parquet_file.iter_batches(
                    row_groups=groups, columns=["file_path", "pos"], use_threads=False
                ):
                    is_match = pc.equal(batch["file_path"], self.data_location)
                    positions.append(batch["pos"].filter(is_match).cast(pa.int64()))
        return pa.concat_arrays(positions).unique()

    def _select_row_groups(self, footer: pq.FileMetaData) -> list[int]:
        column_index, location = footer.schema.names.index("file_path"), self.data_location.encode()
        indexes = []
        for index in range(footer.num_row_groups):
            bounds = footer.row_group(index).column(column_index).statistics
            if bounds is None or not bounds.has_min_max or bounds.min_raw <= location <= bounds.max_raw:
                indexes.append(index)
        return indexes


class DeletionVectorReader(msgspec.Struct, frozen=True):
    """A `DeletedRowReader` of one blob in a Puffin file: a length, a magic, a bitmap and a checksum."""

    file: InputFile
    offset: int
    size: int

    def __call__(self) -> pa.Array:
        from pyroaring import BitMap64

        with self.file.open() as stream:
            blob = b"".join(self.file.read_range(stream, self.offset, self.offset + self.size))
        content = blob[4:-4]
        if not content.startswith(_VECTOR_MAGIC) or zlib.crc32(content) != int.from_bytes(blob[-4:], "big"):
            raise CorruptFileError(
                f"The deletion vector at offset {self.offset} of {self.file.url} is corrupt."
            )
        positions = BitMap64.deserialize(content[len(_VECTOR_MAGIC) :]).to_array()
        return pa.Array.from_buffers(pa.int64(), len(positions), [None, pa.py_buffer(positions)])
