"""Converts the statistics in a Parquet footer to the column metrics of an Iceberg manifest."""

import struct
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow.parquet as pq

_STRUCT_FORMATS = {"BOOLEAN": "<?", "INT32": "<i", "INT64": "<q", "FLOAT": "<f", "DOUBLE": "<d"}
_SURROGATES = range(0xD800, 0xE000)


class MetricsMode(NamedTuple):
    """What to record of one Parquet column, besides its size."""

    field_id: int
    has_counts: bool
    # In characters or bytes. Zero omits the bounds.
    max_bound_length: int


def summarize_footer(modes: Sequence[MetricsMode], footer: pq.FileMetaData) -> dict[str, Any]:
    """Return the metrics of a file by the names of the manifest's fields. `modes` has an item per column."""
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    sizes, value_counts, null_counts, lower_bounds, upper_bounds = {}, {}, {}, {}, {}
    for index, (field_id, has_counts, max_length) in enumerate(modes):
        chunks = [group.column(index) for group in groups]
        statistics = [chunk.statistics for chunk in chunks]
        sizes[field_id] = sum(chunk.total_compressed_size for chunk in chunks)
        if not has_counts or not all(item is not None and item.has_null_count for item in statistics):
            continue
        value_counts[field_id] = sum(chunk.num_values for chunk in chunks)
        null_counts[field_id] = sum(item.null_count for item in statistics)
        # A row group of only NaN, or with a very long string, has values but no bounds.
        statistics = [item for item in statistics if item.num_values]
        if max_length and statistics and all(item.has_min_max for item in statistics):
            lower_bounds[field_id], upper = _encode_bounds(
                footer.schema.column(index), statistics, max_length
            )
            if upper is not None:
                upper_bounds[field_id] = upper
    first_chunks = [group.column(0) for group in groups]
    return {
        "column_sizes": sizes,
        "value_counts": value_counts,
        "null_value_counts": null_counts,
        "lower_bounds": lower_bounds,
        "upper_bounds": upper_bounds,
        "split_offsets": [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in first_chunks],
    }


def _encode_bounds(
    column: pq.ColumnSchema, statistics: Sequence[pq.Statistics], max_length: int
) -> tuple[bytes, bytes | None]:
    values = [value for item in statistics for value in (item.min_raw, item.max_raw)]
    if column.logical_type.type == "DECIMAL":
        values = [int.from_bytes(v, "big", signed=True) if isinstance(v, bytes) else v for v in values]
        return _encode_unscaled(min(values)), _encode_unscaled(max(values))
    # Of equal zeros, Parquet writes -0.0 as the minimum and 0.0 as the maximum.
    lower, upper = min(values[::2]), max(values[1::2])
    if number_format := _STRUCT_FORMATS.get(column.physical_type):
        return struct.pack(number_format, lower), struct.pack(number_format, upper)
    if column.logical_type.type == "STRING":
        code_points = _truncate_upper_bound(list(map(ord, upper.decode())), max_length, sys.maxunicode)
        encoded = None if code_points is None else "".join(map(chr, code_points)).encode()
        return lower.decode()[:max_length].encode(), encoded
    byte_values = _truncate_upper_bound(list(upper), max_length, 0xFF)
    return lower[:max_length], None if byte_values is None else bytes(byte_values)


def _encode_unscaled(value: int) -> bytes:
    """Return the shortest two's complement of `value`."""
    return value.to_bytes((value if value >= 0 else ~value).bit_length() // 8 + 1, "big", signed=True)


def _truncate_upper_bound(units: list[int], max_length: int, max_unit: int) -> list[int] | None:
    """Return at most `max_length` bytes or code points that are not less than `units`, if there are such."""
    if len(units) <= max_length:
        return units
    for index in reversed(range(max_length)):
        if (successor := units[index] + 1) <= max_unit:
            return [*units[:index], _SURROGATES.stop if successor in _SURROGATES else successor]
    return None
