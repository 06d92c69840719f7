"""`DESCRIBE TABLE`, `DESCRIBE QUERY`, `SHOW COLUMNS` and `SHOW TBLPROPERTIES`."""

import time
from collections.abc import Iterator, Mapping

from pyspark.sql.types import StructField

from sparkish.sql.catalog.definition_checks import find_field_path
from sparkish.sql.catalog.metastore import TableRecord, ViewRecord
from sparkish.sql.errors import AnalysisError
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.ddl.table_description import (
    TableDescription,
    describe_name,
    format_transform,
    list_properties,
)
from sparkish.sql.statements.results import build_result
from sparkish.sql.syntax import catalog_commands, commands
from sparkish.sql.syntax.relations import Relation
from sparkish.sql.syntax.table_definition import DEFAULT_VALUE_KEY
from sparkish.sql.types.char_types import format_declared_type
from sparkish.sql.types.constants import STRING
from sparkish.sql.types.ddl import format_multipart_name, quote_name

_Row = tuple[str, str, str | None]
_COLUMNS: list[str | StructField] = ["col_name", "data_type", StructField("comment", STRING)]
_EMPTY_ROW = ("", "", "")
_STATISTIC_NAMES = ("min", "max", "num_nulls", "distinct_count", "avg_col_len", "max_col_len", "histogram")


def describe_query(session: SessionState, command: commands.DescribeQuery) -> Relation:
    return build_result(_COLUMNS, map(_describe_field, session.analyze(command.query).schema))


def describe_table(session: SessionState, command: catalog_commands.DescribeTable) -> Relation:
    description = describe_name(session, command.name)
    if command.column:
        return _describe_column(session, description, command.column, command.is_extended)
    rows = [*map(_describe_field, description.schema), *_describe_partitioning(description)]
    if command.is_extended and description.table_type != "TEMPORARY":
        rows += [_EMPTY_ROW, ("# Detailed Table Information", "", "")]
        rows += [
            (key, value, "")
            for key, value in _list_details(session, description).items()
            if value is not None
        ]
    if fields := [field for field in description.schema if DEFAULT_VALUE_KEY in field.metadata]:
        rows += [_EMPTY_ROW, ("# Column Default Values", "", "")]
        rows += [
            (field.name, format_declared_type(field), field.metadata[DEFAULT_VALUE_KEY]) for field in fields
        ]
    return build_result(_COLUMNS, rows)


def show_columns(session: SessionState, command: commands.ShowColumns) -> Relation:
    return build_result(["col_name"], zip(describe_name(session, command.name).schema.names))


def show_table_properties(session: SessionState, command: catalog_commands.ShowTableProperties) -> Relation:
    description = describe_name(session, command.name)
    properties = list_properties(description)
    if command.key is not None:
        # Programs compare the value with Spark's text.
        absence_text = (
            f"Table {format_multipart_name(description.name)} does not have property: {command.key}"
        )
        properties = {command.key: properties.get(command.key, absence_text)}
    return build_result(["key", "value"], properties.items())


def _describe_field(field: StructField) -> _Row:
    return field.name, format_declared_type(field), field.metadata.get("comment")


def _describe_column(
    session: SessionState, description: TableDescription, column: catalog_commands.Name, is_extended: bool
) -> Relation:
    fields = find_field_path(description.schema, column, session.settings)
    if fields is None:
        raise AnalysisError(
            "COLUMN_NOT_FOUND", f"{quote_name(description.name)} has no column {quote_name(column)}."
        )
    name, data_type, comment = _describe_field(fields[-1])
    rows = [("col_name", name), ("data_type", data_type), ("comment", "NULL" if comment is None else comment)]
    if is_extended:
        rows += [(statistic_name, "NULL") for statistic_name in _STATISTIC_NAMES]
        if (default := fields[-1].metadata.get(DEFAULT_VALUE_KEY)) is not None:
            rows.append(("default", default))
    return build_result(["info_name", "info_value"], rows)


def _describe_partitioning(description: TableDescription) -> Iterator[_Row]:
    transforms = description.definition.partitioning
    if any(transform.kind != "identity" or len(transform.column) > 1 for transform in transforms):
        yield from (_EMPTY_ROW, ("# Partitioning", "", ""))
        yield from ((f"Part {index}", format_transform(item), "") for index, item in enumerate(transforms))
    elif transforms:
        yield from (("# Partition Information", "", ""), ("# col_name", "data_type", "comment"))
        yield from (_describe_field(description.schema[transform.column[0]]) for transform in transforms)


def _list_details(session: SessionState, description: TableDescription) -> dict[str, str | None]:
    definition, record = description.definition, description.record
    if record is None or definition.provider == "delta":
        # These are the rows of Spark's DataSource V2 tables.
        return {
            "Name": format_multipart_name(description.name),
            "Type": description.table_type,
            "Comment": definition.comment,
            "Location": definition.location,
            "Provider": definition.provider,
            "Table Properties": _format_pairs(dict(sorted(definition.properties.items())), ",") or "[]",
        }
    return {
        **dict(zip(("Catalog", "Database", "Table"), description.name, strict=True)),
        "Created Time": time.strftime("%a %b %d %H:%M:%S %Z %Y", time.localtime(record.creation_time)),
        "Last Access": "UNKNOWN",
        "Created By": f"Spark {session.context.version}",
        "Type": description.table_type,
        "Provider": definition.provider,
        "Comment": definition.comment,
        **(_list_view_details(record) if isinstance(record, ViewRecord) else {}),
        "Table Properties": _format_pairs(dict(sorted(definition.properties.items())), ", "),
        "Statistics": record.statistics if isinstance(record, TableRecord) else None,
        "Location": definition.location,
        "Storage Properties": _format_pairs(definition.options, ", "),
        "Partition Provider": "Catalog" if definition.partitioning else None,
    }


def _list_view_details(record: ViewRecord) -> dict[str, str]:
    column_names = ", ".join(quote_name([name]) for name in record.query_column_names)
    return {
        "View Text": record.query_text,
        "View Original Text": record.query_text,
        "View Schema Mode": "COMPENSATION",
        "View Catalog and Namespace": format_multipart_name(record.namespace),
        "View Query Output Columns": f"[{column_names}]",
    }


def _format_pairs(values: Mapping[str, str], separator: str) -> str | None:
    return f"[{separator.join(f'{key}={value}' for key, value in values.items())}]" if values else None
