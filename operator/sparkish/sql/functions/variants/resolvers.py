"""The functions that create, inspect and edit variants."""

from collections.abc import Callable
from typing import Any

from pyspark.sql import types

from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts import rules
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.lowering import build_row_fallback, set_nullability
from sparkish.sql.functions.records.arguments import get_schema
from sparkish.sql.functions.registry import register
from sparkish.sql.functions.variants import paths, schemas
from sparkish.sql.functions.variants.casts import build_is_variant_null, cast_to_variant
from sparkish.sql.functions.variants.encoding import Variant, decode_variant
from sparkish.sql.functions.variants.json_text import parse_variant, parse_variant_member
from sparkish.sql.logical.builders import TRUE
from sparkish.sql.logical.expressions import Expression, FallbackCall, Literal
from sparkish.sql.types.constants import BOOLEAN, STRING, VARIANT
from sparkish.sql.types.nested import is_nested


@register("parse_json", "try_parse_json", arity=1)
def resolve_parse_json(call: CallSite) -> Expression:
    return _build_variant_call(call, parse_variant, call.coerce(STRING), VARIANT, call.name == "parse_json")


@register("to_variant_object", arity=1)
def resolve_to_variant_object(call: CallSite) -> Expression:
    operand = call.arguments[0]
    if not is_nested(operand.data_type) or not rules.is_variant_content(operand.data_type):
        call.reject(
            "CAST_WITHOUT_SUGGESTION", "the value must be an array, a struct, or a map with string keys"
        )
    return set_nullability(cast_to_variant(operand), operand.is_nullable)


@register("variant_get", "try_variant_get", arity=(2, 3))
def resolve_variant_get(call: CallSite) -> Expression:
    call.display_name = f"{call.name}({', '.join(call.argument_names[:2])})"
    operands = [call.coerce_argument(0, VARIANT), call.coerce_argument(1, STRING)]
    target = get_schema(call, 2) if len(call.arguments) == 3 else VARIANT
    variant = _build_extraction(*operands)
    return build_cast(variant, target, call.settings, "ansi" if call.name == "variant_get" else "try")


def _build_extraction(variant: Expression, path_text: Expression) -> Expression:
    """Return the part of `variant` at a path. Of JSON that is parsed for this call, only it is encoded."""
    match variant, path_text:
        case FallbackCall(), Literal(value=str() as text) if variant.function is parse_variant:
            if (path := paths.try_parse_path(text)) is not None:
                return build_row_fallback(
                    parse_variant_member, variant.arguments, VARIANT, *variant.options, path
                )
    return build_row_fallback(paths.extract_variant, [variant, path_text], VARIANT)


@register("is_variant_null", arity=1)
def resolve_is_variant_null(call: CallSite) -> Expression:
    return call.build("COALESCE({0}, false)", [build_is_variant_null(*call.coerce(VARIANT))], BOOLEAN, False)


@register("is_valid_variant", arity=1)
def resolve_is_valid_variant(call: CallSite) -> Expression:
    return _build_variant_call(call, is_valid_variant, call.coerce(VARIANT), BOOLEAN)


@register("schema_of_variant", arity=1)
def resolve_schema_of_variant(call: CallSite) -> Expression:
    return _build_variant_call(call, schemas.format_schema, call.coerce(VARIANT), STRING)


@register("schema_of_variant_agg", arity=1, kind="aggregate")
def resolve_schema_of_variant_agg(call: CallSite) -> Expression:
    schema = build_row_fallback(schemas.serialize_schema, call.coerce(VARIANT), STRING)
    return _build_variant_call(
        call, schemas.format_merged_schema, [call.invoke("collect_set", schema)], STRING
    )


@register("variant_delete", arity=(2, None))
def resolve_variant_delete(call: CallSite) -> Expression:
    variant, *path_texts = call.coerce(VARIANT, STRING)
    return _build_variant_call(
        call, paths.delete_paths, [variant, call.invoke("array", *path_texts)], VARIANT
    )


@register("variant_insert", "try_variant_insert", "variant_array_append", "try_variant_array_append", arity=3)
@register("variant_set", "try_variant_set", arity=(3, 4))
def resolve_variant_edit(call: CallSite) -> Expression:
    if call.name.endswith("set") and len(call.arguments) == 3:
        call.add_default(TRUE, "true")
    call.arguments[2] = build_cast(call.arguments[2], VARIANT, call.settings)
    return _build_variant_call(
        call, paths.edit_variant, call.coerce(VARIANT, STRING, VARIANT, BOOLEAN), VARIANT, call.name
    )


@register("variant_strip_nulls", arity=(1, 2))
def resolve_variant_strip_nulls(call: CallSite) -> Expression:
    if len(call.arguments) == 1:
        call.add_default(TRUE, "true")
    return _build_variant_call(call, paths.strip_nulls, call.coerce(VARIANT, BOOLEAN), VARIANT)


def is_valid_variant(variant: Variant) -> bool:
    try:
        decode_variant(variant)
    except EvaluationError:
        return False
    return True


def _build_variant_call(
    call: CallSite,
    function: Callable[..., Any],
    operands: list[Expression],
    data_type: types.DataType,
    *options: str | bool,
) -> Expression:
    is_nullable = True if call.is_try else None
    return call.build_row_function(function, operands, data_type, *options, is_nullable=is_nullable)
