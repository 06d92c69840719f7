"""Reads and updates the parts of structs, arrays and maps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace
from pyspark.sql.types import ArrayType, MapType, StructField, StructType

from sparkish.sql.analyzer.expressions.resolved import Resolved
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.collections.structs import build_field_access, build_struct
from sparkish.sql.functions.lowering import NULL_GUARD_TEMPLATE, build_element_lambda
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical.builders import build_call, build_literal
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.types.constants import NULL, STRING
from sparkish.sql.types.ddl import format_type

if TYPE_CHECKING:
    from sparkish.sql.analyzer.context import Context
    from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver


def resolve_extract_value(node: sx.ExtractValue, resolver: ExpressionResolver) -> Resolved:
    return _extract_value(resolver.resolve(node.operand), resolver.resolve(node.key), resolver.context)


def extract_path(root: Resolved, path: Sequence[str], context: Context) -> Resolved:
    """Return the value that the names in `path` select, as in `root.a.b`."""
    for name in path:
        key = Resolved(build_literal(name, STRING), name)
        root = replace(_extract_value(root, key, context), name=name, field_name=name)
    return root


def extract_field(struct: Resolved, index: int, name: str) -> Resolved:
    """Return the field at `index`, whose name the query spells as `name`."""
    data_type = struct.expression.data_type
    assert isinstance(data_type, StructType)
    value = build_field_access(struct.expression, index)
    return Resolved(value, f"{struct.text}.{name}", field_name=name, metadata=data_type[index].metadata)


def find_field_index(data_type: StructType, name: str, context: Context) -> int:
    indexes = [index for index, field in enumerate(data_type) if context.is_same_name(field.name, name)]
    if not indexes:
        raise AnalysisError("FIELD_NOT_FOUND", f"The struct has no field `{name}`; it has {data_type.names}.")
    if len(indexes) > 1:
        raise AnalysisError(
            "AMBIGUOUS_REFERENCE_TO_FIELDS", f"The struct has {len(indexes)} fields named `{name}`."
        )
    return indexes[0]


def _extract_value(operand: Resolved, key: Resolved, context: Context) -> Resolved:
    data_type = operand.expression.data_type
    name = key.expression.value if isinstance(key.expression, ex.Literal) else None
    match data_type:
        case StructType() if isinstance(name, str):
            return extract_field(operand, find_field_index(data_type, name, context), name)
        case ArrayType(elementType=StructType() as element_type) if isinstance(name, str):
            index = find_field_index(element_type, name, context)
            values = transform_elements(
                operand.expression, lambda element: build_field_access(element, index)
            )
            return Resolved(values, f"{operand.text}.{name}", field_name=name)
        case ArrayType() | MapType():
            value = context.invoke("getitem", operand.expression, key.expression)
            field_name = name if isinstance(name, str) else None
            return Resolved(value, f"{operand.text}[{key.text}]", field_name=field_name)
        case StructType():
            raise AnalysisError(
                "INVALID_EXTRACT_FIELD_TYPE", f'A field name must be a string literal, but is "{key.text}".'
            )
    if data_type == NULL:
        return Resolved(build_literal(None, NULL), f"{operand.text}[{key.text}]")
    raise AnalysisError(
        "INVALID_EXTRACT_BASE_FIELD_TYPE",
        f'Cannot extract a value from "{operand.text}": it is {format_type(data_type)}, '
        "but must be a struct, an array or a map.",
    )


def transform_elements(
    array: ex.Expression, transform: Callable[[ex.Expression], ex.Expression]
) -> ex.Expression:
    """Return `array` with `transform` applied to each element. Its result must read nothing else."""
    data_type = array.data_type
    assert isinstance(data_type, ArrayType)
    function = build_element_lambda(data_type.elementType, data_type.containsNull, transform)
    result_type = ArrayType(function.data_type, function.is_nullable)
    return build_call(
        "transform", "list_transform({0}, {1})", [array, function], result_type, array.is_nullable
    )


def resolve_update_field(node: sx.UpdateField, resolver: ExpressionResolver) -> Resolved:
    struct = resolver.resolve(node.operand)
    value = resolver.resolve(node.value) if node.value else None
    result = update_field(struct, node.path, value.expression if value else None, resolver.context)
    operation = _format_update(struct.text, node.path, value)
    # Spark shows consecutive updates as one call.
    prefix = struct.text[:-1] if isinstance(node.operand, sx.UpdateField) else f"update_fields({struct.text}"
    return Resolved(result, f"{prefix}, {operation})")


def _format_update(struct_text: str, path: Sequence[str], value: Resolved | None) -> str:
    if len(path) == 1:
        return f"WithField({value.text})" if value else "dropfield()"
    field_text = f"{struct_text}.{path[0]}"
    return f"WithField(update_fields({field_text}, {_format_update(field_text, path[1:], value)}))"


def update_field(
    struct: Resolved, path: Sequence[str], value: ex.Expression | None, context: Context
) -> ex.Expression:
    """Return `struct` with the field at `path` added or replaced, or dropped if `value` is None."""
    data_type, name = struct.expression.data_type, path[0]
    if len(path) > 1:
        value = update_field(extract_path(struct, [name], context), path[1:], value, context)
    if not isinstance(data_type, StructType):
        raise AnalysisError(
            "DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE",
            f'Cannot update a field of "{struct.text}": it is {format_type(data_type)}, not a struct.',
        )
    fields: list[tuple[StructField, ex.Expression]] = []
    new_fields = [(StructField(name, value.data_type, value.is_nullable), value)] if value else []
    for index, field in enumerate(data_type):
        is_match = context.is_same_name(field.name, name)
        fields += new_fields if is_match else [(field, build_field_access(struct.expression, index))]
    if not any(context.is_same_name(field.name, name) for field in data_type):
        fields += new_fields
    if not fields:
        raise AnalysisError(
            "DATATYPE_MISMATCH.CANNOT_DROP_ALL_FIELDS", f'Cannot drop all fields of "{struct.text}".'
        )
    return rebuild_struct(struct.expression, fields)


def rebuild_struct(
    struct: ex.Expression, fields: Sequence[tuple[StructField, ex.Expression]]
) -> ex.Expression:
    """Return a struct with the values in `fields`, or null if `struct` is null."""
    data_type = StructType([field for field, _ in fields])
    result = build_struct(data_type.names, [value for _, value in fields])
    template = NULL_GUARD_TEMPLATE
    return build_call("update_fields", template, [struct, result], data_type, struct.is_nullable)
