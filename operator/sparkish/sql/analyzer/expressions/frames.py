"""Resolves the `ROWS` or `RANGE` frame of a window."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.datetime.zone_rules import parse_zone
from sparkish.sql.functions.datetime.zones import has_fixed_offset
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.traversal import is_constant
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.types.constants import CALENDAR_INTERVAL, INT, LONG, TIMESTAMP
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.time_units import MICROS_PER_DAY

if TYPE_CHECKING:
    from sparkish.sql.analyzer.context import Context
    from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver

_EMPTY_FRAME = ex.WindowFrame("rows", build_literal(2, LONG), build_literal(1, LONG))


def resolve_frame(
    node: sx.WindowFrame, order: Sequence[ex.SortOrder], resolver: ExpressionResolver
) -> tuple[ex.WindowFrame, str]:
    """Return the frame and its text."""
    if node.unit == "range" and not order and (node.lower, node.upper) != ("unbounded", "unbounded"):
        _reject_frame("RANGE_FRAME_WITHOUT_ORDER", "a RANGE frame requires ORDER BY")
    lower, lower_text = _resolve_bound(node.lower, "PRECEDING", node.unit, order, resolver)
    upper, upper_text = _resolve_bound(node.upper, "FOLLOWING", node.unit, order, resolver)
    has_offsets = isinstance(node.lower, sx.Expression) and isinstance(node.upper, sx.Expression)
    if has_offsets and lower and upper and lower.value > upper.value:
        _reject_frame("SPECIFIED_WINDOW_FRAME_WRONG_COMPARISON", "the lower bound is after the upper bound")
    text = f"{node.unit.upper()} BETWEEN {lower_text} AND {upper_text}"
    # SQL rejects these two forms of an empty frame.
    is_empty = (node.upper == "current" and _get_sign(lower) > 0) or (
        node.lower == "current" and _get_sign(upper) < 0
    )
    return _EMPTY_FRAME if is_empty else ex.WindowFrame(node.unit, lower, upper), text


def _get_sign(bound: ex.Literal | None) -> int:
    offset = 0 if bound is None else sum(bound.value) if isinstance(bound.value, tuple) else bound.value
    return int(offset > 0) - int(offset < 0)


def _resolve_bound(
    node: sx.Expression | str,
    direction: str,
    unit: str,
    order: Sequence[ex.SortOrder],
    resolver: ExpressionResolver,
) -> tuple[ex.Literal | None, str]:
    if isinstance(node, str):
        return (
            (None, f"UNBOUNDED {direction}")
            if node == "unbounded"
            else (build_literal(0, INT), "CURRENT ROW")
        )
    offset = resolver.resolve(node)
    if not is_constant(offset.expression):
        _reject_frame(
            "SPECIFIED_WINDOW_FRAME_WITHOUT_FOLDABLE", f'the bound "{offset.text}" is not a constant'
        )
    text = f"{offset.text} FOLLOWING"
    data_type = offset.expression.data_type
    # Spark does not recognize a negation that it has cast to the type of the sort key.
    is_cast = (
        unit == "range"
        and isinstance(order[0].expression.data_type, types.NumericType)
        and order[0].expression.data_type != data_type
    )
    if isinstance(node, sx.FunctionCall) and node.name in ("-", "negative") and len(node.arguments) == 1:
        distance = resolver.resolve(node.arguments[0]).text
        text = f"(- {distance}) FOLLOWING" if is_cast else f"{distance} PRECEDING"
    if unit == "range":
        return _convert_range_offset(offset.expression, order, resolver.context), text
    if not isinstance(offset.expression.data_type, types.IntegralType):
        _reject_frame(
            "SPECIFIED_WINDOW_FRAME_UNACCEPTED_TYPE", f'the bound "{offset.text}" is not an integer'
        )
    return build_literal(_evaluate_offset(offset.expression), LONG), text


def _convert_range_offset(
    offset: ex.Expression, order: Sequence[ex.SortOrder], context: Context
) -> ex.Literal:
    """Return `offset` as a value that DuckDB can add to the sort key."""
    if len(order) > 1:
        _reject_frame("RANGE_FRAME_MULTI_ORDER", "a RANGE frame with an offset requires one sort key")
    key_type = order[0].expression.data_type
    match key_type, offset.data_type:
        case types.NumericType(), types.NumericType():
            return build_literal(_evaluate_offset(context.cast(offset, key_type)), key_type)
        case types.DateType(), types.IntegerType():
            return build_literal(_evaluate_offset(offset), INT)
        case types.AnsiIntervalType(), _ if type(key_type) is type(offset.data_type):
            return build_literal(_evaluate_offset(offset), LONG)
        case (
            types.DateType() | types.TimestampType() | types.TimestampNTZType(),
            types.AnsiIntervalType() | types.CalendarIntervalType(),
        ):
            interval = _convert_to_calendar_interval(offset)
            if key_type == TIMESTAMP:
                _check_zone(interval, context.settings.time_zone)
            return build_literal(interval, CALENDAR_INTERVAL)
    is_key_valid = isinstance(key_type, types.NumericType | types.DateType | types.TimestampType)
    _reject_frame(
        "RANGE_FRAME_INVALID_TYPE" if is_key_valid else "SPECIFIED_WINDOW_FRAME_UNACCEPTED_TYPE",
        f"a sort key of type {format_type(key_type)} has no offset of type {format_type(offset.data_type)}",
    )


def _check_zone(interval: tuple[int, int, int], zone: str) -> None:
    """DuckDB adds `interval` in UTC, and Spark in `zone`. Raise if the results can differ."""
    months, days, _ = interval
    if (months and parse_zone(zone) != 0) or (days and not has_fixed_offset(zone)):
        raise UnsupportedError(
            f"A RANGE frame of days or months over a timestamp is not supported in the time zone {zone}. "
            "Order by a date, a TIMESTAMP_NTZ or unix_timestamp() instead."
        )


def _convert_to_calendar_interval(offset: ex.Expression) -> tuple[int, int, int]:
    value = _evaluate_offset(offset)
    if isinstance(offset.data_type, types.YearMonthIntervalType):
        return value, 0, 0
    if isinstance(offset.data_type, types.DayTimeIntervalType):
        days = math.trunc(value / MICROS_PER_DAY)
        return 0, days, value - days * MICROS_PER_DAY
    months, days, microseconds = value
    return months, days, microseconds


def _evaluate_offset(offset: ex.Expression) -> Any:
    value = evaluate_constant(offset)
    if value is None:
        _reject_frame("SPECIFIED_WINDOW_FRAME_UNACCEPTED_TYPE", "a bound is null")
    return value


def _reject_frame(subcondition: str, reason: str) -> NoReturn:
    raise AnalysisError(f"DATATYPE_MISMATCH.{subcondition}", f"The window frame is invalid: {reason}.")
