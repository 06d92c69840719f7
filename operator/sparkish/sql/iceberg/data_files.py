"""Runs the job that writes a query's rows as the data files of an Iceberg table."""

import functools
from collections.abc import Sequence

from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import PartitionField
from pyiceberg.table.sorting import NullOrder, SortDirection
from pyiceberg.typedef import Record

from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.collections.structs import build_field_access
from sparkish.sql.functions.records.options import Options
from sparkish.sql.iceberg import table_properties
from sparkish.sql.iceberg.metastores.interface import TableState
from sparkish.sql.iceberg.partition_specs import convert_to_transform, list_active_fields
from sparkish.sql.iceberg.schemas import build_stored_schema, convert_to_spark_type, find_field_path
from sparkish.sql.iceberg.tasks.metrics import summarize_footer
from sparkish.sql.iceberg.tasks.transforms import build_partition_text, format_directory, parse_partition_text
from sparkish.sql.logical.expressions import Expression, SortOrder, create_alias
from sparkish.sql.logical.plan import LogicalPlan, Project, Repartition, Sort
from sparkish.sql.tables.data_writer import DataFileLayout, WrittenFile, write_data_files
from sparkish.sql.tables.table import TableSession, TableWrite


def write_table_files(session: TableSession, table: TableState, write: TableWrite) -> list[DataFile]:
    """Write the rows of `write` with the current schema, spec and sort order of `table`."""
    schema, properties, options = table.metadata.schema(), table.metadata.properties, Options(write.options)
    stored_schema = build_stored_schema(schema)
    # Iceberg has no 8-bit or 16-bit integers.
    casts = [
        build_cast(attribute, field.dataType, session.settings, "ansi")
        for attribute, field in zip(write.plan.output, stored_schema, strict=True)
    ]
    plan: LogicalPlan = Project(write.plan, tuple(create_alias(cast, "column") for cast in casts))
    fields = list_active_fields(table.metadata.spec())
    texts = [
        build_partition_text(convert_to_transform(field, schema), _select_field(table, plan, field.source_id))
        for field in fields
    ]
    plan = Project(plan, (*plan.output, *(create_alias(text, "partition") for text in texts)))
    columns, partition_texts = plan.output[: len(casts)], plan.output[len(casts) :]
    filesystem, directory = table.storage.resolve_directory(table.get_data_directory())
    layout = DataFileLayout(
        filesystem=filesystem,
        directory=directory,
        columns=columns,
        stored_schema=stored_schema,
        partition_names=[field.name for field in fields],
        partition_texts=partition_texts,
        format_directory=format_directory,
        summarize=functools.partial(
            summarize_footer, table_properties.list_metrics_modes(schema, properties)
        ),
        max_file_bytes=table_properties.get_target_file_size(properties, options),
    )
    codec = options.find("compression-codec") or properties.get(
        "write.parquet.compression-codec", table_properties.DEFAULT_CODEC
    )
    file_options = {"compression": codec, "maxRecordsPerFile": options.get_string("maxRecordsPerFile", "0")}
    plan = _distribute_rows(table, plan, partition_texts, options)
    return _describe_files(table, fields, write_data_files(session, plan, layout, file_options))


def _select_field(table: TableState, plan: LogicalPlan, field_id: int) -> Expression:
    """Return the field `field_id`. The first columns of `plan` are the table's."""
    indexes = [index for index, _ in find_field_path(table.metadata.schema().as_struct(), field_id)]
    column: Expression = plan.output[indexes[0]]
    return functools.reduce(build_field_access, indexes[1:], column)


def _distribute_rows(
    table: TableState, plan: LogicalPlan, partition_texts: Sequence[Expression], options: Options
) -> LogicalPlan:
    """Shuffle the rows so that each partition gets few files, and sort them if the table has an order."""
    order = tuple(
        SortOrder(
            _select_field(table, plan, field.source_id),
            field.direction == SortDirection.ASC,
            field.null_order == NullOrder.NULLS_FIRST,
        )
        for field in table.metadata.sort_order().fields
        if field.transform.preserves_order
    )
    default_mode = table.metadata.properties.get("write.distribution-mode", "range" if order else "hash")
    mode = options.get_choice("distribution-mode", ("none", "hash", "range"), default_mode)
    keys = tuple(map(SortOrder, partition_texts))
    if mode == "range" and keys + order:
        plan = Repartition(plan, "range", None, keys + order)
    elif mode == "hash" and keys:
        plan = Repartition(plan, "hash", None, keys)
    return Sort(plan, order, is_global=False) if order else plan


def _describe_files(
    table: TableState, fields: Sequence[PartitionField], written_files: Sequence[WrittenFile]
) -> list[DataFile]:
    schema, spec = table.metadata.schema(), table.metadata.spec()
    parsers = [
        functools.partial(
            parse_partition_text,
            convert_to_transform(field, schema),
            convert_to_spark_type(schema.find_type(field.source_id), field.name),
        )
        for field in fields
    ]
    files = []
    for written in written_files:
        values = {
            field.field_id: parse(text)
            for field, parse, text in zip(fields, parsers, written.partition_texts, strict=True)
        }
        file = DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=f"{table.get_data_directory()}/{written.path}",
            file_format=FileFormat.PARQUET,
            partition=Record(*(values.get(field.field_id) for field in spec.fields)),
            record_count=written.row_count,
            file_size_in_bytes=written.size,
            **written.summary,
        )
        file.spec_id = spec.spec_id
        files.append(file)
    return files
