"""Functions that construct maps, and that list their keys and values."""

from pyspark.sql.types import ArrayType, MapType, StructField, StructType

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.collections.arguments import (
    cast_keys,
    cast_to_same_type,
    find_element_type,
    get_array,
    get_map,
    reject_untyped_nulls,
)
from sparkish.sql.functions.collections.arrays import build_array
from sparkish.sql.functions.collections.search import build_distinct_array
from sparkish.sql.functions.collections.structs import require_pairs
from sparkish.sql.functions.lowering import format_error, share_operands
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_call
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BOOLEAN, STRING
from sparkish.sql.types.nested import contains_map

_NULL_KEY_ERROR = format_error("NULL_MAP_KEY", "A map key is null.")
_LENGTH_ERROR = format_error("MAP_KEY_VALUE_DIFF_SIZES", "The arrays of keys and values differ in length.")
_DUPLICATE_KEY_ERROR = format_error(
    "DUPLICATED_MAP_KEY",
    "A map key occurs twice. To keep the last value, set spark.sql.mapKeyDedupPolicy=LAST_WIN.",
)


def build_map(call: CallSite, keys: Expression, values: Expression) -> Expression:
    """Return the map of the arrays `keys` and `values`, under the session's policy for duplicate keys."""
    keys_type, values_type = keys.data_type, values.data_type
    assert isinstance(keys_type, ArrayType) and isinstance(values_type, ArrayType)
    if contains_map(keys_type):
        call.reject("INVALID_MAP_KEY_TYPE", "a map key cannot contain a map")
    map_type = MapType(keys_type.elementType, values_type.elementType, values_type.containsNull)
    deduplicated = _DUPLICATE_KEY_ERROR
    if call.settings.map_key_dedup_policy.upper() == "LAST_WIN":
        last_value = "list_extract({1}, -list_position(list_reverse({0}), k))"
        deduplicated = f"map({{2}}, list_transform({{2}}, lambda k: {last_value}))"
    template = (
        "CASE WHEN {0} IS NULL OR {1} IS NULL THEN NULL "
        + f"WHEN len({{0}}) <> len({{1}}) THEN {_LENGTH_ERROR} "
        + f"WHEN list_position({{0}}, NULL) IS NOT NULL THEN {_NULL_KEY_ERROR} " * keys_type.containsNull
        + f"WHEN len({{2}}) < len({{0}}) THEN {deduplicated} ELSE map({{2}}, {{1}}) END"
    )
    return share_operands(
        [keys, values], lambda k, v: call.build(template, [k, v, build_distinct_array(k)], map_type)
    )


def build_keys(mapping: Expression) -> Expression:
    assert isinstance(mapping.data_type, MapType)
    return build_call("map_keys", "map_keys({0})", [mapping], ArrayType(mapping.data_type.keyType, False))


def build_values(mapping: Expression) -> Expression:
    map_type = mapping.data_type
    assert isinstance(map_type, MapType)
    array_type = ArrayType(map_type.valueType, map_type.valueContainsNull)
    return build_call("map_values", "map_values({0})", [mapping], array_type)


@register("map", arity=(0, None))
def resolve_map(call: CallSite) -> Expression:
    require_pairs(call)
    keys = cast_to_same_type(call, call.arguments[::2], "CREATE_MAP_KEY_DIFF_TYPES")
    values = cast_to_same_type(call, call.arguments[1::2], "CREATE_MAP_VALUE_DIFF_TYPES")
    return build_map(call, build_array(keys), build_array(values))


@register("map_from_arrays", arity=2)
def resolve_map_from_arrays(call: CallSite) -> Expression:
    return build_map(call, get_array(call, 0)[0], get_array(call, 1)[0])


@register("map_from_entries", arity=1)
def resolve_map_from_entries(call: CallSite) -> Expression:
    entries, entries_type = get_array(call)
    entry_type = entries_type.elementType
    if not isinstance(entry_type, StructType) or len(entry_type) != 2:
        call.reject_argument(0, "an ARRAY of STRUCT with two fields")
    if entries_type.containsNull:
        template = "CASE WHEN list_count({0}) = len({0}) THEN {0} END"
        entries = call.build(template, [entries], entries_type, True)

    def build_column(entries: Expression, index: int) -> Expression:
        array_type = ArrayType(entry_type[index].dataType, entry_type[index].nullable)
        return call.build(f"list_transform({{0}}, lambda entry: (entry).f{index})", [entries], array_type)

    return share_operands(
        [entries], lambda shared: build_map(call, build_column(shared, 0), build_column(shared, 1))
    )


@register("map_concat", arity=(0, None))
def resolve_map_concat(call: CallSite) -> Expression:
    if not call.arguments:
        return call.build("map()", [], MapType(STRING, STRING))
    if not all(isinstance(argument.data_type, MapType) for argument in call.arguments):
        call.reject("MAP_CONCAT_DIFF_TYPES", "all arguments must be maps")

    def build_concatenation(*maps: Expression) -> Expression:
        keys, values = (call.invoke("concat", *map(build, maps)) for build in (build_keys, build_values))
        return build_map(call, keys, values)

    return share_operands(cast_to_same_type(call, call.arguments, "DATA_DIFF_TYPES"), build_concatenation)


@register("map_keys", "map_values", arity=1)
def resolve_map_column(call: CallSite) -> Expression:
    mapping, map_type = get_map(call)
    element_type = map_type.keyType if call.name == "map_keys" else map_type.valueType
    return call.build(f"{call.name}({{0}})", [mapping], ArrayType(element_type))


@register("map_entries", arity=1)
def resolve_map_entries(call: CallSite) -> Expression:
    mapping, map_type = get_map(call)
    value_field = StructField("value", map_type.valueType, map_type.valueContainsNull)
    entry_type = StructType([StructField("key", map_type.keyType, False), value_field])
    template = "list_transform(map_entries({0}), lambda e: struct_pack(f0 := (e).key, f1 := (e).value))"
    return call.build(template, [mapping], ArrayType(entry_type, False))


@register("map_contains_key", arity=2)
def resolve_map_contains_key(call: CallSite) -> Expression:
    reject_untyped_nulls(call)
    key = call.arguments[1]
    mapping, map_type = get_map(call)
    key_type = find_element_type(
        call, map_type.keyType, key.data_type, "MAP_FUNCTION_DIFF_TYPES", widens_decimals=True
    )
    arguments = [cast_keys(call, mapping, key_type), build_cast(key, key_type, call.settings)]
    return call.build("CASE WHEN {1} IS NOT NULL THEN map_contains({0}, {1}) END", arguments, BOOLEAN, True)
