"""Access to an array's element or a map's value."""

from collections.abc import Callable

from pyspark.sql.types import ArrayType, IntegralType, MapType

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.collections.arguments import (
    cast_keys,
    contains_null,
    find_element_type,
    get_array,
)
from sparkish.sql.functions.lowering import format_error
from sparkish.sql.functions.predicates import require_ordering
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.expressions import Call, Expression, Literal
from sparkish.sql.types.constants import INT, LONG, NULL

ZERO_INDEX_ERROR = format_error("INVALID_INDEX_OF_ZERO", "The index is 0, but the first element has index 1.")
_BOUNDS_MESSAGE = "The index {1} is outside the array."


@register("getitem", arity=2)
def resolve_getitem(call: CallSite) -> Expression:
    call.display_name = "{}[{}]".format(*call.argument_names)
    container = call.arguments[0]
    if isinstance(container.data_type, MapType):
        return _build_lookup(call, container, call.coerce_argument(1, container.data_type.keyType))
    return _build_zero_based_access(call, call.coerce_argument(1, IntegralType), call.settings.is_ansi)


@register("get", arity=2)
def resolve_get(call: CallSite) -> Expression:
    return _build_zero_based_access(call, call.coerce_argument(1, INT), raises=False)


@register("element_at", "try_element_at", arity=2)
def resolve_element_at(call: CallSite) -> Expression:
    container, key = call.arguments
    if isinstance(container.data_type, MapType):
        key_type = find_element_type(
            call, container.data_type.keyType, key.data_type, "MAP_FUNCTION_DIFF_TYPES"
        )
        return _build_lookup(
            call, cast_keys(call, container, key_type), build_cast(key, key_type, call.settings)
        )
    if not isinstance(container.data_type, ArrayType):
        call.reject_argument(0, "ARRAY or MAP")
    if not isinstance(key.data_type, IntegralType) or key.data_type == LONG:
        call.reject_argument(1, "INT")
    raises = call.settings.is_ansi and call.name == "element_at"
    error = format_error("INVALID_ARRAY_INDEX_IN_ELEMENT_AT", _BOUNDS_MESSAGE)
    template = (
        "COALESCE(list_extract({0}, {1}), "
        + f"CASE WHEN {{1}} = 0 AND {{0}} IS NOT NULL THEN {ZERO_INDEX_ERROR} "
        + f"WHEN abs(CAST({{1}} AS BIGINT)) > len({{0}}) THEN {error} " * raises
        + "END)"
    )
    is_nullable = _is_element_nullable(container, key, raises, lambda index: index - (index > 0))
    return call.build(template, [container, key], container.data_type.elementType, is_nullable)


def _build_zero_based_access(call: CallSite, index: Expression, raises: bool) -> Expression:
    array, array_type = get_array(call)
    # Spark truncates a long index.
    index = build_cast(index, INT, call.settings, "legacy")
    template = "CASE WHEN {1} >= 0 THEN list_extract({0}, CAST({1} AS BIGINT) + 1) END"
    if raises:
        # Checking only the null results avoids evaluating the array twice for the other rows.
        error = format_error("INVALID_ARRAY_INDEX", _BOUNDS_MESSAGE)
        is_outside = "{1} >= len({0}) OR ({1} < 0 AND {0} IS NOT NULL)"
        template = f"COALESCE({template}, CASE WHEN {is_outside} THEN {error} END)"
    is_nullable = _is_element_nullable(array, index, raises, lambda value: value if value >= 0 else None)
    return call.build(template, [array, index], array_type.elementType, is_nullable)


def _build_lookup(call: CallSite, mapping: Expression, key: Expression) -> Expression:
    map_type = mapping.data_type
    assert isinstance(map_type, MapType)
    require_ordering(call, map_type.keyType)
    template = "NULL" if map_type.keyType == NULL else "map_extract_value({0}, {1})"
    return call.build(template, [mapping, key], map_type.valueType, True)


def _is_element_nullable(
    array: Expression, index: Expression, raises: bool, to_python_index: Callable[[int], int | None]
) -> bool:
    """Return Spark's nullability of an element. If `raises`, an index outside the array gives no null."""
    if not isinstance(index, Literal):
        return not raises or array.is_nullable or index.is_nullable or contains_null(array)
    if index.value is None or not (isinstance(array, Call) and array.name == "array"):
        return True
    position = to_python_index(index.value)
    if position is None or not -len(array.arguments) <= position < len(array.arguments):
        return not raises
    return array.arguments[position].is_nullable
