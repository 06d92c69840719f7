"""Functions that encode bytes as base64 or base32, and `to_binary`."""

import base64
import binascii
import re

from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.lowering import format_error, require_result, set_nullability, share_operands
from sparkish.sql.functions.registry import register
from sparkish.sql.functions.strings.fast_paths import build_guarded_call
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.types.constants import BINARY, STRING

_BASE64_DIGIT = "[A-Za-z0-9+/]"
_PADDED_BASE64 = f"(?:{_BASE64_DIGIT}{{4}})*(?:{_BASE64_DIGIT}{{2}}==|{_BASE64_DIGIT}{{3}}=)?"
_BASE64 = re.compile(f"(?:{_BASE64_DIGIT}{{4}})*(?:{_BASE64_DIGIT}{{2}}(?:==)?|{_BASE64_DIGIT}{{3}}=?)?")


@register("base64", arity=1)
def resolve_base64(call: CallSite) -> Expression:
    # Lines have 76 characters, which encode 57 bytes.
    lines = "concat_ws(chr(13) || chr(10), regexp_extract_all(to_base64({0}), '.{{1,76}}'))"
    return call.build(
        f"CASE WHEN octet_length({{0}}) > 57 THEN {lines} ELSE to_base64({{0}}) END",
        call.coerce(BINARY),
        STRING,
    )


@register("unbase64", arity=1)
def resolve_unbase64(call: CallSite) -> Expression:
    return _build_from_base64(call, call.coerce_argument(0, STRING), is_strict=False)


@register("to_base32", arity=1)
def resolve_to_base32(call: CallSite) -> Expression:
    return call.build_row_function(encode_base32, call.coerce(BINARY), STRING)


@register("from_base32", arity=1)
def resolve_from_base32(call: CallSite) -> Expression:
    return call.build_row_function(decode_base32, call.coerce(STRING), BINARY)


@register("to_binary", "try_to_binary", arity=(1, 2))
def resolve_to_binary(call: CallSite) -> Expression:
    text, is_try = call.coerce_argument(0, STRING), call.name == "try_to_binary"
    encoding = call.get_constant(1, STRING) if len(call.arguments) == 2 else "hex"
    match encoding and encoding.lower():
        case "utf-8" | "utf8":
            return call.build("encode({0})", [text], BINARY, True)
        case "base64":
            return set_nullability(_build_from_base64(call, text, is_strict=True), text.is_nullable or is_try)
        case "hex":
            error = format_error("CONVERSION_INVALID_INPUT", "The text '{0}' is not hexadecimal.")
            return share_operands(
                [text],
                lambda value: require_result(
                    call.invoke("unhex", value), [value], "NULL" if is_try else error
                ),
            )
    if encoding is not None and not is_try:
        call.reject("INVALID_ARG_VALUE", "the format must be 'hex', 'utf-8', 'utf8' or 'base64'")
    return Literal(BINARY, True, None)


def decode_base64(is_strict: bool, is_try: bool, text: str) -> bytes | None:
    """Ignore whitespace if `is_strict`, and otherwise every character outside the alphabet."""
    digits = re.sub(r"\s" if is_strict else "[^A-Za-z0-9+/=]", "", text)
    if not is_strict:
        # Java ignores surplus padding after a partial group.
        digits = re.sub(r"(?<=[^=])=+\Z", lambda match: match[0][: -match.start() % 4 or None], digits)
    if _BASE64.fullmatch(digits):
        return binascii.a2b_base64(digits + "==")
    if is_try:
        return None
    raise EvaluationError("CONVERSION_INVALID_INPUT", f"The text {text!r} is not valid base64.")


def encode_base32(data: bytes) -> str:
    return base64.b32encode(data).decode()


def decode_base32(text: str) -> bytes:
    """Ignore characters outside the alphabet, and the bits of an incomplete byte."""
    digits = re.sub("[^A-Za-z2-7]", "", text.partition("=")[0])
    if len(digits) % 8 == 1:
        # Spark's decoder reads a lone last digit as the low bits of a byte.
        digits = f"{digits[:-1]}A{digits[-1]}"
    return base64.b32decode(digits + "A" * (-len(digits) % 8), casefold=True)[: len(digits) * 5 // 8]


def _build_from_base64(call: CallSite, text: Expression, is_strict: bool) -> Expression:
    constants = [Literal(STRING, False, _PADDED_BASE64)]
    options = is_strict, call.name == "try_to_binary"
    return build_guarded_call(
        call,
        "NOT regexp_full_match({0}, {1})",
        "from_base64({0})",
        decode_base64,
        [text],
        BINARY,
        *options,
        constants=constants,
    )
