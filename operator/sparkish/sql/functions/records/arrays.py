"""Conversions between Arrow's string arrays and bytes, and the merging of results from two parsers."""

import sys
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from sparkish.errors import UnsupportedError

_MAX_STRING_BYTES = 2**31 - 1


def get_string_bytes(strings: pa.Array) -> bytes:
    return bytes(view_string_bytes(strings))


def view_string_bytes(strings: pa.Array) -> memoryview:
    """Return the concatenation of `strings`, without a copy. A null may contribute arbitrary bytes."""
    _, offsets, data = strings.buffers()
    if data is None or not len(strings):
        return memoryview(b"")
    positions = memoryview(offsets).cast("B").cast("q" if pa.types.is_large_string(strings.type) else "i")
    return memoryview(data)[positions[strings.offset] : positions[strings.offset + len(strings)]]


def list_bytes(strings: pa.Array) -> list[bytes]:
    """Return the UTF-8 bytes of each of `strings`, which has no nulls."""
    values: list[bytes] = strings.cast(pa.binary()).to_pylist()
    return values


def wrap_text(data: bytes | memoryview) -> pa.Array:
    """Return an array whose one string is `data`, which is neither copied nor validated."""
    if len(data) > _MAX_STRING_BYTES:
        raise UnsupportedError("A record or a multiLine JSON file of 2 GiB or more is not supported.")
    offsets = pa.py_buffer(bytes(4) + len(data).to_bytes(4, sys.byteorder, signed=True))
    return pa.Array.from_buffers(pa.string(), 1, [None, offsets, pa.py_buffer(data)])


def has_match(data: bytes | memoryview, pattern: str) -> bool:
    """Return whether the UTF-8 text `data` has a match. RE2 also finds a literal faster than Python does."""
    return bool(pc.match_substring_regex(wrap_text(data), pattern).true_count)


def split_text(data: bytes, separator: str) -> pa.Array:
    return pc.split_pattern(wrap_text(data), separator).values


def join_lines(lines: pa.Array) -> memoryview:
    """Return `lines`, which has no nulls, with an LF between them."""
    return view_string_bytes(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n"))


def interleave(mask: pa.Array, selected: pa.Array, others: pa.Array) -> pa.Array:
    """Return the next value of `selected` where `mask` is true, and the next of `others` elsewhere."""
    positions = pa.concat_arrays([pc.indices_nonzero(mask), pc.indices_nonzero(pc.invert(mask))])
    return pa.concat_arrays([selected, others]).take(pc.inverse_permutation(positions.cast(pa.int64())))


def map_valid_values(array: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Return `function` of the values of `array` that are not null, with the nulls in their positions."""
    if not array.null_count:
        return function(array)
    results = function(array.drop_null())
    return interleave(array.is_valid(), results, pa.nulls(array.null_count, results.type))


def replace_text(column: pa.Array, old_text: str, new_text: str | None) -> pa.Array:
    return pc.if_else(pc.equal(column, old_text), pa.scalar(new_text, pa.string()), column)


def escape_pattern(text: str) -> str:
    """Return a regular expression for `text`, in the syntax that Arrow and DuckDB share."""
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)
