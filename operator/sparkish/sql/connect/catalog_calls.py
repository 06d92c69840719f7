"""Serves the methods of `spark.catalog`. The client reads each result's columns by position."""

from typing import Any

import pyarrow as pa
from pyspark.sql.connect import proto
from pyspark.sql.connect.conversion import proto_to_storage_level
from pyspark.sql.types import StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.catalog.metastore import CATALOG_NAME, GLOBAL_DATABASE
from sparkish.sql.catalog.session_catalog import filter_names
from sparkish.sql.connect.values import convert_data_type
from sparkish.sql.errors import AnalysisError
from sparkish.sql.parser.entry_points import parse_multipart_name
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.ddl import databases, listings
from sparkish.sql.statements.ddl.show_create import format_create_statement
from sparkish.sql.statements.ddl.table_description import describe_name, list_properties
from sparkish.sql.statements.dispatch import run_command
from sparkish.sql.statements.session_commands import DEFAULT_STORAGE_LEVEL, get_table_plan
from sparkish.sql.syntax import catalog_commands, commands, row_commands
from sparkish.sql.syntax.catalog_commands import Name
from sparkish.sql.syntax.relations import TableReference
from sparkish.sql.syntax.table_definition import TableDefinition
from sparkish.sql.types.char_types import format_declared_type, replace_char_types
from sparkish.sql.types.ddl import format_multipart_name
from sparkish.storage.urls import redact_url

_Row = tuple[Any, ...]
_Rows = list[_Row]


def create_table(session: SessionState, message: proto.Catalog) -> TableReference:
    """Run `spark.catalog.createTable`, which returns the new table's DataFrame."""
    command = _CatalogCalls(session).define_table(message.create_table)
    run_command(session, command)
    return TableReference(command.name)


def run_catalog_call(session: SessionState, message: proto.Catalog) -> pa.Table:
    field = message.WhichOneof("cat_type") or ""
    method = getattr(_CatalogCalls(session), field, None)
    if method is None:
        raise UnsupportedError(f"The catalog call {field} is not supported.")
    result = method(getattr(message, field))
    if isinstance(result, commands.Command):
        run_command(session, result)
        result = None
    rows = result if isinstance(result, list) else [(result,)]
    return pa.table({str(index): column for index, column in enumerate(zip(*rows, strict=True))})


class _CatalogCalls:
    """Has one method per field of the message, with that field's name.

    Each returns rows, one value, or a command to run.
    """

    def __init__(self, session: SessionState) -> None:
        self._session = session
        self._catalog = session.catalog

    # Catalogs and databases

    def current_catalog(self, _: Any) -> str:
        return self._catalog.current_namespace[0]

    def set_current_catalog(self, message: Any) -> None:
        self._catalog.use_catalog(message.catalog_name)

    def list_catalogs(self, message: Any) -> _Rows:
        return [
            (name, None) for name in filter_names(self._catalog.catalogs.list_names(), _get_pattern(message))
        ]

    def current_database(self, _: Any) -> str:
        return format_multipart_name(self._catalog.current_namespace[1:])

    def set_current_database(self, message: Any) -> None:
        self._catalog.use_namespace(parse_multipart_name(message.db_name))

    def database_exists(self, message: Any) -> bool:
        catalog, namespace = self._catalog.resolve_namespace(parse_multipart_name(message.db_name))
        return bool(namespace) and catalog.find_namespace(namespace) is not None

    def get_database(self, message: Any) -> _Rows:
        return [self._describe_database(parse_multipart_name(message.db_name))]

    def list_databases(self, message: Any) -> _Rows:
        names = databases.list_database_names(self._session, None, _get_pattern(message))
        return [
            self._describe_database((self.current_catalog(None), *parse_multipart_name(n))) for n in names
        ]

    def create_database(self, message: Any) -> commands.Command:
        name = parse_multipart_name(message.db_name)
        return catalog_commands.CreateDatabase(name, dict(message.properties), message.if_not_exists)

    def drop_database(self, message: Any) -> commands.Command:
        return catalog_commands.DropDatabase(
            parse_multipart_name(message.db_name), message.if_exists, message.cascade
        )

    # Tables and views

    def list_tables(self, message: Any, is_views_only: bool = False) -> _Rows:
        database = parse_multipart_name(message.db_name) if message.db_name else None
        tables = listings.list_tables(self._session, database, _get_pattern(message), is_views_only)
        return [self._describe_table(table.name) for table in tables]

    def list_views(self, message: Any) -> _Rows:
        return self.list_tables(message, is_views_only=True)

    def get_table(self, message: Any) -> _Rows:
        name = _parse_table_name(message)
        table_name, *properties, is_temporary = self._describe_table(name)
        # As in Spark, a table's name is spelled as the caller spells it.
        return [(table_name if is_temporary else name[-1], *properties, is_temporary)]

    def table_exists(self, message: Any) -> bool:
        return self._catalog.has_name(_parse_table_name(message))

    def list_columns(self, message: Any) -> _Rows:
        description = describe_name(self._session, _parse_table_name(message))
        partition_columns = [
            item.column for item in description.definition.partitioning if item.kind == "identity"
        ]
        # No table has bucket or clustering columns.
        return [
            (
                field.name,
                field.metadata.get("comment"),
                format_declared_type(field),
                field.nullable,
                (field.name,) in partition_columns,
                False,
                False,
            )
            for field in description.schema
        ]

    def get_table_properties(self, message: Any) -> _Rows:
        return list(list_properties(describe_name(self._session, _parse_table_name(message))).items())

    def get_create_table_string(self, message: Any) -> str:
        if message.as_serde:
            raise UnsupportedError("asSerde is not supported: there are no Hive tables.")
        return format_create_statement(self._session, _parse_table_name(message))

    def define_table(self, message: Any) -> catalog_commands.CreateTable:
        schema = convert_data_type(message.schema) if message.HasField("schema") else None
        options = dict(message.options)
        paths = [options.pop(key) for key in list(options) if key.lower() == "path"]
        definition = TableDefinition(
            schema=StructType(list(map(replace_char_types, schema)))
            if isinstance(schema, StructType) and schema
            else None,
            provider=message.source.lower() or None,
            location=message.path or next(iter(paths), None),
            options=options,
            comment=message.description or None,
        )
        return catalog_commands.CreateTable(_parse_table_name(message), definition)

    def drop_table(self, message: Any) -> commands.Command:
        return catalog_commands.DropTable(_parse_table_name(message), message.if_exists, message.purge)

    def drop_view(self, message: Any) -> commands.Command:
        return commands.DropView(parse_multipart_name(message.view_name), message.if_exists)

    def drop_temp_view(self, message: Any) -> bool:
        return self._catalog.drop_temporary_view([message.view_name])

    def drop_global_temp_view(self, message: Any) -> bool:
        return self._catalog.drop_temporary_view([GLOBAL_DATABASE, message.view_name])

    def analyze_table(self, message: Any) -> commands.Command:
        return catalog_commands.AnalyzeTable(_parse_table_name(message), counts_rows=not message.no_scan)

    def truncate_table(self, message: Any) -> commands.Command:
        return row_commands.Truncate(_parse_table_name(message), {})

    def recover_partitions(self, message: Any) -> commands.Command:
        return catalog_commands.RepairTable(_parse_table_name(message))

    def list_partitions(self, message: Any) -> _Rows:
        # Imported here: many queries read no files.
        from sparkish.sql.statements.ddl.file_tables import get_file_table

        return list(zip(get_file_table(self._session, _parse_table_name(message)).list_partitions({})))

    # Caching

    def cache_table(self, message: Any) -> None:
        has_level = message.HasField("storage_level")
        level: Any = proto_to_storage_level(message.storage_level) if has_level else DEFAULT_STORAGE_LEVEL
        self._session.cache.persist(get_table_plan(self._session, _parse_table_name(message)), level)

    def uncache_table(self, message: Any) -> commands.Command:
        return commands.UncacheTable(_parse_table_name(message))

    def is_cached(self, message: Any) -> bool:
        return (
            self._session.cache.get_level(get_table_plan(self._session, _parse_table_name(message)))
            is not None
        )

    def clear_cache(self, _: Any) -> commands.Command:
        return commands.ClearCache()

    def refresh_table(self, message: Any) -> commands.Command:
        return commands.RefreshTable(_parse_table_name(message))

    def refresh_by_path(self, message: Any) -> commands.Command:
        return commands.RefreshPath(message.path)

    # Functions

    def list_functions(self, message: Any) -> _Rows:
        if message.db_name:
            self._catalog.get_namespace_properties(parse_multipart_name(message.db_name))
        names = filter_names(listings.list_function_names(self._session), _get_pattern(message))
        return list(map(_describe_function, names))

    def function_exists(self, message: Any) -> bool:
        return not message.db_name and message.function_name.lower() in listings.list_function_names(
            self._session
        )

    def get_function(self, message: Any) -> _Rows:
        if not self.function_exists(message):
            raise AnalysisError("UNRESOLVED_ROUTINE", f"There is no function named {message.function_name}.")
        return [_describe_function(message.function_name.lower())]

    def _describe_database(self, name: Name) -> _Row:
        properties = self._catalog.get_namespace_properties(name)
        catalog_name, *namespace = self._catalog.expand_namespace(name)
        location, comment = properties.get("location"), properties.get("comment")
        if catalog_name == CATALOG_NAME:
            namespace, comment = list(map(self._catalog.normalize_name, namespace)), comment or ""
        return format_multipart_name(namespace), catalog_name, comment, location and redact_url(location)

    def _describe_table(self, name: Name) -> _Row:
        (*qualifier, table_name), table_type, _, definition, _ = describe_name(self._session, name)
        if table_type == "TEMPORARY":
            return table_name, None, qualifier, None, table_type, True
        return table_name, qualifier[0], qualifier[1:], definition.comment, table_type, False


def _parse_table_name(message: Any) -> Name:
    database = getattr(message, "db_name", "")
    return (
        (*parse_multipart_name(database), message.table_name)
        if database
        else parse_multipart_name(message.table_name)
    )


def _get_pattern(message: Any) -> str | None:
    return message.pattern if message.HasField("pattern") else None


def _describe_function(name: str) -> _Row:
    return name, None, None, "N/A.", None, True
