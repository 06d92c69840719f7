"""Ranking and offset functions, which require `OVER`."""

from pyspark.sql.types import NumericType

from sparkish.sql.functions.aggregates.selection import get_ignores_nulls
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.collections.structs import build_struct
from sparkish.sql.functions.lowering import NULL_GUARD_TEMPLATE, format_error
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import DOUBLE, INT, LONG, NULL, TIMESTAMP, TIMESTAMP_NTZ


@register("row_number", "cume_dist", "rank", "dense_rank", "percent_rank", arity=0, kind="window")
def resolve_ranking(call: CallSite) -> Expression:
    if call.name in ("rank", "dense_rank", "percent_rank"):
        call.display_name = f"{call.name.upper()}()"
    return call.build_aggregate(
        call.name, [], DOUBLE if call.name in ("cume_dist", "percent_rank") else INT, False
    )


@register("ntile", arity=(0, 1), kind="window")
def resolve_ntile(call: CallSite) -> Expression:
    if not call.arguments:
        call.add_default(build_literal(1, INT), "1")
    if call.arguments[0].data_type != INT:
        call.reject_argument(0, "INT")
    return call.build_aggregate(
        "ntile", [build_literal(call.get_bounded_constant(0, minimum=1), LONG)], INT, False
    )


@register("lag", "lead", arity=(1, 3), kind="window")
def resolve_offset(call: CallSite) -> Expression:
    if len(call.arguments) == 1:
        call.add_default(build_literal(1, INT), "1")
    if len(call.arguments) == 2:
        call.add_default(build_literal(None, NULL), "NULL")
    value, offset = call.arguments[0], call.get_constant(1, INT)
    default = build_cast(call.coerce_argument(2, value.data_type), value.data_type, call.settings)
    arguments = [value, build_literal(offset or 0, LONG), default]
    is_nullable = value.is_nullable or default.is_nullable
    return call.build_aggregate(
        call.name, arguments, value.data_type, is_nullable, ignores_nulls=bool(call.ignores_nulls)
    )


@register("nth_value", arity=(2, 3), kind="window")
def resolve_nth_value(call: CallSite) -> Expression:
    value, ignores_nulls = call.arguments[0], get_ignores_nulls(call, 2)
    call.display_name = f"nth_value({', '.join(call.argument_names[:2])}){' ignore nulls' * ignores_nulls}"
    arguments = [value, build_literal(call.get_bounded_constant(1, minimum=1), LONG)]
    return call.build_aggregate("nth_value", arguments, value.data_type, ignores_nulls=ignores_nulls)


@register("counter_diff", arity=(1, 2), kind="window")
def resolve_counter_difference(call: CallSite) -> Expression:
    value = call.coerce_argument(0, NumericType)
    start_time: Expression = build_literal(None, TIMESTAMP)
    if len(call.arguments) == 2:
        start_time = call.coerce_argument(1, (TIMESTAMP, TIMESTAMP_NTZ))
    row = build_struct(["value", "start_time"], [value, start_time])
    row = call.build(NULL_GUARD_TEMPLATE, [value, row], row.data_type)
    # Both calls are windows, so that the result reads no column outside one.
    rows = [
        call.build_aggregate(
            "lag", [row, build_literal(offset, LONG)], row.data_type, ignores_nulls=offset > 0
        )
        for offset in (0, 1)
    ]
    negative_error = format_error("COUNTER_DIFF_NEGATIVE_COUNTER_VALUE", "A counter's value is negative.")
    time_error = format_error("COUNTER_DIFF_START_TIME_DECREASED", "A counter's start time decreased.")
    template = (
        f"CASE WHEN ({{0}}).f0 < 0 THEN {negative_error} WHEN ({{0}}).f1 < ({{1}}).f1 THEN {time_error} "
        "WHEN ({0}).f1 > ({1}).f1 OR ({0}).f0 < ({1}).f0 THEN NULL ELSE ({0}).f0 - ({1}).f0 END"
    )
    return call.build(template, rows, value.data_type)
