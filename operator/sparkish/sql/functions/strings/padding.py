"""Functions that add or remove characters at the ends of a string."""

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BINARY, INT, STRING

_TRIM_SIDES = {"trim": "BOTH", "ltrim": "LEADING", "rtrim": "TRAILING"}


@register(*_TRIM_SIDES, "btrim", arity=(1, 2))
def resolve_trim(call: CallSite) -> Expression:
    arguments, function = call.coerce(STRING), call.name.removeprefix("b")
    if len(arguments) == 1:
        # Without the second argument, DuckDB removes other Unicode spaces too. With it, the test saves time.
        template = (
            f"CASE WHEN prefix({{0}}, ' ') OR suffix({{0}}, ' ') THEN {function}({{0}}, ' ') ELSE {{0}} END"
        )
        return call.build(template, arguments, STRING)
    if call.name != "btrim":
        call.display_name = f"TRIM({_TRIM_SIDES[call.name]} {' FROM '.join(call.argument_names)})"
        arguments.reverse()
    return call.build(f"{function}({{0}}, {{1}})", arguments, STRING)


@register("lpad", "rpad", arity=(2, 3))
def resolve_pad(call: CallSite) -> Expression:
    is_binary = all(argument.data_type == BINARY for argument in call.arguments[::2])
    if len(call.arguments) == 2:
        call.add_default(
            *((build_literal(b"\0", BINARY), "X'00'") if is_binary else (build_literal(" ", STRING), " "))
        )
    if is_binary:
        return call.build_row_function(
            pad_bytes, call.coerce(BINARY, INT, BINARY), BINARY, call.name == "lpad"
        )
    template = (
        f"CASE WHEN {{2}} = '' THEN left({{0}}, CASE WHEN {{1}} < 0 THEN 0 ELSE {{1}} END) "
        f"ELSE {call.name}({{0}}, {{1}}, {{2}}) END"
    )
    return call.build(template, call.coerce(STRING, INT, STRING), STRING)


@register("repeat", arity=2)
def resolve_repeat(call: CallSite) -> Expression:
    return call.build("repeat({0}, {1})", call.coerce(STRING, INT), STRING)


@register("space", arity=1)
def resolve_space(call: CallSite) -> Expression:
    return call.build("repeat(' ', {0})", call.coerce(INT), STRING)


def pad_bytes(is_left: bool, data: bytes, length: int, pad: bytes) -> bytes:
    data = data[: max(length, 0)]
    padding = (pad * length)[: length - len(data)]
    return padding + data if is_left else data + padding
