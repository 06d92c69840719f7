"""Type checks and implicit casts of the arguments of array and map functions."""

from collections.abc import Sequence

from msgspec.structs import replace
from pyspark.sql.types import ArrayType, DataType, DecimalType, MapType

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.coercion import cast_to_common_type, find_common_type
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.casts.rules import is_same_type
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import NULL
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.nested import contains_type


def get_array(call: CallSite, index: int = 0, *, accepts_null: bool = False) -> tuple[Expression, ArrayType]:
    """Return the argument at `index` and its type, which must be an array, or null if `accepts_null`."""
    array = call.arguments[index]
    if accepts_null and array.data_type == NULL:
        array = build_cast(array, ArrayType(NULL), call.settings)
    if not isinstance(array.data_type, ArrayType):
        call.reject_argument(index, "ARRAY")
    return array, array.data_type


def get_map(call: CallSite, index: int = 0) -> tuple[Expression, MapType]:
    """Return the argument at `index` and its type, which must be a map."""
    mapping = call.arguments[index]
    if not isinstance(mapping.data_type, MapType):
        call.reject_argument(index, "MAP")
    return mapping, mapping.data_type


def cast_to_same_type(call: CallSite, operands: Sequence[Expression], subcondition: str) -> list[Expression]:
    """Return `operands` cast to their common type, or reject the call with `subcondition`."""
    results = cast_to_common_type(operands, call.settings)
    if results is None:
        call.reject(subcondition, f"{_format_types(*[o.data_type for o in operands])} have no common type")
    return results


def find_element_type(
    call: CallSite, left: DataType, right: DataType, subcondition: str, *, widens_decimals: bool = False
) -> DataType:
    """Return the type in which elements or keys are compared, or reject the call with `subcondition`.

    In both modes, Spark applies its legacy rules here, and converts no string. Unless `widens_decimals`, a
    decimal type must be the result itself, and the other type integral.
    """
    common = find_common_type([left, right], replace(call.settings, is_ansi=False), promotes_strings=False)
    decimal_types = [data_type for data_type in (left, right) if contains_type(data_type, DecimalType)]
    if common is None or not (widens_decimals or all(is_same_type(common, type_) for type_ in decimal_types)):
        call.reject(subcondition, f"{_format_types(left, right)} have no common type")
    return common


def cast_elements(call: CallSite, array: Expression, element_type: DataType) -> Expression:
    assert isinstance(array.data_type, ArrayType)
    return build_cast(array, ArrayType(element_type, array.data_type.containsNull), call.settings, "legacy")


def cast_keys(call: CallSite, mapping: Expression, key_type: DataType) -> Expression:
    map_type = mapping.data_type
    assert isinstance(map_type, MapType)
    return build_cast(
        mapping, MapType(key_type, map_type.valueType, map_type.valueContainsNull), call.settings
    )


def coerce_array_and_element(
    call: CallSite, element_index: int = 1, *, widens_decimals: bool = False
) -> tuple[Expression, Expression]:
    """Return the first argument, an array, and the one at `element_index`, with one element type."""
    array, array_type = get_array(call)
    element = call.arguments[element_index]
    element_type = find_element_type(
        call,
        array_type.elementType,
        element.data_type,
        "ARRAY_FUNCTION_DIFF_TYPES",
        widens_decimals=widens_decimals,
    )
    return cast_elements(call, array, element_type), build_cast(element, element_type, call.settings)


def reject_untyped_nulls(call: CallSite) -> None:
    if any(argument.data_type == NULL for argument in call.arguments):
        call.reject("NULL_TYPE", "an argument is an untyped null")


def contains_null(array: Expression) -> bool:
    assert isinstance(array.data_type, ArrayType)
    return array.data_type.containsNull


def _format_types(*data_types: DataType) -> str:
    return " and ".join(dict.fromkeys(format_type(data_type) for data_type in data_types))
