"""Casts to and from variants."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from msgspec.structs import replace
from pyspark.sql import types
from pyspark.sql.types import DataType

from sparkish.sql.functions.casts import rules
from sparkish.sql.functions.lowering import build_fields, build_row_fallback, format_error, share_operands
from sparkish.sql.functions.variants.encoding import (
    MISSING,
    TYPED_SCALAR_TYPES,
    TypedScalar,
    Variant,
    decode_variant,
    encode_variant,
)
from sparkish.sql.functions.variants.json_text import (
    format_decimal,
    format_value,
    format_variant,
    parse_member_value,
    parse_variant_member,
)
from sparkish.sql.functions.variants.paths import extract_value, extract_variant
from sparkish.sql.logical.builders import build_call, format_placeholders
from sparkish.sql.logical.expressions import Expression, FallbackCall
from sparkish.sql.types.constants import BINARY, BOOLEAN, DOUBLE, LONG, STRING, TIMESTAMP, VARIANT
from sparkish.sql.types.nested import is_nested
from sparkish.sql.types.time_units import MICROS_PER_SECOND

_TYPES_BY_CLASS: dict[type, DataType] = {bool: BOOLEAN, int: LONG, float: DOUBLE, str: STRING, bytes: BINARY}
_VARIANT_NULL = b"\0"
# For a function that returns a variant, one with the same parameters that skips the encoding.
_VALUE_READERS: dict[Callable[..., Any], Callable[..., Any]] = {
    extract_variant: extract_value,
    parse_variant_member: parse_member_value,
}

# Takes an operand, a target type and a mode.
_Convert = Callable[[Expression, DataType, rules.CastMode], Expression]


def cast_to_variant(operand: Expression) -> Expression:
    if operand.data_type == VARIANT:
        return operand
    return build_row_fallback(_encode_typed_value, [operand], VARIANT, operand.data_type)


def cast_from_variant(
    operand: Expression, target: DataType, mode: rules.CastMode, time_zone: str, convert: _Convert
) -> Expression:
    """Return the content of the variant `operand` as `target`. `convert` builds the casts of its parts."""
    if not is_nested(target):
        return _cast_scalar(operand, target, mode, time_zone, convert)

    def build_conversion(variant: Expression) -> Expression:
        container = build_row_fallback(_split_container, [variant], _get_container_type(target), target)
        result = convert(container, target, mode)
        if mode == "try":
            return result
        return _require_value(result, build_is_variant_null(variant), variant, time_zone)

    return share_operands([operand], build_conversion)


def _require_value(
    result: Expression, is_null: Expression, variant: Expression, time_zone: str
) -> Expression:
    """Return `result`, but raise if it is null and `is_null` is false. Only the error evaluates `variant`."""
    error = format_error(
        "INVALID_VARIANT_CAST", "The variant {2} cannot be cast. `try_variant_get` returns NULL instead."
    )
    text = build_row_fallback(format_variant, [variant], STRING, time_zone)
    template = f"COALESCE({{0}}, CASE WHEN NOT {{1}} THEN {error} END)"
    return build_call("cast", template, [result, is_null, text], result.data_type)


def build_is_variant_null(variant: Expression) -> Expression:
    return build_call("is_variant_null", f"({{0}}).f0 = unhex('{_VARIANT_NULL.hex()}')", [variant], BOOLEAN)


def get_scalar_type(value: Any) -> DataType | None:
    """Return the type of a decoded value, or None for a null, a decimal, an array or an object."""
    return value.data_type if isinstance(value, TypedScalar) else _TYPES_BY_CLASS.get(type(value))


def _encode_typed_value(data_type: DataType, value: Any) -> Variant:
    return encode_variant(_convert_typed_value(value, data_type))


def _convert_typed_value(value: Any, data_type: DataType) -> Any:
    match data_type:
        case _ if value is None:
            return None
        case types.ArrayType():
            return [_convert_typed_value(item, data_type.elementType) for item in value]
        case types.MapType():
            return {key: _convert_typed_value(item, data_type.valueType) for key, item in value}
        case types.StructType():
            return {
                field.name: _convert_typed_value(item, field.dataType)
                for field, item in zip(data_type, value, strict=True)
            }
        case types.VariantType():
            return decode_variant(value)
    return TypedScalar(data_type, value) if data_type in TYPED_SCALAR_TYPES else value


def _get_container_type(target: DataType) -> DataType:
    if isinstance(target, types.StructType):
        return types.StructType([types.StructField(field.name, VARIANT) for field in target])
    return types.ArrayType(VARIANT) if isinstance(target, types.ArrayType) else types.MapType(STRING, VARIANT)


def _split_container(target: DataType, variant: Variant) -> tuple[Any, ...] | None:
    """Return the elements or members as variants, in the shape of `target`, or None for another shape."""
    match decode_variant(variant), target:
        case list() as items, types.ArrayType():
            return tuple(map(encode_variant, items))
        case dict() as members, types.MapType():
            return tuple((key, encode_variant(item)) for key, item in members.items())
        case dict() as members, types.StructType():
            return tuple(encode_variant(members[name]) if name in members else None for name in target.names)
    return None


def _cast_scalar(
    variant: Expression, target: DataType, mode: rules.CastMode, time_zone: str, convert: _Convert
) -> Expression:
    """Return the ordinary cast from whichever type the variant's value has."""
    sources = [
        source
        for source in [*_TYPES_BY_CLASS.values(), *TYPED_SCALAR_TYPES]
        if rules.can_cast(source, target, "ansi")
    ]
    union_type = types.StructType([types.StructField(source.typeName(), source) for source in sources])
    spread_options = (tuple(map(type, sources)), target, time_zone)
    call = variant if isinstance(variant, FallbackCall) and variant.function in _VALUE_READERS else None
    read_options = (_VALUE_READERS[call.function], *call.options) if call else (decode_variant,)

    def build_first_cast(union: Expression, *arguments: Expression) -> Expression:
        casts = [convert(field, target, "try") for field in build_fields(union)]
        result = build_call("cast", f"COALESCE({format_placeholders(len(casts))})", casts, target)
        if mode == "try":
            return result
        is_null = build_call("isnull", "{0} IS NULL", [union], BOOLEAN, False)
        return _require_value(
            result, is_null, replace(call, arguments=arguments) if call else arguments[0], time_zone
        )

    def build_conversion(*arguments: Expression) -> Expression:
        union = build_row_fallback(_spread_scalar, arguments, union_type, *spread_options, *read_options)
        return share_operands([union, *arguments], build_first_cast)

    return share_operands(call.arguments if call else [variant], build_conversion)


def _spread_scalar(
    source_classes: tuple[type, ...],
    target: DataType,
    time_zone: str,
    read_value: Callable[..., Any],
    *arguments: Any,
) -> tuple[Any, ...] | None:
    """Return one field for each of `source_classes`, of which at most one is not null, or None for a null."""
    value = read_value(*arguments)
    if value is None or value is MISSING:
        return None
    if isinstance(value, Decimal):
        value = _replace_decimal(value, target)
    elif type(value) is int and isinstance(target, types.TimestampType):
        # Unlike the ordinary cast, this one rejects an overflow.
        value = _replace_decimal(Decimal(value), target)
    elif type(value) in (dict, list) and target == STRING:
        value = format_value(value, time_zone)
    data_type = get_scalar_type(value)
    value = value.value if isinstance(value, TypedScalar) else value
    type_class = type(data_type)
    return tuple([value if source_class is type_class else None for source_class in source_classes])


def _replace_decimal(value: Decimal, target: DataType) -> Any:
    """Return a value of another type whose cast to `target` equals that of `value`."""
    if target == BOOLEAN:
        return bool(value)
    if target == TIMESTAMP:
        microseconds = int(value * MICROS_PER_SECOND)
        return TypedScalar(TIMESTAMP, microseconds) if microseconds.bit_length() < 64 else None
    if isinstance(target, types.IntegralType):
        return str(int(value))
    return format_decimal(value) if isinstance(target, types.FractionalType | types.StringType) else None
