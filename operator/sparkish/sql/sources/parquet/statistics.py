"""Estimates row counts, value sizes, ranges and distinct counts from a sample of Parquet footers."""

import io
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from typing import BinaryIO, NamedTuple, TypeVar

import pyarrow.parquet as pq
from pyspark.sql import types

from sparkish.sql.sources.duckdb_files import disable_read_ahead
from sparkish.sql.sources.file_format import ColumnStatistics
from sparkish.sql.sources.parquet.schema import convert_stored_schema
from sparkish.sql.types.engine import build_engine_arrow_type
from sparkish.sql.types.nested import is_nested, walk_types
from sparkish.storage.input_file import InputFile

T = TypeVar("T")

_MAX_SAMPLED_ROW_GROUPS = 16
_RANGE_CLASSES = (types.NumericType, types.DateType, types.TimestampType, types.TimestampNTZType)
_OFFSET_BYTES = 4
_PAGE_HEADER_BYTES = 64
# Writers stop adding to a dictionary at 1 MiB, so a larger one may lack values.
_MAX_COMPLETE_DICTIONARY_BYTES = 900 << 10
# A dictionary whose values repeat this often in one row group probably has all values of the column.
_MIN_DICTIONARY_REPEATS = 4


class _Dictionary(NamedTuple):
    byte_count: int
    value_count: int


def sample_evenly(items: Sequence[T], max_count: int) -> list[T]:
    """Return at most `max_count` of `items`, including the first and the last."""
    if len(items) <= max_count:
        return list(items)
    return [items[index * (len(items) - 1) // (max_count - 1)] for index in range(max_count)]


class FileSummary:
    """The statistics of one file with at least one row. Those of a column are computed on first use."""

    def __init__(self, file: InputFile, footer: pq.FileMetaData) -> None:
        self.file = file
        self.row_count: int = footer.num_rows
        self._footer = footer
        self._columns: dict[str, ColumnStatistics] = {}

    def estimate_column(self, name: str, reads_dictionary: bool) -> ColumnStatistics | None:
        """Return None if the file lacks the column. A distinct count is one of a complete dictionary."""
        if name.lower() not in self._leaves:
            return None
        if name not in self._columns:
            self._columns[name] = self._compute_column(*self._leaves[name.lower()], reads_dictionary)
        return self._columns[name]

    @cached_property
    def _leaves(self) -> dict[str, tuple[types.DataType, range]]:
        """The type and the leaf indexes of each column, by lowercase name."""
        leaves, start = {}, 0
        for field in convert_stored_schema(self._footer):
            count = sum(not is_nested(part) for part in walk_types(field.dataType))
            leaves[field.name.lower()] = field.dataType, range(start, start + count)
            start += count
        return leaves

    @cached_property
    def _row_groups(self) -> list[pq.RowGroupMetaData]:
        indexes = sample_evenly(range(self._footer.num_row_groups), _MAX_SAMPLED_ROW_GROUPS)
        return [group for group in map(self._footer.row_group, indexes) if group.num_rows]

    def _compute_column(
        self, data_type: types.DataType, leaves: range, reads_dictionary: bool
    ) -> ColumnStatistics:
        chunks = [group.column(leaf) for group in self._row_groups for leaf in leaves]
        row_count = sum(group.num_rows for group in self._row_groups)
        value_bytes = _OFFSET_BYTES + sum(chunk.total_uncompressed_size for chunk in chunks) / row_count
        if is_nested(data_type):
            return ColumnStatistics(value_bytes + 8 * sum(chunk.num_values for chunk in chunks) / row_count)
        dictionary = _read_dictionary_header(self.file, chunks[0]) if reads_dictionary else None
        distinct_count: float | None = None
        if (
            dictionary
            and dictionary.byte_count < _MAX_COMPLETE_DICTIONARY_BYTES
            and (len(chunks) == 1 or dictionary.value_count * _MIN_DICTIONARY_REPEATS <= chunks[0].num_values)
        ):
            distinct_count = dictionary.value_count
        if not isinstance(data_type, _RANGE_CLASSES):
            if dictionary:
                value_bytes = max(value_bytes, dictionary.byte_count / dictionary.value_count)
            return ColumnStatistics(value_bytes, distinct_count)
        ranges = [_get_value_range(chunk, data_type) for chunk in chunks]
        value_range = merge_ranges(ranges)
        if distinct_count:
            distinct_count = scale_distinct_count(distinct_count, ranges[0], value_range, len(chunks))
        return ColumnStatistics(build_engine_arrow_type(data_type).byte_width, distinct_count, value_range)


def combine_columns(
    summaries: Sequence[FileSummary], field: types.StructField, file_count: int, row_count: float
) -> ColumnStatistics:
    """Return the statistics of `field` in `file_count` files with `row_count` rows, from a sample of them."""
    estimates = [
        summary.estimate_column(
            field.name, reads_dictionary=index == 0 and summary.file.filesystem.host is None
        )
        for index, summary in enumerate(summaries)
    ]
    columns = [column for column in estimates if column]
    if not columns:
        return ColumnStatistics(1, 1)
    value_range = merge_ranges([column.value_range for column in columns])
    bounds = []
    if (count := columns[0].distinct_count) and (
        file_count == 1 or count * _MIN_DICTIONARY_REPEATS <= summaries[0].row_count
    ):
        bounds.append(scale_distinct_count(count, columns[0].value_range, value_range, file_count))
    if value_range and isinstance(field.dataType, types.IntegralType | types.DateType):
        bounds.append(value_range[1] - value_range[0] + 1)
    value_bytes = max(column.value_bytes for column in columns)
    return ColumnStatistics(value_bytes, min(row_count, *bounds) if bounds else None, value_range)


def merge_ranges(ranges: Sequence[tuple[float, float] | None]) -> tuple[float, float] | None:
    known = [value_range for value_range in ranges if value_range]
    return (min(low for low, _ in known), max(high for _, high in known)) if known else None


def scale_distinct_count(
    count: float, part: tuple[float, float] | None, whole: tuple[float, float] | None, part_count: int
) -> float:
    """Extrapolate the distinct `count` of one part of a column, which is low if the column is sorted."""
    if not part or not whole or part == whole:
        return count
    return count * ((whole[1] - whole[0]) / (part[1] - part[0]) if part[1] > part[0] else part_count)


def _get_value_range(chunk: pq.ColumnChunkMetaData, data_type: types.DataType) -> tuple[float, float] | None:
    statistics = chunk.statistics
    if statistics is None or not statistics.has_min_max or chunk.physical_type == "INT96":
        return None
    if isinstance(data_type, types.NumericType):
        low, high = statistics.min, statistics.max
    else:
        factor = 1000 if "milliseconds" in str(statistics.logical_type) else 1
        low, high = statistics.min_raw * factor, statistics.max_raw * factor
    return (float(low), float(high)) if Decimal(low).is_finite() and Decimal(high).is_finite() else None


def _read_dictionary_header(file: InputFile, chunk: pq.ColumnChunkMetaData) -> _Dictionary | None:
    """Return the size of the dictionary of `chunk`, which only the header of its page has."""
    if not chunk.has_dictionary_page or not chunk.dictionary_page_offset:
        return None
    with file.open() as stream:
        disable_read_ahead(stream)
        stream.seek(chunk.dictionary_page_offset)
        header = io.BytesIO(stream.read(_PAGE_HEADER_BYTES))
    # In Thrift's compact encoding: the page type, two sizes, an optional checksum, and then a struct that
    # starts with the value count. The low four bits of a field's first byte are its type.
    integers = []
    while (field := header.read(1)) and field[0] & 0xF == 5:
        integers.append(_read_integer(header))
    if len(integers) < 3 or header.read(1) != b"\x15":
        return None
    value_count = _read_integer(header)
    return _Dictionary(integers[1], value_count) if value_count else None


def _read_integer(stream: BinaryIO) -> int:
    """Read a zigzag varint, and ignore its sign."""
    value = shift = 0
    while byte := stream.read(1):
        value |= (byte[0] & 0x7F) << shift
        shift += 7
        if byte[0] < 0x80:
            break
    return value >> 1
