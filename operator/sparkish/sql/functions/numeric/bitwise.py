"""Bitwise operators, shifts, and the scalar functions of bitmaps."""

from pyspark.sql import types

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.coercion import cast_to_common_type
from sparkish.sql.functions.lowering import format_error
from sparkish.sql.functions.numeric.arithmetic import reject_operands
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types import numbers
from sparkish.sql.types.constants import BINARY, BYTE, INT, LONG, NULL

_OPERATOR_TEMPLATES = {"&": "{0} & {1}", "|": "{0} | {1}", "^": "xor({0}, {1})"}
_SHIFT_OPERATORS = {"shiftleft": "<<", "shiftright": ">>", "shiftrightunsigned": ">>>"}
BITMAP_BIT_COUNT = 32768
_BITMAP_TEMPLATES = {
    "bitmap_bucket_number": "CASE WHEN {0} > 0 THEN 1 + ({0} - 1) // {1} ELSE {0} // {1} END",
    "bitmap_bit_position": "CASE WHEN {0} > 0 THEN ({0} - 1) % {1} ELSE -({0} % {1}) END",
}


@register(*_OPERATOR_TEMPLATES, arity=2)
def resolve_bitwise_operator(call: CallSite) -> Expression:
    call.display_name = f"({f' {call.name} '.join(call.argument_names)})"
    operands = cast_to_common_type(call.arguments, call.settings, promotes_strings=call.settings.is_ansi)
    if operands is None or not isinstance(operands[0].data_type, types.IntegralType | types.NullType):
        reject_operands(call)
    data_type = INT if operands[0].data_type == NULL else operands[0].data_type
    return call.build(_OPERATOR_TEMPLATES[call.name], operands, data_type)


@register("~", arity=1)
def resolve_bitwise_not(call: CallSite) -> Expression:
    call.display_name = f"~{call.argument_names[0]}"
    operand = call.coerce_argument(0, types.IntegralType)
    return call.build("~{0}", [operand], operand.data_type)


@register(*_SHIFT_OPERATORS, *_SHIFT_OPERATORS.values(), arity=2)
def resolve_shift(call: CallSite) -> Expression:
    operator = _SHIFT_OPERATORS.get(call.name, call.name)
    if operator == call.name:
        call.display_name = f"({f' {operator} '.join(call.argument_names)})"
    operands = call.coerce((INT, LONG), INT)
    data_type = operands[0].data_type
    bit_count, wide_type = numbers.get_bit_count(data_type), "HUGEINT" if data_type == LONG else "BIGINT"
    distance = f"({{1}} & {bit_count - 1})"
    if operator == ">>":
        return call.build(f"{{0}} >> {distance}", operands, data_type)
    # DuckDB shifts only a nonnegative number to the left, and only if no bit is lost.
    unsigned = f"(CAST({{0}} AS {wide_type}) & CAST({2**bit_count - 1} AS {wide_type}))"
    template = numbers.format_wrapped_integer(f"{unsigned} {operator[:2]} {distance}", bit_count)
    return call.build(template, operands, data_type)


@register("bit_count", arity=1)
def resolve_bit_count(call: CallSite) -> Expression:
    if not isinstance(call.arguments[0].data_type, types.IntegralType | types.BooleanType | types.NullType):
        call.reject_argument(0, "an integer or a boolean")
    return call.build("bit_count(CAST({0} AS BIGINT))", call.arguments, INT)


@register("bit_get", "getbit", arity=2)
def resolve_bit_get(call: CallSite) -> Expression:
    operands = call.coerce(types.IntegralType, INT)
    last_position = numbers.get_bit_count(operands[0].data_type) - 1
    error = format_error(
        "INVALID_PARAMETER_VALUE.BIT_POSITION_RANGE",
        f"The bit position {{1}} is not between 0 and {last_position}.",
    )
    template = (
        f"CASE WHEN {{0}} IS NOT NULL AND {{1}} NOT BETWEEN 0 AND {last_position} THEN {error} "
        "ELSE ({0} >> {1}) & 1 END"
    )
    return call.build(template, operands, BYTE)


@register(*_BITMAP_TEMPLATES, arity=1)
def resolve_bitmap_coordinate(call: CallSite) -> Expression:
    operands = [*call.coerce(LONG), build_literal(BITMAP_BIT_COUNT, LONG)]
    return call.build(_BITMAP_TEMPLATES[call.name], operands, LONG)


@register("bitmap_count", arity=1)
def resolve_bitmap_count(call: CallSite) -> Expression:
    if call.arguments[0].data_type != BINARY:
        call.reject_argument(0, "BINARY")
    template = "CASE WHEN octet_length({0}) = 0 THEN 0 ELSE bit_count(CAST({0} AS BIT)) END"
    return call.build(template, call.arguments, LONG)
