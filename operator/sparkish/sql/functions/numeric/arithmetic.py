"""The arithmetic operators, and their `try_` variants.

In ANSI mode an integer overflow is DuckDB's own error, which the task translates to Spark's condition.
"""

from typing import NoReturn

from pyspark.sql import types
from pyspark.sql.types import DataType

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.coercion import find_common_type
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.casts.rules import CastMode
from sparkish.sql.functions.datetime.arithmetic import resolve_datetime_operator
from sparkish.sql.functions.lowering import format_error, set_nullability, share_operands
from sparkish.sql.functions.numeric.decimals import build_decimal_operation
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_call
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.types import numbers
from sparkish.sql.types.constants import BYTE, DOUBLE, LONG, NULL, STRING
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.engine import format_engine_type

_INFIX_OPERATORS = ("+", "-", "*", "/", "%", "div")
_FUNCTION_OPERATORS = {
    "mod": "%",
    "pmod": "pmod",
    "try_add": "+",
    "try_subtract": "-",
    "try_multiply": "*",
    "try_divide": "/",
    "try_mod": "%",
}
_ZERO_DIVISOR_CONDITIONS = {
    "/": "DIVIDE_BY_ZERO",
    "div": "DIVIDE_BY_ZERO",
    "%": "REMAINDER_BY_ZERO",
    "pmod": "REMAINDER_BY_ZERO",
}
_TEMPORAL_TYPES = (types.DatetimeType, types.AnsiIntervalType, types.CalendarIntervalType)


@register("+", "-", arity=(1, 2))
def resolve_additive_operator(call: CallSite) -> Expression:
    if len(call.arguments) == 2:
        return resolve_binary_operator(call)
    return resolve_positive(call) if call.name == "+" else resolve_negative(call)


@register("*", "/", "%", "div", *_FUNCTION_OPERATORS, arity=2)
def resolve_binary_operator(call: CallSite) -> Expression:
    operator = _FUNCTION_OPERATORS.get(call.name, call.name)
    if call.name in _INFIX_OPERATORS:
        call.display_name = f"({f' {operator} '.join(call.argument_names)})"
    if any(isinstance(argument.data_type, _TEMPORAL_TYPES) for argument in call.arguments):
        result = resolve_datetime_operator(call, operator)
        if call.name not in _INFIX_OPERATORS:
            call.display_name = None
        return result
    mode: CastMode = "try" if call.is_try else "ansi" if call.settings.is_ansi else "legacy"
    left, right = _coerce_operands(call, operator, mode)
    is_decimal = isinstance(left.data_type, types.DecimalType)
    if operator in _ZERO_DIVISOR_CONDITIONS:
        return set_nullability(_build_division(call, operator, left, right, mode), True)
    if is_decimal:
        result = build_decimal_operation(operator, left, right, mode)
    else:
        result = call.build(_format_operation(operator, left.data_type, mode), [left, right], left.data_type)
    adds_nulls = mode == "try" or (is_decimal and mode == "legacy")
    return set_nullability(result, left.is_nullable or right.is_nullable or adds_nulls)


@register("positive", arity=1)
def resolve_positive(call: CallSite) -> Expression:
    call.display_name = f"(+ {call.argument_names[0]})"
    return _coerce_signed_operand(call)


@register("negative", arity=1)
def resolve_negative(call: CallSite) -> Expression:
    if call.name == "-":
        call.display_name = f"(- {call.argument_names[0]})"
    return _build_sign_change(call, "-({0})", _coerce_signed_operand(call))


@register("abs", arity=1)
def resolve_abs(call: CallSite) -> Expression:
    operand = _coerce_signed_operand(call)
    if isinstance(operand.data_type, types.CalendarIntervalType):
        call.reject_argument(0, "a number or an ANSI interval")
    return _build_sign_change(call, "abs({0})", operand)


def reject_operands(call: CallSite) -> NoReturn:
    """Raise Spark's error for an operator that does not accept the types of its two operands."""
    data_types = [argument.data_type for argument in call.arguments]
    names = " and ".join(format_type(data_type) for data_type in data_types)
    # The condition depends on the types after these promotions, which Spark applies before its check.
    if (
        STRING in data_types
        and call.settings.is_ansi
        and (common := find_common_type(data_types, call.settings))
    ):
        data_types = [common, common]
    has_floating = any(data_type == STRING or numbers.is_floating(data_type) for data_type in data_types)
    left, right = (
        DOUBLE if has_floating and isinstance(data_type, types.StringType | types.DecimalType) else data_type
        for data_type in data_types
    )
    call.reject(
        "BINARY_OP_WRONG_TYPE" if left == right else "BINARY_OP_DIFF_TYPES", f"the operands are {names}"
    )


def _coerce_signed_operand(call: CallSite) -> Expression:
    return call.coerce_argument(0, (types.NumericType, types.AnsiIntervalType, types.CalendarIntervalType))


def _build_sign_change(call: CallSite, template: str, operand: Expression) -> Expression:
    if isinstance(operand.data_type, types.IntegralType) and not call.settings.is_ansi:
        minimum, _ = numbers.get_integer_range(operand.data_type)
        template = f"CASE WHEN {{0}} = {minimum} THEN {{0}} ELSE {template} END"
    return call.build(template, [operand], operand.data_type)


def _coerce_operands(call: CallSite, operator: str, mode: CastMode) -> list[Expression]:
    """Return the operands as two decimals, or as numbers of one other type."""
    settings = call.settings
    string_mode = mode if mode == "try" else None
    operands = call.arguments
    if not settings.is_ansi:
        operands = [
            build_cast(part, DOUBLE, settings) if part.data_type == STRING else part for part in operands
        ]
    data_types = [operand.data_type for operand in operands]
    common = find_common_type(data_types, settings)
    if common == NULL:
        common = LONG if operator == "div" else DOUBLE
    if (
        common is None
        or not isinstance(common, types.NumericType)
        or (operator == "div" and numbers.is_floating(common))
    ):
        reject_operands(call)
    if isinstance(common, types.DecimalType):
        return [build_cast(part, _get_decimal_operand_type(part, common), settings) for part in operands]
    if operator == "/" and STRING not in data_types:
        common = DOUBLE
    operands = [
        build_cast(part, common, settings, string_mode if part.data_type == STRING else None)
        for part in operands
    ]
    return [build_cast(part, {"/": DOUBLE, "div": LONG}.get(operator, common), settings) for part in operands]


def _get_decimal_operand_type(operand: Expression, common: types.DecimalType) -> DataType:
    if operand.data_type == NULL:
        return common
    # An integer literal has only the digits that it needs, so that the result keeps a larger scale.
    if type(operand) is Literal and isinstance(operand.value, int) and operand.data_type != BYTE:
        return types.DecimalType(len(str(abs(operand.value))), 0)
    return numbers.get_decimal_type(operand.data_type)


def _format_operation(operator: str, data_type: DataType, mode: CastMode) -> str:
    """Return the template of `+`, `-` or `*` for an integral or floating type."""
    native = f"{{0}} {operator} {{1}}"
    if mode == "ansi" or numbers.is_floating(data_type):
        return native
    engine_type = format_engine_type(data_type)
    exact = f"CAST({{0}} AS {'HUGEINT' if data_type == LONG else 'BIGINT'}) {operator} {{1}}"
    wrapped = numbers.format_wrapped_integer(exact, numbers.get_bit_count(data_type))
    return f"TRY_CAST({exact} AS {engine_type})" if mode == "try" else f"CAST({wrapped} AS {engine_type})"


def _build_division(
    call: CallSite, operator: str, left: Expression, right: Expression, mode: CastMode
) -> Expression:
    def build_quotient(dividend: Expression, divisor: Expression) -> Expression:
        data_type = dividend.data_type
        if not isinstance(data_type, types.DecimalType):
            return call.build(_format_division(operator, data_type, mode), [dividend, divisor], data_type)
        result = build_decimal_operation(operator, dividend, divisor, mode)
        return build_cast(result, LONG, call.settings, "legacy") if operator == "div" else result

    def divide_checked(dividend: Expression, divisor: Expression) -> Expression:
        error = format_error(
            _ZERO_DIVISOR_CONDITIONS[operator],
            "The divisor is zero. `try_divide` and `try_mod` return NULL instead.",
        )
        template = f"CASE WHEN {{1}} = 0 AND {{0}} IS NOT NULL THEN {error} ELSE {{1}} END"
        return build_quotient(
            dividend, build_call("divisor", template, [dividend, divisor], divisor.data_type)
        )

    if isinstance(right, Literal) and right.value != 0:
        return build_quotient(left, right)
    if mode == "ansi":
        return share_operands([left, right], divide_checked)
    return build_quotient(
        left, build_call("divisor", "CASE WHEN {0} <> 0 THEN {0} END", [right], right.data_type, True)
    )


def _format_division(operator: str, data_type: DataType, mode: CastMode) -> str:
    """Return the template of `/`, `%`, `div` or `pmod` for an integral or floating type."""
    if operator == "div":
        minimum, _ = numbers.get_integer_range(LONG)
        wrapped = f"CASE WHEN {{0}} = {minimum} AND {{1}} = -1 THEN {{0}} ELSE {{0}} // {{1}} END"
        return "{0} // {1}" if mode == "ansi" else wrapped
    if operator != "pmod":
        return f"{{0}} {operator} {{1}}"
    # Java adds bytes and shorts as ints, and lets the sum of larger integers wrap.
    is_wrapped = isinstance(data_type, types.IntegerType | types.LongType)
    total = "remainder + {1}" if numbers.is_floating(data_type) else "CAST(remainder AS INTEGER) + {1}"
    if is_wrapped:
        total = _format_operation("+", data_type, "legacy").replace("{0}", "remainder")
    adjusted = f"CASE WHEN remainder < 0 THEN ({total}) % {{1}} ELSE remainder END"
    return f"invoke(lambda remainder: {adjusted}, {{0}} % {{1}})"
