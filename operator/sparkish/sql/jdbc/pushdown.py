"""Converts filters to a `WHERE` clause that keeps at least the rows that Spark's own comparison keeps."""

import decimal
import math
import re
from collections.abc import Iterable, Sequence
from datetime import date, datetime, timedelta
from typing import Any

from pyspark.sql import types

from sparkish.sql.functions.datetime.zone_rules import convert_to_local_time, parse_zone
from sparkish.sql.jdbc.columns import Column
from sparkish.sql.jdbc.dialects.dialect import Dialect
from sparkish.sql.sources import filters
from sparkish.sql.types.time_units import MICROS_PER_DAY, MICROS_PER_HOUR

# Databases limit the depth of an expression and the size of a statement.
_MAX_OPERAND_COUNT = 200
_MAX_IN_VALUE_COUNT = 10_000
# The years 2 to 9998. Infinite dates are read as dates outside this range, and MySQL has no later ones.
_COMPARABLE_DAYS = range(-718_797, 2_932_532)
_EXACT_CONTEXT = decimal.Context(prec=80)
_EPOCH = datetime(1970, 1, 1)


class FilterFormatter:
    """Each method returns None for a filter that the database cannot evaluate safely."""

    def __init__(self, dialect: Dialect, columns: Sequence[Column], time_zone: str) -> None:
        self._dialect = dialect
        self._columns = {column.name: column for column in columns}
        self._zone = parse_zone(time_zone)

    def format_conjunction(self, children: Iterable[filters.SourceFilter]) -> str | None:
        conditions = [condition for child in children if (condition := self._format_filter(child))]
        return " AND ".join(f"({condition})" for condition in conditions[:_MAX_OPERAND_COUNT]) or None

    def _format_filter(self, source_filter: filters.SourceFilter) -> str | None:
        match source_filter:
            case filters.And(children):
                return self.format_conjunction(children)
            case filters.Or(children) if len(children) <= _MAX_OPERAND_COUNT:
                conditions = list(map(self._format_filter, children))
                return " OR ".join(f"({condition})" for condition in conditions) if all(conditions) else None
            case filters.IsNull((name, _)) if not self._columns[name].has_zero_dates:
                return f"{self._dialect.quote_name(name)} IS NULL"
            case filters.IsNotNull((name, _)):
                return self._dialect.not_null_template.format(self._dialect.quote_name(name))
            case filters.In((name, _), values) if 0 < len(values) <= _MAX_IN_VALUE_COUNT:
                return self._format_membership(self._columns[name], values)
            case filters.Comparison((name, _), "=", value):
                return self._format_membership(self._columns[name], [value])
            case filters.Comparison((name, _), operator, value):
                return self._format_comparison(self._columns[name], operator, value)
            case filters.StartsWith((name, _), prefix):
                pattern = re.sub("[%_!]", r"!\g<0>", prefix) + "%"
                comparison = self._format_comparison(self._columns[name], "LIKE", pattern)
                return comparison and f"{comparison} ESCAPE '!'"
        return None

    def _format_membership(self, column: Column, values: Sequence[Any]) -> str | None:
        template = column.order_template
        if column.char_length is not None:
            values = [value.rstrip(" ") if isinstance(value, str) else value for value in values]
        if column.equality_template and all(re.fullmatch(column.equality_pattern, str(v)) for v in values):
            template = column.equality_template
        bounds = [pair for value in values if (pair := self._format_bounds(column, value))]
        if template is None or len(bounds) < len(values):
            return None
        operand = template.format(self._dialect.quote_name(column.name))
        if all(low == high for low, high in bounds):
            return f"{operand} IN ({', '.join(low for low, _ in bounds)})"
        ranges = [f"{operand} BETWEEN {low} AND {high}" for low, high in bounds]
        return " OR ".join(ranges) if len(ranges) <= _MAX_OPERAND_COUNT else None

    def _format_comparison(self, column: Column, operator: str, value: Any) -> str | None:
        if column.order_template is None or (bounds := self._format_bounds(column, value)) is None:
            return None
        operand, (low, high) = column.order_template.format(self._dialect.quote_name(column.name)), bounds
        if low == high:
            return f"{operand} {operator} {low}"
        return {"<": f"{operand} <= {high}", ">": f"{operand} >= {low}"}.get(operator[0])

    def _format_bounds(self, column: Column, value: Any) -> tuple[str, str] | None:
        """Return literals for the least and the greatest stored value that may be read as `value`."""
        low, high = (self._format_literal(column, bound) for bound in self._compute_bounds(column, value))
        return (low, high) if low and high else None

    def _compute_bounds(self, column: Column, value: Any) -> tuple[Any, Any]:
        match column.data_type:
            case types.TimestampType() | types.TimestampNTZType() as data_type:
                offsets = [0]
                if column.is_local_time and isinstance(data_type, types.TimestampType):
                    instants = value - 2 * MICROS_PER_DAY, value + 2 * MICROS_PER_DAY
                    offsets = [convert_to_local_time(instant, self._zone) - instant for instant in instants]
                margin = 3 * MICROS_PER_HOUR if column.is_approximate else 0
                return value + min(offsets) - margin, value + max(offsets) + margin
            case types.DecimalType(scale=scale) if column.is_approximate:
                # A double has 15 exact digits.
                unit = max(decimal.Decimal(1).scaleb(-scale), value.copy_abs().scaleb(-14))
                return _EXACT_CONTEXT.subtract(value, unit), _EXACT_CONTEXT.add(value, unit)
            case types.FloatType() | types.DoubleType() if column.is_approximate:
                # This exceeds the rounding error of a float.
                error = abs(value) * 1e-6 + 1e-37
                return value - error, value + error
        return value, value

    def _format_literal(self, column: Column, value: Any) -> str | None:
        match column.data_type:
            case types.StringType():
                return None if "\0" in value else self._dialect.format_string(value)
            case types.BooleanType():
                return "TRUE" if value else "FALSE"
            case types.IntegralType():
                return f"{value:d}"
            case types.DecimalType():
                return f"{value:f}"
            case types.FloatType() | types.DoubleType() if math.isfinite(value):
                return self._dialect.double_template.format(f"{value:.17e}")
            case types.DateType() if value in _COMPARABLE_DAYS:
                return f"'{format_date(value)}'"
            case types.TimestampType() | types.TimestampNTZType() if (
                value // MICROS_PER_DAY in _COMPARABLE_DAYS
            ):
                return f"'{format_local_time(value)}{'' if column.is_local_time else '+00'}'"
        return None


def format_date(days: int) -> str:
    return (date(1970, 1, 1) + timedelta(days)).isoformat()


def format_local_time(microseconds: int) -> str:
    return (_EPOCH + timedelta(microseconds=microseconds)).isoformat(" ")
