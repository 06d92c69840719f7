"""Functions that encode and decode text in a character set, and that validate UTF-8."""

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.lowering import (
    build_row_fallback,
    format_error,
    require_result,
    set_nullability,
    share_operands,
)
from sparkish.sql.functions.registry import register
from sparkish.sql.functions.strings.fast_paths import build_guarded_call
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.types.constants import BINARY, BOOLEAN, STRING

# Python's codec for each character set. Without a byte order mark, Java assumes big-endian.
_CODECS = {
    "US-ASCII": "ascii",
    "ISO-8859-1": "latin-1",
    "UTF-8": "utf-8",
    "UTF-16BE": "utf-16-be",
    "UTF-16LE": "utf-16-le",
    "UTF-16": "utf-16-be",
    "UTF-32": "utf-32-be",
}
_BYTE_ORDER_MARK = "\ufeff"
_REPLACEMENT_CHARACTER = "\ufffd"


@register("encode", arity=2)
def resolve_encode(call: CallSite) -> Expression:
    text, charset = call.coerce(STRING)
    if _is_utf8(charset):
        return call.build("encode({0})", [text], BINARY, True)
    return build_row_fallback(encode_text, [text, charset], BINARY)


@register("decode", arity=(2, None))
def resolve_decode(call: CallSite) -> Expression:
    if len(call.arguments) > 2:
        return _resolve_lookup(call)
    data, charset = call.coerce(BINARY, STRING)
    needs_fallback = "TRY(decode({0})) IS NULL" if _is_utf8(charset) else "true"
    return set_nullability(
        build_guarded_call(call, needs_fallback, "TRY(decode({0}))", decode_bytes, [data, charset], STRING),
        True,
    )


@register("is_valid_utf8", "validate_utf8", "try_validate_utf8", arity=1)
def resolve_utf8_validation(call: CallSite) -> Expression:
    def build_result(value: Expression) -> Expression:
        if value.data_type == BINARY:
            text = call.build("TRY(decode({0}))", [value], STRING, True)
        else:
            constants = [Literal(STRING, False, _REPLACEMENT_CHARACTER)]
            text = build_guarded_call(
                call, "contains({0}, {1})", "{0}", refuse_validation, [value], STRING, constants=constants
            )
        if call.name == "is_valid_utf8":
            return call.build("CASE WHEN {0} IS NOT NULL THEN {1} IS NOT NULL END", [value, text], BOOLEAN)
        error = format_error("INVALID_UTF8_STRING", "The bytes {0} are not valid UTF-8.")
        return require_result(text, [value], error) if call.name == "validate_utf8" else text

    return set_nullability(share_operands(call.coerce((STRING, BINARY)), build_result), True)


@register("make_valid_utf8", arity=1)
def resolve_make_valid_utf8(call: CallSite) -> Expression:
    # The cast from bytes replaces invalid sequences.
    return set_nullability(call.coerce_argument(0, STRING), True)


def refuse_validation(text: str) -> str:
    """A string is always valid, because invalid bytes were replaced when it was made."""
    raise UnsupportedError(
        f"UTF-8 validation of {text!r} is not supported: its U+FFFD may have replaced invalid bytes. "
        "Validate the binary value instead."
    )


def encode_text(text: str, charset: str) -> bytes:
    prefix = _BYTE_ORDER_MARK if text and charset.upper() == "UTF-16" else ""
    try:
        return (prefix + text).encode(_get_codec(charset))
    except UnicodeError:
        raise EvaluationError("MALFORMED_CHARACTER_CODING", f"Cannot encode {text!r} as {charset}.") from None


def decode_bytes(data: bytes, charset: str) -> str:
    codec = _get_codec(charset)
    if charset.upper() in ("UTF-16", "UTF-32"):
        marks = tuple(_BYTE_ORDER_MARK.encode(f"{charset}-{order}") for order in ("be", "le"))
        codec = charset if data.startswith(marks) else codec
    try:
        return data.decode(codec)
    except UnicodeError:
        raise EvaluationError("MALFORMED_CHARACTER_CODING", f"Cannot decode {data!r} as {charset}.") from None


def _resolve_lookup(call: CallSite) -> Expression:
    """Resolve `decode(value, key, result, ..., default)`."""
    value, *branches = call.arguments
    for index in range(0, len(branches) - 1, 2):
        branches[index] = call.invoke("<=>", value, branches[index])
    if len(branches) % 2 == 0:
        branches.append(Literal(STRING, True, None))
    return call.invoke("when", *branches)


def _is_utf8(charset: Expression) -> bool:
    return isinstance(charset, Literal) and str(charset.value).upper() == "UTF-8"


def _get_codec(charset: str) -> str:
    if charset.upper() not in _CODECS:
        raise EvaluationError(
            "INVALID_PARAMETER_VALUE.CHARSET",
            f"The character set is {charset!r}; expected one of {', '.join(_CODECS)}.",
        )
    return _CODECS[charset.upper()]
