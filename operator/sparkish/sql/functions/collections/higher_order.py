"""Functions that apply a lambda to the elements of arrays or to the entries of maps.

A lambda's body may read columns, so it is never passed through `share_operands`.
"""

from pyspark.sql.types import ArrayType, MapType

from sparkish.sql.functions.call_site import CallSite, UnboundLambda
from sparkish.sql.functions.casts.coercion import find_common_type
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.casts.rules import is_same_type
from sparkish.sql.functions.collections.arguments import cast_keys, get_array, get_map
from sparkish.sql.functions.collections.arrays import build_sorted_array
from sparkish.sql.functions.collections.maps import build_keys, build_map, build_values
from sparkish.sql.functions.collections.search import build_distinct_array
from sparkish.sql.functions.lowering import format_error
from sparkish.sql.functions.predicates import require_ordering
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_engine_cast
from sparkish.sql.logical.expressions import Expression, Lambda
from sparkish.sql.types.constants import BOOLEAN, INT, NULL
from sparkish.sql.types.nested import Child, make_type_nullable

# The name that Spark shows for the lambda that it supplies if the argument is omitted.
_IDENTITY_NAME = "lambdafunction(namedlambdavariable(), namedlambdavariable())"
_NATURAL_ORDER_NAME = (
    "lambdafunction((IF(((namedlambdavariable() IS NULL) AND (namedlambdavariable() IS NULL)), 0, "
    "(IF((namedlambdavariable() IS NULL), 1, (IF((namedlambdavariable() IS NULL), -1, "
    "(IF((namedlambdavariable() < namedlambdavariable()), -1, "
    "(IF((namedlambdavariable() > namedlambdavariable()), 1, 0)))))))))), "
    "namedlambdavariable(), namedlambdavariable())"
)
_ENTRY_RESULTS = "list_transform(map_entries({0}), lambda e: invoke({1}, (e).key, (e).value))"


@register("transform", arity=2)
def resolve_transform(call: CallSite) -> Expression:
    array, array_type = get_array(call)
    function, function_text = _bind_indexed_lambda(call, array_type)
    return call.build(
        f"list_transform({{0}}, {function_text})",
        [array, function],
        _get_results_type(function),
        array.is_nullable,
    )


@register("filter", arity=2)
def resolve_filter(call: CallSite) -> Expression:
    array, array_type = get_array(call)
    function, function_text = _bind_indexed_lambda(call, array_type)
    arguments = [array, _require_predicate(call, function)]
    return call.build(f"list_filter({{0}}, {function_text})", arguments, array_type, array.is_nullable)


@register("exists", "forall", arity=2)
def resolve_quantifier(call: CallSite) -> Expression:
    array, array_type = get_array(call)
    function = _require_predicate(call, call.bind_lambda(1, _get_element(array_type)))
    # Spark stops at the first element that decides the result, so later ones must raise no error.
    step = (
        "CASE WHEN result THEN true ELSE result OR invoke({1}, x) END, false"
        if call.name == "exists"
        else "CASE WHEN NOT result THEN false ELSE result AND invoke({1}, x) END, true"
    )
    return call.build(f"list_reduce({{0}}, lambda result, x: {step})", [array, function], BOOLEAN)


@register("aggregate", "reduce", arity=(3, 4))
def resolve_aggregate(call: CallSite) -> Expression:
    array, array_type = get_array(call)
    initial = build_engine_cast(call.arguments[1], make_type_nullable(call.arguments[1].data_type))
    accumulator = (initial.data_type, True)
    merge = call.bind_lambda(2, accumulator, _get_element(array_type))
    if not is_same_type(merge.data_type, initial.data_type):
        call.reject("UNEXPECTED_INPUT_TYPE", "the merge function must return the type of the initial value")
    if len(call.arguments) == 3:
        call.argument_names.append(_IDENTITY_NAME)
        return call.build("list_reduce({0}, {2}, {1})", [array, initial, merge], initial.data_type, True)
    finish = call.bind_lambda(3, accumulator)
    template = "CASE WHEN {0} IS NOT NULL THEN invoke({3}, list_reduce({0}, {2}, {1})) END"
    is_nullable = array.is_nullable or finish.is_nullable
    return call.build(template, [array, initial, merge, finish], finish.data_type, is_nullable)


@register("zip_with", arity=3)
def resolve_zip_with(call: CallSite) -> Expression:
    (left, left_type), (right, right_type) = (get_array(call, index) for index in (0, 1))
    function = call.bind_lambda(2, (left_type.elementType, True), (right_type.elementType, True))
    template = (
        "CASE WHEN {0} IS NOT NULL AND {1} IS NOT NULL "
        "THEN list_transform(list_zip({0}, {1}), lambda pair: invoke({2}, pair[1], pair[2])) END"
    )
    is_nullable = left.is_nullable or right.is_nullable
    return call.build(template, [left, right, function], _get_results_type(function), is_nullable)


@register("array_sort", arity=(1, 2))
def resolve_array_sort(call: CallSite) -> Expression:
    array, array_type = get_array(call)
    if len(call.arguments) == 1:
        call.argument_names.append(_NATURAL_ORDER_NAME)
        require_ordering(call, array_type)
        return build_sorted_array(array, is_ascending=True, nulls_first=False)
    comparator = call.bind_lambda(1, _get_element(array_type), _get_element(array_type))
    if comparator.data_type != INT:
        call.reject("UNEXPECTED_RETURN_TYPE", "the comparator must return INT")
    error = format_error("COMPARATOR_RETURNS_NULL", "The comparator of `array_sort` returned null.")
    # The rank of `x` counts the elements that precede it. Like Java's sort, this passes the later element of
    # a pair first, which decides the order of ties for a comparator that never returns 0.
    is_inverted = "invoke({1}, list_extract({0}, greatest(i, j)), list_extract({0}, least(i, j))) < 0"
    precedes = f"CASE WHEN i = j THEN false ELSE COALESCE({is_inverted}, {error}) = (j > i) END"
    ranks = f"list_transform({{0}}, lambda x, i: len(list_filter({{0}}, lambda y, j: {precedes})))"
    return call.build(
        f"list_select({{0}}, list_grade_up({ranks}))", [array, comparator], array_type, array.is_nullable
    )


@register("map_filter", arity=2)
def resolve_map_filter(call: CallSite) -> Expression:
    mapping, function = _bind_entry_lambda(call)
    template = "map_from_entries(list_filter(map_entries({0}), lambda e: invoke({1}, (e).key, (e).value)))"
    arguments = [mapping, _require_predicate(call, function)]
    return call.build(template, arguments, mapping.data_type, mapping.is_nullable)


@register("transform_keys", arity=2)
def resolve_transform_keys(call: CallSite) -> Expression:
    mapping, function = _bind_entry_lambda(call)
    keys = call.build(_ENTRY_RESULTS, [mapping, function], _get_results_type(function), mapping.is_nullable)
    return build_map(call, keys, build_values(mapping))


@register("transform_values", arity=2)
def resolve_transform_values(call: CallSite) -> Expression:
    mapping, function = _bind_entry_lambda(call)
    map_type = MapType(function.parameters[0].data_type, function.data_type, function.is_nullable)
    return call.build(
        f"map(map_keys({{0}}), {_ENTRY_RESULTS})", [mapping, function], map_type, mapping.is_nullable
    )


@register("map_zip_with", arity=3)
def resolve_map_zip_with(call: CallSite) -> Expression:
    (left, left_type), (right, right_type) = (get_map(call, index) for index in (0, 1))
    key_types = [left_type.keyType, right_type.keyType]
    key_type = find_common_type(key_types, call.settings, promotes_strings=not call.settings.is_ansi)
    if key_type is None:
        call.reject("MAP_ZIP_WITH_DIFF_TYPES", "the keys of the maps have no common type")
    left, right = cast_keys(call, left, key_type), cast_keys(call, right, key_type)
    function = call.bind_lambda(
        2, (key_type, False), (left_type.valueType, True), (right_type.valueType, True)
    )
    keys = build_distinct_array(call.invoke("concat", build_keys(left), build_keys(right)))
    values = (
        "list_transform({3}, lambda k: invoke({2}, k, map_extract_value({0}, k), map_extract_value({1}, k)))"
    )
    # The null checks make code generation evaluate each map once, and not once per key.
    template = f"CASE WHEN {{0}} IS NOT NULL AND {{1}} IS NOT NULL THEN map({{3}}, {values}) END"
    map_type = MapType(key_type, function.data_type, function.is_nullable)
    return call.build(template, [left, right, function, keys], map_type, keys.is_nullable)


def _get_element(array_type: ArrayType) -> Child:
    return array_type.elementType, array_type.containsNull


def _get_results_type(function: Lambda) -> ArrayType:
    return ArrayType(function.data_type, function.is_nullable)


def _bind_indexed_lambda(call: CallSite, array_type: ArrayType) -> tuple[Lambda, str]:
    """Return the lambda of an element and optionally its index, and the template that passes it to DuckDB."""
    argument = call.arguments[1]
    if isinstance(argument, UnboundLambda) and argument.parameter_count == 2:
        function = call.bind_lambda(1, _get_element(array_type), (INT, False))
        return function, "lambda x, i: invoke({1}, x, CAST(i - 1 AS INTEGER))"
    return call.bind_lambda(1, _get_element(array_type)), "{1}"


def _bind_entry_lambda(call: CallSite) -> tuple[Expression, Lambda]:
    mapping, map_type = get_map(call)
    return mapping, call.bind_lambda(
        1, (map_type.keyType, False), (map_type.valueType, map_type.valueContainsNull)
    )


def _require_predicate(call: CallSite, function: Lambda) -> Lambda:
    if function.data_type not in (BOOLEAN, NULL):
        call.reject("UNEXPECTED_INPUT_TYPE", "the lambda must return BOOLEAN")
    return Lambda(
        BOOLEAN, function.is_nullable, function.parameters, build_cast(function.body, BOOLEAN, call.settings)
    )
