"""Aggregates that collect their input into an array or a string, and `mode`."""

from msgspec.structs import replace
from pyspark.sql.types import ArrayType, StringType

from sparkish.sql.codegen.expressions import format_direction
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.aggregates.splits import build_histogram, build_list, build_set
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.collections.arguments import get_array
from sparkish.sql.functions.collections.arrays import build_sorted_array
from sparkish.sql.functions.collections.search import build_distinct_array
from sparkish.sql.functions.ordering import build_ordering_key
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BINARY, BOOLEAN, NULL, STRING
from sparkish.sql.types.nested import contains_map


@register("collect_list", "array_agg", "collect_set", arity=1, kind="aggregate")
def resolve_collect(call: CallSite) -> Expression:
    value, is_set = call.arguments[0], call.name == "collect_set"
    if is_set:
        _require_no_map(call, value)
    keeps_nulls = call.ignores_nulls is False
    call.name = "collect_set" if is_set else "collect_list"
    call.display_name = call.format_name() + " RESPECT NULLS" * keeps_nulls
    required = [] if keeps_nulls else [value]
    if is_set:
        values = build_set(call, value, *required)
    else:
        values = build_list(call, value, *required, has_unreduced_partials=True)
    return call.build("COALESCE({0}, [])", [values], ArrayType(value.data_type, keeps_nulls), False)


@register("collect_union", arity=1, kind="aggregate")
def resolve_collect_union(call: CallSite) -> Expression:
    array, array_type = get_array(call)
    _require_no_map(call, array)
    keeps_nulls = call.ignores_nulls is False
    call.display_name = call.format_name() + " RESPECT NULLS" * keeps_nulls
    elements = "flatten({0})" if keeps_nulls else "list_filter(flatten({0}), lambda x: x IS NOT NULL)"
    arrays = build_set(call, array, array)
    return build_distinct_array(
        call.build(
            f"COALESCE({elements}, [])", [arrays], ArrayType(array_type.elementType, keeps_nulls), False
        )
    )


@register("listagg", "string_agg", arity=(1, 2), kind="aggregate")
def resolve_listagg(call: CallSite) -> Expression:
    if len(call.arguments) == 1:
        call.add_default(build_literal(None, NULL), "NULL")
    value = call.coerce_argument(0, (STRING, BINARY))
    if call.arguments[1].data_type not in (NULL, value.data_type):
        call.reject("DATA_DIFF_TYPES", "the delimiter must have the type of the values")
    delimiter = call.get_constant(1, value.data_type)
    if call.order:
        call.display_name = f"{call.format_name()} WITHIN GROUP (ORDER BY {_format_order(call)})"
    values = _build_ordered_list(call, value)
    if isinstance(value.data_type, StringType):
        return call.build(
            "list_aggregate({0}, 'string_agg', {1})", [values, build_literal(delimiter or "", STRING)], STRING
        )
    return call.build(
        "list_reduce({0}, lambda a, b: a || {1} || b)",
        [values, build_literal(delimiter or b"", BINARY)],
        BINARY,
    )


@register("mode", arity=(0, 2), kind="aggregate")
def resolve_mode(call: CallSite) -> Expression:
    if bool(call.arguments) == bool(call.order) or len(call.order) > 1:
        raise AnalysisError(
            "INVALID_WITHIN_GROUP_EXPRESSION.WRONG_NUM_ORDERINGS"
            if call.order
            else "INVALID_WITHIN_GROUP_EXPRESSION.WITHIN_GROUP_MISSING",
            "`mode` takes either an argument, or WITHIN GROUP with one sort key.",
        )
    value, name = (
        (call.order[0].expression, call.order_names[0])
        if call.order
        else (call.arguments[0], call.argument_names[0])
    )
    selects_lowest = not call.order or call.order[0].is_ascending
    if call.order or (len(call.arguments) == 2 and call.get_constant(1, BOOLEAN)):
        # Spark shows the opposite direction.
        call.display_name = f"mode() WITHIN GROUP (ORDER BY {name}{' DESC' * selects_lowest})"
    else:
        call.display_name = f"mode({'DISTINCT ' * call.is_distinct}{name})"
        # Any tied value is correct here. DuckDB's function has no split, but needs no order or map per row.
        if call.is_windowed or contains_map(value.data_type):
            return call.build_aggregate("mode", [value], value.data_type)
    counts = build_histogram(call, value)
    # The keys that have the highest count.
    template = (
        "invoke(lambda top: list_where(map_keys({0}), list_transform(map_values({0}), lambda n: n = top)), "
        "list_max(map_values({0})))"
    )
    return call.invoke(
        "array_min" if selects_lowest else "array_max",
        call.build(template, [counts], ArrayType(value.data_type)),
    )


def _require_no_map(call: CallSite, value: Expression) -> None:
    if contains_map(value.data_type):
        call.reject("UNSUPPORTED_INPUT_TYPE", "a set cannot contain a map")


def _format_order(call: CallSite) -> str:
    return ", ".join(
        f"{name} {format_direction(key)}" for key, name in zip(call.order, call.order_names, strict=True)
    )


def _build_ordered_list(call: CallSite, value: Expression) -> Expression:
    """Return the array of `value`, the coerced first argument, in the order of `WITHIN GROUP`."""
    if not call.order:
        return build_list(call, value, value)
    if not call.is_distinct:
        order = tuple(replace(key, expression=build_ordering_key(key.expression)) for key in call.order)
        return build_list(call, value, value, order=order, split=None)
    argument = call.arguments[0]
    if [name.lower() for name in call.order_names] != [call.argument_names[0].lower()]:
        raise AnalysisError(
            "INVALID_WITHIN_GROUP_EXPRESSION.MISMATCH_WITH_DISTINCT_INPUT",
            f"With DISTINCT, `{call.name}` can be ordered only by its argument.",
        )
    values = build_sorted_array(build_set(call, argument, argument), call.order[0].is_ascending)
    return build_cast(values, ArrayType(value.data_type), call.settings)
