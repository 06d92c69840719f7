"""Functions that join strings, or select one of several."""

from pyspark.sql import types

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.collections.arrays import resolve_array_concat
from sparkish.sql.functions.lowering import format_error
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal, format_placeholders, list_placeholders
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BINARY, INT, STRING


@register("concat", "||", arity=(0, None))
def resolve_concat(call: CallSite) -> Expression:
    if not call.arguments:
        return build_literal("", STRING)
    if any(isinstance(argument.data_type, types.ArrayType) for argument in call.arguments):
        return resolve_array_concat(call)
    parts = _coerce_parts(call, 0)
    return call.build(" || ".join(list_placeholders(len(parts))), parts, parts[0].data_type)


@register("concat_ws", arity=(1, None))
def resolve_concat_ws(call: CallSite) -> Expression:
    separator = call.coerce_argument(0, STRING)
    parts = [
        build_cast(argument, types.ArrayType(STRING), call.settings)
        if isinstance(argument.data_type, types.ArrayType)
        else call.coerce_argument(index, STRING)
        for index, argument in enumerate(call.arguments[1:], 1)
    ] or [build_literal(None, STRING)]
    template = f"concat_ws({format_placeholders(len(parts) + 1)})"
    return call.build(template, [separator, *parts], STRING, separator.is_nullable)


@register("elt", arity=(2, None))
def resolve_elt(call: CallSite) -> Expression:
    position, choices = call.coerce_argument(0, INT), _coerce_parts(call, 1)
    template = f"[{format_placeholders(len(choices), 1)}][CASE WHEN {{0}} > 0 THEN {{0}} END]"
    if call.settings.is_ansi:
        error = format_error(
            "INVALID_ARRAY_INDEX", f"The index of `elt` is {{0}}; expected 1 to {len(choices)}."
        )
        template = f"CASE WHEN {{0}} NOT BETWEEN 1 AND {len(choices)} THEN {error} ELSE {template} END"
    return call.build(template, [position, *choices], choices[0].data_type, True)


def _coerce_parts(call: CallSite, start: int) -> list[Expression]:
    """Return the arguments from the index `start` as strings, unless all are binary."""
    if all(argument.data_type == BINARY for argument in call.arguments[start:]):
        return call.arguments[start:]
    return [call.coerce_argument(index, STRING) for index in range(start, len(call.arguments))]
