"""Functions that construct, measure and rearrange arrays."""

import random
from collections.abc import Sequence

from pyspark.sql.types import ArrayType, MapType, StructField, StructType

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.collections.arguments import (
    cast_to_same_type,
    coerce_array_and_element,
    get_array,
)
from sparkish.sql.functions.collections.extraction import ZERO_INDEX_ERROR
from sparkish.sql.functions.lowering import build_element_lambda, format_all_present, format_error
from sparkish.sql.functions.ordering import build_ordering_key
from sparkish.sql.functions.predicates import require_ordering
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import (
    TRUE,
    build_call,
    build_literal,
    format_placeholders,
    list_placeholders,
)
from sparkish.sql.logical.expressions import Expression, PartitionId, RowIndex
from sparkish.sql.logical.traversal import is_constant
from sparkish.sql.types.constants import BOOLEAN, INT, LONG, NULL, STRING
from sparkish.sql.types.nested import is_nested

# The length limit of a JVM array.
MAX_ARRAY_LENGTH = 2**31 - 16
LENGTH_ERROR = format_error(
    "COLLECTION_SIZE_LIMIT_EXCEEDED.PARAMETER", f"An array cannot have more than {MAX_ARRAY_LENGTH} elements."
)


def build_array(elements: Sequence[Expression]) -> Expression:
    """Return an array of `elements`, which have the same type."""
    array_type = ArrayType(elements[0].data_type if elements else NULL, any(e.is_nullable for e in elements))
    return build_call("array", f"[{format_placeholders(len(elements))}]", elements, array_type, False)


def build_sorted_array(array: Expression, is_ascending: bool = True, nulls_first: bool = True) -> Expression:
    array_type = array.data_type
    assert isinstance(array_type, ArrayType)
    order = f"'{'ASC' if is_ascending else 'DESC'}', 'NULLS {'FIRST' if nulls_first else 'LAST'}'"
    if not is_nested(array_type.elementType):
        return build_call("sort", f"list_sort({{0}}, {order})", [array], array_type)
    function = build_element_lambda(array_type.elementType, True, build_ordering_key)
    template = f"list_select({{0}}, list_grade_up(list_transform({{0}}, {{1}}), {order}))"
    return build_call("sort", template, [array, function], array_type, array.is_nullable)


@register("array", arity=(0, None))
def resolve_array(call: CallSite) -> Expression:
    return build_array(cast_to_same_type(call, call.arguments, "DATA_DIFF_TYPES"))


@register("array_repeat", arity=2)
def resolve_array_repeat(call: CallSite) -> Expression:
    element, count = call.arguments[0], call.coerce_argument(1, INT)
    template = f"CASE WHEN {{1}} > {MAX_ARRAY_LENGTH} THEN {LENGTH_ERROR} ELSE repeat([{{0}}], {{1}}) END"
    return call.build(
        template, [element, count], ArrayType(element.data_type, element.is_nullable), count.is_nullable
    )


@register("size", "cardinality", arity=1)
def resolve_size(call: CallSite) -> Expression:
    container = call.coerce_argument(0, (ArrayType, MapType))
    template = "cardinality({0})" if isinstance(container.data_type, MapType) else "len({0})"
    if call.settings.is_ansi or not call.settings.has_legacy_size_of_null:
        return call.build(template, [container], INT)
    return call.build(f"COALESCE(CAST({template} AS INTEGER), -1)", [container], INT, False)


@register("array_size", arity=1)
def resolve_array_size(call: CallSite) -> Expression:
    return call.build("len({0})", [get_array(call, accepts_null=True)[0]], INT)


def resolve_array_concat(call: CallSite) -> Expression:
    """Resolve `concat` of arrays."""
    arrays = cast_to_same_type(call, call.arguments, "DATA_DIFF_TYPES")
    return call.build(" || ".join(list_placeholders(len(arrays))), arrays, arrays[0].data_type)


def resolve_array_reverse(call: CallSite) -> Expression:
    """Resolve `reverse` of an array."""
    array, array_type = get_array(call)
    return call.build("list_reverse({0})", [array], array_type)


@register("flatten", arity=1)
def resolve_flatten(call: CallSite) -> Expression:
    array, array_type = get_array(call)
    if not isinstance(array_type.elementType, ArrayType):
        call.reject_argument(0, "an ARRAY of ARRAY")
    template = "flatten({0})"
    if array_type.containsNull:
        template = f"CASE WHEN list_count({{0}}) = len({{0}}) THEN {template} END"
    return call.build(template, [array], array_type.elementType, array.is_nullable or array_type.containsNull)


@register("slice", arity=3)
def resolve_slice(call: CallSite) -> Expression:
    array, start, length = call.coerce(ArrayType, INT)
    start_error = format_error("INVALID_PARAMETER_VALUE.START", "The start of `slice` must not be 0.")
    length_error = format_error("INVALID_PARAMETER_VALUE.LENGTH", "The length {2} of `slice` is negative.")
    template = (
        "CASE WHEN {0} IS NULL OR {1} IS NULL OR {2} IS NULL THEN NULL "
        f"WHEN {{1}} = 0 THEN {start_error} WHEN {{2}} < 0 THEN {length_error} "
        "WHEN {2} = 0 OR {1} < -len({0}) THEN [] "
        "WHEN {1} > 0 THEN list_slice({0}, {1}, CAST({1} AS BIGINT) + {2} - 1) "
        "ELSE list_slice({0}, {1}, least({1} + {2} - 1, -1)) END"
    )
    return call.build(template, [array, start, length], array.data_type)


@register("array_append", "array_prepend", arity=2)
def resolve_array_append(call: CallSite) -> Expression:
    array, element = coerce_array_and_element(call)
    template = "{0} || [{1}]" if call.name == "array_append" else "[{1}] || {0}"
    return call.build(template, [array, element], ArrayType(element.data_type), array.is_nullable)


@register("array_insert", arity=3)
def resolve_array_insert(call: CallSite) -> Expression:
    array, element = coerce_array_and_element(call, 2)
    if call.arguments[1].data_type == LONG:
        call.reject_argument(1, "INT")
    position = call.coerce_argument(1, INT)
    # An index beyond either end pads the array with nulls.
    template = (
        f"CASE WHEN {{0}} IS NULL OR {{1}} IS NULL THEN NULL WHEN {{1}} = 0 THEN {ZERO_INDEX_ERROR} "
        f"WHEN abs(CAST({{1}} AS BIGINT)) > {MAX_ARRAY_LENGTH} THEN {LENGTH_ERROR} "
        "WHEN {1} > 0 THEN list_resize({0}, {1} - 1) || [{2}] || list_slice({0}, {1}, len({0})) "
        "WHEN -{1} > len({0}) THEN list_resize([{2}], -{1} - len({0})) || {0} "
        "ELSE list_slice({0}, 1, {1}) || [{2}] || list_slice({0}, len({0}) + {1} + 2, len({0})) END"
    )
    is_nullable = array.is_nullable or position.is_nullable
    return call.build(template, [array, position, element], ArrayType(element.data_type), is_nullable)


@register("array_compact", arity=1)
def resolve_array_compact(call: CallSite) -> Expression:
    array, array_type = get_array(call, accepts_null=True)
    return call.build(
        "list_filter({0}, lambda x: x IS NOT NULL)", [array], ArrayType(array_type.elementType, False)
    )


@register("array_join", arity=(2, 3))
def resolve_array_join(call: CallSite) -> Expression:
    arguments = call.coerce(ArrayType(STRING), STRING)
    elements = "list_filter({0}, lambda x: x IS NOT NULL)"
    if len(arguments) == 3:
        elements = "list_transform({0}, lambda x: COALESCE(x, {2}))"
    joined = f"list_reduce({elements}, lambda a, b: COALESCE(a || {{1}} || b, b), CAST(NULL AS VARCHAR))"
    if is_constant(arguments[1]):
        arguments[1] = build_literal(call.get_constant(1, STRING), STRING)
        joined = f"list_aggregate({elements}, 'string_agg', {{1}})"
    are_present = format_all_present(len(arguments))
    return call.build(f"CASE WHEN {are_present} THEN COALESCE({joined}, '') END", arguments, STRING)


@register("arrays_zip", arity=(0, None))
def resolve_arrays_zip(call: CallSite) -> Expression:
    arrays = [get_array(call, index) for index in range(len(call.arguments))]
    fields = [
        StructField(str(index) if name is None else name, array_type.elementType)
        for index, (name, (_, array_type)) in enumerate(zip(call.field_names, arrays, strict=True))
    ]
    are_present = format_all_present(len(arrays))
    template = f"CASE WHEN {are_present} THEN list_zip({format_placeholders(len(arrays))}) END"
    return call.build(template, call.arguments, ArrayType(StructType(fields), False))


@register("sort_array", arity=(1, 2))
def resolve_sort_array(call: CallSite) -> Expression:
    if len(call.arguments) == 1:
        call.add_default(TRUE, "true")
    array, array_type = get_array(call)
    require_ordering(call, array_type)
    if call.arguments[1].data_type != BOOLEAN:
        call.reject_argument(1, "BOOLEAN")
    is_ascending = call.get_constant(1, BOOLEAN)
    if is_ascending is None:
        return build_literal(None, array_type)
    return build_sorted_array(array, is_ascending, nulls_first=is_ascending)


@register("shuffle", arity=(1, 2))
def resolve_shuffle(call: CallSite) -> Expression:
    array, array_type = get_array(call)
    seed = call.get_constant(1, LONG) if len(call.arguments) == 2 else random.SystemRandom().getrandbits(63)
    call.display_name = f"shuffle({call.argument_names[0]})"
    # Sort by a hash of the seed, the partition, the row and the index, so that a retry gives the same order.
    keys = "list_transform({0}, lambda x, i: hash(xor(hash({1}, {2}, hash({3})) >> 1, i::UBIGINT)))"
    arguments = [array, build_literal(seed, LONG), PartitionId(INT, False), RowIndex(LONG, False)]
    return call.build(f"list_select({{0}}, list_grade_up({keys}))", arguments, array_type, array.is_nullable)
