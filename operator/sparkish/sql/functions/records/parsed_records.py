"""The result of parsing CSV or JSON records, and the modes that handle the malformed ones."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql.types import StructType

from sparkish.sql.errors import AnalysisError, EvaluationError
from sparkish.sql.functions.records.settings import RecordSettings
from sparkish.sql.types.constants import STRING
from sparkish.sql.types.engine import build_engine_arrow_type

_MAX_QUOTED_CHARACTERS = 200


class ParsedRecords(NamedTuple):
    """Columns in the engine representation. A value that could not be parsed is null."""

    columns: Sequence[pa.Array]
    row_count: int
    # The text of each malformed record, and null for the others. None if no record is malformed.
    corrupt_texts: pa.Array | None = None


def remove_corrupt_column(schema: StructType, settings: RecordSettings) -> StructType:
    """Return the fields that are parsed from a record."""
    fields = []
    for field in schema:
        if field.name != settings.corrupt_record_column:
            fields.append(field)
        elif field.dataType != STRING:
            raise AnalysisError(
                "INVALID_CORRUPT_RECORD_TYPE", f"The corrupt record column `{field.name}` must be a string."
            )
    return StructType(fields)


def apply_parse_mode(records: ParsedRecords, schema: StructType, settings: RecordSettings) -> ParsedRecords:
    """Return the columns of `schema`, given those of `remove_corrupt_column(schema)`."""
    columns, row_count, corrupt_texts = list(records.columns), records.row_count, records.corrupt_texts
    if settings.corrupt_record_column in schema.names:
        index = schema.names.index(settings.corrupt_record_column)
        columns.insert(index, pa.nulls(row_count, pa.string()) if corrupt_texts is None else corrupt_texts)
    if corrupt_texts is None or corrupt_texts.null_count == row_count or settings.mode == "permissive":
        return ParsedRecords(columns, row_count)
    if settings.mode == "failfast":
        raise build_malformed_error(corrupt_texts.drop_null()[0].as_py())
    is_kept = corrupt_texts.is_null()
    return ParsedRecords([column.filter(is_kept) for column in columns], is_kept.true_count)


def build_struct_array(records: ParsedRecords, schema: StructType, settings: RecordSettings) -> pa.Array:
    """Return the result of `apply_parse_mode` as one struct per record."""
    columns = apply_parse_mode(records, schema, settings).columns
    return pa.StructArray.from_arrays(columns, type=build_engine_arrow_type(schema))


def build_malformed_error(text: str) -> EvaluationError:
    return EvaluationError(
        "MALFORMED_RECORD_IN_PARSING.WITHOUT_SUGGESTION",
        f"The record {text[:_MAX_QUOTED_CHARACTERS]!r} is malformed. With mode=PERMISSIVE, it gives nulls.",
    )
