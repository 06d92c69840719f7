"""Computes the `stats` of an `add` action from a Parquet footer, in a task."""

import datetime
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import pyarrow.parquet as pq
from pyspark.sql import types

from sparkish.sql.types.nested import is_nested, walk_types

_MAX_STRING_LENGTH = 32
_MAX_CHARACTER = "\U0010ffff"
_EPOCH = datetime.datetime(1970, 1, 1)
_ENCODER = msgspec.json.Encoder(decimal_format="number")


class LeafColumn(NamedTuple):
    """A field of an atomic type that is inside no array or map."""

    path: tuple[str, ...]
    # Among the columns of the Parquet file.
    column_index: int
    data_type: types.DataType


def list_leaf_columns(
    schema: types.StructType, parent: tuple[str, ...] = (), index: int = 0
) -> Iterator[LeafColumn]:
    for field in schema:
        if isinstance(field.dataType, types.StructType):
            yield from list_leaf_columns(field.dataType, (*parent, field.name), index)
        elif isinstance(field.dataType, types.AtomicType):
            yield LeafColumn((*parent, field.name), index, field.dataType)
        index += sum(not is_nested(part) for part in walk_types(field.dataType))


class StatisticsCollector(msgspec.Struct, frozen=True):
    """Returns the JSON statistics of `columns`. It omits a value that it cannot state as a true bound."""

    columns: Sequence[LeafColumn]

    def __call__(self, footer: pq.FileMetaData) -> str:
        row_groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
        statistics: dict[str, Any] = {"numRecords": footer.num_rows}
        for column in self.columns:
            chunks = [group.column(column.column_index).statistics for group in row_groups]
            if not all(chunk is not None and chunk.has_null_count for chunk in chunks):
                continue
            _set_nested_value(statistics, ("nullCount", *column.path), sum(c.null_count for c in chunks))
            minimum, maximum = _compute_bounds([c for c in chunks if c.num_values], column.data_type)
            _set_nested_value(statistics, ("minValues", *column.path), minimum)
            _set_nested_value(statistics, ("maxValues", *column.path), maximum)
        return _ENCODER.encode(statistics).decode()


def _set_nested_value(target: dict[str, Any], path: Sequence[str], value: Any) -> None:
    if value is not None:
        for name in path[:-1]:
            target = target.setdefault(name, {})
        target[path[-1]] = value


def _compute_bounds(chunks: Sequence[pq.Statistics], data_type: types.DataType) -> tuple[Any, Any]:
    if not chunks or not all(chunk.has_min_max for chunk in chunks):
        return None, None
    if isinstance(data_type, types.NumericType | types.StringType):
        minimum, maximum = min(chunk.min for chunk in chunks), max(chunk.max for chunk in chunks)
    else:
        minimum, maximum = min(chunk.min_raw for chunk in chunks), max(chunk.max_raw for chunk in chunks)
    match data_type:
        case types.IntegralType() | types.DecimalType():
            return minimum, maximum
        case types.FloatType() | types.DoubleType():
            # A footer does not tell whether there is a NaN, which Spark orders above all other values.
            return minimum if math.isfinite(minimum) else None, None
        case types.StringType():
            return minimum[:_MAX_STRING_LENGTH], _truncate_maximum(maximum)
        case types.DateType():
            return _format_datetime(minimum, data_type), _format_datetime(maximum, data_type)
        case types.TimestampType() | types.TimestampNTZType():
            # The maximum is rounded up, because delta-rs does not allow for its truncation.
            return _format_datetime(minimum, data_type), _format_datetime(maximum + 999, data_type)
    return None, None


def _truncate_maximum(text: str) -> str | None:
    if len(text) <= _MAX_STRING_LENGTH:
        return text
    return None if text[_MAX_STRING_LENGTH] == _MAX_CHARACTER else text[:_MAX_STRING_LENGTH] + _MAX_CHARACTER


def _format_datetime(value: int, data_type: types.DataType) -> str | None:
    """Return None outside the years 1 to 9999. The protocol truncates timestamps to milliseconds."""
    with suppress(OverflowError):
        if isinstance(data_type, types.DateType):
            return (_EPOCH.date() + datetime.timedelta(days=value)).isoformat()
        text = (_EPOCH + datetime.timedelta(microseconds=value)).isoformat(timespec="milliseconds")
        return f"{text}Z" if isinstance(data_type, types.TimestampType) else text
    return None
