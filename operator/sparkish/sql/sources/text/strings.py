"""JSON and CSV records that are the strings of a DataFrame or an RDD, as in `spark.read.json(rdd)`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.types import DataType, StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.codegen.fragments import build_schema
from sparkish.sql.errors import AnalysisError
from sparkish.sql.execution.stage import TaskSession
from sparkish.sql.functions.records import csv_values
from sparkish.sql.functions.records.csv_fields import CsvSplitter, FieldColumns, remove_blank_lines
from sparkish.sql.functions.records.csv_syntax import CsvScanner
from sparkish.sql.functions.records.json_blocks import parse_json_lines
from sparkish.sql.functions.records.json_inference import (
    build_json_schema,
    infer_lines_type,
    merge_json_types,
)
from sparkish.sql.functions.records.json_values import check_json_type
from sparkish.sql.functions.records.options import Options
from sparkish.sql.functions.records.parsed_records import (
    ParsedRecords,
    apply_parse_mode,
    remove_corrupt_column,
)
from sparkish.sql.functions.records.settings import (
    CsvSettings,
    parse_csv_settings,
    parse_json_settings,
    reject_sampling,
)
from sparkish.sql.logical.expressions import create_attribute
from sparkish.sql.logical.plan import LogicalPlan, MapBatches
from sparkish.sql.types.constants import NULL, STRING
from sparkish.sql.types.nested import make_nullable

if TYPE_CHECKING:
    from sparkish.api.rdd.rdd import RDD
    from sparkish.sql.planner.executor import QueryExecutor

# Picklable. It parses an array of texts, none of which is null.
_Parser = Callable[[pa.Array], Iterable[ParsedRecords]]


def parse_strings(
    executor: QueryExecutor,
    plan: LogicalPlan,
    format: str,
    schema: StructType | None,
    options: Mapping[str, str],
) -> tuple[LogicalPlan, StructType]:
    """Return the records in the only column of `plan`, and their schema. Inferring it runs a job."""
    if [attribute.data_type for attribute in plan.output] != [STRING]:
        raise AnalysisError(
            "DATAFRAME_INPUT_NOT_STRING_TYPE", f"Reading {format} needs exactly one string column."
        )
    build_parser = _build_json_parser if format == "json" else _build_csv_parser
    schema, parse = build_parser(executor, plan, schema and make_nullable(schema), Options(options))
    attributes = tuple(create_attribute(field.name, field.dataType) for field in schema)
    return MapBatches(
        plan, format, partial(_parse_batches, parse, build_schema(attributes)), attributes
    ), schema


def _parse_batches(
    parse: _Parser, schema: pa.Schema, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for columns, row_count, _ in parse(batch.column(0).drop_null()):
            yield pa.record_batch(list(columns) or [pa.nulls(row_count, pa.int32())], schema=schema)


def _map_texts(
    executor: QueryExecutor, plan: LogicalPlan, function: Callable[[pa.Array], Iterable[Any]]
) -> RDD[Any]:
    """Return the elements of `function(texts)` for each batch of `plan`."""

    def consume_partition(session: TaskSession, sql: str) -> Iterator[Any]:
        for batch in session.read_batches(sql):
            yield from function(batch.column(0).drop_null())

    return executor.build_rdd(plan, consume_partition)


def _build_json_parser(
    executor: QueryExecutor, plan: LogicalPlan, schema: StructType | None, options: Options
) -> tuple[StructType, _Parser]:
    settings = parse_json_settings(options, executor.settings)
    if schema is None:
        reject_sampling(options)
        batch_types = _map_texts(executor, plan, lambda texts: [infer_lines_type(texts, settings)])
        schema = build_json_schema([batch_types.fold(NULL, merge_json_types)], settings)
    check_json_type(remove_corrupt_column(schema, settings.record), settings)
    return schema, partial(parse_json_lines, schema=schema, settings=settings, keeps_source=False)


def _build_csv_parser(
    executor: QueryExecutor, plan: LogicalPlan, schema: StructType | None, options: Options
) -> tuple[StructType, _Parser]:
    settings = parse_csv_settings(options, executor.settings)
    comment = settings.dialect.comment
    first_lines = []
    if schema is None or settings.has_header:
        first_lines = _map_texts(
            executor, plan, lambda t: remove_blank_lines(t, comment)[:1].to_pylist()
        ).take(1)
    # As in Spark, every line that equals the header is skipped.
    header = first_lines[0] if settings.has_header and first_lines else None
    if schema is None:
        fields = CsvScanner(settings.dialect, None).split_record(first_lines[0]) if first_lines else []
        infer = partial(_infer_csv_types, len(fields), header, settings)
        batch_types = []
        if options.get_boolean("inferSchema", False):
            reject_sampling(options)
            batch_types = _map_texts(executor, plan, infer).collect()
        schema = csv_values.build_csv_schema(
            fields, batch_types, settings, executor.settings.is_case_sensitive
        )
    elif not options.get_boolean("enforceSchema", True):
        raise UnsupportedError("The option enforceSchema=false is supported only for files.")
    csv_values.check_csv_schema(schema, settings)
    return schema, partial(_parse_csv, schema, header, settings)


def _split_csv(column_count: int, header: str | None, settings: CsvSettings, texts: pa.Array) -> FieldColumns:
    lines = remove_blank_lines(texts, settings.dialect.comment)
    lines = lines if header is None else lines.filter(pc.not_equal(lines, header))
    return CsvSplitter(settings, column_count, range(column_count)).split_lines(lines)


def _infer_csv_types(
    column_count: int, header: str | None, settings: CsvSettings, texts: pa.Array
) -> list[list[DataType]]:
    columns = _split_csv(column_count, header, settings, texts).columns
    return [[csv_values.infer_column_type(column, NULL, settings) for column in columns]]


def _parse_csv(
    schema: StructType, header: str | None, settings: CsvSettings, texts: pa.Array
) -> Iterator[ParsedRecords]:
    stored_schema = remove_corrupt_column(schema, settings.record)
    fields = _split_csv(len(stored_schema), header, settings, texts)
    records = csv_values.convert_fields(fields, stored_schema, settings.record.values, True)
    yield apply_parse_mode(records, schema, settings.record)
