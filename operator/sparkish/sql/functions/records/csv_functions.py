"""`from_csv`, `to_csv` and `schema_of_csv`."""

from functools import partial

import pyarrow as pa
from pyspark.sql.types import StructType

from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.lowering import NULL_GUARD_TEMPLATE, build_fields, share_operands
from sparkish.sql.functions.records import arguments
from sparkish.sql.functions.records.arrays import map_valid_values, replace_text
from sparkish.sql.functions.records.csv_fields import CsvSplitter
from sparkish.sql.functions.records.csv_syntax import CsvScanner
from sparkish.sql.functions.records.csv_values import (
    build_csv_schema,
    check_csv_schema,
    convert_fields,
    infer_column_type,
)
from sparkish.sql.functions.records.formatting import build_csv_record
from sparkish.sql.functions.records.parsed_records import build_struct_array, remove_corrupt_column
from sparkish.sql.functions.records.settings import CsvSettings, parse_csv_settings
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import NULL, STRING
from sparkish.sql.types.ddl import format_type_sql
from sparkish.sql.types.nested import make_nullable


@register("from_csv", arity=(2, 3))
def resolve_from_csv(call: CallSite) -> Expression:
    text, data_type = call.coerce_argument(0, STRING), arguments.get_schema(call, 1)
    settings = parse_csv_settings(arguments.get_options(call, 2), call.settings)
    if not isinstance(data_type, StructType):
        raise AnalysisError("INVALID_SCHEMA.NON_STRUCT_TYPE", "The schema of `from_csv` must be a struct.")
    schema = make_nullable(data_type)
    arguments.require_row_per_record(call, settings.record)
    check_csv_schema(schema, settings)
    return call.build_fallback(parse_csv_column, [text], schema, options=(schema, settings))


@register("to_csv", arity=(1, 2))
def resolve_to_csv(call: CallSite) -> Expression:
    settings = parse_csv_settings(arguments.get_options(call, 1), call.settings, is_writing=True)
    if not isinstance(call.arguments[0].data_type, StructType):
        call.reject("UNSUPPORTED_INPUT_TYPE", "the value must be a struct")

    def build_record(struct: Expression) -> Expression:
        record = build_csv_record(build_fields(struct), settings)
        return call.build(NULL_GUARD_TEMPLATE, [struct, record], STRING, True)

    return share_operands(call.arguments[:1], build_record)


@register("schema_of_csv", arity=(1, 2))
def resolve_schema_of_csv(call: CallSite) -> Expression:
    settings = parse_csv_settings(arguments.get_options(call, 1), call.settings)
    text = arguments.get_sample_record(call)
    header = CsvScanner(settings.dialect, None).split_record(text)
    fields = CsvSplitter(settings, len(header), range(len(header))).split_lines(pa.array([text]))
    data_types = [infer_column_type(column, NULL, settings) for column in fields.columns]
    schema = build_csv_schema(
        header, [data_types], settings._replace(has_header=False), is_case_sensitive=True
    )
    return build_literal(format_type_sql(schema), STRING)


def parse_csv_column(schema: StructType, settings: CsvSettings, texts: pa.Array) -> pa.Array:
    return map_valid_values(texts, partial(_parse_structs, schema, settings))


def _parse_structs(schema: StructType, settings: CsvSettings, texts: pa.Array) -> pa.Array:
    parsed_schema = remove_corrupt_column(schema, settings.record)
    fields = CsvSplitter(settings, len(parsed_schema), range(len(parsed_schema))).split_lines(texts)
    records = convert_fields(fields, parsed_schema, settings.record.values, checks_field_count=True)
    if records.corrupt_texts is not None and settings.record.mode == "permissive":
        # Spark reports no text for an empty record.
        records = records._replace(corrupt_texts=replace_text(records.corrupt_texts, "", None))
    return build_struct_array(records, schema, settings.record)
