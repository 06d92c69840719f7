"""Decoded variants to and from JSON text."""

import base64
import datetime
import json
import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np

from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.datetime.gregorian import split_epoch_day
from sparkish.sql.functions.datetime.zone_rules import convert_to_local_time, parse_zone
from sparkish.sql.functions.variants.encoding import (
    MISSING,
    TypedScalar,
    Variant,
    decode_variant,
    encode_variant,
)
from sparkish.sql.functions.variants.paths import Path, find_value
from sparkish.sql.types.constants import DATE, FLOAT, TIMESTAMP
from sparkish.sql.types.numbers import MAX_COMPACT_PRECISION, MAX_PRECISION, format_double
from sparkish.sql.types.time_units import MICROS_PER_DAY, MICROS_PER_MINUTE

_WHITESPACE = " \t\n\r"
_ESCAPE = re.compile(r"\\(u00..|.)")


def parse_variant(raises: bool, text: str) -> Variant | None:
    return parse_variant_member(raises, (), text)


def parse_variant_member(raises: bool, path: Path, text: str) -> Variant | None:
    variant = _parse_member(raises, path, text, encode_variant)
    return None if variant is MISSING else variant


def parse_member_value(raises: bool, path: Path, text: str) -> Any:
    """Return the decoded result of `parse_variant_member`, or `MISSING`."""
    return _parse_member(raises, path, text, _normalize_value)


def _normalize_value(value: Any) -> Any:
    """The encoding sorts keys, replaces lone surrogates, and has no negative zero among its decimals."""
    is_normalized = type(value) is int or (type(value) is str and value.isascii())
    return value if is_normalized else decode_variant(encode_variant(value))


def _parse_member(raises: bool, path: Path, text: str, convert: Callable[[Any], Any]) -> Any:
    """Return `convert` of the part at `path` of the first JSON value in `text`, or `MISSING`.

    The rest of `text` is ignored, unless it continues a number or word.
    """
    text = text.lstrip(_WHITESPACE)
    try:
        value, end = _DECODER.raw_decode(text)
        follower = text[end : end + 1]
        if text[0] not in '[{"' and (
            follower.isalnum() if text[0].isalpha() else follower not in _WHITESPACE
        ):
            raise ValueError(f"unexpected character {follower!r}")
        value = find_value(value, path)
        return value if value is MISSING else convert(value)
    except (ValueError, RecursionError) as error:
        if not raises:
            return MISSING
        message = f"The text {text!r:.200} is not JSON: {error}. `try_parse_json` returns NULL instead."
        raise EvaluationError("MALFORMED_RECORD_IN_PARSING.WITHOUT_SUGGESTION", message) from None


def format_variant(time_zone: str, variant: Variant) -> str:
    return format_value(decode_variant(variant), time_zone)


def format_value(value: Any, time_zone: str) -> str:
    match value:
        case dict():
            members = (f"{_quote_string(key)}:{format_value(item, time_zone)}" for key, item in value.items())
            return f"{{{','.join(members)}}}"
        case list():
            return f"[{','.join(format_value(item, time_zone) for item in value)}]"
        case str():
            return _quote_string(value)
        case float():
            return format_double(value) if math.isfinite(value) else f'"{format_double(value)}"'
        case Decimal():
            return format_decimal(value)
        case bytes():
            return f'"{base64.b64encode(value).decode()}"'
        case TypedScalar() if value.data_type == FLOAT:
            return format_value(float(str(np.float32(value.value))), time_zone)
        case TypedScalar():
            return f'"{_format_datetime(value, time_zone)}"'
    return json.dumps(value)


def format_decimal(value: Decimal) -> str:
    """Return `value` without trailing zeros, which are not significant in a variant."""
    text = f"{value:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _quote_string(text: str) -> str:
    """Return a JSON string whose hexadecimal escapes are uppercase, as Spark's are."""
    quoted = json.dumps(text, ensure_ascii=False)
    return _ESCAPE.sub(lambda escape: escape[0][:2] + escape[0][2:].upper(), quoted)


def _format_datetime(scalar: TypedScalar, time_zone: str) -> str:
    local_time = scalar.value * MICROS_PER_DAY if scalar.data_type == DATE else scalar.value
    offset = ""
    if scalar.data_type == TIMESTAMP:
        local_time = convert_to_local_time(scalar.value, parse_zone(time_zone))
        hours, minutes = divmod(abs(local_time - scalar.value) // MICROS_PER_MINUTE, 60)
        offset = f"{'-' if local_time < scalar.value else '+'}{hours:02d}:{minutes:02d}"
    days, microseconds = divmod(local_time, MICROS_PER_DAY)
    year, month, day = split_epoch_day(days)
    text = f"{year:{'04' if 0 <= year <= 9999 else '+05'}d}-{month:02d}-{day:02d}"
    if scalar.data_type == DATE:
        return text
    time = datetime.datetime.min + datetime.timedelta(microseconds=microseconds)
    return f"{text} {time:%H:%M:%S}{f'.{time:%f}'.rstrip('.0')}{offset}"


def _parse_number(text: str) -> int | float | Decimal:
    if len(text) <= MAX_COMPACT_PRECISION and text.isdecimal():
        return int(text)
    if "e" in text.lower():
        return float(text)
    value = Decimal(text)
    if "." in text and len(text) <= MAX_PRECISION:
        return value
    if "." not in text and -(1 << 63) <= value < 1 << 63:
        return int(text)
    _, digits, exponent = value.as_tuple()
    return value if max(len(digits), -int(exponent)) <= MAX_PRECISION else float(text)


def _build_object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(members)
    if len(fields) < len(members):
        raise ValueError("an object has a duplicate key")
    return fields


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


_DECODER = json.JSONDecoder(
    parse_int=_parse_number,
    parse_float=_parse_number,
    parse_constant=_reject_constant,
    object_pairs_hook=_build_object,
)
