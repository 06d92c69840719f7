"""Converts columns of CSV fields to typed values, and infers their types."""

import functools
from collections import Counter
from collections.abc import Sequence
from decimal import Context, Decimal

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.types import DataType, DecimalType, StructField, StructType

from sparkish.sql.functions.records.csv_fields import FieldColumns
from sparkish.sql.functions.records.parsed_records import ParsedRecords, remove_corrupt_column
from sparkish.sql.functions.records.schemas import NON_CSV_CLASSES, merge_number_types, reject_types
from sparkish.sql.functions.records.settings import CsvSettings, ValueSettings
from sparkish.sql.functions.records.text_values import (
    DECIMAL_PATTERN,
    build_value_parser,
    check_patterns,
    parse_values,
)
from sparkish.sql.types.constants import BOOLEAN, DATE, DOUBLE, INT, LONG, NULL, STRING, TIMESTAMP
from sparkish.sql.types.numbers import MAX_PRECISION

_ANY_DECIMAL = DecimalType(MAX_PRECISION, 0)
# The types that are tried for a value, starting at the type of the values before it.
_INFERENCE_ORDER = (INT, LONG, _ANY_DECIMAL, DOUBLE, DATE, TIMESTAMP, BOOLEAN)
_STRICT_DATE_PATTERN = "yyyy-MM-dd"
# This many values are inferred in Python before the rest of a column is tested against their type.
_SAMPLED_VALUE_COUNT = 8


def check_csv_schema(schema: StructType, settings: CsvSettings) -> None:
    """Raise unless records can be converted to `schema`."""
    reject_types(schema, NON_CSV_CLASSES, "csv")
    for field in remove_corrupt_column(schema, settings.record):
        check_patterns(field.dataType, settings.record.values)


def convert_fields(
    fields: FieldColumns, schema: StructType, settings: ValueSettings, checks_field_count: bool
) -> ParsedRecords:
    """Return the values of `fields`, which has one column per field of `schema`."""
    columns, masks = [], []
    for strings, field in zip(fields.columns, schema, strict=True):
        values = parse_values(strings, field.dataType, settings)
        if values.null_count > strings.null_count:
            masks.append(pc.and_(values.is_null(), strings.is_valid()))
        columns.append(values)
    if checks_field_count and fields.is_ragged is not None and fields.is_ragged.true_count:
        masks.append(fields.is_ragged)
    if not masks:
        return ParsedRecords(columns, fields.row_count)
    corrupt_texts = pc.if_else(
        functools.reduce(pc.or_, masks), fields.get_texts(), pa.scalar(None, pa.string())
    )
    return ParsedRecords(columns, fields.row_count, corrupt_texts)


def infer_column_type(strings: pa.Array, data_type: DataType, settings: CsvSettings) -> DataType:
    """Return the type of a column whose values before `strings` have `data_type`."""
    strings, value_settings = strings.drop_null(), _get_inference_settings(settings)
    while len(strings) and data_type != STRING:
        sample_size = len(strings) if isinstance(data_type, DecimalType) else _SAMPLED_VALUE_COUNT
        parse = None
        for text in strings[:sample_size].to_pylist():
            if parse is None or parse(text) is None:
                data_type = merge_csv_types(data_type, _infer_value_type(text, data_type, settings), settings)
                is_decimal = isinstance(data_type, DecimalType)
                parse = None if is_decimal else build_value_parser(data_type, value_settings)
        strings = strings[sample_size:]
        if len(strings) and not isinstance(data_type, DecimalType):
            strings = strings.filter(parse_values(strings, data_type, value_settings).is_null())
    return data_type


def merge_csv_types(left: DataType, right: DataType, settings: CsvSettings) -> DataType:
    if left == right or NULL in (left, right):
        return right if left == NULL else left
    if {left, right} == {DATE, TIMESTAMP}:
        values = settings.record.values
        has_default_patterns = (
            values.date_pattern in (None, _STRICT_DATE_PATTERN) and not values.timestamp_pattern
        )
        return TIMESTAMP if has_default_patterns else STRING
    return merge_number_types(left, right) or STRING


def build_csv_schema(
    header: Sequence[str | None],
    block_types: Sequence[Sequence[DataType]],
    settings: CsvSettings,
    is_case_sensitive: bool,
) -> StructType:
    """Return the schema of an input, given its first record and the column types in each part of it."""
    fields, merge = [], functools.partial(merge_csv_types, settings=settings)
    for index, name in enumerate(_build_column_names(header, settings, is_case_sensitive)):
        data_type = functools.reduce(merge, [NULL, *(data_types[index] for data_types in block_types)])
        fields.append(StructField(name, STRING if data_type == NULL else data_type))
    return StructType(fields)


def _build_column_names(
    header: Sequence[str | None], settings: CsvSettings, is_case_sensitive: bool
) -> list[str]:
    """Return unique names for the fields of the first record."""
    if not settings.has_header:
        return [f"_c{index}" for index in range(len(header))]
    normalize = str if is_case_sensitive else str.lower
    counts = Counter(normalize(name) for name in header if name)
    return [
        f"_c{index}"
        if not name or name == settings.null_text
        else f"{name}{index if counts[normalize(name)] > 1 else ''}"
        for index, name in enumerate(header)
    ]


def _get_inference_settings(settings: CsvSettings) -> ValueSettings:
    values = settings.record.values
    return values._replace(date_pattern=values.date_pattern or _STRICT_DATE_PATTERN, falls_back_to_cast=False)


def _infer_value_type(text: str, earlier_type: DataType, settings: CsvSettings) -> DataType:
    if earlier_type == STRING:
        return STRING
    first_type = (
        _ANY_DECIMAL
        if isinstance(earlier_type, DecimalType)
        else INT
        if earlier_type == NULL
        else earlier_type
    )
    value_settings = _get_inference_settings(settings)
    for data_type in _INFERENCE_ORDER[_INFERENCE_ORDER.index(first_type) :]:
        if data_type == _ANY_DECIMAL:
            if decimal_type := infer_integral_decimal(text):
                return decimal_type
        elif (data_type != DATE or settings.prefers_date) and build_value_parser(data_type, value_settings)(
            text
        ) is not None:
            return data_type
    return STRING


def infer_integral_decimal(text: str) -> DecimalType | None:
    """Return the type of a number without fractional digits, such as one that is too large for a long."""
    if not DECIMAL_PATTERN.fullmatch(text):
        return None
    _, digits, exponent = Decimal(text, Context(traps=[])).as_tuple()
    return DecimalType(len(digits), 0) if exponent == 0 and len(digits) <= MAX_PRECISION else None
