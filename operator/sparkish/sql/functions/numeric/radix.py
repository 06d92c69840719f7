"""Numbers and bytes as digits in other bases."""

import itertools
import string

import numpy as np

from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BINARY, INT, LONG, STRING

_DIGITS = string.digits + string.ascii_uppercase
_MAX_UNSIGNED_LONG = (1 << 64) - 1


@register("bin", arity=1)
def resolve_bin(call: CallSite) -> Expression:
    return call.build("bin({0})", call.coerce(LONG), STRING)


@register("hex", arity=1)
def resolve_hex(call: CallSite) -> Expression:
    return call.build("hex({0})", call.coerce((LONG, BINARY, STRING)), STRING)


@register("unhex", arity=1)
def resolve_unhex(call: CallSite) -> Expression:
    template = "CASE WHEN regexp_full_match({0}, '[[:xdigit:]]*') THEN unhex({0}) END"
    return call.build(template, call.coerce(STRING), BINARY, True)


@register("conv", arity=3)
def resolve_conv(call: CallSite) -> Expression:
    operands, options = call.coerce(STRING, INT), (call.settings.is_ansi,)
    return call.build_row_function(convert_base, operands, STRING, *options, is_nullable=True)


def convert_base(is_ansi: bool, text: str, source_base: int, target_base: int) -> str | None:
    """Convert the leading digits of `text` as 64 bits, which are signed if `target_base` is negative."""
    text = text.strip(" ")
    if not text or not 2 <= source_base <= len(_DIGITS) or not 2 <= abs(target_base) <= len(_DIGITS):
        return None
    is_negative = text.startswith("-")
    valid_digits = _DIGITS[:source_base] + _DIGITS[:source_base].lower()
    digits = "".join(itertools.takewhile(valid_digits.__contains__, text[is_negative:])).lstrip("0")
    # 65 digits overflow in every base.
    value = int(digits[:65] or "0", source_base)
    if value > _MAX_UNSIGNED_LONG and is_ansi:
        raise EvaluationError("ARITHMETIC_OVERFLOW", f"The number {text!r} in `conv` exceeds 64 bits.")
    value = min(value, _MAX_UNSIGNED_LONG)
    has_sign_bit = value >> 63 == 1
    if target_base > 0:
        if is_negative:
            value = _MAX_UNSIGNED_LONG if has_sign_bit else -value & _MAX_UNSIGNED_LONG
        return np.base_repr(value, target_base)
    magnitude = -value & _MAX_UNSIGNED_LONG if has_sign_bit else value
    return "-" * (is_negative or has_sign_bit) + np.base_repr(magnitude, -target_base)
