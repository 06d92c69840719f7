"""Counts, sums, averages and products."""

import decimal
from collections.abc import Sequence
from typing import Any

from pyspark.sql.types import (
    AnsiIntervalType,
    DataType,
    DayTimeIntervalType,
    DecimalType,
    FractionalType,
    IntegralType,
    NumericType,
    YearMonthIntervalType,
)

from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.aggregates.splits import add_condition, build_list, skip_nulls
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.casts.rules import CastMode
from sparkish.sql.functions.collections.structs import build_struct
from sparkish.sql.functions.lowering import build_row_fallback, format_error
from sparkish.sql.functions.numeric.decimals import build_decimal_division
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal, build_not
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.logical.splits import split_by_repeating, split_count
from sparkish.sql.types.constants import BOOLEAN, DOUBLE, LONG, TIMESTAMP
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.engine import format_engine_type
from sparkish.sql.types.numbers import MAX_PRECISION, format_wrapped_integer, get_decimal_type

# A sum of decimals has this many more digits than its terms, and an average this many more after the point.
_SUM_EXTRA_DIGITS = 10
_AVERAGE_EXTRA_DIGITS = 4
# No sum of 64-bit integers overflows this type.
_WIDE_INTEGER = DecimalType(MAX_PRECISION, 0)


def build_count(call: CallSite, *values: Expression) -> Expression:
    """Return the number of rows in which no element of `values` is null."""
    if len(values) == 1:
        counts_all_rows = (
            not call.is_distinct and isinstance(values[0], Literal) and values[0].value is not None
        )
        return call.build_aggregate(
            "count", [] if counts_all_rows else values, LONG, False, split=split_count
        )
    row = build_struct([""] * len(values), values)
    return call.build_aggregate(
        "count", [row], LONG, False, split=split_count, filter=skip_nulls(call, *values)
    )


@register("count", arity=(0, None), kind="aggregate")
def resolve_count(call: CallSite) -> Expression:
    if not call.arguments:
        raise AnalysisError("WRONG_NUM_ARGS.WITH_SUGGESTION", "`count` needs an argument, such as `*`.")
    return build_count(call, *call.arguments)


@register("count_if", arity=1, kind="aggregate")
def resolve_count_if(call: CallSite) -> Expression:
    return build_count(call, call.build("NULLIF({0}, false)", call.coerce(BOOLEAN), BOOLEAN, True))


@register("sum", "try_sum", arity=1, kind="aggregate")
def resolve_sum(call: CallSite) -> Expression:
    value = _coerce_term(call)
    data_type = value.data_type
    if isinstance(data_type, DecimalType):
        return _build_decimal_sum(call, value, data_type)
    if isinstance(data_type, FractionalType):
        return _build_sum(call, value, DOUBLE)
    if isinstance(data_type, IntegralType) and data_type != LONG:
        return _build_sum(call, value, LONG)
    return _narrow_total(call, _build_sum(call, value, _WIDE_INTEGER), data_type)


@register("avg", "mean", "try_avg", arity=1, kind="aggregate")
def resolve_average(call: CallSite) -> Expression:
    value = _coerce_term(call)
    data_type, count = value.data_type, build_count(call, value)
    if isinstance(data_type, DecimalType):
        return _build_decimal_average(call, value, data_type)
    if isinstance(data_type, DayTimeIntervalType | YearMonthIntervalType):
        total = _narrow_total(call, _build_sum(call, value, _WIDE_INTEGER), data_type)
        # Ties are rounded away from zero.
        template = "(2 * CAST({0} AS HUGEINT) + sign({0}) * {1}) // (2 * {1})"
        return call.build(template, [total, count], type(data_type)())
    return call.build("{0} / {1}", [_build_sum(call, value, DOUBLE), count], DOUBLE)


@register("product", arity=1, kind="aggregate")
def resolve_product(call: CallSite) -> Expression:
    return call.build_aggregate("product", call.coerce(DOUBLE), DOUBLE, split=split_by_repeating)


def add_decimals(
    scale: int, total: decimal.Decimal, terms: Sequence[decimal.Decimal]
) -> decimal.Decimal | None:
    """Return the sum of `total` and `terms`, or None if it exceeds the maximum precision."""
    with decimal.localcontext(prec=2 * MAX_PRECISION):
        result = sum(terms, total)
    return result if result.adjusted() < MAX_PRECISION - scale else None


def _coerce_term(call: CallSite) -> Expression:
    if call.arguments[0].data_type == TIMESTAMP:
        return build_cast(call.arguments[0], DOUBLE, call.settings)
    return call.coerce_argument(0, (NumericType, AnsiIntervalType))


def _build_sum(call: CallSite, value: Expression, data_type: DataType, **fields: Any) -> Expression:
    return call.build_aggregate("sum", [value], data_type, True, split=split_by_repeating, **fields)


def _narrow_total(call: CallSite, total: Expression, data_type: DataType) -> Expression:
    """Return the wide integer `total` as a long or an interval."""
    template = f"TRY_CAST({{0}} AS {format_engine_type(data_type)})"
    if call.is_try:
        return call.build(template, [total], data_type)
    if data_type == LONG and not call.settings.is_ansi:
        return call.build(format_wrapped_integer("CAST({0} AS HUGEINT)", 64), [total], LONG)
    condition = "ARITHMETIC_OVERFLOW" if data_type == LONG else "INTERVAL_ARITHMETIC_OVERFLOW.WITH_SUGGESTION"
    error = format_error(condition, f"The sum {{0}} overflows {format_type(data_type)}.")
    return call.build(
        f"COALESCE({template}, CASE WHEN {{0}} IS NOT NULL THEN {error} END)", [total], data_type
    )


def _build_decimal_sum(call: CallSite, value: Expression, data_type: DecimalType) -> Expression:
    precision, scale = data_type.precision + _SUM_EXTRA_DIGITS, data_type.scale
    sum_type = DecimalType(min(precision, MAX_PRECISION), scale)
    if precision <= MAX_PRECISION or call.fails_on_error:
        return _build_sum(call, value, sum_type)
    # DuckDB raises an error on overflow, so Python adds the rare terms that are large enough to cause one.
    limit = build_literal(decimal.Decimal(1).scaleb(MAX_PRECISION - _SUM_EXTRA_DIGITS - scale), data_type)
    is_small = call.build("abs({0}) < {1}", [value, limit], BOOLEAN)
    small_total = _build_sum(call, value, sum_type, filter=add_condition(call, is_small))
    large_terms = build_list(call, value, filter=add_condition(call, build_not(is_small)))
    initial = call.build("COALESCE({0}, 0)", [small_total], sum_type, False)
    total = build_row_fallback(add_decimals, [initial, large_terms], sum_type, scale)
    return call.build(
        "CASE WHEN {0} IS NULL THEN {1} ELSE {2} END", [large_terms, small_total, total], sum_type
    )


def _build_decimal_average(call: CallSite, value: Expression, data_type: DecimalType) -> Expression:
    size = (
        min(digits + _AVERAGE_EXTRA_DIGITS, MAX_PRECISION)
        for digits in (data_type.precision, data_type.scale)
    )
    count = call.build("NULLIF({0}, 0)", [build_count(call, value)], get_decimal_type(LONG), True)
    mode: CastMode = "ansi" if call.fails_on_error else "legacy"
    return build_decimal_division(_build_decimal_sum(call, value, data_type), count, DecimalType(*size), mode)
