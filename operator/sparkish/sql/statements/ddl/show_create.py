"""`SHOW CREATE TABLE`: the statement that defines a table or a persistent view."""

from collections.abc import Iterable, Mapping

from pyspark.sql import types

from sparkish.sql.catalog.metastore import ViewRecord
from sparkish.sql.errors import AnalysisError
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.column_assignment import get_declared_type
from sparkish.sql.statements.ddl.table_description import TableDescription, describe_name, format_transform
from sparkish.sql.statements.results import build_result
from sparkish.sql.syntax.catalog_commands import Name, ShowCreateTable
from sparkish.sql.syntax.relations import Relation
from sparkish.sql.syntax.table_definition import DEFAULT_VALUE_KEY, GENERATION_EXPRESSION_KEY
from sparkish.sql.types.ddl import format_multipart_name, format_type


def show_create_table(session: SessionState, command: ShowCreateTable) -> Relation:
    return build_result(["createtab_stmt"], [(format_create_statement(session, command.name),)])


def format_create_statement(session: SessionState, name: Name) -> str:
    description = describe_name(session, name)
    if description.table_type == "TEMPORARY":
        raise AnalysisError(
            "EXPECT_PERMANENT_VIEW_NOT_TEMP", f"{format_multipart_name(name)} is a temporary view."
        )
    record = description.record
    clauses = (
        _list_view_clauses(description, record)
        if isinstance(record, ViewRecord)
        else _list_table_clauses(description)
    )
    return "".join(f"{clause}\n" for clause in clauses if clause)


def _list_table_clauses(description: TableDescription) -> list[str | None]:
    definition = description.definition
    transforms = ", ".join(map(format_transform, definition.partitioning))
    columns = _format_list(map(_format_column, description.schema))
    is_external = description.table_type == "EXTERNAL" or definition.provider == "iceberg"
    return [
        f"CREATE TABLE {format_multipart_name(description.name)} {columns}",
        f"USING {definition.provider}",
        _format_pairs("OPTIONS", definition.options),
        transforms and f"PARTITIONED BY ({transforms})",
        _format_comment(definition.comment),
        f"LOCATION {_quote_string(definition.location)}" if is_external and definition.location else None,
        _format_pairs("TBLPROPERTIES", definition.properties),
    ]


def _list_view_clauses(description: TableDescription, record: ViewRecord) -> list[str | None]:
    columns = (
        _join_words(format_multipart_name([field.name]), _format_comment(field.metadata.get("comment")))
        for field in description.schema
    )
    return [
        f"CREATE VIEW {format_multipart_name(description.name[1:])} {_format_list(columns)}",
        _format_comment(record.comment),
        _format_pairs("TBLPROPERTIES", description.definition.properties),
        "WITH SCHEMA COMPENSATION",
        f"AS {record.query_text}",
    ]


def _format_column(field: types.StructField, separator: str = "") -> str:
    default, expression = map(field.metadata.get, (DEFAULT_VALUE_KEY, GENERATION_EXPRESSION_KEY))
    return _join_words(
        format_multipart_name([field.name]) + separator,
        _format_column_type(get_declared_type(field)),
        None if field.nullable else "NOT NULL",
        default and f"DEFAULT {default}",
        expression and f"GENERATED ALWAYS AS ({expression})",
        _format_comment(field.metadata.get("comment")),
    )


def _format_column_type(data_type: types.DataType) -> str:
    match data_type:
        case types.StringType() | types.CharType() | types.VarcharType():
            return f"{format_type(data_type)} COLLATE UTF8_BINARY"
        case types.ArrayType():
            return f"ARRAY<{_format_column_type(data_type.elementType)}>"
        case types.MapType():
            return (
                f"MAP<{_format_column_type(data_type.keyType)}, {_format_column_type(data_type.valueType)}>"
            )
        case types.StructType():
            return f"STRUCT<{', '.join(_format_column(field, ':') for field in data_type)}>"
    return format_type(data_type)


def _format_pairs(keyword: str, values: Mapping[str, str]) -> str | None:
    pairs = [f"{_quote_string(key)} = {_quote_string(value)}" for key, value in sorted(values.items())]
    return f"{keyword} {_format_list(pairs)}" if pairs else None


def _format_list(items: Iterable[str]) -> str:
    return "(\n  " + ",\n  ".join(items) + ")"


def _format_comment(comment: str | None) -> str | None:
    return None if comment is None else f"COMMENT {_quote_string(comment)}"


def _quote_string(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _join_words(*words: str | None) -> str:
    return " ".join(filter(None, words))
