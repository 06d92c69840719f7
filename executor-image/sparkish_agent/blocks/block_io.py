"""Exact-length reads, and the format of shuffle and cache blocks: chunks that each follow their length."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

CHUNK_HEADER = struct.Struct("<Q")

_COPY_BUFFER_BYTES = 1 << 20


def read_exactly(stream: BinaryIO, length: int) -> bytes:
    """Return the next `length` bytes of `stream`. Raise `ConnectionResetError` if it has fewer."""
    data = stream.read(length)
    if len(data) != length:
        raise ConnectionResetError(f"the block is truncated: read {len(data)} of {length} bytes")
    return data


def read_buffers(stream: BinaryIO, length: int) -> Iterator[bytes]:
    """Yield the next `length` bytes of `stream`, in buffers of bounded size."""
    for start in range(0, length, _COPY_BUFFER_BYTES):
        yield read_exactly(stream, min(length - start, _COPY_BUFFER_BYTES))


def read_chunks(stream: BinaryIO, length: int) -> Iterator[bytes]:
    """Yield the chunks in the next `length` bytes of `stream`."""
    while length > 0:
        (size,) = CHUNK_HEADER.unpack(read_exactly(stream, CHUNK_HEADER.size))
        length -= CHUNK_HEADER.size + size
        if length < 0:
            raise OSError(f"the block is corrupt: a chunk of {size} bytes extends past its end")
        yield read_exactly(stream, size)
