"""Formats literals as Spark shows them in the names of output columns."""

import datetime
from decimal import Decimal

from pyspark.sql import types

from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.casts.interval_text import format_calendar_interval, format_interval
from sparkish.sql.functions.datetime.gregorian import split_epoch_day
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.settings import SqlSettings
from sparkish.sql.types.constants import STRING
from sparkish.sql.types.ddl import format_type

# Python and Java print the doubles in this range alike.
_PLAIN_DOUBLE_RANGE = (1e-3, 1e7)


def format_literal_name(literal: Literal, settings: SqlSettings) -> str:
    value, data_type = literal.value, literal.data_type
    if value is None:
        return "NULL"
    match data_type:
        case types.StringType() | types.IntegralType():
            return str(value)
        case types.BooleanType():
            return str(value).lower()
        case types.DecimalType():
            return str(Decimal(f"{value:.{data_type.scale}f}"))
        case types.DoubleType() if not value or _PLAIN_DOUBLE_RANGE[0] <= abs(value) < _PLAIN_DOUBLE_RANGE[1]:
            return repr(float(value))
        case types.BinaryType():
            return f"X'{value.hex().upper()}'"
        case types.DateType() if (
            datetime.MINYEAR <= (fields := split_epoch_day(value))[0] <= datetime.MAXYEAR
        ):
            return f"DATE '{datetime.date(*fields)}'"
        case types.DateType() | types.TimestampType() | types.TimestampNTZType():
            return f"{format_type(data_type)} '{format_constant(literal, settings)}'"
        case types.CalendarIntervalType():
            return f"INTERVAL '{format_calendar_interval(value)}'"
        case types.DayTimeIntervalType() | types.YearMonthIntervalType():
            return format_interval(data_type, value)
        case types.ArrayType():
            elements = (build_literal(element, data_type.elementType) for element in value)
            return f"ARRAY({', '.join(_format_element(element, settings) for element in elements)})"
    return format_constant(literal, settings)


def format_constant(constant: Expression, settings: SqlSettings) -> str:
    """Return the value of `constant` cast to a string, or `null`."""
    text = evaluate_constant(build_cast(constant, STRING, settings))
    return "null" if text is None else str(text)


def _format_element(element: Literal, settings: SqlSettings) -> str:
    return f"'{element.value}'" if isinstance(element.value, str) else format_literal_name(element, settings)
