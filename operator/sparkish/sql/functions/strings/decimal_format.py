"""`format_number`, with the patterns of `java.text.DecimalFormat`."""

import functools
import math
import re
from decimal import ROUND_HALF_EVEN, Context, Decimal
from typing import NamedTuple

from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.lowering import set_nullability
from sparkish.sql.functions.registry import register
from sparkish.sql.functions.strings.fast_paths import build_guarded_call
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.types.constants import INT, STRING

_DEFAULT_PATTERN = "#,###,###,###,###,###,##0"
_AFFIX = r"((?:[^#0,.;'¤‰]|'[^']*')*)"
# The groups are the prefix, the integer digits, the point, the mandatory and the optional fraction digits,
# the suffix, and the prefix and the suffix of the negative subpattern. An exponent does not match.
_PATTERN = re.compile(
    rf"{_AFFIX}(?=[#0.])([#,]*[0,]*)(?<!,)(?:(\.)(0*)(#*))?(?!E){_AFFIX}(?:;{_AFFIX}[#0,.]+{_AFFIX})?"
)
_NEGATIVE_PREFIX_GROUP = 7
# A double has this many exact significant digits.
_DOUBLE_DIGIT_COUNT = 15
# The precision exceeds the number of digits in the exact value of any double.
_DECIMAL_CONTEXT = Context(prec=2000, rounding=ROUND_HALF_EVEN)


class _Pattern(NamedTuple):
    # The prefix and the suffix.
    positive_affixes: tuple[str, str]
    negative_affixes: tuple[str, str]
    multiplier: int
    # 0 if digits are not grouped.
    group_size: int
    min_integer_digit_count: int
    min_scale: int
    max_scale: int
    always_shows_point: bool


@register("format_number", arity=2)
def resolve_format_number(call: CallSite) -> Expression:
    number, pattern = call.coerce(types.NumericType, (INT, STRING))
    result = call.build_row_function(format_number, [number, pattern], STRING)
    scale = pattern.value if isinstance(pattern, Literal) else None
    if isinstance(scale, str):
        _parse_pattern(scale)
    elif (
        scale is not None
        and 0 <= scale < _DOUBLE_DIGIT_COUNT
        and not isinstance(number.data_type, types.DecimalType)
    ):
        needs_fallback = f"NOT abs(CAST({{0}} AS DOUBLE)) < 1e{_DOUBLE_DIGIT_COUNT - scale}"
        template = f"format('{{{{:,.{scale}f}}}}', CAST({{0}} AS DOUBLE))"
        result = build_guarded_call(call, needs_fallback, template, format_number, [number, pattern], STRING)
    return set_nullability(result, True)


def format_number(number: int | float | Decimal, pattern_or_scale: str | int) -> str | None:
    if isinstance(pattern_or_scale, int):
        if pattern_or_scale < 0:
            return None
        pattern_or_scale = f"{_DEFAULT_PATTERN}.{'0' * pattern_or_scale}".removesuffix(".")
    if math.isnan(number):
        return "NaN"
    pattern = _parse_pattern(pattern_or_scale)
    prefix, suffix = pattern.negative_affixes if math.copysign(1, number) < 0 else pattern.positive_affixes
    number = (
        _DECIMAL_CONTEXT.multiply(number, pattern.multiplier)
        if isinstance(number, Decimal)
        else number * pattern.multiplier
    )
    return prefix + ("∞" if math.isinf(number) else _format_digits(number, pattern)) + suffix


def _format_digits(number: int | float | Decimal, pattern: _Pattern) -> str:
    unit = Decimal(1).scaleb(-pattern.max_scale)
    # Java pads the shortest representation of a double with zeros, but rounds by the exact binary value.
    rounded = Decimal(str(number)).quantize(unit, context=_DECIMAL_CONTEXT)
    if rounded != Decimal(str(number)):
        rounded = Decimal(number).quantize(unit, context=_DECIMAL_CONTEXT)
    integer, _, fraction = format(rounded.copy_abs(), "f").partition(".")
    fraction = fraction.rstrip("0").ljust(pattern.min_scale, "0")
    integer = integer.lstrip("0").rjust(pattern.min_integer_digit_count or not fraction, "0")
    if pattern.group_size:
        integer = re.sub(rf"(?<=\d)(?=(?:\d{{{pattern.group_size}}})+$)", ",", integer)
    return f"{integer}.{fraction}" if fraction or pattern.always_shows_point else integer


@functools.lru_cache(maxsize=256)
def _parse_pattern(pattern: str) -> _Pattern:
    match = _PATTERN.fullmatch(pattern or _DEFAULT_PATTERN)
    if match is None:
        raise UnsupportedError(f"The pattern {pattern!r} of `format_number` is not supported.")
    groups = match.groups("")
    prefix, integer, point, zeros, optional_digits, suffix, negative_prefix, negative_suffix = groups
    positive = _unquote_affix(prefix), _unquote_affix(suffix)
    negative = _unquote_affix(negative_prefix), _unquote_affix(negative_suffix)
    if match[_NEGATIVE_PREFIX_GROUP] is None or negative == positive:
        negative = f"-{positive[0]}", positive[1]
    min_integer_digit_count, min_scale = integer.count("0"), len(zeros)
    if point and "0" not in integer + zeros:
        # Without any zero, the digit next to the point is mandatory.
        min_integer_digit_count, min_scale = (1, 0) if integer else (0, min(len(optional_digits), 1))
    return _Pattern(
        positive_affixes=positive,
        negative_affixes=negative,
        multiplier=100 if "%" in re.sub("'[^']*'", "", prefix + suffix) else 1,
        group_size=len(integer.rpartition(",")[2]) if "," in integer else 0,
        min_integer_digit_count=min_integer_digit_count,
        min_scale=min_scale,
        max_scale=len(zeros + optional_digits),
        always_shows_point=bool(point) and not (integer and zeros + optional_digits),
    )


def _unquote_affix(affix: str) -> str:
    return re.sub("'('?)", r"\1", affix)
