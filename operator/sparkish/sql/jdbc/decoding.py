"""Converts the text of a database's values to the engine representation.

Arrow converts the common forms. Python converts the rest, such as infinite dates and numbers to round.
"""

import decimal
import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types

from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.casts.datetime_text import parse_timestamp
from sparkish.sql.functions.datetime.zone_rules import (
    Zone,
    convert_to_instant,
    convert_to_local_time,
    parse_zone,
)
from sparkish.sql.jdbc.columns import Column
from sparkish.sql.types.engine import build_engine_arrow_type
from sparkish.sql.types.time_units import MICROS_PER_DAY, MICROS_PER_SECOND

_DATE_PATTERN = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_LOCAL_TIME_PATTERN = _DATE_PATTERN + r" \d\d:\d\d:\d\d(\.\d{1,6})?"
_OFFSET_PATTERN = r"(Z|[+-]\d\d(:\d\d)?)"
_TIMESTAMP = re.compile(r"(\d{4,})(-\d\d-\d\d(?:[ T][\d:.]+)?) ?(Z|[+-][\d:]+)?( BC)?")
_TIME = re.compile(r"(-?)(\d+):(\d\d):(\d\d)(?:\.(\d{1,6}))?([+-][\d:]+)?")
# 9999-12-31 23:59:59.999 and 0001-01-01, in UTC.
_INFINITE_TIMES = {"infinity": 253_402_300_799_999_000, "-infinity": -62_135_596_800_000_000}
_BOOLEANS = {
    **dict.fromkeys(("t", "true", "y", "yes", "on"), True),
    **dict.fromkeys(("f", "false", "n", "no", "off"), False),
}
_DECIMAL_CONTEXT = decimal.Context(prec=80, rounding=decimal.ROUND_HALF_UP)
_MAX_SHOWN_CHARACTERS = 80


class ColumnDecoder:
    """Decodes the batches of one column. `time_zone` applies to a timestamp that has no offset."""

    def __init__(self, column: Column, time_zone: str) -> None:
        self._column = column
        self._zone = parse_zone(time_zone)

    def decode(self, values: pa.Array) -> pa.Array:
        """`values` are strings, their bytes, or numbers that a driver has parsed."""
        data_type = self._column.data_type
        try:
            if isinstance(data_type, types.ArrayType):
                values = pa.array([text and json.loads(text) for text in values.to_pylist()])
            return self._decode_values(values, data_type)
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, ValueError) as error:
            raise self._build_error(f"a value that cannot be read: {error}") from None

    def _decode_values(self, values: pa.Array, data_type: types.DataType) -> pa.Array:
        arrow_type = build_engine_arrow_type(data_type)
        if values.null_count == len(values):
            return pa.nulls(len(values), arrow_type)
        if isinstance(data_type, types.ArrayType) != pa.types.is_list(values.type):
            raise self._build_error("an array with another number of dimensions")
        if isinstance(data_type, types.ArrayType):
            elements = self._decode_values(values.values, data_type.elementType)
            return pa.ListArray.from_arrays(values.offsets, elements, arrow_type, mask=values.is_null())
        if isinstance(data_type, types.BinaryType):
            return self._decode_binary(values)
        if values.type == arrow_type and not pa.types.is_string(arrow_type):
            return values
        return self._decode_texts(values.cast(pa.string()), data_type, arrow_type)

    def _decode_binary(self, values: pa.Array) -> pa.Array:
        if self._column.is_hexadecimal:
            return pa.array([text and bytes.fromhex(text[2:]) for text in values.to_pylist()], pa.binary())
        return (values if pa.types.is_binary(values.type) else values.cast(pa.string())).cast(pa.binary())

    def _decode_texts(self, texts: pa.Array, data_type: types.DataType, arrow_type: pa.DataType) -> pa.Array:
        cast = partial(pc.cast, target_type=arrow_type)
        match data_type:
            case types.StringType():
                length = self._column.char_length
                return pc.utf8_rpad(texts, length) if length else texts
            case types.BooleanType():
                return self._convert_distinct(texts, _parse_boolean, arrow_type)
            case types.IntegralType():
                return self._convert(texts, cast, partial(self._parse_integer, arrow_type), arrow_type)
            case types.DecimalType(precision=precision, scale=scale):
                # Arrow neither rounds, nor detects every overflow.
                pattern = rf"-?(0|\d{{0,{precision - scale}}})(\.\d{{0,{scale}}})?"
                return self._convert_matches(
                    texts, pattern, cast, partial(_parse_decimal, data_type), arrow_type
                )
            case types.DateType():
                return self._convert(texts, cast, self._parse_date, arrow_type, _DATE_PATTERN)
            case types.TimestampType() | types.TimestampNTZType():
                return self._decode_timestamps(texts, isinstance(data_type, types.TimestampType), arrow_type)
        return self._convert(texts, cast, float, arrow_type)

    def _decode_timestamps(self, texts: pa.Array, is_instant: bool, arrow_type: pa.DataType) -> pa.Array:
        parse = partial(self._parse_timestamp, is_instant)
        first_text = texts[pc.index(texts.is_valid(), True).as_py()].as_py()
        if is_instant and re.fullmatch(_LOCAL_TIME_PATTERN + _OFFSET_PATTERN, first_text):
            return self._convert(
                texts,
                lambda regular: regular.cast(pa.timestamp("us", "UTC")).view(arrow_type),
                parse,
                arrow_type,
                _LOCAL_TIME_PATTERN + _OFFSET_PATTERN,
            )
        zone = self._zone if is_instant else 0
        return self._convert(
            texts,
            lambda regular: _convert_local_times(regular.cast(arrow_type), zone),
            parse,
            arrow_type,
            _LOCAL_TIME_PATTERN,
        )

    def _convert(
        self,
        texts: pa.Array,
        convert_array: Callable[[pa.Array], pa.Array],
        parse: Callable[[str], Any],
        arrow_type: pa.DataType,
        pattern: str = r"-?\d{1,18}",
    ) -> pa.Array:
        """Return `convert_array(texts)`. If that fails, apply it only to the matches of `pattern`."""
        try:
            return convert_array(texts)
        except pa.ArrowInvalid:
            return self._convert_matches(texts, pattern, convert_array, parse, arrow_type)

    def _convert_matches(
        self,
        texts: pa.Array,
        pattern: str,
        convert_array: Callable[[pa.Array], pa.Array],
        parse: Callable[[str], Any],
        arrow_type: pa.DataType,
    ) -> pa.Array:
        """Apply `convert_array` to the texts that match `pattern`, and `parse` to each other one."""
        is_irregular = pc.invert(pc.match_substring_regex(texts, f"^{pattern}$"))
        if not is_irregular.true_count:
            return convert_array(texts)
        converted = convert_array(pc.if_else(is_irregular, None, texts))
        parsed = self._convert_distinct(texts.filter(is_irregular), parse, arrow_type)
        return pc.replace_with_mask(converted, is_irregular, parsed)

    def _convert_distinct(
        self, texts: pa.Array, parse: Callable[[str], Any], arrow_type: pa.DataType
    ) -> pa.Array:
        encoded, values = texts.dictionary_encode(), []
        for text in encoded.dictionary.to_pylist():
            try:
                values.append(parse(text.strip()))
            except (ValueError, ArithmeticError):
                raise self._build_error(f"the value {text[:_MAX_SHOWN_CHARACTERS]!r}") from None
        return pa.array(values, arrow_type).take(encoded.indices)

    def _parse_integer(self, arrow_type: pa.DataType, text: str) -> int:
        number = decimal.Decimal(
            int(_BOOLEANS[text]) if text in _BOOLEANS and self._column.is_custom else text
        )
        limit = 1 << (arrow_type.bit_width - 1)
        if not -limit <= number < limit or (number != int(number) and not self._column.is_custom):
            raise ValueError(text)
        return int(number)

    def _parse_date(self, text: str) -> int | None:
        local_time = self._parse_timestamp(False, text)
        return None if local_time is None else local_time // MICROS_PER_DAY

    def _parse_timestamp(self, is_instant: bool, text: str) -> int | None:
        """Return the microseconds of an instant, or of a local time."""
        if text in _INFINITE_TIMES:
            return _INFINITE_TIMES[text]
        if self._column.has_zero_dates and text.startswith("0000-00-00"):
            return None
        local_time, offset = _split_timestamp(text)
        if offset is None:
            return convert_to_instant(local_time, self._zone, True) if is_instant else local_time
        instant = local_time - offset * MICROS_PER_SECOND
        return instant if is_instant else convert_to_local_time(instant, self._zone)

    def _build_error(self, description: str) -> EvaluationError:
        column = self._column
        return EvaluationError(
            "FAILED_JDBC.CONVERSION",
            f"The column `{column.name}`, whose Spark type is {column.data_type.simpleString()}, has "
            f"{description}. Convert it in the option query, or set its type in customSchema.",
        )


def _parse_boolean(text: str) -> bool:
    return _BOOLEANS[text.lower()] if text.lower() in _BOOLEANS else float(text) != 0


def _parse_decimal(data_type: types.DecimalType, text: str) -> decimal.Decimal:
    number = _DECIMAL_CONTEXT.quantize(decimal.Decimal(text), decimal.Decimal(1).scaleb(-data_type.scale))
    if number.copy_abs() >= 10 ** (data_type.precision - data_type.scale):
        raise ValueError(text)
    return number


def _split_timestamp(text: str) -> tuple[int, int | None]:
    """Return the local time, and the offset in seconds. As in Spark, a time of day is on 1970-01-01."""
    local_time: int | None
    if match := _TIME.fullmatch(text):
        sign, hours, minutes, seconds, fraction, offset = match.groups()
        local_time = (int(hours) * 3600 + int(minutes) * 60 + int(seconds)) * MICROS_PER_SECOND
        local_time = (local_time + int((fraction or "").ljust(6, "0"))) * (-1 if sign else 1)
    elif match := _TIMESTAMP.fullmatch(text):
        year, rest, offset, era = match.groups()
        local_time = parse_timestamp(None, f"{1 - int(year) if era else int(year):+05}{rest}")
    if match is None or local_time is None:
        raise ValueError(text)
    return local_time, convert_to_local_time(0, parse_zone(offset)) // MICROS_PER_SECOND if offset else None


def _convert_local_times(local_times: pa.Array, zone: Zone) -> pa.Array:
    """Return the instants of `local_times`. As in JDBC, an ambiguous time is the later instant."""
    if zone == 0:
        return local_times

    def compute_offset(local_time: int) -> int:
        return local_time - convert_to_instant(local_time, zone, prefers_later=True)

    # The offset is looked up once per day, and for single values only on a day when it changes.
    days = pc.floor_temporal(local_times, unit="day").view(pa.int64()).dictionary_encode()
    day_offsets = [
        offset if (offset := compute_offset(start)) == compute_offset(start + MICROS_PER_DAY) else None
        for start in days.dictionary.to_pylist()
    ]
    offsets, microseconds = pa.array(day_offsets, pa.int64()).take(days.indices), local_times.view(pa.int64())
    if offsets.null_count > microseconds.null_count:
        is_unknown = pc.and_(offsets.is_null(), microseconds.is_valid())
        exact_offsets = list(map(compute_offset, microseconds.filter(is_unknown).to_pylist()))
        offsets = pc.replace_with_mask(offsets, is_unknown, pa.array(exact_offsets, pa.int64()))
    return pc.subtract(microseconds, offsets).view(local_times.type)
