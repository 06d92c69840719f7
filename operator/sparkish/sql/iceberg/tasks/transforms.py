"""Iceberg's partition transforms, as expressions that give each row's partition value as a string.

The string names the partition's directory, and `parse_partition_text` recovers the exact value from it.
"""

import base64
import re
import struct
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any
from urllib.parse import quote_plus

import pyarrow as pa
from pyspark.sql import types

from sparkish.sql.logical.builders import build_call
from sparkish.sql.logical.expressions import Expression, FallbackCall
from sparkish.sql.syntax.table_definition import Transform
from sparkish.sql.types.constants import INT, STRING

_YEAR = "year({0})"
_DATE_PARTS = f"{_YEAR}, month({{0}}), day({{0}})"
# `strftime` would write the years before 1 with a suffix.
_TIME_TEMPLATES = {
    "years": f"printf('%04d', {_YEAR})",
    "months": f"printf('%04d-%02d', {_YEAR}, month({{0}}))",
    "days": f"printf('%04d-%02d-%02d', {_DATE_PARTS})",
    "hours": f"printf('%04d-%02d-%02d-%02d', {_DATE_PARTS}, hour({{0}}))",
}
_TIMESTAMP_TEMPLATE = (
    f"printf('%04d-%02d-%02dT%02d-%02d-%08d', {_DATE_PARTS}, hour({{0}}), minute({{0}}), microsecond({{0}}))"
)
_VALUE_TEMPLATES: dict[type[types.DataType], str] = {
    types.DateType: _TIME_TEMPLATES["days"],
    types.TimestampType: _TIMESTAMP_TEMPLATE,
    types.TimestampNTZType: _TIMESTAMP_TEMPLATE,
    types.BinaryType: "to_base64({0})",
}
_MAX_TEXT_LENGTH = 120
_EPOCH_YEAR = 1970
# The Gregorian calendar repeats after this many years and days.
_CYCLE_YEARS, _CYCLE_DAYS = 400, 146_097


def build_partition_text(transform: Transform, value: Expression) -> Expression:
    """Return the result of `transform` for `value`, as a string that is null if `value` is."""
    if transform.kind == "bucket":
        value = FallbackCall(INT, True, "bucket", compute_buckets, (transform.argument,), (value,))
    elif transform.kind == "truncate":
        assert transform.argument
        value = _build_truncation(value, transform.argument)
    template = _TIME_TEMPLATES.get(transform.kind) or _VALUE_TEMPLATES.get(type(value.data_type), "{0}")
    return build_call("partition_text", template, [value], STRING, True)


def format_directory(names: Sequence[str], texts: Sequence[str | None]) -> str:
    """URL-encode as Iceberg does. No reader parses the result, so a long name is cut to fit a file system."""
    return "/".join(
        f"{_encode_text(name)}={_encode_text('null' if text is None else text)}"
        for name, text in zip(names, texts, strict=True)
    )


def _encode_text(text: str) -> str:
    text = text[:_MAX_TEXT_LENGTH]
    while len(encoded := quote_plus(text)) > _MAX_TEXT_LENGTH:
        text = text[:-1]
    return encoded


def compute_buckets(bucket_count: int, values: pa.Array) -> pa.Array:
    from pyiceberg_core import transform

    return transform.bucket(values, bucket_count)


def _build_truncation(value: Expression, width: int) -> Expression:
    def format_floor(operand: str) -> str:
        return f"{operand} - ({operand} % {width:d} + {width:d}) % {width:d}"

    match value.data_type:
        case types.StringType() | types.BinaryType():
            return build_call("truncate", f"({{0}})[1:{width:d}]", [value], value.data_type)
        case types.DecimalType(scale=scale):
            # DuckDB computes the remainder of a wide decimal in floating point.
            unscaled = "CAST(replace(CAST({0} AS VARCHAR), '.', '') AS HUGEINT)"
            template = f"CAST({format_floor(unscaled)} AS VARCHAR) || 'E-{scale:d}'"
            return build_call("truncate", template, [value], STRING)
    return build_call("truncate", format_floor("CAST({0} AS HUGEINT)"), [value], value.data_type)


def parse_partition_text(transform: Transform, source_type: types.DataType, text: str | None) -> Any:
    """Return the value, as manifests store it, of a result of `build_partition_text`."""
    if text is None:
        return None
    if transform.kind == "bucket":
        return int(text)
    if transform.kind in _TIME_TEMPLATES:
        return _parse_time(text)
    match source_type:
        case types.DateType() | types.TimestampType() | types.TimestampNTZType():
            return _parse_time(text)
        case types.BooleanType():
            return text == "true"
        case types.IntegralType():
            return int(text)
        case types.FloatType():
            return struct.unpack("f", struct.pack("f", float(text)))[0]
        case types.DoubleType():
            return float(text)
        case types.DecimalType():
            return Decimal(text)
        case types.BinaryType():
            return base64.b64decode(text)
    return text


def _parse_time(text: str) -> int:
    """Return the time since 1970, in the unit of the last part of `text`."""
    year, *parts = map(int, re.split(r"(?<=\d)[-T]", text))
    match parts:
        case []:
            return year - _EPOCH_YEAR
        case [month]:
            return (year - _EPOCH_YEAR) * 12 + month - 1
    # Python's dates have only the years from 1 to 9999.
    cycle_count, year_in_cycle = divmod(year - _EPOCH_YEAR, _CYCLE_YEARS)
    elapsed = date(_EPOCH_YEAR + year_in_cycle, parts[0], parts[1]) - date(_EPOCH_YEAR, 1, 1)
    value = cycle_count * _CYCLE_DAYS + elapsed.days
    for part, unit_ratio in zip(parts[2:], (24, 60, 60_000_000), strict=False):
        value = value * unit_ratio + part
    return value
