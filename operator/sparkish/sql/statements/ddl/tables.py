"""Creates, drops and renames tables."""

import logging

from msgspec.structs import replace

from sparkish.errors import UnsupportedError
from sparkish.settings import sql as sql_keys
from sparkish.sql.catalog import errors
from sparkish.sql.catalog.metastore import TableRecord, ViewRecord
from sparkish.sql.catalog.provider_tables import PathCatalog
from sparkish.sql.catalog.providers import normalize_format_name
from sparkish.sql.catalog.warehouse import TableDirectory
from sparkish.sql.errors import AnalysisError
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.ddl.column_checks import check_columns
from sparkish.sql.syntax import catalog_commands as commands
from sparkish.sql.syntax import relations as rel
from sparkish.sql.syntax.table_definition import TableDefinition
from sparkish.sql.tables.table import Table


def create_table(session: SessionState, command: commands.CreateTable) -> None:
    definition = command.definition
    if definition.schema is not None:
        check_columns(session, definition.schema, definition.schema, _get_provider_name(session, command))
    session.catalog.create_table(command.name, definition, None, command.mode)
    if definition.location:
        _warn_about_unread_partitions(session, command.name)


def create_table_like(session: SessionState, command: commands.CreateTableLike) -> None:
    """As in Spark, the new table has the source's columns, partitioning, format and options."""
    if view := session.catalog.find_view(command.source_name):
        source = TableDefinition(schema=view.analyzed.schema)
    else:
        source = session.catalog.get_table(command.source_name).definition
    provider = command.definition.provider or source.provider
    if provider == "jdbc":
        raise UnsupportedError(
            "CREATE TABLE LIKE a JDBC table is not supported without USING another format."
        )
    # Delta also copies the properties, which include the constraints.
    inherited_properties = dict(source.properties) if provider == source.provider == "delta" else {}
    inherited_properties.pop("delta.columnMapping.maxColumnId", None)
    definition = replace(
        command.definition,
        schema=source.schema,
        provider=provider,
        partitioning=source.partitioning,
        properties={**inherited_properties, **command.definition.properties},
        options={**(source.options if provider == source.provider else {}), **command.definition.options},
    )
    create_table(session, commands.CreateTable(command.name, definition, command.mode))


def drop_table(session: SessionState, command: commands.DropTable) -> None:
    """As in Spark, this also drops a view."""
    if session.catalog.drop_temporary_view(command.name):
        return
    if session.catalog.find_record(command.name) or session.catalog.load_table(command.name):
        remove_table(session, command.name, command.purges)
    elif command.if_exists:
        session.catalog.record_drop(session.catalog.expand_name(command.name))
    else:
        raise errors.build_missing_table_error(session.catalog.expand_name(command.name))


def remove_table(session: SessionState, name: commands.Name, purges: bool) -> None:
    """Drop a table or a persistent view that exists, and its cached rows."""
    catalog, identifier = session.catalog.resolve_table_name(name)
    if isinstance(record := session.catalog.find_record(name), ViewRecord):
        session.cache.unpersist(record.view.last_analyzed.plan)
    table = _find_table_if_cache_is_used(session, name)
    catalog.drop_table(identifier, purges)
    if table:
        session.uncache_table(table)


def rename_table(session: SessionState, command: commands.RenameTable) -> None:
    name, new_name = command.name, command.new_name
    if session.catalog.find_temporary_view(name):
        if len(new_name) > 1:
            raise AnalysisError(
                "INVALID_TEMP_OBJ_QUALIFIER", "The new name of a temporary view has no database."
            )
        session.catalog.rename_temporary_view(name, new_name[0])
        return
    is_view = session.catalog.find_view(name) is not None
    if not is_view:
        session.catalog.get_table(name)
    if is_view != command.is_view:
        kind, condition = ("VIEW", "EXPECT_TABLE_NOT_VIEW") if is_view else ("TABLE", "EXPECT_VIEW_NOT_TABLE")
        raise AnalysisError(
            f"{condition}.USE_ALTER_{kind}",
            f"{errors.format_name(name)} is a {kind.lower()}. Use ALTER {kind}.",
        )
    catalog, identifier = session.catalog.resolve_table_name(name)
    if len(new_name) == 1:
        new_name = (*identifier[:-1], *new_name)
    elif len(new_name) > 2 and new_name[0] == session.catalog.expand_name(name)[0]:
        new_name = new_name[1:]
    table = _find_table_if_cache_is_used(session, name)
    scan = table and session.catalog.find_cached_scan(table, name)
    level = session.cache.get_level(scan) if scan else None
    catalog.rename_table(identifier, new_name)
    if table:
        session.uncache_table(table)
    if level is not None:
        full_name = (session.catalog.expand_name(name)[0], *new_name)
        session.cache.persist(session.analyze(rel.TableReference(full_name)).plan, level)


def _warn_about_unread_partitions(session: SessionState, name: commands.Name) -> None:
    record = session.catalog.find_record(name)
    if not isinstance(record, TableRecord) or not record.definition.partitioning or record.partitions:
        return
    if TableDirectory(record.definition.location or "", session.context).has_data():
        logging.getLogger("sparkish").warning(
            "As in Spark, %s reads none of its existing partitions until MSCK REPAIR TABLE adds them.",
            errors.format_name(name),
        )


def _find_table_if_cache_is_used(session: SessionState, name: commands.Name) -> Table | None:
    """Return the table. One whose metadata has been deleted is None, so that it can still be dropped."""
    try:
        return None if session.cache.is_empty else session.catalog.load_table(name)
    except AnalysisError:
        return None


def _get_provider_name(session: SessionState, command: commands.CreateTable) -> str:
    if command.definition.provider:
        return normalize_format_name(command.definition.provider)
    catalog, identifier = session.catalog.resolve_table_name(command.name)
    if catalog is session.catalog.memory_catalog:
        return normalize_format_name(sql_keys.DEFAULT_SOURCE.read(session.conf.values))
    return identifier[0].lower() if isinstance(catalog, PathCatalog) else "iceberg"
