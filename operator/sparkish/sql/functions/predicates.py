"""Comparisons, membership tests and boolean logic."""

import math
from collections.abc import Sequence
from decimal import Decimal

from pyspark.sql import types
from pyspark.sql.types import DataType

from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts import rules
from sparkish.sql.functions.casts.coercion import cast_to_common_type, find_common_type
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.casts.folding import narrow_literal
from sparkish.sql.functions.ordering import build_ordering_key
from sparkish.sql.functions.registry import register
from sparkish.sql.logical import builders
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.settings import SqlSettings
from sparkish.sql.types.constants import BOOLEAN, DOUBLE, FLOAT, LONG, NULL, STRING
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.nested import is_orderable


@register("=", "==", "<", "<=", ">", ">=", "<=>", arity=2)
def resolve_comparison(call: CallSite) -> Expression:
    operator = "=" if call.name == "==" else call.name
    if operator not in ("=", "<=>"):
        _round_decimal_bound(call, operator)
    call.display_name = f"({f' {operator} '.join(call.argument_names)})"
    return _compare_operands(call, operator, *call.arguments)


@register("!=", "<>", arity=2)
def resolve_inequality(call: CallSite) -> Expression:
    call.display_name = f"(NOT ({' = '.join(call.argument_names)}))"
    return builders.build_not(_compare_operands(call, "=", *call.arguments))


@register("equal_null", arity=2)
def resolve_equal_null(call: CallSite) -> Expression:
    return _compare_operands(call, "<=>", *call.arguments)


@register("between", arity=3)
def resolve_between(call: CallSite) -> Expression:
    operand, lower, upper = call.arguments
    return builders.build_and(
        _compare_operands(call, ">=", operand, lower), _compare_operands(call, "<=", operand, upper)
    )


@register("in", arity=(1, None))
def resolve_in(call: CallSite) -> Expression:
    call.display_name = f"({call.argument_names[0]} IN ({', '.join(call.argument_names[1:])}))"
    operands = _coerce_alike(call.arguments, call.settings)
    if operands is None:
        call.reject("DATA_DIFF_TYPES", "the value and the candidates have no common type")
    require_ordering(call, operands[0].data_type)
    operand, *candidates = operands
    if candidates:
        return builders.build_in(operand, candidates)
    template = "false" if call.settings.is_ansi else "CASE WHEN {0} IS NOT NULL THEN false END"
    return call.build(template, [operand], BOOLEAN)


@register("and", "or", arity=2)
def resolve_connective(call: CallSite) -> Expression:
    call.display_name = f"({f' {call.name.upper()} '.join(call.argument_names)})"
    common = find_common_type([argument.data_type for argument in call.arguments], call.settings)
    if common not in (BOOLEAN, NULL):
        call.reject(
            "BINARY_OP_WRONG_TYPE" if common else "BINARY_OP_DIFF_TYPES", "the operands must be BOOLEAN"
        )
    return (builders.build_and if call.name == "and" else builders.build_or)(*call.coerce(BOOLEAN))


@register("not", "!", arity=1)
def resolve_not(call: CallSite) -> Expression:
    call.display_name = f"(NOT {call.argument_names[0]})"
    return builders.build_not(*call.coerce(BOOLEAN))


@register("isnull", arity=1)
def resolve_isnull(call: CallSite) -> Expression:
    call.display_name = f"({call.argument_names[0]} IS NULL)"
    return builders.build_is_null(call.arguments[0])


@register("isnotnull", arity=1)
def resolve_isnotnull(call: CallSite) -> Expression:
    call.display_name = f"({call.argument_names[0]} IS NOT NULL)"
    return builders.build_is_not_null(call.arguments[0])


@register("isnan", arity=1)
def resolve_isnan(call: CallSite) -> Expression:
    return call.build("COALESCE(isnan({0}), false)", call.coerce((DOUBLE, FLOAT)), BOOLEAN, False)


def require_ordering(call: CallSite, data_type: DataType) -> None:
    if not is_orderable(data_type):
        call.reject("INVALID_ORDERING_TYPE", f"{format_type(data_type)} has no ordering")


def _round_decimal_bound(call: CallSite, operator: str) -> None:
    """Rewrite `integer < 1.5` as `integer < 2`, which Spark also shows in the output column's name."""
    for index, bound in enumerate(call.arguments):
        is_decimal = type(bound) is Literal and isinstance(bound.value, Decimal)
        if is_decimal and isinstance(call.arguments[1 - index].data_type, types.IntegralType):
            rounds_up = (operator in ("<", ">=")) == (index == 1)
            value = (math.ceil if rounds_up else math.floor)(evaluate_constant(bound))
            if value.bit_length() < 64:
                call.arguments[index], call.argument_names[index] = (
                    builders.build_literal(value, LONG),
                    str(value),
                )


def _compare_operands(call: CallSite, operator: str, left: Expression, right: Expression) -> Expression:
    settings = call.settings
    target = (
        None if settings.is_ansi else _find_legacy_comparison_type(operator, left.data_type, right.data_type)
    )
    operands = (
        _coerce_alike([left, right], settings, promotes_strings=settings.is_ansi)
        if target is None
        else [build_cast(operand, target, settings) for operand in (left, right)]
    )
    if operands is None:
        names = " and ".join(format_type(operand.data_type) for operand in (left, right))
        call.reject("BINARY_OP_DIFF_TYPES", f"{names} are not comparable")
    require_ordering(call, operands[0].data_type)
    if operator not in ("=", "<=>"):
        operands = [build_ordering_key(operand) for operand in operands]
    return builders.build_comparison(operator, *operands)


def _find_legacy_comparison_type(operator: str, left: DataType, right: DataType) -> DataType | None:
    """Return the operands' type where the legacy rules of comparison differ from those of a common type."""
    for first, second in ((left, right), (right, left)):
        if (
            first == STRING
            and isinstance(second, types.AtomicType)
            and not isinstance(second, types.AnsiIntervalType)
        ):
            return DOUBLE if isinstance(second, types.DecimalType) else second
        if first == BOOLEAN and isinstance(second, types.NumericType) and operator in ("=", "<=>"):
            return second
    return None


def _coerce_alike(
    operands: Sequence[Expression], settings: SqlSettings, promotes_strings: bool = True
) -> list[Expression] | None:
    """Return `operands` with one type, or None. A column is left bare if the literals fit its type."""
    data_types = [operand.data_type for operand in operands]
    if all(rules.is_same_type(data_type, data_types[0]) for data_type in data_types):
        return [builders.build_engine_cast(operand, data_types[0]) for operand in operands]
    coerced = cast_to_common_type(operands, settings, promotes_strings=promotes_strings)
    columns = [operand for operand in operands if not isinstance(operand, Literal)]
    if (
        coerced is None
        or len(columns) != 1
        or not rules.can_upcast(columns[0].data_type, coerced[0].data_type)
    ):
        return coerced
    narrowed = [
        narrow_literal(new, columns[0].data_type) if isinstance(old, Literal) else old
        for old, new in zip(operands, coerced, strict=True)
    ]
    return coerced if None in narrowed else [operand for operand in narrowed if operand is not None]
