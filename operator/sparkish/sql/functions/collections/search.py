"""Functions that compare the elements of arrays: searches, extremes and set operations.

DuckDB's `list_position` finds nulls and NaNs as Spark does. Its own set functions lose nulls and order.
"""

from pyspark.sql.types import ArrayType

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.collections.arguments import (
    cast_elements,
    coerce_array_and_element,
    contains_null,
    find_element_type,
    get_array,
    reject_untyped_nulls,
)
from sparkish.sql.functions.collections.arrays import build_sorted_array
from sparkish.sql.functions.lowering import build_element_lambda
from sparkish.sql.functions.predicates import require_ordering
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_call, normalize_zero
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BOOLEAN, LONG
from sparkish.sql.types.nested import is_nested
from sparkish.sql.types.numbers import is_floating

# Up to this length, comparing all pairs of elements is faster than sorting.
_MAX_PAIRWISE_LENGTH = 256
# A long array is sorted stably by index. The first index of each run of equal elements is kept, and sorting
# those indexes restores the order.
_DISTINCT_TEMPLATE = (
    f"CASE WHEN len({{0}}) > {_MAX_PAIRWISE_LENGTH} THEN list_select({{0}}, list_sort(invoke("
    "lambda indexes: list_filter(indexes, lambda index, i: i = 1 OR "
    "list_extract({0}, index) IS DISTINCT FROM list_extract({0}, indexes[i - 1])), "
    "list_grade_up({0})))) "
    "ELSE list_filter({0}, lambda x, i: list_position({0}, x) = i) END"
)


def build_distinct_array(array: Expression) -> Expression:
    """Return the first occurrence of each element of `array`, in order."""
    assert isinstance(array.data_type, ArrayType)
    if is_floating(array.data_type.elementType):
        function = build_element_lambda(array.data_type.elementType, False, normalize_zero)
        array = build_call("normalize", "list_transform({0}, {1})", [array, function], array.data_type)
    return build_call("array_distinct", _DISTINCT_TEMPLATE, [array], array.data_type)


@register("array_contains", arity=2)
def resolve_array_contains(call: CallSite) -> Expression:
    reject_untyped_nulls(call)
    array, element = _coerce_search_arguments(call, widens_decimals=True)
    template = (
        "CASE WHEN {0} IS NULL OR {1} IS NULL THEN NULL WHEN list_contains({0}, {1}) THEN true "
        "WHEN list_position({0}, NULL) IS NULL THEN false END"
    )
    is_nullable = array.is_nullable or element.is_nullable or contains_null(array)
    return call.build(template, [array, element], BOOLEAN, is_nullable)


@register("array_position", arity=2)
def resolve_array_position(call: CallSite) -> Expression:
    template = "CASE WHEN {0} IS NOT NULL AND {1} IS NOT NULL THEN COALESCE(list_position({0}, {1}), 0) END"
    return call.build(template, _coerce_search_arguments(call), LONG)


@register("array_remove", arity=2)
def resolve_array_remove(call: CallSite) -> Expression:
    array, element = _coerce_search_arguments(call)
    template = "CASE WHEN {1} IS NOT NULL THEN list_filter({0}, lambda x: x IS DISTINCT FROM {1}) END"
    return call.build(template, [array, element], array.data_type)


@register("array_min", "array_max", arity=1)
def resolve_array_extreme(call: CallSite) -> Expression:
    array, array_type = get_array(call, accepts_null=True)
    require_ordering(call, array_type)
    is_min = call.name == "array_min"
    if is_nested(array_type.elementType):
        array, template = build_sorted_array(array, is_min, nulls_first=False), "list_extract({0}, 1)"
    else:
        template = "list_min({0})" if is_min else "list_max({0})"
    return call.build(template, [array], array_type.elementType, True)


@register("array_distinct", arity=1)
def resolve_array_distinct(call: CallSite) -> Expression:
    array, array_type = get_array(call)
    require_ordering(call, array_type)
    return build_distinct_array(array)


@register("array_union", arity=2)
def resolve_array_union(call: CallSite) -> Expression:
    left, right = _coerce_two_arrays(call)
    return build_distinct_array(
        call.build("{0} || {1}", [left, right], (left if contains_null(left) else right).data_type)
    )


@register("array_intersect", "array_except", arity=2)
def resolve_array_filter_by_membership(call: CallSite) -> Expression:
    left, right = _coerce_two_arrays(call)
    is_intersection = call.name == "array_intersect"
    is_kept = f"list_position({{1}}, x) IS {'NOT ' * is_intersection}NULL"
    template = f"CASE WHEN {{1}} IS NOT NULL THEN list_filter({{0}}, lambda x: {is_kept}) END"
    array_type = (right if is_intersection and contains_null(left) else left).data_type
    return call.build(template, [build_distinct_array(left), right], array_type)


@register("arrays_overlap", arity=2)
def resolve_arrays_overlap(call: CallSite) -> Expression:
    left, right = _coerce_two_arrays(call)
    template = (
        "CASE WHEN {0} IS NULL OR {1} IS NULL THEN NULL WHEN list_has_any({0}, {1}) THEN true "
        "WHEN len({0}) = 0 OR len({1}) = 0 OR list_position({0} || {1}, NULL) IS NULL THEN false END"
    )
    is_nullable = any(array.is_nullable or contains_null(array) for array in (left, right))
    return call.build(template, [left, right], BOOLEAN, is_nullable)


def _coerce_search_arguments(call: CallSite, widens_decimals: bool = False) -> tuple[Expression, Expression]:
    array, element = coerce_array_and_element(call, widens_decimals=widens_decimals)
    require_ordering(call, element.data_type)
    return array, element


def _coerce_two_arrays(call: CallSite) -> tuple[Expression, Expression]:
    left, right = call.arguments
    subcondition = "BINARY_ARRAY_DIFF_TYPES"
    if not (isinstance(left.data_type, ArrayType) and isinstance(right.data_type, ArrayType)):
        call.reject(subcondition, "both arguments must be arrays")
    element_type = find_element_type(
        call, left.data_type.elementType, right.data_type.elementType, subcondition
    )
    require_ordering(call, element_type)
    return cast_elements(call, left, element_type), cast_elements(call, right, element_type)
