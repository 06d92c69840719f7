"""What the statements that describe a table or a view show of it, without secrets."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace
from pyspark.sql.types import StructType

from sparkish.sql.catalog.metastore import TableRecord, ViewRecord
from sparkish.sql.catalog.redaction import redact_values
from sparkish.sql.session_state import SessionState
from sparkish.sql.syntax import relations as rel
from sparkish.sql.syntax.catalog_commands import Name
from sparkish.sql.syntax.table_definition import TableDefinition, Transform
from sparkish.sql.types.ddl import format_multipart_name
from sparkish.storage.urls import redact_url


class TableDescription(NamedTuple):
    # Without a catalog for a temporary view or a path.
    name: Name
    # MANAGED, EXTERNAL, VIEW or TEMPORARY.
    table_type: str
    schema: StructType
    definition: TableDefinition
    # None outside the session catalog.
    record: TableRecord | ViewRecord | None = None


def describe_name(session: SessionState, parts: Name) -> TableDescription:
    catalog = session.catalog
    if view := catalog.find_temporary_view(parts):
        name: Name = (view.database, view.name) if view.database else (view.name,)
        return TableDescription(name, "TEMPORARY", view.last_analyzed.schema, TableDefinition(schema=None))
    name, record = catalog.expand_name(parts), catalog.find_record(parts)
    if record:
        name = tuple(map(catalog.normalize_name, name))
    if isinstance(record, ViewRecord):
        table_type = "VIEW"
        definition = TableDefinition(
            schema=record.view.last_analyzed.schema, comment=record.comment, properties=record.properties
        )
    elif table := catalog.load_table(parts):
        is_managed = record.is_managed if record else catalog.catalogs.find_name(name[0]) is not None
        table_type, definition = "MANAGED" if is_managed else "EXTERNAL", table.definition
        if record and definition.provider == "jdbc":
            definition = replace(definition, comment=record.definition.comment)
    else:
        table_type, definition = (
            "EXTERNAL",
            TableDefinition(schema=session.analyze(rel.TableReference(parts)).schema),
        )
    definition = replace(
        definition,
        location=definition.location and redact_url(definition.location),
        options=redact_values(definition.options, session.conf.values),
        properties=redact_values(definition.properties, session.conf.values),
    )
    assert definition.schema is not None
    return TableDescription(tuple(map(redact_url, name)), table_type, definition.schema, definition, record)


def list_properties(description: TableDescription) -> Mapping[str, str]:
    """Return the rows of `SHOW TBLPROPERTIES`."""
    definition = description.definition
    options = {f"option.{key}": value for key, value in definition.options.items()}
    return dict(sorted({**definition.properties, **options}.items()))


def format_transform(transform: Transform) -> str:
    column = format_multipart_name(transform.column)
    if transform.kind == "identity":
        return column
    return (
        f"{transform.kind}({column})"
        if transform.argument is None
        else f"{transform.kind}({transform.argument}, {column})"
    )
