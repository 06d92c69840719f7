"""Spark's order of arrays and structs. A null element is least in it, and greatest in DuckDB's order."""

from pyspark.sql import types

from sparkish.sql.functions.lowering import (
    NULL_GUARD_TEMPLATE,
    build_element_lambda,
    build_fields,
    share_operands,
)
from sparkish.sql.logical.builders import build_call, list_placeholders
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BOOLEAN
from sparkish.sql.types.engine import format_struct


def build_ordering_key(operand: Expression) -> Expression:
    """Return a value that DuckDB orders as Spark orders `operand`. It is null if `operand` is."""
    data_type = operand.data_type
    if isinstance(data_type, types.ArrayType):
        function = build_element_lambda(data_type.elementType, True, _build_element_key)
        return build_call(
            "key",
            "list_transform({0}, {1})",
            [operand, function],
            types.ArrayType(function.data_type),
            operand.is_nullable,
        )
    if not isinstance(data_type, types.StructType):
        return operand

    def build_struct_key(struct: Expression) -> Expression:
        packed = _build_key_struct([_build_element_key(field) for field in build_fields(struct)])
        return build_call(
            "key",
            NULL_GUARD_TEMPLATE,
            [struct, packed],
            packed.data_type,
            struct.is_nullable,
        )

    return share_operands([operand], build_struct_key)


def _build_element_key(element: Expression) -> Expression:
    return _build_key_struct(
        [build_call("key", "{0} IS NOT NULL", [element], BOOLEAN), build_ordering_key(element)]
    )


def _build_key_struct(fields: list[Expression]) -> Expression:
    data_type = types.StructType(
        [types.StructField(f"f{index}", field.data_type) for index, field in enumerate(fields)]
    )
    return build_call("key", format_struct(list_placeholders(len(fields))), fields, data_type, False)
