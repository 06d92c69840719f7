"""`format_string`, with the conversions of `java.util.Formatter`."""

import functools
import math
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any, NamedTuple

from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import AnalysisError, EvaluationError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.collections.structs import build_struct
from sparkish.sql.functions.java_strings import count_utf16_units
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_engine_cast, build_literal, format_placeholders
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.types.constants import DOUBLE, FLOAT, INT, LONG, STRING
from sparkish.sql.types.numbers import get_bit_count

_SPECIFIER = re.compile(r"%(?:(\d+)\$)?([-#+ 0,(<]*)(\d+)?(?:\.(\d+))?(.?)", re.ASCII | re.DOTALL)
_ALLOWED_FLAGS = {
    **dict.fromkeys("sSbBcC%", "-<"),
    **dict.fromkeys("oxX", "-#0<"),
    **dict.fromkeys("dgG", "-+ 0,(<"),
    **dict.fromkeys("eE", "-#+ 0(<"),
    "f": "-#+ 0,(<",
    "n": "",
}
_DECIMAL_CONTEXT = Context(prec=2000, rounding=ROUND_HALF_UP)


class _Specifier(NamedTuple):
    argument_index: int
    flags: str
    width: int
    precision: int | None
    conversion: str


@register("format_string", "printf", arity=(1, None))
def resolve_format_string(call: CallSite) -> Expression:
    pattern = call.coerce_argument(0, STRING)
    values = [_convert_to_java_value(call, argument) for argument in call.arguments[1:]]
    text = pattern.value if isinstance(pattern, Literal) else None
    if text is not None and (result := _build_native(call, text, values)):
        return result
    # A struct lets a null reach the function. Each value is followed by its text, which `%s` shows.
    fields = [part for value in values for part in (value, build_cast(value, STRING, call.settings))]
    # A struct cannot be empty.
    fields = fields or [pattern]
    row = build_struct([str(index) for index in range(len(fields))], fields)
    return call.build_row_function(
        format_values, [pattern, row], STRING, tuple(value.data_type for value in values)
    )


def format_values(data_types: tuple[types.DataType, ...], pattern: str, row: tuple[Any, ...]) -> str:
    texts = []
    for part in _parse_format(pattern):
        if isinstance(part, str):
            texts.append(part)
            continue
        index = part.argument_index
        if not 0 <= index < len(data_types):
            raise _create_error(f"The format {pattern!r} has more specifiers than there are arguments.")
        text = _format_value(part, data_types[index], row[2 * index], row[2 * index + 1])
        texts.append(
            _justify_text(text.upper() if part.conversion.isupper() else text, part.flags, part.width)
        )
    return "".join(texts)


def _convert_to_java_value(call: CallSite, argument: Expression) -> Expression:
    """Return `argument` as the formatter sees it: Spark passes its internal representation."""
    match argument.data_type:
        case types.DateType():
            return call.invoke("unix_date", argument)
        case types.DatetimeType():
            return call.build("epoch_us({0})", [argument], LONG)
        case types.AnsiIntervalType():
            return build_engine_cast(
                argument, INT if isinstance(argument.data_type, types.YearMonthIntervalType) else LONG
            )
        case types.StringType() | types.NumericType() | types.BooleanType() | types.NullType():
            return argument
    raise UnsupportedError(
        f"`{call.name}` does not support arguments of the type {argument.data_type.simpleString()}."
    )


def _build_native(call: CallSite, pattern: str, values: list[Expression]) -> Expression | None:
    """Return a concatenation if `pattern` has only `%s` and `%d`, with at most a width."""
    texts: list[Expression] = [build_literal("", STRING)]
    for part in _parse_format(pattern):
        if isinstance(part, str):
            texts.append(build_literal(part, STRING))
            continue
        if part.argument_index not in range(len(values)) or part.precision is not None:
            return None
        value, width = values[part.argument_index], part.width or ""
        if part.conversion == "s" and not width:
            texts.append(
                call.build("coalesce({0}, 'null')", [build_cast(value, STRING, call.settings)], STRING)
            )
        elif (
            part.conversion == "d"
            and isinstance(value.data_type, types.IntegralType)
            and part.flags in ("", "0")
        ):
            template = f"coalesce(printf('%{part.flags}{width}d', {{0}}), printf('%{width}s', 'null'))"
            texts.append(call.build(template, [value], STRING))
        else:
            return None
    return call.build(f"concat({format_placeholders(len(texts))})", texts, STRING, False)


@functools.lru_cache(maxsize=256)
def _parse_format(pattern: str) -> tuple[str | _Specifier, ...]:
    parts: list[str | _Specifier] = []
    end, next_index, index = 0, 0, -1
    for match in _SPECIFIER.finditer(pattern):
        position, flags, width, precision, conversion = match.groups()
        _check_specifier(match)
        parts.append(pattern[end : match.start()])
        end = match.end()
        if conversion in "%n":
            parts.append(_justify_text("%", flags, int(width or 0)) if conversion == "%" else "\n")
            continue
        if "<" not in flags:
            index = int(position) - 1 if position else next_index
            next_index += 0 if position else 1
        parts.append(
            _Specifier(index, flags, int(width or 0), int(precision) if precision else None, conversion)
        )
    return (*parts, pattern[end:])


def _check_specifier(match: re.Match[str]) -> None:
    position, flags, width, precision, conversion = match.groups()
    if position and int(position) == 0:
        raise AnalysisError("INVALID_PARAMETER_VALUE.ZERO_INDEX", "Argument indexes in a format start at 1.")
    if conversion and conversion in "aAhHtT":
        raise UnsupportedError(f"The format conversion %{conversion} is not supported.")
    if (
        conversion not in _ALLOWED_FLAGS
        or not set(flags) <= set(_ALLOWED_FLAGS[conversion])
        or any(set(pair) <= set(flags) for pair in ("-0", "+ "))
        or (not width and set(flags) & set("-0"))
        or (precision and conversion in "cCdoxX%n")
    ):
        raise _create_error(f"The format specifier {match[0]!r} is invalid.")


def _format_value(specifier: _Specifier, data_type: types.DataType, value: Any, text: str | None) -> str:
    conversion = specifier.conversion.lower()
    if conversion == "b":
        return str(value if isinstance(value, bool) else value is not None).lower()[: specifier.precision]
    if conversion == "s" or text is None:
        return ("null" if text is None else text)[: specifier.precision]
    if conversion in "efg" and data_type in (FLOAT, DOUBLE):
        return _format_floating(specifier, value)
    if (
        conversion in "efg"
        or not isinstance(data_type, types.IntegralType)
        or (conversion == "c" and data_type == LONG)
    ):
        raise _create_error(
            f"The conversion %{conversion} does not accept the type {data_type.simpleString()}."
        )
    if conversion == "c":
        return chr(value)
    if conversion == "d":
        return _add_sign(specifier, value < 0, format(abs(value), "," * ("," in specifier.flags)))
    prefix = {"o": "0", "x": "0x"}[conversion] if "#" in specifier.flags else ""
    digits = format(value % (1 << get_bit_count(data_type)), conversion)
    return prefix + digits.zfill(specifier.width - len(prefix) if "0" in specifier.flags else 0)


def _format_floating(specifier: _Specifier, value: float) -> str:
    if math.isnan(value):
        return "NaN"
    is_negative = math.copysign(1, value) < 0
    if math.isinf(value):
        return _add_sign(specifier._replace(width=0), is_negative, "Infinity")
    # Java rounds the shortest decimal representation, not the binary value.
    number, conversion = Decimal(repr(abs(value))), specifier.conversion.lower()
    precision = 6 if specifier.precision is None else specifier.precision
    if conversion != "f":
        precision = max(precision - (conversion == "g"), 0)
        number = Context(prec=precision + 1, rounding=ROUND_HALF_UP).plus(number)
        exponent = number.adjusted() if number else 0
        if conversion == "e" or not -4 <= exponent <= precision:
            mantissa = f"{number.scaleb(-exponent):.{precision}f}"
            return _add_sign(specifier, is_negative, f"{_add_point(specifier, mantissa)}e{exponent:+03}")
        precision -= exponent
    number = number.quantize(Decimal(1).scaleb(-precision), context=_DECIMAL_CONTEXT)
    return _add_sign(
        specifier, is_negative, _add_point(specifier, format(number, ",f" if "," in specifier.flags else "f"))
    )


def _add_point(specifier: _Specifier, digits: str) -> str:
    return f"{digits}." if "#" in specifier.flags and "." not in digits else digits


def _add_sign(specifier: _Specifier, is_negative: bool, digits: str) -> str:
    flags = specifier.flags
    if is_negative:
        prefix, suffix = ("(", ")") if "(" in flags else ("-", "")
    else:
        prefix, suffix = next((flag for flag in "+ " if flag in flags), ""), ""
    return prefix + digits.rjust(specifier.width - len(prefix + suffix) if "0" in flags else 0, "0") + suffix


def _justify_text(text: str, flags: str, width: int) -> str:
    """Pad `text` to `width` UTF-16 code units."""
    padding = " " * (width - count_utf16_units(text))
    return text + padding if "-" in flags else padding + text


def _create_error(message: str) -> EvaluationError:
    return EvaluationError("INVALID_FORMAT", message)
