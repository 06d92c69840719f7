"""Converts JSON records to typed values, one record at a time. It defines the result for any text."""

import base64
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import pyarrow as pa
from pyspark.sql import types

from sparkish.sql.errors import AnalysisError
from sparkish.sql.execution.values import build_array
from sparkish.sql.functions.records.json_recovery import PartialReader
from sparkish.sql.functions.records.json_syntax import (
    NON_NUMERIC_NUMBERS,
    JsonNumber,
    JsonObject,
    JsonReader,
    convert_to_double,
    format_json,
    is_array,
    is_blank,
    parse_json,
)
from sparkish.sql.functions.records.parsed_records import ParsedRecords
from sparkish.sql.functions.records.settings import JsonSettings
from sparkish.sql.functions.records.text_values import build_value_parser, check_patterns
from sparkish.sql.types.constants import STRING
from sparkish.sql.types.engine import build_engine_arrow_type
from sparkish.sql.types.nested import walk_types
from sparkish.sql.types.time_units import MICROS_PER_SECOND

# Converts a JSON value other than null. It returns a value as in `Literal`, or None for a mismatch.
_Converter = Callable[[Any], Any]


# A timestamp with more digits of seconds may not fit in a long.
_MAX_SECONDS_DIGITS = 12


class _MissingSourceError(Exception):
    """A string field has a container, whose source text only `JsonReader` records."""


class JsonConverter:
    """Converts texts to `data_type`. With `keeps_source`, a string field gets a container's original text.

    A mismatch makes a field of a struct null, or else the enclosing array or map, and the record malformed.
    """

    def __init__(self, data_type: types.DataType, settings: JsonSettings, keeps_source: bool) -> None:
        self._data_type = data_type
        self._settings = settings
        self._keeps_source = keeps_source
        self._convert = self._build_converter(data_type)
        self._get_converter = cache(self._build_converter)
        # Whether the record that is being converted has had a mismatch.
        self._is_malformed = False

    def convert_records(self, texts: Sequence[str]) -> ParsedRecords:
        """Return the rows of a file: none for a blank text, and one per element of an array."""
        rows: list[Any] = []
        corrupt_texts: list[str | None] = []
        for text in texts:
            if not is_blank(text):
                record_rows = self._convert_text(text, self._convert_rows, self._recover_rows)
                rows += [None] if record_rows is None else record_rows
                corrupt_texts += [text if self._is_malformed else None] * (len(rows) - len(corrupt_texts))
        return self._build_records(rows, corrupt_texts)

    def convert_structs(self, texts: Sequence[str]) -> ParsedRecords:
        """Return exactly one row per text."""
        results = [(None, False) if is_blank(text) else self.convert_document(text) for text in texts]
        corrupt_texts = [
            text if is_malformed else None for text, (_, is_malformed) in zip(texts, results, strict=True)
        ]
        return self._build_records([row for row, _ in results], corrupt_texts)

    def convert_document(self, text: str) -> tuple[Any, bool]:
        """Return the value of `text`, and whether it is malformed."""
        return self._convert_text(text, self._convert_root, self._recover_root), self._is_malformed

    def _build_records(self, rows: Sequence[Any], corrupt_texts: Sequence[str | None]) -> ParsedRecords:
        assert isinstance(self._data_type, types.StructType)
        columns = [
            build_array([row and row[index] for row in rows], build_engine_arrow_type(field.dataType))
            for index, field in enumerate(self._data_type)
        ]
        return ParsedRecords(columns, len(rows), pa.array(corrupt_texts, pa.string()))

    def _convert_text(self, text: str, convert: _Converter, recover: Callable[[str], Any]) -> Any:
        self._is_malformed = False
        try:
            document = parse_json(text, self._settings.syntax)
        except ValueError:
            value, self._is_malformed = recover(text), True
            return value
        try:
            value = None if document is None else convert(document)
        except _MissingSourceError:
            value = convert(JsonReader(text, self._settings.syntax).read_value())
        self._is_malformed |= value is None
        return value

    def _recover_rows(self, text: str) -> Any:
        rows = self._recover_value(text, types.ArrayType(self._data_type))
        return rows if rows and None not in rows else None

    def _recover_root(self, text: str) -> Any:
        return self._recover_value(text, self._data_type)

    def _recover_value(self, text: str, data_type: types.DataType) -> Any:
        def convert_value(value_type: types.DataType, value: Any) -> Any:
            return self._get_converter(value_type)(value)

        # Spark keeps source text exactly when it tokenizes bytes.
        reader = PartialReader(text, self._settings.syntax, self._keeps_source, convert_value)
        return reader.read_document(data_type)

    def _convert_rows(self, document: Any) -> list[Any] | None:
        rows = [
            None if item is None else self._convert(item)
            for item in (document if is_array(document) else [document])
        ]
        return None if None in rows else rows

    def _convert_root(self, document: Any) -> Any:
        is_struct_array = isinstance(getattr(self._data_type, "elementType", None), types.StructType)
        return self._convert([document] if is_struct_array and isinstance(document, JsonObject) else document)

    def _build_converter(self, data_type: types.DataType) -> _Converter:
        match data_type:
            case types.StructType():
                return self._build_struct_converter(data_type)
            case types.ArrayType():
                convert = self._build_converter(data_type.elementType)
                return lambda value: _convert_items(value, convert) if is_array(value) else None
            case types.MapType():
                return self._build_map_converter(data_type)
            case types.StringType():
                return self._convert_string
            case types.BooleanType():
                return lambda value: value if isinstance(value, bool) else None
            case types.BinaryType():
                return _convert_binary
        parse = build_value_parser(data_type, self._settings.record.values)
        match data_type:
            case types.IntegralType():
                return lambda value: parse(value) if type(value) is JsonNumber else None
            case types.FloatType() | types.DoubleType():
                return self._convert_floating
            case types.DecimalType():
                return lambda value: parse(value) if isinstance(value, str) else None
            case types.TimestampType():
                return lambda value: parse(value) if type(value) is str else _convert_epoch_seconds(value)
        return lambda value: parse(value) if type(value) is str else None

    def _build_struct_converter(self, data_type: types.StructType) -> _Converter:
        fields = {
            field.name: (index, self._build_converter(field.dataType))
            for index, field in enumerate(data_type)
        }

        def convert_struct(value: Any) -> Any:
            if not isinstance(value, JsonObject):
                return None
            row: list[Any] = [None] * len(data_type)
            for name, item in value:
                if field := fields.get(name):
                    index, convert = field
                    if item is None:
                        row[index] = None
                    elif (result := convert(item)) is None:
                        self._is_malformed = True
                    else:
                        row[index] = result
            return tuple(row)

        return convert_struct

    def _build_map_converter(self, data_type: types.MapType) -> _Converter:
        convert = self._build_converter(data_type.valueType)

        def convert_map(value: Any) -> Any:
            if not isinstance(value, JsonObject):
                return None
            members = dict(value)
            items = _convert_items(list(members.values()), convert)
            return None if items is None else tuple(zip(members, items, strict=True))

        return convert_map

    def _convert_string(self, value: Any) -> str:
        if isinstance(value, str) and (self._keeps_source or type(value) is str):
            return str(value)
        if self._keeps_source and isinstance(value, list):
            source: str | None = getattr(value, "source", None)
            if source is None:
                raise _MissingSourceError
            return source
        return format_json(value)

    def _convert_floating(self, value: Any) -> float | None:
        if type(value) is JsonNumber and value == "-0":
            return 0.0
        is_named = (
            type(value) is str
            and self._settings.syntax.allows_non_numeric_numbers
            and value in NON_NUMERIC_NUMBERS
        )
        return convert_to_double(value) if is_named or type(value) is JsonNumber else None


def check_json_type(data_type: types.DataType, settings: JsonSettings) -> None:
    """Raise unless records can be converted to `data_type`."""
    for part in walk_types(data_type):
        if isinstance(part, types.MapType) and part.keyType != STRING:
            raise AnalysisError(
                "DATATYPE_MISMATCH.INVALID_JSON_MAP_KEY_TYPE",
                f"A map that is read from JSON must have string keys, but {part.simpleString()} does not.",
            )
        if not isinstance(part, types.StructType | types.ArrayType | types.MapType):
            check_patterns(part, settings.record.values)


def _convert_items(values: Sequence[Any], convert: _Converter) -> tuple[Any, ...] | None:
    items = tuple([None if value is None else convert(value) for value in values])
    return items if items.count(None) == values.count(None) else None


def _convert_binary(value: Any) -> bytes | None:
    with suppress(ValueError):
        return base64.b64decode("".join(value.split()), validate=True) if type(value) is str else None
    return None


def _convert_epoch_seconds(value: Any) -> int | None:
    is_seconds = type(value) is JsonNumber and value.is_integer and len(value) <= _MAX_SECONDS_DIGITS
    return int(value) * MICROS_PER_SECOND if is_seconds else None
