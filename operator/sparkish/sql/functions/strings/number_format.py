"""`to_char` and `to_number`, with Spark's number formats such as `$9,999.00S`."""

import functools
import re
from decimal import Decimal
from typing import NamedTuple

from pyspark.sql import types

from sparkish.sql.errors import AnalysisError, EvaluationError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.lowering import set_nullability
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BINARY, STRING

_FORMAT = re.compile(r"(MI|S)?(\$)?([09,]*)(?:(\.)([09,]*))?(\$)?(MI|S|PR)?")
# The subcondition of `INVALID_FORMAT` for a format that contains a match, in the order of Spark's checks.
_FORMAT_ERRORS = (
    ("EMPTY", r"\A\Z", "it is empty"),
    ("WRONG_NUM_DIGIT", r"\A[^09,]*\Z", "it has no digit"),
    ("CUR_MUST_BEFORE_DIGIT", r"\A[^$]*[09,].*\$", "a digit precedes the currency sign"),
    ("CUR_MUST_BEFORE_DEC", r"\A[^$]*\..*\$", "the decimal point precedes the currency sign"),
    ("CONT_THOUSANDS_SEPS", r"\A[^.]*?(?:(?<![09]),|,(?![09]))", "a separator is not between digits"),
    ("THOUSANDS_SEPS_MUST_BEFORE_DEC", r"\..*,", "a separator follows the decimal point"),
    ("WRONG_NUM_TOKEN", r"(\.|\$|S|MI|PR).*\1", "a sign or the decimal point is repeated"),
)
# The function for each format of binary values, and its number of arguments.
_BINARY_FUNCTIONS = {"base64": ("base64", 1), "hex": ("hex", 1), "utf-8": ("decode", 2)}
# The text of each sign token for a number that is not negative, and for a negative one.
_SIGN_TEXTS = {"": ("", ""), "S": ("+", "-"), "MI": (" ", "-"), "PR": ("  ", ">")}
_SIGN_REGEXES = {"": "", "S": "[+-]?", "MI": "-?", "PR": ">?"}


class _Format(NamedTuple):
    leading_sign: str
    currency: str
    # The digits between separators. A group that starts with 0 has a fixed width.
    groups: tuple[str, ...]
    point: str
    scale: int
    trailing_sign: str

    @property
    def integer_digit_count(self) -> int:
        return sum(map(len, self.groups))


@register("to_char", "to_varchar", arity=2)
def resolve_to_char(call: CallSite) -> Expression:
    source_type = call.arguments[0].data_type
    if isinstance(source_type, types.DatetimeType):
        call.display_name = f"date_format({', '.join(call.argument_names)})"
        return call.invoke("date_format", *call.arguments)
    if source_type == BINARY:
        return _resolve_binary_text(call)
    call.display_name = f"to_char({', '.join(call.argument_names)})"
    number, pattern = call.coerce_argument(0, types.DecimalType), call.get_constant(1, STRING)
    if pattern is None:
        return build_literal(None, STRING)
    return call.build_row_function(format_decimal, [number], STRING, _parse_format(pattern))


@register("to_number", "try_to_number", arity=2)
def resolve_to_number(call: CallSite) -> Expression:
    text, pattern = call.coerce_argument(0, STRING), call.get_constant(1, STRING)
    if pattern is None:
        return build_literal(None, types.DecimalType())
    number_format, is_try = _parse_format(pattern), call.name == "try_to_number"
    data_type = types.DecimalType(
        number_format.integer_digit_count + number_format.scale, number_format.scale
    )
    return set_nullability(
        call.build_row_function(parse_decimal, [text], data_type, pattern, is_try),
        text.is_nullable or is_try,
    )


def format_decimal(number_format: _Format, number: Decimal) -> str:
    integer, _, fraction = format(number.copy_abs(), "f").partition(".")
    integer, fraction = integer.lstrip("0"), fraction.rstrip("0")
    if len(integer) > number_format.integer_digit_count or len(fraction) > number_format.scale:
        integer, fraction = "#" * number_format.integer_digit_count, "#" * number_format.scale
    leading, trailing = (
        _SIGN_TEXTS[sign][number < 0] for sign in (number_format.leading_sign, number_format.trailing_sign)
    )
    prefix = ("<" if trailing == ">" else "") + leading + number_format.currency
    digits = _format_groups(number_format.groups, integer.rjust(number_format.integer_digit_count))
    # Signs move right, past the padding.
    text = re.sub(r"([<+-]+)( +)", r"\2\1", prefix + digits)
    if not number_format.point:
        return text + trailing
    text = re.sub(r" \Z", "0", text)
    if number_format.scale:
        return f"{text}.{fraction.ljust(number_format.scale, '0')}{trailing}"
    # A point without a fraction becomes a space after the sign.
    return f"{text}{trailing} "


def parse_decimal(pattern: str, is_try: bool, text: str) -> Decimal | None:
    number_format = _parse_format(pattern)
    match = _compile_input_regex(number_format).fullmatch(text)
    if match:
        integer, fraction = (re.sub(r"\s", "", match[name] or "") for name in ("integer", "fraction"))
        if _has_matching_groups(integer, number_format.groups) and len(fraction) <= number_format.scale:
            number = Decimal(f"0{integer.replace(',', '')}.{fraction.ljust(number_format.scale, '0')}")
            return number.copy_negate() if number and ("-" in text or ">" in text) else number
    if is_try:
        return None
    raise EvaluationError(
        "INVALID_FORMAT.MISMATCH_INPUT", f"The text {text!r} does not match the format {pattern!r}."
    )


def _resolve_binary_text(call: CallSite) -> Expression:
    encoding = str(call.get_constant(1, STRING)).lower()
    if encoding not in _BINARY_FUNCTIONS:
        raise AnalysisError(
            "INVALID_PARAMETER_VALUE.BINARY_FORMAT",
            f"The format of `{call.name}` is {encoding!r}; expected one of {', '.join(_BINARY_FUNCTIONS)}.",
        )
    function, argument_count = _BINARY_FUNCTIONS[encoding]
    name = function if call.name == "to_char" else call.name
    call.display_name = f"{name}({', '.join(call.argument_names[:argument_count])})"
    return call.invoke(function, *call.arguments[:argument_count])


@functools.lru_cache(maxsize=256)
def _parse_format(pattern: str) -> _Format:
    text = pattern.upper().replace("G", ",").replace("D", ".")
    for subcondition, regex, reason in _FORMAT_ERRORS:
        if re.search(regex, text):
            raise AnalysisError(
                f"INVALID_FORMAT.{subcondition}", f"The format {pattern!r} is invalid: {reason}."
            )
    match = _FORMAT.fullmatch(text)
    if match is None:
        raise AnalysisError(
            "INVALID_FORMAT.UNEXPECTED_TOKEN", f"The format {pattern!r} has an unexpected character."
        )
    leading_sign, currency, integer, point, fraction, _, trailing_sign = match.groups("")
    return _Format(
        leading_sign, currency, tuple(filter(None, integer.split(","))), point, len(fraction), trailing_sign
    )


def _format_groups(groups: tuple[str, ...], digits: str) -> str:
    text = ""
    for group in groups:
        part, digits = digits[: len(group)], digits[len(group) :]
        separator = "" if not text else "," if text[-1].isdecimal() else " "
        text += separator + (part.replace(" ", "0") if group[0] == "0" else part)
    return text


@functools.lru_cache(maxsize=256)
def _compile_input_regex(number_format: _Format) -> re.Pattern[str]:
    has_brackets = number_format.trailing_sign == "PR"
    parts = [
        "(?P<bracket><)?" if has_brackets else "",
        _SIGN_REGEXES[number_format.leading_sign],
        re.escape(number_format.currency),
        r"(?P<integer>[\d,\s]*)" if number_format.groups else "(?P<integer>)",
        r"\.?" if number_format.point else "",
        r"(?P<fraction>[\d\s]*)" if number_format.scale else "(?P<fraction>)",
        "(?(bracket)>)" if has_brackets else _SIGN_REGEXES[number_format.trailing_sign],
    ]
    return re.compile(r"(?=.*\d)" + "".join(parts), re.ASCII | re.DOTALL)


def _has_matching_groups(integer: str, groups: tuple[str, ...]) -> bool:
    parts = integer.split(",") if integer else []
    if len(parts) > len(groups):
        return False
    parts = [""] * (len(groups) - len(parts)) + parts
    return all(
        len(part) == len(group) if group[0] == "0" else len(part) <= len(group)
        for part, group in zip(parts, groups, strict=True)
    )
