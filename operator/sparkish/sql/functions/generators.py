"""Functions that turn one row into several."""

from collections.abc import Sequence

from pyspark.sql.types import ArrayType, MapType, StructType

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.coercion import cast_to_common_type
from sparkish.sql.functions.casts.rules import is_same_type
from sparkish.sql.functions.collections.arguments import get_array
from sparkish.sql.functions.collections.arrays import build_array
from sparkish.sql.functions.collections.maps import build_keys, build_values
from sparkish.sql.functions.registry import Generator, register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import INT, NULL


@register(
    "explode",
    "explode_outer",
    "posexplode",
    "posexplode_outer",
    arity=1,
    kind="generator",
    parameter_names=["collection"],
)
def resolve_explode(call: CallSite) -> Expression:
    collection = call.arguments[0]
    if isinstance(collection.data_type, MapType):
        columns = {"key": build_keys(collection), "value": build_values(collection)}
    elif isinstance(collection.data_type, ArrayType):
        columns = {"col": collection}
    else:
        call.reject_argument(0, "ARRAY or MAP")
    if call.name.startswith("pos"):
        indexes = call.build("range(len({0}))", [next(iter(columns.values()))], ArrayType(INT, False))
        columns = {"pos": indexes, **columns}
    return _build_generator(call, list(columns), list(columns.values()))


@register("inline", "inline_outer", arity=1, kind="generator", parameter_names=["input"])
def resolve_inline(call: CallSite) -> Expression:
    array, array_type = get_array(call)
    if not isinstance(array_type.elementType, StructType):
        call.reject_argument(0, "an ARRAY of STRUCT")
    arrays = [
        call.build(
            f"list_transform({{0}}, lambda x: (x).f{index})",
            [array],
            ArrayType(field.dataType, field.nullable or array_type.containsNull),
        )
        for index, field in enumerate(array_type.elementType)
    ]
    return _build_generator(call, array_type.elementType.names, arrays)


@register("stack", arity=(2, None), kind="generator")
def resolve_stack(call: CallSite) -> Expression:
    if call.arguments[0].data_type != INT:
        call.reject_argument(0, "INT")
    row_count = call.get_bounded_constant(0, minimum=1)
    values = call.arguments[1:]
    column_count = -(-len(values) // row_count)
    arrays = [
        _build_stack_column(call, values[index::column_count], row_count) for index in range(column_count)
    ]
    return _build_generator(call, [f"col{index}" for index in range(column_count)], arrays)


def _build_stack_column(call: CallSite, values: Sequence[Expression], row_count: int) -> Expression:
    data_types = [value.data_type for value in values if value.data_type != NULL]
    elements = cast_to_common_type(values, call.settings)
    if elements is None or not all(is_same_type(data_types[0], data_type) for data_type in data_types):
        call.reject("STACK_COLUMN_DIFF_TYPES", "the values of a column must have the same type")
    arguments = [build_array(elements), build_literal(row_count, INT)]
    return call.build("list_resize({0}, {1})", arguments, ArrayType(elements[0].data_type))


def _build_generator(call: CallSite, names: Sequence[str], arrays: Sequence[Expression]) -> Generator:
    return Generator(NULL, True, tuple(arrays), tuple(names), call.name.endswith("_outer"))
