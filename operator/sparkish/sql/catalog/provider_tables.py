"""Tables that keep their own metadata: those that a path names, and the registration of existing ones."""

from __future__ import annotations

from typing import NoReturn

from msgspec.structs import replace

from sparkish.errors import UnsupportedError
from sparkish.sql.catalog.providers import find_provider, normalize_format_name
from sparkish.sql.errors import AnalysisError
from sparkish.sql.syntax.table_definition import GENERATION_EXPRESSION_KEY, TableDefinition
from sparkish.sql.tables.catalog import Identifier, TableProvider
from sparkish.sql.tables.table import Table, TableSession, TableWrite
from sparkish.sql.types.nested import make_nullable
from sparkish.storage.urls import redact_url

# Delta stores these properties in the table's protocol.
_PROTOCOL_PREFIXES = ("delta.minreaderversion", "delta.minwriterversion", "delta.feature.")


class PathCatalog:
    """The `TableCatalog` of names such as delta.`/data`. An identifier is a format and a location."""

    def __init__(self, session: TableSession) -> None:
        self._session = session

    def find_table(self, identifier: Identifier) -> Table | None:
        format_name, location = identifier
        return _get_provider(format_name).find_table(self._session, location, {})

    def create_table(
        self, identifier: Identifier, definition: TableDefinition, write: TableWrite | None, replaces: bool
    ) -> None:
        format_name, location = identifier
        if normalize_format_name(definition.provider or format_name) != format_name.lower():
            raise UnsupportedError(f"A {format_name} path cannot name a table USING {definition.provider}.")
        if definition.location not in (None, location):
            raise AnalysisError(
                "DELTA_AMBIGUOUS_PATHS_IN_CREATE_TABLE",
                f"The table at {redact_url(location)} has another LOCATION.",
            )
        definition = replace(definition, provider=format_name.lower(), location=location)
        create_provider_table(self._session, definition, write, replaces)

    def _refuse_operation(self, *arguments: object, **keywords: object) -> NoReturn:
        raise UnsupportedError("Dropping or renaming a table that a path names is not supported.")

    drop_table = rename_table = list_tables = _refuse_operation
    list_namespaces = find_namespace = create_namespace = alter_namespace = drop_namespace = _refuse_operation


def create_provider_table(
    session: TableSession, definition: TableDefinition, write: TableWrite | None, replaces: bool
) -> None:
    """Create a table. Without rows to write, an existing table that matches `definition` is accepted."""
    provider = _get_provider(definition.provider or "")
    # Replacing the name of a database's table, with no rows, must not drop that table.
    keeps_table = not replaces or definition.schema is None or definition.location is None
    if write is None and keeps_table:
        if table := provider.find_table(session, definition.location, definition.options):
            _check_definition(definition, table)
            return
        if definition.schema is None:
            raise build_missing_location_error(definition.provider or "", definition.location)
    provider.create_table(session, definition, write, replaces)


def build_missing_location_error(format_name: str, location: str | None) -> AnalysisError:
    if location is None:
        return AnalysisError("TABLE_OR_VIEW_NOT_FOUND", f"The options name no existing {format_name} table.")
    return AnalysisError(
        "DELTA_MISSING_DELTA_TABLE" if format_name == "delta" else "TABLE_OR_VIEW_NOT_FOUND",
        f"`{redact_url(location)}` is not a {format_name.capitalize()} table.",
    )


def _get_provider(format_name: str) -> TableProvider:
    provider = find_provider(format_name)
    assert provider is not None
    return provider


def _check_definition(definition: TableDefinition, table: Table) -> None:
    """Raise unless `table` has everything that `definition` specifies."""
    actual = table.definition
    assert actual.schema is not None
    if definition.schema is not None:
        expected_type, actual_type = (
            make_nullable(s).simpleString() for s in (definition.schema, actual.schema)
        )
        if expected_type.lower() != actual_type.lower():
            raise AnalysisError(
                "DELTA_CREATE_TABLE_SCHEME_MISMATCH"
                if actual.provider == "delta"
                else "DATA_SOURCE_TABLE_SCHEMA_MISMATCH",
                f"The existing table {table.name} has the schema {actual_type}, and not {expected_type}.",
            )
        for expected, field in zip(definition.schema, actual.schema, strict=True):
            has_other_expression = expected.metadata.get(GENERATION_EXPRESSION_KEY) not in (
                None,
                field.metadata.get(GENERATION_EXPRESSION_KEY),
            )
            if has_other_expression or (field.nullable and not expected.nullable):
                raise AnalysisError(
                    "DELTA_CREATE_TABLE_SCHEME_MISMATCH",
                    f"The column `{field.name}` of the existing table {table.name} lacks its "
                    "NOT NULL or GENERATED clause.",
                )
    if (definition.schema or definition.partitioning) and definition.partitioning != actual.partitioning:
        raise AnalysisError(
            "DELTA_CREATE_TABLE_WITH_DIFFERENT_PARTITIONING",
            f"The existing table {table.name} has other partition columns.",
        )
    for key, value in definition.properties.items():
        if actual.properties.get(key) != value and not key.lower().startswith(_PROTOCOL_PREFIXES):
            raise AnalysisError(
                "DELTA_CREATE_TABLE_WITH_DIFFERENT_PROPERTY",
                f"The existing table {table.name} has another value of the property {key}.",
            )
