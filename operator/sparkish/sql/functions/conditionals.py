"""Functions that choose one of their arguments."""

from collections.abc import Sequence

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.coercion import cast_to_common_type
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.lowering import share_operands
from sparkish.sql.functions.ordering import build_ordering_key
from sparkish.sql.functions.predicates import require_ordering
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import TRUE, build_literal, format_placeholders, list_placeholders
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BOOLEAN, DOUBLE, FLOAT, INT, NULL
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.nested import is_nested

_ZERO = build_literal(0, INT)


@register("when", arity=(2, None))
def resolve_when(call: CallSite) -> Expression:
    call.display_name = _format_case(call.argument_names)
    return _build_case(call, call.arguments)


@register("if", arity=3)
def resolve_if(call: CallSite) -> Expression:
    call.display_name = f"(IF({', '.join(call.argument_names)}))"
    return _build_case(call, call.arguments)


@register("nvl2", arity=3)
def resolve_nvl2(call: CallSite) -> Expression:
    return _build_case(call, [call.invoke("isnotnull", call.arguments[0]), *call.arguments[1:]])


@register("coalesce", arity=(1, None))
@register("nvl", "ifnull", arity=2)
def resolve_coalesce(call: CallSite) -> Expression:
    values = _coerce_values(call, call.arguments)
    is_nullable = all(value.is_nullable for value in values)
    return call.build(
        f"COALESCE({format_placeholders(len(values))})", values, values[0].data_type, is_nullable
    )


@register("zeroifnull", arity=1)
def resolve_zeroifnull(call: CallSite) -> Expression:
    return call.invoke("coalesce", call.arguments[0], _ZERO)


@register("nullif", arity=2)
def resolve_nullif(call: CallSite) -> Expression:
    def build_comparison_case(value: Expression, other: Expression) -> Expression:
        operands = [call.invoke("=", value, other), value]
        return call.build("CASE WHEN {0} THEN NULL ELSE {1} END", operands, value.data_type, True)

    return share_operands(call.arguments, build_comparison_case)


@register("nullifzero", arity=1)
def resolve_nullifzero(call: CallSite) -> Expression:
    return call.invoke("nullif", call.arguments[0], _ZERO)


@register("nanvl", arity=2)
def resolve_nanvl(call: CallSite) -> Expression:
    left, right = call.coerce((DOUBLE, FLOAT))
    is_float = left.data_type == FLOAT and call.arguments[1].data_type in (FLOAT, NULL)
    data_type = FLOAT if is_float else DOUBLE
    operands = [build_cast(operand, data_type, call.settings) for operand in (left, right)]
    return call.build("CASE WHEN isnan({0}) THEN {1} ELSE {0} END", operands, data_type)


@register("greatest", "least", arity=(2, None))
def resolve_extremum(call: CallSite) -> Expression:
    values = _coerce_values(call, call.arguments, promotes_strings=False)
    data_type, is_nullable = values[0].data_type, all(value.is_nullable for value in values)
    require_ordering(call, data_type)
    items = format_placeholders(len(values))
    if not is_nested(data_type):
        return call.build(f"{call.name}({items})", values, data_type, is_nullable)

    def build_by_key(*operands: Expression) -> Expression:
        keys = format_placeholders(len(operands), len(operands))
        template = f"[{items}][list_position([{keys}], {call.name}({keys}))]"
        return call.build(template, [*operands, *map(build_ordering_key, operands)], data_type, is_nullable)

    return share_operands(values, build_by_key)


def _coerce_values(
    call: CallSite, values: Sequence[Expression], promotes_strings: bool = True
) -> list[Expression]:
    coerced = cast_to_common_type(values, call.settings, promotes_strings=promotes_strings)
    if coerced is None:
        names = ", ".join(format_type(value.data_type) for value in values)
        call.reject("DATA_DIFF_TYPES", f"the values have no common type: {names}")
    return coerced


def _format_case(parts: Sequence[str]) -> str:
    """Return `CASE` over alternating conditions and values, which may end with a default."""
    branches = "".join(
        f" WHEN {condition} THEN {value}" for condition, value in zip(parts[::2], parts[1::2], strict=False)
    )
    return f"CASE{branches}{f' ELSE {parts[-1]}' if len(parts) % 2 else ''} END"


def _build_case(call: CallSite, arguments: Sequence[Expression]) -> Expression:
    operands = list(arguments)
    condition_indexes = range(0, len(operands) - 1, 2)
    value_indexes = [index for index in range(len(operands)) if index not in condition_indexes]
    values = _coerce_values(call, [operands[index] for index in value_indexes])
    for index, value in zip(value_indexes, values, strict=True):
        operands[index] = value
    for index in condition_indexes:
        if operands[index].data_type == NULL and call.name == "if":
            operands[index] = build_cast(operands[index], BOOLEAN, call.settings)
        elif operands[index].data_type != BOOLEAN:
            call.reject_argument(index, "BOOLEAN")
    conditions = [operands[index] for index in condition_indexes]
    if call.name == "when" and TRUE in conditions:
        is_nullable = any(value.is_nullable for value in values[: conditions.index(TRUE) + 1])
    else:
        is_nullable = len(operands) % 2 == 0 or any(value.is_nullable for value in values)
    template = _format_case(list_placeholders(len(operands)))
    return call.build(template, operands, values[0].data_type, is_nullable)
