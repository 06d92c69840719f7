"""Splits a read by `partitionColumn` into the conditions of Spark's partitions."""

import itertools
import logging
from collections.abc import Callable, Sequence
from fractions import Fraction

from pyspark.sql import types

from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.casts.datetime_text import parse_date, parse_timestamp
from sparkish.sql.functions.datetime.zone_rules import convert_to_local_time, parse_zone
from sparkish.sql.jdbc.columns import Column
from sparkish.sql.jdbc.dialects.dialect import Dialect
from sparkish.sql.jdbc.options import JdbcOptions, build_option_error
from sparkish.sql.jdbc.pushdown import format_date, format_local_time
from sparkish.sql.settings import SqlSettings

_OPTION_NAMES = ("partitionColumn", "lowerBound", "upperBound")
# Spark rounds the quotients of its bounds to this many decimal places.
_STRIDE_SCALE = 18


def format_partition_conditions(
    options: JdbcOptions, columns: Sequence[Column], dialect: Dialect, settings: SqlSettings
) -> list[str | None]:
    """Return a condition for each partition. Each row satisfies exactly one, and None is always true."""
    name, lower_text, upper_text = values = [options.values.find(name) for name in _OPTION_NAMES]
    if values == [None] * len(values):
        return [None]
    if name is None or lower_text is None or upper_text is None or options.partition_count is None:
        raise build_option_error(
            f"The options {', '.join(_OPTION_NAMES)} and numPartitions require each other."
        )
    if options.values.find("query"):
        raise build_option_error(
            "The option partitionColumn cannot be used with query. Set dbtable to `(QUERY) AS alias`."
        )
    column = _find_partition_column(name, columns, dialect, settings)
    lower, upper = (_parse_bound(text, column, settings.time_zone) for text in (lower_text, upper_text))
    if lower > upper:
        raise build_option_error(f"The lowerBound {lower_text} is greater than the upperBound {upper_text}.")
    partition_count = min(options.partition_count, upper - lower)
    if partition_count <= 1:
        return [None]
    if partition_count < options.partition_count:
        logging.getLogger("sparkish").warning(
            "Reading %d partitions, because numPartitions exceeds upperBound - lowerBound.", partition_count
        )
    literals = _format_boundaries(
        _compute_boundaries(lower, upper, partition_count), column, settings.time_zone
    )
    operand = dialect.quote_name(column.name)
    return [
        f"{operand} < {literals[0]} OR {operand} IS NULL",
        *(f"{operand} >= {start} AND {operand} < {end}" for start, end in itertools.pairwise(literals)),
        f"{operand} >= {literals[-1]}",
    ]


def _find_partition_column(
    name: str, columns: Sequence[Column], dialect: Dialect, settings: SqlSettings
) -> Column:
    normalize: Callable[[str], str] = str if settings.is_case_sensitive else str.lower
    for column in columns:
        if normalize(name) in (normalize(column.name), normalize(dialect.quote_name(column.name))):
            if isinstance(
                column.data_type,
                types.NumericType | types.DateType | types.TimestampType | types.TimestampNTZType,
            ):
                return column
            raise AnalysisError(
                "INVALID_PARTITION_COLUMN_DATA_TYPE",
                f"The partitionColumn `{name}` has the type {column.data_type.simpleString()}; expected a "
                "number, a date or a timestamp.",
            )
    raise AnalysisError(
        "PARTITION_COLUMN_NOT_FOUND_IN_SCHEMA",
        f"The partitionColumn `{name}` is not one of: {', '.join(column.name for column in columns)}.",
    )


def _parse_bound(text: str, column: Column, time_zone: str) -> int:
    match column.data_type:
        case types.DateType():
            bound, expected = parse_date(text), "a date"
        case types.TimestampType():
            bound, expected = parse_timestamp(time_zone, text), "a timestamp"
        case types.TimestampNTZType():
            bound, expected = parse_timestamp(None, text), "a timestamp"
        case _:
            bound, expected = int(text) if text.removeprefix("-").isdecimal() else None, "an integer"
    if bound is None:
        raise build_option_error(
            f"The bound {text!r} of the partitionColumn `{column.name}` is not {expected}."
        )
    return bound


def _compute_boundaries(lower: int, upper: int, partition_count: int) -> list[int]:
    """Return boundaries with an integer stride. The first and the last partition share the remainder."""
    lower_quotient, upper_quotient = (
        round(Fraction(n, partition_count), _STRIDE_SCALE) for n in (lower, upper)
    )
    stride, fraction = divmod(upper_quotient - lower_quotient, 1)
    start = lower + int(fraction * partition_count / 2 + Fraction(1, 2))
    return [start + index * stride for index in range(1, partition_count)]


def _format_boundaries(boundaries: Sequence[int], column: Column, time_zone: str) -> list[str]:
    match column.data_type:
        case types.DateType():
            return [f"'{format_date(days)}'" for days in boundaries]
        case types.TimestampType() if not column.is_local_time:
            return [f"'{format_local_time(instant)}+00'" for instant in boundaries]
        case types.TimestampType() | types.TimestampNTZType() as data_type:
            zone = parse_zone(time_zone) if isinstance(data_type, types.TimestampType) else 0
            # Local times decrease where clocks are set back, which would make partitions overlap.
            local_times = sorted(convert_to_local_time(instant, zone) for instant in boundaries)
            return [f"'{format_local_time(local_time)}'" for local_time in local_times]
    return list(map(str, boundaries))
