"""Aggregates that select one of their input values, and the boolean and bitwise aggregates."""

from msgspec.structs import replace
from pyspark.sql.types import ArrayType, IntegralType

from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.aggregates.splits import skip_nulls, split_list
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.collections.structs import build_field_access, build_struct
from sparkish.sql.functions.ordering import build_ordering_key
from sparkish.sql.functions.predicates import require_ordering
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_call, build_is_not_null
from sparkish.sql.logical.expressions import AggregateCall, Expression, Literal
from sparkish.sql.logical.splits import AddPartial, split_by_repeating
from sparkish.sql.types.constants import BOOLEAN, LONG

_BOOLEAN_FUNCTIONS = {
    "bool_and": "bool_and",
    "every": "bool_and",
    "bool_or": "bool_or",
    "some": "bool_or",
    "any": "bool_or",
}
_MAX_SELECTED_COUNT = 100_000


@register("min", "max", arity=1, kind="aggregate")
def resolve_extreme(call: CallSite) -> Expression:
    value = call.arguments[0]
    require_ordering(call, value.data_type)
    key = build_ordering_key(value)
    if key is value:
        return call.build_aggregate(
            call.name, [value], value.data_type, split=split_by_repeating, is_distinct=False
        )
    return _build_extreme_by_key(call, value, key)


@register("min_by", "max_by", arity=(2, 3), kind="aggregate")
def resolve_extreme_by(call: CallSite) -> Expression:
    value, order = call.arguments[:2]
    require_ordering(call, order.data_type)
    key = build_ordering_key(order)
    if len(call.arguments) == 2:
        return _build_extreme_by_key(call, value, key)
    count = call.get_bounded_constant(2, 1, _MAX_SELECTED_COUNT)
    # DuckDB skips a null value, but not a struct that contains one.
    row = build_struct(["value", "key"], [value, key])
    arguments = [row, key, Literal(LONG, False, count)]
    rows = call.build_aggregate(
        f"arg_{call.name[:3]}", arguments, ArrayType(row.data_type), split=split_top_rows
    )
    return call.build("list_transform({0}, lambda x: (x).f0)", [rows], ArrayType(value.data_type))


@register("first", "first_value", "last", "last_value", "any_value", arity=(1, 2), kind="aggregate")
def resolve_first_or_last(call: CallSite) -> Expression:
    value, ignores_nulls = call.arguments[0], get_ignores_nulls(call, 1)
    function = "last" if call.name.startswith("last") else "first"
    # With `IGNORE NULLS` or `RESPECT NULLS`, Spark shows the primary name of a synonym.
    name = function if call.ignores_nulls is not None and call.name != "any_value" else call.name
    call.display_name = f"{name}({'DISTINCT ' * call.is_distinct}{call.argument_names[0]})"
    if not call.is_windowed:
        condition = skip_nulls(call, value) if ignores_nulls else call.filter
        return call.build_aggregate(
            function, [value], value.data_type, split=split_first_or_last, filter=condition
        )
    if call.filter is None:
        return call.build_aggregate(
            f"{function}_value", [value], value.data_type, ignores_nulls=ignores_nulls
        )
    # DuckDB's window functions have no `FILTER`, so a skipped row becomes a null struct.
    row = build_struct(["value"], [value])
    condition = (skip_nulls(call, value) if ignores_nulls else None) or call.filter
    row = call.build("CASE WHEN {0} THEN {1} END", [condition, row], row.data_type, True)
    return build_field_access(
        AggregateCall(row.data_type, True, f"{function}_value", (row,), ignores_nulls=True), 0
    )


@register(*_BOOLEAN_FUNCTIONS, arity=1, kind="aggregate")
def resolve_boolean_aggregate(call: CallSite) -> Expression:
    return call.build_aggregate(
        _BOOLEAN_FUNCTIONS[call.name], call.coerce(BOOLEAN), BOOLEAN, split=split_by_repeating
    )


@register("bit_and", "bit_or", "bit_xor", arity=1, kind="aggregate")
def resolve_bitwise_aggregate(call: CallSite) -> Expression:
    value = call.coerce_argument(0, IntegralType)
    return call.build_aggregate(call.name, [value], value.data_type, split=split_by_repeating)


def get_ignores_nulls(call: CallSite, index: int) -> bool:
    """Return whether the call has `IGNORE NULLS`, or else the optional boolean argument at `index`."""
    if call.ignores_nulls is not None or len(call.arguments) <= index:
        return bool(call.ignores_nulls)
    argument = call.arguments[index]
    if not isinstance(argument, Literal) or argument.data_type != BOOLEAN:
        raise AnalysisError(
            "INVALID_PARAMETER_VALUE.BOOLEAN",
            f"Argument {index + 1} of `{call.name}` must be a boolean literal.",
        )
    return bool(argument.value)


def split_first_or_last(call: AggregateCall, add_partial: AddPartial) -> Expression:
    # A task that had no row for the group gives a null struct, which differs from a null value.
    row = build_struct(["value"], call.arguments)
    partial = add_partial(replace(call, arguments=(row,), data_type=row.data_type))
    merged = AggregateCall(row.data_type, True, call.function, (partial,), filter=build_is_not_null(partial))
    return build_field_access(merged, 0)


def split_extreme_by_key(call: AggregateCall, add_partial: AddPartial) -> Expression:
    key = call.arguments[1]
    extreme_key = AggregateCall(key.data_type, True, call.function.split("_")[1], (key,), filter=call.filter)
    return AggregateCall(call.data_type, True, call.function, (add_partial(call), add_partial(extreme_key)))


def split_top_rows(call: AggregateCall, add_partial: AddPartial) -> Expression:
    rows = split_list(call, add_partial)
    order = "ASC" if call.function == "arg_min" else "DESC"
    indexes = f"list_grade_up(list_transform({{0}}, lambda x: (x).f1), '{order}')"
    template = f"list_select({{0}}, list_slice({indexes}, 1, {{1}}))"
    return build_call(call.function, template, [rows, call.arguments[2]], call.data_type)


def _build_extreme_by_key(call: CallSite, value: Expression, key: Expression) -> Expression:
    function = f"arg_{call.name[:3]}_null"
    return call.build_aggregate(
        function, [value, key], value.data_type, split=split_extreme_by_key, is_distinct=False
    )
