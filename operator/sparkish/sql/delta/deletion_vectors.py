"""Decodes a deletion vector in a task."""

import base64
import string
import struct
import uuid
import zlib

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from sparkish.errors import CorruptFileError
from sparkish.sql.delta.actions import DeletionVector
from sparkish.storage.filesystem import ReadableFileSystem

_Z85_ALPHABET = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
_ENCODED_UUID_LENGTH = 20
_PORTABLE_MAGIC = struct.pack("<I", 1681511377)
# The older format, which the example in the protocol's specification has.
_NATIVE_MAGIC = struct.pack(">I", 1681511376)


class DeletionVectorReader(msgspec.Struct, frozen=True):
    """A `DeletedRowReader`. An inline `vector` has no `filesystem`."""

    vector: DeletionVector
    filesystem: ReadableFileSystem | None = None
    path: str = ""

    def __call__(self) -> pa.Array:
        indexes = _decode_bitmap(self._read_bitmap())
        if indexes is None or len(indexes) != self.vector.cardinality:
            raise self._build_error(f"is not a bitmap of {self.vector.cardinality} rows")
        return indexes

    def _read_bitmap(self) -> bytes:
        size = self.vector.size_in_bytes
        if self.filesystem is None:
            return _decode_z85(self.vector.path_or_inline_dv)[:size]
        with self.filesystem.open(self.path) as stream:
            # The first byte of the file is its format version.
            stream.seek(self.vector.offset or 1)
            record = stream.read(4 + size + 4)
        bitmap = record[4:-4]
        if record != struct.pack(">I", size) + bitmap + struct.pack(">I", zlib.crc32(bitmap)):
            raise self._build_error("has a wrong size or checksum")
        return bitmap

    def _build_error(self, problem: str) -> CorruptFileError:
        location = self.filesystem.get_url(self.path) if self.filesystem else "the Delta log"
        return CorruptFileError(f"A deletion vector in {location} {problem}.")


class UnchangedRowReader(msgspec.Struct, frozen=True):
    """A `DeletedRowReader` that leaves only the rows that `included` has and `excluded` lacks."""

    included: DeletionVectorReader
    excluded: DeletionVectorReader | None
    row_count: int

    def __call__(self) -> pa.Array:
        indexes = pa.arange(0, self.row_count)
        is_omitted = pc.invert(pc.is_in(indexes, self.included()))
        if self.excluded:
            is_omitted = pc.or_(is_omitted, pc.is_in(indexes, self.excluded()))
        return indexes.filter(is_omitted)


def get_relative_path(vector: DeletionVector) -> str:
    """Return the path of a vector with the storage type `u`, relative to the table's directory."""
    text = vector.path_or_inline_dv
    prefix, file_id = text[:-_ENCODED_UUID_LENGTH], uuid.UUID(bytes=_decode_z85(text[-_ENCODED_UUID_LENGTH:]))
    return f"{prefix}{'/' if prefix else ''}deletion_vector_{file_id}.bin"


def _decode_z85(text: str) -> bytes:
    # Z85 is Base85 with another alphabet.
    base85_alphabet = (
        f"{string.digits}{string.ascii_uppercase}{string.ascii_lowercase}!#$%&()*+-;<=>?@^_`{{|}}~"
    )
    return base64.b85decode(text.translate(str.maketrans(_Z85_ALPHABET, base85_alphabet)))


def _decode_bitmap(content: bytes) -> pa.Array | None:
    """Return the int64 values of a 64-bit roaring bitmap, or None if `content` has an unknown format."""
    import pyroaring

    if content.startswith(_PORTABLE_MAGIC):
        values = pyroaring.BitMap64.deserialize(content[4:]).to_array()
    elif content.startswith(_NATIVE_MAGIC + struct.pack(">I", 1)):
        values = pyroaring.BitMap.deserialize(content[12:]).to_array()
    else:
        return None
    value_type = pa.uint64() if values.itemsize == 8 else pa.uint32()
    return pc.cast(pa.Array.from_buffers(value_type, len(values), [None, pa.py_buffer(values)]), pa.int64())
