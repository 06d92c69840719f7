"""The format of Arrow data in shuffle blocks and task results.

A chunk is a header and one record batch as an Arrow IPC message. The reader supplies the schema.
"""

import struct

import pyarrow as pa

from sparkish.errors import SparkishError

# (format tag, length of the uncompressed message). Its size keeps the message's buffers aligned.
_HEADER = struct.Struct("<8sQ")
_PLAIN_TAG, _LZ4_TAG = b"ARROWIPC", b"ARROWLZ4"
_LZ4_CODEC = "lz4_raw"
# A smaller chunk costs more in calls than in bytes.
_MIN_COMPRESSED_BYTES = 4096
# Compression is used if it shrinks a chunk to this fraction. Otherwise some chunks skip the attempt.
_MAX_COMPRESSION_RATIO = 0.8
_SKIPPED_CHUNK_COUNT = 16


class ChunkEncoder:
    """Encodes a sequence of batches. The same batches in the same order give the same bytes."""

    def __init__(self, compresses: bool) -> None:
        self._codec = pa.Codec(_LZ4_CODEC) if compresses else None
        self._chunks_to_skip = 0
        self.row_count = 0
        self.uncompressed_bytes = 0

    def encode_batch(self, batch: pa.RecordBatch) -> bytes:
        message = batch.serialize()
        self.row_count += batch.num_rows
        self.uncompressed_bytes += message.size
        if self._chunks_to_skip:
            self._chunks_to_skip -= 1
        elif self._codec is not None and message.size >= _MIN_COMPRESSED_BYTES:
            compressed = self._codec.compress(message)
            if compressed.size <= _MAX_COMPRESSION_RATIO * message.size:
                return b"".join((_HEADER.pack(_LZ4_TAG, message.size), compressed))
            self._chunks_to_skip = _SKIPPED_CHUNK_COUNT
        return b"".join((_HEADER.pack(_PLAIN_TAG, message.size), message))


def decode_chunk(chunk: bytes, schema: pa.Schema) -> pa.RecordBatch:
    """Return the batch in `chunk`. It shares the memory of an uncompressed chunk."""
    tag, message_bytes = _HEADER.unpack_from(chunk)
    message = pa.py_buffer(chunk)[_HEADER.size :]
    if tag == _LZ4_TAG:
        message = pa.decompress(message, message_bytes, _LZ4_CODEC)
    elif tag != _PLAIN_TAG:
        raise SparkishError(f"A chunk has the format tag {tag!r}; expected {_PLAIN_TAG!r} or {_LZ4_TAG!r}.")
    return pa.ipc.read_record_batch(message, schema)


def encode_stream(data: pa.RecordBatch | pa.Table) -> pa.Buffer:
    """Return `data` as an Arrow IPC stream, which unlike a chunk includes the schema."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, data.schema) as writer:
        writer.write(data)
    return sink.getvalue()
