"""Functions that convert, reorder or replace the characters of a string."""

import unicodedata

from pyspark.sql import types

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.collections.arrays import resolve_array_reverse
from sparkish.sql.functions.lowering import build_row_fallback, set_nullability
from sparkish.sql.functions.registry import register
from sparkish.sql.functions.strings.fast_paths import build_guarded_call, format_is_ascii
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BINARY, BOOLEAN, INT, LONG, NULL, STRING

_IS_NOT_ASCII = f"NOT {format_is_ascii('{0}')}"
_MASK_DEFAULTS = ("X", "x", "n", None)


@register("ascii", arity=1)
def resolve_ascii(call: CallSite) -> Expression:
    return call.build("ascii({0})", call.coerce(STRING), INT)


@register("chr", "char", arity=1)
def resolve_chr(call: CallSite) -> Expression:
    return call.build(
        "CASE WHEN {0} < 0 THEN '' ELSE chr(CAST({0} & 255 AS INTEGER)) END", call.coerce(LONG), STRING
    )


@register("reverse", arity=1)
def resolve_reverse(call: CallSite) -> Expression:
    if isinstance(call.arguments[0].data_type, types.ArrayType):
        return resolve_array_reverse(call)
    arguments = call.coerce((STRING, BINARY))
    if arguments[0].data_type == BINARY:
        return call.build_row_function(reverse_bytes, arguments, BINARY)
    # DuckDB's `reverse` keeps grapheme clusters intact.
    by_code_point = "concat_ws('', list_reverse(string_split({0}, '')))"
    return call.build(
        f"CASE WHEN {_IS_NOT_ASCII} THEN {by_code_point} ELSE reverse({{0}}) END", arguments, STRING
    )


@register("replace", arity=(2, 3))
def resolve_replace(call: CallSite) -> Expression:
    if len(call.arguments) == 2:
        call.add_default(build_literal("", STRING), "")
    return call.build("replace({0}, {1}, {2})", call.coerce(STRING), STRING)


@register("translate", arity=3)
def resolve_translate(call: CallSite) -> Expression:
    return call.build("translate({0}, {1}, {2})", call.coerce(STRING), STRING)


@register("quote", arity=1)
def resolve_quote(call: CallSite) -> Expression:
    return call.build(r"'''' || replace({0}, '''', '\''') || ''''", call.coerce(STRING), STRING, True)


@register(
    "mask",
    arity=(1, 5),
    parameter_names=("str", "upperChar", "lowerChar", "digitChar", "otherChar"),
    parameter_defaults={"upperChar": "X", "lowerChar": "x", "digitChar": "n"},
)
def resolve_mask(call: CallSite) -> Expression:
    for default in _MASK_DEFAULTS[len(call.arguments) - 1 :]:
        call.add_default(build_literal(default, STRING), default or "NULL")
    for index, argument in enumerate(call.arguments):
        if argument.data_type not in (STRING, NULL):
            call.reject_argument(index, "STRING")
    replacements = tuple(call.get_constant(index, STRING) for index in range(1, 5))
    if any(replacement is not None and len(replacement) != 1 for replacement in replacements):
        call.reject("INPUT_SIZE_NOT_ONE", "each replacement must be one character")
    ascii_characters = "".join(map(chr, range(128)))
    constants = [
        build_literal(text, STRING) for text in (ascii_characters, mask_text(replacements, ascii_characters))
    ]
    result = build_guarded_call(
        call,
        _IS_NOT_ASCII,
        "translate({0}, {1}, {2})",
        mask_text,
        [call.coerce_argument(0, STRING)],
        STRING,
        replacements,
        constants=constants,
    )
    return set_nullability(result, True)


@register("luhn_check", arity=1)
def resolve_luhn_check(call: CallSite) -> Expression:
    return build_row_fallback(has_luhn_checksum, call.coerce(STRING), BOOLEAN)


def reverse_bytes(data: bytes) -> bytes:
    return data[::-1]


def mask_text(replacements: tuple[str | None, ...], text: str) -> str:
    """Replace uppercase letters, lowercase letters, digits and others. None keeps the characters."""
    by_category = dict(zip(("Lu", "Ll", "Nd"), replacements, strict=False))
    return "".join(
        by_category.get(unicodedata.category(character), replacements[3]) or character for character in text
    )


def has_luhn_checksum(text: str) -> bool:
    if not text.isdecimal():
        return False
    digits = [int(digit) for digit in reversed(text)]
    return (sum(digits[::2]) + sum(sum(divmod(digit * 2, 10)) for digit in digits[1::2])) % 10 == 0
