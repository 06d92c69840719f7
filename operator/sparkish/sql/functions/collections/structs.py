"""Struct constructors and field access."""

from collections.abc import Sequence

from pyspark.sql.types import StructField, StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_call, list_placeholders
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.logical.traversal import is_constant
from sparkish.sql.types.constants import STRING
from sparkish.sql.types.engine import format_struct


def build_struct(names: Sequence[str], values: Sequence[Expression]) -> Expression:
    if not values:
        raise UnsupportedError("A struct with no fields is not supported.")
    fields = [StructField(name, v.data_type, v.is_nullable) for name, v in zip(names, values, strict=True)]
    template = format_struct(list_placeholders(len(values)))
    return build_call("struct", template, values, StructType(fields), False)


def build_field_access(struct: Expression, index: int) -> Expression:
    assert isinstance(struct.data_type, StructType)
    field = struct.data_type[index]
    return build_call(
        "field", f"({{0}}).f{index}", [struct], field.dataType, struct.is_nullable or field.nullable
    )


@register("struct", arity=(0, None))
def resolve_struct(call: CallSite) -> Expression:
    names = [f"col{index + 1}" if name is None else name for index, name in enumerate(call.field_names)]
    return build_struct(names, call.arguments)


@register("named_struct", arity=(0, None))
def resolve_named_struct(call: CallSite) -> Expression:
    require_pairs(call)
    if not all(name.data_type == STRING and is_constant(name) for name in call.arguments[::2]):
        call.reject("CREATE_NAMED_STRUCT_WITHOUT_FOLDABLE_STRING", "field names must be constant strings")
    names = [call.get_constant(index, STRING) for index in range(0, len(call.arguments), 2)]
    if None in names:
        call.reject("UNEXPECTED_NULL", "a field name is null")
    return build_struct(names, call.arguments[1::2])


def require_pairs(call: CallSite) -> None:
    if len(call.arguments) % 2:
        raise AnalysisError(
            "WRONG_NUM_ARGS.WITHOUT_SUGGESTION",
            f"`{call.name}` takes an even number of arguments, but got {len(call.arguments)}.",
        )
