"""Reads the rows of a MySQL result as Arrow arrays.

PyMySQL parses each value in Python. Here only each packet is read in Python, and NumPy finds the values. The
packets are those of the text protocol: a row is a sequence of length-encoded strings.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pymysql
from pymysql.constants import CR

from sparkish.sql.jdbc.dialects.dialect import MAX_BATCH_BYTES

_HEADER_BYTES = 4
# A packet of this size is continued by the next one.
_MAX_PACKET_BYTES = 0xFFFFFF
_NULL_MARKER, _END_MARKER, _ERROR_MARKER = 251, 254, 255
# The number of length bytes that follow each marker. A smaller first byte is the length itself.
_LENGTH_WIDTHS = {252: 2, 253: 3, 254: 8}


def read_columns(connection: Any, query: str, max_row_count: int) -> Iterator[list[pa.Array]]:
    """Yield binary arrays for consecutive rows of `query`. Afterwards, `connection` can only be closed."""
    connection.query(query, unbuffered=True)
    result = connection._result
    # Otherwise PyMySQL would read all remaining rows when the connection is released.
    result.unbuffered_active = False
    has_more_rows = True
    while has_more_rows:
        rows, has_more_rows = _read_rows(connection._rfile.read, max_row_count)
        if rows:
            yield _split_values(rows, result.field_count)


def _read_rows(read: Callable[[int], bytes], max_row_count: int) -> tuple[list[bytes], bool]:
    """Return the next rows, and whether the result continues."""
    rows: list[bytes] = []
    byte_count = 0
    for _ in range(max_row_count):
        size = int.from_bytes(read(_HEADER_BYTES), "little") & _MAX_PACKET_BYTES
        row = read(size)
        if not size or len(row) < size:
            raise _build_lost_connection_error()
        if size == _MAX_PACKET_BYTES:
            row += b"".join(_read_continuations(read))
        elif row[0] == _END_MARKER:
            return rows, False
        elif row[0] == _ERROR_MARKER:
            pymysql.err.raise_mysql_exception(row)
        rows.append(row)
        byte_count += size
        if byte_count > MAX_BATCH_BYTES:
            break
    return rows, True


def _read_continuations(read: Callable[[int], bytes]) -> Iterator[bytes]:
    size = _MAX_PACKET_BYTES
    while size == _MAX_PACKET_BYTES:
        header = read(_HEADER_BYTES)
        size = int.from_bytes(header, "little") & _MAX_PACKET_BYTES
        payload = read(size)
        if len(header) + len(payload) < _HEADER_BYTES + size:
            raise _build_lost_connection_error()
        yield payload


def _build_lost_connection_error() -> Exception:
    return pymysql.OperationalError(CR.CR_SERVER_LOST, "The connection was lost while rows were read.")


def _split_values(rows: list[bytes], column_count: int) -> list[pa.Array]:
    data = b"".join(rows)
    octets = np.frombuffer(data, np.uint8)
    sizes = np.fromiter(map(len, rows), np.int64, len(rows))
    positions = np.cumsum(sizes) - sizes
    columns = []
    for _ in range(column_count):
        markers = octets[positions]
        starts = positions + 1
        lengths = np.where(markers < _NULL_MARKER, markers, 0).astype(np.int64)
        for marker, width in _LENGTH_WIDTHS.items():
            if len(indexes := np.flatnonzero(markers == marker)):
                length_bytes = octets[starts[indexes, None] + np.arange(width)].astype(np.int64)
                lengths[indexes] = (length_bytes << (8 * np.arange(width))).sum(axis=1)
                starts[indexes] += width
        positions = starts + lengths
        columns.append(_gather_ranges(data, starts, positions, markers != _NULL_MARKER))
    return columns


def _gather_ranges(data: bytes, starts: Any, ends: Any, is_valid: Any) -> pa.Array:
    """Return the array of `data[start:end]` for ascending ranges."""
    # The elements of this array alternate between a range and the gap that follows it.
    offsets = pa.py_buffer(np.column_stack([starts, ends]).astype(np.int32))
    pieces = pa.Array.from_buffers(pa.binary(), 2 * len(starts) - 1, [None, offsets, pa.py_buffer(data)])
    index_buffers = [np.packbits(is_valid, bitorder="little"), np.arange(0, len(pieces), 2, dtype=np.int32)]
    return pieces.take(pa.Array.from_buffers(pa.int32(), len(starts), list(map(pa.py_buffer, index_buffers))))
